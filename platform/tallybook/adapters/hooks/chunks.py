"""Stores one of `wrangle`'s frames as a file of text cells, and reads it back as a table."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook import REJECT
from tallybook.adapters.formats.base import Batch, Table

FAULT = "was rejected by wrangle"  # the hook's own reason may quote a value, so only the reject shows it


def write_chunk(slices: Iterator[pa.Table], file: Path) -> None:
    """Write the slices as an Arrow stream, which unlike Parquet lets two columns share a name."""
    first = next(slices)
    with pa.ipc.new_stream(str(file), first.schema, options=pa.ipc.IpcWriteOptions(compression="zstd")) as writer:
        writer.write_table(first)
        for rest in slices:
            writer.write_table(rest)


class ChunkTable(Table):
    def __init__(self, file: Path, first_line: int) -> None:
        self._file, self._first_line = file, first_line
        with pa.OSFile(str(file)) as stream:
            names = pa.ipc.open_stream(stream).schema.names
        self._reasons_at = names.index(REJECT) if REJECT in names else None
        self.header = ["" if name == REJECT else name for name in names]

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        first = self._first_line
        with pa.OSFile(str(self._file)) as stream:
            for batch in pa.ipc.open_stream(stream):
                lines = np.arange(first, first + batch.num_rows)
                first += batch.num_rows
                yield from self._split_by_fault(batch, lines, positions) if batch.num_rows else ()

    def _split_by_fault(self, batch: pa.RecordBatch, lines: np.ndarray, positions: Sequence[int]) -> Iterable[Batch]:
        reasons = pa.nulls(len(lines), pa.string()) if self._reasons_at is None else batch.column(self._reasons_at)
        is_good = pc.is_in(reasons, pa.array([None, "", "false"]))
        for fault, chosen in (None, is_good), (FAULT, pc.invert(is_good)):
            if len(numbers := lines[chosen.to_numpy(zero_copy_only=False)]):
                rows = batch.filter(chosen)
                shown = [cells.fill_null("") for n, cells in enumerate(rows.columns) if n != self._reasons_at]
                texts = pc.binary_join_element_wise(*shown or [pa.repeat("", len(numbers))], ",")
                remarks = pc.binary_join_element_wise(": ", reasons.filter(chosen), "") if fault else None
                yield Batch(numbers, numbers, texts, {p: rows.column(p) for p in positions}, fault, remarks=remarks)
