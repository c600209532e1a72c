"""Scenarios on a year of daily snapshots."""

from benchmarks.bench import REPEATS, Bench, Comparison, Plan, Result, seconds
from benchmarks.data import Counts, Snapshots
from benchmarks.processes import Sample
from benchmarks.tools import Feed, check, site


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
    work = "a run with nothing new after it, which compresses old files"
    idle = Comparison(work, seconds(samples["nothing new"]), "the 5th", fifth, 1.2)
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
        key = place.command("sql", "SELECT min(id) FROM history.customers_current", "--format", "csv")[1].split()[-1]
        erased, _ = place.command("erase", "customers", "--key", key, "--confirm")
        left = place.counts(f"SELECT id, is_current FROM history.customers_versions WHERE id = {key}")
        check("rows of the erased key", left, Counts(0, 0, 0))
    work = f"erasing one key from {days} snapshots of {series.rows:,} rows"
    memory = Comparison(f"memory for {work}", erased["peak_mb"], "the limit", 1500, 1, unit="MB")
    return Result([memory], {"erase": [erased], "load": [loaded]})
