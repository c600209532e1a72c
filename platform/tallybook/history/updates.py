"""The rows that a delivery updates, each beside the row that its key had, for the holds that compare cells."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine

SAMPLE_CELLS = 20_000
MIN_SAMPLE_ROWS = 200  # what is true of a tenth of the updated rows then shows in the sample, however wide the table


@dataclass(frozen=True)
class Updates:
    """In `pairs` and `sample`, a key's or tracked column is `new."name"` after the update and `old."name"` before."""

    source: Source
    engine: Engine
    rows: str  # a FROM item for the updated rows; with row times, it has `valid_from` and may have a key many times
    count: int  # the number of those rows
    unchanged: int  # the number of the delivery's rows that update nothing
    old_rows: Callable[[str], str]  # maps a FROM item of keys to one of their rows before the delivery

    @cached_property
    def pairs(self) -> str:
        """A FROM item with one row for each updated key. The old rows may be fetched from the warehouse for it."""
        return self._paired(self._first_of_each_key)

    @cached_property
    def sample(self) -> str:
        """A table of some of the `pairs`, numbered from 1 in `_tb_place`. Their keys alone decide which they are."""
        key, columns = self.source.key, [*self.source.key, *self.source.tracked]
        size = max(MIN_SAMPLE_ROWS, SAMPLE_CELLS // len(self.source.tracked))
        chosen = f"FROM {self._first_of_each_key} ORDER BY hash({sql.names(key)}) LIMIT {size}"
        pairs = self._paired(self.engine.table(chosen)) if self.count > size else self.pairs
        new, old = (", ".join(f"{sql.literal(c)}: {side}.{sql.name(c)}" for c in columns) for side in ("new", "old"))
        place = f"row_number() OVER (ORDER BY hash({sql.names(key, 'new')}))"
        return self.engine.table(f"SELECT {place} AS _tb_place, {{{new}}} AS new, {{{old}}} AS old FROM {pairs}")

    @property
    def _first_of_each_key(self) -> str:
        if not self.source.valid_from:
            return self.rows
        window = f"PARTITION BY {sql.names(self.source.key)} ORDER BY valid_from"
        return f"(FROM {self.rows} QUALIFY row_number() OVER ({window}) = 1)"

    def _paired(self, new: str) -> str:
        return f"{new} AS new JOIN {self.old_rows(new)} AS old USING ({sql.names(self.source.key)})"
