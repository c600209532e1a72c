"""The rows that a delivery updates, each beside the row that its key had, for the holds that compare cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import compare

SAMPLE_CELLS = 20_000
MIN_SAMPLE_ROWS = 200  # what is true of a tenth of the updated rows then shows in the sample, however wide the table


@dataclass(frozen=True)
class Updates:
    """In `pairs` and `sample`, a key's or tracked column is `new."name"` after the update and `old."name"` before."""

    source: Source
    engine: Engine
    rows: str  # a FROM item for the updated rows; of a key that is updated several times, it has the first
    count: int  # the number of updates
    unchanged: int  # the number of the delivery's rows that update nothing
    old_rows: Callable[[str], str]  # maps a FROM item of keys to one of their rows before the delivery

    @cached_property
    def pairs(self) -> str:
        """A FROM item with one row for each updated key. The old rows may be fetched from the warehouse for it."""
        return self._paired(self.rows)

    @cached_property
    def sample(self) -> str:
        """A table of some of the `pairs`, numbered from 1 in `_tb_place`. Their keys alone decide which they are."""
        key, columns = self.source.key, [*self.source.key, *self.source.tracked]
        size = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(self.source.tracked))
        chosen = f"FROM {self.rows} ORDER BY hash({sql.names(key)}) LIMIT {size}"
        pairs = self._paired(self.engine.table(chosen)) if self.count > size else self.pairs
        new, old = (", ".join(f"{sql.literal(c)}: {side}.{sql.name(c)}" for c in columns) for side in ("new", "old"))
        place = f"row_number() OVER (ORDER BY hash({sql.names(key, 'new')}))"
        return self.engine.table(f"SELECT {place} AS _tb_place, {{{new}}} AS new, {{{old}}} AS old FROM {pairs}")

    def beside(self, keys: str) -> str:
        """Return a FROM item like `pairs` for all of these keys that had a row. `new` is NULL if there is no update."""
        key = sql.names(self.source.key)
        return f"{self.old_rows(keys)} AS old LEFT JOIN {self.rows} AS new USING ({key})"

    def _paired(self, new: str) -> str:
        return f"{new} AS new JOIN {self.old_rows(new)} AS old USING ({sql.names(self.source.key)})"


def first_of_each_key(source: Source, rows: str, time: str | None) -> str:
    """Return a FROM item for each key's earliest row by the column `time`. Only row times let a key have several."""
    if not (source.valid_from and time):
        return rows
    return (
        f"(FROM {rows} QUALIFY row_number() OVER (PARTITION BY {sql.names(source.key)} ORDER BY {sql.name(time)}) = 1)"
    )


def between(source: Source, engine: Engine, old: StagedTable, new: StagedTable) -> Updates:
    """Return the updates that lead from one version of a file to another, whatever the history has before them."""

    def stated(rows: str) -> str:
        return first_of_each_key(source, f"(FROM {rows} WHERE NOT _tb_deletes)", source.valid_from)

    def old_rows(keys: str) -> str:
        return f"(FROM {stated(old.scan())} SEMI JOIN {keys} USING ({sql.names(source.key)}))"

    sides = (new.scan(), old.scan()) if source.valid_from else new.apart_from(old)
    changes = engine.table(compare.delta(source, stated(sides[0]), stated(sides[1])))
    rows = f"(FROM {changes} WHERE change_indicator = 'U')"
    unchanged = engine.count(stated(new.scan())) - engine.count(changes)
    return Updates(source, engine, rows, engine.count(rows), unchanged, old_rows)
