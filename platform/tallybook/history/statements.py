"""The definition of the history's rules, for every source with a key. `statement_sql.py` has their SQL.

Each delivery makes "statements": this key has this row, or is gone, from this time. A key's history is its statements
in order of time and then of delivery, without those that change nothing. With row times, a statement that changes
nothing is stored as a "silent" one, since a late row may make it a change.

Keys are independent of each other. So when a delivery is added or removed, only the keys that it touches (the "dirty"
keys) are worked out again: their stored statements are fetched, those from that delivery on are remade, and the history
rows that differ are withdrawn or added. The cost follows the size of the delivery, not of the table.

Sources with scopes, row times or both kinds of delivery are loaded by this module. For plain sources, `sequential.py`
is a quicker way to the same result.
"""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from functools import partial

from tallybook.adapters.lake.staged import scan_all
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import scopes, statement_sql
from tallybook.history.comparison import Comparison, StagedTables, completed, deletes_by_filter
from tallybook.history.stored_statements import stored_statements
from tallybook.model.manifest import Changes
from tallybook.model.timeline import Delivery, in_order

BY_FILTER = "F"  # in a tally, beside I, U and D: how many of the deletes `where` caused


class StatementReplay:
    """Builds the `revision` that takes the warehouse to another set of deliveries."""

    def __init__(
        self,
        source: Source,
        engine: Engine,
        warehouse: Warehouse,
        staged: StagedTables,
        committed: list[Delivery] | None,
    ) -> None:
        """`committed` lists the deliveries that the warehouse holds. None means that the table is made from scratch."""
        self._source, self._engine, self._warehouse, self._staged = source, engine, warehouse, staged
        self._committed, self._key = set(committed or ()), sql.names(source.key)
        self.revision = Revision(based_on=None if committed is None else {d.sqn for d in committed})
        self._types = {name: column.sql_type for name, column in source.columns.items()}
        self._ranks: dict[Delivery, int] = {}
        self._statements = self._stored = self._dirty_keys = ""  # engine tables, which `walk` makes

    def walk(self, wanted: list[Delivery], later: Collection[Delivery] = ()) -> Iterator[Comparison]:
        """Fill in the revision that leads to `wanted`, and then yield the comparison of each delivery that it adds.

        `later` is the tail of `wanted` whose deliveries were admitted one by one after the rest. If the row times of
        one of them precede existing statements, the revision stops before it. It may change earlier rows, and the
        record of what was known when must first show those rows as they were.
        """
        added, removed = set(wanted) - self._committed, self._committed - set(wanted)
        order = in_order(self._committed | added)
        self._ranks = {delivery: rank for rank, delivery in enumerate(order)}
        self._fetch(added, removed)
        live_before: dict[Delivery, int | None] = {}
        affected: set[Delivery] | None = set()
        for rank, delivery in enumerate(order):
            if delivery in removed:
                self._mark_dirty(f"FROM {self._stored} WHERE _tb_rank = {rank}", rank)
                affected = None
            elif delivery in added:
                with self._engine.scope():
                    stated, live = self._state(delivery)
                    if delivery in later and self._reaches_back(stated):
                        added.difference_update(order[rank:])
                        break
                    if self._committed:
                        self._mark_dirty(stated, rank)
                    self._keep(delivery, stated)
                live_before[delivery], affected = live, None
            else:
                if affected is None:
                    affected = self._affected([later for later in order[rank:] if later in self._committed])
                if delivery in affected:
                    self._redo(delivery)
        history, counts = self._revise(added, removed)
        for delivery, live in live_before.items():
            rows = f"FROM {history} WHERE delivery_sqn = {delivery.sqn}"
            yield Comparison(delivery, counts[delivery], live, rows, partial(self._live_rows, delivery))

    def _fetch(self, added: set[Delivery], removed: set[Delivery]) -> None:
        """Copy into the engine the stored statements of every key that the added or removed deliveries may touch."""
        source, engine = self._source, self._engine
        columns = self._types | {"_tb_deletes": "BOOLEAN", "valid_from": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}
        columns |= statement_sql.DELIVERY_COLUMNS
        nulls = ", ".join(f"CAST(NULL AS {kind}) AS {sql.name(name)}" for name, kind in columns.items())
        self._stored = engine.table(f"SELECT {nulls}, '' AS change_indicator, FALSE AS _tb_is_silent WHERE FALSE")
        self._dirty_keys = engine.table(f"SELECT {self._key} FROM {self._stored}")
        if self._committed and (added or removed):
            found = stored_statements(source, engine, self._warehouse, self._staged, added, removed)
            facts = ", ".join(f"({self._facts(delivery)})" for delivery in self._committed)
            engine.execute(f"""
                INSERT INTO {self._stored} BY NAME
                SELECT *, change_indicator = 'D' AS _tb_deletes FROM {found}
                JOIN (VALUES {facts}) AS facts(delivery_sqn, {", ".join(statement_sql.DELIVERY_COLUMNS)})
                USING (delivery_sqn)
            """)
        self._name_imported_scopes(self._stored)
        self._statements = engine.table(f"SELECT {sql.names(columns)} FROM {self._stored}")

    def _name_imported_scopes(self, statements: str) -> None:
        """Give each imported row the scope that a file's name would have given it, so that deltas can delete it."""
        columns, scope = self._source.columns, self._source.scope
        imports = [delivery.sqn for delivery in self._ranks if delivery.is_import]
        if imports and (named := [name for name in (scope.columns if scope else ()) if columns[name].from_name]):
            values = ", ".join(f"lower({sql.name(name)})" if columns[name].case else sql.name(name) for name in named)
            is_imported = sql.among("delivery_sqn", imports)
            self._engine.execute(
                f"UPDATE {statements} SET _tb_named_scope = concat_ws('/', {values}) WHERE {is_imported}"
            )

    def _facts(self, delivery: Delivery) -> str:
        """Return SQL for the values of a delivery's `delivery_sqn` and DELIVERY_COLUMNS."""
        return sql.literals([delivery.sqn, self._ranks[delivery], delivery.kind.is_delta, delivery.named_scope])

    def _scan(self, deliveries: list[Delivery]) -> str:
        return scan_all([self._staged.table(delivery) for delivery in deliveries])

    def _state(self, delivery: Delivery) -> tuple[str, int | None]:
        """Return a query for a new delivery's statements and, for a snapshot, how many keys of its scope were live."""
        if delivery.is_import:
            return self._imported(delivery), None
        source, engine, rows = self._source, self._engine, self._staged.scan(delivery)
        keys = f"SELECT {self._key} FROM {rows}"
        if delivery.kind.is_snapshot:
            in_scope = scopes.within(source, "old", self._scope(delivery))
            keys += f" UNION ALL SELECT {self._key} FROM {self._statements} AS old WHERE {in_scope}"
        is_whole = delivery.kind.is_snapshot and not source.scope
        earlier = self._earlier(delivery, None if is_whole else f"({keys})")
        stated = engine.table(self._stated(delivery, rows, earlier))
        live = None
        if delivery.kind.is_snapshot:
            last = f"({statement_sql.latest(source, earlier)}) AS old"
            live = engine.count(f"{last} WHERE NOT _tb_deletes AND {in_scope}")
        return f"FROM {stated}", live

    def _reaches_back(self, stated: str) -> bool:
        """Whether any new statement has an earlier time than an existing statement about the same key."""
        if not self._source.valid_from:
            return False
        is_before = f"{sql.equal(self._source.key, 'new', 'old')} AND new.valid_from < old.valid_from"
        return self._engine.count(f"({stated}) AS new SEMI JOIN {self._statements} AS old ON {is_before}") > 0

    def _imported(self, delivery: Delivery) -> str:
        """Return a query for an import's statements. Nothing comes before it, so they depend on no other delivery."""
        columns, history = sql.names(self._source.columns), self._staged.scan(delivery, "history")
        return f"SELECT {columns}, change_indicator = 'D' AS _tb_deletes, valid_from FROM {history}"

    def _redo(self, delivery: Delivery) -> None:
        """Make a loaded delivery's statements about the dirty keys again."""
        if delivery.is_import:
            self._keep(delivery, f"{self._imported(delivery)} SEMI JOIN {self._dirty_keys} USING ({self._key})")
            return
        rows = f"(FROM {self._staged.scan(delivery)} AS staged SEMI JOIN {self._dirty_keys} USING ({self._key}))"
        self._keep(delivery, self._stated(delivery, rows, self._earlier(delivery, self._dirty_keys)))

    def _earlier(self, delivery: Delivery, keys: str | None) -> str:
        """Return a FROM item for the statements of the deliveries before this one, about these keys or all."""
        chosen = f"SEMI JOIN {keys} AS chosen USING ({self._key})" if keys else ""
        return f"(FROM {self._statements} {chosen} WHERE _tb_rank < {self._ranks[delivery]})"

    def _stated(self, delivery: Delivery, rows: str, earlier: str) -> str:
        source, last = self._source, f"({statement_sql.latest(self._source, earlier)})"
        if delivery.kind.is_snapshot:
            is_protective = self._staged.summary(delivery).protected_keys
            protected_keys = self._staged.scan(delivery, "protected_keys") if is_protective else None
            return statement_sql.of_snapshot(source, delivery, rows, last, self._scope(delivery), protected_keys)
        if source.valid_from:
            return statement_sql.of_timed_delta(source, delivery, rows, earlier)
        return statement_sql.of_delta(source, delivery, rows, last)

    def _scope(self, delivery: Delivery) -> str:
        """Return a FROM item for a snapshot's scope, with those of its hashed values that a known statement matches."""
        scope = self._staged.scan(delivery, "scope") if self._source.scope else ""
        if not self._staged.summary(delivery).erased_scopes:
            return scope
        erased = scopes.recognised(self._source, self._statements, self._staged.scan(delivery, "erased_scope"))
        return self._engine.table(f"FROM {scope} UNION ALL {erased}")

    def _keep(self, delivery: Delivery, stated: str) -> None:
        """Add a delivery's statements to the working table."""
        self._engine.execute(f"INSERT INTO {self._statements} SELECT *, {self._facts(delivery)} FROM ({stated})")
        if delivery.is_import:
            self._name_imported_scopes(self._statements)

    def _mark_dirty(self, rows: str, rank: int) -> None:
        """Make the keys of these rows dirty, and drop their statements from the delivery at `rank` on, to be remade."""
        keys = self._engine.table(
            f"SELECT DISTINCT {self._key} FROM ({rows}) ANTI JOIN {self._dirty_keys} USING ({self._key})"
        )
        self._engine.execute(f"""
            DELETE FROM {self._statements} AS old USING {keys} AS dirty
            WHERE {sql.equal(self._source.key, "old", "dirty")} AND _tb_rank >= {rank};
            INSERT INTO {self._dirty_keys} FROM {keys}
        """)

    def _affected(self, later: list[Delivery]) -> set[Delivery]:
        """Return those of the later deliveries that have a row for a dirty key, or whose scope may hold one."""
        source, engine = self._source, self._engine
        if not engine.count(self._dirty_keys):
            return set()
        dirty = f"SEMI JOIN {self._dirty_keys} USING ({self._key})"
        if not (source.scope and source.scope.columns):
            deltas = [delivery for delivery in later if delivery.kind.is_delta]
            query = f"SELECT DISTINCT delivery_sqn FROM {self._scan(deltas)} AS staged {dirty}" if deltas else ""
            listing = {sqn for (sqn,) in engine.rows(query)} if query else set()
            return {delivery for delivery in later if delivery.kind.is_snapshot or delivery.sqn in listing}

        def may_cover(delivery: Delivery, digests: set[str]) -> bool:
            staged = self._staged.summary(delivery)
            is_unknown = staged.scope is None or staged.erased_scopes > 0
            return delivery.kind.is_snapshot and (is_unknown or not digests.isdisjoint(staged.scope or ()))

        digest = scopes.digest(source)
        digests = {found for (found,) in engine.rows(f"SELECT DISTINCT {digest} FROM {self._statements} {dirty}")}
        if set(source.scope.columns) <= set(source.key):  # no key can move to another scope
            digests |= {found for (found,) in engine.rows(f"SELECT DISTINCT {digest} FROM {self._dirty_keys}")}
            later = [delivery for delivery in later if delivery.kind.is_delta or may_cover(delivery, digests)]
        query = f"SELECT DISTINCT delivery_sqn, {digest} FROM {self._scan(later)} AS staged {dirty}" if later else ""
        rows = engine.rows(query) if query else []
        listing, digests = {sqn for sqn, _ in rows}, digests | {found for _, found in rows}
        return {delivery for delivery in later if delivery.sqn in listing or may_cover(delivery, digests)}

    def _revise(self, added: set[Delivery], removed: set[Delivery]) -> tuple[str, dict[Delivery, Changes]]:
        """Fill in the revision. Return a FROM item for the dirty keys' history rows, and the new deliveries' counts."""
        source, engine, revision = self._source, self._engine, self.revision
        dirty = f"SEMI JOIN {self._dirty_keys} USING ({self._key})" if self._committed else ""
        values = [
            name if column in source.key else f"CASE WHEN NOT _tb_deletes THEN {name} END AS {name}"
            for column, name in zip(source.columns, map(sql.name, source.columns), strict=True)
        ]
        made = engine.table(f"""
            SELECT {", ".join(values)}, coalesce(change_indicator, if(_tb_deletes, 'D', 'U')) AS change_indicator,
                   valid_from, delivery_sqn, stated.change_indicator IS NULL AS _tb_is_silent
            FROM ({statement_sql.with_changes(source, f"(FROM {self._statements} {dirty})")}) AS stated
        """)
        columns = f"{sql.names(source.columns)}, change_indicator, valid_from, delivery_sqn"
        is_added, is_removed = (sql.among("delivery_sqn", [d.sqn for d in chosen]) for chosen in (added, removed))

        def difference(is_silent: str) -> tuple[str | None, str | None]:
            """Return engine tables of the rows that the deliveries which stay lose, and gain."""
            old = f"SELECT {columns} FROM {self._stored} {dirty} WHERE {is_silent} AND NOT {is_removed}"
            new = f"SELECT {columns} FROM {made} WHERE {is_silent} AND NOT {is_added}"
            lost, gained = (engine.table(f"({a}) EXCEPT ({b})") for a, b in ((old, new), (new, old)))
            return lost if engine.count(lost) else None, gained if engine.count(gained) else None

        history = f"(SELECT {columns} FROM {made} WHERE NOT _tb_is_silent)"
        revision.removed = {delivery.sqn for delivery in removed}
        revision.rows = [f"FROM {history} WHERE {is_added}"]
        if source.valid_from:
            revision.silent_rows = [f"SELECT {columns} FROM {made} WHERE _tb_is_silent AND {is_added}"]
        if self._committed:
            revision.withdrawn, revision.restated = difference("NOT _tb_is_silent")
        if self._committed and source.valid_from:
            revision.silent_withdrawn, gained = difference("_tb_is_silent")
            revision.silent_rows += [f"FROM {gained}"] if gained else []

        tally = self._tally(f"({revision.rows[0]})", added)
        counts = {d: self._changes(d, tally, self._staged.table(d).count(engine)) for d in added}
        revision.added = [Loaded.of(d, self._staged.summary(d), counts[d]) for d in in_order(added)]
        self._recount()
        return history, counts

    def _recount(self) -> None:
        """Correct the counts of the deliveries that stay loaded, for the rows that they lose and gain."""
        tally = self._tally(self.revision.restated, self._committed)
        tally.subtract(self._tally(self.revision.withdrawn, self._committed))
        sqns = {sqn for sqn, _ in tally}
        loaded = self._warehouse.loaded(self._source.name) if sqns else {}
        for delivery in in_order(d for d in self._committed if d.sqn in sqns):
            row = loaded[delivery.sqn]
            tally.update({(row.sqn, "I"): row.inserted, (row.sqn, "U"): row.updated, (row.sqn, "D"): row.deleted})
            staged = self._staged.summary(delivery)
            tally[row.sqn, BY_FILTER] += staged.filtered + staged.filtered_deletes - row.filtered
            changes = self._changes(delivery, tally, staged.kept)
            self.revision.recounted.append(replace(row, **dict(changes)))

    def _tally(self, rows: str | None, deliveries: Iterable[Delivery]) -> Counter[tuple[int, str]]:
        """Count these deliveries' history rows, by delivery and change."""
        query = f"SELECT delivery_sqn, change_indicator, count(*) FROM {rows} GROUP BY ALL"
        tally = Counter({(sqn, change): count for sqn, change, count in self._engine.rows(query)} if rows else {})
        for delivery in deliveries:
            if tally[delivery.sqn, "D"] and self._staged.summary(delivery).filtered_deletes:
                own = f"(FROM {rows} WHERE delivery_sqn = {delivery.sqn})"
                caused = deletes_by_filter(self._source, own, self._staged.scan(delivery))
                tally[delivery.sqn, BY_FILTER] = self._engine.count(caused)
        return tally

    def _changes(self, delivery: Delivery, tally: Counter[tuple[int, str]], kept: int) -> Changes:
        inserted, updated, deleted = (tally[delivery.sqn, change] for change in "IUD")
        changes = Changes(inserted=inserted, updated=updated, deleted=deleted)
        return completed(changes, delivery.kind, self._staged.summary(delivery), kept, tally[delivery.sqn, BY_FILTER])

    def _live_rows(self, delivery: Delivery, keys: str) -> str:
        return f"(FROM ({statement_sql.latest(self._source, self._earlier(delivery, keys))}) WHERE NOT _tb_deletes)"
