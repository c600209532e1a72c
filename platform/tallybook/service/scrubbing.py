"""Finishes the clean-up after a destruction: in the marts, and then in the stores' free space."""

from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from tallybook.core import sql
from tallybook.erasure.scrub import EVERYTHING, EXPIRY_REPORTED, FREE_SPACE, HISTORY, MART, Scrub
from tallybook.errors import QueryError, StoreError, TallybookError
from tallybook.load.run import SourceRun
from tallybook.project import Project

if TYPE_CHECKING:
    from tallybook.marts.catalog import Plan


def finish_scrub(project: Project, run: SourceRun) -> None:
    """Do what is due, once the history has been made again. What cannot be cleaned goes into the run's errors.

    Copies that expire by themselves are an error only once. Later runs note them for as long as they exist.
    """
    scrub = Scrub(run.stores, run.log.source.name)
    if not scrub.is_due(EVERYTHING) or scrub.is_due(HISTORY):
        return
    run.progress("cleaning up")
    errors = [*_errors_of(lambda: _clean_warehouse(project, run, scrub)), *_errors_of(scrub.remove_old_versions)]
    run.errors += errors
    expiring = scrub.expiring_copies()
    if not (errors or expiring):
        scrub.record(EVERYTHING)
    elif expiring and scrub.is_due(EXPIRY_REPORTED):
        run.errors += map(StoreError, expiring)
        scrub.record(EXPIRY_REPORTED)
    else:
        run.notes += expiring
        scrub.save()


def _errors_of(clean: Callable[[], list[str]]) -> list[TallybookError]:
    """Clean one store, and return what is left as errors, so that a fault in it does not hold up the other store."""
    try:
        return [StoreError(left) for left in clean()]
    except TallybookError as error:
        return [error]


def _clean_warehouse(project: Project, run: SourceRun, scrub: Scrub) -> list[str]:
    if scrub.is_due(FREE_SPACE):
        _drop_under_former_names(project, run)
    marts, left = _remake_marts(project, run, scrub)
    return left + scrub.clear_free_space(marts)


def _drop_under_former_names(project: Project, run: SourceRun) -> None:
    """Drop what a warehouse and a ledger that were put back from before a rename have of the source."""
    for name in run.log.lake.former_names():
        if not project.files_of(name) and name in run.stores.warehouse.sources():
            run.stores.warehouse.drop_source(name)
            run.ledger.remove(name)


def _remake_marts(project: Project, run: SourceRun, scrub: Scrub) -> tuple[list[str], list[str]]:
    """Empty and build the marts that depend on the source. Return their names, and what is left in other marts.

    Building alone would not do, because a day that fails or waits keeps its old rows.
    """
    from tallybook.marts import change_marker  # a run that has nothing to clean needs no SQL parser
    from tallybook.marts.build import lock_mart
    from tallybook.marts.catalog import Catalog, downstream
    from tallybook.marts.state import State
    from tallybook.service.mart_actions import build

    every_plan, mistakes = Catalog(project).in_order()
    plans = downstream(every_plan, {run.log.source.name}, set())
    # A mart whose config has been edited since it was built may have read the source then.
    edited = {plan.name for plan in every_plan if plan not in plans and _is_out_of_date(plan, run)}
    plans = downstream(every_plan, {run.log.source.name}, edited)
    due = [plan for plan in plans if scrub.is_due(MART + plan.name)]
    for plan in due:
        with lock_mart(project, plan) as stores, stores.warehouse.connected(write=True):
            if stores.warehouse.has_table("marts", plan.name):
                stores.warehouse.empty(sql.name("marts", plan.name))
            State(stores.warehouse, plan.mart).clear()
        change_marker.write(project, plan)
        scrub.record(MART + plan.name)
    for plan in plans if due else ():
        build(project, plan, progress=run.progress)  # the days that fail are reported when the marts are refreshed
    return [plan.name for plan in plans], _unusable_marts(run, scrub, {plan.name for plan in every_plan}, mistakes)


def _is_out_of_date(plan: "Plan", run: SourceRun) -> bool:
    from tallybook.marts.build import Review

    try:
        review = Review(plan, run.stores)
    except QueryError:  # it has been built, if at all, by another query
        return True
    return any(day.status == "built" and not review.is_fresh(day.date) for day in review.days.values())


def _unusable_marts(run: SourceRun, scrub: Scrub, usable: Collection[str], broken: Collection[str]) -> list[str]:
    """Describe the tables of the marts whose config is broken or gone, which may or may not depend on the source."""
    from tallybook.marts.state import recorded_marts

    warehouse, left = run.stores.warehouse, []
    with warehouse.connected():
        has_table = {name: warehouse.has_table("marts", name) for name in recorded_marts(warehouse) - set(usable)}
    for name in sorted(name for name in has_table if scrub.is_due(MART + name)):
        if not has_table[name]:  # it may have been dropped after the free space was cleared
            scrub.record(MART + name)
        elif name in broken:
            left.append(f"The config of marts.{name} has a mistake, so its table was not cleaned. Mend it.")
        else:
            left.append(f"marts.{name} has no config, so it was not cleaned. Drop its table.")
    return left
