"""Works out the history of a plain source: a quicker way to the result that `statements.py` defines.

A plain source has only whole snapshots, only deltas or only appends, with no scope and no row times. Each delivery then
need only be compared with the table as the one before it left it. After a late or retracted file, the later deliveries
are compared again only until their results stop differing.
"""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from functools import partial

from tallybook.adapters.lake.staged import scan_all
from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import batch_sql, compare, feeds
from tallybook.history.comparison import Batch, Comparer, Comparison, StagedTables, completed, deletes_by_filter
from tallybook.model.batches import batches
from tallybook.model.manifest import Changes
from tallybook.model.timeline import Delivery, in_order


class SequentialReplay:
    """Builds the `revision` that takes the warehouse to another set of deliveries, in one walk along the timeline."""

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
        self._committed, self._comparer = committed or [], staged.comparer
        self._key = sql.names(source.key)
        self._compared = sql.names([*source.key, *source.tracked])
        self._changed_rows: str | None = None
        # "Stale" keys are those whose live rows, at this point of the walk, may differ from the committed history's.
        self._stale_keys: str | None = None
        self._all_stale = False
        self.revision = Revision(based_on=None if committed is None else {d.sqn for d in committed})

    def walk(self, wanted: list[Delivery], later: Collection[Delivery] = ()) -> Iterator[Comparison]:
        """Fill in the revision that leads to `wanted`, and yield the comparison of each delivery that is new or redone.

        `later` is accepted only to match `StatementReplay.walk`. Here no delivery changes the rows of earlier ones, so
        the revision never has to end early.
        """
        old, new = set(self._committed), set(wanted)
        ordered = in_order(dict.fromkeys([*self._committed, *wanted]))
        last_to_stay = next((d for d in reversed(ordered) if d in old and d in new), None)
        end = ordered.index(last_to_stay) + 1 if last_to_stay else 0
        # A row with unchanged cells does not set its key, so a difference can pass through it, and to other keys.
        stays_stale = any(self._builds_on_earlier(d) for d in ordered[:end] if d in old and d in new)
        before: list[Delivery] = []  # only appended to, so a comparison can refer to a prefix of it
        for delivery in ordered[:end]:
            if delivery not in new:
                self.revision.removed.add(delivery.sqn)
                self._mark_stale(delivery, self._staged.scan(delivery) if delivery.kind.is_delta else "")
                self._all_stale |= delivery.kind.is_delta and bool(self._staged.summary(delivery).truncates)
                continue
            if delivery not in old:
                yield self._compare(delivery, before)
                self._mark_stale(delivery, f"({self._planned()} WHERE delivery_sqn = {delivery.sqn})")
            elif self._is_affected(delivery):
                self.revision.removed.add(delivery.sqn)
                yield self._compare(delivery, before)
                if stays_stale:
                    self._spread_stale(delivery)
                elif delivery is not last_to_stay:
                    self._clear_stale(delivery, before)
            before.append(delivery)
        # No delivery that stays loaded comes after this point, so the rest can be compared in batches.
        self.revision.removed.update(d.sqn for d in ordered[end:] if d not in new)
        for batch in batches(d for d in ordered[end:] if d in new):
            if len(batch) > 1 and not (self._comparer or any(map(self._builds_on_earlier, batch))):
                yield from self._compare_batch(batch, before)
                continue
            for delivery in batch:
                yield self._compare(delivery, before)
                before.append(delivery)

    def _builds_on_earlier(self, delivery: Delivery) -> bool:
        return bool(self._source.change_column) and self._staged.summary(delivery).builds_on_earlier

    def _mark_stale(self, delivery: Delivery, rows: str) -> None:
        """Note that a delivery was added or removed, so later ones must be compared again for the keys of `rows`."""
        if delivery.kind.is_snapshot:
            self._all_stale = True
        elif delivery.kind.is_delta:
            earlier = f"UNION SELECT * FROM {self._stale_keys}" if self._stale_keys else ""
            self._set_stale_keys(f"SELECT {self._key} FROM {rows} {earlier}")

    def _is_affected(self, delivery: Delivery) -> bool:
        """Whether a loaded delivery touches a stale key, and so has to be compared again."""
        if self._all_stale or not self._stale_keys:
            return self._all_stale
        summary = self._staged.summary(delivery)
        keys = feeds.keys_read(self._source, summary, self._staged.scan(delivery))
        return bool(summary.truncates or self._engine.count(f"{keys} SEMI JOIN {self._stale_keys} USING ({self._key})"))

    def _spread_stale(self, delivery: Delivery) -> None:
        """Mark as stale the keys that may have taken cells from a stale key in this delivery."""
        if self._stale_keys and self._staged.summary(delivery).changed_keys:
            rows = self._staged.scan(delivery)
            self._stale_keys = feeds.with_linked_keys(self._engine, self._source, self._stale_keys, rows)

    def _clear_stale(self, delivery: Delivery, before: list[Delivery]) -> None:
        """Mark the keys that a delivery sets as no longer stale: their rows do not depend on what came before."""
        if delivery.kind.is_delta:
            if self._all_stale:  # an import came or went, and a delta settles only its own keys
                return
            staged = self._staged.scan(delivery)
            self._set_stale_keys(f"SELECT * FROM {self._stale_keys} ANTI JOIN {staged} USING ({self._key})")
        elif protected_keys := self._protected_keys(
            delivery
        ):  # only rejected rows can carry a difference past a snapshot
            was = self._live_rows(
                protected_keys, [d for d in self._committed if d.position < delivery.position], revised=False
            )
            now = self._live_rows(protected_keys, before)
            self._all_stale = self._engine.count(f"(({was} EXCEPT {now}) UNION ALL ({now} EXCEPT {was}))") > 0
        else:
            self._all_stale = False

    def _set_stale_keys(self, query: str) -> None:
        keys = self._engine.table(query)
        self._stale_keys = keys if self._engine.count(keys) else None

    def _compare(self, delivery: Delivery, before: list[Delivery]) -> Comparison:
        """Work out one delivery's history rows, given the deliveries `before` it, and add them to the revision."""
        source, scan = self._source, self._staged.scan
        live_before = kept = of_own_keys = old = None
        if delivery.is_import:
            self.revision.rows.append(rows := f"SELECT * FROM {scan(delivery, 'history')}")
        elif self._builds_on_earlier(delivery):
            rows = self._complete_and_compare(delivery, before)
        elif not source.key or not before:
            # No copy is made of these rows: the warehouse takes them straight from the staged table.
            rows = self._stamped(compare.all_new(source, scan(delivery)), delivery)
            self.revision.rows.append(rows)
        elif self._comparer:
            rows, kept, live_before = self._delegate(self._comparer, delivery, before)
        elif delivery.kind.is_delta:
            of_own_keys = self._live_rows(scan(delivery), before)
            rows = self._keep_own(compare.delta(source, scan(delivery), of_own_keys), delivery)
        else:
            # Rows that both staged tables are known to share are left out of both sides.
            new, old = self._staged.table(delivery).apart_from(self._staged.table(before[-1]))
            carried, live_before = self._carried(before)
            live = self._with_carried(old, carried)
            rows = self._keep_own(compare.snapshot(source, new, live, self._protected_keys(delivery)), delivery)
        counted = dict(self._engine.rows(f"SELECT change_indicator, count(*) FROM ({rows}) GROUP BY ALL"))
        kept = self._staged.table(delivery).count(self._engine) if kept is None else kept
        return replace(self._note(delivery, before, rows, counted, kept, live_before, of_own_keys), patched_rows=old)

    def _complete_and_compare(self, delivery: Delivery, before: list[Delivery]) -> str:
        """Compare a delta that has unchanged cells or a truncate, and return a query for its history rows."""
        source, summary, rows = self._source, self._staged.summary(delivery), self._staged.scan(delivery)
        keys = None if summary.truncates else feeds.keys_read(source, summary, rows)
        columns = sql.names(source.columns)
        live = self._live_rows(keys, before, columns=columns) if before else f"(SELECT {columns} FROM {rows} LIMIT 0)"
        whole = self._engine.table(feeds.against_live(source, summary, rows, live))
        self.revision.unknown_cells |= feeds.unknown_cells(self._engine, whole)
        return self._keep_own(compare.delta(source, whole, live), delivery)

    def _compare_batch(self, batch: list[Delivery], before: list[Delivery]) -> Iterator[Comparison]:
        """Yield what `_compare` would for each of several deliveries, from one set of queries. Add them to `before`."""
        source, engine, is_snapshot = self._source, self._engine, batch[0].kind.is_snapshot
        turns = engine.table(batch_sql.turns(batch))
        query = batch_sql.in_turns(source, scan_all([self._staged.table(delivery) for delivery in batch]), turns)
        staged, live, live_before = engine.table(query) if source.key else f"({query})", None, None
        if not source.key:
            self.revision.rows.append(rows := batch_sql.stamped(source, batch_sql.appends(staged), turns))
        elif is_snapshot:
            if before:
                carried, live_before = self._carried(before)
                live = self._with_carried(self._staged.scan(before[-1]), carried)
            protected = {turn: keys for turn, keys in enumerate(map(self._protected_keys, batch)) if keys}
            rows = self._keep(batch_sql.stamped(source, batch_sql.snapshots(source, staged, live, protected), turns))
        else:
            live = self._live_rows(f"(SELECT DISTINCT {self._key} FROM {staged})", before) if before else None
            rows = self._keep(batch_sql.stamped(source, batch_sql.deltas(source, staged, live), turns))
        counted: dict[int, dict[str, int]] = {delivery.sqn: {} for delivery in batch}
        own = f"({rows}) WHERE {sql.among('delivery_sqn', counted)}"
        for sqn, change, count in engine.rows(
            f"SELECT delivery_sqn, change_indicator, count(*) FROM {own} GROUP BY ALL"
        ):
            counted[sqn][change] = count
        kept = dict(engine.rows(f"SELECT {batch_sql.TURN}, count(*) FROM {staged} GROUP BY ALL"))
        if source.key:  # a restore compares many batches before it ends
            engine.execute(f"DROP TABLE {staged}")
        known = " UNION ALL ".join(f"SELECT {self._compared} FROM {found}" for found in (own, live) if found)
        together = Batch(f"FROM {own}", lambda keys: f"(FROM ({known}) SEMI JOIN {keys} USING ({self._key}))")
        for turn, delivery in enumerate(batch):
            own = f"SELECT * FROM ({rows}) WHERE delivery_sqn = {delivery.sqn}"
            comparison = self._note(delivery, before, own, counted[delivery.sqn], kept.get(turn, 0), live_before)
            if delivery.kind.is_delta:  # the batch has fetched its keys' rows, so the holds need not ask the warehouse
                old_rows = partial(batch_sql.rows_before, source, live, rows, turns, turn)
                comparison = replace(comparison, old_rows=old_rows)
            yield replace(comparison, batch=together)
            before.append(delivery)
            if is_snapshot:
                live_before = (live_before or 0) + comparison.changes.inserted - comparison.changes.deleted

    def _note(
        self,
        delivery: Delivery,
        before: list[Delivery],
        rows: str,
        counted: Mapping[str, int],
        kept: int,
        live_before: int | None,
        of_own_keys: str | None = None,
    ) -> Comparison:
        """Add a compared delivery's counts to the revision, and return its comparison.

        `counted` has the number of its history `rows` by I, U and D. `of_own_keys` has the live rows of a delta's keys,
        if they have been fetched.
        """
        changes = Changes(inserted=counted.get("I", 0), updated=counted.get("U", 0), deleted=counted.get("D", 0))
        summary, by_filter, earlier = self._staged.summary(delivery), 0, len(before)
        if summary.filtered_deletes and changes.deleted:
            by_filter = self._engine.count(deletes_by_filter(self._source, f"({rows})", self._staged.scan(delivery)))
        changes = completed(changes, delivery.kind, summary, kept, by_filter)
        self.revision.added.append(Loaded.of(delivery, summary, changes))

        def old_rows(keys: str) -> str:
            return self._old_rows(keys, before[:earlier], of_own_keys)

        return Comparison(self._source, self._engine, delivery, changes, live_before, rows, old_rows)

    def _old_rows(self, keys: str, before: list[Delivery], of_own_keys: str | None) -> str:
        """Return the rows that some keys had before a delivery.

        The warehouse is asked only if no table at hand has them.
        """
        if of_own_keys or before[-1].kind.is_snapshot:
            rows = of_own_keys or self._staged.scan(before[-1])
            return f"(SELECT {self._compared} FROM {rows} SEMI JOIN {keys} USING ({self._key}))"
        return self._live_rows(keys, before)

    def _delegate(self, comparer: Comparer, delivery: Delivery, before: list[Delivery]) -> tuple[str, int, int | None]:
        """Have the comparer compare a delivery.

        Return its history rows, its staged row count and the earlier live count.
        """
        if delivery.kind.is_delta:
            last, live_before = None, None
            live: str | None = self._live_rows(self._staged.scan(delivery), before)
        else:
            last, (live, live_before) = before[-1], self._carried(before)
        changes, kept = comparer.changes(delivery, last, live)
        self.revision.rows.append(rows := self._stamped(changes, delivery))
        return rows, kept, live_before

    def _stamped(self, changes: str, delivery: Delivery) -> str:
        return f"""
            SELECT *, {sql.literal(delivery.as_of)} AS valid_from, CAST({delivery.sqn} AS BIGINT) AS delivery_sqn
            FROM ({changes})
        """

    def _keep_own(self, changes: str, delivery: Delivery) -> str:
        """Add one delivery's changes to the revision, and return a query for its history rows."""
        return f"{self._keep(self._stamped(changes, delivery))} WHERE delivery_sqn = {delivery.sqn}"

    def _keep(self, rows: str) -> str:
        """Add history rows to the revision's table of changed rows, and return a query for that whole table."""
        if self._changed_rows:
            self._engine.execute(f"INSERT INTO {self._changed_rows} {rows}")
        else:
            self._changed_rows = self._engine.table(rows)
            self.revision.rows.append(f"SELECT * FROM {self._changed_rows}")
        return f"SELECT * FROM {self._changed_rows}"

    def _planned(self) -> str:
        """Return a query for all history rows that the revision has so far."""
        return f"SELECT * FROM ({' UNION ALL '.join(self.revision.rows)})"

    def _protected_keys(self, delivery: Delivery) -> str | None:
        return self._staged.scan(delivery, "protected_keys") if self._staged.summary(delivery).protected_keys else None

    def _with_carried(self, rows: str, carried: str | None) -> str:
        return f"(SELECT {self._compared} FROM {rows}{f' UNION ALL {carried}' if carried else ''})"

    def _carried(self, snapshots: list[Delivery]) -> tuple[str | None, int]:
        """Return the rows that stay live because the last snapshot rejected their keys, and the live row count."""
        *earlier, last = snapshots
        kept = self._staged.summary(last).kept
        if earlier and (protected_keys := self._protected_keys(last)):
            carried = self._live_rows(protected_keys, earlier)
            return carried, kept + self._engine.count(carried)
        return None, kept

    def _live_rows(
        self, keys: str | None, deliveries: list[Delivery], *, revised: bool = True, columns: str = ""
    ) -> str:
        """Return the live rows of some keys after these deliveries: with the revision so far, or else as committed.

        They have the key and the tracked columns, unless `columns` lists others. None stands for all keys.
        """
        returned = columns or self._compared
        columns = f"{returned}, change_indicator, valid_from, delivery_sqn"
        order = [delivery.sqn for delivery in deliveries]
        stored = (self.revision.based_on or set()).intersection(order) - (self.revision.removed if revised else set())
        parts = []
        if stored:
            found = self._stored_rows(keys, columns)
            parts.append(f"SELECT {columns} FROM {found} WHERE {sql.among('delivery_sqn', stored)}")
        if revised and self.revision.rows:
            chosen = f"SEMI JOIN {keys} USING ({self._key})" if keys else ""
            parts.append(f"SELECT {columns} FROM ({self._planned()}) {chosen}")
        if not parts:
            return f"(SELECT {returned} FROM {self._staged.scan(self._committed[0])} WHERE FALSE)"
        ranks = f"SELECT unnest([{sql.literals(order)}]) AS delivery_sqn, unnest(range({len(order)})) AS _tb_rank"
        live = self._engine.table(f"""
            SELECT {returned} FROM ({" UNION ALL ".join(parts)}) JOIN ({ranks}) USING (delivery_sqn)
            QUALIFY row_number() OVER (PARTITION BY {self._key} ORDER BY _tb_rank DESC, valid_from DESC) = 1
                AND change_indicator <> 'D'
        """)
        return f"(SELECT * FROM {live})"

    def _stored_rows(self, keys: str | None, columns: str) -> str:
        """Return an engine table with at least these columns of the warehouse's history, for some keys or for all."""
        if keys:
            return self._warehouse.rows_of_keys(self._source, f"SELECT {self._key} FROM {keys}")
        return self._warehouse.select(f"SELECT {columns} FROM {relations.history(self._source.name)}")
