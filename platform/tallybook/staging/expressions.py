"""Small builders for the SQL that reads values."""

from tallybook.core.sql import literal


def matches(text: str, pattern: str) -> str:
    return f"regexp_full_match({text}, {literal(pattern)})"


def replace(text: str, pattern: str, by: str) -> str:
    return f"regexp_replace({text}, {literal(pattern)}, {literal(by)}, 'g')"


def let(variable: str, value: str, body: str) -> str:
    """Work `value` out once. The engine shares no subexpressions between the branches of a CASE."""
    return f"list_transform([{value}], lambda {variable}: {body})[1]"


def case(*branches: tuple[str, str], otherwise: str = "NULL") -> str:
    """A branch is worked out only for rows that the earlier ones left, so the cheapest goes first."""
    whens = " ".join(f"WHEN {condition} THEN {result}" for condition, result in branches)
    return f"CASE {whens} ELSE {otherwise} END" if branches else otherwise
