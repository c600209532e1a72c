"""Reads from a file's name the values of `from_name` columns, and the scope (the part of the table) that they give."""

import re

from tallybook.config.table_spec import TableSpec
from tallybook.errors import UnreadableError
from tallybook.model.dating import YEAR_FIRST


def name_values(source: TableSpec, name: str) -> dict[str, str]:
    """Return the text that a delivery's name gives each column with `from_name`."""
    values = {}
    for column, stated in source.columns.items():
        if stated.from_name:
            found = re.search(stated.from_name, name) or re.search(stated.from_name, name.rpartition("/")[2])
            if not found or not found[1]:
                raise UnreadableError(f"Its name gives no value for {column}, whose from_name is {stated.from_name}")
            values[column] = found[1]
    return values


def named_scope(source: TableSpec, values: dict[str, str]) -> str:
    """Return the part of a scope that comes from the name, such as "north"; or "" if none does."""
    named = [name for name in (source.scope.columns if source.scope else ()) if name in values]
    return "/".join(values[name].lower() if source.columns[name].case else values[name] for name in named)


def recurring_scope(source: TableSpec, values: dict[str, str]) -> str:
    """Return the named scope without its dates and periods, which never come again: "north" for north/2024-01."""
    return named_scope(source, {name: text for name, text in values.items() if not _is_period(source, name, text)})


def _is_period(source: TableSpec, column: str, text: str) -> bool:
    is_date = source.columns[column].type in ("date", "timestamp")
    return bool(is_date or YEAR_FIRST.fullmatch(text) or re.fullmatch(r"20\d\d[-_]?[QWqw]\d\d?", text))


def scope_is_in_rows(source: TableSpec) -> bool:
    """Whether a snapshot's scope has to be read from its rows, because its name does not give all of it."""
    return source.scope is not None and not all(source.columns[name].from_name for name in source.scope.names)
