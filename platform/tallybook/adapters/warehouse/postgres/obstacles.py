"""Finds, by reading alone, the objects of users that keep a source's tables from being made anew.

A commit asks before it changes anything, and a dry run asks too, so the two refuse alike. Whether a view survives is
for Postgres to say: it parses the view's query, with rows of NULLs of the new types in place of the changed relations.
"""

import re
from collections.abc import Collection, Iterable, Mapping

import psycopg

from tallybook.adapters.warehouse import relations
from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.postgres import as_of
from tallybook.adapters.warehouse.postgres.copy import Connection
from tallybook.adapters.warehouse.postgres.dependent_views import View, views_on
from tallybook.adapters.warehouse.postgres.in_place import cannot_carry_over, result_columns
from tallybook.adapters.warehouse.postgres.privileges import oid_of
from tallybook.core import sql
from tallybook.errors import StoreError

Shapes = Mapping[str, Mapping[str, str]]  # the columns and types of relations, by their quoted names

# These match SQL as Postgres writes it: keywords are in upper case, and any name that is not in lower case is quoted.
NAME = r'"(?:[^"]|"")+"|\b[a-z_][a-z0-9_]*'
TOKEN = re.compile(rf"'[^']*'|(?<!::)(?:ONLY )?(?P<schema>{NAME})\.(?P<name>{NAME})(?P<call>\()?|{NAME}|[()]")
ALIAS = re.compile(rf" (?:{NAME})")


def require_none(db: Database, connection: Connection, source: str, tables: Shapes, readers: Shapes) -> None:
    """Raise StoreError if an object keeps a source's `tables`, and its own views and function, from these shapes."""
    with connection.transaction(force_rollback=True):  # the rollback frees the locks that parsing takes
        _refuse_foreign_keys(db, tables)
        found = {table: db.columns(table) for table in tables}
        changed = [table for table in tables if found[table] and found[table] != tables[table]]
        if not changed:
            return
        lost = {t: [name for name, kind in found[t].items() if tables[t].get(name) != kind] for t in changed}
        functions = as_of.overloads(source, db.execute) if relations.history(source) in changed else []
        with connection.transaction(force_rollback=True):
            db.execute("SET LOCAL search_path = ''")  # so that the views' SQL names every schema
            callers = as_of.callers(source, db.execute) if functions else []
            direct = [view for table in changed if lost[table] for view in views_on(table, db.execute)]
        # A view that reads two of them is in two lists. Its last place is after all the views that it reads.
        listed = direct + callers
        last = {view.name: place for place, view in enumerate(listed)}
        dropped = [listed[place] for place in sorted(last.values())]
        _refuse_dependents(db, source, lost, dropped, functions)
        for table in changed:
            _try_expressions(db, connection, table, tables[table], lost[table])
        # A table's columns keep their order, and new ones come last.
        shapes = {t: {name: tables[t][name] for name in [*found[t], *tables[t]] if name in tables[t]} for t in changed}
        _try_views(connection, [view for view in dropped if view.name not in readers], {**shapes, **readers}, source)


def _refuse_foreign_keys(db: Database, tables: Iterable[str]) -> None:
    """Refuse a foreign key that points at one of the tables, since Postgres cannot truncate such a table."""
    for key, table in db.execute(f"""
        SELECT pg_describe_object(tableoid, oid, 0), confrelid::regclass::text FROM pg_constraint
        WHERE confrelid IN ({", ".join(map(oid_of, tables))}) AND conrelid <> confrelid ORDER BY 1
    """):
        raise StoreError(
            f"{table} has to be emptied and filled again, and the {key} refers to it. "
            "The table is as it was. Drop that foreign key, and run again."
        )


def _refuse_dependents(
    db: Database, source: str, lost: Mapping[str, list[str]], dropped: list[View], functions: list[str]
) -> None:
    """Refuse an object, other than a view, that needs a lost column or a view or function that has to be dropped.

    An object that belongs to what it needs, as an index belongs to its column, is dropped or rebuilt with it.
    """
    columns = [f"(attrelid = {oid_of(table)} AND {sql.among('attname', names)})" for table, names in lost.items()]
    our_views = f"CAST(ARRAY[{sql.literals(view.name for view in dropped)}] AS regclass[])"
    for dependent, needed in db.execute(f"""
        WITH going (class, id, part) AS (
            SELECT 'pg_class'::regclass, attrelid, attnum FROM pg_attribute WHERE {" OR ".join(columns)}
            UNION ALL SELECT 'pg_class'::regclass, oid, NULL FROM pg_class WHERE oid = ANY({our_views})
            UNION ALL SELECT 'pg_type'::regclass, reltype, NULL FROM pg_class WHERE oid = ANY({our_views})
            UNION ALL SELECT 'pg_proc'::regclass, unnest(CAST(ARRAY[{sql.literals(functions)}] AS regprocedure[])), NULL
        ), needs AS (
            SELECT d.* FROM pg_depend AS d
            JOIN going ON (refclassid, refobjid) = (class, id) AND refobjsubid = coalesce(part, refobjsubid)
        )
        SELECT pg_describe_object(classid, objid, objsubid), pg_describe_object(refclassid, refobjid, refobjsubid)
        FROM needs
        WHERE (classid, objid) NOT IN (SELECT classid, objid FROM needs WHERE deptype <> 'n')
          AND NOT (classid = 'pg_class'::regclass AND objid = ANY({our_views}))
        ORDER BY 1, 2
    """):
        raise StoreError(
            f"The config changes the columns of {source}, and the {dependent} depends on the {needed}. "
            "The table is as it was. Drop the former, run again, and create it again."
        )


def _try_expressions(
    db: Database, connection: Connection, table: str, wanted: Mapping[str, str], lost: Collection[str]
) -> None:
    """Refuse an index or a check whose expression does not fit a column's new type. A dropped column takes it along."""
    kept = f"""NOT EXISTS (
        SELECT FROM pg_depend JOIN pg_attribute ON (attrelid, attnum) = (refobjid, refobjsubid)
        WHERE (classid, objid, refobjid) = (class, id, {oid_of(table)})
          AND {sql.among("attname", (name for name in lost if name not in wanted))}
    )"""
    for described, expression in db.execute(f"""
        SELECT pg_describe_object(class, id, 0), pg_get_expr(tree, {oid_of(table)})
        FROM (
            SELECT 'pg_class'::regclass, indexrelid, tree
            FROM pg_index, LATERAL (VALUES (indexprs), (indpred)) AS v (tree) WHERE indrelid = {oid_of(table)}
            UNION ALL SELECT tableoid, oid, conbin FROM pg_constraint WHERE conrelid = {oid_of(table)}
        ) AS expressions (class, id, tree)
        WHERE tree IS NOT NULL AND {kept} ORDER BY 1
    """):
        try:
            result_columns(connection, f"SELECT {expression} FROM ({_nulls(wanted)}) AS t")
        except psycopg.ProgrammingError as error:
            if _parses(connection, f"SELECT {expression} FROM ({_nulls(db.columns(table))}) AS t"):
                raise cannot_carry_over(described, error) from error


def _try_views(connection: Connection, dropped: list[View], shapes: Shapes, source: str) -> None:
    """Refuse the first view that cannot be created again. Each view's new columns are what the next ones read."""
    after = dict(shapes)
    for view in dropped:
        try:
            after[view.name] = result_columns(connection, _reading(after, view.query))
        except psycopg.DatabaseError as error:
            if isinstance(error, psycopg.OperationalError):
                raise
            # A view that fails on today's columns too fails for another reason, such as a right that this role lacks.
            before = {name: _columns_today(connection, name, source) for name in after if name in _read_by(view)}
            if _parses(connection, _reading(before, view.query)):
                raise cannot_carry_over(f"view {view.name}", error) from error


def _columns_today(connection: Connection, relation: str, source: str) -> dict[str, str]:
    arguments = "(NULL)" if relation == relations.as_of(source) else ""
    return result_columns(connection, f"SELECT * FROM {relation}{arguments}")


def _parses(connection: Connection, query: str) -> bool:
    try:
        result_columns(connection, query)
    except psycopg.OperationalError:
        raise
    except psycopg.DatabaseError:
        return False
    return True


def _nulls(columns: Mapping[str, str]) -> str:
    return f"SELECT {', '.join(f'CAST(NULL AS {kind}) AS {sql.name(name)}' for name, kind in columns.items())}"


def _relation(token: re.Match[str]) -> str | None:
    """Return the quoted form of a name with a schema, if the token is one."""
    parts = token["schema"], token["name"]
    return ".".join(part if part.startswith('"') else sql.name(part) for part in parts) if token["name"] else None


def _read_by(view: View) -> set[str | None]:
    return set(map(_relation, TOKEN.finditer(view.query)))


def _reading(shapes: Shapes, query: str) -> str:
    """Return a view's query with a row of NULLs in place of each of these relations and table functions."""
    closers: list[str] = []  # for each open parenthesis, what to write where it closes

    def replaced(token: re.Match[str]) -> str:
        columns = shapes.get(_relation(token) or "")
        if token[0] == ")":
            return closers.pop()
        if token[0] == "(" or token["call"]:
            closers.append("))" if columns else ")")
            return f"({_nulls(columns)} FROM {token[0]}" if columns else token[0]
        if columns is None:
            return token[0]
        return f"({_nulls(columns)})" + ("" if ALIAS.match(query, token.end()) else f" {token['name']}")

    return TOKEN.sub(replaced, query)
