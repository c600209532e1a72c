"""Finds what needs a person among the sources. It reads the ledger and the lake, and never an origin."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from typing import Any

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.advice import by_cause, cause_of, remedies
from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.cache import SourceCache
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.errors import ConfigError, RebuildRefusedError, StoreError, plural, some
from tallybook.model.manifest import LEFT_OUT
from tallybook.project import Project
from tallybook.project.orphans import orphans
from tallybook.service.alerts import outbox, triggers
from tallybook.service.alerts.faults import Fault
from tallybook.service.attention.concern import MOST_MARKS, Concern, Standing

MOST_STUCK = 10  # for each source and status; one more concern counts the rest
REJECTS_ARE_NEW = timedelta(days=7)  # those of the latest delivery are new at any age


@dataclass(frozen=True)
class _Reading:
    """What a source's deliveries show under one config. None of it depends on the time."""

    token: object  # it changes when the deliveries do
    source: Source | None
    standing: Standing
    last_arrival: list[Entry]  # one entry, or none
    with_rejects: list[Entry]  # the loaded ones that were new when they were read


@dataclass
class SourceMemory:
    configs: SourceCache = field(default_factory=SourceCache)
    readings: dict[str, _Reading] = field(default_factory=dict)


def source_standings(project: Project, faults: dict[str, Fault], memory: SourceMemory) -> list[Standing]:
    standings, configs = [], memory.configs.read(project)
    with project.ledger() as ledger:
        if not ledger.exists() and check_format(project.store()):
            raise StoreError("There is a lake, but no ledger. `tallybook run` makes it again.")
        known, tokens = {row["name"]: row for row in ledger.read(tables.source)}, ledger.change_tokens()
        for name, config in configs.items():
            source, row = config if isinstance(config, Source) else None, known.get(name, {})
            token, reading = (tokens.get(name), row), memory.readings.get(name)
            if reading is None or reading.token != token or reading.source is not source:
                entries = ledger.entries(name) if name in tokens else []
                reading = memory.readings[name] = _read(name, source, entries, row, token)
            concerns = [*reading.standing.concerns, *_rejects(reading)]
            if isinstance(config, ConfigError):
                concerns.append(Concern.of_mistake(name, config))
            elif config.enabled:
                concerns += _stopped(config, reading, row, faults.get(name))
                concerns += _overdue(project, ledger, config, reading)
            standings.append(replace(reading.standing, concerns=concerns))
    with suppress(OSError):  # reading the faults has reported the lake
        for name, advice in orphans(project).items():
            standings.append(Standing(name, [Concern("no config", name, "It is no longer loaded", advice)]))
    return standings


def _read(name: str, source: Source | None, entries: list[Entry], row: dict[str, Any], token: object) -> _Reading:
    entries = sorted(entries, key=lambda entry: entry.position)
    loaded, concerns = [entry for entry in entries if entry.status == "loaded"], list(_stuck(name, entries))
    if source:
        concerns += _unknown_columns(source, loaded, row.get("fingerprint", ""))
        concerns += _unerased(source, entries)
        concerns += _unloaded(source, entries) if source.enabled else ()
    standing = Standing(
        name,
        concerns,
        description=source.description if source else None,
        is_enabled=source is None or source.enabled,
        count=len(entries),
        latest=loaded[-1].as_of if loaded else None,
        marks=[entry.status for entry in entries if entry.status not in LEFT_OUT][-MOST_MARKS:],
    )
    last_arrival = sorted(entries, key=lambda entry: entry.found_at)[-1:]
    return _Reading(token, source, standing, last_arrival, _with_new_rejects(loaded, standing))


def _stuck(name: str, entries: list[Entry]) -> Iterator[Concern]:
    for condition, state in ("failed", "not loaded"), ("held", "not loaded"), ("doubted", "loaded, but doubted"):
        groups = by_cause((entry for entry in entries if entry.condition == condition), cause_of)
        for first, *others in groups[:MOST_STUCK]:
            title = f"{first.name} and {len(others):,} more like it are" if others else f"{first.name} is"
            commands = list(remedies(name, first, entries))
            yield Concern(condition, name, f"{title} {state}", first.reason or "", commands, first.delivery_sqn)
        if rest := sum(map(len, groups[MOST_STUCK:])):
            remedy = "To see them", ["tallybook", "status", name]
            yield Concern(condition, name, f"{plural(rest, 'more file')} {state}", "", [remedy])


def _unknown_columns(source: Source, loaded: list[Entry], fingerprint: str) -> Iterator[Concern]:
    unread = {entry.delivery_sqn: not_ignored(entry.unread_columns(fingerprint), source.ignore) for entry in loaded}
    if unknown := not_ignored((header for headers in unread.values() for header in headers), ()):
        title = f"{plural(len(unknown), 'column')} that the config does not know"
        reason = f"Left in the raw files: {some(unknown, 30)}. Add each to the config's `columns` or to its `ignore`."
        remedy = "To see which deliveries", ["tallybook", "status", source.name]
        sqn = max(sqn for sqn, headers in unread.items() if headers)
        yield Concern("unknown columns", source.name, title, reason, [remedy], sqn)


def _unerased(source: Source, entries: list[Entry]) -> Iterator[Concern]:
    if alerts := triggers.unerased_files(source, entries):
        yield Concern("unerased", source.name, f"{plural(len(alerts), 'file')} may hold erased rows", alerts[0].reason)


def _unloaded(source: Source, entries: list[Entry]) -> Iterator[Concern]:
    name = source.name
    for alert in triggers.gaps(source, entries):
        yield Concern("gap", name, "A delta is missing", alert.reason, _run(name, "To load it once it is there"))
    if pending := [entry for entry in entries if entry.status == "pending"]:
        first, title = pending[0], f"{plural(len(pending), 'file')} still to load"
        # A delivery with a reason waits for something that a run does not bring about.
        yield Concern(
            "pending", name, title, first.reason or "", [] if first.reason else _run(name), first.delivery_sqn
        )


def _with_new_rejects(loaded: list[Entry], standing: Standing) -> list[Entry]:
    since = datetime.now(UTC) - REJECTS_ARE_NEW
    return [e for e in loaded if e.rejected and (e.found_at > since or e.as_of == standing.latest)]


def _rejects(reading: _Reading) -> Iterator[Concern]:
    name = reading.standing.name
    if entries := _with_new_rejects(reading.with_rejects, reading.standing):
        last, rows = entries[-1], sum(entry.rejected or 0 for entry in entries)
        files = last.name if len(entries) == 1 else f"{len(entries):,} files, most recently {last.name}"
        remedy = "To see the rejects", ["tallybook", "rejects", name, "--sqn", str(last.delivery_sqn)]
        reason = "The other rows are loaded. Ask the vendor for a corrected file, or change the config."
        yield Concern(
            "rejects", name, f"{plural(rows, 'row')} rejected from {files}", reason, [remedy], last.delivery_sqn
        )


def _stopped(source: Source, reading: _Reading, row: dict[str, Any], fault: Fault | None) -> Iterator[Concern]:
    """Yield the one reason why a source is not being loaded as its config says, if there is one."""
    name, is_changed = source.name, bool(row) and row["fingerprint"] != source.fingerprint
    if fault and fault.error != RebuildRefusedError.__name__:
        yield Concern.of_fault(fault)
    elif fault and is_changed:
        reason = "It would take loaded data out of the history. Nothing loads until it is undone or confirmed."
        remedy = "To confirm it", ["tallybook", "rebuild", name, "--confirm"]
        yield Concern("stopped", name, "A change of its config was refused", reason, [remedy], private=fault.reason)
    elif row and not reading.last_arrival and row["origin"] == source.origin:
        reason = "No run has found a file. Correct the config, or put a file where it points."
        private = f"No file matches {source.origin}. Correct the config, or put a file there."
        yield Concern("no files", name, "Nothing has been delivered yet", reason, _run(name), private=private)
    elif not reading.last_arrival:
        yield Concern("empty", name, "Nothing has been delivered yet", "It has not been run.", _run(name))
    elif is_changed:
        yield Concern("changed", name, "Its history is from an earlier config", "", _run(name))


def _overdue(project: Project, ledger: Ledger, source: Source, reading: _Reading) -> Iterator[Concern]:
    name, last, run = source.name, reading.last_arrival, _run(source.name, "To load it once it is there")
    if any(outbox.is_due(project, alert) for alert in triggers.overdue(source, last)):
        since = f"the last arrived on {last[0].found_at:%Y-%m-%d}" if last else "none has arrived yet"
        yield Concern(
            "overdue", name, "A delivery is overdue", f"A file is expected {source.expect}, and {since}.", run
        )
    elif source.expect and source.scope:
        for alert in triggers.overdue_scopes(source, ledger.entries(name)):
            yield Concern("overdue", name, "A scope is overdue", alert.reason, run)


def _run(name: str, purpose: str = "To load") -> list[tuple[str, list[str]]]:
    return [(purpose, ["tallybook", "run", name])]
