"""Reads from a file's name the moment that the file describes (its `as_of`), and defines how names sort."""

import re
from dataclasses import dataclass
from datetime import UTC, date, datetime

from tallybook.config.date_format import MONTH_NAME, format_pattern
from tallybook.errors import UnreadableError

YEAR = r"(?:19|20)\d\d"
MONTH, DAY = r"(?:0[1-9]|1[0-2])", r"(?:0[1-9]|[12]\d|3[01])"
MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
ZONE = r"Z(?![a-z])|[+-](?:0\d|1[0-4]):?(?:00|30|45)(?!\d)|\+(?:0\d|1[0-4])(?!\d)"
ANOTHER_DATE = rf"(?:{YEAR}[-_.]\d\d?[-_.]\d|\d\d[-_.]\d\d[-_.]{YEAR}(?!\d))"  # so _2024-01-31 is not 20:24:01
YEAR_FIRST = re.compile(
    rf"""(?<!\d) (?P<year>{YEAR})
    (?: (?: (?P<sep>[-_./]) (?P<month1>\d\d?) (?P=sep) (?P<day1>\d\d?) (?!\d)
          | (?P<month2>{MONTH}) (?P<day2>\d\d) (?=(?:[01]\d|2[0-3]|\d{{4}}|\d{{6}}|\d{{9}})?(?!\d))
          | [-_]? (?P<month5>{MONTH}) / (?P<day5>{DAY}) (?=/|\.[a-z])
          | /month=(?P<month3>\d\d?) /day=(?P<day3>\d\d?) )
        (?: (?! [_\ -] {ANOTHER_DATE} )
            (?: [T_\ -]? (?P<hour1>[01]\d|2[0-3]|\d(?=[-:.]\d\d[-:.]\d\d|:\d\d)) [-:._h]? (?P<minute>[0-5]\d)
                (?: [-:._]? (?P<second>[0-5]\d) (?: \.? (?P<fraction>\d{{3}}|\d{{6}}) )? )?
              | (?:T|/hour=|(?<=\d{{8}})) (?P<hour2>[01]\d|2[0-3]) )
            (?!\d) (?: [_\ \u202f]? (?P<half>[AP]M) (?![a-z]) )? (?P<zone>{ZONE})? )?
      | (?:[-_./]|/month=)? (?P<month4>{MONTH}) (?!\d) )""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
NOT_YEAR_FIRST = re.compile(
    rf"""(?<!\d) (?: \d\d? ([-_./\ ]) \d\d? \1 {YEAR} | \d\d ([-.]) \d\d \2 \d\d
                   | {DAY}{DAY}{YEAR} | {MONTH} [-.] {YEAR} (?![-.]\d) ) (?!\d)
    | (?<![a-z]) {MONTH_NAME} [-_.,\ ]* (?:\d\d? [-_.,\ ]+)? {YEAR} (?![-_.]?\d\d)
    | (?<!\d) {YEAR} [-_./\ ]? {MONTH_NAME} (?![a-z])""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
QUARTER_OR_WEEK = re.compile(
    rf"""(?<!\d) (?P<year1>{YEAR}) [-_./\ ]?
        (?: Q (?P<quarter1>[1-4]) | W (?P<week>\d\d?) (?: - (?P<weekday>[1-7]) )? ) (?!\d)
    | (?<![a-z]) Q (?P<quarter2>[1-4]) [-_.\ ]? (?P<year2>{YEAR}) (?!\d)""",
    re.VERBOSE | re.IGNORECASE | re.ASCII,
)
ENDING = re.compile(r"(\.[a-z][a-z\d]*)?(\.(gz|bz2|xz|zst|zip))?$", re.IGNORECASE)
ADVICE = 'Say how to read it in the config, such as as_of: {format: "%d-%m-%Y"}, or as_of: modified.'


@dataclass(frozen=True)
class _StatedDate:
    moment: datetime
    parts: tuple[int, ...]  # as many of year, month, day, hour … as the name states


def date_in(name: str, format: str | None = None) -> datetime | None:
    """Return the UTC moment that a name states, or None. Raise UnreadableError if reading it would take a guess."""
    try:
        found = _by_format(name, format) if format else _year_first(name) or _quarters_and_weeks(name)
    except (ValueError, OverflowError):
        raise UnreadableError(f"The date in the name is not a real date. {ADVICE}") from None
    if not found:
        return None
    finest = max(found, key=lambda date: len(date.parts))
    if any(date.parts != finest.parts[: len(date.parts)] for date in found):
        raise UnreadableError(f"The name holds two different dates. {ADVICE}")
    return finest.moment


def digits_after_date(name: str) -> tuple[date, bool] | None:
    """If more digits follow the day in a name, return that day and whether the digits were read as a time."""
    for match in YEAR_FIRST.finditer(name):
        parts = _read(match).parts
        if len(parts) > 3 or (len(parts) == 3 and re.match(r"[T_ -]?\d", name[match.end() :], re.IGNORECASE)):
            return date(*parts[:3]), len(parts) > 3
    return None


def _quarters_and_weeks(name: str) -> list[_StatedDate]:
    """Return the quarters and ISO weeks in a name, each as its first day."""
    days = []
    for match in QUARTER_OR_WEEK.finditer(name):
        stated = {group.rstrip("12"): int(text) for group, text in match.groupdict().items() if text}
        if "quarter" in stated:
            days.append(date(stated["year"], stated["quarter"] * 3 - 2, 1))
        else:
            days.append(date.fromisocalendar(stated["year"], stated["week"], stated.get("weekday", 1)))
    return [_StatedDate(datetime(d.year, d.month, d.day, tzinfo=UTC), (d.year, d.month, d.day)) for d in days]


def _year_first(name: str) -> list[_StatedDate]:
    """Return the dates in a name that are written year first. Fail if it also has a date in another order."""
    matches = list(YEAR_FIRST.finditer(name))
    # Blank out only whole dates. In 01-02-2024_10.csv, blanking "2024_10" as a month would hide the day-first date.
    rest = YEAR_FIRST.sub(lambda match: match[0] if match["month4"] else "|", name)
    if NOT_YEAR_FIRST.search(rest):
        raise UnreadableError(f"The date in the name is not year-month-day in digits. {ADVICE}")
    return [_read(match) for match in matches]


def _read(match: re.Match[str]) -> _StatedDate:
    stated = {group.rstrip("12345"): text for group, text in match.groupdict().items() if text}
    parts = tuple(int(stated[p]) for p in ("year", "month", "day", "hour", "minute", "second") if p in stated)
    year, month, day, hour, minute, second = parts + (0, 0, 1, 0, 0, 0)[len(parts) :]
    if "half" in stated and hour <= 12:
        hour = hour % 12 + (12 if stated["half"].upper() == "PM" else 0)
    text = f"{year}-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}.{stated.get('fraction', 0)}"
    return _StatedDate(datetime.fromisoformat(text + stated.get("zone", "Z").upper()).astimezone(UTC), parts)


def _by_format(name: str, format: str) -> list[_StatedDate]:
    moments = [moment_of(match.groupdict()) for match in format_pattern(format).finditer(name)]
    if not moments:
        raise UnreadableError(f"The name holds no date like {format}, which as_of asks for.")
    return [_StatedDate(moment, moment.timetuple()[:6]) for moment in moments]


def moment_of(fields: dict[str, str]) -> datetime:
    """Return the UTC moment for the text that each directive of a date format matched, such as {"Y": "2024"}.

    strptime alone will not do: it knows neither %s nor %q, and takes a month's name only in one length and in the
    locale's language.
    """
    parts = dict(fields)
    if epoch := parts.get("s"):
        return datetime.fromtimestamp(int(epoch) / (1000 if len(epoch) > 10 else 1), UTC)
    if quarter := parts.pop("q", None):
        parts.setdefault("m", str(int(quarter) * 3 - 2))
    for month in filter(None, [parts.pop("b", None), parts.pop("B", None)]):
        parts["m"] = str(MONTHS.index(month[:3].lower()) + 1)
    moment = datetime.strptime(" ".join(parts.values()), " ".join(f"%{directive}" for directive in parts))  # noqa: DTZ007
    return moment.astimezone(UTC) if moment.tzinfo else moment.replace(tzinfo=UTC)


def sort_name(name: str) -> str:
    """Return a text by which names sort as people expect: part2 before part10, and day.csv before day-2.csv."""

    def with_length(match: re.Match[str]) -> str:
        digits = match[0].lstrip("0")
        return f"{len(digits):03}{digits}"

    # A tab sorts before every printable character, so a folder or a stem comes before longer names that start with it.
    stem = ENDING.sub("", name).replace("/", "\t")
    return f"{re.sub('[0-9]+', with_length, stem)}\t\t{name}"
