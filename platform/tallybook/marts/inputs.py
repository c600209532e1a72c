"""Works out which deliveries and rows each of a mart's days is made from.

Nothing marks a day as out of date. Each day has a signature of its inputs, and is built again when that is
no longer the one that it was built with: so no crash, restore or order of events can leave one behind.
"""

import hashlib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import date, timedelta
from itertools import accumulate

from sqlglot import exp

from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.marts.catalog import Plan
from tallybook.marts.probe import Span, matching_days
from tallybook.marts.query import SourceRead
from tallybook.marts.state import Day, State
from tallybook.marts.watching import Watcher
from tallybook.model.kinds import applies_in_turn, kind_of
from tallybook.model.timeline import in_order
from tallybook.project import Stores
from tallybook.warehouse import views
from tallybook.warehouse.revision import Loaded

ALWAYS = (date.min, date.max)
AWAITED = "ready:"  # before the token of a delivery or a mart's day that `ready` may have read


def digest(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Contents:
    """Hashes of what a delivery put in the history. Each changes only when those rows change."""

    delivery: Loaded
    rows: str  # the hash of its history rows
    live: str  # the hash of the live rows after it


def contents(source: TableSpec, loaded: dict[int, Loaded]) -> Iterator[Contents]:
    live, live_keys = source.fingerprint, 0
    for delivery in in_order(loaded.values()):
        counts = delivery.rows, delivery.rejected, delivery.duplicates
        own = digest(source.fingerprint, delivery.checksum, delivery.as_of, delivery.delivery_sqn, counts)
        chained = digest(live, own)
        live_keys += delivery.inserted - delivery.deleted
        keeps_older_rows = delivery.rejected or live_keys != delivery.inserted + delivery.updated + delivery.unchanged
        is_whole = applies_in_turn(source) and kind_of(source).is_snapshot
        is_self_contained = is_whole and not keeps_older_rows and source.tracked == source.values
        live = own if is_self_contained else chained
        yield Contents(delivery, chained if source.key else own, live)


@dataclass
class _Reading:
    """What the warehouse has of a source that a query reads."""

    read: SourceRead
    contents: list[Contents]
    tokens: dict[int, str] = field(default_factory=dict)  # by sqn, the key under which the delivery's spans are stored
    new_rows: str | None = None  # an engine table: the tested columns of deliveries with no stored spans


class Inputs:
    def __init__(self, plan: Plan, stores: Stores, state: State, upstream: Mapping[str, Mapping[date, Day]]) -> None:
        self._plan, self._engine, self._warehouse = plan, stores.engine, stores.warehouse
        # The calendar ends at a year's end, so that it moves, and all spans are worked out again, only once a year.
        self._calendar = plan.mart.start, date(max(plan.mart.last_day, plan.mart.start).year + 1, 12, 31)
        self._known = state.spans()
        self._spans_by_token: dict[str, list[Span]] = {}
        self.missing: list[str] = []  # sources that have no table yet
        # Each input is added at its first day and taken away after its last, and the running sum is the signature.
        self._steps = [0] * (len(plan.mart.days) + 1)
        with self._engine.scope():
            with self._warehouse.connected():  # one connection, so that all are read at the same moment
                readings = list(filter(None, map(self._read, plan.query.sources)))
                self._spans_by_token |= {token: [] for name in plan.awaited_sources for token in self._awaited(name)}
                self._spans_by_token |= {token: [] for name in plan.awaited_marts for token in self._awaited_days(name)}
            for reading in readings:
                for token, span in self._spans(reading):
                    self._count(token, span)
            watcher = Watcher(plan, stores)
            checksums = [
                watcher.of_mart(read, upstream[read.mart]) for read in plan.query.marts if read.mart in upstream
            ]
            for number, by_day in enumerate([*checksums, *map(watcher.of_table, plan.watched_tables)]):
                for day, checksum in by_day.items():
                    self._count(digest(number, checksum), (day, day))
        self._sums = list(accumulate(self._steps))

    def signature(self, day: date) -> int:
        return self._sums[(day - self._plan.mart.start).days]

    def span_changes(self) -> tuple[dict[str, list[Span]], set[str]]:
        """Return the spans to store, and the tokens of the stored spans that are obsolete."""
        added = {token: days for token, days in self._spans_by_token.items() if token not in self._known}
        return added, self._known.keys() - self._spans_by_token.keys()

    @property
    def has_lost_awaited(self) -> bool:
        """Whether something that may have made a day ready has been taken out or replaced since the last build."""
        return any(token.startswith(AWAITED) for token in self._known.keys() - self._spans_by_token.keys())

    def _awaited(self, source: str) -> list[str]:
        loaded, spec = self._warehouse.loaded(source), self._warehouse.stored_spec(source)
        fingerprint = spec and spec.fingerprint
        return [AWAITED + digest(source, fingerprint, sqn, delivery.checksum) for sqn, delivery in loaded.items()]

    def _awaited_days(self, mart: str) -> list[str]:
        days = State(self._warehouse, mart).days().values()
        return [AWAITED + digest(mart, day.date, day.stamp) for day in days if day.stamp]

    def _read(self, read: SourceRead) -> _Reading | None:
        name = read.source.name
        if (spec := self._warehouse.stored_spec(name)) is None:
            self.missing.append(name)
            return None
        reading = _Reading(read, list(contents(spec, self._warehouse.loaded(name))))
        if read.condition:
            question = digest(name, read.condition.sql(), self._calendar)
            reading.tokens = {c.delivery.delivery_sqn: digest(question, c.rows) for c in reading.contents}
            if new := [sqn for sqn, token in reading.tokens.items() if token not in self._known]:
                tested = {c.name if c.this.quoted else c.name.lower() for c in read.condition.find_all(exp.Column)}
                reading.new_rows = self._warehouse.select(f"""
                    SELECT DISTINCT delivery_sqn AS _tb_group, {sql.names(tested)} FROM {views.history(name)}
                    WHERE {sql.among("delivery_sqn", new)}
                """)
        return reading

    def _spans(self, reading: _Reading) -> Iterator[tuple[str, Span]]:
        """Yield each input's token with each span of days that depends on it."""
        read, found = reading.read, reading.contents
        if read.as_of is not None:
            firsts = [content.delivery.as_of.date() - timedelta(read.as_of) for content in found]
            for content, first, next_first in zip(found, firsts, [*firsts[1:], date.max], strict=False):
                yield content.live, (first, next_first - timedelta(1))
        elif read.condition is None:
            yield from ((content.rows, ALWAYS) for content in found)
        else:
            template, rows = self._plan.query.template, reading.new_rows
            matched = matching_days(self._engine.rows, template, read.condition, rows, self._calendar) if rows else {}
            for content, (sqn, token) in zip(found, reading.tokens.items(), strict=True):
                self._spans_by_token[token] = self._known.get(
                    token, [ALWAYS] if matched is None else matched.get(sqn, [])
                )
                yield from ((content.rows, span) for span in self._spans_by_token[token])

    def _count(self, token: str, span: Span) -> None:
        first, last = ((day - self._plan.mart.start).days for day in span)
        first, last = max(first, 0), min(last, len(self._steps) - 2)
        if first <= last:
            self._steps[first] += int(token, 16)
            self._steps[last + 1] -= int(token, 16)
