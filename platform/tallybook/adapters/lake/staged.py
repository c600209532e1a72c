"""Reads staged tables as the lake stores them.

Most are one Parquet file, `rows`. A large snapshot that is much like the one before is stored as a patch on that one,
its base: the rows that it `added`, and the base's rows that it `dropped`. A base may be a patch too, so a table is a
whole one with a chain of patches on it. Rows are told apart by `_tb_digest`, the digest of their text, so a patch
stays right however its base is stored. A table that a cluster staged has its `rows` in several pieces, and no digests.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.manifest import Manifest, Staged


@dataclass(frozen=True)
class StagedTable:
    """One delivery's staged table. Its methods return rows as FROM items for the engine."""

    sqn: int
    summary_of: Callable[[int], Staged]  # by delivery number
    locate: Callable[[int, Part], list[Path]]

    @classmethod
    def stored(cls, lake: SourceLake, fingerprint: str, manifest_of: Callable[[int], Manifest], sqn: int) -> Self:
        """Return the table as the lake stores it. Reading a lost file raises StagedLostError."""
        return cls(
            sqn,
            lambda owner: manifest_of(owner).staged[fingerprint],
            lambda owner, part: lake.staged.local(fingerprint, manifest_of(owner), part),
        )

    @property
    def summary(self) -> Staged:
        return self.summary_of(self.sqn)

    @property
    def is_whole(self) -> bool:
        """Whether the files of the part `rows` hold the table, so that it can be read without `scan`."""
        return not self.summary.base

    def chain(self) -> list[int]:
        """Return the deliveries whose files make up this table: the whole one, and then each patch in turn."""
        chain = [self.sqn]
        while base := self.summary_of(chain[-1]).base:
            chain.append(base)
        return chain[::-1]

    def scan(self, part: Part = "rows") -> str:
        if part != "rows" or self.is_whole:
            return sql.parquet(*self.locate(self.sqn, part))
        rows = self.live(self.stored_rows())
        return f"(SELECT * REPLACE (CAST({self.sqn} AS BIGINT) AS delivery_sqn) FROM {rows})"

    def stored_rows(self) -> str:
        """Return every row in the chain's files, with those that a patch has dropped since."""
        whole, *patches = self.chain()
        added = f"UNION ALL FROM {self._files(patches, 'added')}" if patches else ""
        return f"(FROM {self._files([whole], 'rows')} {added})"

    def live(self, stored_rows: str) -> str:
        """Return those of some `stored_rows` that the table has. A dropped row has the number of its patch."""
        if not (patches := self.chain()[1:]):
            return stored_rows
        return f"""(
            FROM {stored_rows} AS stored ANTI JOIN {self._files(patches, "dropped")} AS dropped
                ON dropped._tb_digest = stored._tb_digest AND dropped.delivery_sqn > stored.delivery_sqn
        )"""

    def count(self, engine: Engine) -> int:
        """Count the rows from the Parquet footers, independently of the manifest."""
        whole, *patches = self.chain()
        rows = engine.count(self._files([whole], "rows"))
        if patches:
            rows += engine.count(self._files(patches, "added")) - engine.count(self._files(patches, "dropped"))
        return rows

    def apart_from(self, other: "StagedTable") -> tuple[str, str]:
        """Return this table's rows and the other's, both without the rows that their patches show to be shared."""
        ours, theirs = self.chain(), other.chain()
        if ours[0] != theirs[0]:
            return self.scan(), other.scan()
        # To get from their table to ours, the patches that only theirs has are undone, and those of ours are applied.
        applied, undone = sorted({*ours} - {*theirs}), sorted({*theirs} - {*ours})
        gained = [self._files(applied, "added")] if applied else []
        lost = [self._files(applied, "dropped")] if applied else []
        if undone:
            gained.append(self._files(undone, "dropped"))
            lost.append(self._files(undone, "added"))
        if len(applied) + len(undone) == 1:
            return gained[0], lost[0]
        return _net(gained, lost), _net(lost, gained)

    def _files(self, sqns: Iterable[int], part: Part) -> str:
        return sql.parquet(*(file for sqn in sqns for file in self.locate(sqn, part)))


def _net(gained: list[str], lost: list[str]) -> str:
    """Return the rows that are gained more often than they are lost."""
    signed = [f"SELECT *, {sign} AS _tb_sign FROM {rows}" for sign, side in ((1, gained), (-1, lost)) for rows in side]
    return f"""(
        SELECT * EXCLUDE (_tb_sign) FROM ({" UNION ALL ".join(signed)})
        QUALIFY sum(_tb_sign) OVER (PARTITION BY _tb_digest) > 0 AND row_number() OVER (PARTITION BY _tb_digest) = 1
    )"""


def scan_all(tables: list[StagedTable]) -> str:
    """Return a FROM item for the rows of several deliveries. All that are not patches are read in one scan."""
    whole = [file for table in tables if table.is_whole for file in table.locate(table.sqn, "rows")]
    patches = [f"FROM {table.scan()}" for table in tables if not table.is_whole]
    files = f"FROM read_parquet({sql.files(*whole)}, hive_partitioning = false, union_by_name = true)"
    return f"({' UNION ALL BY NAME '.join([files, *patches] if whole else patches)})"
