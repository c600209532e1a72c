"""Finds the days of a mart that need a run, and makes requests of them."""

from dataclasses import dataclass
from datetime import date, timedelta

import dagster as dg

from tallybook.errors import QueryError
from tallybook.marts.build import Review
from tallybook.marts.catalog import Plan
from tallybook.marts.state import Day
from tallybook.orchestration.marts.assets import ReportedDays, step_name
from tallybook.orchestration.marts.specs import mart_key
from tallybook.orchestration.partitions import BATCH
from tallybook.project import Project

MOST_RUNS = 4  # for one mart at a time
BRIEFLY = 2  # seconds to wait for a warehouse that is being written


@dataclass
class Stretch:
    """Days in a row, for one run. Those that wait get their own, so that no other day's failure turns them red."""

    first: date
    last: date
    waits: bool

    def request(self, mart: str) -> dg.RunRequest:
        first, last = str(self.first), str(self.last)
        ends = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
        return dg.RunRequest(
            asset_selection=[mart_key(mart)],
            run_config={"ops": {step_name(mart): {"config": {"force": False}}}},
            tags=ends if first != last else {"dagster/partition": first},
        )


def survey(instance: dg.DagsterInstance, project: Project, plan: Plan, due: date) -> tuple[list[Stretch], list[Day]]:
    """The next runs, and how the days stand. It opens the warehouse, to read."""
    project.settings = project.settings.model_copy(update={"wait": BRIEFLY})
    with project.open_stores() as stores:
        review, stretches = Review(plan, stores), list[Stretch]()
        unreported = ReportedDays(instance, plan.name).outdated(review.days.values())
        for day in plan.mart.days:
            if review.is_tried(day):  # a day that failed is left until what it is made from changes
                waiting, needs_run = None, day in unreported
            elif day <= due:
                waiting = _waiting(review, day)
                needs_run = not waiting or waiting != review.days.get(day) or day in unreported
            else:
                continue
            if needs_run and not _extend(stretches, day, waits=bool(waiting)):
                break
    if plan.depends_on_past and stretches:  # each day that is built puts the next one out of date
        del stretches[1:]
        stretches[0].last = max(stretches[0].last, min(due, stretches[0].first + timedelta(BATCH - 1)))
    return stretches, list(review.days.values())


def _waiting(review: Review, day: date) -> Day | None:
    """A readiness query that fails is for a run to record, once."""
    try:
        return review.waiting(day)
    except QueryError:
        return None


def _extend(stretches: list[Stretch], day: date, *, waits: bool) -> bool:
    """Whether there was room for the day."""
    last = stretches[-1] if stretches else None
    if last and (last.last + timedelta(1), last.waits) == (day, waits) and (day - last.first).days < BATCH:
        last.last = day
    elif len(stretches) < MOST_RUNS:
        stretches.append(Stretch(day, day, waits))
    else:
        return False
    return True
