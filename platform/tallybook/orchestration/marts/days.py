"""Finds the days of a mart that need a run, within a time limit, and groups them into run requests."""

import time
from concurrent.futures import wait
from dataclasses import dataclass, field
from datetime import date
from typing import Literal

import dagster as dg

from tallybook.config.periods import WHOLE, Grain
from tallybook.core.background import in_background
from tallybook.errors import plain_system_errors
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.state import DayRecord
from tallybook.orchestration.marts.assets import ReportedDays, step_name
from tallybook.orchestration.marts.specs import mart_key
from tallybook.orchestration.naming import keeps_naming
from tallybook.orchestration.partitions import BATCH, range_tags
from tallybook.orchestration.specs import MART_TAG
from tallybook.project import Project
from tallybook.service.orchestrated.mart_polling import needed_run, open_review

MOST_RUNS = 4  # for one mart at a time
GRACE = 15  # seconds after the deadline, in which a query that is under way may still finish

Purpose = Literal["build", "wait", "wait again"]


@dataclass
class DayRange:
    """Consecutive days for one run. Each purpose gets its own run, because a failed run marks all its unbuilt days."""

    first: date
    last: date
    purpose: Purpose

    def request(self, mart: str) -> dg.RunRequest:
        return dg.RunRequest(
            asset_selection=[mart_key(mart)],
            run_config={"ops": {step_name(mart): {"config": {"force": False}}}},
            tags={MART_TAG: mart} | ({} if self.first is WHOLE else range_tags(str(self.first), str(self.last))),
        )


@dataclass
class Look:
    """The result of one look at a mart's days."""

    ranges: list[DayRange] = field(default_factory=list)
    days: list[DayRecord] | None = None  # the status of every day; None if the warehouse did not answer in time
    resume_at: date | None = None  # the first day that was not looked at


def look_at_days(
    instance: dg.DagsterInstance,
    project: Project,
    plan: BuildPlan,
    due: date,
    deadline: float,
    first: date | None = None,
) -> Look:
    """Find the next runs, from the day `first` on. Stop at `deadline`, which is a value of `time.monotonic`.

    One query may take longer than Dagster gives a tick. Then the next days go to a run, which has no time limit.
    """
    start = plan.mart.grain.floor(first or plan.mart.start)

    @keeps_naming
    def look() -> Look:
        with plain_system_errors():
            return _look(instance, project, plan, due, deadline, start)

    result = in_background(look, f"marts.{plan.name}")
    if wait([result], max(deadline - time.monotonic(), 0) + GRACE).done:
        return result.result()
    left = [day for day in plan.mart.days if start <= day <= due]
    ranges = [DayRange(left[0], left[:BATCH][-1], "build")] if left else []
    return Look(ranges, resume_at=next(iter(left[BATCH:]), None))


def _look(
    instance: dg.DagsterInstance, project: Project, plan: BuildPlan, due: date, deadline: float, first: date
) -> Look:
    look, materialized = Look(), instance.get_materialized_partitions(mart_key(plan.name))
    if plan.mart.grain.is_whole and instance.get_latest_materialization_event(mart_key(plan.name)):
        materialized = {str(WHOLE)}
    with open_review(project, plan) as review:
        unreported = ReportedDays(instance, plan.name).outdated(review.days.values())
        unreported |= {d.date for d in review.days.values() if d.status == "built" and str(d.date) not in materialized}
        for number, day in enumerate(day for day in plan.mart.days if day >= first):
            if number and time.monotonic() > deadline:  # every look takes at least one day
                look.resume_at = day
                break
            purpose: Purpose | None = needed_run(review, day, due, is_reported=day not in unreported)
            if purpose == "wait" and str(day) in materialized:
                purpose = "wait again"
            if purpose and not _extend(look.ranges, plan.mart.grain, day, purpose):
                look.resume_at = day
                break
        look.days = list(review.days.values())
    if plan.depends_on_past and look.ranges:  # each day that is built puts the next one out of date
        span = look.ranges[0]
        span.last = max(span.last, min(due, plan.mart.grain.shift(span.first, BATCH - 1)))
        look.ranges, look.resume_at = [span], None
    return look


def _extend(ranges: list[DayRange], grain: Grain, day: date, purpose: Purpose) -> bool:
    """Add a day to the last range or to a new one. Return False if there is no room for it."""
    last = ranges[-1] if ranges else None
    if (
        last
        and (grain.shift(last.last, 1), last.purpose) == (day, purpose)
        and grain.number(day) - grain.number(last.first) < BATCH
    ):
        last.last = day
    elif len(ranges) < MOST_RUNS:
        ranges.append(DayRange(day, day, purpose))
    else:
        return False
    return True
