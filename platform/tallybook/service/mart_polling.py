"""Tells an orchestrator which days of a mart need a run, and how their checks went."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import date

from tallybook.config.mart import READY, Mart
from tallybook.errors import QueryError
from tallybook.marts import change_marker
from tallybook.marts.build import Review
from tallybook.marts.catalog import Plan
from tallybook.marts.state import Day
from tallybook.project import Project

LOCK_WAIT = 2  # seconds to wait for a warehouse that is being written


def change_token(project: Project, plans: list[Plan]) -> list[object]:
    """Return a value that differs whenever a history or a mart may have changed, without opening the warehouse."""
    store = project.store()
    with project.ledger() as ledger:
        digests = sorted(ledger.digests().items())
        deliveries = [(e.status, e.manifest_version) for source, _ in digests for e in ledger.entries(source)]
    return [digests, deliveries, [change_marker.read(store, plan.name) for plan in plans]]


@contextmanager
def open_review(project: Project, plan: Plan) -> Iterator[Review]:
    """Open the warehouse to read a mart's days. Raise BusyError soon if it is being written."""
    project.settings = project.settings.model_copy(update={"wait": LOCK_WAIT})
    with project.open_stores() as stores:
        yield Review(plan, stores)


def days_to_run(review: Review, mart: Mart, due: date, unreported: Collection[date]) -> Iterator[tuple[date, bool]]:
    """Yield each day that needs a run, with whether that run will only record that the day is waiting."""
    for day in mart.days:
        if review.is_tried(day):  # a failed day is not built again until its inputs change
            if day in unreported:
                yield day, False
        elif day <= due:
            try:
                waiting = review.waiting(day)
            except QueryError:  # a run records the failed readiness query, once
                waiting = None
            if not waiting or waiting != review.days.get(day) or day in unreported:
                yield day, bool(waiting)


def check_results(mart: Mart, day: Day) -> dict[str, bool]:
    """Return whether each check that ran has passed. None ran if the day waits for a mart, or if its SQL failed."""
    if day.status != "built" and not day.failed_checks:
        return {}
    names = [*(READY + name for name in mart.ready), *(() if day.status == "waiting" else mart.checks)]
    return {name: name not in (day.failed_checks or "").split() for name in names}
