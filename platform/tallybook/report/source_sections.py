"""Summarizes each source from the ledger: counts, names, and reasons that quote no value."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from tallybook.alerts import outbox, triggers
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.errors import ConfigError, plural, some
from tallybook.ledger.advice import remedies
from tallybook.ledger.entry import Entry
from tallybook.model.manifest import LEFT_OUT
from tallybook.project import Project
from tallybook.report import source_charts
from tallybook.report.widgets import Card, Notice, Subject, day, deliveries

MOST_STUCK = 3  # held or failed deliveries that get a notice of their own, for each source
MOST_REASONS = 8
MOST_MARKS = 30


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
class SourceSummary(Subject):
    load: str | None
    deliveries: int
    marks: list[str]  # the statuses of the latest deliveries
    latest: datetime | None  # the newest as_of that is loaded
    last_arrival: datetime | None
    live: int
    rows: int
    rejected: int


def summarize(project: Project, name: str, entries: list[Entry], known: dict[str, Any]) -> SourceSummary:
    """Summarize a source. `entries` are in the order in which they apply, and `known` is its ledger row, if any."""
    notices, source = list(_stuck(name, entries)), None
    try:
        source = project.source(name)
        notices += _waiting(project, source, entries, known)
        notices += _drift(source, entries, known.get("fingerprint", ""))
    except ConfigError as error:
        notices.insert(0, Notice.of_mistake(name, error))
    active, loaded = _active(entries), [entry for entry in entries if entry.status == "loaded"]
    return SourceSummary(
        name=name,
        description=source.description if source else None,
        notices=notices,
        is_enabled=source is None or source.enabled,
        load=known.get("load") or (source.load_name if source else None),
        deliveries=len(entries),
        marks=[entry.status for entry in active[-MOST_MARKS:]],
        latest=loaded[-1].as_of if loaded else None,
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


def _stuck(name: str, entries: list[Entry]) -> Iterator[Notice]:
    stuck = [entry for entry in entries if entry.needs_attention]
    for entry in stuck[:MOST_STUCK]:
        title, commands = f"{entry.name} is not loaded", list(remedies(name, entry, entries))
        yield Notice(
            "held" if entry.status == "held" else "failed", entry.status, name, title, entry.reason or "", commands
        )
    rest, remedy = Counter(e.status for e in stuck[MOST_STUCK:]), ("To see them", ["tallybook", "status", name])
    for status, count in rest.items():
        title = f"{deliveries(count)} more"
        yield Notice("held" if status == "held" else "failed", status, name, title, "", [remedy])


def _waiting(project: Project, source: Source, entries: list[Entry], known: dict[str, Any]) -> Iterator[Notice]:
    name, run = source.name, [("To load", ["tallybook", "run", source.name])]
    last = max((entry.found_at for entry in entries), default=None)
    if not source.enabled:
        return
    if any(outbox.is_due(project, alert) for alert in triggers.overdue(source, entries)):
        since = f"the last arrived on {day(last)}" if last else "none has arrived yet"
        reason = f"A file is expected {source.expect}, and {since}."  # the alert's own reason names the origin
        yield Notice("held", "overdue", name, "A delivery is overdue", reason, run)
    elif last is None:
        yield Notice("idle", "empty", name, "Nothing has been delivered yet", "", run)
    for alert in triggers.overdue_scopes(source, entries):
        yield Notice("held", "overdue", name, "A scope is overdue", alert.reason, run)
    for alert in triggers.gaps(source, entries):
        yield Notice("held", "gap", name, "A delta is missing", alert.reason, run)
    if pending := [entry for entry in entries if entry.status == "pending"]:
        yield Notice("idle", "pending", name, f"{deliveries(len(pending))} still to load", pending[0].reason or "", run)
    if known and known["fingerprint"] != source.fingerprint:
        yield Notice("idle", "changed", name, "Its history is from an earlier config", "", run)


def _drift(source: Source, entries: list[Entry], fingerprint: str) -> Iterator[Notice]:
    unread = (header for entry in entries for header in entry.unread_columns(fingerprint))
    if unknown := not_ignored(unread, source.ignore):
        title = f"{plural(len(unknown), 'column')} that the config does not know"
        reason = f"Left in the raw files: {some(unknown, 30)}. Add each to the config's `columns` or to its `ignore`."
        remedy = "To see which deliveries", ["tallybook", "status", source.name]
        yield Notice("idle", "unknown columns", source.name, title, reason, [remedy])


def _reasons(entries: list[Entry], fingerprint: str) -> list[Reason]:
    rows, files = Counter[tuple[str | None, str]](), Counter[tuple[str | None, str]]()
    for entry in entries:
        if entry.rejected and (staged := entry.read_manifest().staged.get(fingerprint)):
            for cause in staged.causes:
                rows[cause.column, cause.rule] += cause.rows
                files[cause.column, cause.rule] += 1
    return [Reason(*cause, count, files[cause]) for cause, count in rows.most_common(MOST_REASONS)]
