"""Turns a source's `expect` into the strictest of Dagster's freshness policies that no punctual vendor fails."""

from functools import cache
from itertools import pairwise

import dagster as dg

from tallybook.config.expect import OVERDUE_AFTER, Expect
from tallybook.model.vendor_calendar import MINUTE, VendorCalendar, days_of


@cache
def freshness_policy(expect: Expect, year: int) -> dg.FreshnessPolicy | None:
    """Return a cron policy for evenly spaced deadlines, or else the longest time allowed in the years around `year`.

    Dagster's cron policy knows no holidays, and would fail Monday's file for coming on Saturday.
    """
    calendar, days = VendorCalendar(expect), days_of(year - 1, year + 1)
    if expect.cadence:
        closings = map(calendar.start_of, filter(calendar.is_holiday, days))
        allowed = (calendar.overdue_at(closing) - closing for closing in closings)
        return dg.FreshnessPolicy.time_window(max(allowed, default=OVERDUE_AFTER[expect.cadence]))
    of_days = calendar.deadlines_by_day(days).values()
    deadlines = (n * 24 * 60 + minute for n, minutes in enumerate(of_days) for minute in minutes)
    steps = [later - earlier for earlier, later in pairwise(deadlines)]
    if len(steps) < 2:
        return None
    names_days_of_month = expect.by.split()[2] != "*"  # beside a weekday, Dagster reads some of those differently
    if len(set(steps)) == 1 and not (expect.holidays or names_days_of_month):
        return dg.FreshnessPolicy.cron(expect.by, steps[0] * MINUTE, expect.timezone)
    # One file may come just after a deadline, and the next just before the second deadline from then.
    return dg.FreshnessPolicy.time_window(max(map(sum, pairwise(steps))) * MINUTE)
