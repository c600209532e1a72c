"""Presents a table without its erased rows or unpivoted cells, where the file itself still has them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.header import Match
from tallybook.adapters.formats.unpivoted import ERASED
from tallybook.adapters.formats.wrapping import WrappingTable
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.arrays import Numbers

NO_ROWS = np.empty(0, np.int64)


class AmendedTable(WrappingTable):
    """A table that leaves out some rows or cells of another."""

    def __init__(self, table: Table, rows: Numbers = NO_ROWS, cells: Mapping[int, Numbers] | None = None) -> None:
        """`rows` has the numbers of the rows to leave out.

        `cells` maps a column's position to the rows that lose it.
        """
        super().__init__(table)
        self._rows, self._cells = rows, cells or {}

    def match(self, source: TableSpec) -> Match:
        return self._table.match(source)

    def as_of_texts(self, source: TableSpec) -> Iterator[str]:
        return self._table.as_of_texts(source)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        return self._amended(self._table.batches(positions))

    def _amended(self, batches: Iterable[Batch]) -> Iterator[Batch]:
        for batch in batches:
            if (is_gone := np.isin(batch.rows, self._rows)).any():
                batch = batch.take(np.flatnonzero(~is_gone))
            if len(batch.rows):
                yield self._with_erased_cells(batch)
        self._take_findings()

    def _with_erased_cells(self, batch: Batch) -> Batch:
        """Replace the erased cells with the mark ERASED, and rebuild their rows' texts without them."""
        cells, is_touched = dict(batch.cells), np.zeros(len(batch.rows), bool)
        for position in self._cells.keys() & cells.keys():
            is_touched |= (is_erased := np.isin(batch.rows, self._cells[position]))
            cells[position] = pc.if_else(pa.array(is_erased), ERASED, cells[position])
        if not is_touched.any():
            return batch
        shown = (pc.replace_substring(column, ERASED, "") for column in cells.values())
        texts = pc.binary_join_element_wise(*shown, arrays.repeated(",", len(is_touched)), null_handling="replace")
        return replace(batch, cells=cells, texts=pc.if_else(pa.array(is_touched), texts, batch.texts))
