"""Runs a mart's `ready` and `checks` queries. For a preview, it also runs the checks on a day that is not stored."""

from collections.abc import Mapping, Sequence
from datetime import date

import sqlglot
from sqlglot import exp
from sqlglot.errors import SqlglotError

from tallybook.adapters.warehouse.base import Warehouse
from tallybook.core import sql
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.query import Query
from tallybook.marts.translate import translate


def unmet(warehouse: Warehouse, queries: Mapping[str, Query], statements: Mapping[str, str]) -> list[str]:
    """Return the names of the queries that do not give a row of true values. `statements` has the SQL for each."""

    def holds(name: str) -> bool:
        with queries[name].placing_errors(statements[name], warehouse.DIALECT):
            first = warehouse.first_row(statements[name])
        return bool(first) and all(first)

    return [name for name in queries if not holds(name)]


def would_fail(warehouse: Warehouse, plan: BuildPlan, day: date, columns: Sequence[str]) -> list[str]:
    """Return the checks that a day would fail if it were built now. `columns` are those that its query gives."""
    with warehouse.connected():
        rows, queries = _table_with_day(warehouse, plan, day, columns), {}
        for name, check in plan.checks.items():
            tree = check.tree.copy()
            for column in tree.find_all(exp.Column):
                if (column.db.lower(), column.table.lower()) == ("marts", plan.name.lower()):
                    column.set("db", None)
            for table in [
                table for table in tree.find_all(exp.Table) if (table.db, table.name) == ("marts", plan.name)
            ]:
                table.replace(rows.subquery(table.args.get("alias") or plan.name.lower()))
            try:
                text = translate(tree, warehouse.DIALECT, written_in=plan.mart.dialect)
            except SqlglotError as error:
                raise check.mistake(None, f"it cannot be translated for {warehouse.DIALECT}: {error}") from None
            queries[name] = check.template.for_day(plan.query.template.for_day(text, day), day)
        return unmet(warehouse, plan.checks, queries)


def _table_with_day(warehouse: Warehouse, plan: BuildPlan, day: date, columns: Sequence[str]) -> exp.Query:
    """Return a query for what the mart's table would hold once the day is built."""
    table, own = sql.name("marts", plan.name), plan.mart.grain.values(day)
    others = [name for name in columns if name.lower() not in own]
    values = ", ".join(
        [*(f"{sql.literal(value)} AS {sql.name(name)}" for name, value in own.items()), *map(sql.name, others)]
    )
    query = f"SELECT {values} FROM new_rows"
    if own and warehouse.has_table("marts", plan.name) and set(warehouse.columns(table)) == {*own, *others}:
        other_days = f"{sql.name(plan.mart.grain.column)} <> {sql.literal(day)}"
        query += f" UNION ALL SELECT {sql.names([*own, *others])} FROM {table} WHERE {other_days}"
    tree = sqlglot.parse_one(query, "duckdb")
    assert isinstance(tree, exp.Query)
    next(found for found in tree.find_all(exp.Table) if not found.db).replace(plan.query.tree.subquery("new_rows"))
    return tree
