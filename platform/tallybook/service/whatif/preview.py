"""Shows what a file would do, by running the pipeline's steps on a temporary overlay of the lake."""

import glob
from dataclasses import dataclass, field, replace
from pathlib import Path

from tallybook.adapters.origins.pattern import Pattern
from tallybook.adapters.origins.upload import Upload
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import RebuildRefusedError, UnreadableError, UsageError, some
from tallybook.history.judge import Judge, Refusal
from tallybook.load.planner import Planner
from tallybook.model.manifest import Changes, Problem, Staged
from tallybook.model.timeline import Delivery, Timeline
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog
from tallybook.service.whatif.dry_run import DryRun


@dataclass
class Preview:
    dry_run: DryRun
    source: Source
    delivery: Delivery
    staged: Staged
    problem: Problem | None = None  # why it would not be loaded
    after: Delivery | None = None  # the delivery before it in time
    changes: Changes | None = None  # what loading or accepting it would change
    # These name engine tables, which exist until the stores are closed.
    changed_rows: str | None = None
    rejected_rows: str | None = None
    notes: list[str] = field(default_factory=list)

    @property
    def status(self) -> str:
        return self.problem.status if self.problem else "loaded"

    @property
    def reason(self) -> str | None:
        return self.problem.reason if self.problem else None

    @property
    def counts(self) -> dict[str, int]:
        return self.staged.counts() | (self.changes.model_dump() if self.changes else {})


def preview(
    project: Project, stores: Stores, source: Source, file: str | Upload, progress: Progress = silent
) -> Preview:
    """Return what a file would do: an upload, a path, or a name at the origin. `stores` are opened for reading."""
    if isinstance(file, Upload):
        source, name, upload = _for_local_file(source), file.name, file
    else:
        (source, name), upload = _with_file_at_origin(project.root, source, file), None
    dry_run, notes = DryRun(project, stores, source, progress), []
    log, planner = dry_run.log, dry_run.planner
    try:
        if planner.adopt_config():
            notes.append("The config has changed: this is against the history as `run` would make it again.")
    except RebuildRefusedError as refusal:
        notes.append(f"`run` would stop before this file. {refusal}")
        planner.adopt_config(confirmed=True)
    delivery = _arrive(planner, log.timeline, name, upload, notes)
    if delivery.manifest.is_purged:
        raise UsageError(f"{delivery.name} has the bytes of a delivery that was purged, so it would not be loaded.")
    dry_run.catch_up()
    committed = dry_run.committed
    _decide_earlier(planner, log, stores.engine, delivery, committed)

    found = Preview(
        dry_run, source, delivery, planner.stager.stage(delivery), planner.judge.unreadable(delivery), notes=notes
    )
    notes += _unknown_names(planner, source, delivery)
    if found.problem:
        return found
    if found.staged.rejected:
        found.rejected_rows = stores.engine.table(f"FROM {planner.stager.scan(delivery, 'rejects')}")
    _compare(planner.judge, found, committed)
    if (occupant := log.timeline.occupant(delivery.slot)) is not delivery:
        if isinstance(decision := planner.decide(delivery, committed), Refusal):
            found.problem = decision.problem
        elif occupant:
            notes.append(f"It would replace delivery {occupant.sqn}, {occupant.name}.")
    return found


def _for_local_file(source: Source) -> Source:
    """Return the source without the hooks that fetch. A local file is one part."""
    script = source.script and replace(source.script, hooks=source.script.hooks & {"wrangle"})
    return source.model_copy(update={"script": script, "parts": None})


def _with_file_at_origin(root: Path, source: Source, file: str) -> tuple[Source, str]:
    """Return a source whose origin has the file, and the file's name there, which may date it."""
    pattern, path = Pattern.parse(source.files), Path(file).absolute()
    if not path.is_file():
        return source, file.removeprefix(pattern.folder).rstrip("/")
    source = _for_local_file(source)
    folder, path = (root / Path(pattern.folder).expanduser()).resolve(), path.parent.resolve() / path.name
    if source.files and path.is_relative_to(folder) and pattern.matches(name := path.relative_to(folder).as_posix()):
        return source, name
    files = glob.escape(str(path))
    return source.model_copy(update={"files": files}), str(path).removeprefix(Pattern.parse(files).folder)


def _arrive(planner: Planner, timeline: Timeline, name: str, upload: Upload | None, notes: list[str]) -> Delivery:
    fetched = planner.fetch([name], upload)
    if fetched.errors:
        raise fetched.errors[0]
    if fetched.deliveries:
        return fetched.deliveries[0]
    name = fetched.names.get(name, name)
    if not (versions := [delivery for delivery in timeline.by_sqn.values() if delivery.name == name]):
        raise UsageError(f"There is no file {name}, here or at the origin. Hidden and half-written files do not count.")
    known = versions[-1]
    notes.append(f"It has arrived before, as delivery {known.sqn}, which is {timeline.status(known)}.")
    return known


def _decide_earlier(
    planner: Planner, log: DeliveryLog, engine: Engine, delivery: Delivery, committed: list[Delivery] | None
) -> None:
    """Judge the earlier waiting deliveries first, as a run would. The decisions go only to the overlay."""
    for earlier in (other for other in planner.waiting() if other.position < delivery.position):
        planner.stage(earlier)
        with engine.scope():
            decision = planner.decide(earlier, committed)
        if isinstance(decision, Refusal):
            log.refuse(earlier, decision.problem)
        else:
            log.admit(earlier, decision.overlapped)


def _unknown_names(planner: Planner, source: Source, delivery: Delivery) -> list[str]:
    """Say what the file has that no column reads. Unlike logs, a preview may show names that could be data."""
    from tallybook.adapters.formats.base import RecordsNotFoundError  # other commands start without Arrow

    try:
        names = not_ignored(planner.stager.unread_names(delivery), source.ignore)
    except RecordsNotFoundError as error:
        return [error.for_console]
    except UnreadableError:
        return []  # the verdict gives the cause
    return [f"Columns that the config does not name: {some((name[:100] for name in names), 30)}."] if names else []


def _compare(judge: Judge, found: Preview, committed: list[Delivery] | None) -> None:
    """Work out what the delivery would change if it were loaded or accepted."""
    delivery = found.delivery

    def before(deliveries: list[Delivery]) -> list[Delivery]:
        return [other for other in deliveries if other.position < delivery.position and other.slot != delivery.slot]

    earlier, replay = (
        before(judge.timeline.admitted()),
        judge.replayer.start(None if committed is None else before(committed)),
    )
    *_, comparison = replay.walk([*earlier, delivery])
    found.after, found.changes = earlier[-1] if earlier else None, comparison.changes
    columns = sql.names(judge.source.columns)
    found.changed_rows = judge.engine.table(f"SELECT change_indicator, {columns} FROM ({comparison.rows})")
