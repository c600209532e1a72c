"""Works out which deliveries and rows each of a mart's days is made from, and hashes them into the day's signature.

Nothing ever marks a day as out of date. A day is built again when its signature differs from the one that it was built
with, so no crash, restore or order of events can leave a stale day behind.

Finding the days that depend on a delivery takes a query. So the answer is stored, as spans of days under a "token": a
hash of the delivery's rows and of the mart's filter.
"""

import hashlib
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from itertools import accumulate

from sqlglot import exp

from tallybook.adapters.warehouse import metadata, relations
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.revision import Loaded
from tallybook.config.mart import Mart
from tallybook.config.periods import day_of, moment
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.macros import Point
from tallybook.marts.probe import DaySpan, matching_days
from tallybook.marts.query import SourceRead
from tallybook.marts.state import BuildRecords, DayRecord
from tallybook.marts.watching import Watcher
from tallybook.model.kinds import applies_in_turn, kind_of
from tallybook.model.timeline import IMPORT_ORDER, in_order
from tallybook.project import Stores

ALWAYS = (date.min, date.max)
AWAITED = "ready:"  # prefixes the token of a delivery or a mart's day that `ready` may have read


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class DeliveryHashes:
    """Hashes of what a delivery put in the history. Each changes only when those rows change."""

    delivery: Loaded
    rows: str  # the hash of its history rows
    live: str  # the hash of the live rows after it; or, if its rows can be revised, of the rows that it was loaded with
    # By the day of their `valid_from`, a hash of its rows that other deliveries have withdrawn or restated since.
    revised: Mapping[date, str] = field(default_factory=dict)


def _identity(source: TableSpec, delivery: Loaded) -> str:
    counts = delivery.rows, delivery.rejected, delivery.duplicates
    return digest(source.fingerprint, delivery.checksum, delivery.as_of, delivery.delivery_sqn, counts)


def contents(source: TableSpec, loaded: dict[int, Loaded]) -> Iterator[DeliveryHashes]:
    """Yield the hashes of a plain source's deliveries. Each is chained to those before it, unless it stands alone."""
    live, live_keys = source.fingerprint, 0
    for delivery in in_order(loaded.values()):
        own = _identity(source, delivery)
        chained = digest(live, own)
        live_keys += delivery.inserted - delivery.deleted
        keeps_older_rows = delivery.rejected or live_keys != delivery.inserted + delivery.updated + delivery.unchanged
        is_self_contained = kind_of(source).is_snapshot and not keeps_older_rows and source.tracked == source.values
        live = own if is_self_contained else chained
        yield DeliveryHashes(delivery, chained if source.key else own, live)


def revisable_contents(warehouse: Warehouse, name: str, source: TableSpec) -> Iterator[DeliveryHashes]:
    """Yield the hashes of each delivery of a source in which one delivery may change the history rows of another."""
    loaded_at: dict[int, datetime] = {}
    revised: dict[int, dict[date, str]] = defaultdict(dict)
    if warehouse.has_all_tables(name):
        is_standing = f"source = {sql.literal(name)} AND known_to IS NULL"
        loaded_at = dict(
            warehouse.execute(f"SELECT delivery_sqn, known_from FROM {metadata.SPANS} WHERE {is_standing}")
        )
        for sqn, day, *marks in warehouse.execute(f"""
            SELECT delivery_sqn, CAST(valid_from AS DATE), count(*), max(_tb_known_from), max(_tb_known_to)
            FROM {relations.revised(name)} GROUP BY 1, 2 ORDER BY 1, 2
        """):
            revised[sqn][day] = digest(name, sqn, day, *map(str, marks))
    for sqn, delivery in warehouse.loaded(name).items():
        as_loaded = digest(_identity(source, delivery), str(loaded_at.get(sqn)))
        yield DeliveryHashes(delivery, digest(as_loaded, revised[sqn]), as_loaded, revised[sqn])


@dataclass
class _SourceInput:
    """What the warehouse has of a source that a query reads."""

    read: SourceRead
    contents: list[DeliveryHashes]
    tokens: dict[int, str] = field(default_factory=dict)  # by sqn, the key under which the delivery's spans are stored
    new_rows: str | None = None  # an engine table: the tested columns of deliveries with no stored spans
    is_revisable: bool = False
    first_days: dict[int, date] = field(default_factory=dict)  # by sqn, the earliest `valid_from` of such deliveries
    knowledge: str | None = None  # a hash that changes whenever `NAME_known` does


class Inputs:
    """The signature of each of a mart's days, from the present state of all that its query reads."""

    def __init__(
        self, plan: BuildPlan, stores: Stores, state: BuildRecords, upstream: Mapping[str, Mapping[date, DayRecord]]
    ) -> None:
        self._plan, self._engine, self._warehouse = plan, stores.engine, stores.warehouse
        # The calendar ends at a year's end, so that it moves, and all spans are worked out again, only once a year.
        self._calendar = plan.mart.start, date(max(day_of(plan.mart.last_day), plan.mart.start).year + 1, 12, 31)
        self._known = state.spans()
        self.has_other_grain = state.has_other_grain(self._known)
        self._days, self._grain, self._grain_tokens = plan.mart.days, plan.mart.grain, state.grain_tokens
        self._spans_by_token: dict[str, list[DaySpan]] = {token: [] for token in state.grain_tokens}
        self.missing: list[str] = []  # sources that have no table yet
        # A difference array: each input's hash is added at its first day and subtracted after its last, so the running
        # sum is each day's signature.
        self._steps = [0] * (len(self._days) + 1)
        with self._engine.scope():
            with self._warehouse.connected():  # one connection, so that all are read at the same moment
                readings = list(filter(None, map(self._read, plan.query.sources)))
                self._spans_by_token |= {token: [] for name in plan.awaited_sources for token in self._awaited(name)}
                self._spans_by_token |= {token: [] for mart in plan.awaited for token in self._awaited_days(mart)}
            for reading in readings:
                for token, periods in self._periods(reading):
                    self._count(token, periods)
            watcher = Watcher(plan, stores)
            checksums = [
                watcher.of_mart(read, plan.upstream[read.mart].mart.grain, upstream[read.mart])
                for read in plan.query.marts
                if read.mart in upstream
            ]
            for number, by_day in enumerate([*checksums, *map(watcher.of_table, plan.watched_tables)]):
                for day, checksum in by_day.items():
                    self._count(digest(number, checksum), self._range((day, day)))
        self._sums = list(accumulate(self._steps))

    def signature(self, day: date) -> int:
        return self._sums[self._index(day)]

    def span_changes(self) -> tuple[dict[str, list[DaySpan]], set[str]]:
        """Return the spans to store, and the tokens of the stored spans that are obsolete."""
        added = {token: days for token, days in self._spans_by_token.items() if token not in self._known}
        return added, self._known.keys() - self._spans_by_token.keys()

    @property
    def has_lost_awaited(self) -> bool:
        """Whether a delivery or a mart's day that `ready` may have read is gone or replaced since the last build."""
        return any(token.startswith(AWAITED) for token in self._known.keys() - self._spans_by_token.keys())

    def _awaited(self, source: str) -> list[str]:
        loaded, spec = self._warehouse.loaded(source), self._warehouse.stored_spec(source)
        fingerprint = spec and spec.fingerprint
        return [AWAITED + digest(source, fingerprint, sqn, delivery.checksum) for sqn, delivery in loaded.items()]

    def _awaited_days(self, mart: Mart) -> list[str]:
        days = BuildRecords(self._warehouse, mart).days().values()
        return [AWAITED + digest(mart.name, day.date, day.stamp) for day in days if day.stamp]

    def _read(self, read: SourceRead) -> _SourceInput | None:
        name = read.source.name
        if (spec := self._warehouse.stored_spec(name)) is None:
            self.missing.append(name)
            return None
        if read.is_known:
            return self._read_known(read, spec)
        if applies_in_turn(spec):
            reading = _SourceInput(read, list(contents(spec, self._warehouse.loaded(name))))
        else:
            reading = _SourceInput(read, list(revisable_contents(self._warehouse, name, spec)), is_revisable=True)
        if reading.is_revisable and read.as_of is not None:
            reading.tokens = {c.delivery.delivery_sqn: digest(name, read.as_of, c.rows) for c in reading.contents}
            if new := [sqn for sqn, token in reading.tokens.items() if token not in self._known]:
                earliest = f"""
                    SELECT delivery_sqn, CAST(min(valid_from) AS DATE) FROM {relations.history(name)}
                    WHERE {sql.among("delivery_sqn", new)} GROUP BY delivery_sqn
                """
                reading.first_days = dict(self._warehouse.execute(earliest))
        elif read.condition:
            question = digest(name, read.condition.sql(), self._calendar, *self._grain_tokens)
            reading.tokens = {c.delivery.delivery_sqn: digest(question, c.rows) for c in reading.contents}
            if new := [sqn for sqn, token in reading.tokens.items() if token not in self._known]:
                tested = {c.name if c.this.quoted else c.name.lower() for c in read.condition.find_all(exp.Column)}
                reading.new_rows = self._warehouse.select(f"""
                    SELECT DISTINCT delivery_sqn AS _tb_group, {sql.names(tested)} FROM {relations.history(name)}
                    WHERE {sql.among("delivery_sqn", new)}
                """)
        return reading

    def _read_known(self, read: SourceRead, spec: TableSpec) -> _SourceInput | None:
        """Hash the state of `NAME_known` from the times at which deliveries were loaded and unloaded."""
        name = read.source.name
        if not self._warehouse.has_all_tables(name):
            self.missing.append(name)
            return None
        [marks] = self._warehouse.execute(f"""
            SELECT count(*), count(known_to), max(known_from), max(known_to)
            FROM {metadata.SPANS} WHERE source = {sql.literal(name)}
        """)
        loaded = [_identity(spec, delivery) for delivery in in_order(self._warehouse.loaded(name).values())]
        return _SourceInput(read, [], knowledge=digest(spec.fingerprint, loaded, *map(str, marks)))

    def _periods(self, reading: _SourceInput) -> Iterator[tuple[str, range]]:
        """Yield the hash of each input with each range of periods that depends on it, as indexes into `Mart.days`."""
        read, found = reading.read, reading.contents
        count, cutoff = len(self._days), Point(read.anchor, 1)

        def first_to_see(at: date) -> int:
            """Return the first period whose `as_of`, at an offset of 0, comes after a moment."""
            return bisect_right(self._days, moment(at), key=lambda day: cutoff.at(self._grain, day))

        if reading.knowledge:
            yield reading.knowledge, self._range(ALWAYS)
        elif read.as_of is not None and reading.is_revisable:
            # A history row can bear on the live rows of every day from its `valid_from` on.
            for content, (sqn, token) in zip(found, reading.tokens.items(), strict=True):
                first = reading.first_days.get(sqn)
                self._spans_by_token[token] = self._known.get(token, [_onwards(first, read.as_of)] if first else [])
                yield from ((content.live, range(first_to_see(day), count)) for day, _ in self._spans_by_token[token])
                yield from (
                    (mark, range(first_to_see(_onwards(day, read.as_of)[0]), count))
                    for day, mark in content.revised.items()
                )
        elif read.as_of is not None:
            firsts = [first_to_see(content.delivery.as_of - timedelta(read.as_of)) for content in found]
            if found and found[0].delivery.sort_name == IMPORT_ORDER:  # an import has rows for the days before it too
                firsts[0] = 0
            for content, begin, end in zip(found, firsts, [*firsts[1:], count], strict=False):
                yield content.live, range(begin, end)
        elif read.condition is None:
            yield from ((content.rows, self._range(ALWAYS)) for content in found)
        else:
            calendar = self._calendar[0], self._grain.last_of(self._calendar[1])
            template, rows = self._plan.query.template, reading.new_rows
            matched = matching_days(self._engine.rows, template, read.condition, rows, calendar) if rows else {}
            for content, (sqn, token) in zip(found, reading.tokens.items(), strict=True):
                self._spans_by_token[token] = self._known.get(
                    token, [ALWAYS] if matched is None else matched.get(sqn, [])
                )
                yield from ((content.rows, self._range(span)) for span in self._spans_by_token[token])

    def _index(self, day: date) -> int:
        return self._grain.number(day) - self._grain.number(self._plan.mart.start)

    def _range(self, span: DaySpan) -> range:
        return range(max(self._index(span[0]), 0), min(self._index(span[1]) + 1, len(self._days)))

    def _count(self, token: str, periods: range) -> None:
        """Add an input's hash to the signatures of these periods."""
        if periods:
            self._steps[periods.start] += int(token, 16)
            self._steps[periods.stop] -= int(token, 16)


def _onwards(day: date, offset: int) -> DaySpan:
    """Return the days whose `as_of`, at this offset, is on or after a day."""
    return date.fromordinal(min(max(day.toordinal() - offset, 1), date.max.toordinal())), date.max
