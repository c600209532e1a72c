"""Finds where CSV records start and end, a block at a time and without a loop over rows.

CSV parsers report neither a row's line number nor its text. This module does, and counts the rows independently.
Arrow then splits the records into fields.
"""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tallybook.core import arrays
from tallybook.core.arrays import Bytes, Flags, Numbers
from tallybook.errors import UnreadableError
from tallybook.formats.base import MAX_RECORD_BYTES
from tallybook.formats.text import CR, LF, line_ends, require_utf8

QUOTE, SPACE = b'" '
MAX_PADDING = 1_000  # spaces between a separator and a quote
QUOTE_ADVICE = "Ask for the file again; or, if its quotes are plain text, set format: {quoted: false}."


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    quoted: bool

    def fields(self, lines: list[str]) -> tuple[list[str], int]:
        """Return the first record's fields and its number of lines, or no fields if one is too long to parse."""
        quote, skips_spaces = '"' if self.quoted else None, self.delimiter != " "
        reader = csv.reader(lines, delimiter=self.delimiter, quotechar=quote, skipinitialspace=skips_spaces)
        try:
            return next(reader), reader.line_num
        except csv.Error:
            return [], 0


class Records:
    """Holds the complete records at the start of a block of lines."""

    def __init__(self, block: bytes, first_line: int, dialect: Dialect) -> None:
        self._data = np.frombuffer(block, np.uint8)
        self._delimiter = ord(dialect.delimiter)
        self._quotes = _Quotes(self._data, dialect)
        breaks = line_ends(self._data)
        closing = np.flatnonzero(~self._quotes.cover(breaks))
        self.ends = breaks[closing] + 1
        self.starts = np.concatenate(([0], self.ends))[:-1]
        bounds = first_line + np.concatenate(([0], closing + 1))
        self.lines, self.next_line = bounds[:-1], int(bounds[-1])
        self.size = int(self.ends[-1]) if len(self.ends) else 0
        self.texts = arrays.strings(block, self.ends)
        self.misquoted = np.zeros(len(self.ends) + 1, bool)
        self.misquoted[np.searchsorted(self.ends, self._quotes.stray, "right")] = True
        self.misquoted = self.misquoted[:-1]
        # Over several lines, this is an unclosed quote that met a later field's, and swallowed the rows between.
        if (swallowing := self.misquoted & (np.diff(bounds) > 1)).any():
            raise unclosed_quote(self.lines[swallowing][0])

    def first_bytes(self) -> Bytes:
        return self._data[self.starts]

    def widths(self) -> Numbers:
        """Return the number of fields in each record."""
        delimiters = np.flatnonzero(self._data == self._delimiter)
        separating = delimiters[~self._quotes.cover(delimiters)]
        return np.diff(np.searchsorted(separating, self.ends), prepend=0) + 1

    def for_parsing(self, chosen: Numbers) -> pa.Buffer:
        records = arrays.strings(self._quotes.unpadded(), self.ends)
        return arrays.joined(records if len(chosen) == len(records) else records.take(arrays.integers(chosen)))


def split(blocks: Iterable[bytes], first_line: int, dialect: Dialect) -> Iterator[Records]:
    unfinished = b""
    for lines in blocks:
        block = unfinished + lines
        require_utf8(block, first_line)
        records = Records(block, first_line, dialect)
        unfinished, first_line = block[records.size :], records.next_line
        if len(unfinished) > MAX_RECORD_BYTES:
            raise unclosed_quote(first_line, f" within the limit of {MAX_RECORD_BYTES >> 20} MB")
        if records.size:
            yield records
    if unfinished:
        raise unclosed_quote(first_line)


def breaks_in_quotes(block: bytes, dialect: Dialect, *, starts_in_quotes: bool) -> Flags:
    """Flag each line of a block whose line break lies within a quoted field."""
    opening = b'"\n' if starts_in_quotes else b"\n"
    data = np.frombuffer(opening + block, np.uint8)
    return _Quotes(data, dialect).cover(line_ends(data)[1:])


def unclosed_quote(line: int, within: str = "") -> UnreadableError:
    return UnreadableError(f"A quote in the row on line {line} is not closed{within}. {QUOTE_ADVICE}")


class _Quotes:
    """Finds which parts of a block lie within quoted fields.

    Take each run of quotes as one. An even run changes nothing. An odd run at a field's start opens a
    field or closes one. Any other odd run closes a field or is plain text (5" disk): either way, what
    follows is outside. So the state is the parity of the former kind since the last of the latter.
    """

    def __init__(self, data: Bytes, dialect: Dialect) -> None:
        self._data, self._delimiter = data, ord(dialect.delimiter)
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
        boundary: Flags = (found == self._delimiter) | (found == LF) | (found == CR)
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
