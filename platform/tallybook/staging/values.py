"""SQL that turns a cell into a value of its column's type, exactly, or into NULL."""

from dataclasses import dataclass

from tallybook.config.column import Column
from tallybook.core.sql import literal, literals
from tallybook.staging import moments, numbers
from tallybook.staging.expressions import case, matches, replace
from tallybook.staging.numbers import Notation

NULL_WORDS = ("", "null", "na", "n/a", "#n/a", "nan", "none", r"\n")
TRUE_WORDS = ("true", "t", "yes", "y", "on", "1")
FALSE_WORDS = ("false", "f", "no", "n", "off", "0")
MAX_JSON_DEPTH = 100
JSON_STRING = r'"(?:[^"\\]|\\.)*"'
NOT_STANDARD_JSON = r"(?i)nan|inf|,\s*[]}]"  # which the engine lets pass


@dataclass(frozen=True)
class Reading:
    """How one file's cells are to be read."""

    notation: Notation
    timezone: str | None
    empty_is_null: bool

    def value(self, cell: str, column: Column) -> str:
        if column.kind == "text":
            text = f"nullif({cell}, '')" if self.empty_is_null else cell
            return f"{column.case}({text})" if column.case else text
        return case((f"{cell} <> ''", self._typed(cell, column)))

    def is_filled(self, cell: str, column: Column) -> str:
        """Whether the cell means a value, be it a valid one or not."""
        return f"{cell} <> ''" if column.kind == "text" else f"lower({cell}) NOT IN ({literals(NULL_WORDS)})"

    def why_not(self, cell: str, column: Column) -> str:
        """The rule that a filled cell broke, if its value is NULL."""
        match column.kind:
            case "boolean":
                return literal("is not true or false")
            case "json":
                return literal(f"is not JSON, is nested over {MAX_JSON_DEPTH} deep, or holds a NUL")
            case "date" | "timestamp":
                return moments.why_not(cell, column, self._zone(column))
            case _:
                return numbers.why_not(cell, column, self.notation)

    def _typed(self, cell: str, column: Column) -> str:
        match column.kind:
            case "boolean":
                spellings = (cell, f"lower({cell})")  # lowering costs more than a second look
                meanings = ((TRUE_WORDS, "TRUE"), (FALSE_WORDS, "FALSE"))
                return case(*((f"{s} IN ({literals(words)})", value) for s in spellings for words, value in meanings))
            case "json":
                return case((self.is_filled(cell, column), _json(cell)))
            case "date":
                return moments.date(cell, column)
            case "timestamp":
                return moments.timestamp(cell, column, self._zone(column))
            case _:
                return numbers.number(cell, column, self.notation)

    def _zone(self, column: Column) -> str | None:
        zone = column.timezone or self.timezone
        return zone if column.kind == "timestamp" and zone != "UTC" else None


def _json(cell: str) -> str:
    """JSON with sorted keys and no spaces, so that equal documents are equal text."""
    bare = replace(cell, JSON_STRING, '""')
    nests = f"list_transform(regexp_extract_all({bare}, '[\\[\\]{{}}]'), lambda _tb_b: if(_tb_b IN ('[', '{{'), 1, -1))"
    too_deep = "_tb_sum > " + str(MAX_JSON_DEPTH)
    depth = f"list_reduce({nests}, lambda _tb_sum, _tb_step: if({too_deep}, _tb_sum, _tb_sum + _tb_step), 0)"
    # The engine reads numbers as doubles. Those that a double may not hold pass through it as marked strings.
    long_number = r"\d[\d.]{15}|\d[eE][+-]?\d{3}"
    tokens = f"regexp_extract_all({cell}, {literal(JSON_STRING + '|[-0-9][-+.0-9eE]*|.')})"
    is_long = f"_tb_token[1] <> '\"' AND regexp_matches(_tb_token, {literal(long_number)})"
    marked = f"list_transform({tokens}, lambda _tb_token: if({is_long}, '\"\\u0000' || _tb_token || '\"', _tb_token))"
    exact = replace(f"json_normalize(array_to_string({marked}, ''))", r'"\\u0000([^"]*)"', r"\1")
    return case(
        (f"NOT json_valid({cell})", "NULL"),
        (f"regexp_matches({bare}, {literal(NOT_STANDARD_JSON)})", "NULL"),
        (matches(cell, r"(?s)(?:[^\\]|\\.)*\\u0000.*"), "NULL"),
        (f"strlen({cell}) > {2 * MAX_JSON_DEPTH} AND {depth} > {MAX_JSON_DEPTH}", "NULL"),
        (f"regexp_matches({cell}, {literal(long_number)})", exact),
        otherwise=f"json_normalize({cell})",
    )
