"""Summarizes each mart's status, and the charts that it declares."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from tallybook.errors import plural
from tallybook.project import Project
from tallybook.report import mart_charts
from tallybook.report.source_sections import MOST_MARKS
from tallybook.report.widgets import Card, Notice, Subject, Tone, day
from tallybook.service.mart_view import MartView, Period, views_of

TONES: dict[str, Tone] = {"failed": "failed", "out of date": "held", "waiting": "idle", "not built": "idle"}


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
    with project.open_stores() as stores:
        views, mistakes = views_of(project, stores, Period())
        broken = [
            MartSummary(name=f"marts.{name}", notices=[Notice.of_mistake(f"marts.{name}", error)])
            for name, error in mistakes.items()
        ]
        return broken + list(map(_summarize, views))


def _summarize(view: MartView) -> MartSummary:
    name, cards = f"marts.{view.mart.name}", mart_charts.cards(view)
    built = [known.date for known in view.days if known.status in ("built", "out of date")]
    faults = [Notice("failed", "chart error", name, f"“{c.title}” is not drawn", c.fault) for c in cards if c.fault]
    return MartSummary(
        name=name,
        description=view.mart.description,
        notices=[*_notices(name, view), *faults],
        dashboard=view.mart.dashboard,
        marks=[known.status for known in view.days[-MOST_MARKS:]],
        built=len(built),
        latest=max(built, default=None),
        rows=sum(known.rows or 0 for known in view.days),
        cards=cards,
    )


def _notices(name: str, view: MartView) -> Iterator[Notice]:
    for status, tone in TONES.items():
        if days := [known for known in view.days if known.status == status]:
            look = [("To see why", ["tallybook", "preview", name, str(days[0].date)])] if status == "failed" else []
            title, reason = f"{plural(len(days), 'day')} {status}", f"From {day(days[0].date)}. {days[0].reason}"
            yield Notice(tone, status, name, title, reason, [*look, ("To build", ["tallybook", "run"])])
