"""Takes destroyed rows out of the marts, by emptying and building again each mart that may have read them."""

from collections.abc import Collection
from contextlib import suppress

from tallybook.core import sql
from tallybook.erasure.open_source import OpenSource
from tallybook.erasure.scrub import MART, Scrub
from tallybook.errors import QueryError, TallybookError
from tallybook.marts import change_marker
from tallybook.marts.build import Review, lock_mart, open_mart
from tallybook.marts.catalog import BuildPlan, Catalog, downstream
from tallybook.marts.state import BuildRecords, recorded_marts


def remake_marts(run: OpenSource, scrub: Scrub) -> tuple[list[str], list[str]]:
    """Empty and build the marts that depend on the source. Return their names, and what is left in other marts.

    Building alone would not do, because a day that fails or waits keeps its old rows.
    """

    every_plan, mistakes = Catalog(run.project).in_order()
    plans = downstream(every_plan, {run.log.source.name}, set())
    # A mart whose config has been edited since it was built may have read the source then.
    edited = {plan.name for plan in every_plan if plan not in plans and _is_out_of_date(plan, run)}
    plans = downstream(every_plan, {run.log.source.name}, edited)
    due = [plan for plan in plans if scrub.is_due(MART + plan.name)]
    for plan in due:
        with lock_mart(run.project, plan) as stores, stores.warehouse.connected(write=True):
            if stores.warehouse.has_table("marts", plan.name):
                stores.warehouse.empty(sql.name("marts", plan.name))
            BuildRecords(stores.warehouse, plan.mart).clear()
        change_marker.write(run.project, plan)
        scrub.record(MART + plan.name)
    for plan in plans if due else ():
        # The days that fail are reported when the marts are refreshed.
        with suppress(TallybookError), open_mart(run.project, plan, run.progress) as builder:
            builder.build(None)
    return [plan.name for plan in plans], _unusable_marts(run, scrub, {plan.name for plan in every_plan}, mistakes)


def _is_out_of_date(plan: BuildPlan, run: OpenSource) -> bool:

    try:
        review = Review(plan, run.stores)
    except QueryError:  # it has been built, if at all, by another query
        return True
    return any(day.status == "built" and not review.is_fresh(day.date) for day in review.days.values())


def _unusable_marts(run: OpenSource, scrub: Scrub, usable: Collection[str], broken: Collection[str]) -> list[str]:
    """Describe the tables of the marts whose config is broken or gone, which may or may not depend on the source."""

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
