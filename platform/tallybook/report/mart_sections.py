"""Summarizes each mart's status, and the charts that it declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from tallybook.config.chart import Chart
from tallybook.errors import ConfigError, QueryError, TallybookError, plural
from tallybook.marts.catalog import Catalog, Plan
from tallybook.marts.state import Day, State
from tallybook.project import Project, Stores
from tallybook.report import mart_charts, mart_rows
from tallybook.report.source_sections import MOST_MARKS
from tallybook.report.widgets import Card, Notice, Subject, day, span


@dataclass(frozen=True, kw_only=True)
class MartSummary(Subject):
    dashboard: str | None = None
    marks: Sequence[str] = ()  # the statuses of the latest days
    built: int = 0
    latest: date | None = None
    rows: int = 0
    cards: list[Card] = field(default_factory=list)


def summarize_all(project: Project) -> list[MartSummary]:
    """Summarize every mart. Downstream marts come first, because readers care most about them."""
    plans, mistakes = Catalog(project).in_order()
    broken = [
        MartSummary(name=f"marts.{name}", notices=[Notice.of_mistake(f"marts.{name}", error)])
        for name, error in mistakes.items()
    ]
    with project.open_stores() as stores:
        return broken + [_summarize(project, stores, plan) for plan in reversed(plans)]


def _summarize(project: Project, stores: Stores, plan: Plan) -> MartSummary:
    name, days = f"marts.{plan.name}", State(stores.warehouse, plan.name).days()
    built = [known.date for known in days.values() if known.status == "built"]
    notices, cards = list(_notices(plan, days)), []
    for chart in plan.mart.charts:
        try:
            cards.append(_card(project, stores, plan, chart, built))
        except TallybookError as error:
            cards.append(Card(chart.title, "It could not be drawn. The top of the page says why."))
            notices.append(Notice("failed", "chart error", name, f"“{chart.title}” could not be drawn", _why(error)))
    return MartSummary(
        name=name,
        description=plan.mart.description,
        notices=notices,
        dashboard=plan.mart.dashboard,
        marks=[known.status for known in days.values()][-MOST_MARKS:],
        built=len(built),
        latest=max(built, default=None),
        rows=sum(known.rows or 0 for known in days.values()),
        cards=cards,
    )


def _card(project: Project, stores: Stores, plan: Plan, chart: Chart, built: list[date]) -> Card:
    query = mart_rows.validated_query(project, plan, chart)
    if not built:
        return Card(chart.title, "No day has been built yet.")
    return mart_charts.card(chart, mart_rows.read(stores, plan, chart, query, built))


def _why(error: TallybookError) -> str:
    if isinstance(error, QueryError) and error.is_about_data:
        return "Its query failed on a value. `tallybook sql` shows which."
    return f"Mend it under `charts` in the mart's config: {error}" if isinstance(error, ConfigError) else str(error)


def _notices(plan: Plan, days: dict[date, Day]) -> Iterator[Notice]:
    name = f"marts.{plan.name}"
    run = "To build", ["tallybook", "run"]  # with all that it reads
    if failed := [known for known in days.values() if known.status == "failed"]:
        look = "To see why", ["tallybook", "preview", name, str(failed[0].date)]
        yield Notice("failed", "failed", name, f"{plural(len(failed), 'day')} failed", _first(failed), [look, run])
    if waiting := [known for known in days.values() if known.status == "waiting"]:
        yield Notice("idle", "waiting", name, f"{plural(len(waiting), 'day')} waiting", _first(waiting), [run])
    if not failed and (missing := [due for due in plan.mart.days if due not in days]):
        title = f"{plural(len(missing), 'day')} not built yet"
        yield Notice("idle", "not built", name, title, f"{span(missing[0], missing[-1])}.", [run])


def _first(days: list[Day]) -> str:
    return f"{'The first is ' if len(days) > 1 else ''}{day(days[0].date)}. {days[0].reason}"
