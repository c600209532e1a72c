"""Searches a table for erased keys: rows whose key matches for certain, and doubtful lines that hold the key's text."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, count, islice

import numpy as np
import pyarrow as pa

from tallybook.adapters.formats.amended import NO_ROWS
from tallybook.adapters.formats.base import ROWS_PER_RECORD, Batch, Table
from tallybook.adapters.formats.events import Role
from tallybook.adapters.formats.feeds import as_events
from tallybook.adapters.formats.feeds.table import FeedTable
from tallybook.adapters.formats.folders import folder_values
from tallybook.adapters.formats.footer import DOUBT, is_summary
from tallybook.adapters.formats.header import CHANGE, INPUT, LOOKS_LIKE_A_VALUE
from tallybook.adapters.formats.json.list_of_lists import RAGGED_LIST
from tallybook.adapters.formats.title import row_test
from tallybook.adapters.formats.unpivoted import UnpivotedTable
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays, sql
from tallybook.core.arrays import Numbers
from tallybook.core.engine import Engine
from tallybook.erasure.redaction import Selector
from tallybook.erasure.redaction.words import words_in, words_in_cells, words_in_markup
from tallybook.errors import UnreadableError, some
from tallybook.staging.cells import Cells
from tallybook.staging.event_cells import has_role

WORDS = pa.schema([("_tb_record", pa.int64()), ("_tb_word", pa.string())])
BATCH_WORDS = 65_536
MAX_COMBINATIONS = 250_000  # of one line's words, tried as a key of several columns
TOO_MANY_WORDS = "Line {} has no readable key, and too many words to try each combination of them as one."
# How far a faulty row's key can be trusted. One of these replaces the fault while the table is searched.
RAGGED = "ragged"  # the cells at the start of its line are in place, and the others may be shifted
SHORT = "short"  # as RAGGED, but no cell follows the key, which may thus be a whole unsplit line
UNPLACED = "unplaced"  # no cell is known to be in place


@dataclass(frozen=True)
class Places:
    """A set of rows, and of other lines, in one table."""

    rows: Numbers = field(default_factory=NO_ROWS.copy)  # ascending, and numbered as they are after unpivoting
    lines: frozenset[int] = frozenset()  # the lines that are no rows, such as comments

    def __bool__(self) -> bool:
        return bool(len(self.rows) or self.lines)

    def __or__(self, other: "Places") -> "Places":
        return Places(np.union1d(self.rows, other.rows), self.lines | other.lines)

    def __sub__(self, other: "Places") -> "Places":
        return Places(np.setdiff1d(self.rows, other.rows), self.lines - other.lines)


@dataclass(frozen=True)
class Hits:
    """What a search found."""

    certain: Places  # the rows whose key is read and matches
    to_erase: Places  # the doubtful places that a selector says to erase
    to_list: Places  # the doubtful places that nobody has decided on


class Search:
    """Searches one opened table."""

    def __init__(self, engine: Engine, source: TableSpec, table: Table, *, is_main: bool = True) -> None:
        """`is_main` is false for a table that the source does not load, such as another sheet.

        Such a table may be about something else, so its matches are only ever doubtful.
        """
        self._engine, self._source, self.table, self._is_main = engine, source, table, is_main
        events = as_events(table, source)
        self.feed = events if isinstance(events, FeedTable) else None
        self.long = UnpivotedTable(events, source) if source.unpivot else events
        self.match = self.long.match(source)
        self._is_main &= not self.match.refusal  # no one has said which of its tables is the source's
        self._cells = Cells(source, self.long, self.match)
        self._rows_per_line = ROWS_PER_RECORD if source.unpivot else self.feed.rows_per_record if self.feed else 1
        self._folders = folder_values(source)
        self._in_folders = {position for position, name in enumerate(table.header) if name in self._folders}

    def find_certain(self, selectors: Sequence[Selector]) -> Hits:
        """Find only the rows whose key is read and matches."""
        return self.find([replace(selector, doubtful="keep") for selector in selectors])

    def find(self, selectors: Sequence[Selector]) -> Hits:
        certain, doubtful = Places(), {"erase": Places(), "list": Places()}
        for selector in selectors:
            with self._engine.scope():
                keys = self._keys(selector)
                if self._is_main:
                    certain |= self._places(f"SELECT _tb_row FROM {keys} WHERE _tb_is_certain")
                if selector.doubtful != "keep":
                    doubtful[selector.doubtful] |= self._doubtful(selector, keys)
        return Hits(certain, doubtful["erase"] - certain, doubtful["list"] - doubtful["erase"] - certain)

    def lacking(self, selectors: Sequence[Selector]) -> list[str]:
        """Return the selectors' columns for which the table has no header."""
        names = dict.fromkeys(name for selector in selectors for name in selector.columns)
        return [name for name in names if not self._has_header_for(name)]

    def uncomputable(self, selectors: Sequence[Selector]) -> str | None:
        """Return why the table cannot be searched, if the key is computed and a header that it needs is missing."""
        names = [name for name in self.lacking(selectors) if self._source.columns[name].sql]
        names = [name for name in names if not self._is_located(name)]
        return f"It lacks a header that the `sql` of {some(names)} reads." if names else None

    def _is_located(self, name: str) -> bool:
        """Tell whether it is known where a column's cells are, or that the file has none.

        A column with no header counts as absent only if the file has no unknown column that could be it.
        """
        return self._has_header_for(name) or not (self.match.problem() or self.match.unread)

    def lines_of(self, places: Places) -> list[int]:
        """Return the line on which each of these rows or lines starts. An unpivoted line is listed once."""
        rows = np.unique(places.rows // self._rows_per_line)
        batches = self.table.batches_with(rows, []) if len(rows) else ()
        return sorted([*places.lines, *(n for b in batches for n in b.lines[np.isin(b.rows, rows)].tolist())])

    def digest(
        self, without: Numbers = NO_ROWS, filled: Collection[int] = (), *, with_lines: bool = True
    ) -> tuple[int, int]:
        """Return the count and a checksum of the table's rows as staging reads them, leaving out the rows `without`.

        Of the rows on the lines `filled`, which gain cells, only the key is read.
        """
        batches = self.long.batches(self.match.wanted)
        kept = (batch.take(np.flatnonzero(~np.isin(batch.rows, without))) for batch in batches)
        texts = ", ".join(["_tb_fault", *self._cells.of.values(), *["_tb_line"] * with_lines])
        with self._cells.stream(self._engine, kept) as stream:
            key = ", ".join(["_tb_fault", *(self._cells.of[name] for name in (*self._source.key, CHANGE))])
            hashes = f"CASE WHEN {sql.among('_tb_line', filled)} THEN hash({key}) ELSE hash({texts}) END"
            rows, checksum = self._engine.row(f"SELECT count(*), sum({hashes}) FROM {stream}")
        return rows, checksum or 0

    def _read_for(self, name: str) -> list[str]:
        """Return the names, as the match has them, of the cells from which a column is read or computed."""
        column = self._source.columns[name]
        return [] if column.from_name else [INPUT + read for read in column.inputs] if column.sql else [name]

    def _has_header_for(self, name: str) -> bool:
        return all(read in self.match.positions for read in self._read_for(name))

    def _positions(self, *names: str) -> set[int]:
        return {position for name in names for read in self._read_for(name) for position in self.match.places(read)}

    def _typed(self, name: str, cell: str) -> str:
        return f"CAST({self._cells.reading.value(cell, self._source.columns[name])} AS VARCHAR)"

    def _keys(self, selector: Selector) -> str:
        """Return a FROM item of the rows whose key matches, or cannot be wholly read.

        `_tb_key0` is the text of the selector's first column, and `_tb_is_read0` tells whether that text can be
        trusted; and so on for further columns.
        """
        positions = self._positions(*selector.columns)
        leading = next(position for position in count() if position not in positions)
        columns, tests = [], []
        for number, name in enumerate(selector.columns):
            column, cell, own = (
                self._source.columns[name],
                self._cells.of[name],
                self._positions(name) - self._in_folders,
            )
            if not self._is_located(name):
                is_placed = "FALSE"
            elif not own:
                is_placed = "TRUE" if column.from_name else "_tb_row >= 0"
            elif max(own) < leading:
                is_placed = f"_tb_fault IS DISTINCT FROM '{UNPLACED}'"
            else:
                is_placed = "_tb_fault IS NULL"
            # Outside the source's key, an empty cell is a value like any other.
            is_filled = "TRUE" if name in self._source.key else self._cells.reading.is_filled(cell, column)
            has_value = f"(_tb_typed{number} IS NOT NULL OR {is_filled} IS NOT TRUE)"
            is_whole = f"_tb_fault IS DISTINCT FROM '{SHORT}'" if own else "TRUE"
            columns += [
                f"{self._typed(name, cell)} AS _tb_typed{number}",
                f"coalesce(_tb_typed{number}, nullif(trim({cell}), '')) AS _tb_key{number}",
                f"{is_placed} AND {is_whole} AND {has_value} AS _tb_is_read{number}",
            ]
            tests.append(is_placed)
        numbers = range(len(selector.columns))
        matches = selector.matches([f"_tb_key{number}" for number in numbers])
        is_read = " AND ".join(f"_tb_is_read{number}" for number in numbers)
        unfinished: list[int] = []
        # An event of another table is like a row of another sheet. A truncate is about no key.
        is_ours, is_keyed = (
            f"NOT {has_role(role)}" if self._cells.events else "TRUE" for role in (Role.NO_CHANGE, Role.TRUNCATE)
        )
        with self._cells.stream(self._engine, self._key_batches(selector, positions, leading, unfinished)) as stream:
            keys = self._engine.table(f"""
                SELECT *, ({matches}) IS TRUE AS _tb_matches, {is_read} AS _tb_is_read
                FROM (SELECT _tb_row, _tb_row // {self._rows_per_line} AS _tb_record, _tb_line,
                             {" AND ".join([*tests, is_ours])} AS _tb_is_placed, {", ".join(columns)}
                      FROM {stream} WHERE {is_keyed})
                WHERE _tb_matches OR NOT _tb_is_read
            """)
        # In a last line that is cut off, 7 may be the start of 70.
        is_cut = f"_tb_record = {max(unfinished)}" if self.table.cut_short and unfinished else "FALSE"
        return f"(SELECT *, _tb_matches AND _tb_is_placed AND NOT ({is_cut}) AS _tb_is_certain FROM {keys})"

    def _key_batches(
        self, selector: Selector, positions: set[int], leading: int, unfinished: list[int]
    ) -> Iterator[Batch]:
        """Yield the key's cells of every row, and then a row with no cells for each other line to search.

        A batch's fault is replaced with RAGGED, SHORT or UNPLACED. `leading` is the number of key cells at the start of
        a line. If the last row has nothing after those cells, its number is appended to `unfinished`.
        """
        width, last, is_unfinished = len(self.table.header), 0, False
        # A sheet's row has a fault if any cell that is read is bad, so a cell of the key is preferred as the next one.
        following = min((p for p in positions - self._in_folders if leading < p < width), default=leading)
        has_more = leading and following < width and not self.table.is_nested
        for batch in self.long.batches(sorted(positions | {following} if has_more else positions)):
            next_cells = batch.cells.get(width + 1 if following in self.match.unpivoted else following)
            if len(batch.rows) and batch.rows.max() >= last:
                last, place = int(batch.rows.max()), int(batch.rows.argmax())
                is_unfinished = next_cells is None or not (next_cells[place].as_py() or "").strip()
            if not batch.fault:
                yield batch
                continue
            if batch.fault == RAGGED_LIST:
                yield from self._ragged_lists(batch, leading)
                continue
            is_unplaced = self.table.is_nested or not batch.cells
            fault = UNPLACED if is_unplaced else SHORT if has_more and next_cells is None else RAGGED
            yield replace(batch, fault=fault)
            if shifted := {p: cells for p, cells in batch.cells_from_end.items() if p in positions and p >= leading}:
                yield replace(batch, cells=batch.cells | shifted, fault=fault)
        if is_unfinished and leading:
            unfinished.append(last // self._rows_per_line)
        is_in_lines = any(map(self._read_for, selector.columns))
        if is_in_lines and selector.doubtful != "keep" and (lines := [line for line, _ in self._other_lines(selector)]):
            numbers = np.array(lines, np.int64)
            yield Batch(-numbers * self._rows_per_line, numbers, arrays.repeated("", len(lines)), {}, UNPLACED)

    def _ragged_lists(self, batch: Batch, leading: int) -> Iterator[Batch]:
        """Yield JSON lists of the wrong length, with the cells of a key that comes first in them."""
        starts = [self.table.cells_in(text or "")[:leading] for text in batch.texts.to_pylist()]
        has_key = np.array([len(cells) == leading for cells in starts])
        cells = {p: pa.array([cells[p] for cells in compress(starts, has_key)], pa.string()) for p in range(leading)}
        yield replace(batch.take(np.flatnonzero(has_key)), cells=cells, fault=RAGGED)
        yield replace(batch.take(np.flatnonzero(~has_key)), fault=UNPLACED)

    def _doubtful(self, selector: Selector, keys: str) -> Places:
        """Return the rows and lines that match once each unreadable key column is tried with each of their words."""
        engine = self._engine
        found = self._places(f"SELECT _tb_row FROM {keys} WHERE _tb_matches")
        unread = f"(FROM {keys} WHERE NOT (_tb_is_read OR _tb_is_certain))"
        if not len(records := self._numbers(f"SELECT _tb_record FROM {unread}")):
            return found
        with engine.stream(WORDS, _as_batches(self._words(selector, records))) as stream:
            words = engine.table(f"FROM {stream}")
        joins, texts, counts, sizes = "", [], "", []
        for number, name in enumerate(selector.columns):
            # A NULL stands for the row's own cell, which may be computed or come from a header.
            typed = engine.table(f"""
                SELECT DISTINCT _tb_record AS _tb_of, {self._typed(name, "_tb_word")} AS _tb_text FROM {words}
                UNION SELECT _tb_record, NULL FROM {unread}
            """)
            on = f"CASE WHEN NOT _tb_is_read{number} THEN _tb_record END"
            joins += f" LEFT JOIN {typed} AS words{number} ON words{number}._tb_of = {on}"
            texts.append(f"coalesce(words{number}._tb_text, _tb_key{number})")
            counts += f" LEFT JOIN (SELECT _tb_of, count(*) FROM {typed} GROUP BY ALL) AS counts{number}(of, size)"
            counts += f" ON counts{number}.of = {on}"
            sizes.append(f"coalesce(counts{number}.size::DOUBLE, 1)")
        if len(sizes) > 1:
            crowded = f"SELECT min(_tb_line) FROM {unread}{counts} WHERE {' * '.join(sizes)} > {MAX_COMBINATIONS}"
            if line := engine.row(crowded)[0]:
                raise UnreadableError(TOO_MANY_WORDS.format(line))
        with engine.joining_as_written():
            return found | self._places(f"SELECT _tb_row FROM {unread}{joins} WHERE {selector.matches(texts)}")

    def _words(self, selector: Selector, records: Numbers) -> Iterator[tuple[int, Collection[str]]]:
        """Yield the words of these rows, numbered as before unpivoting. A negative number is a line that is no row."""
        table, header = self.table, self.table.header
        # A header of one cell shows a separator that was not recognised.
        separators = "".join(c for c in header[0] if not c.isalnum()) if len(header) == 1 else ""
        for batch in table.batches_with(records, range(len(header))) if records[-1] >= 0 else ():
            batch = batch.take(np.flatnonzero(np.isin(batch.rows, records)))
            columns = [cells.to_pylist() for cells in batch.cells.values()]
            for row, text, *cells in zip(batch.rows.tolist(), batch.texts.to_pylist(), *columns, strict=True):
                text = text or ""
                cells += table.cells_in(text) if batch.fault else ()
                words = words_in_markup(text) if table.is_nested else words_in(text, separators)
                is_footer = batch.fault == DOUBT and is_summary(table.cells_in(text))
                yield row, () if is_footer else words | words_in_cells(cells)
        for line, texts in self._other_lines(selector) if records[0] < 0 else ():
            yield -line, set(filter(None, self._folders.values())).union(*(words_in(t, separators) for t in texts))

    @property
    def header_may_be_a_row(self) -> bool:
        """Whether the header names no column, or lacks the key and holds values, so that a name may match by chance."""
        return not self.match.found or (bool(self.match.missing_keys) and self._header_has_values())

    def _header_has_values(self) -> bool:
        return any(LOOKS_LIKE_A_VALUE.search(self.table.header[position]) for position in self.match.unread)

    def _other_lines(self, selector: Selector) -> Iterator[tuple[int, Sequence[str]]]:
        """Yield the cells to search in the lines that are no rows, unless a line merely describes the file.

        Comments and footer lines are searched whole. So are the header and the titles above it, if the header may be
        a row. Otherwise, a title is searched only if it could be a row, and only in the cells where rows have the key.
        """
        with_header = self.header_may_be_a_row
        if not self._is_main:  # another table's header has to name the key and hold no values
            with_header |= bool(self.match.missing_keys) or self._header_has_values()
        whole = dict(self.table.other_lines(with_header=with_header))
        yield from ((line, cells) for line, cells in whole.items() if not is_summary(cells))
        is_row, positions = row_test(self.table.header, self.match, self._source), self._positions(*selector.columns)
        for line, cells in self.table.other_lines(with_header=True):
            if line not in whole and is_row(cells):
                yield line, [cell for position, cell in enumerate(cells) if position in positions]

    def _places(self, query: str) -> Places:
        numbers = self._numbers(query)
        return Places(numbers[numbers >= 0], frozenset((-numbers[numbers < 0] // self._rows_per_line).tolist()))

    def _numbers(self, query: str) -> Numbers:
        [numbers] = self._engine.execute(f"SELECT DISTINCT * FROM ({query}) ORDER BY ALL").fetchnumpy().values()
        return np.asarray(numbers, np.int64)


def _as_batches(records: Iterable[tuple[int, Iterable[str]]]) -> Iterator[pa.RecordBatch]:
    pairs = ((number, word.encode(errors="replace")) for number, words in records for word in words if word)
    while batch := list(islice(pairs, BATCH_WORDS)):
        numbers, texts = zip(*batch, strict=True)
        words = arrays.from_texts(texts)
        yield pa.RecordBatch.from_arrays([arrays.integers(np.array(numbers, np.int64)), words], schema=WORDS)
