"""Works out a revision for a source of whole snapshots, of deltas or of appends, by one walk along the timeline."""

from collections.abc import Iterator

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.history import compare
from tallybook.history.comparison import Comparer, Comparison, StagedTables
from tallybook.history.counting import completed, deletes_by_filter
from tallybook.model.manifest import Changes
from tallybook.model.timeline import Delivery, in_order
from tallybook.warehouse.base import Warehouse
from tallybook.warehouse.revision import Loaded, Revision


class SequentialReplay:
    """For a source whose deliveries each apply on top of the table as the one before left it."""

    def __init__(
        self,
        source: Source,
        engine: Engine,
        warehouse: Warehouse,
        staged: StagedTables,
        committed: list[Delivery] | None,
    ) -> None:
        """`committed` is what the warehouse holds; with None, its table is made anew."""
        self._source, self._engine, self._warehouse, self._staged = source, engine, warehouse, staged
        self._committed, self._comparer = committed or [], staged.comparer
        self._key = sql.names(source.key)
        self._compared = sql.names([*source.key, *source.tracked])
        self._changed_rows: str | None = None
        # The keys whose live rows may differ, at this point of the walk, from what they were there before.
        self._stale_keys: str | None = None
        self._all_stale = False
        self.revision = Revision(based_on=None if committed is None else {d.sqn for d in committed})

    def walk(self, wanted: list[Delivery]) -> Iterator[Comparison]:
        """Yield each delivery that has to be loaded or redone, in order, so that it can be judged."""
        old, new = set(self._committed), set(wanted)
        last_to_stay = max((d.position for d in old & new), default=None)
        before: list[Delivery] = []
        for delivery in in_order(old | new):
            matters_later = last_to_stay is not None and delivery.position < last_to_stay
            if delivery not in new:
                self.revision.removed.add(delivery.sqn)
                if matters_later:
                    self._mark_stale(delivery, self._staged.scan(delivery) if delivery.kind.is_delta else "")
                continue
            if delivery not in old:
                yield self._compare(delivery, before)
                if matters_later:
                    self._mark_stale(delivery, f"({self._planned()} WHERE delivery_sqn = {delivery.sqn})")
            elif self._is_affected(delivery):
                self.revision.removed.add(delivery.sqn)
                yield self._compare(delivery, before)
                if matters_later:
                    self._clear_stale(delivery, before)
            before.append(delivery)

    def _mark_stale(self, delivery: Delivery, rows: str) -> None:
        """Note that a delivery was added or removed, so that later ones may do something else to these rows' keys."""
        if delivery.kind.is_snapshot:
            self._all_stale = True
        elif delivery.kind.is_delta:
            earlier = f"UNION SELECT * FROM {self._stale_keys}" if self._stale_keys else ""
            self._set_stale_keys(f"SELECT {self._key} FROM {rows} {earlier}")

    def _is_affected(self, delivery: Delivery) -> bool:
        if self._all_stale or not self._stale_keys:
            return self._all_stale
        return self._engine.count(f"{self._staged.scan(delivery)} SEMI JOIN {self._stale_keys} USING ({self._key})") > 0

    def _clear_stale(self, delivery: Delivery, before: list[Delivery]) -> None:
        """Forget the keys that a delivery states: they are now as it says, whatever came before."""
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
        source, scan = self._source, self._staged.scan
        live_before = kept = None
        if delivery.is_import:
            self.revision.rows.append(rows := f"SELECT * FROM {scan(delivery, 'history')}")
        elif not source.key or not before:
            # No copy is made of these rows: the warehouse takes them straight from the staged table.
            rows = self._stamped(compare.all_new(source, scan(delivery)), delivery)
            self.revision.rows.append(rows)
        elif self._comparer:
            rows, kept, live_before = self._delegate(self._comparer, delivery, before)
        elif delivery.kind.is_delta:
            staged = scan(delivery)
            rows = self._keep(compare.delta(source, staged, self._live_rows(staged, before)), delivery)
        else:
            new, live, live_before = self._snapshot_sides(delivery, before)
            rows = self._keep(compare.snapshot(source, new, live, self._protected_keys(delivery)), delivery)
        counted = dict(self._engine.rows(f"SELECT change_indicator, count(*) FROM ({rows}) GROUP BY ALL"))
        changes = Changes(inserted=counted.get("I", 0), updated=counted.get("U", 0), deleted=counted.get("D", 0))
        kept = self._staged.table(delivery).count(self._engine) if kept is None else kept
        summary, by_filter = self._staged.summary(delivery), 0
        if summary.filtered_deletes and changes.deleted:
            by_filter = self._engine.count(deletes_by_filter(source, f"({rows})", scan(delivery)))
        changes = completed(changes, delivery.kind, summary, kept, by_filter)
        self.revision.added.append(Loaded.of(delivery, summary, changes))
        earlier = list(before)
        return Comparison(delivery, changes, live_before, rows, lambda keys: self._old_rows(keys, earlier))

    def _old_rows(self, keys: str, before: list[Delivery]) -> str:
        """Return the live rows of some keys. A snapshot's staged table has them, and is quicker than the warehouse."""
        if before[-1].kind.is_snapshot:
            last = self._staged.scan(before[-1])
            return f"(SELECT {self._compared} FROM {last} SEMI JOIN {keys} USING ({self._key}))"
        return self._live_rows(keys, before)

    def _delegate(self, comparer: Comparer, delivery: Delivery, before: list[Delivery]) -> tuple[str, int, int | None]:
        """Compare elsewhere. Return the history rows, and the counts of staged rows and of live rows before."""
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

    def _keep(self, changes: str, delivery: Delivery) -> str:
        rows = self._stamped(changes, delivery)
        if self._changed_rows:
            self._engine.execute(f"INSERT INTO {self._changed_rows} {rows}")
        else:
            self._changed_rows = self._engine.table(rows)
            self.revision.rows.append(f"SELECT * FROM {self._changed_rows}")
        return f"SELECT * FROM {self._changed_rows} WHERE delivery_sqn = {delivery.sqn}"

    def _planned(self) -> str:
        return f"SELECT * FROM ({' UNION ALL '.join(self.revision.rows)})"

    def _protected_keys(self, delivery: Delivery) -> str | None:
        return self._staged.scan(delivery, "protected_keys") if self._staged.summary(delivery).protected_keys else None

    def _snapshot_sides(self, delivery: Delivery, before: list[Delivery]) -> tuple[str, str, int]:
        """Return a snapshot's rows and the live rows before it, less what both have; and how many are live.

        The live rows are those of the last snapshot, and the old rows of the keys that it protected.
        """
        new, old = self._staged.table(delivery).apart_from(self._staged.table(before[-1]))
        live = f"SELECT {self._compared} FROM {old}"
        carried, count = self._carried(before)
        return new, f"({live} UNION ALL {carried})" if carried else f"({live})", count

    def _carried(self, snapshots: list[Delivery]) -> tuple[str | None, int]:
        """The old rows of the keys that the last snapshot protected_keys, if any; and how many rows are live in all."""
        *earlier, last = snapshots
        kept = self._staged.summary(last).kept
        if earlier and (protected_keys := self._protected_keys(last)):
            carried = self._live_rows(protected_keys, earlier)
            return carried, kept + self._engine.count(carried)
        return None, kept

    def _live_rows(self, keys: str, deliveries: list[Delivery], *, revised: bool = True) -> str:
        """Return the live rows of some keys after these deliveries: as revised so far, or as committed."""
        columns = f"{self._compared}, change_indicator, valid_from, delivery_sqn"
        order = [delivery.sqn for delivery in deliveries]
        stored = (self.revision.based_on or set()).intersection(order) - (self.revision.removed if revised else set())
        parts = []
        if stored:
            found = self._warehouse.rows_of_keys(self._source, f"SELECT {self._key} FROM {keys}")
            parts.append(f"SELECT {columns} FROM {found} WHERE {sql.among('delivery_sqn', stored)}")
        if revised and self.revision.rows:
            parts.append(f"SELECT {columns} FROM ({self._planned()}) SEMI JOIN {keys} USING ({self._key})")
        if not parts:
            return f"(SELECT {self._compared} FROM {self._staged.scan(self._committed[0])} WHERE FALSE)"
        ranks = f"SELECT unnest([{sql.literals(order)}]) AS delivery_sqn, unnest(range({len(order)})) AS _tb_rank"
        live = self._engine.table(f"""
            SELECT {self._compared} FROM ({" UNION ALL ".join(parts)}) JOIN ({ranks}) USING (delivery_sqn)
            QUALIFY row_number() OVER (PARTITION BY {self._key} ORDER BY _tb_rank DESC, valid_from DESC) = 1
                AND change_indicator <> 'D'
        """)
        return f"(SELECT * FROM {live})"
