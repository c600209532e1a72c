"""The requests that destroy data for good: erasing rows, and purging a file. `erasure/` does the work."""

from collections.abc import Iterator
from contextlib import suppress

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.progress import Progress, silent
from tallybook.erasure import erase as erasures
from tallybook.erasure.environments import followers
from tallybook.erasure.erase import ErasureResult as ErasureResult
from tallybook.erasure.purge import purge_delivery
from tallybook.erasure.request import Request
from tallybook.erasure.scrub import out_of_reach
from tallybook.errors import (
    RebuildRefusedError,
    TallybookError,
    UsageError,
    plural,
    some,
)
from tallybook.load.run import SourceRun, open_source
from tallybook.model.erasure import Erasure
from tallybook.model.timeline import Delivery, Timeline
from tallybook.model.unerased import command
from tallybook.project import Project, Stores
from tallybook.service.decisions import login_name, sign
from tallybook.service.results.result import Result, table_of
from tallybook.service.source_actions import Outcome, acting, find_delivery, review_holds
from tallybook.service.whatif.dry_run import DryRun


class ErasureUnfinishedError(TallybookError):
    """An erasure has done what it could, and Tallybook's own stores may still hold its rows."""

    def __init__(self, result: ErasureResult) -> None:
        super().__init__("\n".join([f"Erasure {result.number} is not finished.", *result.left]))
        self.result = result


def erase(
    project: Project, source: Source, request: Request, *, confirmed: bool, progress: Progress = silent
) -> ErasureResult:
    """Erase rows, and clean the project's environments of them. Unconfirmed, only count them."""
    with open_source(project, source, progress, writing=confirmed) as run:
        if confirmed:
            run.log.require_ownership()
        erasure = request.as_erasure(run.log, source, run.stores.engine, login_name())
        _refuse_reviving(run, erasure)
        if run.log.has_old_rules:
            _refuse_upgrading(run, erasure, confirmed=confirmed)
        result = erasures.carry_out(run, erasure) if confirmed else erasures.count(run, erasure)
        if confirmed:
            review_holds(run)
    result.out_of_reach += _beyond_outputs(project, source.name)
    return result


def _refuse_upgrading(run: SourceRun, erasure: Erasure, *, confirmed: bool) -> None:
    """Refuse an erasure that cannot do without newer reading rules, if those wait to be confirmed."""
    with run.stores.engine.scope():
        if confirmed and not run.upgrade().changes:
            return
        trial = DryRun(run.project, run.stores, run.configured, run.progress, run.entries)
        if not (trial.log.has_old_rules and (changes := trial.upgrade().changes)):
            return
        _try_out(erasure, run, trial)
        trial.redact_lake()
        if trial.log.has_old_rules and not trial.old_tables().have_erased_rows():
            return
    confirm = command(run.project.settings.env, "rebuild", run.configured.name, "--confirm")
    raise UsageError(
        f"Nothing was erased. These rows can be taken out only by reading the files again, by this version's newer "
        f"rules, which {changes}. Apply those with {confirm}, and then erase the rows as the history has them."
    )


def _try_out(erasure: Erasure, run: SourceRun, trial: DryRun) -> None:
    trial.log.erasures.records.append(erasure.model_copy())
    trial.log.erasures.secret = run.log.erasures.secret


def _refuse_reviving(run: SourceRun, erasure: Erasure) -> None:
    """Refuse to erase some of a key's rows if another of its rows would then be the current one."""
    source = run.log.source
    if not source.key or set(erasure.columns) <= set(source.key):
        return
    with run.stores.engine.scope():
        upgraded = source.but(reading_rules=run.log.reading_rules)  # the erasure outlasts any wait for them
        trial = DryRun(run.project, run.stores, upgraded, run.progress, run.entries)
        trial.adopt_config(confirmed=True)
        engine, columns = trial.stores.engine, sql.names([*source.key, *source.tracked])

        def current_rows() -> str:
            trial.catch_up()
            return f"SELECT {columns} FROM {trial.outlook().versions()} WHERE is_current"

        before = engine.table(current_rows())
        _try_out(erasure, run, trial)
        revived = engine.count(f"({current_rows()} EXCEPT FROM {before})")
    if revived:
        raise UsageError(
            f"Without the rows that --where matches, an older version of {plural(revived, 'key')} would be the "
            "current one, so nothing was changed. To erase all versions of a key, use --key."
        )


def lift(project: Project, source: Source, number: int) -> None:
    """Let the rows of an erasure through in later files. What was erased does not come back."""
    with open_source(project, source) as run:
        run.log.require_ownership()
        erasures.lift(run, number, login_name())
        review_holds(run)


def audit_records(stores: Stores, source: Source) -> Result:
    types = {"number": "BIGINT", "state": "VARCHAR", "at": "TIMESTAMPTZ", "by": "VARCHAR", "reason": "VARCHAR"}
    types |= {"columns": "VARCHAR", **dict.fromkeys(("values", "rows", "deliveries"), "BIGINT"), "doubtful": "VARCHAR"}
    types |= {"lifted_at": "TIMESTAMPTZ", "lifted_by": "VARCHAR"}
    records = [
        vars(erasure) | {"state": erasure.state, "columns": ",".join(erasure.columns), "doubtful": erasure.settlement}
        for erasure in SourceLake(stores.lake, source.name).read_erasures().records
    ]
    return Result(stores.engine, f"FROM {table_of(stores.engine, types, records)}")


def purge(project: Project, source: Source, file: str, sqn: int | None = None, progress: Progress = silent) -> Outcome:
    """Purge a delivery, and load what waited behind it."""
    with acting(project, source, progress, destroys=True) as (source_run, outcome):
        delivery = find_delivery(source_run.log.timeline, file, sqn)
        purge_delivery(source_run.log, delivery, source_run.stager.detach, sign())
        source_run.catch_up()  # under the config in force, so that a changed one that is refused holds nothing up
        outcome.notes += [
            f"Purged {delivery.label}.",
            *_what_stays(source_run.log.timeline, delivery),
            unreached(project, source_run.stores, source.name),
        ]
        try:
            source_run.load()
        except RebuildRefusedError as error:
            outcome.notes.append(str(error))
    return outcome


def describe_purge(project: Project, source: Source, file: str, sqn: int | None = None) -> Outcome:
    """Say in the outcome's notes what a purge would do, and change nothing."""
    with open_source(project, source, writing=False) as source_run:
        timeline, beyond = source_run.log.timeline, unreached(project, source_run.stores, source.name)
        delivery = find_delivery(timeline, file, sqn)
        if delivery.manifest.is_purged:
            return Outcome(
                source.name, notes=[f"{delivery.label} is purged already.", *_what_stays(timeline, delivery), beyond]
            )
        others = list(_effect_on_others(source_run, delivery))
    notes = [
        f"This would purge {delivery.label}, which is {timeline.status(delivery)}: its raw and staged files, and "
        "its rows in the history, in what was known in the past, and in the marts.",
        *others,
        *_what_stays(timeline, delivery),
        beyond,
        "Nothing was changed. To go ahead, which cannot be undone, add --confirm.",
    ]
    return Outcome(source.name, notes=notes)


def _effect_on_others(run: SourceRun, purged: Delivery) -> Iterator[str]:
    """Say what a purge would do to the other deliveries. A retraction does the same to them, and costs less to try."""
    trial = DryRun(run.project, run.stores, run.configured, copies=run.entries)
    trial.log.retract(trial.log.timeline.by_sqn[purged.sqn])
    with suppress(RebuildRefusedError):
        trial.load()
    for entry in trial.changed_entries():
        if (sqn := entry.delivery_sqn) != purged.sqn:
            is_back = sqn in trial.before and (trial.before[sqn].status, entry.status) == ("replaced", "loaded")
            yield f"{trial.log.timeline.by_sqn[sqn].label} would be {entry.condition}{' again' * is_back}."


def _what_stays(timeline: Timeline, delivery: Delivery) -> Iterator[str]:
    others = [other for other in timeline.by_sqn.values() if other.sqn != delivery.sqn and not other.manifest.is_purged]
    if alike := [d for d in others if d.name == delivery.name or d.manifest.checksum == delivery.manifest.checksum]:
        labels = some(other.label for other in alike)
        yield f"These have the same name or the same bytes, and stay unless you purge them: {labels}."


def unreached(project: Project, stores: Stores, source: str) -> str:
    return f"Tallybook cannot reach {'; '.join([*out_of_reach(stores), *_beyond_outputs(project, source)])}."


def _beyond_outputs(project: Project, source: str) -> Iterator[str]:
    """Name what is out of reach in the outputs, present and former, of the project and of its followers."""
    for environment in [project, *followers(project)]:
        with suppress(TallybookError, OSError):  # the clean-up reports an environment that is out of reach
            if environment.has_had_outputs():
                from tallybook.outputs.cleaning import out_of_reach as in_outputs

                yield from in_outputs(environment, environment.store(), source)
