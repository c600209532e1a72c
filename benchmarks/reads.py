"""How fast a loaded history is to read: beside the peers' tables, and as the history grows."""

import json
import sys
from collections.abc import Mapping
from typing import Any, NamedTuple

from benchmarks.bench import WAREHOUSES, Bench, Comparison, Plan, Result
from benchmarks.data import Churning
from benchmarks.processes import measure
from benchmarks.tools import RUNNERS, Feed, Site, check, site

LIMIT = 2
QUERIES = {"current": "sum by segment over the current rows", "as of": "the same as of delivery 6"}
Readings = dict[str, dict[str, Any]]  # for each of QUERIES, its `ms` and its `sums`


class Tables(NamedTuple):
    current: str
    versions: str
    start: str
    end: str


TABLES = {
    "Tallybook": Tables("history.customers_current", "history.customers_versions", "valid_from", "valid_to"),
    "dlt": Tables("scd.customers WHERE _dlt_valid_to IS NULL", "scd.customers", "_dlt_valid_from", "_dlt_valid_to"),
    "dbt": Tables("scd.customers WHERE dbt_valid_to IS NULL", "scd.customers", "dbt_valid_from", "dbt_valid_to"),
}


def read(place: Site) -> Readings:
    tables = json.dumps(TABLES[place.tool]._asdict())
    _, printed = measure([sys.executable, RUNNERS / "read.py", place.target, tables], place.folder)
    return dict(json.loads(printed.splitlines()[-1]))


def compare(result: Result, warehouse: str, readings: Mapping[str, Readings]) -> None:
    """Add each query's times, and Tallybook's against the faster peer's. Times count only if the sums are equal."""
    for query, work in QUERIES.items():
        found = {tool: reading[query] for tool, reading in readings.items()}
        if others := [tool for tool, each in found.items() if each["sums"] != found["Tallybook"]["sums"]]:
            result.problems.append(f"`{query}` on {warehouse} failed: other sums than those of {' and '.join(others)}")
            continue
        result.figures[f"{query}, {warehouse}"] = times = {tool: each["ms"] for tool, each in found.items()}
        if peers := [tool for tool in times if tool != "Tallybook"]:
            faster, is_complete = min(peers, key=times.__getitem__), len(times) == len(TABLES)
            result.comparisons.append(
                Comparison(f"{work}, {warehouse}", times["Tallybook"], faster, times[faster], LIMIT, "ms", is_complete)
            )


def versions_plan(bench: Bench) -> Plan:
    return {Churning(bench.rows // 5): 10}


def versions(bench: Bench, plan: Plan) -> Result:
    """Read the current rows when each key has one version, and again when it has ten."""
    [(series, days)], result = plan.items(), Result()
    for warehouse in WAREHOUSES:
        with site("Tallybook", warehouse, bench.cache) as place:
            feed, times = Feed(place, series), []
            for arriving in range(1), range(1, days):
                feed.deliver(*arriving)
                current = read(place)["current"]
                check("current rows", sum(count for _, count, _ in current["sums"]), series.rows)
                times.append(current["ms"])
        work = f"reading {series.rows:,} current rows at {days} versions a key, {warehouse}"
        result.comparisons.append(Comparison(work, times[1], "at one", times[0], LIMIT, "ms"))
    return result
