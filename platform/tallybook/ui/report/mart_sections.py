"""Adds each mart's charts to what the inbox says of it."""

from dataclasses import dataclass, field, replace

from tallybook.project import Project
from tallybook.service.attention.concern import Concern, Standing
from tallybook.service.read.mart_view import ChosenDays, MartView, views_of
from tallybook.ui.report import mart_charts
from tallybook.ui.report.widgets import Card


@dataclass(frozen=True)
class MartSummary:
    standing: Standing
    dashboard: str = ""
    rows: int = 0
    cards: list[Card] = field(default_factory=list)


def summarize_all(project: Project, standings: list[Standing]) -> list[MartSummary]:
    """Summarize these marts. Downstream marts come first, because readers care most about them."""
    by_name = {standing.name.removeprefix("marts."): standing for standing in standings}
    with project.open_stores() as stores:
        views, _ = views_of(project, stores, ChosenDays())
        drawn = [_summarize(view, by_name.pop(view.mart.name)) for view in views if view.mart.name in by_name]
    return [*map(MartSummary, by_name.values()), *drawn]


def _summarize(view: MartView, standing: Standing) -> MartSummary:
    cards = mart_charts.cards(view)
    # Drawing the charts finds every mistake that the inbox has found in them, and those that only the rows show.
    concerns = [concern for concern in standing.concerns if concern.state != "chart error"]
    concerns += [Concern("chart error", standing.name, f"“{c.title}” is not drawn", c.fault) for c in cards if c.fault]
    rows = sum(known.rows or 0 for known in view.days)
    return MartSummary(replace(standing, concerns=concerns), view.dashboard, rows, cards)
