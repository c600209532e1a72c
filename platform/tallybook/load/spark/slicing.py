"""Divides a raw file into slices that tasks can read independently, with correct line and row numbers."""

from codecs import BOM_UTF8
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import accumulate, pairwise
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.archives import seems_packed
from tallybook.adapters.formats.base import MAX_RECORD_BYTES, Table
from tallybook.adapters.formats.csv.dialect import Dialect
from tallybook.adapters.formats.csv.reader import header_of
from tallybook.adapters.formats.csv.records import breaks_in_quotes
from tallybook.adapters.formats.csv.sniffing import Header
from tallybook.adapters.formats.detection import format_of
from tallybook.adapters.formats.folders import folder_values
from tallybook.adapters.formats.json.reader import JsonLinesTable, JsonTable
from tallybook.adapters.formats.slices import ByteRange, CsvSlice, JsonLinesSlice, Outline, ParquetSlice, TextSlice
from tallybook.adapters.formats.text import TextFile, line_ends
from tallybook.config.table_spec import TableSpec
from tallybook.core.signatures import head_of
from tallybook.load.spark.cluster import Cluster
from tallybook.load.spark.raw import open_raw
from tallybook.load.spark.tasks import Task

SLICE_BYTES = 64 << 20
UNQUOTED = Dialect(",", quoted=False)


@dataclass(frozen=True)
class Slice:
    open: Callable[[Task], Table]
    first_row: int = 0  # none of its rows has a lower number, and none of an earlier slice's is as high


@dataclass(frozen=True)
class _QuoteScan:
    """A span of lines, read without knowing whether it starts within a quoted field."""

    lines: int
    ends_in_quotes: dict[bool, bool]  # keyed by whether the span starts within quotes
    overhang: tuple[int, int] | None  # the bytes and lines up to the end of an open record; None if it never ends


class Slicer:
    """Slices the file at `key`. Of `raw`, the driver's copy, it reads only the head and one line at each cut."""

    def __init__(self, cluster: Cluster, source: TableSpec, raw: Path, key: str) -> None:
        self._cluster, self._source, self._raw, self._key = cluster, source, raw, key
        self._size = raw.stat().st_size

    def slices(self) -> list[Slice]:
        """Return the file's slices. A file that cannot be split is one slice."""
        return self._split() or [Slice(partial(_whole, self._source, self._key))]

    def _split(self) -> list[Slice]:
        if self._size < 2 * SLICE_BYTES or seems_packed(self._raw) or folder_values(self._source):
            return []
        kind = format_of(self._raw, self._source.format)
        if kind == "parquet":
            return self._parquet()
        file = TextFile(self._raw, self._source.format.encoding)
        if file.encoding not in ("utf-8", "utf-8-sig"):
            return []
        start = len(BOM_UTF8) if head_of(self._raw).startswith(BOM_UTF8) else 0
        if kind in ("csv", "tsv"):
            return self._csv(header_of(file, self._source), start)
        reader = {"json": JsonTable, "jsonl": JsonLinesTable}.get(kind)
        if not reader or self._source.explode:  # only the whole file shows whether it has the list
            return []
        return self._json_lines(start) if reader.is_in_lines(file, self._source) else []

    def _csv(self, header: Header, start: int) -> list[Slice]:
        if header.dialect.escape or header.dialect.comment:
            return []  # counting quotes does not tell where such a file's records end
        body = ByteRange(start + header.size, self._size, header.lines + 1)
        return [
            Slice(partial(_csv, self._source, self._key, header, body, span), span.first_line)
            for span in self._spans(body, header.dialect)
        ]

    def _json_lines(self, start: int) -> list[Slice]:
        if not (spans := self._spans(ByteRange(start, self._size), UNQUOTED)):
            return []
        outlines = self._cluster.map(partial(_outline, self._source, self._key), spans)
        whole, firsts = Outline.joined(outlines), accumulate((outline.records for outline in outlines), initial=1)
        return [
            Slice(partial(_json_lines, self._source, self._key, whole, span, first), first)
            for span, first in zip(spans, firsts, strict=False)
        ]

    def _parquet(self) -> list[Slice]:
        groups: list[int] = []
        slices, size, first, rows = [], 0, 1, 0
        with suppress(pa.ArrowException, OSError), ParquetFile(self._raw) as file:  # the reader says what is wrong
            for number in range(file.num_row_groups):
                group = file.metadata.row_group(number)
                groups, size, rows = [*groups, number], size + group.total_byte_size, rows + group.num_rows
                if size >= SLICE_BYTES or number == file.num_row_groups - 1:
                    slices.append(Slice(partial(_parquet, self._source, self._key, groups, first), first))
                    groups, size, first, rows = [], 0, first + rows, 0
        return slices

    def _spans(self, body: ByteRange, dialect: Dialect) -> list[ByteRange]:
        """Cut the body at line ends, then move each cut that is within quotes to the end of its record."""
        rough = [ByteRange(start, end) for start, end in pairwise([body.start, *self._cuts(body), body.end])]
        if len(rough) == 1:
            return []
        starts, line, in_quotes = {}, body.first_line, False
        for span, scan in zip(rough, self._cluster.map(partial(_scan_quotes, self._key, dialect), rough), strict=True):
            if overhang := scan.overhang if in_quotes else (0, 0):
                starts[span.start + overhang[0]] = line + overhang[1]
            line, in_quotes = line + scan.lines, scan.ends_in_quotes[in_quotes]
        bounds = [*(start for start in starts if start < body.end), body.end]
        return [replace(body, start=start, end=end, first_line=starts[start]) for start, end in pairwise(bounds)]

    def _cuts(self, body: ByteRange) -> Iterator[int]:
        """Yield the offsets to cut at. The last slice is never short, so it holds the whole of any footer."""
        with self._raw.open("rb") as file:
            file.seek(body.start)
            while file.seek(SLICE_BYTES, 1) < body.end - SLICE_BYTES:
                if file.readline(MAX_RECORD_BYTES).endswith(b"\n") and file.tell() < body.end:
                    yield file.tell()


def _scan_quotes(key: str, dialect: Dialect, task: Task, span: ByteRange) -> _QuoteScan:
    size, lines, overhang = 0, 0, None
    states = {False: False, True: dialect.quoted}
    for block in TextSlice(partial(open_raw, task, key), span).blocks():
        covered = {state: breaks_in_quotes(block, dialect, starts_in_quotes=state) for state in set(states.values())}
        if overhang is None and len(closing := np.flatnonzero(~covered[states[True]])):
            end = line_ends(np.frombuffer(block, np.uint8))[closing[0]] + 1
            overhang = size + int(end), lines + int(closing[0]) + 1
        size, lines = size + len(block), lines + len(covered[states[True]])
        states = {start: bool(covered[state][-1]) for start, state in states.items()}
    return _QuoteScan(lines, states, overhang)


def _outline(source: TableSpec, key: str, task: Task, span: ByteRange) -> Outline:
    with closing(_json_lines(source, key, Outline(), span, 1, task)) as table:
        return table.outline()


def _whole(source: TableSpec, key: str, task: Task) -> Table:
    return open_table(task.lake.store.local(key), source, task.engine)


def _csv(source: TableSpec, key: str, header: Header, body: ByteRange, span: ByteRange, task: Task) -> Table:
    return CsvSlice(partial(open_raw, task, key), source, header, span, body)


def _json_lines(
    source: TableSpec, key: str, whole: Outline, span: ByteRange, first_row: int, task: Task
) -> JsonLinesSlice:
    return JsonLinesSlice(partial(open_raw, task, key), source, task.engine, span, whole, first_row)


def _parquet(source: TableSpec, key: str, groups: list[int], first_row: int, task: Task) -> Table:
    return ParquetSlice(partial(open_raw, task, key), source, task.engine, groups, first_row)
