"""Reads staged tables as the lake stores them.

Most are one Parquet file, `rows`. A large snapshot that is much like an earlier one is stored as a
patch on that one, its base: the rows that it `added`, and the numbers of the base's that it `dropped`.
A base is always whole, so a patch takes three files to read. A table that a cluster staged has its
`rows` in several pieces, and is neither a patch nor a base.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.lake.layout import Part, SourceLake
from tallybook.model.manifest import Manifest, Staged


@dataclass(frozen=True)
class StagedTable:
    """One delivery's staged table. Its methods return rows as FROM items for the engine."""

    sqn: int
    summary: Staged
    locate: Callable[[int, Part], list[Path]]

    @classmethod
    def stored(cls, lake: SourceLake, fingerprint: str, manifest_of: Callable[[int], Manifest], sqn: int) -> Self:
        """Return the table as the lake stores it. Reading a lost file raises StagedLostError."""
        summary = manifest_of(sqn).staged[fingerprint]
        return cls(sqn, summary, lambda owner, part: lake.staged_files(fingerprint, manifest_of(owner), part))

    def scan(self, part: Part = "rows") -> str:
        if part == "rows" and self.summary.base:
            return patched(self._base(), self.scan("dropped"), self.scan("added"), self.sqn)
        return sql.parquet(*self.locate(self.sqn, part))

    def count(self, engine: Engine) -> int:
        """Count the rows from the Parquet footers, independently of the manifest."""
        if not self.summary.base:
            return engine.count(self.scan())
        return engine.count(self._base()) - engine.count(self.scan("dropped")) + engine.count(self.scan("added"))

    def without_rows_of(self, other: "StagedTable") -> str:
        """Return this table's rows, leaving out those that it shares with `other` through a common base."""
        if (self.summary.base or self.sqn) != (other.summary.base or other.sqn):
            return self.scan()
        parts = [f"FROM {self.scan('added')}"] if self.summary.base else []
        if other.summary.base:
            numbers = f"FROM {other.scan('dropped')}" + (f" EXCEPT FROM {self.scan('dropped')}" if parts else "")
            parts.append(f"SELECT * FROM {self._base()} AS base SEMI JOIN ({numbers}) AS gone USING (_tb_row)")
        return f"({' UNION ALL '.join(parts)})"

    def _base(self) -> str:
        return sql.parquet(*self.locate(self.summary.base or self.sqn, "rows"))


def patched(base: str, dropped: str, added: str, sqn: int) -> str:
    return f"""(
        SELECT * REPLACE (CAST({sqn} AS BIGINT) AS delivery_sqn)
        FROM {base} AS base ANTI JOIN {dropped} AS dropped USING (_tb_row)
        UNION ALL FROM {added}
    )"""


def scan_all(tables: list[StagedTable]) -> str:
    """Return a FROM item for the rows of several deliveries. All that are not patches are read in one scan."""
    whole = [file for table in tables if not table.summary.base for file in table.locate(table.sqn, "rows")]
    patches = [f"FROM {table.scan()}" for table in tables if table.summary.base]
    files = f"FROM read_parquet({sql.files(*whole)}, hive_partitioning = false, union_by_name = true)"
    return f"({' UNION ALL BY NAME '.join([files, *patches] if whole else patches)})"
