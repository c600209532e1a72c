"""Foresees when a source's next delivery, or that of one of its scopes, will be overdue."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.expect import OVERDUE_AFTER
from tallybook.config.source import Source
from tallybook.errors import plural
from tallybook.service.attention.concern import ONCE_THERE, Concern, to_run
from tallybook.service.attention.recurring_scopes import last_arrivals


def overdue(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Foresee when the next delivery will be late. Until it is, do so for each scope too.

    The time counts from the last arrival in the lake, which no backfill, rebuild or touched file moves. With no
    delivery yet, it counts from when the alerts first noted that, so the allowed time is the concern's delay.
    """
    if not (source.expect and (cadence := source.expect.cadence) and source.enabled):
        return
    allowed, last = OVERDUE_AFTER[cadence], max((entry.found_at for entry in entries), default=None)
    since = f"the last arrived on {_clock(last)}" if last else "none has arrived yet"
    late = Concern(
        "overdue",
        source.name,
        "A delivery is overdue",
        f"A file is expected {cadence}, and {since}.",
        to_run(source.name, ONCE_THERE),
        private=f"A file is expected {cadence} at {source.origin}, and {since}.",
        key=f"{source.name}/overdue/{len(entries)}",
        delay=0 if last else allowed.total_seconds(),
        begins=last + allowed if last else None,
    )
    yield late
    for arrival in () if late.has_begun else last_arrivals(source, entries):
        delivery, what = arrival.delivery, arrival.name or plural(arrival.scopes, "scope")
        yield Concern(
            "overdue",
            source.name,
            f"A delivery for {what} is overdue",
            f"Each scope is expected {cadence}. The last file for {what} was {delivery.name}, on "
            f"{_clock(delivery.manifest.found_at)}. If a scope has closed, add it to the config's `closed`.",
            late.remedies,
            key=f"{source.name}/overdue/scope/{delivery.sqn}",
            begins=delivery.manifest.found_at + allowed,
        )


def _clock(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d at %H:%M} UTC"
