"""Finds where CSV records start and end, a block at a time and without a loop over rows.

CSV parsers report neither a row's line number nor its text. This module does, and counts the rows independently.
Arrow then splits the records into fields.
"""

import re
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats.base import MAX_RECORD_BYTES
from tallybook.adapters.formats.csv.dialect import GAP, SEPARATOR_TAIL, Dialect, without_gaps
from tallybook.adapters.formats.text import CR, LF, line_ends, require_utf8
from tallybook.core import arrays
from tallybook.core.arrays import Bytes, Flags, Numbers
from tallybook.errors import UnreadableError

QUOTE, SPACE = b'" '
MAX_PADDING = 1_000  # spaces between a separator and a quote
ESCAPE_ADVICE = "if a backslash escapes them, set format: {escape: '\\'}"
QUOTE_ADVICE = (
    f"Ask for the file again; or, if its quotes are plain text, set format: {{quoted: false}}; {ESCAPE_ADVICE}."
)


class CsvRecords:
    """The complete records in a block of lines, with their offsets, line numbers and texts."""

    def __init__(self, block: bytes, first_line: int, dialect: Dialect) -> None:
        self._dialect, self._written = dialect, np.frombuffer(block, np.uint8)
        self._data = np.frombuffer(_with_plain_comments(block, dialect.masked(block), dialect), np.uint8)
        self._delimiter = ord(dialect.separator)
        self._quotes = _Quotes(self._data, dialect)
        breaks = line_ends(self._written)
        is_escaped = self._data[breaks] > CR
        closing = np.flatnonzero(~(self._quotes.cover(breaks) | is_escaped))
        self.ends = breaks[closing] + 1
        self.starts = np.concatenate(([0], self.ends))[:-1]
        bounds = first_line + np.concatenate(([0], closing + 1))
        self.lines, self.next_line = bounds[:-1], int(bounds[-1])
        self.size = int(self.ends[-1]) if len(self.ends) else 0
        self._first_bytes = self._written[self.starts]
        self.texts = arrays.strings(block, self.ends)
        self.misquoted = np.zeros(len(self.ends) + 1, bool)
        self.misquoted[np.searchsorted(self.ends, self._quotes.stray, "right")] = True
        self.misquoted = self.misquoted[:-1]
        # A misquoted record that spans lines is an unclosed quote: it ran on to a later field's quote, and swallowed
        # the rows between.
        if (swallowing := self.misquoted & (np.diff(bounds) > 1)).any():
            raise unclosed_quote(self.lines[swallowing][0])

    def start_with(self, initials: bytes) -> Flags:
        """Flag the records whose first byte is one of these."""
        is_initial = np.zeros(256, bool)
        is_initial[list(initials)] = True
        return is_initial[self._first_bytes]

    def comments(self) -> Flags:
        """Flag the records that are comment lines."""
        mark = self._dialect.comment
        return arrays.flags(pc.starts_with(self.texts, mark)) if mark else np.zeros(len(self.ends), bool)

    def end_in_separator(self) -> Flags:
        """Flag the records whose last field is empty, or holds only spaces."""
        masked = arrays.strings(self._data, self.ends).view(pa.binary())
        return arrays.flags(pc.match_substring_regex(masked, rf"\x{self._delimiter:02x}\xfe* *\r?\n?$"))

    def widths(self) -> Numbers:
        """Return the number of fields in each record."""
        delimiters = np.flatnonzero(self._data == self._delimiter)
        separating = delimiters[~self._quotes.cover(delimiters)]
        return np.diff(np.searchsorted(separating, self.ends), prepend=0) + 1

    def for_parsing(self, chosen: Numbers) -> pa.Buffer:
        records = arrays.strings(self._quotes.unpadded(), self.ends)
        data = arrays.joined(records if len(chosen) == len(records) else records.take(arrays.integers(chosen)))
        return pa.py_buffer(without_gaps(data.to_pybytes())) if self._dialect.is_masked else data


def split(blocks: Iterable[bytes], first_line: int, dialect: Dialect) -> Iterator[CsvRecords]:
    """Cut blocks of lines into complete records. A record that spans two blocks is yielded with the second."""
    unfinished = b""
    for lines in blocks:
        block = unfinished + lines
        require_utf8(block, first_line)
        records = CsvRecords(block, first_line, dialect)
        unfinished, first_line = block[records.size :], records.next_line
        if len(unfinished) > MAX_RECORD_BYTES:
            raise unclosed_quote(first_line, f" within the limit of {MAX_RECORD_BYTES >> 20} MB")
        if records.size:
            yield records
    if unfinished and dialect.escape and dialect.masked(unfinished).rstrip(GAP)[-1] not in (CR, LF):
        raise UnreadableError(
            f"The row on line {first_line} ends in an escape, so it is cut off. Ask for the file again."
        )
    if unfinished:
        raise unclosed_quote(first_line)


def breaks_in_quotes(block: bytes, dialect: Dialect, *, starts_in_quotes: bool) -> Flags:
    """Flag each line of a block whose line break lies within a quoted field."""
    return _breaks_in_quotes(dialect.masked(block), dialect, starts_in_quotes)


def _breaks_in_quotes(masked: bytes, dialect: Dialect, starts_in_quotes: bool) -> Flags:
    opening = b'"\n' if starts_in_quotes else b"\n"
    data = np.frombuffer(opening + masked, np.uint8)
    return _Quotes(data, dialect).cover(line_ends(data)[1:])


def _with_plain_comments(block: bytes, masked: bytes, dialect: Dialect) -> bytes:
    """Blank out the comment lines that hold a quote or an escape, which would otherwise run on into the next row.

    A line inside a quoted field only looks like a comment. So the lines are checked from the top, keeping track of open
    quotes.
    """
    if not dialect.comment:
        return masked
    mark, special = re.escape(dialect.comment.encode()), re.escape(f'"{dialect.escape or ""}'.encode())
    data, judged, in_quotes = bytearray(masked), 0, False
    for line in re.finditer(
        rb"(%b(?<![^\r\n]%b)[^\r\n%b]*[%b][^\r\n]*)(\r\n?|\n)" % (mark, mark, special, special), block
    ):
        start = line.start()
        if start and data[start - 1] not in (CR, LF):
            continue  # the line break before it is escaped
        if start > judged:
            in_quotes = bool(_breaks_in_quotes(bytes(data[judged:start]), dialect, in_quotes)[-1])
        judged = start
        if not in_quotes:
            data[start : line.end()] = b" " * len(line[1]) + line[2]
    return bytes(data)


def unclosed_quote(line: int, within: str = "") -> UnreadableError:
    return UnreadableError(f"A quote in the row on line {line} is not closed{within}. {QUOTE_ADVICE}")


class _Quotes:
    """Finds which parts of a block lie within quoted fields, without a loop.

    It looks at runs of consecutive quotes. A run of even length changes nothing. A run of odd length just after a
    separator or a line break toggles between inside and outside. Any other odd run closes a field or is plain text (5"
    disk), so what follows it is outside. A position is thus inside if an odd number of toggles precede it since the
    last run of that other kind.
    """

    def __init__(self, data: Bytes, dialect: Dialect) -> None:
        self._data, self._delimiter = data, ord(dialect.separator)
        quotes = np.flatnonzero(data == QUOTE) if dialect.quoted else np.empty(0, np.int64)
        self._firsts = quotes[np.diff(quotes, prepend=-2) > 1]
        lasts = quotes[np.diff(quotes, append=len(data) + 1) > 1]
        odd = (lasts - self._firsts) % 2 == 0
        # Before a block's first byte comes, at index -1, the line break that ends the block.
        before = self._past_spaces(self._firsts, -1)
        at_start = self._is_boundary(before)
        toggles = np.cumsum(odd & at_start)
        inside = (toggles - np.maximum.accumulate(np.where(odd & ~at_start, toggles, 0))) % 2 == 1
        self._inside = np.concatenate(([False], inside))
        opens = ~self._inside[:-1] & at_start
        closers = lasts[(self._inside[:-1] | opens) & ~inside]
        self.stray = closers[~self._is_boundary(self._past_spaces(closers, 1))]
        padded = opens & (before + 1 < self._firsts)
        self._padding = before[padded] + 1, self._firsts[padded]

    def cover(self, positions: Numbers) -> Flags:
        """Flag the positions that are inside a quoted field."""
        return self._inside[np.searchsorted(self._firsts, positions)]

    def unpadded(self) -> Bytes:
        """Return the block with `, "a"` changed to `," a"`, since Arrow sees a quote only at a field's very start."""
        spaces, quotes = self._padding
        if not len(spaces):
            return self._data
        data = self._data.copy()
        data[spaces], data[quotes] = QUOTE, SPACE
        return data

    def _is_boundary(self, positions: Numbers) -> Flags:
        found = self._data[positions]
        boundary: Flags = (found == self._delimiter) | (found == ord(SEPARATOR_TAIL)) | (found == LF) | (found == CR)
        return boundary

    def _past_spaces(self, positions: Numbers, step: int) -> Numbers:
        """Return the nearest position in the direction of `step` that does not hold a space."""
        positions, moving = positions + step, np.arange(len(positions))
        for _ in range(0 if self._delimiter == SPACE else MAX_PADDING):
            moving = moving[self._data[positions[moving]] == SPACE]
            if not len(moving):
                break
            positions[moving] += step
        return positions
