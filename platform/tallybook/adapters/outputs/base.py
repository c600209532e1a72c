"""The contract of an output. Tallybook works out which rows to send; an output stores them with a position."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date, datetime
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar

from tallybook.errors import TallybookError, UnavailableError

if TYPE_CHECKING:
    import pyarrow as pa


class OutputError(UnavailableError):
    """A whole output cannot be used, so its other tables are not tried. A refused login is `permanent`."""


class TableError(TallybookError):
    """One table of an output cannot be written. The others go on."""


class ForeignTableError(TableError):
    def __init__(self, table: str, folder: str | None = None) -> None:
        """`folder` is the table's, if other files are in the way there."""
        found, what = f"a table {table} that Tallybook did not make", "table"
        if folder:
            found = f"files in {folder}, the folder for {table}, that Tallybook did not make for this output"
            what = "folder"
        super().__init__(
            f"It has {found}. Nothing was written there. Rename that {what}, give the output another place, or leave "
            "the table out with `only`."
        )


class InexactError(TableError):
    def __init__(self, table: str, column: str, why: str) -> None:
        """`why` completes a sentence about the column, and quotes no value."""
        super().__init__(
            f"It cannot hold the column {column} of {table} exactly: {why}. Nothing was written to that table. "
            "Give the column another type, or leave the table out with `only`."
        )
        self.column = column


@dataclass(frozen=True)
class OutputContext:
    root: Path  # the project's folder, from which relative paths start
    scratch: Path  # an empty folder for work in progress. Tallybook removes it, even after a crash


@dataclass(frozen=True)
class Rows:
    """Rows that can be read any number of times, by one reader at a time. They may not fit in memory."""

    schema: "pa.Schema"
    count: int
    read: Callable[[], "pa.RecordBatchReader"]
    # With `Output.takes_files`, these Parquet files may have the same rows. The output may move them, and then no
    # longer reads the rows. No file is empty, and each has either only NULLs in `Change.ordered_by` or none.
    files: tuple[Path, ...] = ()


@dataclass(frozen=True)
class Keys:
    """The rows of a table that have one of these values in `Change.key`. A key may have no rows, before or after."""

    values: Rows


@dataclass(frozen=True)
class Tail:
    """The rows of a table whose `Change.ordered_by` is NULL, or is `start` or later."""

    start: datetime | date | int


@dataclass(frozen=True)
class Change:
    """New rows for a table, and the old ones whose place they take."""

    rows: Rows
    replaces: Keys | Tail | None  # None is the whole table, which may be absent or have other columns
    position: str
    previous: str | None  # the position that the table was found at, or None if there was no table
    # These two are given with a whole table too, so that it can be laid out for the changes that will follow.
    key: tuple[str, ...]  # the columns that `Keys` go by. They are never NULL, and several rows may share a key
    ordered_by: str | None  # the column that a `Tail` goes by. `valid_to` is NULL exactly where `is_current` is true


@dataclass(frozen=True)
class Found:
    """A table that Tallybook has made."""

    position: str  # the last that was written to it
    is_intact: bool = True  # false if its rows may be others, as after an interrupted write or someone's DELETE


class Output(ABC):
    """The tables of one output. Only one process of a project writes them at a time, but another may read.

    A position is a text of a few thousand ASCII characters at most, which means nothing to the output. It is stored
    with the table, so that the two are lost, copied and restored together.
    """

    replaces: ClassVar[type[Keys] | type[Tail] | None] = None
    """The part of a table that `write` can replace. With None, it is always given the whole table."""

    takes_files: ClassVar[bool] = False
    """Whether it has a use for `Rows.files`. Keeping those as they are takes half the time of writing the rows."""

    @abstractmethod
    def find(self, table: str) -> Found | None:
        """Return a table's position, or None if there is no such table. Raise ForeignTableError. Write nothing."""

    @abstractmethod
    def write(self, table: str, change: Change) -> None:
        """Store the rows and the position, in one commit if the target has commits.

        Raise InexactError before anything is written. Refuse a table that has moved on from `change.previous`.
        After a kill at any point, `find` gives the position that goes with the rows, or says that they are not intact.
        """

    @abstractmethod
    def mark(self, table: str, position: str, previous: str) -> None:
        """Give a table another position, and leave its rows. A table that is not intact stays so."""

    @abstractmethod
    def read(self, table: str) -> "pa.RecordBatchReader":
        """Return the rows that a table really has, in any order, and its columns in any letter case.

        A column may have another type of its kind, such as a wider decimal. A boolean may be an integer, a date may be
        a timestamp, and an instant may be in UTC with no zone. `verify` takes any other type for a retyped column.
        """

    @abstractmethod
    def drop(self, table: str) -> list[str]:
        """Remove a table with all its past, if it is there. Return a sentence for each thing that had to be left."""

    def check_columns(self, table: str, schema: "pa.Schema") -> None:  # noqa: B027
        """Raise the InexactError that `write` would raise for these columns, whatever their values. `plan` calls it."""

    def forget_past(self, table: str) -> list[str]:
        """Remove all but the present rows: old snapshots, their files and statistics, and what killed writes left.

        Return a sentence for each thing that had to be left. A later call tries that again.
        """
        return []

    def tidy(self, table: str) -> None:  # noqa: B027
        """Merge small files, and expire old snapshots. Each run calls it, so it writes nothing unless that is due."""

    def probe(self) -> None:  # noqa: B027
        """Raise OutputError unless tables could be written. Leave nothing behind. `tallybook doctor` calls it."""

    def close(self) -> None:  # noqa: B027
        """Close any connection."""
