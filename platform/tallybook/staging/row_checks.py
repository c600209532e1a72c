"""The rules that a row can break, as SQL over its cells and typed values."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import duckdb

from tallybook.config import rule_sql
from tallybook.config.column import Column
from tallybook.config.rules import QualityRule, check_name, limit_check_name
from tallybook.core import sql
from tallybook.staging.expressions import case, matches
from tallybook.staging.numbers import LOST_DIGITS, SHORTENED_BY_A_SPREADSHEET
from tallybook.staging.values import Reading

# The few errors of a user's SQL that the engine's try() lets through. Their messages may quote a value.
RULE_ERRORS = (duckdb.NotSupportedError, duckdb.DataError, duckdb.ProgrammingError)
QUOTED_CELL = "_tb_cell"  # in a rule's `wording`, the name of its `cell`


@dataclass(frozen=True)
class Rule:
    column: str | None
    cell: str | None  # SQL for the text that a reject's reason quotes
    broken: str  # SQL, true in a row that breaks the rule
    wording: str  # SQL for what is wrong, which may read QUOTED_CELL. Its result holds no cell value, so may be logged.
    check: str | None = None  # the name of its check, if the config states it
    asks_for_key: bool = False  # whether it is broken by a key that is merely empty

    def unless(self, condition: str) -> Self:
        return replace(self, broken=f"NOT {condition} AND ({self.broken})")


def column_rules(name: str, column: Column, cell: str, reading: Reading, key: Mapping[str, Column]) -> Iterator[Rule]:
    if column.kind == "text":
        # Postgres cannot store one, and a history must not depend on its warehouse.
        broken, wording = f"contains({sql.name(name)}, chr(0))", sql.literal("holds a NUL character")
    else:
        broken, wording = _unreadable(name, column, cell, reading), reading.why_not(QUOTED_CELL, column)
    if column.sql:
        broken = f"{cell}_failed OR ({broken})"
        wording = case(
            (f"{cell}_failed", sql.literal("cannot be computed: its `sql` fails on this row")), otherwise=wording
        )
    yield Rule(name, cell, broken, wording)
    if name in key:
        yield Rule(name, cell, is_shortened(cell, column), sql.literal(LOST_DIGITS))
        if not column.if_empty:
            advice = "; if that is right, set a value to stand for it as the column's if_empty" if len(key) > 1 else ""
            wording = sql.literal(f"is empty, but part of the key{advice}")
            yield Rule(name, cell, _empty(name, column), wording, asks_for_key=True)
        elif is_keyless := has_only_stand_ins(key):
            yield Rule(name, cell, is_keyless, sql.literal("is empty, as is the whole key"), asks_for_key=True)
    for entry, broken, wording in _limits(name, column, cell, reading):
        yield Rule(name, cell, broken, sql.literal(wording), limit_check_name(name, entry))


def has_only_stand_ins(key: Mapping[str, Column]) -> str | None:
    """Return SQL that is true if `if_empty` has filled every part of the key, or None if a part has no such entry."""
    if not all(column.if_empty for column in key.values()):
        return None
    return " AND ".join(f"{sql.name(name)} = {column.stand_in}" for name, column in key.items())


def is_shortened(cell: str, column: Column) -> str:
    """Return SQL that is true for a key such as 1.23457E+11, which many long keys would have become."""
    # Programs print an exact float with a small e.
    pattern = SHORTENED_BY_A_SPREADSHEET if column.kind == "float" else f"(?i){SHORTENED_BY_A_SPREADSHEET}"
    return case((f"contains({cell}, '+')", matches(cell, pattern)), otherwise="FALSE")


def named_rules(
    name: str, rule: QualityRule, columns: Mapping[str, Column], cell_of: Mapping[str, str], reading: Reading
) -> Iterator[Rule]:
    """Yield the row checks for one of the config's `rules` that rejects rows."""
    about, check = rule.reads(columns), check_name(name)
    column = about[0] if len(about) == 1 else None
    if rule.sql:
        cells = f"concat_ws(', ', {', '.join(cell_of[name] for name in about)})" if about else None
        yield Rule(column, cells, rule_sql.is_broken(rule.sql), sql.literal(f"breaks the rule {name}"), check)
    elif column:
        for _, broken, wording in _limits(column, columns[column].limited_to(rule.limits), cell_of[column], reading):
            yield Rule(column, cell_of[column], broken, sql.literal(f"{wording} (rule {name})"), check)


def breaking(rule: QualityRule, columns: Mapping[str, Column]) -> str:
    """Return SQL over a staged table that is true in a row that breaks this row rule."""
    if rule.sql:
        return rule_sql.is_broken(rule.sql)
    [name] = rule.column
    limits = _limits(name, columns[name].limited_to(rule.limits), sql.name(name))
    return " OR ".join(f"({broken})" for _, broken, _ in limits) or "FALSE"


def _limits(name: str, column: Column, cell: str, reading: Reading | None = None) -> Iterator[tuple[str, str, str]]:
    """Yield each limit's entry name, the SQL for its breach, and its message. A staged table needs no `reading`."""
    value = f"nullif({sql.name(name)}, {column.stand_in})" if column.if_empty else sql.name(name)
    if column.required:
        is_readable = f" AND ({_unreadable(name, column, cell, reading)}) IS NOT TRUE" if reading else ""
        yield "required", _empty(name, column) + is_readable, "is empty, but required"
    if column.accepted is not None:
        accepted = sql.among(value, map(column.parse, column.accepted))
        yield "accepted", f"{value} IS NOT NULL AND NOT {accepted}", "is not one of the accepted values"
    if column.min:
        yield "min", f"{value} < {sql.literal(column.parse(column.min))}", f"is below the min of {column.min}"
    if column.max:
        yield "max", f"{value} > {sql.literal(column.parse(column.max))}", f"is above the max of {column.max}"
    if column.pattern is not None:
        fits = matches(value if column.kind == "text" else cell, column.pattern)
        yield "pattern", f"{value} IS NOT NULL AND NOT {fits}", f"does not match the pattern {column.pattern}"


def _empty(name: str, column: Column) -> str:
    return f"coalesce({sql.name(name)}, '') = ''" if column.kind == "text" else f"{sql.name(name)} IS NULL"


def _unreadable(name: str, column: Column, cell: str, reading: Reading) -> str:
    return f"CASE WHEN {sql.name(name)} IS NULL AND {cell} <> '' THEN {reading.is_filled(cell, column)} END"
