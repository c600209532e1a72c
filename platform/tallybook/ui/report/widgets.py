"""What the page is made of. All text in these is plain, and is escaped where it is shown."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from itertools import count
from math import isfinite
from typing import Literal


@dataclass(frozen=True)
class PlotSeries:
    name: str
    colour: str  # the name of a colour variable in the stylesheets
    values: Sequence[float | None]
    below: bool = False  # drawn under the axis


@dataclass(frozen=True)
class Plot:
    """A chart that charts.js draws. Without `x`, the points are evenly spaced."""

    shape: Literal["line", "steps", "stack", "group"]
    labels: Sequence[str]  # each point's name
    series: Sequence[PlotSeries]
    x: Sequence[float] | None = None  # each point's place: a number, or a moment in seconds since 1970
    ticks: Sequence[str] | None = None  # shorter names for evenly spaced points, to show on the axis
    ranked: bool = False  # whether the bars lie on their side
    unit: str = ""
    heading: str = ""  # what the labels are
    marked: Sequence[int] = ()  # the indexes of the points that the card's warning is about

    @property
    def table(self) -> "TextTable":
        """The plot's values, for readers who cannot point at them."""
        rows = [
            [
                TextCell(label + " ⚠" * (at in self.marked)),
                *(TextCell(self._spelled(one.values[at])) for one in self.series),
            ]
            for at, label in enumerate(self.labels)
        ]
        return TextTable([self.heading, *(one.name for one in self.series)], [False] + [True] * len(self.series), rows)

    def _spelled(self, value: float | None) -> str:
        if value is None:
            return "–"
        return rounded(value) + self.unit


@dataclass(frozen=True)
class TextCell:
    text: str
    link: str | None = None


@dataclass(frozen=True)
class TextTable:
    header: list[str]
    numeric: list[bool]
    rows: list[list[TextCell]]
    page: int = 1
    pages: int = 1


@dataclass(frozen=True)
class Card:
    """A titled box with a plot, a table or numbers. With none of them, it shows only its note."""

    title: str
    note: str = ""
    plot: Plot | None = None
    table: TextTable | None = None
    numbers: Sequence[tuple[str, str]] = ()  # pairs of a label and a value
    warning: str = ""  # why the figures may be wrong
    fault: str = ""  # why the card could not be drawn


def rounded(value: float, comma: str = ",") -> str:
    """Format a number in few digits, but in enough that a fraction never looks whole. charts.js does the same."""
    value = float(f"{value:.15g}") if value % 1 else float(value)  # further digits are the noise of float arithmetic
    if value.is_integer() or not isfinite(value):
        return f"{value:{comma}.0f}"
    forms = (f"{value:{comma}.{n}f}" if abs(value) >= 1 else f"{value:.{n + 1}g}" for n in count(2))
    return next(text for text in forms if not float(text.replace(",", "")).is_integer())


def day(moment: date) -> str:
    return f"{moment.day} {moment:%b %Y}"


def span(first: date, last: date) -> str:
    return " to ".join(dict.fromkeys([day(first), day(last)]))


def deliveries(count: int) -> str:
    return f"{count:,} {'delivery' if count == 1 else 'deliveries'}"
