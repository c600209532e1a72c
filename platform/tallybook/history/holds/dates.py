"""Holds for a delivery whose place in time is in doubt."""

from datetime import UTC, datetime, timedelta

from tallybook.errors import plural, some
from tallybook.history.holds.candidate import Candidate, held
from tallybook.history.holds.rows import SUGGEST_SCOPE, keys_lacking
from tallybook.model.manifest import Problem
from tallybook.model.timeline import in_order

DAY, YEAR = timedelta(days=1), timedelta(days=366)


def in_the_future(candidate: Candidate) -> Problem | None:
    """A delivery from the future would pose as the present. Up to a day ahead is only another time zone."""
    as_of, now = candidate.delivery.position[0], datetime.now(UTC)
    if as_of > now + YEAR:
        return held("future", f"Its as_of, {as_of:%Y-%m-%d}, is more than a year ahead. Is the year mistyped?")
    if as_of > max(now, candidate.delivery.manifest.found_at + DAY):
        return Problem(status="pending", rule="early", reason=f"It waits for its as_of, {as_of:%Y-%m-%d %H:%M} UTC.")
    return None


def partly_dated(candidate: Candidate) -> Problem | None:
    """If the digits are a date in some names of a series and not in others, a date is mistyped or none is one."""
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
    """Digits such as 2022, 240101 or an epoch are dates that were not read, if modification times contradict them."""
    delivery = candidate.delivery
    if delivery.dating.stated or candidate.source.as_of.modified:
        return None
    as_of, order = delivery.position
    for other in [o for o in candidate.loaded if (o.position[1] < order) != (o.position < (as_of, order))]:
        is_undated = other.name != delivery.name and not other.dating.stated
        if is_undated and (other.named_scope, other.pattern) == (delivery.named_scope, delivery.pattern):
            by_time = other.position < delivery.position
            return held(
                "unread_date",
                f"By modification time it comes {'after' if by_time else 'before'} {other.name}, and by the digits in "
                'its name it does not. If they are a date, say how to read it, such as as_of: {format: "%y%m%d"} '
                "(%Y is a year, %s an epoch). If they are not, set as_of: modified.",
            )
    return None


def running_number(candidate: Candidate) -> Problem | None:
    """0059 reads as a time and 0060 does not, so the two would apply in the wrong order."""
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
    rivals = [*filter(None, [candidate.replaces]), *candidate.overlapped]
    if not (rivals := [rival for rival in rivals if rival.name != candidate.delivery.name]):
        return None
    names, rows = some(rival.name for rival in rivals), sum(candidate.tables.summary(rival).kept for rival in rivals)
    if candidate.source.scope:
        return held("same_as_of", f"{names} is loaded for the same as_of and scope. Accepting this one replaces it.")
    lost = keys_lacking(candidate, rivals[0])
    effect = f", and so deletes {lost:,} of its {plural(rows, 'key')}. {SUGGEST_SCOPE}" if lost else "."
    return held("same_as_of", f"{names} is loaded for the same as_of. Accepting this one replaces it{effect}")
