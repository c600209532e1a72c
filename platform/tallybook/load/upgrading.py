"""Finds out what a release's newer reading rules would change in a history that an earlier release has made.

The loaded deliveries are staged again beside their old tables, and the history that they give is compared with the
stored one. Today's readers cannot make the old tables again, so a source has the newer rules in full or not at all.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.erasure.scrub import HISTORY, Scrub
from tallybook.errors import NewRulesError, StoreError, plural, some
from tallybook.history.replay import Replayer
from tallybook.history.table_diff import Pairs, TableDiff, TableState
from tallybook.load.reconfigure import NEW_RULES, listing, newly_rejected
from tallybook.load.stage import Stager
from tallybook.model.manifest import Record
from tallybook.model.timeline import Delivery, Timeline, in_order
from tallybook.model.unerased import command
from tallybook.project import Stores
from tallybook.project.delivery_log import DeliveryLog


class Effect(Record):
    """What the newer rules would do to a history. It names files and columns, and quotes no cell."""

    changes: str | None = None  # such as "would change 3 rows of ..."; None if every row would stay as it is
    details: tuple[str, ...] = ()
    keeps_tables: bool = False  # whether the warehouse's tables are exactly those that the newer rules would make
    found_for: str = ""  # a digest of the files that were compared

    def refusal(self, source: str, env: str) -> NewRulesError:
        plan, confirm = command(env, "plan", source), command(env, "rebuild", source, "--confirm")
        return NewRulesError(
            f"{NEW_RULES}, which {self.changes}:{listing(self.details)}\nThe history stays as it is, and nothing more "
            f"is loaded into it. The changelog lists the rules, and {plan} shows their effect. Apply them with "
            f"{confirm}, or change the config so that the files read as before."
        )


def warehouse_is_in_step(log: DeliveryLog, stores: Stores) -> bool:
    """Whether the warehouse has the deliveries that were last loaded, under the config in force, and nothing else."""
    name, warehouse = log.source.name, stores.warehouse
    spec = warehouse.stored_spec(name)
    return (
        spec is not None
        and spec.fingerprint == log.as_in_warehouse(spec).fingerprint
        and warehouse.loaded(name).keys() == _last_loaded(log)
        and not Scrub(stores, name).is_due(HISTORY)
    )


def _last_loaded(log: DeliveryLog) -> set[int]:
    """Return the deliveries that a warehouse has committed, less any that have been taken out since."""
    return {manifest.sqn for manifest in log.timeline.manifests if manifest.changes and manifest.admission}


class Trial:
    """Tries a config that has the newer rules, and whose stager is `new`, against the history in force."""

    def __init__(self, log: DeliveryLog, source: Source, stores: Stores, old: Stager, new: Stager) -> None:
        self._log, self._source, self._stores, self._old, self._new = log, source, stores, old, new
        self._engine, self._warehouse = stores.engine, stores.warehouse
        self._before = Replayer(log.source, stores.engine, stores.warehouse, old)
        self._after = Replayer(source, stores.engine, stores.warehouse, new)
        was_loaded = [d for d in log.timeline.by_sqn.values() if d.manifest.has_been("loaded") and d.staged]
        self._loaded = _last_loaded(log) & {delivery.sqn for delivery in was_loaded}
        self._former = {d.sqn for d in was_loaded if self._before.is_loadable(d)} - self._loaded

    def effect(self) -> Effect:
        """Return what the config would change. The lake keeps an answer that says to wait, for the runs after this."""
        files, fingerprint = self._log.lake.staged, self._source.fingerprint
        earlier = files.read_trial(fingerprint)
        if earlier is None:
            files.note_trial(fingerprint)
        timeline = self._stage()
        found_for = self._digest(timeline)
        with suppress(ValidationError):
            if (known := Effect.model_validate_json(earlier or b"")).found_for == found_for:
                return known
        try:
            with self._engine.scope(), self._log.lake.scope():
                effect = self._compare(timeline)
        except StoreError as error:
            return Effect(changes=f"may change the history of {self._source.name}", details=(str(error),))
        if effect.changes:
            files.note_trial(fingerprint, effect.model_copy(update={"found_for": found_for}).model_dump_json().encode())
        return effect

    def _stage(self) -> Timeline:
        """Stage all that has been loaded under the newer rules, and return the deliveries as those place them."""
        by_sqn = Timeline(self._source, self._log.timeline.manifests).by_sqn
        self._new.stage_due([by_sqn[sqn] for sqn in sorted(self._loaded) if not by_sqn[sqn].error])
        for delivery in (by_sqn[sqn] for sqn in sorted(self._former) if not by_sqn[sqn].error):
            with suppress(StoreError):  # as in a rebuild, a damaged file that is not loaded stops nothing
                self._new.stage(delivery)
        return Timeline(self._source, self._log.timeline.manifests)  # a date may have come from the rows

    def _digest(self, timeline: Timeline) -> str:
        facts = [(sqn, sqn in self._loaded, timeline.by_sqn[sqn].staged) for sqn in sorted(self._loaded | self._former)]
        return hashlib.sha256(repr((self._source.name, facts)).encode()).hexdigest()

    def _compare(self, timeline: Timeline) -> Effect:
        name, old_source = self._source.name, self._log.source
        loaded = [timeline.by_sqn[sqn] for sqn in sorted(self._loaded)]
        lost = {delivery: reason for delivery in loaded if (reason := self._why_not_loaded(delivery, timeline))}
        revision = self._after.revision(None, in_order(delivery for delivery in loaded if delivery not in lost))
        if is_stored := warehouse_is_in_step(self._log, self._stores):
            old_rows = self._warehouse.select(f"SELECT * FROM {relations.history(name)}")
        else:  # the old staged tables give the history that a restore would
            as_loaded = in_order(self._log.timeline.by_sqn[sqn] for sqn in self._loaded)
            usable = list(filter(self._before.is_loadable, as_loaded))
            old_rows = self._table(old_source, self._before.revision(None, usable).rows)
        new_rows = self._table(self._source, revision.rows)
        diff = self._diff(self._history(old_source, old_rows), self._history(self._source, new_rows))
        past = {d: self._changed_rows_of(d) for sqn, d in timeline.by_sqn.items() if sqn in self._former}
        rows = _changed_rows(diff, has_key=bool(self._source.key)) + sum(filter(None, past.values()))
        if not (rows or lost):
            return Effect(keeps_tables=is_stored and None not in past.values() and self._has_same_records(revision))
        details = [
            *_describe(diff),
            *(f"{delivery.name} would no longer be loaded. {reason}" for delivery, reason in lost.items()),
            *(remark for delivery in loaded if delivery not in lost for remark in self._remarks(delivery)),
            *(
                f"{d.label} is no longer loaded, but {name}_known has it: {plural(n, 'row')}."
                for d, n in past.items()
                if n
            ),
        ]
        return Effect(changes=f"would change {plural(rows, 'row')} in the history of {name}", details=tuple(details))

    def _why_not_loaded(self, delivery: Delivery, timeline: Timeline) -> str | None:
        """Say why a delivery that is loaded would not be under the newer rules, if it would not."""
        if delivery.error:
            return delivery.error
        if (rival := timeline.replacement(delivery)) and rival.sqn in self._loaded:
            return f"It would have the as_of of {rival.name}."
        if (staged := self._new.summary(delivery)).problem:
            return staged.problem.reason
        return None if self._after.is_loadable(delivery) else f"No row can be read: {staged.main_causes}."

    def _remarks(self, delivery: Delivery) -> Iterator[str]:
        """Yield what the newer rules object to in a delivery that stays loaded."""
        old, new = self._old.summary(delivery), self._new.summary(delivery)
        with suppress(StoreError):  # the old rejects may be lost
            if new.rejected and newly_rejected(self._engine, delivery, self._old, self._new):
                yield f"{delivery.name} would have new rejects: {new.main_causes}."
        if new.suspicion and not old.suspicion:
            yield f"{delivery.name} would stay loaded, though such a file is now held. {new.suspicion.reason}"

    def _changed_rows_of(self, former: Delivery) -> int | None:
        """Count the rows that read differently in a delivery that was once loaded. Return None if that is unknown."""
        if former.staged is None:
            return None
        with suppress(StoreError), self._engine.scope():
            old = TableState.of(self._log.source, self._old.scan(former))
            if not self._after.is_loadable(former):
                return self._old.summary(former).kept
            new = TableState.of(self._source, self._new.scan(former))
            return _changed_rows(self._diff(replace(old, key=()), replace(new, key=())), has_key=False)
        return None

    def _has_same_records(self, revision: Revision) -> bool:
        """Whether the warehouse also has the revision's counts, and its statements that changed nothing."""
        source, warehouse = self._source, self._warehouse
        if revision.applied_to({}) != warehouse.loaded(source.name) or not warehouse.has_all_tables(source.name):
            return False
        if not source.valid_from:
            return True
        stored = warehouse.select(f"SELECT * FROM {relations.silent(source.name)}")
        silent = self._history(source, stored), self._history(source, self._table(source, revision.silent_rows))
        return self._diff(*silent) == TableDiff()

    def _table(self, source: TableSpec, queries: list[str]) -> str:
        """Return an engine table of a revision's rows."""
        table = self._engine.table(sql.no_rows(relations.history.types(source)))
        for query in queries:
            self._engine.execute(f"INSERT INTO {table} {query}")
        return table

    def _diff(self, old: TableState, new: TableState) -> TableDiff:
        return Pairs.of(old, new, self._engine).count()

    def _history(self, source: TableSpec, rows: str) -> TableState:
        """Return history rows in a form to compare. Unless rows have their own times, a new time is a changed value."""
        has_row_times = source.valid_from or any(self._log.timeline.by_sqn[sqn].is_import for sqn in self._loaded)
        identity = [*source.key, "delivery_sqn", *(["valid_from"] if has_row_times else [])]
        return TableState(rows, relations.history.types(source), identity if source.key else ())


def _changed_rows(diff: TableDiff, *, has_key: bool) -> int:
    """Without a key, a row that changes is both lost and gained, and counts once."""
    return diff.changed + (diff.gained + diff.lost if has_key else max(diff.gained, diff.lost))


def _describe(diff: TableDiff) -> Iterator[str]:
    if diff.changed:
        columns = some(
            column.name for column in diff.columns if column.change in ("changed", "retyped") and column.rows
        )
        yield f"{plural(diff.changed, 'row')} would have another value in {columns}."
    if diff.gained:
        yield f"{plural(diff.gained, 'row')} would be added."
    if diff.lost:
        yield f"{plural(diff.lost, 'row')} would be removed."
