"""Writes a vendor's calendar as Jinja, with which dbt works out how recent the last load has to be.

dbt knows no cron lines and no holidays, so the template lists what `VendorCalendar` says of each day of some years.
"""

from datetime import UTC, datetime
from functools import cache

from tallybook.config.expect import OVERDUE_AFTER, Expect
from tallybook.model.vendor_calendar import DAY, MINUTE, VendorCalendar, days_of

YEARS = 2  # that are listed before the present one, and after it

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
    days = days_of(year - YEARS, year + YEARS)
    if expect.cadence:
        holidays = [
            [(calendar.start_of(edge) - start) // MINUTE for edge in (day, day + DAY)]
            for day in filter(calendar.is_holiday, days)
        ]
        search = ALLOWED_TIME_AGO % {"allowed": OVERDUE_AFTER[expect.cadence] // MINUTE, "holidays": holidays}
    else:
        of_day = calendar.deadlines_by_day(days)
        letters = {minutes: chr(ord("a") + n) for n, minutes in enumerate(dict.fromkeys(of_day.values()))}
        search = DEADLINE_BEFORE_LAST % {
            "deadlines": {letter: list(minutes) for minutes, letter in letters.items()},
            "days": "".join(letters[minutes] for minutes in of_day.values()),
        }
    return " ".join((FRAME % {"start": start, "last_year": year + YEARS, "search": search}).split())
