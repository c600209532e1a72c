"""The table, beside the others in the schema, that has the position of each."""

import json
from dataclasses import dataclass

from tallybook.adapters.outputs.dlt.columns import OWN_PREFIX, Kinds
from tallybook.adapters.outputs.dlt.databases.base import Database

POSITIONS = f"{OWN_PREFIX}positions"
COLUMNS = {"table_name": "text", "revision": "bigint", "state": "text"}


@dataclass(frozen=True)
class State:
    """A table's position, and what the table was like when that was written."""

    position: str
    kinds: Kinds
    rows: int | None  # None while a change that is no single transaction is under way
    definition: str  # a digest of the columns, as the destination's catalog has them


class Positions:
    """A new state is added before the old one is deleted, so that a table has one at every moment."""

    def __init__(self, db: Database, table: str) -> None:
        self._db, self._positions, self._key = db, db.table(POSITIONS), db.folded(table)

    def read(self) -> State | None:
        found = self._db.execute(
            f"SELECT state FROM {self._positions} WHERE table_name = %s ORDER BY revision DESC", self._key
        )
        return State(**json.loads(found[0][0])) if found else None

    def lock(self) -> None:
        """Make another writer of this table wait for the end of the transaction, or fail."""
        if self._db.has_transactions:
            self._db.execute(f"UPDATE {self._positions} SET revision = revision WHERE table_name = %s", self._key)

    def write(self, state: State) -> None:
        [(last,)] = self._db.execute(f"SELECT max(revision) FROM {self._positions} WHERE table_name = %s", self._key)
        revision = int(last or 0) + 1
        text = json.dumps(vars(state), separators=(",", ":"))
        self._db.execute(f"INSERT INTO {self._positions} SELECT %s, {revision}, %s", self._key, text)
        self._db.execute(f"DELETE FROM {self._positions} WHERE table_name = %s AND revision < {revision}", self._key)

    def remove(self) -> None:
        self._db.execute(f"DELETE FROM {self._positions} WHERE table_name = %s", self._key)
