"""Works out which marts the next run would build again, and which it would fail on. It builds nothing."""

from collections.abc import Sequence
from contextlib import closing

from sqlglot import exp

from tallybook.errors import QueryError, TallybookError, some
from tallybook.marts.binding import EmptyWarehouse
from tallybook.marts.build import Review
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.project import Project, Stores
from tallybook.service.mart_actions import chosen
from tallybook.service.whatif.plan_result import MartPlan, SourcePlan


def plan_marts(
    project: Project, stores: Stores, sources: list[SourcePlan], names: Sequence[str] | None
) -> tuple[list[str], list[MartPlan]]:
    """Plan these marts and those that read the sources; or with None, all.

    Return the names of all these, and a plan for each that the run would affect.
    """
    plans, mistakes = chosen(project, None if names is None else [source.name for source in sources], names or ())
    changed, found = {source.name: source for source in sources if source.current}, dict[str, MartPlan]()
    for plan in plans:
        try:
            if outcome := _inputs_change(plan, changed, found) or _review(plan, stores):
                found[plan.name] = outcome
        except TallybookError as error:
            reason = error.without_values if isinstance(error, QueryError) else str(error)
            found[plan.name] = MartPlan(plan.name, "breaks", reason, error.exit_code)
    if found:
        with closing(EmptyWarehouse(Catalog(project), stores.warehouse.defines)) as empty:
            for plan in plans:
                risk = _risk(plan, changed, empty)
                if risk and plan.name in found and not found[plan.name].exit_code:
                    found[plan.name] = risk
    broken = (MartPlan(name, "breaks", str(error), error.exit_code) for name, error in mistakes.items())
    return [*(plan.name for plan in plans), *mistakes], [*found.values(), *broken]


def _inputs_change(plan: BuildPlan, sources: dict[str, SourcePlan], marts: dict[str, MartPlan]) -> MartPlan | None:
    inputs = sorted(plan.source_names & sources.keys())
    inputs += (f"marts.{name}" for name in plan.upstream if name in marts and marts[name].effect != "fails")
    return MartPlan(plan.name, "rebuilds", f"It reads {some(inputs)}, which would change.") if inputs else None


def _review(plan: BuildPlan, stores: Stores) -> MartPlan | None:
    """Say what a run would do to a mart whose inputs stay as they are."""
    review, periods = Review(plan, stores), plan.mart.days
    if failed := [day for day in periods if review.is_tried(day) and not review.is_fresh(day)]:
        reason = f"It has failed for {some(map(str, failed), 3)} with this SQL and these inputs."
        return MartPlan(plan.name, "fails", f"{reason} {review.days[failed[0]].reason}", 1)
    with stores.warehouse.connected():
        due = [day for day in periods if not review.is_fresh(day)]
        if all(review.waiting(day) for day in due):
            outside = [day for day in review.days.keys() - set(periods) if review.days[day].rows is not None]
            reason = f"Periods that would be removed, since they lie outside `start` and `end`: {len(outside):,}."
            return MartPlan(plan.name, "rebuilds", reason) if outside else None
    if not review.days:
        return MartPlan(plan.name, "rebuilds", "It has not been built yet.")
    return MartPlan(
        plan.name, "rebuilds", f"Periods that are missing or out of date: {len(due):,} of {len(periods):,}."
    )


def _risk(plan: BuildPlan, sources: dict[str, SourcePlan], empty: EmptyWarehouse) -> MartPlan | None:
    """Say why a mart would or might fail under the configs as they are now."""
    bindings = empty.bindings(plan)
    mistake = next((str(found.mistake) for found in bindings if found.mistake), "")
    objection = next((found.objection for found in bindings if found.objection), "")
    removed, retyped = _columns_read(plan, sources, "removed"), _columns_read(plan, sources, "retyped")
    causes = [f"It reads {some(removed)}, which would go."] if removed else []
    causes += [f"It reads {some(retyped)}, whose type would change."] if retyped else []
    if mistake or (objection and causes):
        return MartPlan(plan.name, "breaks", " ".join([*causes, mistake or objection]), 1)
    return MartPlan(plan.name, "may break", " ".join([*causes, objection]).strip()) if objection or causes else None


def _columns_read(plan: BuildPlan, sources: dict[str, SourcePlan], change: str) -> list[str]:
    """Return the sources' columns that change in this way, and whose names the mart's SQL has."""
    queries = [plan.query, *plan.ready.values(), *plan.checks.values()]
    named = {column.name.lower() for query in queries for column in query.tree.find_all(exp.Column)}
    return [
        f"{name}.{column.name}"
        for name in sorted(plan.source_names & sources.keys())
        if (diff := sources[name].current)
        for column in diff.columns
        if column.change == change and column.name.lower() in named
    ]
