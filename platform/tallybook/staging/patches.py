"""Avoids typing the rows of a large snapshot whose text the snapshot before it already had.

Under one config and one header, equal text is an equal row. So the earlier table, the base, keeps a 128-bit digest of
each row's text, and only rows that match none are split into cells and typed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow.parquet import ParquetFile

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays, sql
from tallybook.core.engine import Engine

MIN_BYTES = 4 << 20  # a smaller file is typed whole in less time than the extra queries take
MAX_PATCH = 0.25  # of the base's rows. A file that differs by more is staged whole.
MAX_CHAIN = 30  # patches on one whole table
MAX_DEAD_ROWS = 0.5  # of a table's rows: those that its chain stores, and has dropped since
DIGEST = "CAST(md5_number(_tb_text) AS UUID)"  # Parquet would store a 128-bit integer as a double
SAMPLE_ROWS = 1_000
TEXTS = pa.schema([("_tb_row", pa.int64()), ("_tb_text", pa.string())])


@dataclass(frozen=True)
class Overlap:
    """How a file's rows pair with those of a base."""

    engine: Engine
    base: StagedTable
    pairs: str  # a table of the file's _tb_row and the base's _tb_digest, either NULL if it has no partner
    rows: int  # counted by the reader
    paired: int
    gone: int  # the base's rows whose text the file lacks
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
                SELECT file._tb_row, base._tb_digest, CASE WHEN base._tb_digest IS NULL THEN _tb_text END AS _tb_text
                FROM {stream} AS file FULL JOIN {base.scan()} AS base ON {DIGEST} = base._tb_digest
            """)
        new, gone = engine.row(f"SELECT count(*) - count(_tb_digest), count(*) - count(_tb_row) FROM {pairs}")
        if max(new, gone) > most:
            return None
        unpaired, _ = engine.write(f"SELECT _tb_row, _tb_text FROM {pairs} WHERE _tb_digest IS NULL")
        paired = engine.count(pairs) - new - gone
        return cls(engine, base, pairs, rows, paired, gone, paired != base.summary.kept - gone, unpaired)

    def unpaired_batches(self, table: Table, positions: Sequence[int]) -> Iterator[Batch]:
        with ParquetFile(pa.OSFile(str(self.unpaired))) as file:
            for batch in file.iter_batches(batch_size=4_096):
                yield from table.read_again(arrays.numbers(batch["_tb_row"]), batch["_tb_text"], positions)

    def dropped(self, source: TableSpec, typed: str, sqn: int) -> str:
        """Return a query for the base's rows that do not carry over as they are.

        Those are the rows that are gone, and the contested ones: rows that the file still has, but whose key it has
        in another row too.
        """
        stored, key = self.base.stored_rows(), sql.names(source.key)
        digests = f"""
            SELECT _tb_digest FROM {self.pairs} WHERE _tb_row IS NULL
            UNION ALL SELECT base._tb_digest FROM {stored} AS base SEMI JOIN {typed} AS new USING ({key})
        """
        if self.has_copies:
            digests += f"UNION ALL SELECT _tb_digest FROM {self.pairs} GROUP BY ALL HAVING count(*) > 1"
        # The few rows are picked first, which is quicker than working out which of all the stored rows are live.
        picked = f"(FROM {stored} AS base SEMI JOIN ({digests}) AS listed USING (_tb_digest))"
        return f"SELECT * REPLACE (CAST({sqn} AS BIGINT) AS delivery_sqn) FROM {self.base.live(picked)}"

    def contested(self, dropped: str) -> str:
        """Return a query for the dropped rows that the file still has, as if they had been typed from it."""
        return f"""
            SELECT dropped.* REPLACE (pair._tb_row AS _tb_row)
            FROM {self.pairs} AS pair JOIN {dropped} AS dropped ON dropped._tb_digest = pair._tb_digest
            WHERE pair._tb_row IS NOT NULL
        """


def has_outgrown(table: StagedTable) -> bool:
    """Return whether a table's chain of patches has become so slow to read that it is better stored whole."""
    _, *patches = map(table.summary_of, table.chain())
    dead_rows = sum(patch.dropped or 0 for patch in patches)
    return len(patches) >= MAX_CHAIN or dead_rows > table.summary.kept * MAX_DEAD_ROWS


def _starts_alike(engine: Engine, table: Table, base: StagedTable) -> bool:
    """Return whether the base has any of the file's first rows. If not, pairing would be a wasted pass."""
    first = next((batch for batch in table.batches([]) if not batch.fault), None)
    if first is None:
        return False
    texts = first.texts.slice(0, SAMPLE_ROWS)
    schema = pa.schema([TEXTS.field("_tb_text")])
    with engine.stream(schema, [pa.RecordBatch.from_arrays([texts], schema=schema)]) as sample:
        known = engine.count(f"{base.stored_rows()} WHERE _tb_digest IN (SELECT {DIGEST} FROM {sample})")
    return known > 0
