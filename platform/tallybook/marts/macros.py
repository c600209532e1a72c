"""The `{{ … }}` macros in a mart's SQL.

Each stands for a day at a fixed distance from the day being built. So the SQL is parsed and translated
once, for a stand-in day that no data has, and each real day is then put in as text.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, timedelta

from tallybook.errors import suggest

STAND_IN = date(7777, 7, 7)
MAX_OFFSET = 36_500
AS_OF_SCHEMA = "_tb_as_of"
DAYS = {"ds": (0, "%Y-%m-%d"), "ds_nodash": (0, "%Y%m%d")}
DAYS |= {f"yesterday_{name}": (-1, format) for name, (_, format) in DAYS.items()}
USAGE = "Write a day, such as ds or ds_add(ds, -7), or as_of('SOURCE')."


class SqlMistake(ValueError):
    """A mistake on a known line of a query."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line} of the query: {problem}")
        self.line, self.problem = line, problem


@dataclass
class Template:
    """SQL with its macros filled in for the stand-in day."""

    text: str = ""
    days: dict[str, tuple[int, str]] = field(default_factory=dict)  # by spelling: the offset and the format
    as_ofs: list[tuple[str, int]] = field(default_factory=list)  # the table `_tb_as_of.t0` is the first

    @classmethod
    def parse(cls, text: str) -> "Template":
        template = cls()
        template.text = re.sub(r"\{\{(.*?)\}\}", template._fill, text, flags=re.DOTALL)
        return template

    def spell(self, offset: int, format: str = "%Y-%m-%d") -> str:
        if abs(offset) > MAX_OFFSET:
            raise ValueError(f"a day may be at most {MAX_OFFSET:,} days from ds.")
        self.days[spelling := f"{STAND_IN + timedelta(offset):{format}}"] = offset, format
        return spelling

    def has_day(self, text: str) -> bool:
        return any(spelling in text for spelling in self.days)

    def replace_days(self, text: str, by: Callable[[int, str], str]) -> str:
        return re.sub("|".join(self.days), lambda day: by(*self.days[day[0]]), text) if self.days else text

    def for_day(self, text: str, day: date) -> str:
        """Put a real day into this template's text, or into a translation of it."""
        return self.replace_days(text, lambda offset, format: f"{day + timedelta(offset):{format}}")

    def _fill(self, found: re.Match[str]) -> str:
        macro = found[1].strip()
        try:
            match node := ast.parse(macro.replace("macros.", ""), mode="eval").body:
                case ast.Call(ast.Name("as_of"), [ast.Constant(str(source)), *day], []) if len(day) <= 1:
                    self.as_ofs.append((source, _day(day[0])[0] if day else 0))
                    return f"{AS_OF_SCHEMA}.t{len(self.as_ofs) - 1}"
                case _:
                    return self.spell(*_day(node))
        except (SyntaxError, ValueError) as error:
            problem = f"{{{{ {macro} }}}}: {USAGE if isinstance(error, SyntaxError) else error}"
            raise SqlMistake(found.string.count("\n", 0, found.start()) + 1, problem) from None


def _day(node: ast.expr) -> tuple[int, str]:
    match node:
        case ast.Name(name) if name in DAYS:
            return DAYS[name]
        case ast.Name(name):
            raise ValueError(f"there is no such macro. {suggest(name, DAYS)}")
        case ast.Call(ast.Name("ds_add"), [day, days], []) if re.fullmatch(r"[+-]?\d+", ast.unparse(days)):
            offset, format = _day(day)
            return offset + int(ast.unparse(days)), format
    raise ValueError(USAGE)
