"""Lays out a table within a width, and leaves nothing out."""

import textwrap
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import zip_longest

import click
from rich.cells import cell_len, chop_cells

STATUS_COLOURS = {"loaded": "green", "held": "yellow", "doubted": "yellow", "failed": "red", "pending": "cyan"}
# These are long or rare, so they may move below their row.
NOTES = ("reason", "warning", "gap", "text", "replaced_at", "unknown_columns", "rejected_by_column")
SHORT_TITLES = {  # used in this order, until the table fits
    "delivery_sqn": "sqn",
    "delivered": "files",
    "rejected": "rej",
    "duplicates": "dup",
    "filtered": "filt",
    "inserted": "ins",
    "updated": "upd",
    "deleted": "del",
    "unchanged": "same",
    "missing": "miss",
    "backfilled": "back",
    "failed": "fail",
    "corrected": "corr",
    "retracted": "retr",
    "warnings": "warn",
}
NARROWEST_FOLD = len("2024-01-31T09:30:00Z")


@dataclass
class _Column:
    title: str
    cells: list[str]
    is_numeric: bool

    def __post_init__(self) -> None:
        self.fit_title(self.title)

    @property
    def is_note(self) -> bool:
        return self.title in NOTES and not self.is_numeric

    def fit_title(self, title: str) -> None:
        self.title, self.width = title, max(map(cell_len, [title, *self.cells]))

    def padded(self, text: str) -> str:
        padding = " " * (self.width - cell_len(text))
        if self.title == "status" and text in STATUS_COLOURS:
            text = click.style(text, fg=STATUS_COLOURS[text])
        return padding + text if self.is_numeric else text + padding


def lay_out(header: Sequence[str], rows: Sequence[Sequence[str]], numeric: Collection[str], width: int) -> list[str]:
    """Return the lines of a table. If no table fits the width, list one record after another."""
    table = _Table([_Column(name, [row[n] for row in rows], name in numeric) for n, name in enumerate(header)], width)
    for narrow in table.move_notes, table.group_by_source, table.shorten_titles, table.narrow_gaps, table.fold:
        if table.excess > 0:
            narrow()
    lines = _records(header, rows) if table.excess > 0 and rows else table.lines()
    return [line.rstrip() for line in lines]


class _Table:
    def __init__(self, columns: list[_Column], width: int) -> None:
        self._columns, self._width, self._gap = columns, width, "  "
        self._notes: list[_Column] = []
        self._sources: list[str] = []

    @property
    def excess(self) -> int:
        return sum(column.width + len(self._gap) for column in self._columns) - len(self._gap) - self._width

    def move_notes(self) -> None:
        first, *others = self._columns
        self._notes = [column for column in others if column.is_note]
        self._columns = [first, *(column for column in others if not column.is_note)]

    def group_by_source(self) -> None:
        if self._columns[0].title == "source" and len(self._columns) > 1:
            self._sources = self._columns.pop(0).cells

    def shorten_titles(self) -> None:
        for title, short in SHORT_TITLES.items():
            for column in self._columns:
                if column.title == title and self.excess > 0:
                    column.fit_title(short)

    def narrow_gaps(self) -> None:
        self._gap = " "

    def fold(self) -> None:
        """Narrow the widest texts. Numbers, times and titles stay whole."""
        texts = [column for column in self._columns if not column.is_numeric]
        for column in texts:
            column.width = min(column.width, self._width)
        while self.excess > 0 and (wide := [c for c in texts if c.width > max(NARROWEST_FOLD, cell_len(c.title))]):
            max(wide, key=lambda column: column.width).width -= 1

    def lines(self) -> Iterator[str]:
        yield click.style(self._line([column.title for column in self._columns]).rstrip(), bold=True)
        yield "─" * min(self._width, self._width + self.excess)
        for n in range(len(self._columns[0].cells)):
            if self._sources and (n == 0 or self._sources[n] != self._sources[n - 1]):
                yield click.style(f"{self._sources[n]}:", bold=True)
            folded = (chop_cells(column.cells[n], column.width or 1) or [""] for column in self._columns)
            yield from map(self._line, zip_longest(*folded, fillvalue=""))
            for note in self._notes:
                if text := note.cells[n]:
                    yield from textwrap.wrap(f"  {note.title}: {text}", self._width, subsequent_indent="    ")

    def _line(self, texts: Sequence[str]) -> str:
        return self._gap.join(column.padded(text) for column, text in zip(self._columns, texts, strict=True))


def _records(header: Sequence[str], rows: Sequence[Sequence[str]]) -> Iterator[str]:
    titles = _Column("", list(header), is_numeric=False)
    for number, row in enumerate(rows, 1):
        yield click.style(f"── row {number} ──", bold=True)
        yield from (f"{titles.padded(title)}  {cell}" for title, cell in zip(header, row, strict=True))
