"""The `{{ … }}` macros in a mart's SQL.

Each macro is a fixed number of days from the start or the end of the period being built. That lets the SQL be parsed
and translated just once, with stand-in dates such as 7777-07-07 that no data has. For each real period, those dates are
then replaced in the text.
"""

import ast
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from typing import Literal, NamedTuple

from tallybook.config.periods import DAILY, Grain, day_of, moment
from tallybook.errors import suggest

Anchor = Literal["day", "start", "end"]  # the midnight of the period's first day, the period's start, and its end

STAND_IN = date(7777, 7, 7)
STAND_INS = {"day": STAND_IN, "start": date(7444, 7, 7), "end": date(8111, 7, 7)}
MAX_OFFSET = 36_500
AS_OF_SCHEMA = "_tb_as_of"
DATE, NO_DASH, TIME = "%Y-%m-%d", "%Y%m%d", "%Y-%m-%d %H:%M:%S+00"
USAGE = "Write a day, such as ds or ds_add(ds, -7), or as_of('SOURCE')."


class Point(NamedTuple):
    """The day or time that a macro stands for."""

    anchor: Anchor
    offset: int = 0  # in days
    format: str = DATE
    is_boundary: bool = False  # true if `as_of` means this very moment, false if it means the day's end

    def plus(self, days: int) -> "Point":
        return self._replace(offset=self.offset + days)

    def at(self, grain: Grain, start: date) -> datetime:
        anchor = grain.shift(start, 1) if self.anchor == "end" else day_of(start) if self.anchor == "day" else start
        return moment(anchor) + timedelta(self.offset)


def macros(grain: Grain) -> dict[str, Point]:
    first = Point("day")
    if grain.every == "hour":
        start, end, last = Point("start", format=TIME), Point("end", format=TIME), first
    else:
        start, end = first, first.plus(1) if grain == DAILY else Point("end")
        last = end.plus(-1)
    days = {"ds": first, "yesterday_ds": first.plus(-1), "last_ds": last}
    days |= {f"{name}_nodash": point._replace(format=NO_DASH) for name, point in days.items()}
    return days | {"period_start": start._replace(is_boundary=True), "period_end": end._replace(is_boundary=True)}


class SqlMistake(ValueError):
    """A mistake at a known offset in a query's text."""

    def __init__(self, offset: int, problem: str) -> None:
        super().__init__(problem)
        self.offset = offset


@dataclass
class Template:
    """SQL with its macros filled in for the stand-in day."""

    grain: Grain
    text: str = ""
    days: dict[str, Point] = field(default_factory=dict)  # by spelling
    as_ofs: list[tuple[str, Point]] = field(default_factory=list)  # the table `_tb_as_of.t0` is the first
    ends: list[tuple[int, int]] = field(default_factory=lambda: [(0, 0)])  # of each macro: in `text`, and as written

    @classmethod
    def parse(cls, text: str, grain: Grain) -> "Template":
        template = cls(grain)
        template.text = re.sub(r"\{\{(.*?)\}\}", template._filled, text, flags=re.DOTALL)
        if unclosed := re.search(r"\{\{\s*(ds|as_of|period_|last_ds|yesterday_ds)", template.text):
            raise SqlMistake(template.as_written(unclosed.start()), "a macro is not closed with }}.")
        return template

    def as_written(self, offset: int) -> int:
        """Turn an offset in `text` into one in the query as it is written."""
        filled, written = max(end for end in self.ends if end[0] <= offset)
        return written + offset - filled

    def spell(self, point: Point) -> str:
        """Return the stand-in text for a point, and remember it for `for_day` to replace."""
        if abs(point.offset) > MAX_OFFSET:
            raise ValueError(f"a day may be at most {MAX_OFFSET:,} days from ds.")
        self.days[spelling := f"{STAND_INS[point.anchor] + timedelta(point.offset):{point.format}}"] = point
        return spelling

    def has_day(self, text: str) -> bool:
        return any(spelling in text for spelling in self.days)

    def replace_days(self, text: str, by: Callable[[Point], str]) -> str:
        spellings = "|".join(map(re.escape, self.days))
        return re.sub(spellings, lambda day: by(self.days[day[0]]), text) if self.days else text

    def for_day(self, text: str, day: date) -> str:
        """Put a real period into this template's text, or into a translation of it."""
        return self.replace_days(text, lambda point: f"{point.at(self.grain, day):{point.format}}")

    def _filled(self, found: re.Match[str]) -> str:
        text, (filled, written) = self._fill(found), self.ends[-1]
        self.ends.append((filled + found.start() - written + len(text), found.end()))
        return text

    def _fill(self, found: re.Match[str]) -> str:
        macro, known = found[1].strip(), macros(self.grain)
        try:
            if self.grain.is_whole:
                raise ValueError("a mart with `every: change` has no macros. history.SOURCE_current has the live rows.")
            match node := ast.parse(macro.replace("macros.", ""), mode="eval").body:
                case ast.Call(ast.Name("as_of"), [ast.Constant(str(source)), *day], []) if len(day) <= 1:
                    point = _point(day[0], known) if day else known["period_end"]
                    self.as_ofs.append((source, point if point.is_boundary else point.plus(1)._replace(format=DATE)))
                    return f"{AS_OF_SCHEMA}.t{len(self.as_ofs) - 1}"
                case _:
                    return self.spell(_point(node, known))
        except (SyntaxError, ValueError) as error:
            problem = f"{{{{ {' '.join(macro.split())} }}}}: {USAGE if isinstance(error, SyntaxError) else error}"
            raise SqlMistake(found.start(), problem) from None


def _point(node: ast.expr, known: dict[str, Point]) -> Point:
    match node:
        case ast.Name(name) if name in known:
            return known[name]
        case ast.Name(name):
            raise ValueError(f"there is no such macro. {suggest(name, known)}")
        case ast.Call(ast.Name("ds_add"), [day, days], []) if re.fullmatch(r"[+-]?\d+", ast.unparse(days)):
            return _point(day, known).plus(int(ast.unparse(days)))
    raise ValueError(USAGE)
