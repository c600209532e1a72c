"""Small builders for the SQL that reads values."""

from tallybook.core.sql import literal


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def replace(text: str, pattern: str, by: str) -> str:
    return f"regexp_replace({text}, {literal(pattern)}, {literal(by)}, 'g')"


def let(variable: str, value: str, body: str) -> str:
    """Return SQL that evaluates `value` once for `body`. DuckDB shares no subexpressions between a CASE's branches."""
    return f"list_transform([{value}], lambda {variable}: {body})[1]"


def case(*branches: tuple[str, str], otherwise: str = "NULL") -> str:
    """Return a CASE expression. A branch runs only on the rows that earlier ones left, so put the cheapest first."""
    whens = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE {whens} ELSE {otherwise} END" if branches else otherwise


def unguarded(cell: str) -> str:
    """Return SQL for a number or a date without what keeps a spreadsheet from changing it: ="007" or '-12.50."""
    return replace(cell, """^="([^"]*)"$|^'""", r"\1")


def if_spelled_as(cell: str, sql_type: str) -> str:
    """Return SQL for a cell's value if the engine would write that value just so, and for NULL otherwise.

    The engine's casts round and guess, but one that gives the cell back has done neither. This is the quickest reading.
    """
    same = case((f"CAST(_tb_cast AS VARCHAR) = {cell}", "_tb_cast"))
    return f"invoke(lambda _tb_cast: {same}, TRY_CAST({cell} AS {sql_type}))"
