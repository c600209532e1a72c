"""Scenarios that load the same snapshots with Tallybook and with its peers."""

import filecmp

from benchmarks import reads
from benchmarks.bench import (
    FIRST,
    LATER,
    SECOND,
    THIRD,
    WAREHOUSES,
    Bench,
    Comparison,
    Plan,
    Result,
    later_mean,
    reported,
    seconds,
)
from benchmarks.data import Snapshots, date_of
from benchmarks.processes import Failed, Sample
from benchmarks.tools import PEERS, RIVALS, Site, check

TIMES_AS_FAST = {"DuckDB": 3, "Postgres": 5}
STEADY = 1.5  # the slowest later delivery, in times the fastest
SHORT_SERIES = 4  # deliveries, for the peers whose tables are not read


def against_fastest(work: str, race: Result, days: slice, times: float) -> list[Comparison]:
    rivals = {tool: seconds(race.samples[tool][days]) for tool in RIVALS if tool in race.samples}
    if not rivals:
        return []
    ours, fastest = seconds(race.samples["Tallybook"][days]), min(rivals, key=rivals.__getitem__)
    return [Comparison(work, ours, fastest, rivals[fastest], 1 / times, is_complete=len(rivals) == len(RIVALS))]


def twelve(bench: Bench, plan: Plan) -> Result:
    """Load twelve deliveries with each tool, then read its tables. The later scenarios reuse these loads."""
    [(series, days)], result = plan.items(), Result()
    for warehouse in WAREHOUSES:
        _race_and_read(bench, series, days, warehouse, result)
    return result


def _race_and_read(bench: Bench, series: Snapshots, days: int, warehouse: str, result: Result) -> None:
    readings: dict[str, reads.Readings] = {}
    loads: dict[str, list[Sample]] = {}

    def examine(place: Site) -> None:
        readings[place.tool] = reads.read(place)
        if (place.tool, warehouse) == ("Tallybook", "DuckDB"):
            result.figures["compact"] = _compact(place, series, days)

    for tool in "Tallybook", *PEERS:
        try:
            is_read = tool in reads.TABLES
            loads[tool] = bench.load(
                series, days if is_read else SHORT_SERIES, tool, warehouse, examine if is_read else None
            )
        except (Failed, FileNotFoundError) as error:
            result.problems.append(f"{tool} on {warehouse} {reported(error)}")
    result.samples |= {f"{tool}, {warehouse}": samples for tool, samples in loads.items()}
    if "Tallybook" in loads:
        result.comparisons += _load_targets(loads, warehouse)
        reads.compare(result, warehouse, readings)
        result.comparisons += _size_targets(result.figures["compact"]) if warehouse == "DuckDB" else []


def _load_targets(loads: dict[str, list[Sample]], warehouse: str) -> list[Comparison]:
    ours, later = later_mean(loads["Tallybook"]), f"deliveries 2 to {len(loads['Tallybook'])}, {warehouse}"
    found, work = [], f"the mean of {later}"
    if "dlt" in loads:
        found.append(Comparison(work, ours, "dlt", later_mean(loads["dlt"]), 1 / TIMES_AS_FAST[warehouse]))
    if warehouse == "Postgres" and "floor" in loads:
        found.append(Comparison(work, ours, "a plain COPY", later_mean(loads["floor"]), 1))
    times = [sample["seconds"] for sample in loads["Tallybook"][LATER]]
    return [*found, Comparison(f"the slowest of {later}", max(times), "the fastest", min(times), STEADY)]


def _compact(place: Site, series: Snapshots, days: int) -> dict[str, float]:
    """Compress the lake's old raw files, and check that the first comes back as it arrived."""
    before, copy = place.lake_mb("raw"), place.folder / "original"
    sample, _ = place.command("compact")
    place.command("raw", "customers", f"{date_of(0)}.{series.suffix}", "--output", str(copy))
    check("bytes of a compressed file", filecmp.cmp(copy, series.file(0, place.cache), shallow=False), True)
    newest = series.file(days - 1, place.cache).stat().st_size / 1e6
    return sample | {"before_mb": before, "after_mb": place.lake_mb("raw"), "newest_mb": newest}


def _size_targets(sizes: dict[str, float]) -> list[Comparison]:
    against, before, after = "a quarter of what arrived", sizes["before_mb"], sizes["after_mb"]
    return [
        Comparison(f"{which} after `compact`", after - left_out, against, (before - left_out) / 4, 1, "MB")
        for which, left_out in (("the old raw files", sizes["newest_mb"]), ("all raw files", 0))
    ]


def first(bench: Bench, plan: Plan) -> Result:
    [(series, days)], result = plan.items(), Result()
    for warehouse in WAREHOUSES:
        race = bench.race(series, days, RIVALS, warehouse)
        result.comparisons += against_fastest(f"the first {series.rows:,} rows, {warehouse}", race, FIRST, 1.3)
        result.samples |= {f"{tool}, {warehouse}": samples for tool, samples in race.samples.items()}
        result.problems += race.problems
    return result


def rewritten(warehouse: str, bench: Bench, plan: Plan) -> Result:
    [(series, days)] = plan.items()
    race = bench.race(series, days, RIVALS, warehouse)
    race.comparisons += against_fastest(f"every row respelled, {warehouse}", race, SECOND, 1)
    race.comparisons += against_fastest(f"every row changed, {warehouse}", race, THIRD, 1)
    return race
