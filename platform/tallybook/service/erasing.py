"""Erases rows from everything that Tallybook stores of a source, and lists and lifts erasures."""

from dataclasses import dataclass, field
from datetime import UTC, datetime

from tallybook.adapters.lake.layout import SourceLake
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.progress import Progress, silent
from tallybook.erasure.eraser import Eraser, hashed_types
from tallybook.erasure.scrub import EVERYTHING, EXPIRY_REPORTED, OLD_VERSIONS, Scrub, out_of_reach
from tallybook.errors import StoreError, TallybookError, UsageError, plain_system_errors, plural
from tallybook.load.run import SourceRun, open_source
from tallybook.model.erasure import Erasure, Erasures
from tallybook.model.manifest import Redaction
from tallybook.model.unerased import unerased
from tallybook.project import Project, Stores
from tallybook.service.decisions import login_name
from tallybook.service.environments import independents
from tallybook.service.erasure_request import Request
from tallybook.service.results.result import Result, table_of
from tallybook.service.source_actions import acting
from tallybook.service.whatif.dry_run import DryRun


@dataclass
class ErasureResult:
    """What an erasure took out or, if it was not confirmed, would take out."""

    number: int | None = None  # that of its audit record; None if nothing was changed
    rows: list[tuple[str, int]] = field(default_factory=list)  # each delivery that has such rows, and how many
    left: list[str] = field(default_factory=list)  # what in Tallybook's own stores may still hold them
    out_of_reach: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.left


class ErasureUnfinishedError(TallybookError):
    """An erasure has done what it could, and Tallybook's own stores may still hold its rows."""

    def __init__(self, result: ErasureResult) -> None:
        super().__init__("\n".join([f"Erasure {result.number} is not finished.", *result.left]))
        self.result = result


def erase(
    project: Project, source: Source, request: Request, *, confirmed: bool, progress: Progress = silent
) -> ErasureResult:
    """Erase rows, and clean the project's environments of them. Unconfirmed, only count them."""
    return (_erase if confirmed else _count)(project, source, request, progress)


def _erase(project: Project, source: Source, request: Request, progress: Progress) -> ErasureResult:
    result = ErasureResult()
    with acting(project, source, progress, destroys=True) as (run, outcome):
        erasure = _checked_erasure(project, source, request, run)
        run.log.erasures.records.append(erasure)
        run.log.save_erasures()
        result.number, result.out_of_reach = erasure.number, out_of_reach(run.stores)
        run.catch_up()
        run.review_doubts()
        result.left += _left_without_destruction(run)
    if result.number is None:
        raise outcome.errors[0]
    for manifest in run.log.timeline.manifests:
        if manifest.redaction and (rows := manifest.redaction.rows.get(result.number)):
            result.rows.append((manifest.name, rows))
        result.left += (found.says for found in unerased(source.name, manifest, project.settings.env))
    result.left += map(str, outcome.errors)
    _search_independents(project, source, run.log.erasures, erasure, result, progress)
    return result


def _left_without_destruction(run: SourceRun) -> list[str]:
    """Return what the clean-up would not report, where this erasure has destroyed nothing and so has begun none."""
    scrub = Scrub(run.stores, run.log.source.name)
    # A fetch that was killed may have left a copy of the rows, which is now an old version or an unfinished upload.
    left = [] if scrub.is_due(OLD_VERSIONS) else run.log.lake.remove_old_versions()
    if scrub.is_due(EVERYTHING) and not scrub.is_due(EXPIRY_REPORTED):  # from then on, the clean-up only notes them
        left += scrub.expiring_copies()
    return left


def _count(project: Project, source: Source, request: Request, progress: Progress) -> ErasureResult:
    with open_source(project, source, progress, writing=False) as run:
        erasure, stored = _checked_erasure(project, source, request, run), run.log.erasures
        # Keeping doubtful lines changes no file, so the person is shown the lines that would be kept.
        erasure.settlement = None if erasure.settlement == "keep" else erasure.settlement
        result = _search(run, Erasures(secret=stored.secret, records=[*stored.records, erasure]))
        result.out_of_reach = out_of_reach(run.stores)
    _search_independents(project, source, stored, erasure, result, progress)
    return result


def _search(run: SourceRun, erasures: Erasures) -> ErasureResult:
    """Return what these erasures would take out of the raw files, and what they would leave."""
    eraser, result = Eraser(run.log, run.stores.engine, erasures), ErasureResult()
    for delivery in (d for d in run.log.timeline.by_sqn.values() if not d.manifest.is_purged):
        run.progress(f"searching {delivery.name}")
        run.stores.lake.release()
        try:
            found = eraser.search(delivery, run.log.raw_file(delivery))
        except StoreError as error:
            result.left.append(f"{delivery.name} could not be searched, so it may hold the rows. {error}")
            continue
        if found.file:
            found.file.unlink()
            result.rows.append((delivery.name, found.rows))
        redaction = Redaction(checksum="", rows={}, withheld=found.withheld, is_staged=False)
        after = delivery.manifest.model_copy(update={"redaction": redaction})
        eraser.note(after, found)
        result.left += (left.says for left in unerased(run.log.source.name, after, run.project.settings.env))
    return result


def _search_independents(
    project: Project, source: Source, ours: Erasures, erasure: Erasure, result: ErasureResult, progress: Progress
) -> None:
    """Add to a result the environments that have such rows, and from which only a command of their own may erase."""
    for environment in independents(project) if erasure.hashes else ():
        env, only_this = environment.settings.env, erasure.model_copy(update={"settlement": "keep"})
        try:
            with plain_system_errors():
                if source.name not in environment.store().folders():
                    continue
            with open_source(environment, source, progress, writing=False) as run:
                only_this.settles_through = len(run.log.timeline.by_sqn)  # its doubtful lines are for that command
                rows = sum(rows for _, rows in _search(run, Erasures(secret=ours.secret, records=[only_this])).rows)
        except TallybookError:
            result.out_of_reach.append(f"the environment {env}, where you have to erase with `--env {env}`")
            continue
        if rows:
            result.left.append(f"The environment {env} has {plural(rows, 'such row')}. Erase again with `--env {env}`.")


def _checked_erasure(project: Project, configured: Source, request: Request, run: SourceRun) -> Erasure:
    """Return the erasure for a request, unless it has two readings or would bring back an older version."""
    in_force = run.log.source
    unapplied = UsageError(
        f"The config of {in_force.name} may find these rows in another way than the one its history was made with, "
        "so nothing was changed. Run it first, or put the earlier config back."
    )
    is_edited = configured.fingerprint != in_force.fingerprint  # an edit may make doubtful lines readable
    if (request.keys and configured.key != in_force.key) or (request.doubtful == "erase" and is_edited):
        raise unapplied
    erasure = request.as_erasure(run.log, run.stores.engine)
    if place := erasure.place:
        has_columns = hashed_types(configured, erasure.columns) == erasure.types
        if not (has_columns and place.is_read_by(configured) and place.has_hook_of(configured)):
            raise unapplied
    _refuse_reviving(project, run, erasure)
    return erasure


def _refuse_reviving(project: Project, run: SourceRun, erasure: Erasure) -> None:
    """Refuse to erase some of a key's rows if another of its rows would then be the current one."""
    source = run.log.source
    if not source.key or set(erasure.columns) <= set(source.key):
        return
    with run.stores.engine.scope():
        trial = DryRun(project, run.stores, source, run.progress, run.entries)
        engine, columns = trial.stores.engine, sql.names([*source.key, *source.tracked])

        def current_rows() -> str:
            trial.catch_up()
            return f"SELECT {columns} FROM {trial.outlook().versions()} WHERE is_current"

        before = engine.table(current_rows())
        trial.log.erasures.records.append(erasure.model_copy())
        trial.log.erasures.secret = run.log.erasures.secret
        revived = engine.count(f"({current_rows()} EXCEPT FROM {before})")
    if revived:
        raise UsageError(
            f"Without the rows that --where matches, an older version of {plural(revived, 'key')} would be the "
            "current one, so nothing was changed. To erase all versions of a key, use --key."
        )


def lift(project: Project, source: Source, number: int) -> None:
    """Let the rows of an erasure through in later files. What was erased does not come back."""
    with acting(project, source, silent) as (run, outcome):
        erasure = next((found for found in run.log.erasures.in_force if found.number == number), None)
        if erasure is None:
            raise UsageError(f"No erasure {number} is in force. `tallybook erasures {source.name}` lists them.")
        if erasure.base_secret:
            raise UsageError(f"Erasure {number} was made in another environment, so it can be lifted only there.")
        erasure.hashes, erasure.lifted_by, erasure.lifted_at = [], login_name(), datetime.now(UTC)
        run.log.save_erasures()
        run.catch_up()  # the rows that raw files had to keep come back into the history
        run.review_doubts()
    if outcome.errors:
        raise outcome.errors[0]


def audit_records(stores: Stores, source: Source) -> Result:
    types = {"number": "BIGINT", "state": "VARCHAR", "at": "TIMESTAMPTZ", "by": "VARCHAR", "reason": "VARCHAR"}
    types |= {"columns": "VARCHAR", **dict.fromkeys(("values", "rows", "deliveries"), "BIGINT"), "doubtful": "VARCHAR"}
    types |= {"lifted_at": "TIMESTAMPTZ", "lifted_by": "VARCHAR"}
    records = [
        vars(erasure) | {"state": erasure.state, "columns": ",".join(erasure.columns), "doubtful": erasure.settlement}
        for erasure in SourceLake(stores.lake, source.name).read_erasures().records
    ]
    return Result(stores.engine, f"FROM {table_of(stores.engine, types, records)}")
