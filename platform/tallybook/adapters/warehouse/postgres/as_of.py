"""The function `history.NAME_as_of(T)`, with one overload for each type that T may have.

It runs with its caller's privileges and reads `NAME_versions`, so it shows no role more than that view does.
"""

import re
from collections.abc import Mapping
from dataclasses import replace

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.postgres.dependent_views import View, views_calling
from tallybook.adapters.warehouse.postgres.privileges import Execute, owner_of
from tallybook.core import sql
from tallybook.errors import StoreError

INSTANTS = {
    "timestamptz": "$1",
    "timestamp": "timezone('UTC', $1)",
    "date": views.end_of_day("$1"),
    # Postgres picks this overload for a literal without a type. The subquery reads the text once, not for each row.
    "text": f"(SELECT {views.instant_of('$1')})",
}


def overloads(source: str, execute: Execute) -> list[str]:
    """Return the signatures of the source's overloads that exist."""
    signatures = (f"{relations.as_of(source)}({kind})" for kind in INSTANTS)
    return [found for found in signatures if execute(f"SELECT to_regprocedure({sql.literal(found)})") != [(None,)]]


def callers(source: str, execute: Execute) -> list[View]:
    """Return the views that call the function, defined so that they find its columns by name.

    Postgres writes a call with a list of all its columns, which would misname them once one has been dropped.
    """
    functions = overloads(source, execute)
    if not (found := views_calling(functions, execute)):
        return []
    [(name, columns)] = execute(f"""
        SELECT quote_ident(proname), string_agg(quote_ident(returned), ', ' ORDER BY place)
        FROM pg_proc, unnest(proargnames) WITH ORDINALITY AS names (returned, place)
        WHERE oid = to_regprocedure({sql.literal(functions[0])}) AND returned <> '' GROUP BY proname
    """)
    call = rf"(?<!\w){re.escape(name)}\("
    with_columns = re.compile(rf'({call}.*?\) (?:\w+|"[^"]+"))\({re.escape(columns)}\)', re.DOTALL)
    for view in found:
        if re.search(call, with_columns.sub("", view.query)):
            raise StoreError(
                f"The config changes the columns of {source}, and the view {view.name} renames those of {name} by "
                "their position. The table is as it was. Change or drop that view, and run again."
            )
    return [replace(view, query=with_columns.sub(r"\1", view.query)) for view in found]


def create(source: str, columns: Mapping[str, str], execute: Execute) -> None:
    """Create or replace the overloads. The body is a string, so that it does not keep the view from being dropped."""
    owner = owner_of(relations.history(source), execute)
    returned = ", ".join(f"{sql.name(name)} {kind}" for name, kind in columns.items())
    existing = overloads(source, execute)
    for kind, instant in INSTANTS.items():
        function, body = f"{relations.as_of(source)}({kind})", views.as_of_query(source, columns, instant)
        execute(f"""
            CREATE OR REPLACE FUNCTION {function} RETURNS TABLE ({returned})
            LANGUAGE sql STABLE PARALLEL SAFE SECURITY INVOKER AS {sql.literal(body)}
        """)
        if function not in existing:
            execute(f"ALTER FUNCTION {function} OWNER TO {owner}; GRANT EXECUTE ON FUNCTION {function} TO PUBLIC")


def drop(source: str, execute: Execute) -> None:
    for function in overloads(source, execute):
        execute(f"DROP FUNCTION {function}")
