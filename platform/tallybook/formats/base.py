"""What every file format is turned into: a header, and batches of text cells."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa

from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.errors import UnreadableError, some
from tallybook.formats.header import Match, Matcher

MAX_RECORD_BYTES = 16 << 20
MAX_FILE_COLUMNS = 20_000


class RecordsNotFoundError(UnreadableError):
    """A nested file's records were not found. Its keys would help, but may be data, so the message has none."""

    reason = for_console = ""

    @classmethod
    def among(cls, what: str, names: Iterable[str], reason: str) -> Self:
        error = cls(f"{reason} `tallybook preview` shows its {what}.")
        error.reason = reason
        error.for_console = f"Its {what}: {some((name[:100] for name in names), 30) or 'none'}."
        return error


@dataclass(frozen=True)
class Batch:
    """Some of a file's rows. Batches may come in any order."""

    rows: Numbers  # each row's place in the file: unique, and rising from first to last
    lines: Numbers  # where each starts, from 1
    texts: pa.Array  # each as it stands in the file
    cells: dict[int, pa.Array] = field(default_factory=dict)  # by position in the header
    fault: str | None = None  # why these rows cannot be trusted, as in "has 4 fields, not 3"
    cells_from_end: dict[int, pa.Array] = field(default_factory=dict)  # ragged rows, aligned right
    remarks: pa.Array | None = None  # what to add to each one's reason, should it be rejected


class Table:
    """A file, opened. Raises UnreadableError, on opening or reading, where the whole file is at fault."""

    header: list[str]
    header_place = ""  # the start of a message about the header, if the file has several
    empty_is_null = True  # false in formats that can tell "" from null
    point_may_group = False  # whether 1.234 may be a thousand and more
    dialect: str | None = None  # all but a row's text that its cells depend on, if it can `read_again`
    temporary: tuple[Path, ...] = ()  # scratch files that `close` removes
    # These are known once all batches have been read.
    passed_over: Sequence[Sequence[str]] = ()  # the cells of each line that was taken for a title or a footer
    ends_in_line_break: bool | None = None  # None in formats that have no lines
    notes: Sequence[str] = ()  # the lines of its title and its footer
    cut_short = False
    skipped_lines = 0

    def match(self, source: TableSpec) -> Match:
        """Match the header to the source's columns."""
        return Matcher(source).match(self.header)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Every row, with its cells at these positions. May be called more than once."""
        raise NotImplementedError

    def batches_with(self, rows: Numbers, positions: Sequence[int]) -> Iterator[Batch]:
        """At least these rows, whose numbers are in order. A reader that can spare itself the others does."""
        return self.batches(positions)

    def read_again(self, rows: Numbers, texts: pa.Array, positions: Sequence[int]) -> Iterator[Batch]:
        """The cells of some rows, from the numbers and texts that `batches` gave. Their lines are not known."""
        raise NotImplementedError

    def stated(self, path: str) -> str | None:
        """A value that the file gives outside its records, such as their count, by its dotted path."""
        return None

    def close(self) -> None:
        for file in self.temporary:
            file.unlink(missing_ok=True)
