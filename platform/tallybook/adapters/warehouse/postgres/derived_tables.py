"""The derived tables on Postgres: their indexes, their privileges, and the space of their dead rows.

They hold the history's rows without its row security, and only their owner may read them. So a source has none if its
history has row security, or if a view of it runs with other privileges than those of the history's owner.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.derived import BULK_ROWS, VALID_TO, DerivedState, DerivedTables
from tallybook.adapters.warehouse.postgres import in_place, indexes
from tallybook.adapters.warehouse.postgres.indexes import Index
from tallybook.adapters.warehouse.postgres.privileges import keep_to_owner, oid_of, owner_of
from tallybook.adapters.warehouse.relations import Relation
from tallybook.config.source import Source
from tallybook.core import sql

FEW_DEAD_ROWS = 10_000
RUNS_AS_READER = "array_to_string(v.reloptions, ',') ~* 'security_invoker=(t|y|on|1)'"


class PostgresDerivedTables(DerivedTables):
    def state_of(self, source: str) -> DerivedState:
        tables = ", ".join(map(oid_of, (relations.history(source), relations.live(source), relations.ended(source))))
        our_views = f"{oid_of(relations.current(source))}, {oid_of(relations.versions(source))}"
        may_read = f"coalesce(has_table_privilege(v.relowner, {oid_of(relations.live(source))}, 'SELECT'), FALSE)"
        found = self._warehouse.execute(f"""
            SELECT relname, relrowsecurity OR EXISTS (
                       SELECT FROM pg_class AS v
                       WHERE v.oid IN ({our_views})
                         AND ({RUNS_AS_READER} OR (v.relowner <> t.relowner AND NOT {may_read}))
                   ),
                   (SELECT count(DISTINCT ev_class) FROM pg_rewrite AS rule JOIN pg_depend ON objid = rule.oid
                    WHERE ev_class IN ({our_views}) AND classid = 'pg_rewrite'::regclass AND refobjid = t.oid),
                   (SELECT json_object_agg(attname, format_type(atttypid, atttypmod) ORDER BY attnum)
                    FROM pg_attribute WHERE attrelid = t.oid AND attnum > 0 AND NOT attisdropped)
            FROM pg_class AS t WHERE t.oid IN ({tables})
        """)
        restricted = {name for name, is_restricted, _, _ in found if is_restricted}
        live = relations.live.name(source)
        return DerivedState(
            source,
            columns={name: columns or {} for name, _, _, columns in found},
            readers=sum(readers for name, _, readers, _ in found if name == live),
            is_restricted=source in restricted,
            is_altered=bool(restricted - {source}),
        )

    def _view_queries(self, source: Source) -> dict[Relation, str]:
        return {
            view: f"SELECT * FROM ({query}) AS d WHERE {_guard(source.name, view.name(source.name))}"
            for view, query in super()._view_queries(source).items()
        }

    @contextmanager
    def _emptying(self, source: Source, state: DerivedState) -> Iterator[None]:
        execute, history = self._warehouse.execute, relations.history(source.name)
        with ExitStack() as reshaping:
            for derived, columns in state.wanted_columns.items():
                table = derived(source.name)
                reshaping.enter_context(in_place.reshaping(self._warehouse, table, columns, ours=()))
                if derived not in state.ours:
                    keep_to_owner(table, history, execute)
                elif state.is_altered:
                    execute(f"ALTER TABLE {table} OWNER TO {owner_of(history, execute)}, DISABLE ROW LEVEL SECURITY")
            yield

    @contextmanager
    def _filling(self, source: Source) -> Iterator[None]:
        """Build the indexes afterwards, which is much faster."""
        tables, key = relations.names(source.name, relations.DERIVED), list(source.key)
        indexes.keep(source.name, tables, [], self._warehouse.execute)
        yield
        by_key = [Index("live_", relations.live(source.name), key), Index("ended_", relations.ended(source.name), key)]
        indexes.keep(source.name, tables, by_key, self._warehouse.execute)

    def _prepare(self, source: Source, changed_rows: int, ended_rows: int) -> None:
        """Choose between looking keys up and scanning, since no statistics cover the rows that were just written."""
        size = f"SELECT reltuples FROM pg_class WHERE oid = {oid_of(relations.live(source.name))}"
        scans = changed_rows >= BULK_ROWS and 10 * changed_rows > self._warehouse.execute(size)[0][0]
        # Every method is set, because an earlier call in this transaction may have chosen the other way.
        settings = {"jit": False, "enable_hashjoin": scans, "enable_mergejoin": scans, "enable_nestloop": not scans}
        self._warehouse.execute("; ".join(f"SET LOCAL {name} = {is_on}" for name, is_on in settings.items()))

    def _end_versions(self, source: Source, ends: str) -> None:
        """Move the rows in one statement, which looks each key up only once."""
        columns, live = relations.live.columns(source), relations.live(source.name)
        self._warehouse.execute(f"""
            WITH moved AS (
                DELETE FROM {live} AS l USING ({ends}) AS n WHERE {sql.equal(source.key, "l", "n")}
                RETURNING {sql.names(columns, "l")}, n.valid_from
            )
            INSERT INTO {relations.ended(source.name)} ({sql.names(columns)}, {VALID_TO}) SELECT * FROM moved
        """)

    def is_bloated(self, source: str) -> bool:
        """Return whether this transaction leaves the live table with over half as many dead rows as live ones."""
        deleted, inserted = (f"pg_stat_get_xact_tuples_{change}(t)" for change in ("deleted", "inserted"))
        [(is_bloated,)] = self._warehouse.execute(f"""
            SELECT pg_stat_get_dead_tuples(t) + {deleted}
                   > {FEW_DEAD_ROWS} + (pg_stat_get_live_tuples(t) + {inserted} - {deleted}) / 2
            FROM {oid_of(relations.live(source))} AS t
        """)
        return bool(is_bloated)


def _guard(source: str, view: str) -> str:
    """Return a condition that is true, or else raises an error where the derived tables would show the wrong rows.

    Postgres evaluates it once for a query. A cast raises the error, so that the view needs no function of ours.
    """
    history, live = (f"{sql.literal(table)}::regclass" for table in (relations.history(source), relations.live(source)))
    too_new = f"history.{view} was made again after this transaction began. Read it in a new transaction."
    unheeded = f"history.{source} has new row security. `tallybook run {source}` makes its views heed it."
    return f"""(
        SELECT CAST(CASE
            WHEN NOT EXISTS (SELECT FROM pg_class WHERE oid = {live}) THEN {sql.literal(too_new)}
            WHEN EXISTS (
                SELECT FROM pg_class AS t JOIN pg_class AS v USING (relnamespace)
                WHERE t.oid = {history} AND v.relname = {sql.literal(view)}
                  AND t.relrowsecurity
                  AND (t.relforcerowsecurity OR {RUNS_AS_READER} OR NOT pg_has_role(v.relowner, t.relowner, 'USAGE'))
            ) THEN {sql.literal(unheeded)}
            ELSE 'true'
        END AS boolean)
    )"""
