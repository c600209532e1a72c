"""Joins the rows of a header that has several."""

from collections.abc import Mapping, Sequence
from itertools import groupby

from tallybook.adapters.formats.base import MAX_RECORD_BYTES
from tallybook.adapters.formats.expansion import past_the_limit

Spans = Mapping[int, Sequence[tuple[int, int]]]  # by line from 0, the first and last column of each merged cell


def joined_names(rows: Mapping[int, list[str]], merged: Spans | None) -> list[str]:
    """Return each column's cells, from the top down and joined by spaces. `rows` has the header's cells by line.

    A heading counts for every column that it spans. A sheet with merged cells says which those are.
    """
    width = max(map(len, rows.values()))
    grid = [[cell.strip() for cell in row] + [""] * (width - len(row)) for row in rows.values()]
    is_merged = any(line in (merged or ()) for line in rows)
    for level, line in enumerate(rows):
        row = grid[level]
        for first, last in merged.get(line, ()) if merged and is_merged else _spans(grid, level):
            for column in range(first + 1, min(last + 1, width)):
                row[column] = row[column] or row[first]
    if sum(len(cell) for row in grid for cell in row) > MAX_RECORD_BYTES:
        raise past_the_limit(f"{MAX_RECORD_BYTES >> 20} MB for its header")
    return [" ".join(text for text, _ in groupby(filter(None, cells))) for cells in zip(*grid, strict=True)]


def _spans(grid: list[list[str]], level: int) -> list[tuple[int, int]]:
    """Return the spans that a row shows as text: a heading covers the empty cells after it that have names below.

    It ends where the heading above it ends.
    """
    spans, first = [], None
    for column, cells in enumerate(zip(*grid, strict=True)):
        has_name_below = any(cell and cell != cells[level] for cell in cells[level + 1 :])
        if not has_name_below or cells[level]:
            first = column if has_name_below else None
        elif first is not None and all(row[column] == row[first] for row in grid[:level]):
            spans.append((first, column))
    return list(dict(spans).items())
