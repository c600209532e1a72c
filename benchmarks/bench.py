"""One run of the benchmark: its sizes and files, and what it has measured so far."""

import sys
import traceback
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from multiprocessing import get_context
from pathlib import Path
from statistics import mean, median

from benchmarks import data
from benchmarks.data import Snapshots
from benchmarks.processes import Failed, Sample
from benchmarks.tools import Feed, Site, site

FULL_SIZE = 1_000_000
FIRST, SECOND, THIRD, LATER = slice(0, 1), slice(1, 2), slice(2, 3), slice(1, None)
REPEATS = 3
WAREHOUSES = ("DuckDB", "Postgres")
Plan = dict[Snapshots, int]  # the series that a scenario loads, and how many days of each


def seconds(samples: list[Sample]) -> float:
    return median(sample["seconds"] for sample in samples)


def later_mean(samples: list[Sample]) -> float:
    """Return the mean time of all deliveries but the first."""
    return mean(sample["seconds"] for sample in samples[LATER])


@dataclass
class Comparison:
    """Its target is met if `value` is at most `limit` times `reference`."""

    work: str
    value: float
    against: str
    reference: float
    limit: float
    unit: str = "s"
    is_complete: bool = True  # not if a figure is in doubt, as when a tool that might have been the fastest failed


@dataclass
class Result:
    comparisons: list[Comparison] = field(default_factory=list)
    samples: dict[str, list[Sample]] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)
    figures: dict[str, dict[str, float]] = field(default_factory=dict)  # what is not the time of a load


@dataclass
class Bench:
    rows: int
    cache: Path
    sp500: Path | None = None
    loads: dict[tuple[str, str, Snapshots], list[Sample]] = field(default_factory=dict)
    year: dict[str, list[Sample]] = field(default_factory=dict)

    def scaled(self, number: int, least: int) -> int:
        return max(number * self.rows // FULL_SIZE, least)

    def prepare(self, series: Snapshots, days: int) -> None:
        if not all(series.file(day, self.cache).exists() for day in range(days)):
            print(f"writing {days} of {series}", file=sys.stderr)
            with ProcessPoolExecutor(1, get_context("spawn")) as child:
                child.submit(data.write, series, days, self.cache).result()

    def load(
        self,
        series: Snapshots,
        days: int,
        tool: str = "Tallybook",
        warehouse: str = "DuckDB",
        afterwards: Callable[[Site], None] | None = None,
    ) -> list[Sample]:
        """Load each of the first `days` deliveries in a process of its own, unless an earlier scenario has.

        `afterwards` is called with the loaded site, before it is removed.
        """
        key = (tool, warehouse, series)
        if afterwards or len(self.loads.get(key, [])) < days:
            with site(tool, warehouse, self.cache) as place:
                feed = Feed(place, series)
                self.loads[key] = [feed.deliver(day) for day in range(days)]
                if afterwards:
                    afterwards(place)
            times = [sample["seconds"] for sample in self.loads[key]]
            print(f"  {tool}, {warehouse}, {series.rows:,} rows of {series.suffix}: {times}", file=sys.stderr)
        return self.loads[key][:days]

    def race(self, series: Snapshots, days: int, peers: tuple[str, ...], warehouse: str) -> Result:
        result = Result(samples={"Tallybook": self.load(series, days, warehouse=warehouse)})
        for peer in peers:
            try:
                result.samples[peer] = self.load(series, days, peer, warehouse)
            except (Failed, FileNotFoundError) as error:
                result.problems.append(f"{peer} on {warehouse} {reported(error)}")
        return result


def reported(error: Exception) -> str:
    """Print all of an error, and return what the docs may say of it."""
    traceback.print_exception(error)
    return f"failed: {error if isinstance(error, Failed) else type(error).__name__}"
