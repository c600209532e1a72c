"""The rules that say what a source's deliveries need of a person. They read the ledger's entries, and never an origin.

A new kind of concern is one function here, listed in `problems` or in `remarks`.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from typing import Any

from tallybook.adapters.ledger.advice import cause_of, remedies
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.errors import plural, some
from tallybook.model.unerased import unerased
from tallybook.service.attention.concern import ONCE_THERE, Concern, Findings, to_run
from tallybook.service.attention.faults import Fault
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.attention.missing_files import missing_files
from tallybook.service.attention.overdue import overdue
from tallybook.service.attention.warnings import warning_concerns

REJECTS_ARE_NEW = timedelta(days=7)  # those of the latest delivery are new at any age


def problems(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Yield the concerns that alert, those that are only foreseen too. `entries` are all of the source's."""
    yield from undecided(source.name, entries, HoldRuns(source, entries))
    yield from overdue(source, entries)
    yield from _gaps(source, entries)
    if source.expect:  # without it no deadline is missed, and no manifest need be read
        yield from (concern for concern in missing_files(source, entries) if concern.key)
    yield from warning_concerns(source, entries)


def remarks(source: Source, entries: list[Entry], fingerprint: str) -> Iterator[Concern]:
    """Yield the concerns that send no alert. `entries` are in order, and `fingerprint` is that of their config."""
    loaded = [entry for entry in entries if entry.status == "loaded"]
    yield from (concern for concern in missing_files(source, entries) if not concern.key)
    yield from _rejects(source.name, loaded)
    if fingerprint == source.fingerprint:  # a changed config may know them
        yield from unknown_columns(source, entries)
    if source.enabled:
        yield from _pending(source.name, entries, HoldRuns(source, entries))


def delivery_findings(source: Source, entries: Collection[Entry]) -> Findings:
    return {f"{source.name}/deliveries": [concern for concern in problems(source, entries) if concern.has_begun]}


def undecided(source: str, entries: Collection[Entry], runs: HoldRuns) -> Iterator[Concern]:
    """Yield the problems that last until a person decides about a delivery."""
    yield from stuck(source, entries, runs)
    yield from unerased_files(source, entries)


def stuck(source: str, entries: Collection[Entry], runs: HoldRuns) -> Iterator[Concern]:
    """Yield a concern for each delivery that is held, failed or doubted. A run of holds has only one."""
    newest = {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.delivery_sqn)}
    for entry in (entry for entry in entries if entry.needs_attention and entry.delivery_sqn not in runs.first_of):
        manifest = entry.read_manifest()
        # The key changes when another rule holds the delivery, or when it is held after a load, so those alert again.
        rule, loads = manifest.problem and manifest.problem.rule, sum(e.step == "loaded" for e in manifest.events)
        if entry.is_doubted:  # each further late file loads it again, and is no news
            rule, loads = entry.condition, 0
        concern = Concern(
            entry.condition,
            source,
            f"{entry.name} is {entry.condition}",
            entry.reason or "",
            list(remedies(source, entry, [newest[entry.name]])),
            sqn=entry.delivery_sqn,
            delivery=entry.name,
            cause=f"{source}/{cause_of(entry)}",
            key=f"{source}/{entry.delivery_sqn}/{rule}/{loads}",
            may_need_edit=entry.status == "held",
        )
        yield runs.as_one(concern, entry)


def unerased_files(source: str, entries: Collection[Entry]) -> Iterator[Concern]:
    for entry in (entry for entry in entries if entry.has_met_an_erasure):
        if reason := " ".join(left.says for left in unerased(source, entry.read_manifest()) if left.needs_decision):
            yield Concern(
                "unerased",
                source,
                f"{entry.name} may hold erased rows",
                reason,
                sqn=entry.delivery_sqn,
                delivery=entry.name,
                cause=f"{source}/unerased",
                key=f"{source}/unerased/{entry.delivery_sqn}",
            )


def _gaps(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Yield a concern for each gap among the deltas, unless the delivery after it is held for that gap."""
    name, remedy = source.name, to_run(source.name, ONCE_THERE)
    for gap in Series(source, entries).gaps.values():
        if not ((problem := gap.after.manifest.problem) and problem.rule == "gap"):
            yield Concern("gap", name, "A delta is missing", str(gap), remedy, key=f"{name}/gap/{gap.after.name}")


def _rejects(source: str, loaded: list[Entry]) -> Iterator[Concern]:
    since = datetime.now(UTC) - REJECTS_ARE_NEW
    if entries := [e for e in loaded if e.rejected and (e.found_at > since or e.as_of == loaded[-1].as_of)]:
        last, rows = entries[-1], sum(entry.rejected or 0 for entry in entries)
        files = last.name if len(entries) == 1 else f"{len(entries):,} files, most recently {last.name}"
        yield Concern(
            "rejects",
            source,
            f"{plural(rows, 'row')} rejected from {files}",
            "The other rows are loaded. Ask the vendor for a corrected file, or change the config.",
            [("To see the rejects", ["tallybook", "rejects", source, "--sqn", str(last.delivery_sqn)])],
            sqn=last.delivery_sqn,
            ends=min((e.found_at + REJECTS_ARE_NEW for e in entries if e.found_at > since), default=None),
        )


def unknown_columns(source: Source, entries: list[Entry]) -> Iterator[Concern]:
    unread = {e.delivery_sqn: not_ignored(e.unread_columns(source.fingerprint), source.ignore) for e in entries}
    if unknown := not_ignored((header for headers in unread.values() for header in headers), ()):
        title = f"{plural(len(unknown), 'column')} that the config does not know"
        reason = f"Left in the raw files: {some(unknown, 30)}. Add each to `columns` as `optional`, or to `ignore`."
        remedy = "To see which deliveries", ["tallybook", "status", source.name]
        sqn = max(sqn for sqn, headers in unread.items() if headers)
        yield Concern("unknown columns", source.name, title, reason, [remedy], sqn=sqn, may_need_edit=True)


def _pending(source: str, entries: list[Entry], runs: HoldRuns) -> Iterator[Concern]:
    if pending := [entry for entry in entries if entry.status == "pending" and not runs.has(entry)]:
        first, title = pending[0], f"{plural(len(pending), 'file')} still to load"
        remedy = [] if first.reason else to_run(source)  # one with a reason waits for more than a run
        yield Concern("pending", source, title, first.reason or "", remedy, sqn=first.delivery_sqn)


def under_earlier_config(concern: Concern) -> Concern:
    """Say of a held or failed delivery that its reason may no longer be true, since the config has changed."""
    if concern.state not in ("held", "failed") or not concern.delivery:
        return concern
    reason = f"The config has changed, and the next run judges it again. Under the earlier config: {concern.reason}"
    return replace(concern, reason=reason, remedies=[*to_run(concern.subject, "To judge it again"), *concern.remedies])


def not_loading(source: Source, known: dict[str, Any], fault: Fault | None, *, is_empty: bool) -> Iterator[Concern]:
    """Yield the one reason why a source is not loaded as its config says, if any. `known` is its row in the ledger."""
    name, run = source.name, to_run(source.name)
    is_changed = bool(known) and known["fingerprint"] != source.fingerprint
    if fault and not (fault.is_refused_change and (fault.is_outdated or not is_changed)):  # an edit ends a refusal
        yield fault.concern()
    elif is_empty and known.get("origin") == source.origin:
        reason = "No run has found a file. Correct the config, or put a file where it points."
        private = f"No file matches {source.origin}. Correct the config, or put a file there."
        yield Concern("no files", name, "Nothing has been delivered yet", reason, run, private)
    elif is_empty:
        yield Concern("empty", name, "Nothing has been delivered yet", "It has not been run.", run)
    elif is_changed:
        yield Concern("changed", name, "Its history is from an earlier config", "", run)
