"""Changes tables and views in place, so that their grants, their indexes and the views on them survive."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import psycopg

from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.postgres import as_of
from tallybook.adapters.warehouse.postgres.copy import Connection
from tallybook.adapters.warehouse.postgres.dependent_views import View, options_of, views_on
from tallybook.adapters.warehouse.postgres.privileges import owner_of
from tallybook.core import sql
from tallybook.errors import StoreError


def as_stored(connection: Connection, columns: Mapping[str, str]) -> dict[str, str]:
    """Return the columns with their types as Postgres's catalog spells them. The types must be valid in Postgres."""
    if "GEOMETRY" in columns.values() and connection.execute("SELECT to_regtype('geometry')").fetchone() == (None,):
        raise StoreError(
            "A geometry column needs PostGIS, which the warehouse's database does not have on its search path. "
            "Install PostGIS on the server, run CREATE EXTENSION postgis in that database, and run again."
        )
    nulls = (f"CAST(NULL AS {kind}) AS {sql.name(kind)}" for kind in set(columns.values()))
    spelled = result_columns(connection, f"SELECT {', '.join(nulls)}")
    return {name: spelled[kind] for name, kind in columns.items()}


def result_columns(connection: Connection, query: str) -> dict[str, str]:
    """Return the columns and types that a query would give. It is only parsed, which needs no right to its tables."""
    with connection.transaction():
        result = connection.pgconn.prepare(b"", query.encode())
        if result.status == psycopg.pq.ExecStatus.COMMAND_OK:
            result = connection.pgconn.describe_prepared(b"")
        if result.status != psycopg.pq.ExecStatus.COMMAND_OK:
            raise psycopg.errors.error_from_result(result)
    places = range(result.nfields)
    kinds = connection.execute(
        "SELECT format_type(kind, modifier) FROM unnest(%s::oid[], %s::int[]) AS types (kind, modifier)",
        [[result.ftype(n) for n in places], [result.fmod(n) for n in places]],
    )
    return {(result.fname(n) or b"").decode(): kind for n, (kind,) in enumerate(kinds)}


@contextmanager
def reshaping(
    db: Database, table: str, wanted: dict[str, str], ours: Sequence[str], *, truncate: bool = True
) -> Iterator[None]:
    """Empty a table and alter it to the wanted columns. It is never dropped, so grants and indexes survive.

    The caller must create the views named in `ours` inside the block, where each comes after those that it reads.
    Other views are restored afterwards. Without `truncate`, the rows are deleted one by one.
    """
    if not db.columns(table):
        db.create_table(table, wanted)
        truncate = False  # it has no old rows, and older snapshots need not see its new ones
    found = db.columns(table)
    alterations = [
        f"ALTER {sql.name(name)} TYPE {wanted[name]} USING NULL" if name in wanted else f"DROP {sql.name(name)}"
        for name, kind in found.items()
        if wanted.get(name) != kind
    ]
    set_aside = views_on(table, db.execute) if alterations else []
    for view in reversed(set_aside):
        with _carrying_over(view):
            view.drop(db.execute)
    # A query locks a view before what the view reads, so the other order could deadlock with it.
    for name in filter(db.columns, reversed(ours)):
        db.execute(f"ALTER VIEW {name} OWNER TO {owner_of(name, db.execute)}")  # LOCK would lock shared tables too
    if truncate:
        db.empty(table)
    else:
        db.execute(f"DELETE FROM {table}")
    alterations += [f"ADD {sql.name(name)} {kind}" for name, kind in wanted.items() if name not in found]
    if alterations:
        db.execute(f"ALTER TABLE {table} {', '.join(alterations)}")
    yield
    for view in set_aside:
        with _carrying_over(view):
            if view.name not in ours:
                view.create(db.execute)
            elif view.options:
                db.execute(f"ALTER VIEW {view.name} SET {view.options.removeprefix('WITH')}")
            view.restore(db.execute)


@contextmanager
def without_as_of(db: Database, source: str) -> Iterator[None]:
    """Drop `NAME_as_of`, whose columns cannot be altered. The views that call it are restored after the block."""
    set_aside = as_of.callers(source, db.execute)
    for view in reversed(set_aside):
        with _carrying_over(view):
            view.drop(db.execute)
    as_of.drop(source, db.execute)
    yield
    for view in set_aside:
        with _carrying_over(view):
            view.create(db.execute)
            view.restore(db.execute)


def replace_view(db: Database, view: str, query: str, columns: list[str]) -> None:
    """Create or replace a view. Postgres requires a replacement to keep the old columns' order."""
    in_order = dict.fromkeys([*db.columns(view), *columns])
    options = options_of(view, db.execute)  # replacing a view would reset them
    db.execute(f"CREATE OR REPLACE VIEW {view} {options} AS SELECT {sql.names(in_order)} FROM ({query}) AS v")


@contextmanager
def _carrying_over(view: View) -> Iterator[None]:
    try:
        yield
    except psycopg.ProgrammingError as error:
        raise cannot_carry_over(f"view {view.name}", error) from error


def cannot_carry_over(described: str, error: psycopg.Error) -> StoreError:
    """Return the error for a user's object, described as in "view NAME", that does not fit the new columns."""
    return StoreError(
        f"The config drops or retypes a column, and the {described} cannot be carried over: "
        f"{error.diag.message_primary}. The table is as it was. Change or drop that {described.split()[0]}, and run "
        "again."
    )
