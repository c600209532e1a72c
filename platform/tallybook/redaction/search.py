"""Finds the rows of a table that selectors match, and the other lines that hold a matching key."""

import html
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays, sql
from tallybook.core.arrays import Numbers
from tallybook.core.engine import Engine
from tallybook.formats.base import ROWS_PER_RECORD, Batch, Table
from tallybook.formats.footer import AMOUNT, NOTE, PLAIN_TRAILER, TOTAL, TRAILER
from tallybook.formats.header import INPUT
from tallybook.formats.unpivoted import UnpivotedTable
from tallybook.redaction import Selector
from tallybook.staging.cells import Cells, name_cells
from tallybook.staging.values import JSON_STRING

PUNCTUATION = re.compile(r'[,;|\t"<>{}\[\]]|  +')
CELLS = pa.schema([("_tb_row", pa.int64()), ("_tb_cell", pa.string())])
BATCH_CELLS = 65_536
NONE = np.empty(0, np.int64)


@dataclass(frozen=True)
class Found:
    rows: Numbers  # the matching rows, numbered as they are after unpivoting
    lines: dict[int, Sequence[str]]  # the cells of each matching title, footer or comment, by its line

    def __bool__(self) -> bool:
        return bool(len(self.rows) or self.lines)


NOTHING = Found(NONE, {})


class Search:
    """Searches one opened table. A row matches by its key's columns or, where those are not certain, by any cell."""

    def __init__(self, engine: Engine, source: TableSpec, table: Table) -> None:
        self._engine, self._source, self.table = engine, source, table
        self.long = UnpivotedTable(table, source) if source.unpivot else table
        self.match = self.long.match(source)
        self._cells = Cells(source, self.long, self.match)
        self._has_faults = False

    def find(self, selectors: Sequence[Selector]) -> Found:
        located = [selector for selector in selectors if all(map(self._is_located, selector.columns))]
        lost = [selector for selector in selectors if selector not in located]
        with self._engine.scope():
            rows = self._by_columns(located) if located else NONE
            records = [self._by_any_cell(lost, self._cells_of_rows(every=True))]
            if self._has_faults:
                records.append(self._by_any_cell(located, self._cells_of_rows(every=False)))
            lines = self._by_any_cell(selectors, _as_batches(self._cells_of_other_lines()))
        if len(whole := np.concatenate(records)) or (len(rows) and self._has_faults and self._source.unpivot):
            rows = np.union1d(rows, self._rows_of(whole, rows))
        wanted = set(lines.tolist())
        return Found(rows, {line: cells for line, cells in self._other_lines() if line in wanted} if wanted else {})

    def cannot_compute(self, selectors: Sequence[Selector]) -> list[str]:
        """Return the selectors' computed columns whose inputs the file lacks. No single cell need hold their values."""
        names = dict.fromkeys(name for selector in selectors for name in selector.columns)
        return [name for name in names if self._source.columns[name].sql and not self._is_located(name)]

    def holds_key(self, selectors: Sequence[Selector], texts: Iterable[str]) -> bool:
        """Tell whether any of these pieces of the file has a matching key among its values."""
        with self._engine.scope():
            return bool(len(self._by_any_cell(selectors, _as_batches(enumerate(map(self._pieces, texts))))))

    def digest(self, without: Found = NOTHING, *, with_lines: bool = True) -> tuple[int, int]:
        """Return the count and a checksum of the other rows, as staging reads them."""
        kept = (batch.take(np.flatnonzero(~np.isin(batch.rows, without.rows))) for batch in self._batches())
        texts = ", ".join(["_tb_text", "_tb_fault", *self._cells.of.values(), *["_tb_line"] * with_lines])
        with self._cells.stream(self._engine, kept) as stream:
            count, checksum = self._engine.row(f"SELECT count(*), sum(hash({texts})) FROM {stream}")
        return count, checksum or 0

    def _batches(self) -> Iterator[Batch]:
        return self.long.batches(self.match.wanted)

    def _read_for(self, name: str) -> list[str]:
        """Return the names, as the match has them, of the cells from which a column is read or computed."""
        column = self._source.columns[name]
        return [] if column.from_name else [INPUT + read for read in column.inputs] if column.sql else [name]

    def _is_located(self, name: str) -> bool:
        """Tell whether a column's cells are known. An optional column that a sound file lacks is known to be NULL."""
        return not self.match.problem() or all(read in self.match.positions for read in self._read_for(name))

    def _canonical(self, name: str, cell: str, *, only_typed: bool = False) -> str:
        value = f"CAST({self._cells.reading.value(cell, self._source.columns[name])} AS VARCHAR)"
        return value if only_typed else f"coalesce({value}, nullif(trim({cell}), ''))"

    def _by_columns(self, selectors: Sequence[Selector]) -> Numbers:
        names = list(dict.fromkeys(name for selector in selectors for name in selector.columns))
        positions = {p for name in names for read in self._read_for(name) for p in self.match.places(read)}
        alias = {name: f"_tb_key{number}" for number, name in enumerate(names)}
        texts = ", ".join(f"{self._canonical(name, self._cells.of[name])} AS {alias[name]}" for name in names)
        matches = " OR ".join(f"({s.matches([alias[name] for name in s.columns])})" for s in selectors)
        with self._cells.stream(self._engine, self._from_both_ends(self.long.batches(sorted(positions)))) as stream:
            return self._numbers(f"SELECT _tb_row FROM (SELECT _tb_row, {texts} FROM {stream}) WHERE {matches}")

    def _from_both_ends(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            self._has_faults |= bool(batch.fault)
            yield batch
            if batch.cells_from_end:
                yield replace(batch, cells=batch.cells_from_end)

    def _by_any_cell(self, selectors: Sequence[Selector], cells: Iterable[pa.RecordBatch]) -> Numbers:
        """Return the numbers whose cells, in any places, make up a matching key."""
        from_name = name_cells(self._source)
        selectors = [selector for selector in selectors if set(selector.columns) - set(from_name)]
        if not selectors:
            return NONE
        with self._engine.stream(CELLS, cells) as stream:
            table = self._engine.table(f"FROM {stream} WHERE trim(_tb_cell) <> ''")
        queries = []
        for selector in selectors:
            joined = ""
            for number, name in enumerate(selector.columns):
                # Every combination of cells is tried, so a key of several columns takes only those of the right type.
                text = self._canonical(name, "_tb_cell", only_typed=len(selector.columns) > 1)
                cell = sql.literal(from_name[name]) if name in from_name else "_tb_cell"
                own = f"(SELECT _tb_row, {cell} AS _tb_cell FROM {table})"
                own = (
                    f"(SELECT {'DISTINCT' * (len(selector.columns) > 1)} _tb_row, {text} AS _tb_key{number} FROM {own})"
                )
                own = f"(FROM {own} WHERE _tb_key{number} IS NOT NULL)"
                joined += f" JOIN {own} USING (_tb_row)" if joined else own
            matches = selector.matches([f"_tb_key{number}" for number in range(len(selector.columns))])
            queries.append(f"SELECT _tb_row FROM {joined} WHERE {matches}")
        return self._numbers(" UNION ALL ".join(queries))

    def _numbers(self, query: str) -> Numbers:
        return np.unique(np.asarray(self._engine.execute(query).fetchnumpy()["_tb_row"], np.int64))

    def _cells_of_rows(self, *, every: bool) -> Iterator[pa.RecordBatch]:
        """Yield the cells of every row, or only of those whose fault leaves the key's place in doubt."""
        table, key = self.table, self.match.key_positions(self._source)
        for batch in table.batches(range(len(table.header)) if every else [p for p in key if p < len(table.header)]):
            if every:
                for cells in batch.cells.values():
                    yield pa.RecordBatch.from_arrays(
                        [arrays.integers(batch.rows), pc.utf8_trim_whitespace(cells)], schema=CELLS
                    )
            elif batch.fault and table.is_nested:  # a record that could be parsed has its key in the right place
                has_key = [arrays.flags(cells.is_valid()) for cells in batch.cells.values()]
                batch = batch.take(np.flatnonzero(~np.any([np.zeros(len(batch.rows), bool), *has_key], axis=0)))
            if batch.fault or (every and table.is_nested):
                texts = zip(batch.rows.tolist(), batch.texts.to_pylist(), strict=True)
                yield from _as_batches((row, self._pieces(text or "")) for row, text in texts)

    def _pieces(self, text: str) -> set[str]:
        """Return whatever may be a cell of a row that cannot be trusted to split well."""
        pieces = {*self.table.cells_in(text), *(piece.strip(": ") for piece in PUNCTUATION.split(text))}
        if self.table.is_nested:
            pieces |= set(map(html.unescape, pieces))
            for string in re.findall(JSON_STRING, text):
                with suppress(ValueError):
                    pieces.add(json.loads(string))
        return pieces

    def _other_lines(self) -> Iterator[tuple[int, Sequence[str]]]:
        return self.table.other_lines(with_header=not self.match.found)  # such a header may be the first row

    def _cells_of_other_lines(self) -> Iterator[tuple[int, Iterable[str]]]:
        for line, cells in self._other_lines():
            label, *others = [cell.strip() for cell in cells if cell.strip()] or [""]
            is_label = any(words.fullmatch(label) for words in (TRAILER, PLAIN_TRAILER, TOTAL))
            is_summary = (is_label or NOTE.fullmatch(f"{label} 1")) and all(map(AMOUNT.fullmatch, others))
            # The count in `TRL,2` is not the key 2. A row that was made a comment starts with the comment's mark.
            yield (
                line,
                [label] if is_summary else [label, label.removeprefix(self._source.format.comment or ""), *others],
            )

    def _rows_of(self, records: Numbers, rows: Numbers) -> Numbers:
        """Return all rows that these records give, and all of each ragged line that gives one of `rows`."""
        if not self._source.unpivot:
            return records
        found, touched = [NONE], np.union1d(records, rows // ROWS_PER_RECORD)
        for batch in self.long.batches([]):
            found.append(batch.rows[np.isin(batch.rows // ROWS_PER_RECORD, touched if batch.fault else records)])
        return np.concatenate(found)


def _as_batches(rows: Iterable[tuple[int, Iterable[str]]]) -> Iterator[pa.RecordBatch]:
    pairs = ((number, cell.strip().encode(errors="replace")) for number, cells in rows for cell in cells)
    while some := list(islice(pairs, BATCH_CELLS)):
        numbers, texts = zip(*some, strict=True)
        cells = arrays.strings(b"".join(texts), np.cumsum([len(text) for text in texts]))
        yield pa.RecordBatch.from_arrays([arrays.integers(np.array(numbers, np.int64)), cells], schema=CELLS)
