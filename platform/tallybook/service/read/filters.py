"""Turns a user's filters and search text into SQL conditions on `h`, in which the text is only ever a literal."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, time

from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.service.read import typed
from tallybook.service.read.history_reader import Heading, heading_named, moment, storable
from tallybook.service.results.result import as_text

# The condition of each comparison. What was typed stands for the values from `first` to `last`: see `_span`.
COMPARISONS = {
    "=": "{cell} BETWEEN {first} AND {last}",
    "!=": "({cell} IS NULL OR {cell} NOT BETWEEN {first} AND {last})",
    ">": "{cell} > {last}",
    ">=": "{cell} >= {first}",
    "<": "{cell} < {first}",
    "<=": "{cell} <= {last}",
}
NULL_TESTS = ("is null", "is not null")
OPERATORS = (*COMPARISONS, "contains", *NULL_TESTS)
AMONG = "in"  # it takes a JSON array of exact values, as chosen from a list
# The search skips a column whose values cannot contain the text, since writing numbers and times as text is slow.
ALPHABETS = {"number": "0123456789.+-e", "time": "0123456789.:-tz", "boolean": "truefals"}


@dataclass(frozen=True)
class Filter:
    heading: Heading
    condition: str
    listed: Sequence[str | None] = ()  # the values of an `in` filter


def parse(headings: Sequence[Heading], text: str) -> Filter:
    """Read a filter such as `price >= 10`, `name contains bank`, `city is null` or `city in ["Oslo", null]`."""
    named = {heading.name: heading for heading in headings}
    columns, operators = (
        "|".join(map(re.escape, sorted(words, key=len, reverse=True))) for words in (named, OPERATORS)
    )
    match = re.fullmatch(rf" *({columns}) *({operators}|{AMONG}(?= *\[)) ?(.*)", storable(text), re.DOTALL)
    if not match and (unknown := re.match(rf" *(\w+) *(?:{operators}|{AMONG} )", text)):
        heading_named(headings, unknown[1])  # it raises, unless the mistake is elsewhere
    if not match or (match[2] in NULL_TESTS and match[3].strip()):
        raise UsageError(
            f"'{text}' is not a filter. Write a column ({', '.join(named)}), "
            f"an operator ({', '.join(OPERATORS)}) and a value."
        )
    heading, operator, value = named[match[1]], match[2], match[3]
    if operator in NULL_TESTS:
        return Filter(heading, f"{sql.name('h', heading.name)} {operator.upper()}")
    if operator == "contains" and heading.family != "geometry":
        return Filter(heading, _contains(heading, value.strip() or value))
    if not heading.is_ordered:
        raise UsageError(f"{heading.name} is of type {heading.type}, which cannot be filtered with '{operator}'.")
    if operator == AMONG:
        listed = _listed(value)
        return Filter(heading, _among(heading, listed), listed)
    if heading.family == "text" and operator in ("=", "!="):  # a cell may itself have the spaces that were typed
        is_equal = _among(heading, list(dict.fromkeys([value, value.strip()])))
        return Filter(heading, is_equal if operator == "=" else f"NOT coalesce({is_equal}, FALSE)")
    first, last = (heading.literal(end) for end in _span(heading, value.strip()))
    return Filter(heading, COMPARISONS[operator].format(cell=heading.comparable("h"), first=first, last=last))


def search(headings: Sequence[Heading], text: str) -> str:
    """Return the condition that some cell contains the text, in any letter case. Shapes are not searched."""
    if not text:
        return "TRUE"
    searched = [
        heading
        for heading in headings
        if heading.family != "geometry" and set(text.lower()) <= set(ALPHABETS.get(heading.family, text.lower()))
    ]
    return f"({' OR '.join(_contains(heading, text) for heading in searched) or 'FALSE'})"


def _span(heading: Heading, text: str) -> tuple[str, str]:
    """Return the first and the last value that typed text stands for. On a timestamp, a date is a day in UTC."""
    if heading.family == "number":
        text = typed.plain_number(text)
    elif heading.sql_type == "DATE":
        text = typed.day(text).isoformat()
    elif heading.family == "time":
        when = typed.date_or_time(text)
        start = when if isinstance(when, datetime) else datetime.combine(when, time.min)
        return moment(start).isoformat(), moment(when).isoformat()
    return text, text


def _listed(text: str) -> list[str | None]:
    try:
        values = json.loads(text, parse_int=str, parse_float=str)
    except ValueError:
        values = None
    if not values or not all(value is None or isinstance(value, str) for value in values):
        raise UsageError(f"""'{text}' is not a list of values. Write it as ["a", "b", null].""")
    return list(values)


def _among(heading: Heading, values: Sequence[str | None]) -> str:
    cell, literals = heading.comparable("h"), [heading.literal(value) for value in values if value is not None]
    tests = [f"{cell} IN ({', '.join(literals)})"] if literals else []
    return f"({' OR '.join([*tests, f'{cell} IS NULL'] if None in values else tests)})"


def _contains(heading: Heading, text: str) -> str:
    cell = as_text(sql.name("h", heading.name), heading.sql_type)
    return f"strpos(lower({cell}), lower({sql.literal(storable(text))})) > 0"
