"""Presents a file of change events as the rows that they state, with `Batch.events` for all that cells cannot say."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pyarrow as pa

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.change_codes import delete_words, has_codes
from tallybook.adapters.formats.events import NO_ROW, Events, Role
from tallybook.adapters.formats.feeds import texts
from tallybook.adapters.formats.feeds.catalog import Operation
from tallybook.adapters.formats.feeds.images import Images, Reading, readings_of
from tallybook.adapters.formats.feeds.layout import Layout
from tallybook.adapters.formats.feeds.operations import UPSERTS, Operations
from tallybook.adapters.formats.feeds.survey import Survey
from tallybook.adapters.formats.header import CHANGE, Match
from tallybook.adapters.formats.wrapping import WrappingTable
from tallybook.config.headers import plain
from tallybook.config.shaping import lies_in
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.arrays import Flags, Numbers
from tallybook.errors import some

ROLES = {
    Operation.BEFORE_IMAGE: Role.BEFORE_IMAGE,
    Operation.TRUNCATE: Role.TRUNCATE,
    Operation.NO_CHANGE: Role.NO_CHANGE,
}


class FeedTable(WrappingTable):
    """The rows of a change feed. Each column has a position of its own, since two may decode one cell differently.

    Where events have an envelope, record n gives the row 2n + 1, and before it the row 2n if it ends an old key.
    """

    def __init__(self, table: Table, source: TableSpec, layout: Layout, match: Match) -> None:
        super().__init__(table)
        self.is_feed = True
        self.layout, self._source, self._own_match, feed = layout, source, match, layout.feed
        self._operations = Operations(source, layout, match, is_nested=table.is_nested)
        self._survey = Survey.of(table, source, layout, match, self._operations)
        self._readings = readings_of(source, layout, match)
        self.header, self._positions = list(table.header), {CHANGE: match.feed_places[layout.change]}
        for reading in self._readings:
            place = match.positions.get(reading.name)
            if place is None or place in self._positions.values():
                self.header.append(reading.name if place is None else table.header[place])
                place = len(self.header) - 1
            self._positions[reading.name] = place
        may_be_partial = feed.placeholder or feed.omits_unchanged or feed.old_image
        roles = ROLES | ({Operation.READ: Role.FULL_LOAD} if source.valid_from else {})
        self._role_of = np.array([roles.get(operation, Role.AS_MARKED) for operation in Operation], np.int64)
        telling = {*roles, *([Operation.INSERT, Operation.UPDATE] if may_be_partial else [])}
        self.has_events = self._survey.order is not None or not telling.isdisjoint(self._survey.operations)
        self.has_events |= source.key_is_exploded
        paths = {place: path for reading in self._readings for place, path in reading.new.items()}
        self._item_places = [place for place, path in paths.items() if self._is_in_keyed_list(path)]

    def _is_in_keyed_list(self, path: str) -> bool:
        """Tell whether a path leads into the list that `explode` names, in a source whose key comes from that list."""
        return self._source.key_is_exploded and lies_in(path, self._source.explode or "")

    @property
    def tables(self) -> set[str]:
        """The tables whose changes the config reads from this file."""
        return self._operations.tables

    @property
    def has_halves(self) -> bool:
        """Whether a record can give two rows, as an update that changes a key does."""
        return bool(self.layout.feed.old_image)

    @property
    def rows_per_record(self) -> int:
        return 2 if self.has_halves else 1

    def records_of(self, rows: Numbers) -> tuple[Numbers, Flags]:
        """Return the number that each row has in the wrapped table, and whether it is the end of an old key."""
        return (rows // 2, rows % 2 == 0) if self.has_halves else (rows, np.zeros(len(rows), bool))

    def rows_of(self, records: Numbers, *, is_old: Flags | bool) -> Numbers:
        """Return the row in which each record states its new key or, where `is_old`, ends its old one."""
        return records * 2 + np.logical_not(is_old) if self.has_halves else records

    def members(self, is_chosen: Callable[[Reading], bool]) -> frozenset[str]:
        """Return the plain names of the image's members that the chosen columns read."""
        return frozenset(plain(m.partition(".")[0]) for r in self._readings if is_chosen(r) for m in r.members)

    def as_deletes(self) -> dict[int, dict[int, str]]:
        """Return, by position and row, the cells that make a plain delete of each before-image that ends its key."""
        feed, places = self.layout.feed, self._own_match.feed_places
        code = next((code for code, meaning in feed.codes.items() if meaning == Operation.DELETE), "delete")
        [path], text = (self.layout.at(feed.update_flag), "false") if feed.update_flag else ([self.layout.change], code)
        return {places[path]: dict.fromkeys(self._survey.ended.tolist(), text)} if len(self._survey.ended) else {}

    def match(self, source: TableSpec) -> Match:
        own = self._own_match
        spared = {r.name for r in self._readings if r.name not in own.positions and self._may_lack(r)}
        positions = {name: at for name, at in self._positions.items() if name in own.positions or name in spared}
        shown = {name for r in self._readings if r.name in spared for name in (r.name, *r.column.from_)}
        missing, missing_keys, missing_inputs, absent = (
            [name for name in names if name not in shown]
            for names in (own.missing, own.missing_keys, own.missing_inputs, own.absent)
        )
        match = replace(own, positions=positions, fallbacks={}, absent=absent, refusal=self._several_tables())
        match.unknown = [name for name in own.unknown if name not in self._of_other_tables]
        return replace(match, missing=missing, missing_keys=missing_keys, missing_inputs=missing_inputs)

    @cached_property
    def _of_other_tables(self) -> set[str]:
        """The unread headers under which the chosen table has no value, in a file that has other tables too."""
        places = set(self._own_match.unread) if self._operations.has_other_tables else set()
        for batch in self._table.batches(sorted({*places, *self._operations.positions})) if places else ():
            is_ours = self._operations.of(batch) != Operation.NO_CHANGE
            places -= {at for at in places & batch.cells.keys() if texts.is_filled(batch.cells[at])[is_ours].any()}
        return {self._table.header[place] for place in places}

    def _may_lack(self, reading: Reading) -> bool:
        """Tell whether no event of the file needs a column, so that it is not missing if the header lacks it."""
        occurring, feed = self._survey.operations - {Operation.UNKNOWN}, self.layout.feed
        if not occurring or occurring == {Operation.NO_CHANGE}:
            return bool(occurring)
        if not reading.members:
            return False
        if any(map(self._is_in_keyed_list, reading.column.from_)):
            return occurring.isdisjoint(UPSERTS)
        if reading.is_key or reading.name == self._source.valid_from:
            is_under_old_image = reading.is_key and bool(reading.old)
            return is_under_old_image or (reading.is_key and occurring.issubset(ROLES))
        may_leave_out = feed.omits_unchanged and (feed.new_image or not self.empty_is_null)
        # An update that has lost its new image has only a key, under the old one.
        has_no_new_image = feed.old_image and not any(other.new for other in self._readings if other.members)
        needing = {Operation.READ, Operation.INSERT} if may_leave_out or has_no_new_image else set(UPSERTS)
        return occurring.isdisjoint(needing)

    def _several_tables(self) -> str | None:
        tables, chosen = sorted(self.tables), self._source.change and self._source.change.table
        if len(tables) < 2 or "*" in (chosen or ""):
            return None
        return (
            f"It has events of {len(tables):,} tables: {some((name[:100] for name in tables), 10)}. Name the one to "
            f"load as `change_column.table`, as in change_column: {{from: {self.layout.change}, table: NAME}}; "
            "a pattern with * loads several as one."
        )

    def as_of_texts(self, source: TableSpec) -> Iterator[str]:
        return self._table.as_of_texts(source)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        # Whether an update ends an old key depends on every column.
        wanted = [r for r in self._readings if self._positions[r.name] in positions or self.layout.feed.old_image]
        others = [place for place in positions if place not in self._positions.values()]
        places = {*others, *self._operations.positions, *(place for r in wanted for place in (*r.new, *r.old))}
        places.update(self._item_places)
        whole = self.layout.schema, self.layout.whole_image, self.layout.whole_old_image
        places |= {place for path, place in self._own_match.feed_places.items() if path in whole}
        for batch in self._table.batches(sorted(places)):
            for part, operations in self._by_fault(batch):
                yield self._as_rows(part, operations, wanted, others)
        self._take_findings()

    def _by_fault(self, batch: Batch) -> Iterator[tuple[Batch, Numbers]]:
        """Split off the events whose fault does not matter, and those in which only the feed's rules find a fault."""
        operations, apart = self._operations.of(batch), dict[str | None, Flags]()
        if batch.fault:
            apart[None] = texts.among(operations, Operation.NO_CHANGE, Operation.TRUNCATE)
        elif self.layout.feed.deletes_by_time:
            fault = f"has no time under {self.layout.change}; if that text means NULL, list it in format.nulls"
            apart[fault] = operations == Operation.UNKNOWN
        if self._source.key_is_exploded and not batch.fault:
            fault = f"names no item of {self._source.explode}, so the keys that it deletes or changes are unknown"
            apart[fault], is_idle = self._without_item(batch, operations)
            operations = np.where(is_idle, Operation.NO_CHANGE, operations)
        if not (is_apart := texts.any_of(apart.values(), len(operations))).any():
            yield batch, operations
            return
        for own, flags in (batch.fault, ~is_apart), *apart.items():
            if len(places := np.flatnonzero(flags)):
                yield replace(batch.take(places), fault=own), operations[places]

    def _without_item(self, batch: Batch, operations: Numbers) -> tuple[Flags, Flags]:
        """Flag the events that have no item: those that are about items all the same, and those whose list is empty."""
        filled = (texts.is_filled(batch.cells[place]) for place in self._item_places if place in batch.cells)
        has_none, is_upsert = ~texts.any_of(filled, len(operations)), texts.among(operations, *UPSERTS)
        is_about_items = operations == Operation.DELETE
        if placeholder := self.layout.feed.placeholder:
            is_about_items |= is_upsert & texts.matching(batch.texts, placeholder)
        return has_none & is_about_items, has_none & is_upsert & ~is_about_items

    def _as_rows(self, batch: Batch, operations: Numbers, readings: list[Reading], others: list[int]) -> Batch:
        of_batch = Images(batch, operations, self._source, self.layout, self._own_match)
        images = [(reading, of_batch.of(reading)) for reading in readings]
        ends_key, is_lost = (flags & (not batch.fault) for flags in of_batch.old_keys(images))
        # An event that ends an old key and states a new one comes twice.
        events = np.repeat(np.arange(len(operations)), 1 + (ends_key & ~is_lost))
        is_old = ends_key[events] & (np.diff(events, prepend=-1) > 0)
        roles = np.where(
            is_old | np.isin(batch.rows, self._survey.ended)[events], Role.ENDS_KEY, self._role_of[operations[events]]
        )

        def of_rows(cells: pa.Array) -> pa.Array:
            return cells if len(events) == len(operations) else cells.take(arrays.integers(events))

        cells, unchanged = {place: of_rows(batch.cells[place]) for place in others if place in batch.cells}, {}
        for reading, image in images:
            place = self._positions[reading.name]
            cells[place] = texts.where(is_old, of_rows(image.old_cells), of_rows(image.cells))
            if (flags := image.is_unchanged[events] & ~is_old).any():
                unchanged[place] = flags
        change = of_rows(batch.cells.get(self._positions[CHANGE], texts.nulls(len(operations))))
        cells[self._positions[CHANGE]] = self._codes(change, operations[events], roles)
        rows = self.rows_of(batch.rows[events], is_old=is_old)
        old_key_rows = np.where(ends_key[events] & ~is_old, rows - 1, NO_ROW) if ends_key.any() else None
        order = self._survey.order_of(batch.rows[events])
        told = Events(roles, order, old_key_rows, unchanged) if roles.any() or unchanged or order is not None else None
        return replace(
            batch,
            rows=rows,
            lines=batch.lines[events],
            texts=of_rows(batch.texts),
            cells=cells,
            cells_from_end=self._from_end(batch, readings, others),
            remarks=None if batch.remarks is None else of_rows(batch.remarks),
            events=told,
        )

    def _from_end(self, batch: Batch, readings: list[Reading], others: list[int]) -> dict[int, pa.Array]:
        """Return a ragged row's cells as they are when aligned to its end, at this table's positions."""
        sources = {self._positions[r.name]: next(iter(r.new), -1) for r in readings}
        sources |= {place: place for place in (*others, self._positions[CHANGE])}
        return {place: batch.cells_from_end[at] for place, at in sources.items() if at in batch.cells_from_end}

    def _codes(self, cells: pa.Array, operations: Numbers, roles: Numbers) -> pa.Array:
        """Return the change column in the words that staging knows. A code that the feed does not have stays."""
        upserts = (b"I", b"U") if has_codes(self._source) else (b"", b"")
        words = arrays.from_texts([*upserts, delete_words(self._source)[0].encode()])
        is_delete = (operations == Operation.DELETE) | (roles == Role.ENDS_KEY)
        chosen = np.where(is_delete, 2, operations == Operation.UPDATE)
        return texts.where(operations != Operation.UNKNOWN, words.take(arrays.integers(chosen)), cells)
