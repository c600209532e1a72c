"""Validates the SQL of a rule, of `where` and of a column: one expression whose value depends only on the row."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

import duckdb

from tallybook.core import sql
from tallybook.errors import suggest

Node = dict[str, Any]

BEYOND_THE_ROW = {
    "SUBQUERY": "a subquery",
    "WINDOW": "a window function",
    "STAR": "* or COLUMNS",
    "POSITIONAL_REFERENCE": "a column's number",
    "PARAMETER": "a parameter",
}
# The engine itself refuses volatile functions, such as random(). These vary between queries or versions.
NONDETERMINISTIC = re.compile(
    r"now|today|ago|localtime(stamp)?|transaction_timestamp|txid_current|(get_)?current_\w+|(session_)?user"
    r"|pg_\w+|version|hash|getvariable|in_search_path|json_(de)?serialize_\w+"
)
CLOCK_WORDS = re.compile(r"current_(date|time|timestamp)|localtime(stamp)?")  # functions that need no brackets
MUST_NOT_VARY = "An expression must give the same answer whenever it runs."


def is_broken(expression: str) -> str:
    """Return SQL that is true where the expression is false or raises an error. NULL passes."""
    return f"NOT coalesce(try(coalesce({_enclosed(expression)}, TRUE)), FALSE)"


def attempted(expression: str, then: str = "{}") -> str:
    """Return SQL for a list whose one item is the expression's value, put into `then`. An error gives NULL."""
    return f"try([{then.replace('{}', _enclosed(expression))}])"


@cache
def names_in(expression: str) -> tuple[str, ...]:
    """Return the column names that the expression uses, in lower case."""
    tree = _parse(_enclosed(expression))
    lambdas = (node for node in _nodes(tree) if node.get("syntax_type") == "LAMBDA_KEYWORD")
    variables = {name for node in lambdas for name in _names(node["lhs"])}
    return tuple(dict.fromkeys(name for name in _names(tree) if name not in variables))


@cache  # the sensor reads each config on every tick
def validate(expression: str, columns: tuple[tuple[str, str], ...]) -> None:
    """Raise ValueError unless the expression is a valid rule over `columns`, which are names and SQL types."""
    if (kind := _type_of(expression, columns)) != "BOOLEAN":
        raise ValueError(f"gives {kind}, but should be true or false, as `price > 0` is.")


@cache
def type_over_cells(expression: str) -> str:
    """Return the SQL type of an expression in which every name is a text. Raise ValueError if it is not valid."""
    _parse(expression)
    names = (name for name in names_in(expression) if not (CLOCK_WORDS.fullmatch(name) or name.startswith("_tb_")))
    return _type_of(expression, tuple((name, "VARCHAR") for name in names))


def _type_of(expression: str, columns: tuple[tuple[str, str], ...]) -> str:
    _parse(expression)  # by itself too, so that it cannot close the brackets that it is put in
    known = {name.lower(): name for name, _ in columns}
    for node in _nodes(_parse(_enclosed(expression))):
        if what := BEYOND_THE_ROW.get(node["class"]):
            raise ValueError(f"an expression sees one row's columns, by name, and so cannot have {what}.")
        function = node.get("function_name", "").lower()
        is_age_today = function == "age" and len(node.get("arguments", ())) <= 1
        if NONDETERMINISTIC.fullmatch(function) or is_age_today:
            raise ValueError(f"{function}() does not depend on the row alone. {MUST_NOT_VARY}")
    for name in names_in(expression):
        if name not in known:
            advice = MUST_NOT_VARY if NONDETERMINISTIC.fullmatch(name) else suggest(name, known.values())
            raise ValueError(f"'{name}' is not a column. {advice}")
    return _try_on_an_empty_row(expression, columns)


def _try_on_an_empty_row(expression: str, columns: tuple[tuple[str, str], ...]) -> str:
    nulls = ", ".join(f"CAST(NULL AS {kind}) AS {sql.name(name)}" for name, kind in columns) or "NULL"
    with _engine().cursor() as db:
        try:
            db.execute(f"CREATE TEMP TABLE source AS SELECT {nulls}")
            kind = db.execute(f"DESCRIBE SELECT {_enclosed(expression)} FROM source").fetchall()[0][1]
            db.execute(f"DESCRIBE FROM source WHERE {attempted(expression)} IS NULL")
            db.execute(f"SELECT {_enclosed(expression)} FROM source").fetchall()  # try() would hide a bad constant
        except duckdb.Error as error:
            complaint = str(error).splitlines()[0].split("Error: ", 1)[-1]
            if "volatile" in complaint:
                complaint = f"has a function such as random(), whose value varies. {MUST_NOT_VARY}"
            raise ValueError(complaint) from None
    return str(kind)


def _enclosed(expression: str) -> str:
    return f"({expression}\n)"  # it may end in a comment


@cache
def _engine() -> duckdb.DuckDBPyConnection:
    off = ("enable_external_access", "autoinstall_known_extensions", "python_enable_replacements")
    return duckdb.connect(config={"threads": 1, **dict.fromkeys(off, False)})


def _parse(expression: str) -> Any:
    with _engine().cursor() as db:
        [(text,)] = db.execute(f"SELECT json_serialize_sql({sql.literal(f'SELECT {expression}')})").fetchall()
    try:
        parsed = json.loads(text)
    except RecursionError:
        raise ValueError("is nested too deep.") from None
    if parsed["error"]:
        raise ValueError(f"is not one SQL expression: {parsed['error_message'].splitlines()[0]}.")
    return parsed["statements"]


def _nodes(tree: Any) -> Iterator[Node]:
    """Yield every expression in a syntax tree, in the order written."""
    stack = [tree]
    while stack:
        if isinstance(item := stack.pop(), list):
            stack += reversed(item)
        elif isinstance(item, dict):
            stack += reversed(item.values())
            if "class" in item:
                yield item


def _names(tree: Any) -> Iterator[str]:
    return (node["column_names"][0].lower() for node in _nodes(tree) if node["class"] == "COLUMN_REF")
