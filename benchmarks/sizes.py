"""Scenarios for how a load's cost follows the size and the shape of its file."""

from benchmarks.bench import LATER, REPEATS, Bench, Comparison, Plan, Result, seconds
from benchmarks.data import FORMATS, Deltas, Snapshots

IN_PROPORTION = 1.2  # times the seconds per byte of an ordinary file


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


def delta_plan(bench: Bench) -> Plan:
    return {Deltas(keys, changed=bench.rows // 1000): 1 + REPEATS for keys in (bench.rows // 10, bench.rows * 10)}


def delta(bench: Bench, plan: Plan) -> Result:
    samples = {f"{series.rows:,} keys": bench.load(series, days)[LATER] for series, days in plan.items()}
    few, many = samples
    work = f"a {bench.rows // 1000:,}-row delta into {many}"
    return Result([Comparison(work, seconds(samples[many]), few, seconds(samples[few]), 2)], samples)
