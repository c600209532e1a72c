"""Puts parameters into a user's query, as literals in the warehouse's dialect.

Drivers cannot bind them, because results are fetched with statements that take no parameters, such as Postgres's COPY.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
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
COMMENT_MARK = re.compile(r"/\*|\*/")


@dataclass(frozen=True)
class Syntax:
    """How a warehouse's SQL quotes and comments, and how it writes a value. The defaults are standard SQL's."""

    token: re.Pattern[str] = STANDARD_TOKEN
    literal: Callable[[sql.Value], str] = sql.literal


def bind(query: str, parameters: Parameters, syntax: Syntax) -> str:
    """Return the query with a sequence's values in place of each `?`, or a mapping's in place of each `$name`."""
    if isinstance(parameters, Mapping):
        places = [place for place in _placeholders(query, syntax) if place[0] != "?"]  # `?` is a JSON operator too
        names = [place[0][1:] for place in places]
        if missing := [name for name in names if name not in parameters]:
            raise UsageError(f"The query has ${missing[0]}, but the parameters have no '{missing[0]}'.")
        if unused := [name for name in parameters if name not in names]:
            raise UsageError(f"The parameters have '{unused[0]}', but the query has no ${unused[0]} outside quotes.")
        values = [parameters[name] for name in names]
    elif isinstance(parameters, Sequence) and not isinstance(parameters, str | bytes):
        places, values = [place for place in _placeholders(query, syntax) if place[0] == "?"], list(parameters)
        if len(places) != len(values):
            raise UsageError(
                f"The query has {len(places)} ? outside quotes, but got {plural(len(values), 'parameter')}."
            )
    else:
        raise UsageError("Give the parameters as a list for ?, or as a dict for $name.")
    for place, value in reversed(list(zip(places, values, strict=True))):
        query = f"{query[: place.start()]} {_literal(value, syntax)} {query[place.end() :]}"
    return query


def _placeholders(query: str, syntax: Syntax) -> Iterator[re.Match[str]]:
    position = 0
    while token := syntax.token.search(query, position):
        position, depth = token.end(), int(token[0] == "/*")
        while depth and (mark := COMMENT_MARK.search(query, position)):  # standard comments nest
            position, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        if token["placeholder"]:
            yield token


def _literal(value: object, syntax: Syntax) -> str:
    """Return SQL for one value, or for a list of values as `IN` takes it."""
    if isinstance(value, list | tuple):
        if not value:
            raise UsageError("A parameter is an empty list, which SQL cannot express.")
        return f"({', '.join(_literal(item, syntax) for item in value)})"
    if not isinstance(value, sql.Value):
        raise UsageError(f"A parameter cannot be a {type(value).__name__}. Give text, a number, a date or a time.")
    if isinstance(value, str) and "\0" in value:
        raise UsageError("A parameter cannot contain a NUL character.")
    if isinstance(value, datetime):
        value = value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC)
    if isinstance(value, Decimal) and not value.is_finite():
        value = float(value)
    text = syntax.literal(value)
    # Parentheses keep a value from merging with the SQL beside it. BigQuery's LIMIT takes only bare digits.
    return text if text.isdigit() else f"({text})"
