"""What can be asked of one source: run, accept, retract and rebuild."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.erasure import steps as erasure_steps
from tallybook.erasure.rewriting import confirm_key_places, unsettled_erasures
from tallybook.errors import (
    NotAcceptableError,
    StoreError,
    TallybookError,
    UsageError,
    plural,
    some,
    suggest,
)
from tallybook.load.delivery_rules import unknown_cells
from tallybook.load.run import SourceRun, open_source
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery, Timeline, in_order, newest_version
from tallybook.project import Project
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.attention.missing_files import missing_notes
from tallybook.service.attention.warnings import added_warnings
from tallybook.service.decisions import Action, is_in_force, require_state, sign
from tallybook.service.retries import ATTENDED, Backoff, is_transient, with_retries

Files = str | Sequence[str]  # the name of one delivery, or of several


@dataclass
class Outcome:
    """What an action did to one source."""

    source: str
    entries: list[Entry] = field(default_factory=list)  # all of its deliveries, in the order in which they apply
    changed: list[Entry] = field(default_factory=list)  # the deliveries that are new or have changed
    notes: list[str] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)
    unsettled: list[str] = field(default_factory=list)  # what its erasures leave for a person to decide
    has_loaded: bool = False  # also true if it restored a warehouse, which changes no delivery
    hold_runs: HoldRuns = field(default_factory=HoldRuns)


def run(project: Project, source: Source, progress: Progress = silent, backoff: Backoff = ATTENDED) -> Outcome:
    """Fetch, stage and load whatever is new, trying again after a transient fault. The outcome covers every try."""
    tries = with_retries(
        lambda: _try_run(project, source, progress), backoff.configured(project, source.retries), progress
    )
    *earlier, last = tries
    entries = next((outcome.entries for outcome in reversed(tries) if outcome.entries), [])
    changed = {entry.delivery_sqn for outcome in tries for entry in outcome.changed}
    notes = list(dict.fromkeys(note for outcome in tries for note in outcome.notes))
    if earlier and not last.errors:
        notes.append(f"It worked on another try, after this: {next(filter(is_transient, earlier[-1].errors))}")
    changed_entries = [entry for entry in entries if entry.delivery_sqn in changed]
    has_loaded = any(outcome.has_loaded for outcome in tries)
    return Outcome(
        source.name, entries, changed_entries, notes, last.errors, last.unsettled, has_loaded, HoldRuns(source, entries)
    )


def _try_run(project: Project, source: Source, progress: Progress) -> Outcome:
    try:
        with acting(project, source, progress, may_only_read=True) as (source_run, outcome):
            source_run.fetch()
            if source_run.load():
                outcome.notes.append("The history was made again from the raw files, for a new config or new rules.")
    except TallybookError as error:
        return Outcome(source.name, errors=[error])
    return outcome


def accept(
    project: Project,
    source: Source,
    file: Files,
    sqn: int | None = None,
    progress: Progress = silent,
    signature: Signature | None = None,
    seen: str | None = None,
) -> Outcome:
    """Load held, retracted or replaced deliveries, or settle doubted ones. `seen` is a `decisions.state_of`."""
    signature = signature or sign()
    with acting(project, source, progress) as (source_run, outcome):
        match _as_seen(source_run, "accept", signature, file, sqn, seen):
            case [only]:
                source_run.accept(only, signature)
            case several:
                _accept_in_turn(source_run, several, signature)
    return outcome


def _accept_in_turn(source_run: SourceRun, sqns: list[int], signature: Signature) -> None:
    """Accept deliveries in order of time. Stop at one that cannot be accepted, since later ones may build on it."""
    source_run.load()  # a new config may date the files differently, or let some of them load
    timeline, accepted, freed = source_run.log.timeline, list[str](), list[str]()
    queue = in_order(timeline.by_sqn[sqn] for sqn in sqns)
    doubted = {delivery for delivery in queue if delivery.manifest.doubt}
    try:
        for delivery in queue:
            if timeline.status(delivery) == "loaded" and not (delivery in doubted and delivery.manifest.doubt):
                freed.append(delivery.name)
            else:
                source_run.accept(delivery.sqn, signature)
                accepted.append(delivery.name)
    finally:
        left = [d.name for d in queue[len(accepted) + len(freed) :] if timeline.status(d) != "loaded"]
        told = {"Accepted": accepted, "Loaded, with no need to accept": freed, "Not accepted": left}
        source_run.notes += [f"{what}: {some(names)}." for what, names in told.items() if names]


def retract(
    project: Project,
    source: Source,
    file: Files,
    sqn: int | None = None,
    progress: Progress = silent,
    signature: Signature | None = None,
    seen: str | None = None,
) -> Outcome:
    """Take deliveries out of the history, or out of the queue. Their raw files stay. `seen` is as for `accept`."""
    signature = signature or sign()
    with acting(project, source, progress) as (source_run, outcome):
        source_run.retract(_as_seen(source_run, "retract", signature, file, sqn, seen), signature)
    return outcome


def _as_seen(
    source_run: SourceRun, action: Action, signature: Signature, file: Files, sqn: int | None, seen: str | None
) -> list[int]:
    """Return the numbers of the deliveries that a decision is about, unless the decision has gone stale.

    A decision that is sent a second time is not stale. It records nothing, and finishes whatever the first has left.
    """
    timeline, files = source_run.log.timeline, [file] if isinstance(file, str) else file
    if not files:
        raise UsageError("Name at least one file.")
    if sqn is not None and len(set(files)) > 1:
        raise UsageError("--sqn picks a version of one file. Name only that file, or leave --sqn out.")
    deliveries = dict.fromkeys(find_delivery(timeline, name, sqn) for name in files)
    for delivery in deliveries:
        if not is_in_force(action, signature, timeline, delivery):
            require_state(seen, source_run.configured, timeline, delivery)
    return [delivery.sqn for delivery in deliveries]


def rebuild(project: Project, source: Source, confirmed: bool = False, progress: Progress = silent) -> Outcome:
    """Make the staged tables, the history and the ledger again from the raw files and the decisions."""
    with acting(project, source, progress, trust_ledger=False, may_only_read=True) as (source_run, outcome):
        source_run.entries.clear()
        was_waiting, is_staged_anew = source_run.log.has_old_rules, source_run.adopt_config(confirmed=confirmed)
        if was_waiting:
            from tallybook.service.attention import faults

            faults.forget(source_run.stores.lake, source.name)  # or the inbox would ask for this until the next run
        if confirmed and not source_run.log.refusal:
            confirm_key_places(source_run.log)
        if not (is_staged_anew or source_run.log.refusal):
            deliveries = source_run.log.timeline.by_sqn.values()
            source_run.stager.restage(*(d for d in deliveries if source.fingerprint in d.manifest.staged))
        source_run.catch_up(anew=True)
        source_run.load()
        outcome.notes.append("The history was made again from the raw files.")
    return outcome


@contextmanager
def acting(
    project: Project,
    source: Source,
    progress: Progress,
    *,
    trust_ledger: bool = True,
    may_only_read: bool = False,
    destroys: bool = False,
) -> Iterator[tuple[SourceRun, Outcome]]:
    """Open a source for an action. An error goes into the outcome, so that the work before it is still reported.

    A project that is not the source's writer is refused, unless the action is one that `may_only_read` the lake.
    An action that `destroys` rows fails if an environment keeps them.
    """
    with open_source(project, source, progress, trust_ledger=trust_ledger) as source_run:
        if not may_only_read:
            source_run.log.require_ownership()
        outcome, entries = (
            Outcome(source.name, notes=source_run.notes, errors=source_run.errors),
            source_run.entries,
        )
        earlier, before = list(entries.values()), {sqn: entry.shown for sqn, entry in entries.items()}
        is_broken_off = False
        try:
            yield source_run, outcome
        except TallybookError as error:
            outcome.errors.append(error)
            is_broken_off = not isinstance(error, NotAcceptableError)
        left, known = erasure_steps.finish(source_run), set(map(str, outcome.errors))
        outcome.errors += [error for error in left.errors if str(error) not in known]
        outcome.notes += left.expiring
        if destroys:
            outcome.errors += map(StoreError, left.in_environments)
        else:  # a fault in an environment is no fault of this load
            outcome.notes += left.in_environments
        outcome.unsettled = unsettled_erasures(source_run.log, project.settings.env)
        if not is_broken_off:
            review_holds(source_run)
        outcome.hold_runs = HoldRuns(source, list(entries.values()))
        series = Series(source_run.log.source, entries.values())
        outcome.entries, outcome.has_loaded = series.in_order(), source_run.log.has_committed
        outcome.changed = [entry for entry in outcome.entries if entry.shown != before.get(entry.delivery_sqn)]
        outcome.notes += _series_notes(series, outcome.changed)
        outcome.notes += missing_notes(source_run.log.source, source_run.log.timeline, outcome.changed)
        if outcome.changed:
            warnings = added_warnings(source_run.log.source, earlier, outcome.entries)
            outcome.notes += [f"Warning: {line}" for line in warnings]
        try:
            outcome.notes += _notes(source_run, outcome.changed)
        except TallybookError as error:
            outcome.errors.append(error)


def review_holds(source_run: SourceRun) -> None:
    """Record which files wait behind a held one. Call it last, once all that can be loaded is."""
    timeline = source_run.log.timeline
    is_needed = len(timeline.waiting()) > 1 or any(manifest.release for manifest in timeline.manifests)
    if is_needed and not (source_run.log.refusal or source_run.rebuild_cause):
        from tallybook.service.whatif.releases import record_releases

        record_releases(source_run)


def _series_notes(series: Series, changed: list[Entry]) -> Iterator[str]:
    """Yield what the changed snapshots had to correct, and every gap that is still open."""
    for entry in changed:
        if keys := series.corrected.get(entry.delivery_sqn):
            yield f"{entry.name} corrected {plural(keys, 'key')} that the deltas had missed."
    yield from (f"There is a gap. {gap}" for gap in series.gaps.values())


def _notes(source_run: SourceRun, entries: list[Entry]) -> Iterator[str]:
    """Yield notes on the loaded deliveries among these: unknown columns, skipped lines, rejects and warnings."""
    source, timeline = source_run.log.source, source_run.log.timeline
    loaded = [timeline.by_sqn[entry.delivery_sqn] for entry in entries if entry.status == "loaded"]
    staged = {d: summary for d in loaded if (summary := d.manifest.staged.get(source.fingerprint))}
    found = staged.values()
    if unknown := not_ignored((name for summary in found for name in summary.unknown_columns), source.ignore):
        yield (
            f"Columns that the config does not know were left in the raw files: {some(unknown)}. "
            f"Add each to `columns` as `optional`, or to `ignore`; see `tallybook status {source.name}`."
        )
    if skipped := sum(summary.skipped_lines for summary in found):
        yield f"Lines passed over as a title or a footer: {skipped:,}."
    if rejected := sum(summary.rejected for summary in found):
        causes = dict.fromkeys(f"{cause.column or 'a row'} {cause.rule}" for s in found for cause in s.causes)
        why = "; ".join(list(causes)[:3])
        yield f"Rejected rows: {rejected:,} ({why}). See `tallybook rejects {source.name}`."
    yield from unknown_cells(staged)
    yield from source_run.review_rules(entries)


def find_delivery(timeline: Timeline, file: str, sqn: int | None) -> Delivery:
    """Return a file's newest delivery, or that with `sqn`. `file` is a delivery's name, or a path that ends in it."""
    deliveries = list(timeline.by_sqn.values())
    name = max((d.name for d in deliveries if f"/{file}".endswith(f"/{d.name}")), key=len, default=None)
    if name is None:
        raise UsageError(f"There is no delivery '{file}'. {suggest(file, (d.name for d in deliveries))}")
    versions = {d.sqn: d for d in deliveries if d.name == name}
    if sqn is not None and sqn not in versions:
        raise UsageError(f"{name} has no version with sqn {sqn}. Choose from: {some(map(str, versions))}.")
    return versions[sqn] if sqn else newest_version(versions.values())
