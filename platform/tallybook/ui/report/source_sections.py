"""Summarizes each source from the ledger: counts, names, and reasons that quote no value."""

from collections import Counter
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tallybook.adapters.ledger.entry import Entry
from tallybook.model.manifest import LEFT_OUT
from tallybook.service.attention.concern import Standing
from tallybook.ui.report import source_charts
from tallybook.ui.report.widgets import Card

MOST_REASONS = 8


@dataclass(frozen=True)
class Reason:
    column: str | None
    rule: str
    rows: int
    deliveries: int


@dataclass(frozen=True, kw_only=True)
class Detail:
    cards: list[Card]
    outcomes: dict[str, int]  # the number of rows with each outcome
    reasons: list[Reason]
    listed: list[Entry]  # newest first


@dataclass(frozen=True, kw_only=True)
class SourceSummary:
    standing: Standing
    load: str | None
    deliveries: int
    last_arrival: datetime | None
    live: int
    rows: int
    rejected: int


def summarize(standing: Standing, entries: list[Entry], known: dict[str, Any]) -> SourceSummary:
    """Summarize a source. `entries` are in the order in which they apply, and `known` is its ledger row, if any."""
    active, loaded = _active(entries), [entry for entry in entries if entry.status == "loaded"]
    return SourceSummary(
        standing=standing,
        load=known.get("load"),
        deliveries=len(entries),
        last_arrival=max((entry.found_at for entry in entries), default=None),
        live=sum(map(source_charts.growth, loaded)),
        rows=sum(entry.rows or 0 for entry in active),
        rejected=sum(entry.rejected or 0 for entry in active),
    )


def detail(entries: list[Entry], known: dict[str, Any]) -> Detail:
    active = _active(entries)
    outcomes = [source_charts.outcomes(entry) for entry in active]
    return Detail(
        cards=source_charts.cards(active),
        outcomes={
            outcome: total for outcome in source_charts.OUTCOMES if (total := sum(f.get(outcome, 0) for f in outcomes))
        },
        reasons=_reasons(active, known.get("fingerprint", "")),
        listed=entries[::-1],
    )


def _active(entries: list[Entry]) -> list[Entry]:
    return [entry for entry in entries if entry.status not in LEFT_OUT]


def _reasons(entries: list[Entry], fingerprint: str) -> list[Reason]:
    rows, files = Counter[tuple[str | None, str]](), Counter[tuple[str | None, str]]()
    for entry in entries:
        if entry.rejected and (staged := entry.read_manifest().staged.get(fingerprint)):
            for cause in staged.causes:
                rows[cause.column, cause.rule] += cause.faults
                files[cause.column, cause.rule] += 1
    return [Reason(*cause, count, files[cause]) for cause, count in rows.most_common(MOST_REASONS)]
