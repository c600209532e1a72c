"""The charts that every source gets. None has more than MOST_POINTS points, however many deliveries there are."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, time, timedelta
from itertools import accumulate, groupby
from math import ceil
from statistics import fmean

from tallybook.adapters.ledger.entry import Entry
from tallybook.model.kinds import Kind
from tallybook.ui.report.widgets import Card, Plot, PlotSeries, day, deliveries

MOST_POINTS = 160
OUTCOMES = ("inserted", "updated", "deleted", "unchanged", "filtered", "erased", "duplicates", "rejected", "not loaded")
STAGES = {"raw": "fetch", "staged": "stage", "loaded": "load"}


@dataclass(frozen=True)
class Period:
    name: str
    days: float
    start: Callable[[datetime], datetime]  # returns the start of the period that holds a time
    label: Callable[[datetime], str]  # names a period, given its start


def _midnight(at: datetime) -> datetime:
    return datetime.combine(at, time(), at.tzinfo)


PERIODS = (
    Period("hour", 1 / 24, lambda at: _midnight(at).replace(hour=at.hour), lambda at: f"{day(at)}, {at:%H:%M}"),
    Period("day", 1, _midnight, day),
    Period("week", 7, lambda at: _midnight(at) - timedelta(at.weekday()), lambda at: f"Week of {day(at)}"),
    Period("month", 30, lambda at: _midnight(at).replace(day=1), lambda at: f"{at:%b %Y}"),
    Period("year", 365, lambda at: _midnight(at).replace(month=1, day=1), lambda at: str(at.year)),
)

Dated = list[tuple[datetime, Entry]]


def cards(entries: list[Entry]) -> list[Card]:
    loaded = [(entry.as_of, entry) for entry in entries if entry.status == "loaded" and entry.as_of]
    counted = [entry for entry in entries if entry.rows is not None]
    return [
        *([_outcomes(counted)] if counted else []),
        *(_over_time(loaded) if loaded else []),
        *([_durations(entries)] if entries else []),
    ]


def growth(entry: Entry) -> int:
    return (entry.inserted or 0) - (entry.deleted or 0)


def outcomes(entry: Entry) -> dict[str, int]:
    """Return what became of a delivery's rows. The counts add up to the file's rows."""
    # The counts show the kind that a delivery was loaded as, whatever the config says now: a snapshot's add up
    # without its deletes, which are not rows of the file.
    counts = Kind.SNAPSHOT.row_outcomes(vars(entry))
    if sum(counts.values()) != entry.rows:
        counts = Kind.DELTA.row_outcomes(vars(entry))
    return counts | {"not loaded": 0 if entry.status == "loaded" else (entry.rows or 0) - sum(counts.values())}


def _outcomes(entries: list[Entry]) -> Card:
    shown = entries[-MOST_POINTS:]
    counts = [outcomes(entry) for entry in shown]
    series = [
        PlotSeries(outcome, outcome.replace(" ", "-"), [count.get(outcome, 0) for count in counts])
        for outcome in OUTCOMES
    ]
    note = "One bar for each delivery." + (
        f" The latest {len(shown)} of {len(entries):,}; all are listed below." if len(shown) < len(entries) else ""
    )
    plot = Plot("stack", [entry.name for entry in shown], _used(series), ticks=list(map(_tick, shown)), heading="File")
    return Card("Where every row went", note, plot)


def _over_time(loaded: Dated) -> list[Card]:
    period = _period([at for at, _ in loaded])
    groups = {start: [e for _, e in group] for start, group in groupby(loaded, lambda dated: period.start(dated[0]))}
    labels, x = list(map(period.label, groups)), [start.timestamp() for start in groups]
    changes = [
        PlotSeries(
            change, change, [sum(getattr(e, change) or 0 for e in g) for g in groups.values()], change == "deleted"
        )
        for change in OUTCOMES[:3]
    ]
    heading = period.name.capitalize()
    live = PlotSeries("live rows", "series-1", list(accumulate(sum(map(growth, group)) for group in groups.values())))
    return [
        Card(
            "Changes to the history",
            f"Rows in each {period.name}.",
            Plot("stack", labels, _used(changes), x=x, heading=heading),
        ),
        Card("Live rows", f"At the end of each {period.name}.", Plot("steps", labels, [live], x=x, heading=heading)),
    ]


def _period(moments: list[datetime]) -> Period:
    """Return the shortest period that fits these times into MOST_POINTS points."""
    days = (moments[-1] - moments[0]) / timedelta(1)
    periods = PERIODS if any(at != _midnight(at) for at in moments) else PERIODS[1:]
    return next((period for period in periods if days / period.days < MOST_POINTS - 2), PERIODS[-1])


def _durations(entries: list[Entry]) -> Card:
    size = ceil(len(entries) / MOST_POINTS)
    groups = [entries[start : start + size] for start in range(0, len(entries), size)]
    timings = [list(map(_seconds, group)) for group in groups]
    series = [
        PlotSeries(stage, stage, [_mean([t[step] for t in group if step in t]) for group in timings])
        for step, stage in STAGES.items()
    ]
    labels = [group[0].name + (f" and {len(group) - 1} more" if len(group) > 1 else "") for group in groups]
    note = "Seconds for each delivery" + (f", as the mean of {deliveries(size)} a bar." if size > 1 else ".")
    return Card(
        "Time in each stage",
        note,
        Plot("stack", labels, series, ticks=[_tick(g[0]) for g in groups], unit=" s", heading="File"),
    )


def _seconds(entry: Entry) -> dict[str, float]:
    """Return the seconds that each step took, the last time that the delivery went through it."""
    return {event.step: event.seconds for event in entry.read_manifest().events if event.seconds is not None}


def _mean(seconds: list[float]) -> float | None:
    return fmean(seconds) if seconds else None


def _tick(entry: Entry) -> str:
    return day(entry.as_of) if entry.as_of else "undated"


def _used(series: list[PlotSeries]) -> list[PlotSeries]:
    return [one for one in series if any(one.values)] or series[:1]
