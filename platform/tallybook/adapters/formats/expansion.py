"""Guards against zip bombs and their like: limits what a file may expand to, in proportion to its delivered size.

Every format has a way to say much in a few bytes: compression, a count of repeats, a value that many cells refer to. A
reader checks an `Allowance` before it builds something in memory, and passes what it streams through a `Meter`.
"""

import builtins
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.errors import UnreadableError

if TYPE_CHECKING:
    from tallybook.adapters.formats.base import Batch

ALWAYS_ALLOWED_BYTES = 256 << 20
MAX_RATIO = 200  # tables shrink 3 to 50 times, and a bomb a thousand times or more
MAX_PARQUET_RATIO = 2_000  # Parquet stores a constant column in next to nothing
ALWAYS_ALLOWED_ROWS = 30_000_000
MAX_ROWS_PER_BYTE = 25
ALWAYS_ALLOWED_PIECES = 6_000_000  # lines, or tags and brackets, which cost a reader far more time than other bytes do
# Good tables repeat short values in millions of rows, so each row adds to the text that a file may have.
BYTES_PER_ROW, MAX_BYTES_FOR_ROWS = 1 << 10, 2 << 30
LONG_ROW_BYTES = 64 << 10  # DuckDB holds 2,048 rows at a time, in several copies, so longer rows get less room

MAX_OPEN_FILES = 4  # nested in each other, such as a redacted file within a delivery in parts

_open_sizes: ContextVar[tuple[int, ...]] = ContextVar("open_sizes", default=())  # the delivered file's comes first


def past_the_limit(limit: str) -> UnreadableError:
    return UnreadableError(f"The file expands past the limit of {limit}. If it is sound, deliver it as unpacked CSV.")


def out_of_memory() -> UnreadableError:
    return past_the_limit("this process's memory")


@dataclass(frozen=True)
class Allowance:
    """The limits on the bytes, rows and text that one delivered file may expand to."""

    delivered_bytes: int
    text_ratio: int = MAX_RATIO

    @classmethod
    def current(cls, own_bytes: int = 0) -> "Allowance":
        """Return the allowance of the delivery that is being opened, or else that of a file of `own_bytes`."""
        return cls(next(iter(_open_sizes.get()), own_bytes))

    @property
    def bytes(self) -> int:
        """The most bytes that may be unpacked, or built in memory."""
        return max(ALWAYS_ALLOWED_BYTES, MAX_RATIO * self.delivered_bytes)

    def require_bytes(self, size: int) -> None:
        if size > self.bytes:
            raise self._past(f"{self.bytes >> 20:,} MB")

    def require_rows(self, rows: int, what: str = "rows") -> None:
        if rows > (most := max(ALWAYS_ALLOWED_ROWS, MAX_ROWS_PER_BYTE * self.delivered_bytes)):
            raise self._past(f"{most:,} {what}")

    def require_few_pieces(self, size: int, chunks: Iterable[builtins.bytes]) -> None:
        """Fail if `size` unpacked bytes hold too many lines, tags or brackets. `chunks` is read only if they could.

        Blank lines have the higher limit of rows, since each erased row leaves a blank line.
        """
        most = max(ALWAYS_ALLOWED_PIECES, MAX_ROWS_PER_BYTE * self.delivered_bytes)
        lines = filled_lines = marks = 0
        for chunk in chunks if size > most else ():
            data = np.frombuffer(chunk, np.uint8)
            is_break = (data == ord("\n")) | (data == ord("\r"))
            lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
            filled_lines += int(np.count_nonzero(is_break[1:] & ~is_break[:-1]))
            marks += sum(chunk.count(mark) for mark in (b"<", b"{", b"["))
            if max(filled_lines, marks) > most:
                raise self._past(f"{most:,} lines, tags or brackets")
            self.require_rows(lines, "lines")

    def require_text(self, size: int, rows: int) -> None:
        """Fail if the cells of `rows` rows hold too much text. `size` is their bytes, with every repeat written out."""
        always = ALWAYS_ALLOWED_BYTES // 2 if size > LONG_ROW_BYTES * rows else ALWAYS_ALLOWED_BYTES
        most = max(always, self.text_ratio * self.delivered_bytes)
        most += min(BYTES_PER_ROW * rows, MAX_BYTES_FOR_ROWS)
        if size > most:
            raise self._past(f"{most >> 20:,} MB of text")

    def _past(self, limit: str) -> UnreadableError:
        size = self.delivered_bytes
        return past_the_limit(f"{limit} for a file of {size:,} bytes" if size else limit)


class Meter:
    """Adds up one pass over a file's rows, and fails the file as soon as they exceed its allowance."""

    def __init__(self, allowance: Allowance) -> None:
        self._allowance, self._size, self._rows = allowance, 0, 0

    def add(self, size: int, rows: int) -> None:
        self._size += size
        self._rows += rows
        self._allowance.require_rows(self._rows)
        self._allowance.require_text(self._size, self._rows)


def metered(batches: Iterable["Batch"], allowance: Allowance | None) -> Iterator["Batch"]:
    """Yield a table's batches for as long as they are within its allowance, if it has one."""
    meter = allowance and Meter(allowance)
    for batch in batches:
        if meter:
            meter.add(sum(map(text_bytes, batch.cells.values())), len(batch.rows))
        yield batch


def text_bytes(cells: pa.Array) -> int:
    return int(pc.sum(pc.binary_length(cells)).as_py() or 0)


@contextmanager
def opening(file: Path) -> Iterator[None]:
    """Mark a file as being opened. Files opened inside this block share the allowance of the outermost one."""
    if len(outer := _open_sizes.get()) == MAX_OPEN_FILES:
        raise past_the_limit(f"{MAX_OPEN_FILES} files within each other")
    token = _open_sizes.set((*outer, file.stat().st_size))
    try:
        yield
    except MemoryError:
        raise out_of_memory() from None
    finally:
        _open_sizes.reset(token)
