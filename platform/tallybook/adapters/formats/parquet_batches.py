"""Reads a Parquet file in batches of a bounded size in bytes.

Arrow reads a given number of rows at a time, however large they are, and with a dictionary a few bytes can stand for a
long value in every row. So a safe number of rows is worked out for each row group, from its metadata and its
dictionaries.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types
from pyarrow.parquet import ParquetFile

from tallybook.adapters.formats.expansion import Allowance, past_the_limit
from tallybook.core import arrays
from tallybook.core.arrays import Numbers

BATCH_BYTES = 8 << 20
MAX_ROW_BYTES = 128 << 20  # more than a row of text may take, since one shape can be a whole coastline
VALUE_BYTES = 8  # what a value is taken to need in memory, besides its text
PREFIXED_ROWS = 256  # DELTA_BYTE_ARRAY repeats the start of the value before, and nothing states how long that is


class BoundedReader:
    """Reads some columns of some row groups. The constructor fails if the metadata shows the file to be too large."""

    def __init__(
        self,
        raw: pa.NativeFile,
        file: ParquetFile,
        groups: Sequence[int] | None,
        columns: list[str],
        allowance: Allowance,
        most_rows: int,
    ) -> None:
        self._raw, self._file, self._most_rows = raw, file, most_rows
        self._leaves = [leaf for leaf, path in enumerate(file.reader.column_paths) if path[0] in columns]
        groups = range(file.num_row_groups) if groups is None else groups
        chunks = [[file.metadata.row_group(group).column(leaf) for leaf in self._leaves] for group in groups]
        heights = [file.metadata.row_group(group).num_rows for group in groups]
        items = sum(chunk.num_values - rows for rows, own in zip(heights, chunks, strict=True) for chunk in own)
        allowance.require_rows(sum(heights))
        allowance.require_rows(items, "items in lists")
        allowance.require_text(sum(chunk.total_uncompressed_size for own in chunks for chunk in own), sum(heights))
        self._steps = {group: self._step(group) for group in groups}

    def pieces(self, file: ParquetFile, columns: list[str]) -> Iterator[pa.RecordBatch]:
        """Yield the rows in pieces that fit in memory. Each call cuts them at the same places."""
        for step, groups in groupby(self._steps, self._steps.get):
            yield from file.iter_batches(step, list(groups), columns)

    def _step(self, group: int) -> int:
        """Return how many of a row group's rows can safely be read at once."""
        about = self._file.metadata.row_group(group)
        if not about.num_rows:
            return self._most_rows
        width = sum(self._row_width(group, leaf) for leaf in self._leaves)
        is_prefixed = any("DELTA_BYTE_ARRAY" in about.column(leaf).encodings for leaf in self._leaves)
        most = min(self._most_rows, PREFIXED_ROWS) if is_prefixed else self._most_rows
        return max(1, min(most, 2 * BATCH_BYTES // max(width, 1)))

    def _row_width(self, group: int, leaf: int) -> int:
        """Estimate the bytes of one row of a column: its share of the pages, plus its longest dictionary value."""
        about, column = self._file.metadata.row_group(group), self._file.schema.column(leaf)
        chunk, rows = about.column(leaf), about.num_rows
        stored: int = chunk.total_uncompressed_size
        fixed = column.length if column.physical_type == "FIXED_LEN_BYTE_ARRAY" else VALUE_BYTES
        share: int = (stored + fixed * chunk.num_values) // rows
        _require_small_row(share)
        if column.physical_type != "BYTE_ARRAY" or not any("DICTIONARY" in name for name in chunk.encodings):
            return share
        if stored * chunk.num_values <= BATCH_BYTES // len(self._leaves):
            return share  # it is small even if each value is as long as all the pages together
        first = next(self._with_dictionaries.reader.iter_batches(1, [group], [leaf]), None)
        longest = _longest_entry(first.column(0)) if first else 0
        if not column.max_repetition_level:
            return share + longest
        if longest * chunk.num_values <= BATCH_BYTES:
            return share
        # One list may refer to the longest entry any number of times, so the rows have to be measured.
        batches = self._with_dictionaries.reader.iter_batches(self._most_rows, [group], [leaf])
        return share + max(int(row_bytes(batch).max(initial=0)) for batch in batches)

    @cached_property
    def _with_dictionaries(self) -> ParquetFile:
        """The file, opened so that text is read as references to a dictionary, and not written out."""
        return ParquetFile(
            self._raw,
            metadata=self._file.metadata,
            read_dictionary=self._leaves,
            buffer_size=1 << 20,
            pre_buffer=False,
            arrow_extensions_enabled=False,
        )


def gathered(pieces: Iterable[Sequence[pa.RecordBatch]], most_rows: int) -> Iterator[list[pa.RecordBatch]]:
    """Join small pieces into batches, since each batch has a fixed cost.

    A piece is a list of record batches for the same rows, as `ParquetTable._read` makes for INT96 columns.
    """
    waiting: list[Sequence[pa.RecordBatch]] = []
    rows = size = 0

    def joined() -> list[pa.RecordBatch]:
        return [pa.concat_batches(own) if len(own) > 1 else own[0] for own in zip(*waiting, strict=True)]

    for piece in pieces:
        own_size = piece[0].get_total_buffer_size()
        if waiting and (rows + len(piece[0]) > most_rows or size + own_size > BATCH_BYTES):
            yield joined()
            waiting, rows, size = [], 0, 0
        waiting.append(piece)
        rows, size = rows + len(piece[0]), size + own_size
    if waiting:
        yield joined()


def spans(sizes: Numbers) -> Iterator[slice]:
    """Cut rows of these sizes into runs of about `BATCH_BYTES`."""
    starts = np.flatnonzero(np.diff(np.cumsum(sizes) // BATCH_BYTES, prepend=-1))
    return (slice(start, end) for start, end in pairwise([*starts.tolist(), len(sizes)]))


def row_bytes(batch: pa.RecordBatch) -> Numbers:
    """Return about how many bytes each row takes as text. Fail the file if a row is too large."""
    sizes: Numbers = sum(map(value_bytes, batch.columns), np.zeros(len(batch), np.int64))
    _require_small_row(int(sizes.max(initial=0)))
    return sizes


def value_bytes(values: pa.Array) -> Numbers:
    """Return about how many bytes each value takes as text, without converting it."""
    values = getattr(values, "storage", values)
    kind, sizes = values.type, np.ones(len(values), np.int64)
    if types.is_dictionary(kind):
        return _numbers(arrays.integers(value_bytes(values.dictionary)).take(values.indices))
    if types.is_struct(kind):  # JSON repeats the fields' names in each value
        return sum((len(f.name) + value_bytes(own) for f, own in zip(kind, values.flatten(), strict=True)), sizes)
    if types.is_map(kind):
        return value_bytes(values.cast(pa.list_(pa.struct([kind.key_field, kind.item_field]))))
    if types.is_nested(kind):
        ends = np.concatenate(([0], np.cumsum(_numbers(pc.list_value_length(values)))))
        return sizes + np.diff(np.concatenate(([0], np.cumsum(value_bytes(values.flatten()))))[ends])
    if types.is_string_view(kind) or types.is_binary_view(kind):
        values = values.cast(pa.large_binary())
    if "string" in str(kind) or "binary" in str(kind):
        return sizes + _numbers(pc.binary_length(values))
    return sizes * VALUE_BYTES


def _longest_entry(values: pa.Array) -> int:
    """Return the length of the longest entry in the dictionary of a column that has one leaf."""
    values = getattr(values, "storage", values)
    if types.is_dictionary(values.type):
        return int(value_bytes(values.dictionary).max(initial=0))
    if types.is_nested(values.type):
        return _longest_entry(values.field(0) if types.is_struct(values.type) else values.values)
    return int(value_bytes(values).max(initial=0))


def _numbers(values: pa.Array) -> Numbers:
    """Return whole numbers for NumPy, with 0 for NULL."""
    zeros = np.zeros(len(values), np.int64)
    return arrays.numbers(pc.coalesce(values.cast(pa.int64()), arrays.integers(zeros))) if len(values) else zeros


def _require_small_row(size: int) -> None:
    if size > MAX_ROW_BYTES:
        raise past_the_limit(f"{MAX_ROW_BYTES >> 20} MB for one row")
