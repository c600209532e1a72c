"""Describes how delimited text is written, and reduces its rarer forms to plain CSV.

The parsers know one-byte separators and quotes. Escapes and longer separators are therefore masked: they are
overwritten, byte for byte, with marks that UTF-8 never uses. Every offset and line number stays as in the file, and
the marks are taken out of the cells after parsing.
"""

import csv
import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.core import arrays

STAND_IN = b"\x1f"  # the first byte of a masked separator
SEPARATOR_TAIL = b"\xfe"  # its other bytes
GAP = b"\xff"  # what is left of an escape character
HIDDEN_SEPARATOR = b"\xfd"
HIDDEN = {b'"': b"\xfc", b"\n": b"\xfb", b"\r": b"\xfa", STAND_IN: b"\xf9", b"\t": b"\xf8"}
CONTROLS = {b"n": b"\n", b"r": b"\r", b"t": b"\t", b"b": b"\b", b"f": b"\f", b"v": b"\v", b"0": b"\0"}
UNHIDE = bytes.maketrans(b"".join(HIDDEN.values()), b"".join(HIDDEN))


@dataclass(frozen=True)
class Dialect:
    """How delimited text is written: its separator, and whether it has quotes, escapes and comments."""

    delimiter: str
    quoted: bool
    escape: str | None = None
    comment: str | None = None

    @property
    def is_masked(self) -> bool:
        return bool(self.escape) or len(self.delimiter.encode()) > 1

    @property
    def separator(self) -> str:
        """The one ASCII character that separates the fields of masked text."""
        return self.delimiter if len(self.delimiter.encode()) == 1 else STAND_IN.decode()

    def is_comment(self, line: str) -> bool:
        return bool(self.comment and line.startswith(self.comment))

    def fields(self, lines: list[str]) -> tuple[list[str], int]:
        """Return the first record's fields and its number of lines, or no fields if one is too long to parse."""
        masked = (without_gaps(self.masked(line.encode())).decode("latin-1") for line in lines)
        quote, skips_spaces = '"' if self.quoted else None, self.delimiter != " "
        reader = csv.reader(masked, delimiter=self.separator, quotechar=quote, skipinitialspace=skips_spaces)
        try:
            return [self._unmasked(field.encode("latin-1")).decode() for field in next(reader)], reader.line_num
        except csv.Error:
            return [], 0

    def as_written(self, record: str) -> list[str]:
        """Return the text of each of a record's fields, with its quotes and escapes."""
        text, separator = record.encode(), re.escape(self.separator.encode())
        quoted = rb'(?: *"(?:[^"]|"")*+")?' if self.quoted else b""
        fields = re.finditer(rb"(?:^|%b\xfe*+)(%b[^%b]*)" % (separator, quoted, separator), self.masked(text))
        return [text[slice(*field.span(1))].decode() for field in fields]

    def masked(self, text: bytes) -> bytes:
        """Return text of the same length, with each escape and long separator overwritten by its mask."""
        if self.escape:
            text = self._escaped.sub(lambda pair: self._escapes[pair[0]], text)
        if len(delimiter := self.delimiter.encode()) > 1:
            text, delimiter = (part.replace(STAND_IN, HIDDEN[STAND_IN]) for part in (text, delimiter))
            text = text.replace(delimiter, STAND_IN.ljust(len(delimiter), SEPARATOR_TAIL))
        return text

    def unmasked(self, cells: pa.Array) -> pa.Array:
        """Return cells that were parsed from masked text, with the masks turned back into what they stand for."""
        if not self.is_masked:
            return cells
        data = cells.view(pa.binary())
        for mark in (self.separator.encode(), HIDDEN_SEPARATOR):
            data = pc.replace_substring(data, mark, self.delimiter.encode())
        ends = np.frombuffer(data.buffers()[1], np.int32)[1 : len(data) + 1]
        return arrays.strings(arrays.joined(data).to_pybytes().translate(UNHIDE), ends.astype(np.int64))

    def _unmasked(self, field: bytes) -> bytes:
        delimiter = self.delimiter.encode()
        return field.replace(self.separator.encode(), delimiter).replace(HIDDEN_SEPARATOR, delimiter).translate(UNHIDE)

    @cached_property
    def _escapes(self) -> dict[bytes, bytes]:
        """Each escape sequence, with its mask. Any other pair, such as \\N, stays as it is written."""
        escape, delimiter = (self.escape or "").encode(), self.delimiter.encode()
        meanings = {text.encode(): text.encode() for text in (*self.delimiter, '"', "\n", "\r", "\r\n")}
        meanings |= {escape: escape} | (CONTROLS if escape == b"\\" else {})
        masks = {
            escape + written: b"".join(HIDDEN.get(bytes([byte]), bytes([byte])) for byte in meant)
            for written, meant in meanings.items()
        }
        masks[escape + delimiter] = HIDDEN_SEPARATOR
        masks[b"\r" + escape + b"\n"] = HIDDEN[b"\r"] + HIDDEN[b"\n"]  # MySQL escapes only the LF of a CRLF
        return {written: mask.ljust(len(written), GAP) for written, mask in masks.items()}

    @cached_property
    def _escaped(self) -> re.Pattern[bytes]:
        return re.compile(b"|".join(map(re.escape, sorted(self._escapes, key=len, reverse=True))))


def without_gaps(masked: bytes) -> bytes:
    """Return masked text without the filler bytes that only preserve its offsets."""
    return masked.translate(None, GAP + SEPARATOR_TAIL)
