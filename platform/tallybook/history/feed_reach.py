"""Works out how far a change reaches in a source whose change events depend on earlier deliveries.

The warehouse stores statements with their unchanged cells filled in, and does not remember which those were. So when a
statement may come before stored ones, its keys are remade from the staged tables, with all keys that they are linked to
by changes of key.
"""

from collections.abc import Collection, Iterable
from datetime import datetime

from tallybook.adapters.lake.staged import scan_all
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.carrying import ORIGIN
from tallybook.core.engine import Engine
from tallybook.history import feeds, statement_sql
from tallybook.history.comparison import StagedTables
from tallybook.model.timeline import Delivery


class FeedReach:
    """Those of the deliveries that a replay leads to which have unchanged cells or truncates."""

    def __init__(self, source: Source, engine: Engine, staged: StagedTables, wanted: Iterable[Delivery]) -> None:
        self._source, self._engine, self._staged = source, engine, staged
        stagings = ((d, staged.summary(d)) for d in (wanted if source.change_column else ()))
        self.summaries = {delivery: found for delivery, found in stagings if found.builds_on_earlier}

    def truncates(self, delivery: Delivery) -> bool:
        return delivery in self.summaries and bool(self.summaries[delivery].truncates)

    def truncate_times(self, delivery: Delivery) -> list[datetime]:
        return delivery.truncate_times(self.summaries[delivery]) if delivery in self.summaries else []

    def old_keys(self, deliveries: Collection[Delivery]) -> str | None:
        """Return a query for the old keys from which these deliveries' rows take cells, if there are any."""
        rows = self._with_changed_keys(deliveries)
        return rows and f"SELECT {ORIGIN}.* FROM {rows} WHERE {ORIGIN} IS NOT NULL"

    def linked(self, keys: str) -> str:
        """Return a table of these keys, and of all that changes of key link to them."""
        rows = self._with_changed_keys(self.summaries)
        return (
            feeds.with_linked_keys(self._engine, self._source, keys, rows)
            if rows
            else self._engine.table(f"FROM {keys}")
        )

    def _with_changed_keys(self, deliveries: Collection[Delivery]) -> str | None:
        tables = [
            self._staged.table(d) for d, found in self.summaries.items() if found.changed_keys and d in deliveries
        ]
        return scan_all(tables) if tables else None

    def reaches_back(self, delivery: Delivery, earlier: Collection[Delivery], statements: str) -> bool:
        """Whether a delivery with row times may have an event before one of `earlier`, which made these statements."""
        source, engine, as_of = self._source, self._engine, delivery.as_of
        if delivery.is_import or not (as_of and source.valid_from):
            return False
        time = f"coalesce(CAST({sql.name(source.valid_from)} AS TIMESTAMPTZ), {sql.literal(as_of)})"
        rows = f"(SELECT {sql.names(source.key)}, {time} AS valid_from FROM {self._staged.scan(delivery)})"
        own = self.truncate_times(delivery)
        if own and engine.count(f"{statements} WHERE valid_from > {sql.literal(min(own))}"):
            return True
        others = {other: found for other, found in self.summaries.items() if other in earlier}
        if others and self._precedes_key_change(rows, [other for other, found in others.items() if found.changed_keys]):
            return True
        times = [at for other in others for at in self.truncate_times(other)]
        if delivery.kind.is_snapshot:  # it states nothing before a key's latest statement
            return any(as_of < at for at in times)
        if times and (
            any(at < max(times) for at in own) or engine.count(f"{rows} WHERE valid_from < {sql.literal(max(times))}")
        ):
            return True
        return engine.count(statement_sql.out_of_order(source, rows, statements)) > 0

    def _precedes_key_change(self, rows: str, changing: list[Delivery]) -> bool:
        """Whether any of these rows may come before an update that took cells from its key to another."""
        if not changing:
            return False
        [first] = self._engine.row(f"SELECT epoch_us(min(valid_from)) FROM {rows}")
        lasts = ((delivery, self.summaries[delivery].last_key_change) for delivery in changing)
        recent = [d for d, last in lasts if first is not None and not (last and last.timestamp() < first // 10**6)]
        if not (old_keys := self.old_keys(recent)):
            return False
        return self._engine.count(f"{rows} SEMI JOIN ({old_keys}) USING ({sql.names(self._source.key)})") > 0
