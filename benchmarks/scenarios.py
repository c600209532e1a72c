"""What is measured, and the targets."""

import csv
import json
import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import console, coverage, latency, shaping
from benchmarks.bench import Bench, Comparison, Result
from benchmarks.data import FORMATS, Counts, Deltas, Rewritten, Snapshots
from benchmarks.processes import Sample, measure
from benchmarks.tools import PEERS, RIVALS, TALLYBOOK, Feed, check, site

FIRST, SECOND, THIRD, LATER = slice(0, 1), slice(1, 2), slice(2, 3), slice(1, None)
REPEATS = 3
IN_PROPORTION = 1.2  # times the seconds per byte of an ordinary file
SP500 = {
    "symbol": "text",
    "name": {"type": "text", "from": ["Name", "Security", "Company"]},
    "sector": {"type": "text", "from": ["Sector", "GICS Sector"]},
    "sub_industry": {"type": "text", "from": "GICS Sub-Industry", "optional": True},
    "headquarters": {"type": "text", "from": "Headquarters Location", "optional": True},
    "date_added": {"type": "text", "optional": True},
    "cik": {"type": "integer", "optional": True},
    "founded": {"type": "text", "optional": True},
}
Plan = dict[Snapshots, int]  # the series that a scenario loads, and how many days of each


def seconds(samples: list[Sample]) -> float:
    return median(sample["seconds"] for sample in samples)


def against_fastest(work: str, race: Result, days: slice, times: float) -> list[Comparison]:
    rivals = {tool: seconds(race.samples[tool][days]) for tool in RIVALS if tool in race.samples}
    if not rivals:
        return []
    ours, fastest = seconds(race.samples["Tallybook"][days]), min(rivals, key=rivals.__getitem__)
    return [Comparison(work, ours, fastest, rivals[fastest], 1 / times, is_complete=len(rivals) == len(RIVALS))]


def snapshot(warehouse: str, times: float, bench: Bench, plan: Plan) -> Result:
    [(series, days)] = plan.items()
    race, work = bench.race(series, days, PEERS, warehouse), f"{series.rows:,} rows, 3.5% changed, {warehouse}"
    race.comparisons = against_fastest(work, race, LATER, times)
    if warehouse == "Postgres" and "floor" in race.samples:
        ours, copy = (seconds(race.samples[tool][LATER]) for tool in ("Tallybook", "floor"))
        race.comparisons.append(Comparison(work, ours, "a plain COPY", copy, 1))
    return race


def first(bench: Bench, plan: Plan) -> Result:
    [(series, days)], result = plan.items(), Result()
    for warehouse in ("DuckDB", "Postgres"):
        race = bench.race(series, days, RIVALS, warehouse)
        result.comparisons += against_fastest(f"the first {series.rows:,} rows, {warehouse}", race, FIRST, 1.3)
        result.samples |= {f"{tool}, {warehouse}": samples for tool, samples in race.samples.items()}
        result.problems += race.problems
    return result


def twelve(bench: Bench, plan: Plan) -> Result:
    """Long enough for a patch to outgrow its base, so that a snapshot is staged whole again."""
    [(series, days)] = plan.items()
    return Result(samples={name: bench.load(series, days, warehouse=name) for name in ("DuckDB", "Postgres")})


def rewritten(warehouse: str, bench: Bench, plan: Plan) -> Result:
    [(series, days)] = plan.items()
    race = bench.race(series, days, RIVALS, warehouse)
    race.comparisons += against_fastest(f"every row respelled, {warehouse}", race, SECOND, 1)
    race.comparisons += against_fastest(f"every row changed, {warehouse}", race, THIRD, 1)
    return race


def growth_plan(bench: Bench) -> Plan:
    return {Snapshots(bench.rows * n, suffix): 2 if suffix == "csv" else 1 for suffix in FORMATS for n in (1, 10)}


def growth(bench: Bench, plan: Plan) -> Result:
    result, loads = Result(), {series: bench.load(series, days) for series, days in plan.items()}
    for suffix in FORMATS:
        small, large = (loads[Snapshots(bench.rows * n, suffix)] for n in (1, 10))
        work, base = f"{bench.rows * 10:,} rows of {suffix}", f"{bench.rows:,} rows"
        for which, one, ten in zip(("first", "second"), small, large, strict=False):
            result.comparisons.append(Comparison(f"{work}, {which} delivery", ten["seconds"], base, one["seconds"], 12))
        peak = max(sample["peak_mb"] for sample in large)
        result.comparisons.append(Comparison(f"{work}, peak memory", peak, "the limit", 1500, 1, "MB"))
        result.samples |= {f"{base} of {suffix}": small, work: large}
    return result


def shapes_plan(bench: Bench) -> Plan:
    wide = Snapshots(bench.rows * 12 // 200, width=200)  # about as many bytes as the others
    return {Snapshots(bench.rows): 2, wide: 2, Snapshots(bench.rows, grows=False, has_rejects=True): 2}


def shapes(bench: Bench, plan: Plan) -> Result:
    plain, wide, bad = (bench.load(series, days) for series, days in plan.items())
    result = Result(samples={"200 columns": wide, "5% rejects": bad})
    for name, samples in result.samples.items():
        for which, *pair in zip(("first", "second"), samples, plain, strict=True):
            odd, usual = (sample["seconds"] / sample["file_mb"] * 100 for sample in pair)
            work = f"{name}, {which} delivery"
            result.comparisons.append(Comparison(work, odd, "an ordinary file", usual, IN_PROPORTION, "s per 100 MB"))
    return result


def year_plan(bench: Bench) -> Plan:
    return {Snapshots(bench.scaled(20_000, 200), grows=False): bench.scaled(365, 20) + REPEATS}


def _year(bench: Bench, plan: Plan) -> dict[str, list[Sample]]:
    """Each point is three deliveries. Those between them are loaded in bulk, but for three that come late."""
    if not bench.year:
        [(series, days)] = plan.items()
        late = [days // 2 + 2 * n for n in range(REPEATS)]
        timely = [day for day in range(days) if day not in late]
        with site("Tallybook", "DuckDB", bench.cache) as place:
            feed = Feed(place, series)
            feed.deliver(*timely[:3])
            early = [feed.deliver(day) for day in timely[3:6]]
            feed.deliver(*timely[6:-REPEATS])
            bench.year = {
                "deliveries 4 to 6": early,
                "the last three": [feed.deliver(day) for day in timely[-REPEATS:]],
                "nothing new": [feed.deliver() for _ in range(REPEATS)],
                "late": [feed.deliver(day) for day in late],
            }
    return bench.year


def year(bench: Bench, plan: Plan) -> Result:
    [(series, days)], samples = plan.items(), _year(bench, plan)
    fifth, work = seconds(samples["deliveries 4 to 6"]), f"delivery {days - REPEATS} of {series.rows:,} rows"
    last = Comparison(work, seconds(samples["the last three"]), "the 5th", fifth, 1.2)
    idle = Comparison("a run with nothing new after it", seconds(samples["nothing new"]), "the 5th", fifth, 1.2)
    return Result([last, idle], {name: each for name, each in samples.items() if name != "late"})


def late(bench: Bench, plan: Plan) -> Result:
    [days], samples = plan.values(), _year(bench, plan)
    work, normal = f"a late file in the middle of {days - REPEATS}", seconds(samples["the last three"])
    return Result([Comparison(work, seconds(samples["late"]), "a normal load", normal, 3)], {"late": samples["late"]})


def erase(bench: Bench, plan: Plan) -> Result:
    """Erase one key from a year of daily snapshots."""
    [(series, days)] = plan.items()
    days -= REPEATS
    with site("Tallybook", "DuckDB", bench.cache) as place:
        loaded = Feed(place, series).deliver(*range(days))
        first_key = [TALLYBOOK, "sql", "SELECT min(id) FROM history.customers_current", "--format", "csv"]
        key = measure(first_key, place.folder, TALLYBOOK_WAREHOUSE="warehouse.duckdb")[1].split()[-1]
        command = [TALLYBOOK, "erase", "customers", "--key", key, "--confirm"]
        erased, _ = measure(command, place.folder, TALLYBOOK_WAREHOUSE="warehouse.duckdb")
        left = place.counts(f"SELECT id, is_current FROM history.customers_versions WHERE id = {key}")
        check("rows of the erased key", left, Counts(0, 0, 0))
    work = f"erasing one key from {days} snapshots of {series.rows:,} rows"
    memory = Comparison(f"memory for {work}", erased["peak_mb"], "the limit", 1500, 1, unit="MB")
    return Result([memory], {"erase": [erased], "load": [loaded]})


def delta_plan(bench: Bench) -> Plan:
    return {Deltas(keys, changed=bench.rows // 1000): 1 + REPEATS for keys in (bench.rows // 10, bench.rows * 10)}


def delta(bench: Bench, plan: Plan) -> Result:
    samples = {f"{series.rows:,} keys": bench.load(series, days)[LATER] for series, days in plan.items()}
    few, many = samples
    work = f"a {bench.rows // 1000:,}-row delta into {many}"
    return Result([Comparison(work, seconds(samples[many]), few, seconds(samples[few]), 2)], samples)


def _symbols(file: Path) -> int:
    with file.open(newline="", encoding="utf-8") as text:
        return len({row["Symbol"] for row in csv.DictReader(text)})


def sp500(bench: Bench, _: Plan) -> Result:
    if not bench.sp500:
        return Result(problems=["not run: SP500 names no folder"])
    files = {file.stem.rpartition("_")[2]: file for file in sorted(bench.sp500.glob("*.csv"))}
    five, live = list(files.items())[-5:], _symbols(files[max(files)])
    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure("sp500", key=["symbol"], columns=SP500)
        ours, _printed = place.run(files)
        check("live rows", place.counts("SELECT symbol AS id, is_current FROM history.sp500_versions").current, live)
        loaded = place.counts("SELECT name AS id, true AS is_current FROM metadata.loaded")
        check("deliveries", loaded.keys, len(files))
    result = Result(samples={"Tallybook": [ours]})
    for how, batches in {"a process each": [dict([file]) for file in five], "one process": [dict(five)]}.items():
        with site("dlt", "DuckDB", bench.cache) as place:
            result.samples[f"dlt, {how}"] = runs = [place.run(batch, "dlt_sp500")[0] for batch in batches]
            check("live rows in dlt", place.counts().current, live)
        work, theirs = f"{len(files)} S&P 500 files in one run", sum(run["seconds"] for run in runs)
        result.comparisons.append(Comparison(work, ours["seconds"], f"dlt for five, {how}", theirs, 1))
    return result


def _orchestrated(bench: Bench, sources: int, files: int) -> tuple[Sample, Sample]:
    """A process that loads the definitions, and an idle tick. The first source has the files."""
    with site("Tallybook", "DuckDB", bench.cache) as place:
        for number in range(sources):
            (place.folder / f"inbox/{number}").mkdir(parents=True)
            place.configure(f"source_{number}", files=f"inbox/{number}/*", key=["id"], columns={"id": "integer"})
        for number in range(files):
            (place.folder / f"inbox/0/{1900 + number}-01-01.csv").write_text(f"id\n{number}\n")
        script = [sys.executable, str(Path(__file__).with_name("orchestrator.py"))]
        definitions, printed = measure([*script, "define"], place.folder)
        check("sources", int(printed), sources)
        process, printed = measure([*script, "tick"], place.folder)
        tick = json.loads(printed.splitlines()[-1])
        check("partitions", tick["partitions"], files)
        return definitions, process | {"seconds": tick["seconds"]}


def sources(bench: Bench, _: Plan) -> Result:
    many, files = bench.scaled(1000, 20), bench.scaled(100, 10)
    imports = [measure([sys.executable, "-c", "import dagster"], bench.cache)[0] for _repeat in range(REPEATS)]
    definitions, tick = _orchestrated(bench, many, 0)
    result = Result(samples={"import dagster": imports, "definitions": [definitions]})
    work = f"definitions of {many:,} sources"
    result.comparisons.append(Comparison(work, definitions["seconds"], "`import dagster`", seconds(imports), 10))
    for what, number, large, small in (
        ("empty sources", many, tick, _orchestrated(bench, many // 10, 0)[1]),
        ("loaded files", files, _orchestrated(bench, 1, files)[1], _orchestrated(bench, 1, files // 10)[1]),
    ):
        work, fewer = f"an idle tick over {number:,} {what}", f"{number // 10:,} {what}"
        result.comparisons.append(Comparison(work, large["seconds"], fewer, small["seconds"], 10))
    return result


@dataclass(frozen=True)
class Scenario:
    run: Callable[[Bench, Plan], Result]
    plan: Callable[[Bench], Plan] = lambda bench: {}
    peers: tuple[str, ...] = ()
    by_default: bool = True


SCENARIOS = {
    "duckdb": Scenario(partial(snapshot, "DuckDB", 3), lambda bench: {Snapshots(bench.rows): 4}, PEERS),
    "postgres": Scenario(partial(snapshot, "Postgres", 5), lambda bench: {Snapshots(bench.rows): 4}, PEERS),
    "first": Scenario(first, lambda bench: {Snapshots(bench.rows): 1}, RIVALS),
    "twelve": Scenario(twelve, lambda bench: {Snapshots(bench.rows): 12}),
    "rewritten": Scenario(partial(rewritten, "DuckDB"), lambda bench: {Rewritten(bench.rows): 3}, RIVALS),
    "rewritten-postgres": Scenario(
        partial(rewritten, "Postgres"), lambda bench: {Rewritten(bench.rows): 3}, RIVALS, by_default=False
    ),
    "growth": Scenario(growth, growth_plan),
    "shapes": Scenario(shapes, shapes_plan),
    "year": Scenario(year, year_plan),
    "late": Scenario(late, year_plan),
    "erase": Scenario(erase, year_plan, by_default=False),
    "delta": Scenario(delta, delta_plan),
    "regions": Scenario(coverage.regions),
    "timed": Scenario(coverage.timed),
    "unpivot": Scenario(shaping.unpivot),
    "sp500": Scenario(sp500, peers=("dlt",)),
    "sources": Scenario(sources),
    "dropped": Scenario(latency.dropped),
    "console": Scenario(console.console),
}
