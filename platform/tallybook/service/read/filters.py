"""Turns a user's filters and search text into SQL conditions, in which the text is only ever a literal."""

import re

from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.service.read.history_reader import Heading, HistoryReader, storable
from tallybook.service.results.result import as_text

COMPARISONS = {"=": "=", "!=": "IS DISTINCT FROM", ">": ">", ">=": ">=", "<": "<", "<=": "<="}
NULL_TESTS = ("is null", "is not null")
OPERATORS = (*COMPARISONS, "contains", *NULL_TESTS)
# The search skips a column whose values cannot contain the text, since writing numbers and times as text is slow.
ALPHABETS = {"number": "0123456789.+-e", "time": "0123456789.:-tz", "boolean": "truefals"}


def condition(reader: HistoryReader, text: str) -> str:
    """Return the condition on `h` for a filter such as `price >= 10`, `name contains bank` or `city is null`."""
    columns, operators = (
        "|".join(map(re.escape, sorted(words, key=len, reverse=True))) for words in (reader.source.columns, OPERATORS)
    )
    match = re.fullmatch(f"({columns}) ?({operators}) ?(.*)", text, re.DOTALL)
    if not match or (match[2] in NULL_TESTS and match[3]):
        raise UsageError(
            f"'{text}' is not a filter. Write a column ({', '.join(reader.source.columns)}), "
            f"an operator ({', '.join(OPERATORS)}) and a value."
        )
    name, operator, value = match.groups()
    heading, column = reader.heading(name), sql.name("h", name)
    if operator in NULL_TESTS:
        return f"{column} {operator.upper()}"
    if operator == "contains" and heading.family != "geometry":
        return _contains(reader, heading, value)
    if not heading.is_ordered:
        raise UsageError(f"{name} is of type {heading.type}, which cannot be filtered with '{operator}'.")
    return f"{column} {COMPARISONS[operator]} {reader.literal(name, value)}"


def search(reader: HistoryReader, text: str) -> str:
    """Return the condition that some cell of `h` contains the text, in any letter case. Shapes are not searched."""
    searched = [
        heading
        for heading in reader.headings
        if heading.family != "geometry" and set(text.lower()) <= set(ALPHABETS.get(heading.family, text.lower()))
    ]
    return f"({' OR '.join(_contains(reader, heading, text) for heading in searched) or 'FALSE'})"


def _contains(reader: HistoryReader, heading: Heading, text: str) -> str:
    cell = as_text(sql.name("h", heading.name), reader.source.columns[heading.name].sql_type)
    return f"strpos(lower({cell}), lower({sql.literal(storable(text))})) > 0"
