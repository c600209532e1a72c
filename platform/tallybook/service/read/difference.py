"""The difference between a source's table at two times, each as known at any time."""

from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta

from tallybook.adapters.warehouse import metadata, relations
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.history.table_diff import Pairs, TableState
from tallybook.model.manifest import Event
from tallybook.model.timeline import Delivery
from tallybook.service.read.cell_diff import differing_cells
from tallybook.service.read.changes import Changes, Selection
from tallybook.service.read.history_reader import HistoryReader
from tallybook.service.read.table import Choice
from tallybook.service.results.result import Result

BEGINNING, END = datetime(1, 1, 1, tzinfo=UTC), datetime(9999, 12, 31, tzinfo=UTC)


@dataclass(frozen=True)
class Side:
    """The table at a time, as its reader knows it."""

    reader: HistoryReader
    at: datetime


@dataclass(frozen=True)
class Turn:
    """A delivery's entry into the history, or its retraction, with the times that show the table on each side."""

    event: Event
    as_of: datetime | None  # None for the latest table, if the delivery's rows have their own times

    @property
    def known_before(self) -> datetime:
        return self.event.at - timedelta(microseconds=1)


def turns_of(source: Source, delivery: Delivery) -> list[Turn]:
    """Return a delivery's last entry into the history, and the retraction that has followed it, if any."""
    events = [event for event in delivery.manifest.events if event.step in ("admitted", "retracted")]
    last = max((n for n, event in enumerate(events) if event.step == "admitted"), default=len(events))
    as_of = None if source.valid_from or delivery.is_import else delivery.as_of
    return [Turn(event, as_of) for event in events[last : last + 2]]


def latest_step(reader: HistoryReader, until: datetime | None = None) -> tuple[datetime, datetime]:
    """Return the times of the last two deliveries up to a time. Before a first delivery, the table is empty."""
    deliveries, is_known = metadata.LOADED, "TRUE"
    if reader.known_at:
        at = sql.literal(reader.known_at)
        deliveries, is_known = metadata.SPANS, f"known_from <= {at} AND (known_to IS NULL OR known_to > {at})"
    times = f"SELECT as_of AS t FROM {deliveries} WHERE source = {sql.literal(reader.source.name)} AND {is_known}"
    if reader.source.valid_from:
        times = f"SELECT max(h.valid_from) AS t FROM {reader.rows} GROUP BY h.delivery_sqn"
    is_before = f"t <= {sql.literal(until)}" if until else "TRUE"
    found = reader.fetch(f"SELECT DISTINCT t FROM ({times}) AS d WHERE {is_before} ORDER BY t DESC LIMIT 2")
    later, earlier, *_ = [*(time for (time,) in found), BEGINNING, BEGINNING]
    return earlier, until or later


class Difference(Changes):
    """The rows that differ between two sides."""

    def __init__(self, old: Side, new: Side, selection: Selection) -> None:
        super().__init__(new.reader.headings, [_pairs(old, new)], selection)
        self._reader = new.reader

    def export(self, choice: Choice) -> Result:
        """Return a line for each changed value, as `tallybook diff` does. Without a key, it is a line for each row."""
        source = self._reader.require_loaded().source
        if not source.key:
            return super().export(choice)
        rows = f"(SELECT *, row_number() OVER () AS _tb_place FROM ({self._chosen(choice).query}))"
        sides = {name: both for name, both in self._sides().items() if self.selection.column in (None, name)}
        sides |= {name: (sql.name(name), sql.name(name)) for name in source.key}
        return differing_cells(source, self.engine, rows, sides, ["_tb_place"])


def _pairs(old: Side, new: Side) -> Pairs:
    """Pair the rows in the warehouse. Only a key with a history row that just one side has can differ."""
    reader = new.reader
    source, engine, select = reader.source, reader.engine, reader.warehouse.select
    if not reader.has_table:
        return Pairs.of(TableState.of(source, None), TableState.of(source, reader.no_rows()), engine)
    if not source.key:
        lost, gained = (f"(SELECT h.* FROM {_only_in(*sides)})" for sides in ((old, new), (new, old)))
        if old.reader.known_at == reader.known_at:  # rows are only ever added
            sides = (None, gained) if old.at < new.at else (lost, None)
            was, now = (TableState.of(source, rows, "valid_from") for rows in sides)
            return Pairs.of(was, now, engine, select)
        was, now = (TableState.of(source, select(f"SELECT * FROM {rows} AS h")) for rows in (lost, gained))
        return Pairs.of(was, now, engine)
    was, now = (TableState.of(source, f"({side.reader.live(side.at, among='_tb_keys')})") for side in (old, new))
    pairs, (earlier, later) = Pairs.of(was, now, engine, select), sorted((old, new), key=lambda side: side.at)
    keys = f"SELECT {reader.key} FROM {_only_in(later, earlier)}"
    if old.reader.known_at != reader.known_at:
        either = f"{keys} UNION SELECT {reader.key} FROM {_only_in(earlier, later)}"
        keys = f"SELECT {reader.key} FROM ({either}) AS h"

    def among_first(count: int) -> Pairs:
        return replace(pairs, prelude=f"WITH _tb_keys AS ({keys} ORDER BY {reader.key} LIMIT {count})")

    return replace(pairs, prelude=f"WITH _tb_keys AS ({keys})", among_first=among_first)


def _only_in(side: Side, other: Side) -> str:
    """Return FROM and WHERE for the history rows, as `h`, that have begun and are known on one side alone."""
    source, begun = side.reader.source, f"h.valid_from <= {sql.literal(side.at)}"
    is_later = f"h.valid_from > {sql.literal(other.at)}"
    if side.reader.known_at == other.reader.known_at:
        return f"{side.reader.rows} WHERE {begun} AND {is_later}"
    columns = ", ".join(f"{sql.name(a)} AS {sql.name(b)}" for a, b in relations.known.columns(source).items())
    here, there = (
        f"(_tb_known_from <= {at} AND (_tb_known_to IS NULL OR _tb_known_to > {at}))"
        for at in (sql.literal(one.reader.known_at or END) for one in (side, other))
    )
    known = f"(SELECT {columns} FROM {relations.known(source.name)}) AS h"
    return f"{known} WHERE {begun} AND {here} AND ({is_later} OR NOT {there})"
