"""What users ask of marts. The CLI and Dagster both call these."""

import time
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import partial

from tallybook.config.mart import days_between
from tallybook.errors import TallybookError, UsageError, plain_system_errors
from tallybook.marts.build import open_mart
from tallybook.marts.catalog import Catalog, Plan, downstream
from tallybook.marts.state import Day, State
from tallybook.pipeline.book import Progress, silent
from tallybook.project import Project
from tallybook.service.retry import ATTENDED, is_transient


@dataclass
class MartOutcome:
    mart: str
    days: list[Day] = field(default_factory=list)  # how those that were asked for stand
    changed: list[Day] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)  # not of one day, but of the whole mart
    details: list[str] = field(default_factory=list)  # why days failed; may quote values, so only for a terminal

    @property
    def exit_code(self) -> int:
        return max(
            (error.exit_code for error in self.errors), default=int(any(d.status == "failed" for d in self.days))
        )


def build(
    project: Project,
    plan: Plan,
    days: Collection[date] | None = None,
    *,
    force: bool = False,
    progress: Progress = silent,
) -> MartOutcome:
    """Build those of the days, by default all, that are missing or out of date; with `force`, also the others."""
    outcome = MartOutcome(plan.name)
    try:
        with open_mart(project, plan, progress) as builder:
            outcome.changed = builder.build(days, force=force)
            asked = set(builder.days if days is None else days)
            outcome.days = [day for _, day in sorted(builder.days.items()) if day.date in asked]
            outcome.details = list(dict.fromkeys(str(e) for e in builder.errors if str(e) != e.without_values))
    except TallybookError as error:
        outcome.errors.append(error)
    return outcome


def build_with_retries(
    project: Project, plan: Plan, days: Collection[date] | None, progress: Progress = silent
) -> MartOutcome:
    """Days that are named are built whether or not they are up to date. Wrong SQL is not tried again."""
    attempt = partial(build, project, plan, days, force=days is not None, progress=progress)
    outcome = attempt()
    for wait in ATTENDED.configured(project, plan.mart).waits:
        if not (fault := next(filter(is_transient, outcome.errors), None)):
            break
        progress(f"trying again in {wait:g} s. {fault}")
        time.sleep(wait)
        outcome = attempt()
    return outcome


def standing(project: Project, plan: Plan, days: Collection[date]) -> MartOutcome:
    """How these days stand, without building any."""
    with plain_system_errors(), project.open_stores() as stores:
        known = State(stores.warehouse, plan.name).days()
    return MartOutcome(plan.name, [known[day] for day in sorted(known.keys() & set(days))])


def backfill_days(
    catalog: Catalog, name: str, first: date | None, last: date | None, with_downstream: bool
) -> Iterator[tuple[Plan, list[date]]]:
    """Yield a mart's range, by default all its days; and for each mart downstream, the days that may read it."""
    plan = catalog.plan(name)
    first, last = first or plan.mart.start, last or plan.mart.last_day
    if not plan.mart.start <= first <= last <= plan.mart.last_day:
        raise UsageError(f"Give --from and --to in order, and from {plan.mart.start} to {plan.mart.last_day}.")
    spans = {plan.name: (first, last)}
    yield plan, days_between(first, last)
    for reader in downstream(catalog.in_order()[0], set(), {plan.name}) if with_downstream else ():
        read = [spans[name] for name in reader.upstream if name in spans]
        if not read:  # it is the mart itself, or it only waits for one of them
            continue
        first, last = min(span[0] for span in read), max(span[1] for span in read) + timedelta(reader.look_back)
        if reader.reads_any_day_of & spans.keys():
            first, last = date.min, date.max
        elif reader.depends_on_past:
            last = date.max
        spans[reader.name] = max(first, reader.mart.start), min(last, reader.mart.last_day)
        yield reader, days_between(*spans[reader.name])
