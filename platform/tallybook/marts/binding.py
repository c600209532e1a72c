"""Binds marts' SQL against empty tables that have the configs' columns.

The engine is the judge, but a warehouse may have tables, functions and rules that it lacks. So an error is a mistake
only if the warehouse would give it too. Any other leaves the query unbound.
"""

import re
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass, field
from datetime import date
from difflib import get_close_matches

import duckdb
from sqlglot import exp

from tallybook.adapters.warehouse import metadata, relations
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.config.mart import Mart
from tallybook.core import sql
from tallybook.errors import ConfigError, QueryError, TallybookError
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.engine_errors import worded
from tallybook.marts.query import LOADED, Query

UNKNOWN = re.compile(r'(Function|Type) with name "?(\w+)"? does not exist')
NO_COLUMN = re.compile(r'(?:Referenced column|Referenced table|does not have a column named) "([^"]+)"')
# The engine's other errors that Postgres and BigQuery would give as well.
WRONG_ANYWHERE = re.compile(
    r"must appear in the GROUP BY|cannot contain aggregates|Ambiguous reference|side of join|same number of result"
    r"|'(sum|avg|round|abs|stddev\w*|var\w*)\((VARCHAR|DATE)"
    r"|(type |'[-+*/]\()VARCHAR(,| and type) (INTEGER|BIGINT|DOUBLE|DECIMAL)"
)


@dataclass(frozen=True)
class Binding:
    """What binding a query has shown: its columns, or a mistake, or why it could not be bound."""

    columns: dict[str, str] = field(default_factory=dict)
    mistake: ConfigError | None = None
    unbound: str = ""
    objection: str = ""  # the engine's error, if it is about SQL that another warehouse may accept


class EmptyWarehouse:
    """An in-memory database in which tables are created as queries need them.

    `defines` is the real warehouse's method. It is called only for a function or a type that the engine lacks.
    """

    def __init__(self, catalog: Catalog, defines: Callable[[str], bool | None]) -> None:
        self._catalog, self._dialect, self._defines = catalog, catalog.warehouse_dialect, defines
        self._bound: dict[str, Binding] = {}
        off = "enable_external_access", "autoinstall_known_extensions", "python_enable_replacements"
        self._db = duckdb.connect(config=dict.fromkeys(off, False))
        self._db.execute("CREATE SCHEMA history; CREATE SCHEMA marts; CREATE SCHEMA metadata")
        self._add(metadata.LOADED, metadata.COLUMNS["loaded"])

    def close(self) -> None:
        self._db.close()

    def bindings(self, plan: BuildPlan) -> list[Binding]:
        """Bind a mart's query, and then its `ready` and its `checks`."""
        others = *plan.ready.values(), *plan.checks.values()
        return [self.table_of(plan), *(self.bind(query, plan.mart) for query in others)]

    def table_of(self, plan: BuildPlan) -> Binding:
        """Bind a mart's query, and create the table that it gives. The result has that table's columns."""
        if plan.name not in self._bound:
            self._bound[plan.name] = Binding()  # for a query that reads its own table
            own, table = plan.mart.grain.columns, sql.name("marts", plan.name)
            if declared := {name: column.sql_type for name, column in plan.mart.columns.items()}:
                self._add(table, own | declared)
            found = self.bind(plan.query, plan.mart)
            if found.columns:
                given = {name.lower() if name.lower() in own else name: kind for name, kind in found.columns.items()}
                found = Binding((declared or given) | own)
                self._add(table, found.columns)
            self._bound[plan.name] = found
        return self._bound[plan.name]

    def bind(self, query: Query, mart: Mart) -> Binding:
        for source in (read.source for read in query.sources):
            for relation in relations.history, *relations.VIEWS:
                self._add(relation(source.name), relation.types(source))
        try:
            if self._dialect:
                query.for_day(mart.first_day, self._dialect)
        except ConfigError as error:
            return Binding(mistake=error)
        if unknown := [read.mart for read in query.marts if not self._has_table(read.mart)]:
            return Binding(unbound=f"the columns of marts.{unknown[0]} are not known")
        if query.tree.find(exp.Pivot):
            return Binding(unbound="the columns of a PIVOT can depend on the rows")
        try:
            statement = query.for_day(mart.first_day, "duckdb")
            described = self._db.execute(f"DESCRIBE SELECT * FROM ({statement})").fetchall()
        except ConfigError:
            return Binding(unbound="it has no translation for DuckDB, which binds it")
        except duckdb.Error as error:
            return self._judge(query, mart.first_day, error)
        return Binding({name: kind for name, kind, *_ in described})

    def _has_table(self, name: str) -> bool:
        with suppress(ConfigError):  # that mart's own check tells it
            plan = self._catalog.plan(name)
            return bool(self.table_of(plan).columns or plan.mart.columns)
        return False

    def _judge(self, query: Query, day: date, error: duckdb.Error) -> Binding:
        problem, is_engine, text = worded(str(error)), self._dialect == "duckdb", query.template.text
        missing = NO_COLUMN.search(problem)
        if unknown := UNKNOWN.search(problem):
            kind, name = unknown[1].lower(), unknown[2]
            is_defined = self._is_defined(name, query, day)
            has_schema = re.search(rf'\."?{name}\b', text, re.IGNORECASE)
            if is_defined or (is_defined is None and (has_schema or not is_engine)):
                return Binding(unbound=f"only the warehouse can know the {kind} {name}")
            near = get_close_matches(name.lower(), re.findall(r'Did you mean "(\w+)"', problem), cutoff=0.8)
            problem = f"there is no {kind} '{name}'." + (f" Did you mean '{near[0]}'?" if near else "")
            if is_defined is None:
                problem += f" The warehouse could not be asked, so if the {kind} is your own, write main.{name}."
        elif missing and re.search(rf"\b{re.escape(missing[1])}\.\w+\((?!\))", text):
            # The engine takes a schema that it lacks for a column, if it has a function of the name that follows.
            return Binding(unbound=f"only the warehouse can know the schema {missing[1]}")
        elif not isinstance(error, duckdb.BinderException | duckdb.ParserException) or (
            query.reads_foreign_tables and "Catalog" in problem
        ):
            if tables := [read.name for read in query.other_tables if read.name != LOADED]:
                return Binding(unbound=f"only the warehouse can know {query.template.for_day(tables[0], day)}")
            return Binding(unbound=f"it needs more than DuckDB has without the warehouse ({problem})")
        elif not (is_engine or self._is_wrong_anywhere(problem, query)):
            return Binding(unbound=f"the warehouse may accept what DuckDB does not ({problem})", objection=problem)
        offset = query.offset_of(str(error), query.for_day(day, "duckdb"), "duckdb")
        return Binding(mistake=query.mistake(offset, problem))

    def _is_wrong_anywhere(self, problem: str, query: Query) -> bool:
        # Warehouses differ in the columns that a table function gives.
        if any(not table.name for table in query.tree.find_all(exp.Table)) or query.tree.find(exp.Unnest, exp.Lateral):
            return False
        missing = NO_COLUMN.search(problem)
        if not missing:
            return bool(WRONG_ANYWHERE.search(problem))
        # Postgres names a column that has no alias after its function, or after the column that it casts.
        casts = (cast.name for cast in query.tree.find_all(exp.Cast) if isinstance(cast.parent, exp.Select))
        return missing[1].lower() not in map(str.lower, [*re.findall(r"(\w+)\(", query.template.text), *casts])

    def _is_defined(self, name: str, query: Query, day: date) -> bool | None:
        """Return whether the warehouse has a function or a type that the engine lacks, or None if it cannot tell."""
        # The warehouse's translation may use another name than the engine's does.
        if self._dialect and re.search(rf"\b{name}\b", query.for_day(day, self._dialect), re.IGNORECASE):
            with suppress(TallybookError, OSError):
                return self._defines(name)
        return None

    def _add(self, table: str, columns: dict[str, str]) -> None:
        declared = ", ".join(f"{sql.name(name)} {kind}" for name, kind in columns.items())
        self._db.execute(f"CREATE TABLE IF NOT EXISTS {table} ({declared})")


def select(catalog: Catalog, warehouse: Warehouse, query: Query, mart: Mart, day: date) -> str:
    """Run a query for display, and return the engine's table. If it fails, binding it places the mistake best."""
    try:
        with query.placing_errors(statement := query.for_day(day, warehouse.DIALECT), warehouse.DIALECT):
            return warehouse.select_native(statement)
    except QueryError as error:
        with closing(EmptyWarehouse(catalog, warehouse.defines)) as empty:
            raise empty.bind(query, mart).mistake or error from None
