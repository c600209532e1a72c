"""Reads fixed-width text, in which each column has the characters or bytes that `format.widths` gives it."""

import re
from collections.abc import Collection, Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats.base import Batch
from tallybook.adapters.formats.csv.dialect import Dialect
from tallybook.adapters.formats.csv.records import CsvRecords, split
from tallybook.adapters.formats.csv.sniffing import find_header
from tallybook.adapters.formats.lines import LineTable
from tallybook.adapters.formats.text import TextFile
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.arrays import Flags, Numbers
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError

WITHOUT_MARK = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le", "utf-32": "utf-32-le"}
FILLER = "\n"  # pads a cell that has fewer characters than bytes; no line can hold it
SHIFTED = (
    "fills format.widths in bytes but not in characters, so its columns may be shifted; "
    "if the widths count bytes, set format: {widths_in: bytes}"
)


class FixedWidthTable(LineTable):
    def __init__(self, path: Path, source: TableSpec, engine: Engine) -> None:
        if not source.format.widths:
            raise UnreadableError("Fixed-width text needs its columns' widths, such as format: {widths: [6, 20, 10]}.")
        self._spans = list(pairwise(accumulate(source.format.widths, initial=0)))
        self._length = self._spans[-1][1]
        file = TextFile(path, source.format.encoding)
        self._unit, self._dialect = source.format.widths_in, Dialect(" ", False, comment=source.format.comment)
        self._encoding = WITHOUT_MARK.get(file.encoding, file.encoding)
        super().__init__(file, source, find_header(next(file.blocks(), b""), source, self._cells))

    def _records(self) -> Iterator[CsvRecords]:
        return split(self._file.blocks_after(self._header.size), self._header.lines + 1, self._dialect)

    def _rows(self, records: CsvRecords) -> Flags:
        header = re.escape(self._header.text.decode().rstrip())
        ruled = r"[-= ]*(--|==)[-= ]*"  # as under a header
        is_no_row = arrays.flags(pc.match_substring_regex(records.texts, rf"^({header}|{ruled})?[\s\x1a]*$"))
        return ~(is_no_row | records.comments())

    def _parse(self, records: CsvRecords, rows: Numbers, positions: Sequence[int]) -> Iterator[Batch]:
        texts = pc.utf8_rtrim(records.texts, " \r\n")
        in_bytes = self._unit == "bytes"
        aligned, is_shifted = self._aligned(texts) if in_bytes else (texts, self._padded_in_bytes(records))
        too_long = arrays.flags(pc.match_substring_regex(pc.utf8_slice_codeunits(aligned, self._length), "."))
        is_cut = np.zeros(len(texts), bool)
        is_cut[-1] = self.cut_short and records.next_line == self._end
        is_whole = ~too_long & ~is_cut
        for among, fault in [
            (is_whole & ~is_shifted, None),
            (is_whole & is_shifted, "has a character that format.widths cuts in two" if in_bytes else SHIFTED),
            (too_long, f"is longer than the {self._length} {self._unit} of format.widths"),
            (is_cut, "is a short last line with no line break, so it may be cut off"),
        ]:
            if len(chosen := rows[among[rows]]):
                part, lines = aligned.take(arrays.integers(chosen)), records.lines[chosen]
                cells = {p: pc.utf8_slice_codeunits(part, *self._spans[p]) for p in positions}
                if in_bytes:
                    cells = {p: pc.utf8_rtrim(column, FILLER) for p, column in cells.items()}
                yield Batch(lines, lines, texts.take(arrays.integers(chosen)), cells, fault)

    def _aligned(self, texts: pa.Array) -> tuple[pa.Array, Flags]:
        """Pad each cell to as many characters as it has bytes. Flag the lines in which a cut splits a character."""
        lines, is_split = [], np.zeros(len(texts), bool)
        for row, text in enumerate(texts.to_pylist()):
            if self._size(text) != len(text):
                *cells, rest = self._cut_in_bytes(text)
                is_split[row] = "".join(cells) + rest != text
                padded = (
                    cell.ljust(end - start, FILLER) for cell, (start, end) in zip(cells, self._spans, strict=True)
                )
                text = "".join(padded) + rest
            lines.append(text.encode())
        return arrays.from_texts(lines), is_split

    def _cut_in_bytes(self, text: str) -> list[str]:
        """Return a line's cells, followed by whatever lies beyond them."""
        data = text.encode(self._encoding, "replace")
        spans = [*self._spans, (self._length, len(data))]
        return [data[start:end].decode(self._encoding, "replace") for start, end in spans]

    def _size(self, text: str) -> int:
        """Return the number of bytes that a line has in the file."""
        return len(text.encode(self._encoding, "replace"))

    def _padded_in_bytes(self, records: CsvRecords) -> Flags:
        """Flag the lines whose columns a multi-byte character shifts, if the file seems to be padded in bytes."""
        texts = pc.utf8_rtrim(records.texts, "\r\n")
        lengths = arrays.numbers(pc.utf8_length(texts).cast(pa.int64()))
        is_ascii, is_shifted = arrays.flags(pc.string_is_ascii(texts)), np.zeros(len(texts), bool)
        is_full = is_ascii & (lengths == self._length)
        for row in np.flatnonzero(~is_ascii & (lengths < self._length)):
            text = texts[int(row)].as_py()
            is_full[row] = self._size(text) == self._length
            is_shifted[row] = is_full[row] and self._size(text[: self._spans[-1][0]]) > self._spans[-1][0]
        return is_shifted if is_full.mean() > 0.5 else np.zeros(len(texts), bool)

    def cells_in(self, text: str) -> list[str]:
        return [*super().cells_in(text), *text.split()]  # a shifted value lies across two columns

    def without_cells(self, text: str, positions: Collection[int]) -> str:
        in_bytes = self._unit == "bytes"
        cells = self._cut_in_bytes(text) if in_bytes else [text[start:end] for start, end in self._spans]
        return "".join(" " * self._width(cell) if p in positions else cell for p, cell in enumerate(cells))

    def _width(self, text: str) -> int:
        return self._size(text) if self._unit == "bytes" else len(text)

    def _cells(self, text: str) -> list[str]:
        in_bytes = self._unit == "bytes"
        cells = self._cut_in_bytes(text)[:-1] if in_bytes else [text[start:end] for start, end in self._spans]
        # Words that run across the columns are a title or a note.
        runs_across = any(re.fullmatch(r"[^\W\d]{2}", left[-1:] + right[:1]) for left, right in pairwise(cells))
        return [text] if runs_across and "  " not in text.strip() and self._width(text) != self._length else cells

    def _ends_short(self, records: CsvRecords) -> bool:
        """Tell whether the last line seems cut off: it is short, while the lines above it are padded to full length."""
        *others, last = (self._width(text.rstrip("\r\n")) for text in records.texts[-20:].to_pylist())
        return last < self._length and all(length in (0, self._length) for length in others[1:] or others)
