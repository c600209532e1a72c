"""What the lake records about a source's erasures. It has keyed hashes of the erased values, and never the values."""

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
    columns: tuple[str, ...]  # the key, or those of --where; none if it only settles the earlier erasures' doubts
    types: dict[str, str]  # the columns' types and letter case, on which the hashed texts depend
    hashes: list[str]  # one for each erased combination of values; lifting the erasure removes them
    by: str
    at: datetime
    reason: str | None
    values: int
    rows: int | None = None  # these two count what the lake had then; None until all of it has been rewritten
    deliveries: int | None = None
    place: KeyPlace | None = None  # format 2 recorded none, and the next run takes it from the config in force
    confirmed_at: datetime | None = None  # when `rebuild --confirm` last moved that place
    settlement: Settlement | None = None
    settles_through: int = 0  # a settlement is about the files that were stored then: those up to this delivery_sqn
    lifted_by: str | None = None
    lifted_at: datetime | None = None
    base_secret: str | None = Field(default=None, repr=False)  # set in a copy of another environment's erasure

    @property
    def state(self) -> str:
        if self.lifted_at or self.rows is None:
            return "lifted" if self.lifted_at else "unfinished"
        return "in force" if self.columns else "settled"

    def treatment_of(self, manifest: Manifest) -> Treatment | None:
        """Return what this record says to do with a file's doubtful lines, if its settlement is about that file."""
        # A copy from another environment is about that one's files, and goes by their numbers there.
        sqn = (manifest.inherited and manifest.inherited.sqn) if self.base_secret else manifest.sqn
        if not (sqn and sqn <= self.settles_through):
            return None
        # Lines are erased once, as the person saw them listed, and not again under a later config.
        is_carried_out = self.rows is not None or self.base_secret
        return "list" if self.settlement == "erase" and is_carried_out else self.settlement


class Erasures(Record):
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
        """The key of the hashes that stand for erased rows' scope values."""
        return hashlib.sha256(f"scope {self.secret}".encode()).hexdigest()

    def treatments(self, erasure: Erasure, manifest: Manifest) -> dict[Treatment, set[str]]:
        """Sort an erasure's hashes by what is to be done with a file's doubtful lines. The latest word counts."""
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
