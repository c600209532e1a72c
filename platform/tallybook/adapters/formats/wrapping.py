"""The base of the tables that present another table with a change."""

from collections.abc import Iterator, Sequence

from tallybook.adapters.formats.base import Table

ABOUT_THE_FILE = ("passed_over", "ends_in_line_break", "notes", "cut_short", "skipped_lines")


class WrappingTable(Table):
    """It says of the file what the wrapped table says. A subclass calls `_take_findings` once it has read all rows."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self.header, self.header_place, self.empty_is_null = table.header, table.header_place, table.empty_is_null
        self.is_nested, self.is_exploded = table.is_nested, table.is_exploded
        self.point_may_group, self.allowance = table.point_may_group, table.allowance
        self._take_findings()

    def other_lines(self, *, with_header: bool) -> Iterator[tuple[int, Sequence[str]]]:
        return self._table.other_lines(with_header=with_header)

    def cells_in(self, text: str) -> list[str]:
        return self._table.cells_in(text)

    def count_records(self) -> int:
        return self._table.count_records()

    def stated(self, path: str) -> str | None:
        return self._table.stated(path)

    def close(self) -> None:
        self._table.close()
        super().close()

    def _take_findings(self) -> None:
        for attribute in ABOUT_THE_FILE:
            setattr(self, attribute, getattr(self._table, attribute))
