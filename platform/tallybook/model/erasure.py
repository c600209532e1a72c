"""What the lake records about a source's erasures. The records hold keyed hashes of erased values, never the values.

A line is "doubtful" if it contains an erased key's text where that may not be the key. A "settlement" is a person's
answer about such lines: erase them, or keep them.
"""

import hashlib
import secrets
from collections.abc import Collection
from datetime import datetime
from typing import Literal

from pydantic import Field

from tallybook.core import sql
from tallybook.model.key_place import KeyPlace
from tallybook.model.manifest import Manifest, Record

Settlement = Literal["erase", "keep"]  # what a person has said to do with lines that only may be the erased rows
Treatment = Literal["list", Settlement]


class Erasure(Record):
    """One request to erase rows, which is also its audit record."""

    number: int
    columns: tuple[str, ...]  # the key's, or those of --where; empty in a record that is only a settlement
    types: dict[str, str]  # the columns' types and letter case, on which the hashed texts depend
    hashes: list[str]  # one for each erased combination of values; lifting the erasure removes them
    by: str
    at: datetime
    reason: str | None
    values: int
    rows: int | None = None  # rows and deliveries erased from the lake; None until all files are rewritten
    deliveries: int | None = None
    place: KeyPlace | None = None  # None in lake format 2; the next run then takes it from the config
    confirmed_at: datetime | None = None  # when `rebuild --confirm` last changed `place`
    settlement: Settlement | None = None
    settles_through: int = 0  # the settlement covers the deliveries up to this delivery_sqn
    lifted_by: str | None = None
    lifted_at: datetime | None = None
    base_secret: str | None = Field(default=None, repr=False)  # set in a copy of another environment's erasure

    @property
    def state(self) -> str:
        if self.lifted_at or self.rows is None:
            return "lifted" if self.lifted_at else "unfinished"
        return "in force" if self.columns else "settled"

    def treatment_of(self, manifest: Manifest) -> Treatment | None:
        """Return what this record says to do with a file's doubtful lines, or None if it does not cover the file."""
        # An erasure that was copied from the base environment goes by the files' delivery_sqn in that environment.
        sqn = (manifest.inherited and manifest.inherited.sqn) if self.base_secret else manifest.sqn
        if not (sqn and sqn <= self.settles_through):
            return None
        # Lines are erased once, as the person saw them listed, and not again under a later config.
        is_carried_out = self.rows is not None or self.base_secret
        return "list" if self.settlement == "erase" and is_carried_out else self.settlement


class Erasures(Record):
    """All of a source's erasures, and the secret key of their hashes."""

    secret: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    records: list[Erasure] = Field(default_factory=list)

    @property
    def in_force(self) -> list[Erasure]:
        return [erasure for erasure in self.records if not erasure.lifted_at]

    def keyed_hash(self, texts: list[str], secret: str | None = None) -> str:
        """Return SQL for the hash of one combination of values, given SQL for the text of each."""
        return f"sha256({sql.literal(secret or self.secret)} || CAST(to_json([{', '.join(texts)}]) AS VARCHAR))"

    def matches(self, erasure: Erasure, hashes: Collection[str], texts: list[str]) -> str:
        """Return the SQL condition that the texts of an erasure's columns have one of these hashes."""
        return f"({sql.among(self.keyed_hash(texts, erasure.base_secret), sorted(hashes))})"

    @property
    def scope_secret(self) -> str:
        """The secret key with which the scope values of erased rows are hashed."""
        return hashlib.sha256(f"scope {self.secret}".encode()).hexdigest()

    def treatments(self, erasure: Erasure, manifest: Manifest) -> dict[Treatment, set[str]]:
        """Group an erasure's hashes by what to do with a file's doubtful lines. The latest settlement wins."""
        unsettled, found = set(erasure.hashes), dict[Treatment, set[str]]()
        for later in reversed(self.in_force):
            if later.number >= erasure.number and (treatment := later.treatment_of(manifest)):
                settled = unsettled & set(later.hashes) if later.columns else unsettled
                if settled:
                    found.setdefault(treatment, set()).update(settled)
                    unsettled = unsettled - settled
        if unsettled:
            found.setdefault("list", set()).update(unsettled)
        return found
