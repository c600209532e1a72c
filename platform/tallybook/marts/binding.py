"""Checks marts' SQL against empty tables that have the configs' columns, without opening any store."""

import duckdb

from tallybook.adapters.warehouse import relations
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.marts.catalog import BuildPlan


class EmptyWarehouse:
    """An in-memory database in which tables are created as queries need them. Check marts in dependency order."""

    def __init__(self) -> None:
        self._db = duckdb.connect(config={"enable_external_access": False, "autoinstall_known_extensions": False})
        self._db.execute("CREATE SCHEMA history; CREATE SCHEMA marts")

    def close(self) -> None:
        self._db.close()

    def mistake_in(self, plan: BuildPlan) -> str | None:
        """Return why a mart's SQL does not fit the columns that it reads, if it does not.

        SQL that needs a table or a function which only the real warehouse has is not judged.
        """
        queries = [plan.query, *plan.ready.values(), *plan.checks.values()]
        for read in (read for query in queries for read in query.sources):
            self._add_source(read.source)
        table = sql.name("marts", plan.name)
        if plan.mart.columns:
            self._add(table, {name: column.sql_type for name, column in plan.mart.columns.items()})
        for query in queries:
            rows = f"SELECT * FROM ({query.for_day(plan.mart.start, 'duckdb')}) LIMIT 0"
            try:
                self._db.execute(rows)
            except duckdb.BinderException as error:
                return str(error).splitlines()[0].removeprefix("Binder Error: ")
            except duckdb.Error:
                continue
            if query is plan.query:  # its checks, and later marts, read the table that it gives
                self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} AS {rows}")
                for name, kind in plan.mart.grain.columns.items():  # an hourly mart's query need not give `date`
                    self._db.execute(f"ALTER TABLE {table} ADD COLUMN IF NOT EXISTS {sql.name(name)} {kind}")
        return None

    def columns_of(self, plan: BuildPlan) -> dict[str, str]:
        """Return the columns that a checked mart's table would have, or none if they cannot be told here."""
        try:
            described = self._db.execute(f"DESCRIBE {sql.name('marts', plan.name)}").fetchall()
        except duckdb.CatalogException:
            return {}
        own = plan.mart.grain.columns
        return {name.lower() if name.lower() in own else name: kind for name, kind, *_ in described} | own

    def _add_source(self, source: Source) -> None:
        for relation in relations.history, *relations.VIEWS:
            self._add(relation(source.name), relation.types(source))

    def _add(self, table: str, columns: dict[str, str]) -> None:
        declared = ", ".join(f"{sql.name(name)} {kind}" for name, kind in columns.items())
        self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({declared})")
