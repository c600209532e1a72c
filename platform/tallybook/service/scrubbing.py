"""Finishes the clean-up after a destruction: in the marts, and then in the stores' free space."""

from tallybook.errors import StoreError
from tallybook.pipeline.scrub import EVERYTHING, FREE_SPACE, HISTORY, Scrub
from tallybook.pipeline.source_run import SourceRun
from tallybook.project import Project


def finish_scrub(project: Project, run: SourceRun) -> None:
    """Do what is due, once the history has been made again. What cannot be cleaned goes into the run's errors."""
    scrub = Scrub(run.stores, run.log.source.name)
    if not scrub.is_due(EVERYTHING) or scrub.is_due(HISTORY):
        return
    marts, broken = _remake_marts(project, run, scrub)
    left = [f"The config of marts.{name} has a mistake, so its table was not cleaned. Mend it." for name in broken]
    if scrub.is_due(FREE_SPACE):
        run.progress("clearing free space")
        left += scrub.clear_free_space(marts)
    run.errors += map(StoreError, left)
    if not broken:
        scrub.record(EVERYTHING)


def _remake_marts(project: Project, run: SourceRun, scrub: Scrub) -> tuple[list[str], list[str]]:
    """Empty and build the marts that depend on the source. Return their names, and those of the broken configs.

    Building alone would not do, because a day that fails or waits keeps its old rows.
    """
    from tallybook.marts import change_marker  # a run that has nothing to clean needs no SQL parser
    from tallybook.marts.build import lock_mart
    from tallybook.marts.catalog import Catalog, downstream
    from tallybook.marts.state import State, recorded_marts
    from tallybook.service.mart_actions import build

    every_plan, mistakes = Catalog(project).in_order()
    plans = downstream(every_plan, {run.log.source.name}, set())
    for plan in plans:
        if scrub.is_due(part := f"marts.{plan.name}"):
            with lock_mart(project, plan) as stores, stores.warehouse.connected(write=True):
                State(stores.warehouse, plan.mart).clear()
            change_marker.write(project.store(), plan.name)
            scrub.record(part)
    for plan in plans:
        build(project, plan, progress=run.progress)  # the days that fail are reported when the marts are refreshed
    warehouse = run.stores.warehouse
    with warehouse.connected():
        built = {name for name in recorded_marts(warehouse) if warehouse.has_table("marts", name)}
    for name in sorted(built - mistakes.keys() - {plan.name for plan in every_plan}):
        run.errors.append(StoreError(f"marts.{name} has no config, so it was not cleaned. Drop its table."))
    return [plan.name for plan in plans], sorted(built & mistakes.keys())
