"""The definition of the history's rules, for every source with a key. `statement_sql.py` has their SQL.

Each delivery makes "statements": this key has this row, or is gone, from this time. A key's history is its statements
in order of time and then of delivery, without those that change nothing. With row times, a statement that changes
nothing is stored as a "silent" one, since a late row may make it a change.

Keys are independent of each other. So when a delivery is added or removed, only the keys that it touches (the "dirty"
keys) are worked out again: their stored statements are fetched, those from that delivery on are remade, and the history
rows that differ are withdrawn or added. The cost follows the size of the delivery, not of the table.
Only a change feed links one key to another: see `feeds.py`.

Sources with scopes, row times or both kinds of delivery are loaded by this module. For plain sources, `sequential.py`
is a quicker way to the same result.
"""

from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from functools import partial

from tallybook.adapters.lake.staged import scan_all
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import feeds, scopes, statement_sql
from tallybook.history.comparison import Batch, Comparison, StagedTables
from tallybook.history.feed_reach import FeedReach
from tallybook.history.statement_revision import Reviser
from tallybook.history.stored_statements import stored_statements
from tallybook.model.manifest import Changes
from tallybook.model.timeline import Delivery, in_order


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
        self._feed = FeedReach(source, engine, staged, ())

    def walk(self, wanted: list[Delivery], later: Collection[Delivery] = ()) -> Iterator[Comparison]:
        """Fill in the revision that leads to `wanted`, and then yield the comparison of each delivery that it adds.

        `later` is the tail of `wanted` whose deliveries were admitted one by one after the rest. If the row times of
        one of them precede existing statements, the revision stops before it. It may change earlier rows, and the
        record of what was known when must first show those rows as they were.
        """
        added, removed = set(wanted) - self._committed, self._committed - set(wanted)
        self.revision.removed = {delivery.sqn for delivery in removed}
        order = in_order(self._committed | added)
        self._ranks = {delivery: rank for rank, delivery in enumerate(order)}
        self._feed = FeedReach(self._source, self._engine, self._staged, wanted)
        self._fetch(added, removed, self._feed.old_keys(added))
        remade_from = self._widen(added, removed, later)
        live_before: dict[Delivery, int | None] = {}
        affected: set[Delivery] | None = set()
        for rank, delivery in enumerate(order):
            affected = None if rank == remade_from else affected
            if delivery in removed:
                self._mark_dirty(f"FROM {self._stored} WHERE _tb_rank = {rank}", rank)
                affected = None
            elif delivery in added:
                with self._engine.scope():
                    stated, live = self._state(delivery)
                    if delivery in later and self._reaches_back(delivery, stated, order[:rank]):
                        added.difference_update(order[rank:])
                        break
                    if self._committed:
                        self._mark_dirty(stated, rank)
                        if self._feed.truncates(delivery):
                            self._mark_dirty(f"FROM {self._statements}", rank)
                    self._keep(delivery, stated)
                live_before[delivery], affected = live, None
            else:
                if affected is None:
                    affected = self._affected([later for later in order[rank:] if later in self._committed])
                if delivery in affected:
                    self._redo(delivery)
        history, counts = self._revise(added)
        batch = Batch(
            f"FROM {history} WHERE {sql.among('delivery_sqn', (delivery.sqn for delivery in live_before))}",
            lambda keys: f"(FROM {self._statements} SEMI JOIN {keys} USING ({self._key}))",
        )
        together = batch if len(live_before) > 1 else None
        for delivery, live in live_before.items():
            rows = f"FROM {history} WHERE delivery_sqn = {delivery.sqn}"
            old_rows = partial(self._live_rows, delivery)
            yield Comparison(self._source, self._engine, delivery, counts[delivery], live, rows, old_rows, together)

    def _fetch(self, added: set[Delivery], removed: set[Delivery], further_keys: str | None) -> None:
        """Copy into the engine the stored statements of every key that the added or removed deliveries may touch."""
        source, engine = self._source, self._engine
        columns = self._types | {"_tb_deletes": "BOOLEAN", "valid_from": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}
        columns |= statement_sql.DELIVERY_COLUMNS | (feeds.gap_types(source) if self._needs_settling else {})
        self._stored = engine.table(sql.no_rows(columns | {"change_indicator": "VARCHAR", "_tb_is_silent": "BOOLEAN"}))
        self._dirty_keys = engine.table(f"SELECT {self._key} FROM {self._stored}")
        if self._committed and (added or removed):
            found = stored_statements(source, engine, self._warehouse, self._staged, added, removed, further_keys)
            facts = ", ".join(f"({self._facts(delivery)})" for delivery in self._committed)
            engine.execute(f"""
                INSERT INTO {self._stored} BY NAME
                SELECT *, change_indicator = 'D' AS _tb_deletes FROM {found}
                JOIN (VALUES {facts}) AS facts(delivery_sqn, {", ".join(statement_sql.DELIVERY_COLUMNS)})
                USING (delivery_sqn)
            """)
        self._name_imported_scopes(self._stored)
        self._statements = engine.table(f"SELECT {sql.names(columns)} FROM {self._stored}")

    @property
    def _needs_settling(self) -> bool:
        """Whether the working table's statements lack cells, or the deletes of truncates, until they are settled."""
        return bool(self._source.valid_from and self._feed.summaries)

    def _widen(self, added: set[Delivery], removed: set[Delivery], later: Collection[Delivery]) -> int | None:
        """Make dirty all keys in which a change may alter the cells that stored statements have taken from others.

        Return the rank from which their statements are remade, or None if the deliveries only add to the end.
        """
        feed, ranks, committed = self._feed, self._ranks, self._committed
        if not (feed.summaries.keys() & committed or any(map(feed.truncates, added))) or not (
            committed and added | removed
        ):
            return None
        first = min(ranks[delivery] for delivery in added | removed)
        judged = added.difference(later)
        is_late = first <= max(map(ranks.__getitem__, committed))
        if not (is_late or any(feed.reaches_back(delivery, committed, self._statements) for delivery in judged)):
            return None
        rows = [self._stored, *([self._scan(list(added))] if added else [])]
        touched = " UNION ".join(f"SELECT {self._key} FROM {found}" for found in rows)
        keys = feed.linked(f"({touched})")
        if self._engine.count(f"{keys} ANTI JOIN ({touched}) USING ({self._key})"):
            self._fetch(added, removed, f"FROM {keys}")
        first = min(first, *map(ranks.__getitem__, feed.summaries)) if self._source.valid_from else first
        self._mark_dirty(f"FROM {keys}", first)
        return first

    def _settled(self, statements: str, deliveries: Iterable[Delivery]) -> str:
        """Return a table of timed statements with no cell missing, and with these deliveries' truncates carried out."""
        truncates = [self._truncate(d, at) for d in deliveries for at in self._feed.truncate_times(d)]
        return feeds.settled(self._engine, self._source, statements, truncates)

    def _truncate(self, delivery: Delivery, at: datetime) -> feeds.Truncate:
        dated_before = sum(other.position[0] < at for other in self._ranks)
        rank = self._ranks[delivery]
        return feeds.Truncate(at, self._facts(delivery), rank, spares_from=max(rank, dated_before))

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
        keys = f"FROM {feeds.keys_read(source, self._staged.summary(delivery), rows)}"
        if delivery.kind.is_snapshot:
            in_scope = scopes.within(source, "old", self._scope(delivery))
            keys += f" UNION ALL SELECT {self._key} FROM {self._statements} AS old WHERE {in_scope}"
        is_whole = (delivery.kind.is_snapshot and not source.scope) or self._feed.truncates(delivery)
        earlier = self._earlier(delivery, None if is_whole else f"({keys})")
        stated = engine.table(self._stated(delivery, rows, earlier))
        live = None
        if delivery.kind.is_snapshot:
            last = f"({statement_sql.latest(source, earlier)}) AS old"
            live = engine.count(f"{last} WHERE NOT _tb_deletes AND {in_scope}")
        return f"FROM {stated}", live

    def _reaches_back(self, delivery: Delivery, stated: str, earlier: list[Delivery]) -> bool:
        """Whether any new statement has an earlier time than an existing statement that may depend on it."""
        if not self._source.valid_from:
            return False
        if self._needs_settling and self._feed.reaches_back(delivery, set(earlier), self._statements):
            return True
        return self._engine.count(statement_sql.out_of_order(self._source, f"({stated})", self._statements)) > 0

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

    def _earlier(self, delivery: Delivery, keys: str | None, *, is_settled: bool = False) -> str:
        """Return a FROM item for the statements of the deliveries before this one, about these keys or all."""
        chosen, rank = f"SEMI JOIN {keys} AS chosen USING ({self._key})" if keys else "", self._ranks[delivery]
        earlier = f"(FROM {self._statements} WHERE _tb_rank < {rank})"
        if self._needs_settling and delivery.kind.is_snapshot and not is_settled:  # a timed delta reads no values
            earlier = self._settled(earlier, (d for d in self._feed.summaries if self._ranks[d] < rank))
        return f"(FROM {earlier} {chosen})"

    def _stated(self, delivery: Delivery, rows: str, earlier: str) -> str:
        source, last = self._source, f"({statement_sql.latest(self._source, earlier)})"
        if delivery.kind.is_snapshot:
            is_protective = self._staged.summary(delivery).protected_keys
            protected_keys = self._staged.scan(delivery, "protected_keys") if is_protective else None
            return statement_sql.of_snapshot(source, delivery, rows, last, self._scope(delivery), protected_keys)
        summary = self._staged.summary(delivery)
        if source.valid_from:
            further = list(feeds.gap_types(source)) if summary.partial_rows else []
            return statement_sql.of_timed_delta(source, delivery, rows, earlier, further)
        if summary.builds_on_earlier:
            rows = self._engine.table(feeds.against_live(source, summary, rows, f"(FROM {last} WHERE NOT _tb_deletes)"))
            self.revision.unknown_cells |= feeds.unknown_cells(self._engine, rows)
        return statement_sql.of_delta(source, delivery, rows, last, truncates=bool(summary.truncates))

    def _scope(self, delivery: Delivery) -> str:
        """Return a FROM item for a snapshot's scope, with those of its hashed values that a known statement matches."""
        scope = self._staged.scan(delivery, "scope") if self._source.scope else ""
        if not self._staged.summary(delivery).erased_scopes:
            return scope
        erased = scopes.recognised(self._source, self._statements, self._staged.scan(delivery, "erased_scope"))
        return self._engine.table(f"FROM {scope} UNION ALL {erased}")

    def _keep(self, delivery: Delivery, stated: str) -> None:
        """Add a delivery's statements to the working table."""
        facts = f"(SELECT {self._facts(delivery)}) AS facts(delivery_sqn, {', '.join(statement_sql.DELIVERY_COLUMNS)})"
        self._engine.execute(f"INSERT INTO {self._statements} BY NAME SELECT * FROM ({stated}), {facts}")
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
        truncating = set(filter(self._feed.truncates, later))
        if not (source.scope and source.scope.columns):
            deltas = [delivery for delivery in later if delivery.kind.is_delta]
            query = f"SELECT DISTINCT delivery_sqn FROM {self._scan(deltas)} AS staged {dirty}" if deltas else ""
            listing = {sqn for (sqn,) in engine.rows(query)} if query else set()
            return truncating | {delivery for delivery in later if delivery.kind.is_snapshot or delivery.sqn in listing}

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
        return truncating | {delivery for delivery in later if delivery.sqn in listing or may_cover(delivery, digests)}

    def _revise(self, added: set[Delivery]) -> tuple[str, dict[Delivery, Changes]]:
        """Fill in the revision. Return a FROM item for the dirty keys' history rows, and the new deliveries' counts."""
        dirty = f"SEMI JOIN {self._dirty_keys} USING ({self._key})" if self._committed else ""
        is_stated = "TRUE"
        if self._needs_settling:
            self._statements = self._settled(self._statements, self._committed | added)
            self.revision.unknown_cells = feeds.unknown_cells(self._engine, self._statements)
            is_stated = "NOT (_tb_is_implied AND change_indicator IS NULL)"
        changes = statement_sql.with_changes(self._source, f"(FROM {self._statements} {dirty})")
        reviser = Reviser(self._source, self._engine, self._warehouse, self._staged, self._committed, self.revision)
        return reviser.fill_in(f"(FROM ({changes}) WHERE {is_stated})", f"(FROM {self._stored} {dirty})", added)

    def _live_rows(self, delivery: Delivery, keys: str) -> str:
        earlier = self._earlier(delivery, keys, is_settled=True)
        return f"(FROM ({statement_sql.latest(self._source, earlier)}) WHERE NOT _tb_deletes)"
