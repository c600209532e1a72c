"""Tells an orchestrator which days of a mart need a run, and how their checks went."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date
from typing import Literal

from tallybook.config.mart import READY, Mart
from tallybook.errors import QueryError, plain_system_errors
from tallybook.marts import change_marker
from tallybook.marts.build import Review
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.state import BuildRecords, DayRecord
from tallybook.project import Project
from tallybook.service.mart_actions import MartOutcome

LOCK_WAIT = 2  # seconds to wait for a warehouse that is being written


def change_token(project: Project, plans: list[BuildPlan]) -> list[object]:
    """Return a value that differs whenever a history or a mart may have changed, without opening the warehouse."""
    store = project.store()
    with project.ledger() as ledger:
        digests = sorted(ledger.digests().items())
        deliveries = [(e.status, e.manifest_version) for source, _ in digests for e in ledger.entries(source)]
    return [digests, deliveries, [change_marker.read(store, plan.name) for plan in plans]]


@contextmanager
def open_review(project: Project, plan: BuildPlan) -> Iterator[Review]:
    """Open the warehouse to read a mart's days. Raise BusyError soon if it is being written."""
    project.settings = project.settings.model_copy(update={"wait": LOCK_WAIT})
    with project.open_stores() as stores:
        yield Review(plan, stores)


def needed_run(review: Review, day: date, due: date, *, is_reported: bool) -> Literal["build", "wait"] | None:
    """Return what a run would do for a day, or None if the day needs no run. This may run the `ready` queries."""
    review.recheck_ready([day])
    if review.is_tried(day):  # a failed day is not built again until its inputs change
        return None if is_reported else "build"
    if day > due:
        return None
    try:
        waiting = review.waiting(day)
    except QueryError:  # a run records the failed readiness query, once
        return "build"
    if not waiting:
        return "build"
    return None if is_reported and waiting == review.days.get(day) else "wait"


def stored_days(project: Project, plan: BuildPlan, days: Collection[date]) -> MartOutcome:
    """Return the status of these days, without building any."""
    with plain_system_errors(), project.open_stores() as stores:
        known = BuildRecords(stores.warehouse, plan.mart).days()
    return MartOutcome(plan.name, [known[day] for day in sorted(known.keys() & set(days))])


def check_results(mart: Mart, day: DayRecord) -> dict[str, bool]:
    """Return whether each check that ran has passed. None ran if the day waits for a mart, or if its SQL failed."""
    if day.status != "built" and not day.failed_checks:
        return {}
    names = [*(READY + name for name in mart.ready), *(() if day.status == "waiting" else mart.checks)]
    return {name: name not in (day.failed_checks or "").split() for name in names}
