"""Foresees when a source's next delivery, or that of one of its scopes, will be overdue."""

from collections.abc import Collection, Iterator
from datetime import datetime

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.errors import plural
from tallybook.model.manifest import Manifest
from tallybook.model.vendor_calendar import VendorCalendar
from tallybook.service.attention.concern import ONCE_THERE, Concern, to_run
from tallybook.service.attention.recurring_scopes import last_arrivals


def overdue(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Foresee when the next delivery will be late. Until it is, do so for each scope too.

    The time counts from the last arrival in the lake, which no rebuild or touched file moves. A correction or an old
    file is an arrival too, since some vendors send nothing else. With no delivery yet, the time counts from when
    that was first noted.
    """
    if not (source.expect and source.enabled):
        return
    calendar, cadence = VendorCalendar(source.expect), source.expect.cadence

    def clock(moment: datetime) -> str:
        return f"{moment.astimezone(calendar.zone):%Y-%m-%d at %H:%M} {calendar.zone}"

    def next_due(manifest: Manifest) -> datetime:
        # If Dagster fetches only now and then, it would call a file overdue that is waiting at the origin.
        goes_by_fetch = source.schedule or source.poll_seconds
        return calendar.overdue_at(manifest.found_at, None if goes_by_fetch else manifest.undated_as_of)

    last = max(entries, key=lambda entry: entry.found_at, default=None)
    due = next_due(last.read_manifest()) if last else None
    expected = f"is expected {cadence or f'by `{source.expect.by}` in {calendar.zone}'}"
    expected = f"was due by {clock(due)}" if due and not cadence else expected
    since = f"the last arrived on {clock(last.found_at)}" if last else "none has arrived yet"
    late = Concern(
        "overdue",
        source.name,
        "A delivery is overdue",
        f"A file {expected}, and {since}.",
        to_run(source.name, ONCE_THERE),
        private=f"A file {expected} at {source.origin}, and {since}.",
        key=f"{source.name}/overdue/{len(entries)}",
        calendar=None if last else calendar,
        begins=due,
    )
    yield late
    for arrival in () if late.has_begun else last_arrivals(source, entries):
        delivery, what = arrival.delivery, arrival.name or plural(arrival.scopes, "scope")
        due = next_due(delivery.manifest)
        expected = f"is expected {cadence}" if cadence else f"was due by {clock(due)}"
        yield Concern(
            "overdue",
            source.name,
            f"A delivery for {what} is overdue",
            f"Each scope {expected}. The last file for {what} was {delivery.name}, on "
            f"{clock(delivery.manifest.found_at)}. If a scope has closed, add it to the config's `closed`.",
            late.remedies,
            key=f"{source.name}/overdue/scope/{delivery.sqn}",
            begins=due,
        )
