"""Groups the days of a mart that need a run into run requests."""

from dataclasses import dataclass
from datetime import date, timedelta

import dagster as dg

from tallybook.marts.catalog import Plan
from tallybook.marts.state import Day
from tallybook.orchestration.marts.assets import ReportedDays, step_name
from tallybook.orchestration.marts.specs import mart_key
from tallybook.orchestration.partitions import BATCH, range_tags
from tallybook.project import Project
from tallybook.service.mart_polling import days_to_run, open_review

MOST_RUNS = 4  # for one mart at a time


@dataclass
class DayRange:
    """Consecutive days for one run. Waiting days get their own run, so that no other day's failure marks them."""

    first: date
    last: date
    waits: bool

    def request(self, mart: str) -> dg.RunRequest:
        return dg.RunRequest(
            asset_selection=[mart_key(mart)],
            run_config={"ops": {step_name(mart): {"config": {"force": False}}}},
            tags=range_tags(str(self.first), str(self.last)),
        )


def next_runs(
    instance: dg.DagsterInstance, project: Project, plan: Plan, due: date
) -> tuple[list[DayRange], list[Day]]:
    """Return the next runs and the status of every day. This reads the warehouse."""
    ranges: list[DayRange] = []
    with open_review(project, plan) as review:
        unreported = ReportedDays(instance, plan.name).outdated(review.days.values())
        for day, waits in days_to_run(review, plan.mart, due, unreported):
            if not _extend(ranges, day, waits=waits):
                break
    if plan.depends_on_past and ranges:  # each day that is built puts the next one out of date
        del ranges[1:]
        ranges[0].last = max(ranges[0].last, min(due, ranges[0].first + timedelta(BATCH - 1)))
    return ranges, list(review.days.values())


def _extend(ranges: list[DayRange], day: date, *, waits: bool) -> bool:
    """Add a day to the last range or to a new one. Return False if there is no room for it."""
    last = ranges[-1] if ranges else None
    if last and (last.last + timedelta(1), last.waits) == (day, waits) and (day - last.first).days < BATCH:
        last.last = day
    elif len(ranges) < MOST_RUNS:
        ranges.append(DayRange(day, day, waits))
    else:
        return False
    return True
