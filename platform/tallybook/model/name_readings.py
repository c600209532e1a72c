"""Lists the ways in which a name such as s_Jan24.csv or s_010224.csv could be read as a date.

None of these readings is sure enough to date a delivery. `name_order.py` uses them only to detect modification times
that may give the wrong order.
"""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from enum import IntEnum
from functools import cache

from tallybook.config.date_format import MONTH_NAME
from tallybook.errors import UnreadableError
from tallybook.model.dating import DAY, MONTH, YEAR, date_in, moment_of

ONE_DAY, ONE_MONTH, ONE_YEAR = timedelta(days=1), timedelta(days=31), timedelta(days=366)
RECENT_YEARS = 5  # the 24 of Jan24 is taken for a year, not a day, if 2024 is at most this long ago

# An order lists a date's fields by their letters in `as_of.format`. A `y` stands for a year of two or four digits.
DAYS = ("dmy", "mdy", "ymd", "dby", "bdy", "ybd")
APART = ("Yb", "bY")  # a year and a month's name with other words between them, as in 2024/s_Jan.csv
WITH_YEAR = (*APART, "by", "yb", "my", "ym", "qy", "yq", "Yj", "Y", "s", *DAYS, *(f"{day}HM" for day in DAYS))
WITHOUT_YEAR = ("bd", "db", "md", "dm", "b")
ONE_DIGIT = r"(?<!\d)[1-9](?!\d)"
WORD_START, WORD_END = r"(?:(?<![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))", r"(?:(?![a-z])|(?-i:(?<=[a-z])(?=[A-Z])))"
FIELDS = {
    "y": rf"(?P<y>{YEAR}|\d\d)",
    "Y": rf"(?P<y>{YEAR})",
    "m": rf"(?P<m>{MONTH}|{ONE_DIGIT})",
    "d": rf"(?P<d>{DAY}|{ONE_DIGIT})(?:st|nd|rd|th)?",
    "b": rf"(?:{WORD_START}|(?={MONTH_NAME}\d))(?P<b>{MONTH_NAME}){WORD_END}",
    "q": r"(?:Q|(?=\dQ))(?P<q>[1-4])Q?",
    "j": r"(?P<j>[0-3]\d\d)",
    "H": r"T?(?P<H>[01]\d|2[0-3])[:h]?",
    "M": r"(?P<M>[0-5]\d)(?:[-:._]?(?P<S>[0-5]\d))?",
    "s": r"(?P<s>1\d{9}(?:\d{3})?)(?:\d{3}){0,2}",
}
SEPARATOR, NOT_IN_A_NUMBER = r"[-_.,/' ]{0,2}", r"(?!(?<=\d)\d)"
# A UUID, or a word of hexadecimal digits that is neither a number with letters on one side nor like 01feb24.
HASH = re.compile(
    r"""(?<![a-z\d]) (?: [a-f\d]{8} (?:-[a-f\d]{4}){3} -[a-f\d]{12}
                       | (?! (?: [a-f]*\d* | \d+[a-f]+ | \d+(?:feb|dec)\d+ ) (?![a-z\d]) ) [a-f\d]{7,} ) (?![a-z\d])""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)


class Fit(IntEnum):
    """How well a reading goes with the file's modification time. A lower value is better."""

    RECENT = 0  # within the year before it; or within the month before it, if the name gives no year
    POSSIBLE = 1
    UNLIKELY = 2  # it takes a recent year's digits for a day
    FUTURE = 3  # more than a year after it


@dataclass(frozen=True)
class DateReading:
    """One possible date in a name. `order` lists its fields, such as "dmy"."""

    order: str
    text: str  # the part of the name that is read
    start: int  # where that part begins
    format: str | None  # that part as an `as_of.format`; None if it has no year, which a format needs
    moment: datetime
    fit: Fit

    def is_inside(self, other: "DateReading") -> bool:
        """Whether another reading of the same name reads all that this one does, and more."""
        spare = len(other.text) - len(self.text)
        return spare > 0 and 0 <= self.start - other.start <= spare


Way = tuple[str, int]  # an order of fields, and how many month names (or else numbers) precede the date


def readings_of(name: str, modified: datetime) -> dict[Way, DateReading]:
    """Return each way to read a date in a name. A date without a year is taken to be the latest before `modified`."""
    name = HASH.sub(lambda match: "#" * len(match[0]), name)
    found: dict[Way, DateReading] = {}
    for order in WITH_YEAR + WITHOUT_YEAR:
        for reading in _read(order, name, modified):
            before = re.findall(FIELDS["b"] if "b" in order else r"\d+", name[: reading.start], re.IGNORECASE)
            if reading.format or not any(map(reading.is_inside, found.values())):
                found[order, len(before)] = reading
    return found


def format_for(readings: dict[str, DateReading]) -> str | None:
    """Return an `as_of.format` that gives each of these names the date of its reading, if one does.

    Where the bare date would also match elsewhere in a name, the format includes the text beside the date.
    """
    name, reading = next(iter(readings.items()))
    if not reading.format:
        return None
    before = re.split(r"[\d%]", name[: reading.start])[-1]
    after = re.split(r"[\d%]", name[reading.start + len(reading.text) :])[0]
    for format in reading.format, before + reading.format, reading.format + after:
        with suppress(UnreadableError):
            if all(date_in(other, format) == theirs.moment for other, theirs in readings.items()):
                return format
    return None


@cache
def _pattern(order: str) -> re.Pattern[str]:
    """Return a pattern that finds every date in this order, as group 1, even where two such dates overlap."""
    separators = [r"\D{3,}?" if order in APART else SEPARATOR] * len(order)
    if order.startswith(("dmy", "mdy", "ymd")):  # three numbers are a date only if the same separator joins them
        separators[:2] = f"({SEPARATOR})", r"\3"
    date = "".join(separator + FIELDS[letter] for separator, letter in zip(["", *separators], order, strict=False))
    return re.compile(f"(?=({NOT_IN_A_NUMBER}{date}{NOT_IN_A_NUMBER}))", re.IGNORECASE | re.ASCII)


def _read(order: str, name: str, modified: datetime) -> Iterator[DateReading]:
    for match in _pattern(order).finditer(name):
        fields = {_directive(letter, text): text for letter, text in match.groupdict().items() if text}
        if order in ("my", "ym", "md", "dm") and len("".join(fields.values())) < 4:
            continue  # part_1_12 is a pair of numbers
        with suppress(ValueError):  # there is no such day
            if order in WITH_YEAR:
                moment = moment_of(fields)
                yield DateReading(order, match[1], match.start(), _format(match), moment, _fit(modified - moment))
            else:
                moment = _last_before(fields, modified)
                yield DateReading(order, match[1], match.start(), None, moment, _fit_without_year(moment, modified))


def _directive(letter: str, text: str) -> str:
    return "Y" if letter == "y" and len(text) == 4 else letter


def _format(match: re.Match[str]) -> str:
    """Return the matched date with a directive in the place of each field."""
    format, end = "", match.start()
    for letter, text in match.groupdict().items():
        if text:
            format += f"{match.string[end : match.start(letter)]}%{_directive(letter, text)}"
            end = match.end(letter)
    return format + match.string[end : match.end(1)]


def _fit(age: timedelta) -> Fit:
    """Rate a reading by how long before the modification time it is. Up to a day after it may be just a time zone."""
    return Fit.RECENT if -ONE_DAY <= age <= ONE_YEAR else Fit.FUTURE if age < -ONE_YEAR else Fit.POSSIBLE


def _fit_without_year(moment: datetime, modified: datetime) -> Fit:
    if modified - moment <= ONE_MONTH:
        return Fit.RECENT
    return Fit.UNLIKELY if (modified.year - moment.day) % 100 <= RECENT_YEARS else Fit.POSSIBLE


def _last_before(fields: dict[str, str], modified: datetime) -> datetime:
    year = modified.astimezone(UTC).year
    with suppress(ValueError):  # the 29th of February may have been last year
        if (moment := moment_of(fields | {"Y": str(year)})) <= modified:
            return moment
    return moment_of(fields | {"Y": str(year - 1)})
