"""Holds for a delivery whose place in time is in doubt."""

import json
from datetime import UTC, datetime, timedelta

from tallybook.errors import plural, some
from tallybook.history.holds import advice
from tallybook.history.holds.candidate import Candidate, held
from tallybook.history.holds.rows import SUGGEST_SCOPE, keys_lacking
from tallybook.model.manifest import Problem
from tallybook.model.timeline import NEVER, in_order

DAY, YEAR = timedelta(days=1), timedelta(days=366)


def in_the_future(candidate: Candidate) -> Problem | None:
    """Hold a delivery that is dated more than a year ahead, and make one wait that is more than a day ahead.

    Once loaded, its rows would count as current. Up to a day ahead may be just another time zone. The lag is
    left out, since a file that is on time is ahead by that much.
    """
    date, now = candidate.delivery.own_date or NEVER, datetime.now(UTC)
    if date > now + YEAR:
        entry = advice.other_dating(candidate, "the digits are not that date")
        return held("future", f"Its date, {date:%Y-%m-%d}, is more than a year ahead. Is the year mistyped?{entry}")
    if date > max(now, candidate.delivery.manifest.found_at + DAY):
        return Problem(status="pending", rule="early", reason=f"It waits for its date, {date:%Y-%m-%d %H:%M} UTC.")
    return None


def partly_dated(candidate: Candidate) -> Problem | None:
    """Hold a delivery if digits are a date in its name but not in a similar name, or the reverse.

    Either one date is mistyped, or the digits are no date at all.
    """
    delivery = candidate.delivery
    if candidate.source.as_of.modified or candidate.source.as_of.format or candidate.source.as_of.column:
        return None
    others = candidate.timeline.named_like(delivery, dated=not delivery.dating.stated)
    for other in in_order(filter(candidate.is_loaded, others)) if delivery.dating.stated else others:
        if not other.dating.error and not other.manifest.is_retracted:
            dated, undated = (delivery, other) if delivery.dating.stated else (other, delivery)
            return held(
                "partly_dated",
                f"The digits in {dated.name} are a date, but those in {undated.name} are not. If that is no typing "
                'mistake, say how to read them, such as as_of: {format: "%Y-%m"}, or set as_of: modified.',
            )
    return None


def unread_date(candidate: Candidate) -> Problem | None:
    """Hold a delivery that is dated by modification time, if a name such as s_Jan24 suggests another order."""
    delivery, as_of = candidate.delivery, candidate.source.as_of
    if delivery.dating.stated or as_of.modified or as_of.column:
        return None
    if not (found := candidate.timeline.name_order(delivery.named_scope).contradiction(delivery.named)):
        return None
    by_time, by_name = ("after", "before") if found.other.position < delivery.named.position else ("before", "after")
    if entries := " or ".join(f"as_of: {{format: {json.dumps(format)}}}" for format in found.formats):
        remedy = f"If the names are right, say how to read them: {entries}."
    else:
        remedy = "If the names are right, have the files delivered with a date such as 2024-01-31 in their names."
    return held(
        "unread_date",
        f"By modification time it comes {by_time} {found.other.name}, but by the "
        f"{'date' if found.is_by_date else 'number'} in its name it may come {by_name}. {remedy} "
        "If the modification times are right, set as_of: modified.",
    )


def running_number(candidate: Candidate) -> Problem | None:
    """Hold a delivery if the digits after the date are a time in some names of its day, and not in others.

    _0059 reads as a time and _0060 does not, so the two would apply in the wrong order.
    """
    if not (own := candidate.delivery.dating.digits_after_date):
        return None
    day, is_time = own
    for other in candidate.timeline.numbered_on(day, as_time=not is_time):
        if not other.manifest.is_retracted:
            timed, untimed = (candidate.delivery, other) if is_time else (other, candidate.delivery)
            return held(
                "running_number",
                f"The digits after the date are a time in {timed.name}, but not in {untimed.name}. If they are a "
                'running number, give the date alone, such as as_of: {format: "%Y-%m-%d"}.',
            )
    return None


def same_as_of(candidate: Candidate) -> Problem | None:
    """Hold a snapshot if one with another name is already loaded for the same as_of and scope."""
    rivals = [*filter(None, [candidate.replaces]), *candidate.overlapped]
    if not (rivals := [rival for rival in rivals if rival.name != candidate.delivery.name]):
        return None
    names, rows = some(rival.name for rival in rivals), sum(candidate.tables.summary(rival).kept for rival in rivals)
    ending = "." + advice.other_dating(candidate, "one date may have several snapshots")
    if candidate.source.scope:
        reason = f"{names} is loaded for the same as_of and scope. Accepting this one replaces it{ending}"
        return held("same_as_of", reason)
    lost = keys_lacking(candidate, rivals[0])
    effect = f", and so deletes {lost:,} of its {plural(rows, 'key')}. {SUGGEST_SCOPE}" if lost else ending
    return held("same_as_of", f"{names} is loaded for the same as_of. Accepting this one replaces it{effect}")
