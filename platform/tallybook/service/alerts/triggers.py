"""Decides which deliveries and errors need an alert."""

import shlex
from collections.abc import Collection, Iterable
from datetime import UTC, datetime

from tallybook.adapters.ledger.advice import cause_of, remedies
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.operations import OVERDUE_AFTER
from tallybook.config.source import Source
from tallybook.core.page_paths import delivery_page
from tallybook.errors import BusyError, ConfigError, TallybookError, plural
from tallybook.model.unerased import unerased
from tallybook.service.alerts.alert import Alert, Findings
from tallybook.service.alerts.silent_scopes import silent_scopes

BUSY_DELAY = 3600  # seconds; until then, whoever has the lock is presumably doing the work


def deliveries(source: Source, entries: Collection[Entry]) -> Findings:
    """Return alerts for stuck, doubted, overdue and missing deliveries. `entries` must be all of the source's."""
    stuck = [_stuck(source.name, entry, entries) for entry in entries if entry.needs_attention]
    return {
        f"{source.name}/deliveries": stuck
        + overdue(source, entries)
        + overdue_scopes(source, entries)
        + gaps(source, entries)
        + unerased_files(source, entries)
    }


def faults(source: str, errors: Iterable[TallybookError], seen_by: str = "run", delay: float = 0) -> Findings:
    """Return one alert for each kind of error, since the wording of an outage may differ from try to try."""
    alerts = {
        type(error): Alert(
            key=f"{source}/{type(error).__name__}",
            title=f"{source}: loading has failed",
            reason=str(error),
            advice=[
                f"To find the cause: tallybook {'check' if isinstance(error, ConfigError) else 'doctor'}",
                f"To load what waits: {shlex.join(['tallybook', 'run', source])}",
            ],
            is_fault=True,
            delay=BUSY_DELAY if isinstance(error, BusyError) else delay,
        )
        for error in errors
    }
    return {f"{source}/{seen_by}": list(alerts.values())}


def standstill(errors: Iterable[TallybookError], delay: float) -> Findings:
    """Return the alert for a fault that stops the sensor for all sources at once."""
    title, advice = "No source is being loaded", ["To find the cause: tallybook doctor"]
    return {
        "sensor": [
            Alert(key="sensor", title=title, reason=str(error), advice=advice, is_fault=True, delay=delay)
            for error in errors
        ]
    }


def _stuck(source: str, entry: Entry, entries: Collection[Entry]) -> Alert:
    manifest = entry.read_manifest()
    # The key changes when another rule holds the delivery, or when it is held after a load, so those alert again.
    rule, loads = manifest.problem and manifest.problem.rule, sum(event.step == "loaded" for event in manifest.events)
    if entry.is_doubted:  # each further late file loads it again, and is no news
        rule, loads = entry.condition, 0
    return Alert(
        key=f"{source}/{entry.delivery_sqn}/{rule}/{loads}",
        title=f"{source}: {entry.name} is {entry.condition}",
        reason=entry.reason or "",
        delivery=entry.name,
        page=delivery_page(source, entry.delivery_sqn),
        cause=f"{source}/{cause_of(entry)}",
        advice=[f"{purpose}: {shlex.join(command)}" for purpose, command in remedies(source, entry, entries)],
    )


def overdue(source: Source, entries: Collection[Entry]) -> list[Alert]:
    """Return an alert if the source's next delivery is late. The report applies the same rule.

    The time counts from the last arrival in the lake, which no backfill, rebuild or touched file moves. With no
    delivery yet, it counts from when the alert was first found, so the alert has the allowed time as its delay.
    """
    if not source.expect:
        return []
    allowed, last = OVERDUE_AFTER[source.expect], max((entry.found_at for entry in entries), default=None)
    if last and datetime.now(UTC) - last < allowed:
        return []
    since = f"the last arrived on {last.astimezone(UTC):%Y-%m-%d at %H:%M} UTC" if last else "none has arrived yet"
    return [
        Alert(
            key=f"{source.name}/overdue/{len(entries)}",
            title=f"{source.name}: a delivery is overdue",
            reason=f"A file is expected {source.expect} at {source.origin}, and {since}.",
            advice=[f"To load it once it is there: tallybook run {source.name}"],
            delay=0 if last else allowed.total_seconds(),
        )
    ]


def overdue_scopes(source: Source, entries: Collection[Entry]) -> list[Alert]:
    """Return an alert for each scope that is late while others arrive. If none arrives, the source's alert says so."""
    if not source.expect or overdue(source, entries):
        return []
    alerts = []
    for silence in silent_scopes(source, entries, datetime.now(UTC) - OVERDUE_AFTER[source.expect]):
        last, what = silence.last, silence.name or plural(silence.scopes, "scope")
        alerts.append(
            Alert(
                key=f"{source.name}/overdue/scope/{last.sqn}",
                title=f"{source.name}: a delivery for {what} is overdue",
                reason=f"Each scope is expected {source.expect}. The last file for {what} was {last.name}, on "
                f"{last.manifest.found_at.astimezone(UTC):%Y-%m-%d at %H:%M} UTC. "
                "If a scope has closed, add it to the config's `closed`.",
                advice=[f"To load it once it is there: tallybook run {source.name}"],
            )
        )
    return alerts


def unerased_files(source: Source, entries: Collection[Entry]) -> list[Alert]:
    """Return an alert for each raw file that may hold erased rows until a person decides."""
    return [
        Alert(
            key=f"{source.name}/unerased/{entry.delivery_sqn}",
            title=f"{source.name}: {entry.name} may hold erased rows",
            reason=reason,
            advice=[],
            delivery=entry.name,
            cause=f"{source.name}/unerased",
        )
        for entry in entries
        if entry.has_met_an_erasure
        if (reason := " ".join(u.says for u in unerased(source.name, entry.read_manifest()) if u.needs_decision))
    ]


def gaps(source: Source, entries: Collection[Entry]) -> list[Alert]:
    """Return an alert for each gap among the deltas, unless the hold that it has caused has an alert already."""
    return [
        Alert(
            key=f"{source.name}/gap/{gap.after.name}",
            title=f"{source.name}: a delta is missing",
            reason=str(gap),
            advice=[f"To load it once it is there: tallybook run {source.name}"],
        )
        for gap in Series(source, entries).gaps.values()
        if not ((problem := gap.after.manifest.problem) and problem.rule == "gap")
    ]
