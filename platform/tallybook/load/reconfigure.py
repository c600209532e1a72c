"""Puts a changed config into force, unless it would take data out of the history, and clears up afterwards."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.erasure.eraser import read_elsewhere, require_erased_columns
from tallybook.errors import RebuildRefusedError, StoreError, plural, some
from tallybook.history.holds.candidate import loses_too_many
from tallybook.history.judge import clash_with_import
from tallybook.history.replay import Replayer
from tallybook.load.stage import Stager
from tallybook.model.timeline import Delivery, Timeline
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog

MAX_NAMED = 20
NEW_RULES = "This version of Tallybook reads files by newer rules"


def pending_changes(project: Project, source: Source) -> str | None:
    """Say how the config differs from the one in force, if the history would be made again for it."""
    store = project.store()
    in_force = SourceLake(store, source.name).read_spec() if check_format(store) else None
    return None if in_force is None else rebuild_cause(in_force, source)


def rebuild_cause(in_force: TableSpec, source: TableSpec) -> str | None:
    """Say why a history that was made under one config has to be made again under another, if it has to."""
    if in_force.fingerprint == source.fingerprint:
        return None
    changes = _changes(in_force, source)
    return f"changed: {some(changes)}" if changes else NEW_RULES


def _changes(old: TableSpec, new: TableSpec) -> list[str]:
    """Return the names of the config's entries that differ."""

    def entries(spec: TableSpec) -> dict[str, object]:
        stated = spec.stored_entries()
        stated.pop("reading_rules", None)
        return {f"columns.{name}": column for name, column in stated.pop("columns").items()} | stated

    before, after = entries(old), entries(new)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return changed or ([] if list(old.columns) == list(new.columns) else ["the order of columns"])


def adopt_config(log: DeliveryLog, source: Source, stores: Stores, old: Stager, new: Stager, confirmed: bool) -> None:
    """Put a changed config into force. Unless it is `confirmed`, refuse one by which the history would lose data."""
    log.require_ownership()
    require_erased_columns(source, log.erasures)
    if any(erasure.lifted_at for erasure in log.erasures.records):
        discard_other_stagings(log, old)  # an earlier trial may have left out rows that are let through now
    log.lake.staged.note_trial(source.fingerprint)
    if not confirmed:
        try:
            _require_no_losses(log, source, stores, old, new)
        except RebuildRefusedError as error:
            if moved := read_elsewhere(source, log.erasures):
                error.args = (f"{error} {moved} Confirming also erases for good the rows that match there.",)
            raise
    log.adopt(source)


def _require_no_losses(log: DeliveryLog, source: Source, stores: Stores, old: Stager, new: Stager) -> None:
    """Stage the loaded deliveries under a changed config, and raise if the history would lose data by it."""
    timeline = Timeline(source, log.timeline.manifests)
    if source.as_of.column:  # a delivery's place in time is in its rows
        new.stage_due([d for d in timeline.by_sqn.values() if d.manifest.admission and not d.error])
        timeline = Timeline(source, log.timeline.manifests)
    else:
        new.stage_due([d for d in timeline.admitted() if not d.error])
    losses = list(_lost_deliveries(log.timeline, timeline, stores.engine, old, new))
    if losses := losses or list(_lost_live_rows(log.timeline, timeline, source, stores, new)):
        raise RebuildRefusedError(
            "The config has changed in a way that would take loaded data out of the history, so nothing was changed:"
            f"{listing(losses)}\nTo lose nothing, undo the change. For a renamed column, keep the old header in its "
            "`from`, beside the new one. Only if that data is to go, confirm with "
            f"`tallybook rebuild {source.name} --confirm`."
        )


def listing(findings: Sequence[str]) -> str:
    """Return the first findings as indented lines, to follow a colon."""
    more = [f"and {len(findings) - MAX_NAMED} more"] if len(findings) > MAX_NAMED else []
    return "".join(f"\n  {finding}" for finding in [*findings[:MAX_NAMED], *more])


def _lost_deliveries(before: Timeline, after: Timeline, engine: Engine, old: Stager, new: Stager) -> Iterator[str]:
    for loaded in before.admitted():
        delivery = after.by_sqn[loaded.sqn]
        if delivery.error:
            yield f"{delivery.name}: {delivery.error}"
        elif rival := after.replacement(delivery):
            yield f"{delivery.name}: It would have the as_of of {rival.name}, and be replaced by it."
        elif problem := (staged := new.stage(delivery)).problem or clash_with_import(after, delivery):
            # The advice for a new file's header, such as `optional`, would empty the column in a loaded file.
            cause = (
                f"{problem.reason.partition('. ')[0].removesuffix('.')}."
                if problem.rule == "columns"
                else problem.reason
            )
            yield f"{delivery.name}: {cause}"
        elif staged.rejected and (rows := newly_rejected(engine, delivery, old, new)):
            yield f"{delivery.name}: {plural(rows, 'loaded row')} would be rejected: {staged.main_causes}."


def newly_rejected(engine: Engine, delivery: Delivery, old: Stager, new: Stager) -> int:
    """Count the rows of a delivery that one config rejects, and that the config before it did not."""
    if not old.stage(delivery).rejected:
        return new.stage(delivery).rejected
    return engine.count(f'{new.scan(delivery, "rejects")} ANTI JOIN {old.scan(delivery, "rejects")} USING ("row")')


def _lost_live_rows(before: Timeline, after: Timeline, source: Source, stores: Stores, new: Stager) -> Iterator[str]:
    """Every row may still be good, and yet few be live: a delta that is read as a snapshot deletes all the others."""
    had = sum(c.inserted - c.deleted for delivery in before.admitted() if (c := delivery.manifest.changes))
    wanted = [d for d in after.admitted() if not d.error and not new.stage(d).problem]
    with stores.engine.scope():
        replay = Replayer(source, stores.engine, stores.warehouse, new).start(None)
        live = sum(c.changes.inserted - c.changes.deleted for c in replay.walk(wanted))
    if live * 2 < had or loses_too_many(source, had - live, had):
        yield f"{source.name}_current would have {plural(live, 'row')}, where it has {had:,}."


def discard_other_stagings(log: DeliveryLog, stager: Stager) -> None:
    """Remove what was staged under other configs than the one in force."""
    lake, fingerprint, manifests = log.lake, log.source.fingerprint, log.timeline.manifests
    trials = lake.staged.trials()
    others = trials.union(*(manifest.staged for manifest in manifests)) - {fingerprint}
    for delivery in log.timeline.by_sqn.values():
        staged = delivery.manifest.staged
        if staged and fingerprint not in staged:  # a replaced or retracted delivery keeps its counts too
            with suppress(StoreError):
                stager.stage(delivery)
    for other in others - trials:  # so that a crash leaves no litter once no manifest names it
        lake.staged.note_trial(other)
    for manifest in manifests:
        if others & manifest.staged.keys():
            manifest.staged = {f: staged for f, staged in manifest.staged.items() if f not in others}
            log.save(manifest)
    if others:
        log.confirm_current()  # another process may have staged under one of them meanwhile
    for other in others:
        lake.staged.discard_all(other)
    if log.source.wrangle:  # a crash may have left the chunks of a delivery that needs no staging any more
        lake.staged.discard_chunks(fingerprint)
    if trials or others:
        lake.staged.forget_trials()
