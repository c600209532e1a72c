"""Streams rows into a table's Parquet files, and out of them."""

from collections.abc import Callable, Iterable, Iterator
from io import BytesIO

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.manifest import DataFile, DataFileContent, FileFormat
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import FileScanTask
from pyiceberg.typedef import Record

from tallybook.adapters.outputs.iceberg.columns import arrow_schema
from tallybook.adapters.outputs.iceberg.metrics import metrics_of
from tallybook.adapters.outputs.iceberg.table import OurTable, origin_of

ROW_GROUP_BYTES = 32 << 20  # in memory
FILE_BYTES = 64 << 20  # as stored. A file is held in memory until it is complete

Store = Callable[[bytes], str]  # stores a new data file, and returns its location


def write_files(batches: Iterable[pa.RecordBatch], schema: Schema, spec: PartitionSpec, store: Store) -> list[DataFile]:
    """Write rows to new files. The spec has no field, or one that is a boolean column which is never NULL."""
    columns = arrow_schema(schema)
    flag = schema.find_field(spec.fields[0].source_id).name if spec.fields else None
    partitions = [_Partition(schema, values, store) for values in ([(True,), (False,)] if flag else [()])]
    for batch in (batch.cast(columns) for batch in batches):
        if flag is None or batch[flag].true_count == len(batch):
            partitions[0].add(batch)
        else:
            partitions[0].add(batch.filter(batch[flag]))
            partitions[1].add(batch.filter(pc.invert(batch[flag])))
    return [file for partition in partitions for file in partition.finish()]


def read_file(table: OurTable, file: DataFile) -> Iterator[pa.RecordBatch]:
    """Yield the rows of a file of an intact table."""
    columns = arrow_schema(table.metadata.schema())
    if origin_of(file.file_path):
        stored = pq.ParquetFile(pa.BufferReader(table.io.new_input(file.file_path).read()))
        batches = stored.iter_batches()
    else:  # someone's compaction has written it, with names and a layout that only pyiceberg's own reader allows for
        from pyiceberg.expressions import AlwaysTrue
        from pyiceberg.io.pyarrow import ArrowScan

        scan = ArrowScan(table.metadata, table.io, table.metadata.schema(), AlwaysTrue())
        batches = scan.to_record_batches([FileScanTask(file)])
    yield from (batch.cast(columns) for batch in batches)


class _Partition:
    """The new files of one partition."""

    def __init__(self, schema: Schema, values: tuple[bool, ...], store: Store) -> None:
        self._schema, self._values, self._store = schema, values, store
        self._files: list[DataFile] = []
        self._waiting: list[pa.RecordBatch] = []
        self._buffer = BytesIO()
        self._writer: pq.ParquetWriter | None = None

    def add(self, batch: pa.RecordBatch) -> None:
        self._waiting += [batch] if len(batch) else []
        if sum(waiting.nbytes for waiting in self._waiting) >= ROW_GROUP_BYTES:
            self._write_row_group()
            if self._buffer.tell() >= FILE_BYTES:
                self._finish_file()

    def finish(self) -> list[DataFile]:
        self._write_row_group()
        self._finish_file()
        return self._files

    def _write_row_group(self) -> None:
        if not self._waiting:
            return
        self._writer = self._writer or pq.ParquetWriter(
            self._buffer,
            arrow_schema(self._schema),
            compression="zstd",
            store_decimal_as_integer=True,  # as Iceberg's specification has it
            store_schema=False,
        )
        self._writer.write_table(pa.Table.from_batches(self._waiting))
        self._waiting = []

    def _finish_file(self) -> None:
        if self._writer is None:
            return
        self._writer.close()
        data, self._buffer, self._writer = self._buffer.getvalue(), BytesIO(), None
        file = DataFile.from_args(
            content=DataFileContent.DATA,
            file_path=self._store(data),
            file_format=FileFormat.PARQUET,
            partition=Record(*self._values),
            file_size_in_bytes=len(data),
            **metrics_of(pq.read_metadata(pa.BufferReader(data)), self._schema),
        )
        self._files.append(file)
