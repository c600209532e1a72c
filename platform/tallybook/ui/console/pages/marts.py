"""A mart's page, the page of a dashboard that several marts share, and the list of dashboards."""

from datetime import date

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallybook.service.read import mart_view, typed
from tallybook.service.read.dashboards import dashboards
from tallybook.service.read.mart_view import ChosenDays, MartRows, MartView
from tallybook.service.read.status import output_statuses
from tallybook.ui.console.tables import ShownTable, show_table
from tallybook.ui.console.visit import Visit, page
from tallybook.ui.report import mart_charts
from tallybook.ui.report.widgets import Card

DAYS_PER_PAGE = 31


def mart(visit: Visit) -> Response:
    name, period = visit.path["name"], _period(visit)
    if name.lower() not in visit.project.mart_files:
        raise HTTPException(404, f"There is no mart '{name}' in configs/marts/.")
    outputs = output_statuses(visit.project, f"marts.{name}")
    view = mart_view.view_of(visit.project, visit.stores, name, period)
    rows = view.rows()
    # The strip ends a week after the chosen day, so that the next days are one click away.
    end = sum(day.date <= (period.last or date.max) for day in view.days) + 7
    return visit.render(
        "mart.html",
        view=view,
        outputs=outputs,
        period=period,
        chosen=_parameters(period),
        cards=_cards(visit, [view]),
        strip=view.days[:end][-DAYS_PER_PAGE:],
        rows=rows,
        shown=_shown(visit, view, rows) if rows and rows.total else None,
        days=view.chosen_days[::-1],
        days_page=visit.number("days"),
        days_per_page=DAYS_PER_PAGE,
    )


def dashboard_list(visit: Visit) -> Response:
    return visit.render("dashboards.html", dashboards=dashboards(visit.project))


def dashboard(visit: Visit) -> Response:
    title, period = visit.path["title"], _period(visit)
    every, mistakes = mart_view.views_of(visit.project, visit.stores, period)
    if not (views := [view for view in every if view.dashboard == title]):
        raise HTTPException(404, f"No mart with a valid config has the dashboard '{title}'.")
    dated = [view for view in views if not view.mart.grain.is_whole]
    return visit.render(
        "dashboard.html",
        title=title,
        views=views,
        broken=list(mistakes),
        period=period,
        chosen=_parameters(period),
        cards=_cards(visit, views),
        shown=max(filter(None, (view.shown_day for view in dated)), default=None),
        days=sorted((day for view in dated for day in view.days), key=lambda day: day.date),
    )


def _shown(visit: Visit, view: MartView, rows: MartRows) -> ShownTable:
    name = f"{view.mart.name}-{rows.first}-to" if rows.first < rows.last else view.mart.name
    return show_table(visit, rows.table, name, None if view.mart.grain.is_whole else rows.last)


def _cards(visit: Visit, views: list[MartView]) -> list[tuple[Card, str]]:
    """Return each card, numbers first, with the name of the parameter that holds the page of its table."""
    found = []
    for view in views:
        prefix = f"{view.mart.name}."
        pages = {index: visit.number(f"{prefix}{index}") for index in range(len(view.mart.charts))}
        found += [(card, f"{prefix}{index}") for index, card in enumerate(mart_charts.cards(view, pages))]
    return sorted(found, key=lambda pair: not pair[0].numbers)


def _period(visit: Visit) -> ChosenDays:
    first, last = visit.field("from", typed.day), visit.field("to", typed.day)
    with visit.checking("from"):
        return ChosenDays(first, last)
    return ChosenDays(None, last)


def _parameters(period: ChosenDays) -> dict[str, date | None]:
    return {"from": period.first, "to": period.last}


ROUTES = [page("/marts/{name}", mart), page("/dashboards", dashboard_list), page("/dashboards/{title:path}", dashboard)]
