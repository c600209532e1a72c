"""Compares a staged table with the live rows before it, a bucket of keys at a time."""

from dataclasses import dataclass
from typing import Literal

from tallybook.adapters.lake.staged_files import Piece
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.history import compare
from tallybook.load.spark.cluster import Cluster
from tallybook.load.spark.distributed_staging import MAX_BUCKETS
from tallybook.load.spark.tasks import Share, Task, key_hash
from tallybook.model.kinds import kind_of

BUCKET_ROWS = 500_000
Side = Literal["new", "live", "protected_keys"]


@dataclass(frozen=True)
class Input:
    """What one task reads of one side."""

    side: Side
    rows: Piece


@dataclass(frozen=True)
class Comparing:
    source: TableSpec

    def run(self, cluster: Cluster, inputs: list[Input], rows: int) -> tuple[list[Piece], int]:
        """Return the files of changes, and the number of new rows seen. `rows` estimates the larger side's size."""
        _, compared = cluster.shuffle(self._read, inputs, self._compare, min(rows // BUCKET_ROWS + 1, MAX_BUCKETS))
        return [piece for piece, _ in compared], sum(seen for _, seen in compared)

    def _read(self, task: Task, given: Input) -> tuple[None, Share]:
        """Read one input for the shuffle. All sides share one schema, with NULL in the columns that one lacks."""
        source, rows = self.source, task.scan(given.rows)
        by_side = {"new": list(source.columns), "live": [*source.key, *source.tracked], "protected_keys": source.key}
        needed = by_side[given.side]
        columns = [
            f"CAST({sql.name(name) if name in needed else 'NULL'} AS {column.sql_type.replace('JSON', 'VARCHAR')}) "
            f"AS {sql.name(name)}"
            for name, column in source.columns.items()
        ]
        deletes = "_tb_deletes" if given.side == "new" else "FALSE AS _tb_deletes"
        query = f"SELECT {', '.join(columns)}, {deletes}, {sql.literal(given.side)} AS _tb_side FROM {rows}"
        return None, Share(f"({query})", key_hash(source))

    def _compare(self, task: Task, number: int, rows: str) -> tuple[Piece, int]:
        table = task.engine.table(f"FROM {rows}")
        new, live, protected_keys = (
            f"(FROM {table} WHERE _tb_side = {sql.literal(s)})" for s in ("new", "live", "protected_keys")
        )
        live = f"(SELECT * EXCLUDE (_tb_deletes) FROM {live})"
        if kind_of(self.source).is_delta:
            changes = compare.delta(self.source, new, live)
        else:
            changes = compare.snapshot(self.source, new, live, protected_keys)
        return task.put_temporary(changes), task.engine.count(new)
