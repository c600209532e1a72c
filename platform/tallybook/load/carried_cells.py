"""Finds the cells that a new key has taken from an old one that is about to be erased, so that they can stay.

An update that changes a key may leave cells unchanged, and their values are then only in the old key's rows. Erasing
writes them into the update. They are found by staging and replaying the source under a config that also reads the
columns which the real one leaves out, so that a column which is added later has them too.
"""

import json
import re
from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial

from tallybook.adapters.formats.feeds import as_events
from tallybook.adapters.formats.feeds.layout import Layout, layout_of
from tallybook.adapters.formats.feeds.table import FeedTable
from tallybook.adapters.warehouse import relations
from tallybook.config.column import Column
from tallybook.config.headers import plain
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.carrying import ORIGIN, filled_from
from tallybook.core.progress import Progress
from tallybook.erasure.eraser import config_of, selectors_of
from tallybook.erasure.redaction import CarriedCells, EventId, Selector
from tallybook.erasure.redaction.halves import event_ids
from tallybook.erasure.redaction.search import Search
from tallybook.erasure.redaction.withholding import open_as_staged
from tallybook.errors import StoreError, UnreadableError
from tallybook.history import feeds
from tallybook.history.replay import Replayer
from tallybook.load.stage import Stager
from tallybook.model.timeline import Delivery, Timeline, in_order
from tallybook.project import Project, Stores
from tallybook.project.delivery_log import DeliveryLog

JSON_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][-+]?[0-9]+)?")
Members = dict[
    str, tuple[str, ...]
]  # for each member of the new image, the columns that may have its value, best first


@dataclass(frozen=True)
class _Trial:
    """The source as it is staged under a config that reads these members."""

    source: Source
    members: Members
    stager: Stager
    timeline: Timeline


class CarriedCellFinder:
    def __init__(self, project: Project, stores: Stores, log: DeliveryLog, stager: Stager, progress: Progress) -> None:
        self._project, self._stores, self._log, self._stager, self._progress = project, stores, log, stager, progress
        self._source, self._engine = log.source, stores.engine

    def find(self, deliveries: Sequence[Delivery]) -> dict[int, CarriedCells]:
        """Return, by delivery_sqn, the values for the updates of these deliveries whose old key is erased."""
        layout, selectors = layout_of(self._source), selectors_of(self._source, self._log.erasures)
        selectors = [s for s in selectors if set(s.columns) <= set(self._source.key)]  # or an erased value might stay
        if not (layout and selectors) or not (layout.feed.placeholder or layout.feed.omits_unchanged):
            return {}
        updates = {d.sqn: found for d in deliveries if (found := self._updates(d, selectors))}
        if not updates:
            return {}
        with self._engine.scope():
            trial = self._trial(layout, {*updates, *(delivery.sqn for delivery in self._log.timeline.admitted())})
            statements = cache(partial(self._statements, trial))
            loaded = {sqn: _with_it_loaded(trial.timeline, trial.timeline.by_sqn[sqn]) for sqn in updates}
            return {sqn: dict(self._cells(trial, sqn, statements(loaded[sqn]), updates[sqn])) for sqn in updates}

    def _updates(self, delivery: Delivery, selectors: Sequence[Selector]) -> dict[int, EventId]:
        """Return the rows of the new keys whose old key is erased."""
        with suppress(UnreadableError, StoreError), self._log.lake.scope(), self._engine.scope():
            if delivery.error or delivery.is_import or not self._stager.stage(delivery).key_updates:
                return {}
            config = config_of(self._source, delivery)
            with closing(open_as_staged(self._log.raw_file(delivery), config, self._engine)) as table:
                erased = Search(self._engine, config, table).find_certain(selectors).certain.rows
                feed = as_events(table, config)
                assert isinstance(feed, FeedTable)
                records, is_old = feed.records_of(erased)
                return event_ids(feed, config, feed.rows_of(records[is_old], is_old=False))
        return {}

    def _trial(self, layout: Layout, sqns: set[int]) -> _Trial:
        """Stage these deliveries with further columns: as JSON or, for formats whose cells are no JSON, as text.

        If either would reject rows, only the configured columns are carried.
        """
        log, own = self._log, self._log.timeline.by_sqn
        unread = {path for sqn in sqns for path in self._stager.unread_names(own[sqn])}
        for kind in "json", "text":
            wide, members = _widened(self._source, layout, sorted(unread), kind)
            log.lake.staged.note_trial(wide.fingerprint)  # its tables go with the others that have the erased rows
            stager = Stager(self._project, log, wide, self._engine, self._progress)
            timeline = Timeline(wide, log.timeline.manifests)
            stagings = ((stager.stage(timeline.by_sqn[sqn]), self._stager.stage(own[sqn])) for sqn in sorted(sqns))
            if not any(new.problem or new.rejected > old.rejected for new, old in stagings):
                return _Trial(wide, members, stager, timeline)
        configured = {member: names[-1:] for member, names in members.items() if names[-1] in self._source.columns}
        return _Trial(self._source, configured, self._stager, log.timeline)

    def _statements(self, trial: _Trial, loaded: tuple[Delivery, ...]) -> str:
        """Return a table of all statements that have values or end a key, each with its delivery's `_tb_rank`."""
        admitted = list(loaded)
        revision = Replayer(trial.source, self._engine, self._stores.warehouse, trial.stager).revision(None, admitted)
        silent = [f"FROM ({rows}) WHERE change_indicator <> 'D'" for rows in revision.silent_rows]
        parts = sql.no_rows(relations.history.types(trial.source)), *revision.rows, *silent
        rows = " UNION ALL BY NAME ".join(f"({part})" for part in parts)
        rank = f"list_position(CAST([{sql.literals(d.sqn for d in admitted)}] AS BIGINT[]), delivery_sqn)"
        return self._engine.table(f"SELECT *, {rank} AS _tb_rank FROM ({rows})")

    def _cells(
        self, trial: _Trial, sqn: int, statements: str, events: dict[int, EventId]
    ) -> Iterator[tuple[EventId, dict[str, str]]]:
        """Yield the JSON for each unchanged member of a delivery's updates, from the statement before each."""
        source, delivery = trial.source, trial.timeline.by_sqn[sqn]
        rank = 1 + _with_it_loaded(trial.timeline, delivery).index(delivery)
        own_time = f"CAST(new.{sql.name(source.valid_from)} AS TIMESTAMPTZ)" if source.valid_from else "NULL"
        time = f"coalesce({own_time}, {sql.literal(delivery.as_of)})"
        is_before = f"(old.valid_from, old._tb_rank) < ({time}, {rank})"
        truncates = (f"{time} = {sql.literal(at)}" for at in delivery.truncate_times(trial.stager.summary(delivery)))
        is_there = f"NOT ({' OR '.join(truncates) or 'FALSE'}) OR {feeds.is_in_other_scope(source)}"
        names = list(dict.fromkeys(name for found in trial.members.values() for name in found))
        pairs = f"""
            SELECT new, CASE WHEN {is_there} THEN old END AS earlier
            FROM {trial.stager.scan(delivery, "key_updates")} AS new
            LEFT JOIN {statements} AS old ON {sql.equal(source.key, f"new.{ORIGIN}", "old")} AND {is_before}
            WHERE {sql.among("new._tb_row", events)} AND new._tb_lacked IS NOT NULL
            QUALIFY row_number() OVER (PARTITION BY new._tb_row ORDER BY old.valid_from DESC, old._tb_rank DESC) = 1
        """
        filled = f"SELECT new._tb_row, new._tb_lacked, {filled_from(names, 'new', 'earlier')} FROM ({pairs})"
        texts = ", ".join(f"CAST({sql.name(name)} AS VARCHAR)" for name in names)
        for row, lacked, *values in self._engine.rows(f"SELECT _tb_row, _tb_lacked, {texts} FROM ({filled})"):
            found, cells = dict(zip(names, values, strict=True)), {}
            for member, own in ((member, own) for member, own in trial.members.items() if own[0] in lacked):
                columns, text = [source.columns[n] for n in own], next(filter(None, map(found.get, own)), found[own[0]])
                if text is not None or not columns[-1].required:  # a null that is written would get its row rejected
                    cells[member] = _as_json(columns[-1], text)
            yield events[row], cells


def _with_it_loaded(timeline: Timeline, delivery: Delivery) -> tuple[Delivery, ...]:
    """Return the deliveries that the history would have with this one, which may be held, retracted or replaced."""
    return tuple(in_order([*(other for other in timeline.admitted() if other.slot != delivery.slot), delivery]))


def _widened(source: Source, layout: Layout, unread: list[str], kind: str) -> tuple[Source, Members]:
    """Return a config that also reads each member of the new image as the file spells it.

    A member that no column reads whole gets a column of this `kind`.
    """
    columns, members = dict(source.columns), Members()
    paths = [(path, name) for name in source.values for path in source.names_read_by(name)]
    taken = {plain(layout.member(path) or "") for name in source.key for path in source.names_read_by(name)}
    for path, name in [*paths, *((path, "") for path in unread)]:
        member = (layout.member(path) or "").partition(".")[0]
        if not member or plain(member) in taken:
            continue
        taken.add(plain(member))
        own = source.columns.get(name) if member == layout.member(path) else None
        # A reader may refuse to give such a column's cells as text too, and its value will do.
        if own and not own.sql and (own.kind == "json" or (own.traits.is_number and source.format.decimal == ",")):
            members[member] = (name,)
            continue
        is_copy, twin = bool(own and not own.sql), f"_tb_member{len(members)}"
        entries: dict[str, object] = {"type": "text", "trim": False} if own or kind == "text" else {"type": kind}
        entries["from"] = own.from_ if own and is_copy else layout.at(f"{layout.feed.new_image}.{member}")
        columns[twin] = Column.model_validate(entries | {"optional": True, "track": not own or own.track})
        members[member] = (twin, name) if is_copy else (twin,)  # an imported row has only the configured column
    return source.but(columns=columns, engine="duckdb"), members


def _as_json(column: Column, text: str | None) -> str:
    is_json = text and (column.kind == "json" or (column.traits.is_number and JSON_NUMBER.fullmatch(text)))
    return text if text and is_json else json.dumps(text, ensure_ascii=False)
