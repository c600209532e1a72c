"""Avoids typing the rows of a large snapshot whose text an earlier snapshot already had.

Under one config and one header, equal text is an equal row. So the earlier table, the base, keeps a 128-bit digest of
each row's text, and only rows that match none are split into cells and typed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays, sql
from tallybook.core.engine import Engine
from tallybook.formats.base import Batch, Table
from tallybook.lake.staged import StagedTable

MIN_BYTES = 4 << 20  # a smaller file is typed whole in less time than the extra queries take
MAX_PATCH = 0.25  # of the base's rows. A file that differs by more is staged whole, as the next base.
DIGEST = "CAST(md5_number(_tb_text) AS UUID)"  # Parquet would store a 128-bit integer as a double
SAMPLE_ROWS = 1_000
TEXTS = pa.schema([("_tb_row", pa.int64()), ("_tb_text", pa.string())])


@dataclass(frozen=True)
class Overlap:
    """How a file's rows pair with those of a base."""

    engine: Engine
    base: str
    pairs: str  # a table of _tb_row and _tb_base_row, either NULL if it has no partner
    rows: int  # counted by the reader
    paired: int
    has_copies: bool  # whether some text of the base is in the file twice
    unpaired: Path  # the numbers and texts of the rows that have to be typed

    @classmethod
    def find(cls, engine: Engine, table: Table, base: StagedTable) -> "Overlap | None":
        """Pair the file's rows with the base's. Return None if too few match for a patch to save work."""
        most, rows = base.summary.kept * MAX_PATCH, 0

        def texts() -> Iterator[pa.RecordBatch]:
            nonlocal rows
            for batch in table.batches([]):
                rows += len(batch.rows)
                yield pa.RecordBatch.from_arrays([arrays.integers(batch.rows), batch.texts], schema=TEXTS)

        if not _starts_alike(engine, table, base):
            return None
        with engine.stream(TEXTS, texts()) as stream, engine.joining_as_written():
            pairs = engine.table(f"""
                SELECT file._tb_row, base._tb_row AS _tb_base_row,
                       CASE WHEN base._tb_row IS NULL THEN _tb_text END AS _tb_text
                FROM {stream} AS file FULL JOIN {base.scan()} AS base ON {DIGEST} = base._tb_digest
            """)
        new, gone = engine.row(f"SELECT count(*) - count(_tb_base_row), count(*) - count(_tb_row) FROM {pairs}")
        if max(new, gone) > most:
            return None
        unpaired, _ = engine.write(f"SELECT _tb_row, _tb_text FROM {pairs} WHERE _tb_base_row IS NULL")
        paired = engine.count(pairs) - new - gone
        return cls(engine, base.scan(), pairs, rows, paired, paired != base.summary.kept - gone, unpaired)

    def unpaired_batches(self, table: Table, positions: Sequence[int]) -> Iterator[Batch]:
        with ParquetFile(pa.OSFile(str(self.unpaired))) as file:
            for batch in file.iter_batches(batch_size=16_384):
                yield from table.read_again(arrays.numbers(batch["_tb_row"]), batch["_tb_text"], positions)

    def contested(self, source: TableSpec, typed: str) -> str | None:
        """Return a table of the paired rows that share a key with another row, or None. They must be deduplicated."""
        shared = f"SELECT _tb_row FROM {self.base} AS base SEMI JOIN {typed} AS new USING ({sql.names(source.key)})"
        if self.has_copies:
            paired = f"SELECT _tb_base_row FROM {self.pairs} WHERE _tb_base_row IS NOT NULL"
            shared += f" UNION {paired} GROUP BY ALL HAVING count(*) > 1"
        carried = self.engine.table(f"({shared}) EXCEPT {self.dropped(None)}")
        if not self.engine.count(carried):
            return None
        return self.engine.table(
            f"SELECT _tb_row, _tb_base_row FROM {self.pairs} WHERE _tb_base_row IN (FROM {carried})"
        )

    def rows_of(self, pairs: str, sqn: int) -> str:
        """Return a query for the base's typed rows, as if they had been typed from this file."""
        return f"""
            SELECT base.* REPLACE (pair._tb_row AS _tb_row, CAST({sqn} AS BIGINT) AS delivery_sqn)
            FROM {self.base} AS base JOIN {pairs} AS pair ON base._tb_row = pair._tb_base_row
        """

    def dropped(self, contested: str | None) -> str:
        """Return a query for the numbers of the base's rows that do not carry over unchanged."""
        gone = f"SELECT _tb_base_row AS _tb_row FROM {self.pairs} WHERE _tb_row IS NULL"
        return f"{gone} UNION SELECT _tb_base_row FROM {contested}" if contested else gone


def _starts_alike(engine: Engine, table: Table, base: StagedTable) -> bool:
    """Return whether the base has any of the file's first rows. If not, pairing would be a wasted pass."""
    first = next((batch for batch in table.batches([]) if not batch.fault), None)
    if first is None:
        return False
    texts = first.texts.slice(0, SAMPLE_ROWS)
    schema = pa.schema([TEXTS.field("_tb_text")])
    with engine.stream(schema, [pa.RecordBatch.from_arrays([texts], schema=schema)]) as sample:
        known = engine.count(f"{base.scan()} WHERE _tb_digest IN (SELECT {DIGEST} FROM {sample})")
    return known > 0
