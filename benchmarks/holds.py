"""What the holds that compare cells add to a load: the same files with the default config, and with those holds off."""

import sys
from contextlib import ExitStack
from statistics import median

from benchmarks.bench import Bench, Comparison, Plan, Result, seconds
from benchmarks.data import Churning, Deltas, Snapshots
from benchmarks.output_sites import copy_state
from benchmarks.processes import Sample
from benchmarks.tools import Feed, site

ALLOWED = ["rescaled", "one_value", "reencoded", "respelled", "no_change", "unusual_size"]
LIMIT = 1.03
ROUNDS = 9


def _loads(bench: Bench) -> dict[str, tuple[Snapshots, int]]:
    """Return each series, and how many of its days are loaded. All but the first are timed, in one run."""
    return {
        "a daily snapshot": (Snapshots(bench.rows), 2),
        "a snapshot in which every row changes": (Churning(bench.rows), 2),
        "a delta": (Deltas(bench.rows // 10, changed=bench.rows // 1000), 2),
        "a year of small deltas": (Deltas(10_000, changed=10), 1 + bench.scaled(365, 20)),
    }


def plan(bench: Bench) -> Plan:
    return dict(_loads(bench).values())


def holds(bench: Bench, _: Plan) -> Result:
    result = Result()
    for work, (series, days) in _loads(bench).items():
        on, off = _rounds(bench, series, days)
        ratio = median(a["seconds"] / b["seconds"] for a, b in zip(on, off, strict=True))
        print(f"  {work}: {[run['seconds'] for run in on]} against {[run['seconds'] for run in off]}", file=sys.stderr)
        result.samples |= {work: on, f"{work}, holds off": off}
        result.comparisons.append(Comparison(work, ratio * seconds(off), "with those holds off", seconds(off), LIMIT))
    return result


def _rounds(bench: Bench, series: Snapshots, days: int) -> tuple[list[Sample], list[Sample]]:
    """Time the load with the holds and without, in turns, each time from a copy of the folder after the first day."""
    with ExitStack() as stack:
        places = [stack.enter_context(site("Tallybook", "DuckDB", bench.cache)) for _ in range(4)]
        feeds, saved = [Feed(places[0], series), Feed(places[1], series, allow=ALLOWED)], places[2:]
        samples: tuple[list[Sample], list[Sample]] = [], []
        for feed, copy in zip(feeds, saved, strict=True):
            feed.deliver(0)
            copy_state(feed.site.folder, copy.folder)
        for turn in range(ROUNDS):
            for side in (turn % 2, 1 - turn % 2):
                copy_state(saved[side].folder, feeds[side].site.folder)
                feeds[side].loaded = [0]
                samples[side].append(feeds[side].deliver(*range(1, days)))
    return samples
