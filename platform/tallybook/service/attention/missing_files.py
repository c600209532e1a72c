"""Says which missing periods count against a source's health, and tells them as one matter."""

from collections.abc import Collection, Iterator
from datetime import UTC, datetime, timedelta

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.source import Source
from tallybook.errors import plural, some
from tallybook.model.due import Due, due_periods, watched_since
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.timeline import Timeline
from tallybook.service.attention.concern import ONCE_THERE, Concern, to_run
from tallybook.service.attention.overdue import overdue

FORESIGHT = timedelta(days=35)
WAYS_OUT = "If none was due, list the date in `expect.holidays`, or set `gaps: ignore`."


def shows_missing_periods(source: Source) -> bool:
    """Without `expect`, deltas are left to `model/gaps.py`, since running numbers may show that none is missing."""
    return source.gaps != "ignore" and bool(source.expect or Kind.DELTA not in kinds_of(source))


def missing_files(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Yield a concern for the periods that lack a file, and foresee the next one.

    It has a key, and so alerts, if later files have skipped a deadline that passed while Tallybook was watching.
    A gap among deltas has its own concern and alert, so it is not told here again.
    """
    if not source.enabled:
        return
    now, series = datetime.now(UTC), Series(source, entries)
    due = series.due(now + FORESIGHT) if shows_missing_periods(source) and not series.gaps else []
    skipped = [period for period, _ in _skipped(due, now)]
    awaited = [] if any(concern.has_begun for concern in overdue(source, entries)) else list(_awaited(due))
    if missing := skipped + [period for period, deadline in awaited if deadline <= now]:
        news = max((period.deadline for period in skipped if period.deadline), default=None)
        is_news = news and news > watched_since(series.timeline) and Kind.DELTA not in kinds_of(source)
        title = "A file is missing" if len(missing) == 1 else f"{plural(len(missing), 'file')} are missing"
        key = f"{source.name}/missing/{news.isoformat()}" if news and is_news else ""
        yield Concern("gap", source.name, title, _told(missing), to_run(source.name, ONCE_THERE), key=key)
    if coming := [deadline for _, deadline in awaited if deadline > now]:
        yield Concern("gap", source.name, "A file is missing", begins=min(coming))


def missing_notes(source: Source, timeline: Timeline, changed: Collection[Entry]) -> Iterator[str]:
    """Yield a run's note on the periods that its files have skipped. Later runs do not repeat it."""
    if changed and source.gaps != "ignore" and Kind.DELTA not in kinds_of(source):
        now, sqns = datetime.now(UTC), {entry.delivery_sqn for entry in changed}
        skipped = _skipped(due_periods(source, timeline, now), now)
        if missing := [period for period, after in skipped if after.delivery and after.delivery.sqn in sqns]:
            yield f"There is a gap. {_told(missing)}"


def _skipped(due: list[Due], now: datetime) -> Iterator[tuple[Due, Due]]:
    """Yield each period that later files have skipped, with the next that has a file; the newest first."""
    following: dict[str, Due] = {}
    for period in reversed(due):
        has_passed = period.deadline <= now if period.deadline else period.day < now.date()
        if period.delivery:
            following[period.scope] = period
        elif has_passed and period.scope in following:
            yield period, following[period.scope]


def _awaited(due: list[Due]) -> Iterator[tuple[Due, datetime]]:
    """Yield the periods after each scope's newest file, with their deadlines. After a backfill, `overdue` decides."""
    newest = {period.scope: n for n, period in enumerate(due) if period.delivery}
    for n, period in enumerate(due):
        last = newest[period.scope]
        if n > last and period.deadline and due[last].outcome != "backfilled":
            yield period, period.deadline


def _told(missing: list[Due]) -> str:
    labels = dict.fromkeys(period.label for period in sorted(missing, key=lambda period: period.day))
    return f"No file has arrived for {some(labels)}. {WAYS_OUT}"
