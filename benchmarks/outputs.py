"""Scenarios for what an output adds to `tallybook run`: its time, what it writes, and its memory."""

import os
import sys
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from benchmarks.bench import LATER, REPEATS, Bench, Comparison, Plan, Result, later_mean, reported, seconds
from benchmarks.data import Snapshots
from benchmarks.output_sites import (
    NO_OUTPUT,
    Library,
    Project,
    copy_state,
    count_changed,
    live_rows,
    project,
    take_received,
)
from benchmarks.processes import Failed, Sample, measure
from benchmarks.tools import RUNNERS, check

LIBRARIES = {"Delta": "deltalake alone", "Iceberg": "pyiceberg alone"}
KINDS = (*LIBRARIES, "dlt")
TIMINGS = 5  # of the second and of the last day, for a median
TIMES_THE_LIBRARY, TIMES_THE_SECOND_DAY, MEMORY_MB = 2, 1.3, 1500
SECOND_DAY, LAST_DAY = "second day", "last day"
NOTHING_NEW = ("nothing new at first", "nothing new at last")  # at last, such a run also compresses old raw files
OF_CHANGED_KEYS = """
    WITH newest AS (SELECT max(valid_from) AS day FROM history.customers_versions)
    SELECT id, is_current FROM history.customers_versions
    WHERE id IN (SELECT id FROM history.customers_versions, newest WHERE day IN (valid_from, valid_to))
"""
Contenders = Mapping[str, Project | Library]
Samples = dict[str, list[Sample]]  # a contender's days by its name, and its other runs as "name, occasion"


def daily(bench: Bench, plan: Plan) -> Result:
    [(series, days)] = plan.items()
    with ExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="bench-")))
        projects = {kind: stack.enter_context(project(kind, series, bench.cache)) for kind in (NO_OUTPUT, *KINDS)}
        libraries = {name: Library(kind, scratch / kind, scratch) for kind, name in LIBRARIES.items()}
        for library in libraries.values():
            library.folder.mkdir()
        contenders: Contenders = {**projects, **libraries}
        restorable = {name: each for name, each in contenders.items() if name != "dlt"}
        repeated = {1: SECOND_DAY, days - 1: LAST_DAY}
        samples: Samples = {name: [] for name in contenders}

        for day in range(days):
            arrow = live_rows(scratch, day)
            measure([sys.executable, RUNNERS / "to_arrow.py", series.file(day, bench.cache), arrow], scratch)
            if day in repeated:
                for name, each in restorable.items():
                    copy_state(each.folder, scratch / f"{name} before {day}")
            for name, sample in _in_turn(contenders, day, turn=day).items():
                samples[name].append(sample)
            if day:
                samples["dlt"][day] |= _changed(projects[NO_OUTPUT], series, day)
            else:
                samples |= _with_nothing_new(projects, NOTHING_NEW[0], REPEATS)
            if day in repeated:
                samples |= {f"{name}, {repeated[day]}": [samples[name][day]] for name in restorable}
            else:
                arrow.unlink()

        for turn in range(1, TIMINGS):
            for day, occasion in repeated.items():
                for name, each in restorable.items():
                    copy_state(scratch / f"{name} before {day}", each.folder)
                for name, sample in _in_turn(restorable, day, turn).items():
                    samples[f"{name}, {occasion}"].append(sample)

        samples |= _with_nothing_new(projects, NOTHING_NEW[1], 1)
        for kind in KINDS:
            projects[kind].check_output()
    return Result(compared(samples), samples)


def _in_turn(contenders: Contenders, day: int, turn: int) -> dict[str, Sample]:
    """Give a day to each contender. Each turn starts with another one."""
    names, samples = list(contenders), {}
    start = turn % len(names)
    for name in names[start:] + names[:start]:
        os.sync()  # so that none pays for what was written before it
        samples[name] = (each := contenders[name]).deliver(day)
        if isinstance(each, Project) and each.kind == "dlt":
            samples[name] |= take_received(each.place)
    print(f"  day {day + 1}:", ", ".join(f"{name} {samples[name]['seconds']}" for name in names), file=sys.stderr)
    return samples


def _changed(plain: Project, series: Snapshots, day: int) -> Sample:
    """Count the day's changed keys by the data's arithmetic, and their versions in the project without an output."""
    before, now = series.ordinals(day - 1), series.ordinals(day)
    keys = series.updates(day - 1, day) + (now.start - before.start) + (now.stop - before.stop)
    found = plain.feed.site.counts(OF_CHANGED_KEYS)
    check("number of changed keys", found.keys, keys)
    return {"keys_changed": keys, "their_versions": found.versions}


def _with_nothing_new(projects: Mapping[str, Project], occasion: str, times: int) -> Samples:
    samples: Samples = {}
    for kind, each in [*projects.items()] * times:
        before = each.traces()
        sample = each.feed.site.command("run")[0] | {"written": count_changed(before, each.traces())}
        samples.setdefault(f"{kind}, {occasion}", []).append(sample)
    return samples


def added(samples: Samples, kind: str, occasion: str) -> float:
    return seconds(samples[f"{kind}, {occasion}"]) - seconds(samples[f"{NO_OUTPUT}, {occasion}"])


def compared(samples: Samples) -> list[Comparison]:
    days, found = len(samples[NO_OUTPUT]), []
    for kind, library in LIBRARIES.items():
        mean_added = later_mean(samples[kind]) - later_mean(samples[NO_OUTPUT])
        work = f"{kind}, the time added, mean of days 2 to {days}"
        found.append(Comparison(work, mean_added, library, later_mean(samples[library]), TIMES_THE_LIBRARY))
        for day, occasion in (2, SECOND_DAY), (days, LAST_DAY):
            work, alone = f"{kind}, the time added on day {day}", seconds(samples[f"{library}, {occasion}"])
            found.append(Comparison(work, added(samples, kind, occasion), library, alone, TIMES_THE_LIBRARY))
        for what, second, last in (
            ("the time added", *(added(samples, kind, occasion) for occasion in (SECOND_DAY, LAST_DAY))),
            ("the whole run", *(seconds(samples[f"{kind}, {occasion}"]) for occasion in (SECOND_DAY, LAST_DAY))),
        ):
            work, is_clear = f"{kind}, {what} on day {days}", min(second, last) > 0
            found.append(Comparison(work, last, "on day 2", second, TIMES_THE_SECOND_DAY, is_complete=is_clear))
    for unit, against, needed in (
        ("keys", "changed", "keys_changed"),
        ("rows", "those keys' versions", "their_versions"),
    ):
        sent, enough = (sum(day[name] for day in samples["dlt"][LATER]) for name in (f"{unit}_sent", needed))
        work = f"dlt, the {unit} sent on days 2 to {days}"
        # A count below what is needed has missed a way in which rows arrive.
        found.append(Comparison(work, sent, against, enough, 1, unit, is_complete=sent >= enough))
    for kind in KINDS:
        written = sum(run["written"] for occasion in NOTHING_NEW for run in samples[f"{kind}, {occasion}"])
        unit = "tables" if kind == "dlt" else "files"
        found.append(Comparison(f"{kind}, what runs with nothing new write to it", written, "the limit", 0, 1, unit))
    return found


def memory(bench: Bench, plan: Plan) -> Result:
    [(series, days)], result = plan.items(), Result()
    for kind in KINDS:
        try:
            with project(kind, series, bench.cache) as each:
                result.samples[kind] = [each.deliver(day) for day in range(days)]
                each.check_output()
        except Failed as error:
            result.problems.append(f"{kind} {reported(error)}")
            continue
        for day, sample in enumerate(result.samples[kind], 1):
            work = f"{kind}, {series.rows:,} rows, peak memory on day {day} ({sample['seconds']:.0f} s)"
            result.comparisons.append(Comparison(work, sample["peak_mb"], "the limit", MEMORY_MB, 1, "MB"))
    return result
