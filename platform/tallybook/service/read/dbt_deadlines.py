"""Writes a vendor's calendar as Jinja, with which dbt works out how recent the last load has to be.

dbt knows no cron lines and no holidays, so the template lists what `VendorCalendar` says of each day of some years.
"""

from datetime import UTC, date, datetime, time, timedelta
from functools import cache
from itertools import takewhile

from tallybook.config.expect import OVERDUE_AFTER, Expect
from tallybook.model.vendor_calendar import DAY, INSTANT, VendorCalendar

YEARS = 2  # that are listed before the present one, and after it
MINUTE = timedelta(minutes=1)

# A time in these templates is a count of minutes since the first listed day began in UTC.
FRAME = """
{%% set start = modules.datetime.datetime.fromisoformat("%(start)s") %%}
{%% set now = (run_started_at - start).total_seconds() / 60 %%}
{%% if run_started_at.year > %(last_year)d %%}
{{ exceptions.raise_compiler_error("The vendor's calendar in this file has ended. Run `tallybook dbt` again.") }}
{%% endif %%}
{%% set found = namespace(cutoff=0, passed=0) %%}
%(search)s
'{{ start + modules.datetime.timedelta(minutes=found.cutoff) }}'
"""
DEADLINE_BEFORE_LAST = """
{%% set deadlines = %(deadlines)s %%}
{%% set days = "%(days)s" %%}
{%% for day in range(days | length) | reverse if day * 1440 < now + 1440 and found.passed < 2 %%}
{%% for minute in deadlines[days[day]] | reverse if day * 1440 + minute <= now and found.passed < 2 %%}
{%% set found.cutoff = day * 1440 + minute %%}{%% set found.passed = found.passed + 1 %%}
{%% endfor %%}{%% endfor %%}
"""
ALLOWED_TIME_AGO = """
{%% set found.cutoff = now - %(allowed)d %%}
{%% for begins, ends in %(holidays)s | reverse if begins <= now and ends > found.cutoff %%}
{%% set found.cutoff = found.cutoff - ([ends, now] | min - begins) %%}
{%% endfor %%}
"""


@cache
def cutoff_template(expect: Expect, year: int) -> str:
    """Return Jinja that renders as a quoted time. A source whose last load is no later than that is overdue."""
    calendar, start = VendorCalendar(expect), datetime(year - YEARS, 1, 1, tzinfo=UTC)
    count = (date(year + YEARS + 1, 1, 1) - start.date()).days + 1  # east of UTC, the next year begins early
    days = [start.date() + n * DAY for n in range(count)]
    if expect.cadence:
        holidays = [
            [(calendar.start_of(edge) - start) // MINUTE for edge in (day, day + DAY)]
            for day in filter(calendar.is_holiday, days)
        ]
        search = ALLOWED_TIME_AGO % {"allowed": OVERDUE_AFTER[expect.cadence] // MINUTE, "holidays": holidays}
    else:
        of_day = _deadlines_by_day(calendar, days)
        letters = {minutes: chr(ord("a") + n) for n, minutes in enumerate(dict.fromkeys(of_day.values()))}
        search = DEADLINE_BEFORE_LAST % {
            "deadlines": {letter: list(minutes) for minutes, letter in letters.items()},
            "days": "".join(letters[minutes] for minutes in of_day.values()),
        }
    return " ".join((FRAME % {"start": start, "last_year": year + YEARS, "search": search}).split())


def _deadlines_by_day(calendar: VendorCalendar, days: list[date]) -> dict[date, tuple[int, ...]]:
    """Return each day's deadlines, in minutes from that date's midnight in UTC.

    Days with the same start, first deadline and end are alike, which spares listing millions of deadlines.
    """
    of_day = dict.fromkeys(days, tuple[int, ...]())
    alike: dict[tuple[timedelta, ...], tuple[int, ...]] = {}
    end = calendar.start_of(days[0])
    while first := next(rest := calendar.deadlines(end - INSTANT), None):
        if (day := first.astimezone(calendar.zone).date()) not in of_day:
            break
        midnight, end = datetime.combine(day, time(), UTC), calendar.start_of(day + DAY)
        if (kind := (calendar.start_of(day) - midnight, first - midnight, end - midnight)) not in alike:
            alike[kind] = tuple((due - midnight) // MINUTE for due in (first, *takewhile(end.__gt__, rest)))
        of_day[day] = alike[kind]
    return of_day
