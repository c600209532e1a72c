"""Run the benchmark, and write its results, tables and chart. Only a run at full size writes into the repository."""

import argparse
import compileall
import json
import os
import platform
import subprocess
import sys
import time
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from importlib.metadata import version
from pathlib import Path

from benchmarks import chart, report, tools
from benchmarks.bench import FULL_SIZE, Bench, Result, reported
from benchmarks.processes import Failed, postgres_program
from benchmarks.scenarios import SCENARIOS

REPOSITORY = Path(__file__).parents[1]


def options() -> argparse.Namespace:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("only", nargs="*", metavar="SCENARIO", help=", ".join(SCENARIOS))
    parser.add_argument("--rows", type=int, default=FULL_SIZE, help="in an ordinary snapshot; other sizes follow")
    parser.add_argument("--cache", type=Path, default=REPOSITORY / ".bench", help="for data and peers' environments")
    parser.add_argument("--sp500", type=Path, help="a folder of sp500_YYYY-MM-DD.csv files")
    parser.add_argument("--uv", default="uv", help="the program that installs the peers")
    parser.add_argument("--prepare", action="store_true", help="only fill the cache")
    parser.add_argument("--render", action="store_true", help="only write tables and chart from the stored results")
    given = parser.parse_args()
    if unknown := set(given.only) - set(SCENARIOS):
        parser.error(f"no scenario {', '.join(sorted(unknown))}. There are: {', '.join(SCENARIOS)}")
    if given.rows < 1000 or given.rows % 1000:
        parser.error("--rows must be a multiple of 1000")
    if given.sp500 and not any(given.sp500.glob("*.csv")):
        parser.error(f"{given.sp500} has no CSV files")
    return given


def machine() -> str:
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    parts = [f"{len(os.sched_getaffinity(0))} {platform.machine()} cores", f"{memory:.0f} GiB", platform.system()]
    parts += [f"Python {platform.python_version()}"]
    parts += [f"{name} {version(name)}" for name in ("Tallybook", "DuckDB", "Dagster")]
    with suppress(Failed):
        parts.append(f"Postgres {subprocess.check_output([postgres_program('postgres'), '-V'], text=True).split()[2]}")
    return ", ".join(parts)


def prepare(bench: Bench, names: list[str], uv: str) -> None:
    bench.cache.mkdir(parents=True, exist_ok=True)
    compileall.compile_dir(REPOSITORY / "platform", quiet=1)  # as the peers are
    for peer in sorted({peer for name in names for peer in SCENARIOS[name].peers}):
        try:
            tools.install(peer, bench.cache, uv)
        except subprocess.CalledProcessError:
            print(f"{peer} could not be installed, and will be reported as failed.", file=sys.stderr)
    for name in names:
        for series, days in SCENARIOS[name].plan(bench).items():
            bench.prepare(series, days)


def run(bench: Bench, name: str) -> report.Record:
    print(name, file=sys.stderr)
    scenario, start = SCENARIOS[name], time.monotonic()
    try:
        result = scenario.run(bench, scenario.plan(bench))
    except Exception as error:  # the other scenarios are still worth having
        result = Result(problems=[reported(error)])
    print(f"  took {time.monotonic() - start:.0f} s", file=sys.stderr)
    pins = {peer: tools.requirements(peer).read_text().split() for peer in scenario.peers}
    return asdict(result) | {
        "rows": bench.rows,
        "date": str(datetime.now(UTC).date()),
        "machine": ", ".join([machine(), *(f"{library} {version(library)}" for library in scenario.libraries)]),
        "pins": pins,
    }


def main() -> int:
    given = options()
    bench = Bench(given.rows, given.cache.resolve(), given.sp500 and given.sp500.resolve())
    names = (
        [] if given.render else [n for n, s in SCENARIOS.items() if (n in given.only if given.only else s.by_default)]
    )
    prepare(bench, names, given.uv)
    if given.prepare:
        return 0
    root = REPOSITORY if bench.rows == FULL_SIZE else bench.cache / f"trial-{bench.rows}"
    stored, image = root / "benchmarks/results.json", root / "docs/images/benchmark.svg"
    for file in (stored, image):
        file.parent.mkdir(parents=True, exist_ok=True)
    records = json.loads(stored.read_text()) if stored.exists() else {}
    for name in names:
        if name == "sp500" and not bench.sp500 and name in records:
            continue  # an earlier figure is worth more than "not run"
        records[name] = run(bench, name)
        stored.write_text(json.dumps(records, indent=1) + "\n")
    for page in report.PAGES:
        (root / page).write_text(report.filled((REPOSITORY / page).read_text(), records))
    if picture := chart.svg(records):
        image.write_text(picture)
    shown = {name: records[name] for name in names} or records
    print(report.targets(shown), f"Written to {' and '.join(report.PAGES)} in {root}", sep="\n\n")
    return any("failed" in problem for name in names for problem in records[name]["problems"])


if __name__ == "__main__":
    sys.exit(main())
