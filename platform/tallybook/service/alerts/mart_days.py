"""Decides which of a mart's days need an alert."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta

from tallybook.config.mart import Mart
from tallybook.config.periods import day_of
from tallybook.core.page_paths import mart_day_page
from tallybook.marts.state import Day
from tallybook.service.alerts.alert import Alert, Findings

OVERDUE_AFTER = timedelta(hours=6)  # from a day's time in the schedule
CATCHING_UP = 3600  # seconds; in Dagster, an old day may be waiting for files that are still being loaded


def stuck_days(mart: Mart, days: Iterable[Day], delay: float = 0) -> Findings:
    """Return alerts for failed and overdue days. Each day is a topic, so a build leaves other days' alerts alone."""
    overdue, findings = mart.due_day(datetime.now(UTC) - OVERDUE_AFTER), Findings()
    for day in days:
        topic, is_waiting = f"marts.{mart.name}/{day.date}", day.status == "waiting"
        period = "all" if mart.grain.is_whole else day.date
        alert = Alert(
            key=f"{topic}/{day.status}",
            title=f"marts.{mart.name}: {day.date} {'is still waiting' if is_waiting else 'has failed'}",
            reason=day.reason or "",
            advice=[f"To see its SQL and rows: tallybook preview {mart.name} {period}"],
            page=mart_day_page(mart.name, day_of(day.date)),
            is_fault=True,
            delay=delay if is_waiting else 0,
        )
        findings[topic] = [alert] if day.status == "failed" or (is_waiting and day.date <= overdue) else []
    return findings
