"""Puts parameters into a user's query, as literals in the warehouse's dialect.

Drivers cannot bind them, because results are fetched with statements that take no parameters, such as Postgres's COPY.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from decimal import Decimal

from tallybook.core import sql
from tallybook.errors import UsageError, plural

Parameters = Sequence[object] | Mapping[str, object]

# A placeholder counts only outside quotes and comments, so each pattern matches those too, to skip them.
PLACEHOLDER = r"(?P<placeholder>\?|\$\w+)|\w[\w$]*"
STANDARD_TOKEN = re.compile(
    r"""[eE]'(?:\\.|''|'\s*\n\s*'|[^'\\])*'|'[^']*'|"[^"]*"|\$(?P<tag>\w*)\$.*?\$(?P=tag)\$|--[^\r\n]*|/\*|"""
    + PLACEHOLDER,
    re.DOTALL,
)
BIGQUERY_TOKEN = re.compile(
    r"""(?P<quote>'{3}|"{3}|['"`])(?:\\.|[^\\])*?(?P=quote)|(?:--|#)[^\r\n]*|/\*.*?\*/|""" + PLACEHOLDER, re.DOTALL
)
COMMENT_MARK = re.compile(r"/\*|\*/")


def bind(query: str, parameters: Parameters, dialect: str) -> str:
    """Return the query with a sequence's values in place of each `?`, or a mapping's in place of each `$name`."""
    if isinstance(parameters, Mapping):
        places = [place for place in _placeholders(query, dialect) if place[0] != "?"]  # `?` is a JSON operator too
        names = [place[0][1:] for place in places]
        if missing := [name for name in names if name not in parameters]:
            raise UsageError(f"The query has ${missing[0]}, but the parameters have no '{missing[0]}'.")
        if unused := [name for name in parameters if name not in names]:
            raise UsageError(f"The parameters have '{unused[0]}', but the query has no ${unused[0]} outside quotes.")
        values = [parameters[name] for name in names]
    elif isinstance(parameters, Sequence) and not isinstance(parameters, str | bytes):
        places, values = [place for place in _placeholders(query, dialect) if place[0] == "?"], list(parameters)
        if len(places) != len(values):
            raise UsageError(
                f"The query has {len(places)} ? outside quotes, but got {plural(len(values), 'parameter')}."
            )
    else:
        raise UsageError("Give the parameters as a list for ?, or as a dict for $name.")
    for place, value in reversed(list(zip(places, values, strict=True))):
        query = f"{query[: place.start()]} {_literal(value, dialect)} {query[place.end() :]}"
    return query


def _placeholders(query: str, dialect: str) -> Iterator[re.Match[str]]:
    pattern, position = BIGQUERY_TOKEN if dialect == "bigquery" else STANDARD_TOKEN, 0
    while token := pattern.search(query, position):
        position, depth = token.end(), int(token[0] == "/*")
        while depth and (mark := COMMENT_MARK.search(query, position)):  # standard comments nest
            position, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        if token["placeholder"]:
            yield token


def _literal(value: object, dialect: str) -> str:
    """Return SQL for one value, or for a list of values as `IN` takes it."""
    if isinstance(value, list | tuple):
        if not value:
            raise UsageError("A parameter is an empty list, which SQL cannot express.")
        return f"({', '.join(_literal(item, dialect) for item in value)})"
    if not isinstance(value, sql.Value):
        raise UsageError(f"A parameter cannot be a {type(value).__name__}. Give text, a number, a date or a time.")
    if isinstance(value, str) and "\0" in value:
        raise UsageError("A parameter cannot contain a NUL character.")
    if isinstance(value, datetime):
        value = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, Decimal) and not value.is_finite():
        value = float(value)
    text = sql.literal(value)
    if dialect == "bigquery":
        import sqlglot  # it is slow to import, and the other warehouses do without it

        is_decimal = isinstance(value, Decimal)  # BigQuery would read bare digits as a float
        text = f"BIGNUMERIC '{text}'" if is_decimal else sqlglot.transpile(text, "duckdb", dialect)[0]
    # Parentheses keep a value from merging with the SQL beside it. BigQuery's LIMIT takes only bare digits.
    return text if text.isdigit() else f"({text})"
