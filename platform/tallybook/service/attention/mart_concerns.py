"""Finds the marts that have failed, wait or are out of date."""

from collections.abc import Iterator
from datetime import date

from tallybook.config.periods import WHOLE, day_of
from tallybook.errors import ConfigError, QueryError, StoreError, plural
from tallybook.marts.build import Review
from tallybook.marts.catalog import Catalog, Plan
from tallybook.marts.charts import validate_charts
from tallybook.project import Project, Stores
from tallybook.service.alerts.faults import Fault
from tallybook.service.attention.concern import MOST_MARKS, Concern, Standing

RUN = "To build", ["tallybook", "run"]  # with all that the mart reads


def mart_standings(project: Project, faults: dict[str, Fault]) -> list[Standing]:
    catalog = Catalog(project)
    plans, mistakes = catalog.in_order()
    standings = [Standing(f"marts.{n}", [Concern.of_mistake(f"marts.{n}", error)]) for n, error in mistakes.items()]
    behind: set[str] = set()
    with project.open_stores() as stores:
        for plan in plans:
            standings.append(_standing(plan, stores, faults.get(f"marts.{plan.name}"), behind))
            standings[-1].concerns.extend(_chart_mistakes(catalog, plan))
            if any(concern.state == "out of date" for concern in standings[-1].concerns):
                behind.add(plan.name)
    return standings


def _standing(plan: Plan, stores: Stores, fault: Fault | None, behind: set[str]) -> Standing:
    name = f"marts.{plan.name}"
    try:
        review = Review(plan, stores)
        concerns = [*([Concern.of_fault(fault)] if fault else []), *_concerns(name, review, behind)]
    except (QueryError, StoreError) as error:
        return Standing(name, [Concern("failed", name, "Its days could not be checked", "", [RUN], private=str(error))])
    built = [day.date for day in review.days.values() if day.status == "built"]
    marks = [day.status for day in review.days.values()][-MOST_MARKS:]
    return Standing(name, concerns, plan.mart.description, True, len(built), _day(max(built)) if built else None, marks)


def _concerns(name: str, review: Review, behind: set[str]) -> Iterator[Concern]:
    """Yield a mart's concerns. `behind` has the marts before it that are out of date."""
    wanted, noun = review.plan.mart.days, review.plan.mart.grain.noun
    known = [review.days[day] for day in wanted if day in review.days]
    for status in "failed", "waiting":
        if days := [day for day in known if day.status == status]:
            first, title = days[0], f"{plural(len(days), noun)} {status}"
            look = (
                [("To see why", ["tallybook", "preview", name, "all" if first.date is WHOLE else str(first.date)])]
                if status == "failed"
                else []
            )
            reason = f"{'The first is ' if len(days) > 1 else ''}{first.date}. {first.reason}"
            yield Concern(status, name, title, reason, [*look, RUN], day=_day(first.date))
    built = [day.date for day in known if day.status == "built"]
    if stale := [day for day in built if not review.is_fresh(day)]:
        reason = f"{_span(stale)}. The query, or what it reads, has changed since the last build."
        yield Concern("out of date", name, f"{plural(len(stale), noun)} out of date", reason, [RUN], day=_day(stale[0]))
    elif built and (upstream := sorted(behind.intersection(review.plan.upstream))):
        yield Concern("out of date", name, f"It reads marts.{upstream[0]}, which is out of date", "", [RUN])
    if missing := [day for day in wanted if day not in review.days]:
        yield Concern("not built", name, f"{plural(len(missing), noun)} not built yet", f"{_span(missing)}.", [RUN])


def _chart_mistakes(catalog: Catalog, plan: Plan) -> Iterator[Concern]:
    name = f"marts.{plan.name}"
    try:
        validate_charts(catalog, plan)
    except ConfigError as error:
        yield Concern(
            "chart error", name, "A chart has a mistake", str(error), [("To check it", ["tallybook", "check", name])]
        )


def _span(days: list[date]) -> str:
    return f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])


def _day(period: date) -> date | None:
    return None if period is WHOLE else day_of(period)
