"""A source's deliveries as a calendar and as a list, with its gaps, late files and corrections."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, date, datetime, time, timedelta

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.model.vendor_calendar import VendorCalendar
from tallybook.project import Project
from tallybook.service.attention.missing_files import shows_missing_periods
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.history_reader import offset_of

WORST_FIRST = (
    *("failed", "held", "pending", "gap", "late", "correction", "out-of-order"),
    *("loaded", "retracted", "purged", "replaced"),
)


@dataclass(frozen=True)
class MarkedDelivery:
    entry: Entry
    day: date | None  # the vendor's day that it is dated, without `as_of.lag`
    is_late: bool  # it missed its deadline
    is_out_of_order: bool  # it arrived after a delivery with a later as_of
    is_correction: bool
    gap: str | None  # which deltas are missing before it

    @property
    def marks(self) -> list[str]:
        """Its status, and whichever of `out-of-order`, `correction` and `late` apply."""
        marks = {"out-of-order": self.is_out_of_order, "correction": self.is_correction, "late": self.is_late}
        return [self.entry.status, *(mark for mark, applies in marks.items() if applies)]

    @property
    def state(self) -> str:
        """The one mark that a calendar shows."""
        return self.marks[-1] if self.entry.status == "loaded" else self.entry.status


@dataclass(frozen=True)
class Day:
    state: str  # that of the delivery which most needs attention; or `gap` or `holiday`
    arrivals: list[MarkedDelivery]


@dataclass(frozen=True)
class Arrivals:
    days: dict[date, Day]
    counts: dict[str, int]  # the deliveries with each mark
    total: int
    gaps: list[str]  # the newest first
    listed: list[MarkedDelivery]  # a page of the matching deliveries, the newest first
    matching: int


def arrivals(
    project: Project, name: str, *, search: str = "", mark: str = "", day: str = "", page: int = 1
) -> Arrivals:
    """Return the whole calendar, and a page of the deliveries that have this text in their name, mark and day.

    `day` may also be a month, such as 2024-01.
    """
    name, offset, source = project.named(name), offset_of(page), None
    with project.ledger() as ledger:
        entries = ledger.entries(name)
    with suppress(ConfigError):  # a config with a mistake does not hide the deliveries
        source = project.source(name)
    series = Series(source, entries) if source else None
    delta_gaps = {sqn: str(gap) for sqn, gap in series.gaps.items()} if series else {}
    due = series.due(datetime.now(UTC)) if series else []
    late = {period.delivery.sqn for period in due if period.delivery and period.outcome == "late"}
    found = _marked(source, entries, delta_gaps, late)
    found.sort(key=lambda arrival: (arrival.entry.position, arrival.entry.delivery_sqn), reverse=True)
    is_shown = delta_gaps or (source and shows_missing_periods(source))
    missing = [period for period in due if is_shown and period.outcome == "missing"]
    days = _days(found, {period.day for period in missing})
    days = dict.fromkeys(_holidays(source, sorted(days)), Day("holiday", [])) | days
    gaps = [a.gap for a in found if a.gap] or [f"No file has arrived for {p.label}." for p in reversed(missing)]
    matching = [
        arrival
        for arrival in found
        if search.casefold() in arrival.entry.name.casefold()
        and (not mark or mark in arrival.marks)
        and str(arrival.day or "").startswith(day)
    ]
    counts = Counter(mark for arrival in found for mark in arrival.marks)
    ranked = {mark: counts[mark] for mark in WORST_FIRST if counts[mark]}
    return Arrivals(days, ranked, len(found), gaps, matching[offset : offset + PAGE_ROWS], len(matching))


def _was_loaded(arrival: MarkedDelivery) -> bool:
    """Whether a delivery's date can be trusted. A held file's may be years out."""
    return arrival.entry.status in ("loaded", "replaced")


def _marked(source: Source | None, entries: list[Entry], gaps: dict[int, str], late: set[int]) -> list[MarkedDelivery]:
    """Mark the entries, which are in order of arrival."""
    successors = {entry.replaced_by for entry in entries if (entry.replaced_by or 0) > entry.delivery_sqn}
    seen: set[tuple[str, datetime | None]] = set()
    newest: datetime | None = None
    marked = []
    for entry in entries:
        is_correction = entry.delivery_sqn in successors or (entry.name, entry.as_of) in seen
        is_out_of_order = bool(newest and entry.as_of and entry.as_of < newest) and not is_correction
        sqn, day = entry.delivery_sqn, entry.as_of and own_day(source, entry.as_of)
        marked.append(MarkedDelivery(entry, day, sqn in late, is_out_of_order, is_correction, gaps.get(sqn)))
        seen.add((entry.name, entry.as_of))
        if entry.as_of and _was_loaded(marked[-1]):
            newest = max(newest or entry.as_of, entry.as_of)
    return marked


def own_day(source: Source | None, as_of: datetime) -> date:
    """Return the vendor's day that a delivery is for."""
    own = as_of - source.as_of.lag if source else as_of
    is_moment = own.time() != time()  # a date without a time is the vendor's day already
    return (
        own.astimezone(VendorCalendar(source.expect).zone) if source and source.expect and is_moment else own
    ).date()


def _days(found: list[MarkedDelivery], missing: set[date]) -> dict[date, Day]:
    by_day: dict[date, list[MarkedDelivery]] = defaultdict(list, {day: [] for day in missing})
    for arrival in found:
        if arrival.day:
            by_day[arrival.day].append(arrival)
    return {
        day: Day(min([a.state for a in same] + ["gap"] * (day in missing), key=WORST_FIRST.index), same)
        for day, same in by_day.items()
    }


def _holidays(source: Source | None, days: list[date]) -> Iterator[date]:
    """Yield the holidays between the first and the last of these days, in the years that have any of them."""
    if source and source.expect and source.expect.holidays:
        calendar = VendorCalendar(source.expect)
        for year in {day.year for day in days}:
            first, last = max(days[0], date(year, 1, 1)), min(days[-1], date(year, 12, 31))
            yield from filter(calendar.is_holiday, (first + timedelta(n) for n in range((last - first).days + 1)))
