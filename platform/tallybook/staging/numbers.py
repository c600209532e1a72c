"""SQL that reads a number exactly, or gives NULL. The engine's own casts round, and read 1_000."""

import re
from dataclasses import dataclass
from functools import cache

from tallybook.config.column import Column
from tallybook.core.sql import literal
from tallybook.staging.expressions import case, if_spelled_as, let, matches, replace, unguarded

PLAIN = r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d{1,3})?"
# A spreadsheet shows six digits of a long number, and holds no more than a double does.
SHORTENED_BY_A_SPREADSHEET = r"-?\d([.,]\d{1,5})?E\+(1[1-9]|[2-9]\d)|-?\d[.,]\d{1,16}E\+(1[5-9]|[2-9]\d)"
LOST_DIGITS = "has lost digits in a spreadsheet"
SPACES_AND_APOSTROPHES = " '\u00a0\u202f\u2009\u2019"
WITH_A_UNIT = r"[(+-]?(\p{Sc}|\pL{1,3}\p{Sc}?)\pZ*[(-]?[\d.,]+\)?|[(+-]?\d[\d.,\pZ]*[\p{Sc}\pL%°]{1,5}\)?"
LIST_IN_NULLS = "if it stands for no value, list it in the column's nulls"
SET_THE_MARK = 'set format: {decimal: ","} or {decimal: "."} to say which is the decimal mark'


@dataclass(frozen=True)
class Notation:
    configured_mark: str | None
    point_may_group: bool

    @property
    def mark(self) -> str:
        return self.configured_mark or "."

    @property
    def ambiguous(self) -> str | None:
        """A pattern for the numbers whose one separator may be a decimal mark or may group thousands."""
        marks = "[,.]" if self.point_may_group else ","
        return None if self.configured_mark else rf"[(+\-\x{{2212}}]?[1-9]\d{{0,2}}{marks}\d{{3}}[)-]?"


def number(cell: str, column: Column, notation: Notation) -> str:
    cast = f"TRY_CAST({cell} AS {column.sql_type})"
    branches = []
    if notation.mark == ".":
        fraction = r"\d{0,30}" if column.kind == "float" else rf"\d{{0,{column.scale}}}0*"
        branches.append((matches(cell, rf"-?\d{{1,15}}(\.{fraction})?"), cast))
    doubts = [(matches("_tb_bare", notation.ambiguous), "NULL")] if notation.ambiguous else []
    if column.kind != "float":
        doubts.append((matches("_tb_bare", SHORTENED_BY_A_SPREADSHEET), "NULL"))
    exact = _float("_tb_plain") if column.kind == "float" else _fixed_point("_tb_plain", column)
    general = case(*doubts, otherwise=let("_tb_plain", _plain("_tb_bare", notation.mark), exact))
    value = case(*branches, otherwise=let("_tb_bare", _bare(cell, column), general))
    if column.kind == "integer" or (column.kind == "decimal" and notation.mark == "."):
        value = f"coalesce({if_spelled_as(cell, column.sql_type)}, {value})"
    if notation.ambiguous and notation.point_may_group:
        value = case((matches(cell, notation.ambiguous), "NULL"), otherwise=value)
    return f"({value} + 0.0)" if column.kind == "float" else value  # adding 0 makes -0 into 0


def why_not(cell: str, column: Column, notation: Notation) -> str:
    """Return SQL for the reason why a cell could not be read as a number."""
    return let("_tb_bare", _bare(cell, column), _why_not("_tb_bare", column, notation))


def units_pattern(column: Column) -> str:
    """Return a pattern for any one of the texts in the column's `strip`, with the spaces around it."""
    units = sorted(column.strip, key=len, reverse=True)
    spelled = ("".join(rf"\x{{{ord(character):x}}}" for character in unit) for unit in units)
    return rf"\pZ*(?:{'|'.join(spelled)})\pZ*"


def _bare(cell: str, column: Column) -> str:
    """Return SQL for the cell without guards and units. A sign may stand outside a unit, as in -$5 and (5%)."""
    if not column.strip:
        return unguarded(cell)
    units = units_pattern(column)
    return replace(unguarded(cell), rf"^([(+\-\x{{2212}}]?){units}|{units}([)-]?)$", r"\1\2")


def _why_not(cell: str, column: Column, notation: Notation) -> str:
    other_mark = "." if notation.mark == "," else ","
    causes = [(matches(cell, notation.ambiguous), f"is ambiguous: {SET_THE_MARK}")] if notation.ambiguous else []
    causes += [
        (matches(cell, SHORTENED_BY_A_SPREADSHEET), LOST_DIGITS),
        (f"{_plain(cell, notation.mark)} IS NOT NULL", f"does not fit {column.type} exactly"),
        (f"{_plain(cell, other_mark)} IS NOT NULL", f"has another decimal mark: {SET_THE_MARK}"),
        (matches(cell, WITH_A_UNIT), "is not a number; to take off a sign or a unit, list it in the column's strip"),
        (matches(cell, r"\PN*"), f"is not a number; {LIST_IN_NULLS}"),
    ]
    return case(*((test, literal(rule)) for test, rule in causes), otherwise=literal("is not a number"))


@cache
def _plain(cell: str, mark: str) -> str:
    """Return SQL for the number as text with a leading sign, a point and no grouping, or NULL if it is no number."""
    point, separators = re.escape(mark), ("," if mark == "." else ".") + SPACES_AND_APOSTROPHES
    groups = [rf"[1-9]\d{{0,2}}([{separator}]\d{{3}})+" for separator in separators]
    if mark == ".":
        groups.append(r"[1-9]\d?(,\d\d)+,\d{3}")  # lakhs and crores
    grouped = rf"[+-]?({'|'.join(groups)})({point}\d*)?"
    signed = replace(replace(cell, r"\x{2212}", "-"), r"^\((.+)\)$|^(.+)-$", r"-\1\2")
    valid = matches("_tb_signed", f"{PLAIN.replace(re.escape('.'), point)}|{grouped}")
    bare = f"replace({replace('_tb_signed', f'[{separators}]', '')}, {literal(mark)}, '.')"
    return let("_tb_signed", signed, case((valid, bare)))


def _fixed_point(plain: str, column: Column) -> str:
    """Return SQL for the exact integer or decimal. The point is moved in the text, so the engine never rounds."""
    parts = f"regexp_extract({plain}, '^([+-]?)(\\d*)\\.?(\\d*)[eE]?(.*)', ['sign', 'whole', 'part', 'power'])"
    digits = "(_tb_n.whole || _tb_n.part)"
    significant = f"trim({digits}, '0')"
    trailing_zeros = f"length({digits}) - length(rtrim({digits}, '0'))"
    # How many zeros follow the significant digits, when the number is counted in the column's smallest unit.
    zeros = f"({column.scale} + coalesce(TRY_CAST(_tb_n.power AS INTEGER), 0) - length(_tb_n.part) + {trailing_zeros})"
    units = f"repeat('0', {column.scale + 1}) || {significant} || repeat('0', {zeros})"
    pointed = f"regexp_replace({units}, '(\\d{{{column.scale}}})$', '.\\1')" if column.scale else units
    text = case((f"{significant} = ''", "'0'"), (f"{zeros} BETWEEN 0 AND 38", f"_tb_n.sign || {pointed}"))
    return f"TRY_CAST({let('_tb_n', parts, text)} AS {column.sql_type})"


def _float(plain: str) -> str:
    """Return SQL for the nearest double. It gives NULL on overflow, on underflow, or if a whole number would change."""
    double = f"TRY_CAST({plain} AS DOUBLE)"
    whole = matches(plain, r"[+-]?\d{1,38}")
    return case(
        (whole, case((f"TRY_CAST({double} AS HUGEINT) = TRY_CAST({plain} AS HUGEINT)", double))),
        (f"isfinite({double}) AND ({double} <> 0 OR NOT {matches(plain, '[^eE]*[1-9].*')})", double),
    )
