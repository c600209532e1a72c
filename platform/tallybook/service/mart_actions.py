"""What can be asked of marts: to build days, to refresh those that are out of date, and to backfill."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial

from tallybook.config.periods import DAILY, Grain, moment
from tallybook.core.progress import Progress, ProgressFactory, silent
from tallybook.errors import ConfigError, TallybookError, UsageError, recording_errors
from tallybook.marts.build import open_mart
from tallybook.marts.catalog import BuildPlan, Catalog, downstream
from tallybook.marts.state import DayRecord
from tallybook.project import Project
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import Findings
from tallybook.service.attention.faults import error_findings
from tallybook.service.attention.marts import day_findings
from tallybook.service.retries import ATTENDED, with_retries


@dataclass
class MartOutcome:
    mart: str
    days: list[DayRecord] = field(default_factory=list)  # the status of each day that was asked for
    changed: list[DayRecord] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)  # errors that stopped the whole mart
    details: list[str] = field(default_factory=list)  # why days failed; it may quote values, so never log it
    grain: Grain = DAILY

    @property
    def exit_code(self) -> int:
        return max(
            (error.exit_code for error in self.errors), default=int(any(d.status == "failed" for d in self.days))
        )


def build(
    project: Project,
    plan: BuildPlan,
    days: Collection[date] | None = None,
    *,
    force: bool = False,
    progress: Progress = silent,
) -> MartOutcome:
    """Build these days (by default all) if they are missing or out of date. `force` also builds up-to-date days."""
    outcome = MartOutcome(plan.name, grain=plan.mart.grain)
    with recording_errors(outcome.errors), open_mart(project, plan, progress) as builder:
        outcome.changed = builder.build(days, force=force)
        asked = set(builder.days if days is None else days)
        outcome.days = [day for _, day in sorted(builder.days.items()) if day.date in asked]
        outcome.details = list(dict.fromkeys(str(e) for e in builder.errors if str(e) != e.without_values))
    return outcome


def refresh(
    project: Project, sources: Sequence[str] | None, marts: Sequence[str], progress: ProgressFactory
) -> tuple[list[MartOutcome], list[str]]:
    """Bring the chosen marts up to date. Return their outcomes, and why any alert could not be sent."""
    plans, mistakes = chosen(project, sources, marts)
    outcomes = [_build_with_retries(project, plan, None, progress) for plan in plans]
    outcomes += [MartOutcome(name, errors=[error]) for name, error in mistakes.items()]
    return outcomes, _alert(project, plans, outcomes)


def backfill(
    project: Project, mart: str, first: date | None, last: date | None, with_downstream: bool, progress: ProgressFactory
) -> tuple[list[MartOutcome], list[str]]:
    """Build a mart's days again. Return the outcomes, its own first, and why any alert could not be sent."""
    work = list(backfill_days(Catalog(project), mart, first, last, with_downstream))
    outcomes = [_build_with_retries(project, plan, days, progress) for plan, days in work]
    return outcomes, _alert(project, [plan for plan, _ in work], outcomes)


def chosen(
    project: Project, sources: Sequence[str] | None, marts: Sequence[str]
) -> tuple[list[BuildPlan], dict[str, ConfigError]]:
    """Return these marts and those that read these sources (with None, all) in order, and the broken ones' mistakes."""
    plans, mistakes = Catalog(project).in_order()
    if sources is None:
        return plans, mistakes
    return downstream(plans, set(sources), set(marts)), {name: mistakes[name] for name in marts if name in mistakes}


def _build_with_retries(
    project: Project, plan: BuildPlan, days: list[date] | None, progress: ProgressFactory
) -> MartOutcome:
    """Build the days that are out of date. If `days` is given, build those even if they are up to date."""
    with progress(f"marts.{plan.name}") as shown:
        attempt = partial(build, project, plan, days, force=days is not None, progress=shown)
        return with_retries(attempt, ATTENDED.configured(project, plan.mart.retries), shown)[-1]


def _alert(project: Project, plans: Sequence[BuildPlan], outcomes: Sequence[MartOutcome]) -> list[str]:
    marts, findings = {plan.name: plan.mart for plan in plans}, Findings()
    for outcome in outcomes:
        findings |= error_findings(f"marts.{outcome.mart}", outcome.errors)
        findings |= day_findings(marts[outcome.mart], outcome.days) if outcome.days else {}
    return outbox.report(project, findings)


def backfill_days(
    catalog: Catalog, name: str, first: date | None, last: date | None, with_downstream: bool
) -> Iterator[tuple[BuildPlan, list[date] | None]]:
    """Yield a mart's range, by default all its periods; and for each mart downstream, the days that may read it.

    Where a mart on the way is not daily, the reader comes with None: its signatures tell which periods to build.
    """
    plan = catalog.plan(name)
    mart, grain = plan.mart, plan.mart.grain
    if grain.is_whole and (first or last):
        raise UsageError(f"Leave out --from and --to: {mart.name} has no period.")
    first = period_starting(grain, first) if first else mart.first_day
    last = grain.last_of(last) if last else mart.last_day
    if not mart.first_day <= first <= last <= mart.last_day:
        raise UsageError(f"Give --from and --to in order, and from {mart.first_day} to {mart.last_day}.")
    spans, by_signature = ({plan.name: (first, last)}, set()) if grain == DAILY else ({}, {plan.name})
    yield plan, grain.between(first, last)
    for reader in downstream(catalog.in_order()[0], set(), {plan.name}) if with_downstream else ():
        if by_signature & reader.upstream.keys() or (reader.mart.grain != DAILY and spans.keys() & reader.upstream):
            by_signature.add(reader.name)
            yield reader, None
            continue
        read = [spans[name] for name in reader.upstream if name in spans]
        if not read:  # it is the mart itself, or it only waits for one of them
            continue
        first, last = min(span[0] for span in read), max(span[1] for span in read) + timedelta(reader.look_back)
        if reader.reads_any_day_of & spans.keys():
            first, last = date.min, date.max
        elif reader.depends_on_past:
            last = date.max
        spans[reader.name] = max(first, reader.mart.start), min(last, reader.mart.last_day)
        yield reader, DAILY.between(*spans[reader.name])


def period_starting(grain: Grain, at: date) -> date:
    """Return the period that a user has named by its start. Any other time is refused, since it may be a mistake."""
    if moment(start := grain.floor(at)) != moment(at):
        raise UsageError(f"No {grain.every} starts at {at}. The one that contains it starts at {start}.")
    return start
