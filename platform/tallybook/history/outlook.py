"""Reads a history as it would be after a revision, without committing the revision."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.relations import history_columns
from tallybook.core import sql
from tallybook.history.replay import Replayer
from tallybook.model.timeline import Delivery, in_order


@dataclass(frozen=True)
class ChangedRows:
    """Rows that differ between two states of a table.

    `pairs` is an engine table of the updates and deletes. It has `change_indicator`, `valid_from`, and the structs
    `_tb_old` and `_tb_new` of the source's columns. Inserts can be a whole table, so they stay where they are:
    `inserts` is a FROM item, and `select` runs a query on it and returns an engine table.
    """

    pairs: str
    inserts: str
    select: Callable[[str], str]


class Outlook:
    """The warehouse's rows, less those that a revision takes out, and with those that it adds."""

    def __init__(self, replayer: Replayer, committed: list[Delivery], deliveries: list[Delivery]) -> None:
        """`committed` are the deliveries that the warehouse holds, and `deliveries` those that it would hold."""
        revision = replayer.revision(committed, deliveries)
        self._source, self._engine, self._warehouse = replayer.source, replayer.engine, replayer.warehouse
        self._revision, self.deliveries = revision, in_order(deliveries)
        self._key, self._columns = sql.names(self._source.key), sql.names(history_columns(self._source))
        self._history = relations.history(self._source.name)
        nulls = (f"CAST(NULL AS {kind}) AS {sql.name(name)}" for name, kind in history_columns(self._source).items())
        self._no_rows = f"(SELECT {', '.join(nulls)} WHERE FALSE)"
        added = [*revision.rows, *([f"FROM {revision.restated}"] if revision.restated else [])]
        self._added = self._union(*(f"({rows})" for rows in added))

    def changes_by(self, delivery: Delivery) -> ChangedRows:
        """Return a delivery's history rows, each beside the version that comes before it."""
        revision, is_own = self._revision, f"delivery_sqn = {delivery.sqn}"
        select: Callable[[str], str]
        if delivery.sqn in (revision.based_on or ()) and not (revision.rows or revision.removed):
            own, select = self._history, self._warehouse.select
        else:
            own, select = self.rows_of([delivery.sqn]), self._engine.table
        rows = self._no_rows
        if self._key:
            keys = select(f"SELECT DISTINCT {self._key} FROM {own} AS h WHERE {is_own} AND change_indicator <> 'I'")
            rows = self._of_keys(keys)
        pairs = self._engine.table(f"""
            SELECT change_indicator, valid_from, {self._row("h")} AS _tb_new,
                   lag({self._row("h")}) OVER (PARTITION BY {self._key or "NULL"} ORDER BY valid_from, _tb_rank)
                   AS _tb_old
            FROM {self._ranked(rows)} AS h QUALIFY {is_own} AND change_indicator <> 'I'
        """)
        return ChangedRows(pairs, f"(SELECT * FROM {own} AS h WHERE {is_own} AND change_indicator = 'I')", select)

    def changes_since(self, before: "Outlook") -> ChangedRows:
        """Return how the current table of this outlook differs from that of another."""
        source, engine = self._source, self._engine
        if not self._key:
            return self._appended_since(before)
        keys = self._keys_touched(before)
        first = sql.name(source.key[0])
        changed = engine.table(f"""
            SELECT CASE WHEN old.{first} IS NULL THEN 'I' WHEN new.{first} IS NULL THEN 'D' ELSE 'U' END
                   AS change_indicator, new.valid_from, {self._row("old")} AS _tb_old, {self._row("new")} AS _tb_new
            FROM {before._live(keys)} AS old
            FULL JOIN {self._live(keys)} AS new ON {sql.equal(source.key, "old", "new")}
            WHERE {sql.differ(source.columns, "old", "new")}
        """)
        inserts = f"(SELECT _tb_new.*, valid_from FROM {changed} WHERE change_indicator = 'I')"
        return ChangedRows(engine.table(f"FROM {changed} WHERE change_indicator <> 'I'"), inserts, engine.table)

    def versions(self, apart_from: "Outlook | None" = None) -> str:
        """Return a FROM item for `NAME_versions`. It may leave out the rows that are the same in `apart_from`."""
        sqns = {delivery.sqn for delivery in self.deliveries}
        if apart_from and self._key:
            return self._versions(self._of_keys(self._keys_touched(apart_from)))
        return self._versions(self.rows_of(sqns - {d.sqn for d in apart_from.deliveries} if apart_from else sqns))

    def _appended_since(self, before: "Outlook") -> ChangedRows:
        """Compare two tables that have no key, by the rows of the deliveries that only one of them has."""
        ours, theirs = ({delivery.sqn for delivery in side.deliveries} for side in (self, before))
        columns = f"{sql.names(self._source.columns)}, CAST(NULL AS TIMESTAMPTZ) AS valid_from"
        new = f"SELECT {columns} FROM {self.rows_of(ours - theirs)}"
        old = f"SELECT {columns} FROM {before.rows_of(theirs - ours)}"
        pairs = self._engine.table(f"""
            SELECT 'D' AS change_indicator, valid_from, {self._row("h")} AS _tb_old, {self._row("h")} AS _tb_new
            FROM ({old} EXCEPT ALL {new}) AS h
        """)
        return ChangedRows(pairs, self._engine.table(f"{new} EXCEPT ALL {old}"), self._engine.table)

    def _keys_touched(self, other: "Outlook") -> str:
        """Return an engine table of the keys that gain or lose a history row in this outlook or in the other."""
        revisions = [(side._added, side._revision) for side in (self, other)]
        touched = (
            rows
            for added, revision in revisions
            for rows in (added, self._stored(revision.removed), revision.withdrawn or self._no_rows)
        )
        return self._engine.table(f"SELECT DISTINCT {self._key} FROM {self._union(*touched)}")

    def _live(self, keys: str) -> str:
        return f"(FROM {self._versions(self._of_keys(keys))} WHERE is_current)"

    def _versions(self, rows: str) -> str:
        """Return the versions that some history rows make. Each key that is among them must have all of its rows."""
        in_order = f"PARTITION BY {self._key} ORDER BY valid_from, _tb_rank"
        valid_to = f"lead(valid_from) OVER ({in_order})" if self._key else "CAST(NULL AS TIMESTAMPTZ)"
        return f"""(
            SELECT *, valid_to IS NULL AS is_current
            FROM (SELECT *, {valid_to} AS valid_to FROM {self._ranked(rows)}) WHERE change_indicator <> 'D'
        )"""

    def _of_keys(self, keys: str) -> str:
        is_stored = self._revision.based_on and self._engine.count(keys)
        stored = self._warehouse.rows_of_keys(self._source, f"FROM {keys}") if is_stored else self._no_rows
        return self._union(self._standing(stored), f"(FROM {self._added} SEMI JOIN {keys} USING ({self._key}))")

    def rows_of(self, sqns: Collection[int]) -> str:
        """Return a FROM item for the history rows of some deliveries."""
        added = f"(FROM {self._added} WHERE {sql.among('delivery_sqn', sqns)})"
        return self._union(self._standing(self._stored(sqns)), added)

    def _stored(self, sqns: Collection[int]) -> str:
        if stored := (self._revision.based_on or set()).intersection(sqns):
            return self._warehouse.select(f"SELECT * FROM {self._history} WHERE {sql.among('delivery_sqn', stored)}")
        return self._no_rows

    def _standing(self, stored: str) -> str:
        """Return those of the warehouse's rows that the revision leaves in place."""
        revision, identity = self._revision, sql.names(views.row_identity(self._source))
        not_withdrawn = f"ANTI JOIN {revision.withdrawn} USING ({identity})" if revision.withdrawn else ""
        return f"(FROM {stored} {not_withdrawn} WHERE NOT {sql.among('delivery_sqn', revision.removed)})"

    def _ranked(self, rows: str) -> str:
        order = [delivery.sqn for delivery in self.deliveries]
        ranks = (
            f"SELECT unnest([{sql.literals(order)}]::BIGINT[]) AS delivery_sqn, unnest(range({len(order)})) AS _tb_rank"
        )
        return f"(FROM {rows} JOIN ({ranks}) USING (delivery_sqn))"

    def _union(self, *items: str) -> str:
        return f"({' UNION ALL '.join(f'SELECT {self._columns} FROM {item}' for item in (self._no_rows, *items))})"

    def _row(self, table: str) -> str:
        return f"struct_pack({', '.join(f'{name} := {table}.{name}' for name in map(sql.name, self._source.columns))})"
