"""Reads fixed-width text, in which each column has the number of characters that `format.widths` gives it."""

import re
from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow.compute as pc

from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.arrays import Flags, Numbers
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.formats.base import Batch
from tallybook.formats.csv.records import Dialect, Records, split
from tallybook.formats.csv.sniffing import find_header
from tallybook.formats.lines import LineTable
from tallybook.formats.text import TextFile

UNQUOTED = Dialect(" ", quoted=False)


class FixedWidthTable(LineTable):
    def __init__(self, path: Path, source: TableSpec, engine: Engine) -> None:
        if not source.format.widths:
            raise UnreadableError("Fixed-width text needs its columns' widths, such as format: {widths: [6, 20, 10]}.")
        self._spans = list(pairwise(accumulate(source.format.widths, initial=0)))
        self._length = self._spans[-1][1]
        file = TextFile(path, source.format.encoding)
        super().__init__(file, source, find_header(next(file.blocks(), b""), source, self._cells))

    def _records(self) -> Iterator[Records]:
        return split(self._file.blocks_after(self._header.size), self._header.lines + 1, UNQUOTED)

    def _rows(self, records: Records) -> Flags:
        header = re.escape(self._header.text.decode().rstrip())
        ruled = r"[-= ]*(--|==)[-= ]*"  # as under a header
        return ~arrays.flags(pc.match_substring_regex(records.texts, rf"^({header}|{ruled})?[\s\x1a]*$"))

    def _parse(self, records: Records, rows: Numbers, positions: Sequence[int]) -> Iterator[Batch]:
        texts = pc.utf8_rtrim(records.texts, " \r\n")
        too_long = arrays.flags(pc.match_substring_regex(pc.utf8_slice_codeunits(texts, self._length), "."))
        is_cut = np.zeros(len(texts), bool)
        is_cut[-1] = self.cut_short and records.next_line == self._end
        is_shifted = self._padded_in_bytes(records) & ~is_cut
        for among, fault in [
            (~too_long & ~is_cut & ~is_shifted, None),
            (is_shifted, "fills format.widths in bytes but not in characters, so its columns may be shifted"),
            (too_long, f"is longer than the {self._length} characters of format.widths"),
            (is_cut, "is a short last line with no line break, so it may be cut off"),
        ]:
            if len(chosen := rows[among[rows]]):
                part, lines = texts.take(arrays.integers(chosen)), records.lines[chosen]
                cells = {p: pc.utf8_slice_codeunits(part, *self._spans[p]) for p in positions}
                yield Batch(lines, lines, part, cells, fault)

    def _padded_in_bytes(self, records: Records) -> Flags:
        """Flag the lines that a wide character shifts, among lines that all have their full length in bytes."""
        texts = pc.utf8_rtrim(records.texts, "\r\n")
        is_full = pc.binary_length(texts).to_numpy() == self._length
        is_shifted: Flags = is_full & ~arrays.flags(pc.string_is_ascii(texts))
        if not is_shifted.any() or is_full.mean() <= 0.5:
            return np.zeros(len(texts), bool)
        return is_shifted & ~arrays.flags(pc.string_is_ascii(pc.utf8_slice_codeunits(texts, 0, self._spans[-1][0])))

    def _cells(self, text: str) -> list[str]:
        cells = [text[start:end] for start, end in self._spans]
        # Words that run across the columns are a title or a note.
        runs_across = any(re.fullmatch(r"[^\W\d]{2}", text[start - 1 : start + 1]) for start, _ in self._spans[1:])
        return [text] if runs_across and "  " not in text.strip() and len(text) != self._length else cells

    def _ends_short(self, records: Records) -> bool:
        """Tell whether the last line seems cut off: it is short, while the lines above it are padded to full length."""
        *others, last = (len(text.rstrip("\r\n")) for text in records.texts[-20:].to_pylist())
        return last < self._length and all(length in (0, self._length) for length in others[1:] or others)
