"""What the lake records about a source's erasures. It has keyed hashes of the erased values, and never the values."""

import secrets
from datetime import datetime

from pydantic import Field

from tallybook.core import sql
from tallybook.model.manifest import Record


class Erasure(Record):
    """One request to erase rows, which is also its audit record."""

    number: int
    columns: tuple[str, ...]  # the key, or the column of --where
    types: dict[str, str]  # the columns' types and letter case, on which the hashed texts depend
    hashes: list[str]  # one for each erased combination of values; lifting the erasure removes them
    by: str
    at: datetime
    reason: str | None
    values: int
    rows: int | None = None  # these two count what the lake had then; None until all of it has been rewritten
    deliveries: int | None = None
    lifted_by: str | None = None
    lifted_at: datetime | None = None
    base_secret: str | None = Field(default=None, repr=False)  # set if the base environment has made the hashes

    @property
    def state(self) -> str:
        return "lifted" if self.lifted_at else "unfinished" if self.rows is None else "in force"


class Erasures(Record):
    secret: str = Field(default_factory=lambda: secrets.token_hex(32), repr=False)
    records: list[Erasure] = Field(default_factory=list)

    @property
    def in_force(self) -> list[Erasure]:
        return [erasure for erasure in self.records if not erasure.lifted_at]

    def keyed_hash(self, texts: list[str], secret: str | None = None) -> str:
        """Return SQL for the hash of one combination of values, given SQL for the text of each."""
        return f"sha256({sql.literal(secret or self.secret)} || CAST(to_json([{', '.join(texts)}]) AS VARCHAR))"

    def matches(self, columns: tuple[str, ...], texts: list[str]) -> str:
        """Return the SQL condition that the texts of these columns are erased values."""
        hashes: dict[str | None, set[str]] = {}
        for erasure in self.in_force:
            if erasure.columns == columns:
                hashes.setdefault(erasure.base_secret, set()).update(erasure.hashes)
        tests = [sql.among(self.keyed_hash(texts, secret), sorted(found)) for secret, found in hashes.items()]
        return f"({' OR '.join(tests) or 'FALSE'})"
