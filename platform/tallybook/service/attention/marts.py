"""The rules that say what a mart needs of a person: its days have failed, wait or are out of date."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta

from tallybook.config.mart import Mart
from tallybook.config.periods import WHOLE, day_of
from tallybook.errors import QueryError, StoreError, plural
from tallybook.marts.binding import EmptyWarehouse
from tallybook.marts.build import Review
from tallybook.marts.catalog import BuildPlan, Catalog
from tallybook.marts.charts import chart_mistakes
from tallybook.marts.state import DayRecord
from tallybook.project import Project, Stores
from tallybook.service.attention.concern import MOST_MARKS, Concern, Findings, Standing
from tallybook.service.attention.faults import Fault, config_mistake

RUN = "To build", ["tallybook", "run"]  # with all that the mart reads
OVERDUE_AFTER = timedelta(hours=6)  # from a day's time in the schedule
CATCHING_UP = 3600  # seconds; in Dagster, an old day may be waiting for files that are still being loaded


def day_findings(mart: Mart, days: Iterable[DayRecord], delay: float = 0) -> Findings:
    """Return the concern of each day that is not built. `delay` holds back the alert for one that is overdue.

    Each day is a topic, so that building some days leaves the alerts of the others alone.
    """
    name, overdue, findings = f"marts.{mart.name}", mart.due_day(datetime.now(UTC) - OVERDUE_AFTER), Findings()
    for day in days:
        topic = f"{name}/{day.date}"
        findings[topic] = []
        if day.status == "built":
            continue
        look = (
            "To see its SQL and rows",
            ["tallybook", "preview", name, "all" if mart.grain.is_whole else str(day.date)],
        )
        concern = Concern("waiting", name, f"{day.date} is waiting", day.reason or "", [RUN], day=day_of(day.date))
        alerting = replace(concern, remedies=[look, RUN], key=f"{topic}/{day.status}", is_fault=True)
        if day.status == "failed":
            concern = replace(alerting, state="failed", title=f"{day.date} has failed")
        elif day.date <= overdue:
            concern = replace(alerting, state="overdue", title=f"{day.date} is still waiting", delay=delay)
        findings[topic].append(concern)
    return findings


def mart_standings(project: Project, faults: dict[str, Fault]) -> list[Standing]:
    catalog = Catalog(project)
    plans, mistakes = catalog.in_order()
    standings = [Standing(f"marts.{n}", [config_mistake(f"marts.{n}", error)]) for n, error in mistakes.items()]
    behind: set[str] = set()
    with project.open_stores() as stores, closing(EmptyWarehouse(catalog, stores.warehouse.defines)) as empty:
        for plan in plans:
            standings.append(_standing(plan, stores, faults.get(f"marts.{plan.name}"), behind))
            standings[-1].concerns.extend(_mistakes(catalog, plan, empty, standings[-1]))
            if any(concern.state == "out of date" for concern in standings[-1].concerns):
                behind.add(plan.name)
    return standings


def _standing(plan: BuildPlan, stores: Stores, fault: Fault | None, behind: set[str]) -> Standing:
    name = f"marts.{plan.name}"
    try:
        review = Review(plan, stores)
        concerns = [*([fault.concern()] if fault else []), *_concerns(name, review, behind)]
    except (QueryError, StoreError) as error:
        return Standing(name, [Concern("failed", name, "Its days could not be checked", "", [RUN], private=str(error))])
    built = [day.date for day in review.days.values() if day.status == "built"]
    marks = [day.status for day in review.days.values()][-MOST_MARKS:]
    return Standing(name, concerns, plan.mart.description, True, len(built), _day(max(built)) if built else None, marks)


def _concerns(name: str, review: Review, behind: set[str]) -> Iterator[Concern]:
    """Yield a mart's concerns. `behind` has the marts before it that are out of date."""
    wanted, noun = review.plan.mart.days, review.plan.mart.grain.noun
    known = [review.days[day] for day in wanted if day in review.days]
    unbuilt = [concern for found in day_findings(review.plan.mart, known).values() for concern in found]
    for state in dict.fromkeys(concern.state for concern in unbuilt):
        first, *others = (concern for concern in unbuilt if concern.state == state)
        title = f"{plural(1 + len(others), noun)} {state}"
        yield replace(first, title=title, reason=f"{'The first: ' if others else ''}{first.title}. {first.reason}")
    built = [day.date for day in known if day.status == "built"]
    if stale := [day for day in built if not review.is_fresh(day)]:
        reason = f"{_span(stale)}. The query, or what it reads, has changed since the last build."
        yield Concern("out of date", name, f"{plural(len(stale), noun)} out of date", reason, [RUN], day=_day(stale[0]))
    elif built and (upstream := sorted(behind.intersection(review.plan.upstream))):
        yield Concern("out of date", name, f"It reads marts.{upstream[0]}, which is out of date", "", [RUN])
    if missing := [day for day in wanted if day not in review.days]:
        yield Concern("not built", name, f"{plural(len(missing), noun)} not built yet", f"{_span(missing)}.", [RUN])


def _mistakes(catalog: Catalog, plan: BuildPlan, empty: EmptyWarehouse, standing: Standing) -> list[Concern]:
    """Return the mistakes in a mart's charts, and those in its SQL that the next run would be the first to meet."""
    name, states = standing.name, {concern.state for concern in standing.concerns}
    is_due = states & {"out of date", "not built"} and "failed" not in states
    found = [config_mistake(name, one.mistake) for one in (empty.bindings(plan) if is_due else ()) if one.mistake]
    if mistakes := "\n".join(map(str, chart_mistakes(catalog, plan, empty))):
        remedy = "To check it", ["tallybook", "check", name]
        found.append(Concern("chart error", name, "A chart has a mistake", mistakes, [remedy]))
    return found


def _span(days: list[date]) -> str:
    return f"{days[0]} to {days[-1]}" if len(days) > 1 else str(days[0])


def _day(period: date) -> date | None:
    return None if period is WHOLE else day_of(period)
