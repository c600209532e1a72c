"""A source's deliveries as a calendar and as a list, with its gaps, late files and corrections."""

from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from itertools import pairwise
from statistics import median_low

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.model.gaps import DAYS_PER_GAP, usual_weekdays
from tallybook.model.kinds import Kind, kinds_of
from tallybook.project import Project
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.history_reader import offset_of

# For each usual number of days between two files, the first day of the period that a day is in.
PERIODS: dict[range, Callable[[date], date]] = {
    range(1, 2): lambda day: day,
    range(7, 8): lambda day: day - timedelta(day.weekday()),
    range(28, 32): lambda day: day.replace(day=1),
}
EXPECTED_STEPS = {"hourly": 1, "daily": 1, "weekly": 7, "monthly": 30}
WORST_FIRST = ("failed", "held", "pending", "correction", "late", "loaded", "retracted", "purged", "replaced")


@dataclass(frozen=True)
class MarkedDelivery:
    entry: Entry
    is_late: bool  # it arrived after a delivery with a later as_of
    is_correction: bool
    gap: str | None  # which deltas are missing before it

    @property
    def marks(self) -> list[str]:
        """Its status, and whichever of `late` and `correction` apply."""
        return [self.entry.status, *["late"] * self.is_late, *["correction"] * self.is_correction]

    @property
    def state(self) -> str:
        """The one mark that a calendar shows."""
        return self.marks[-1] if self.entry.status == "loaded" else self.entry.status


@dataclass(frozen=True)
class Day:
    state: str  # that of the delivery which most needs attention, or `gap`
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
    """Return the whole calendar, and a page of the deliveries that have this text in their name, mark and day."""
    name, offset, source = project.named(name), offset_of(page), None
    with project.ledger() as ledger:
        entries = ledger.entries(name)
    with suppress(ConfigError):  # a config with a mistake does not hide the deliveries
        source = project.source(name)
    delta_gaps = {sqn: str(gap) for sqn, gap in Series(source, entries).gaps.items()} if source else {}
    found = sorted(_marked(entries, delta_gaps), key=lambda a: (a.entry.position, a.entry.delivery_sqn), reverse=True)
    by_day: dict[date, list[MarkedDelivery]] = defaultdict(list)
    for arrival in found:
        if arrival.entry.as_of:
            by_day[arrival.entry.as_of.date()].append(arrival)
    days = {when: Day(min((a.state for a in same), key=WORST_FIRST.index), same) for when, same in by_day.items()}
    missing = _missing(source, sorted({d for d, same in by_day.items() if any(map(_was_loaded, same))}), set(days))
    if source and Kind.DELTA in kinds_of(source) and not delta_gaps:
        missing = []  # a running number, or a later snapshot, shows that no delta is lacking
    days |= dict.fromkeys(missing, Day("gap", []))
    gaps = [a.gap for a in found if a.gap] or [f"No file has arrived for {when}." for when in reversed(missing)]
    matching = [
        arrival
        for arrival in found
        if search.casefold() in arrival.entry.name.casefold()
        and (not mark or mark in arrival.marks)
        and (not day or (arrival.entry.as_of and str(arrival.entry.as_of.date()) == day))
    ]
    counts = Counter(mark for arrival in found for mark in arrival.marks)
    ranked = {mark: counts[mark] for mark in WORST_FIRST if counts[mark]}
    return Arrivals(days, ranked, len(found), gaps, matching[offset : offset + PAGE_ROWS], len(matching))


def _was_loaded(arrival: MarkedDelivery) -> bool:
    """Whether a delivery's date can be trusted. A held file's may be years out."""
    return arrival.entry.status in ("loaded", "replaced")


def _marked(entries: list[Entry], gaps: dict[int, str]) -> list[MarkedDelivery]:
    """Mark the entries, which are in order of arrival."""
    successors = {entry.replaced_by for entry in entries if (entry.replaced_by or 0) > entry.delivery_sqn}
    seen: set[tuple[str, datetime | None]] = set()
    newest: datetime | None = None
    marked = []
    for entry in entries:
        is_correction = entry.delivery_sqn in successors or (entry.name, entry.as_of) in seen
        is_late = bool(newest and entry.as_of and entry.as_of < newest) and not is_correction
        marked.append(MarkedDelivery(entry, is_late, is_correction, gaps.get(entry.delivery_sqn)))
        seen.add((entry.name, entry.as_of))
        if entry.as_of and _was_loaded(marked[-1]):
            newest = max(newest or entry.as_of, entry.as_of)
    return marked


def _missing(source: Source | None, loaded: list[date], arrived: set[date]) -> list[date]:
    """Return the first day of each day, week or month that a regular series skips between two loaded files."""
    if not source or source.gaps == "ignore" or len(loaded) < (2 if source.expect else 4):
        return []
    step = EXPECTED_STEPS.get(source.expect.by if source.expect else "") or median_low(
        (b - a).days for a, b in pairwise(loaded)
    )
    if not (period_of := next((start for steps, start in PERIODS.items() if step in steps), None)):
        return []
    weekdays = usual_weekdays(loaded) if step == 1 else set(range(7))
    covered = set(map(period_of, arrived))
    skipped = [
        {period_of(day) for n in range(1, (b - a).days) if (day := a + timedelta(n)).weekday() in weekdays} - covered
        for a, b in pairwise(loaded)
    ]
    is_regular = source.expect or sum(map(bool, skipped)) <= 1 + len(skipped) // DAYS_PER_GAP
    return sorted(set().union(*skipped)) if is_regular else []
