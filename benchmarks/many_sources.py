"""A scenario for Dagster's definitions and its idle sensor, in a project of many sources or many files."""

import json
import sys
from pathlib import Path

from benchmarks.bench import REPEATS, Bench, Comparison, Plan, Result, seconds
from benchmarks.processes import Sample, measure
from benchmarks.tools import check, site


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
