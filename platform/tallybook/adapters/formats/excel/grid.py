"""Closes the long empty gaps in a sheet, so that a stray cell far from the table costs little memory."""

from bisect import bisect_right
from collections.abc import Iterable, Iterator
from itertools import accumulate, chain, islice, repeat

from tallybook.adapters.formats.excel.workbook import Merge, require_few_cells

LONG_GAP = 100  # a gap of more empty rows or columns than this is closed
EXCEL_ROWS = 1 << 20


class Axis:
    """The rows, or the columns, that remain once each long gap is shrunk to a single empty one.

    Iterating over an axis gives their original indexes in the sheet.
    """

    def __init__(self, filled: Iterable[int], fixed: int = 0) -> None:
        """`filled` has the indexes at which there is a cell. The first `fixed` indexes are never part of a gap."""
        self.stretches: list[range] = []
        start = stop = 0
        for index in sorted(filled):
            if index - (gap := max(stop, fixed)) > LONG_GAP:
                self.stretches.append(range(start, gap + 1))
                start = index
            stop = index + 1
        self.stretches.append(range(start, stop))
        self._starts = [stretch.start for stretch in self.stretches]
        self._places = [0, *accumulate(map(len, self.stretches))]

    def __iter__(self) -> Iterator[int]:
        return chain.from_iterable(self.stretches)

    def __len__(self) -> int:
        return self._places[-1]

    def place(self, index: int) -> int:
        """Return where an index of the sheet lies once the gaps are closed. All indexes in a gap share one place."""
        number = bisect_right(self._starts, index) - 1
        place = self._places[number] + index - self._starts[number]
        return place if number == len(self._starts) - 1 else min(place, self._places[number + 1] - 1)


class Grid:
    """Where a sheet's cells lie once its gaps are closed. The constructor fails if the sheet is still too large."""

    def __init__(self, sheet: str, rows: Iterable[int], columns: Iterable[int], named_columns: int, limit: int) -> None:
        """`named_columns` is how many columns the config names by their position. Those keep their places."""
        self.rows, self.columns = Axis(rows), Axis(columns, named_columns)
        self.has_gaps = len(self.rows.stretches) > 1 or len(self.columns.stretches) > 1
        # Empty rows cost little, but ods and XML can state any number of them. So past Excel's last row, they count.
        height = self.rows.stretches[-1].stop
        require_few_cells(sheet, height if height > EXCEL_ROWS else len(self.rows), len(self.columns), limit)

    def with_empty_rows(self, rows: Iterable[list[object]]) -> Iterator[list[object]]:
        """Put an empty list back for each row that was left out, so that all rows keep their numbers."""
        remaining, stop = iter(rows), 0
        for stretch in self.rows.stretches:
            yield from repeat([], stretch.start - stop)
            yield from islice(remaining, len(stretch))
            stop = stretch.stop
        yield from remaining

    def moved(self, merges: Iterable[Merge]) -> list[Merge]:
        """Return merged ranges with their columns' new places."""
        return [m._replace(left=self.columns.place(m.left), right=self.columns.place(m.right)) for m in merges]
