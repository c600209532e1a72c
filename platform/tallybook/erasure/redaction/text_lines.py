"""Reads text that is no table, such as a note in a zip, so that its lines can be searched."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.text import TextFile
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine


class TextLines(Table):
    """Each line that is not blank is a row with no cells."""

    is_nested = True  # it may be markup, in which characters are escaped

    def __init__(self, path: Path, source: TableSpec, engine: Engine) -> None:
        self.header = []
        self.text_file = self._file = TextFile(path, None)
        self._encoding = source.format.encoding or "cp1252"

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        first = 1
        for block in self._file.blocks():
            lines = block.splitlines()
            filled = {number: self._decoded(line) for number, line in enumerate(lines, first) if line.strip()}
            numbers, first = np.array(list(filled), np.int64), first + len(lines)
            yield Batch(numbers, numbers, pa.array(filled.values(), pa.string()), {}, "is no row")

    def _decoded(self, line: bytes) -> str:
        try:
            return line.decode()
        except UnicodeError:
            return line.decode(self._encoding, "replace")
