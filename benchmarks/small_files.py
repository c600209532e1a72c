"""Scenarios for many small files in one run, as in a backfill. A time for each includes its share of the start-up."""

import csv
import json
from pathlib import Path

from benchmarks.bench import Bench, Comparison, Plan, Result
from benchmarks.data import Deltas, date_of
from benchmarks.processes import Sample
from benchmarks.tools import Feed, Site, check, site

LIMIT_MS = 15
MART = "SELECT DATE '{{ ds }}' AS date, segment, count(*) AS customers FROM {{ as_of('customers') }} GROUP BY segment"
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


def _add(result: Result, work: str, count: int, sample: Sample) -> None:
    """Add a process that did `count` like things, and its time for each."""
    each = sample["seconds"] / count * 1000
    result.comparisons.append(Comparison(f"{work}, each of {count}", each, "the limit", LIMIT_MS, 1, "ms"))


def _restore(place: Site, history: str = "") -> Sample:
    """Delete the warehouse, and time the run that makes it again from the lake."""
    before = place.counts(history)
    for file in place.folder.glob("warehouse.duckdb*"):
        file.unlink()
    sample, _ = place.command("run")
    check("restored history", place.counts(history), before)
    return sample


def small_plan(bench: Bench) -> Plan:
    return {Deltas(10_000, changed=10): 1 + bench.scaled(365, 20)}


def small(bench: Bench, plan: Plan) -> Result:
    """Load a year of tiny deltas in one run, restore the warehouse, and build a mart's day for each."""
    [(series, days)], result = plan.items(), Result()
    with site("Tallybook", "DuckDB", bench.cache) as place:
        feed, deltas = Feed(place, series), days - 1
        feed.deliver(0)
        _add(result, f"loading deltas of {series.changed} rows", deltas, feed.deliver(*range(1, days)))
        _add(result, "restoring the deltas' warehouse", days, _restore(place))
        (place.folder / "configs/marts").mkdir()
        mart = {"start": date_of(0), "end": date_of(deltas - 1), "sql": MART}
        (place.folder / "configs/marts/segments.yaml").write_text(json.dumps(mart))
        _add(result, "building a mart's days", deltas, place.command("run")[0])
        is_whole = f"sum(customers) = {series.rows}"
        built = place.counts(f"SELECT date AS id, {is_whole} AS is_current FROM marts.segments GROUP BY date")
        check("days of the mart", built, (deltas,) * 3)
    return result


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
        history = "SELECT symbol AS id, is_current FROM history.sp500_versions"
        check("live rows", place.counts(history).current, live)
        loaded = place.counts("SELECT name AS id, true AS is_current FROM metadata.loaded")
        check("deliveries", loaded.keys, len(files))
        restored = _restore(place, history)
    result = Result(samples={"Tallybook": [ours]})
    _add(result, "loading S&P 500 snapshots", len(files), ours)
    _add(result, "restoring the snapshots' warehouse", len(files), restored)
    for how, batches in {"a process each": [dict([file]) for file in five], "one process": [dict(five)]}.items():
        with site("dlt", "DuckDB", bench.cache) as place:
            result.samples[f"dlt, {how}"] = runs = [place.run(batch, "dlt_sp500")[0] for batch in batches]
            check("live rows in dlt", place.counts().current, live)
        work, theirs = f"{len(files)} S&P 500 files in one run", sum(run["seconds"] for run in runs)
        result.comparisons.append(Comparison(work, ours["seconds"], f"dlt for five, {how}", theirs, 1))
    return result
