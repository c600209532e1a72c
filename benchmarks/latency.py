"""How soon `tallybook dev` shows a dropped file as loaded, and how much CPU time it takes while idle."""

import os
import socket
import sqlite3
import subprocess
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from benchmarks.bench import Bench, Comparison, Result
from benchmarks.data import Counts, date_of
from benchmarks.processes import Failed, Sample
from benchmarks.tools import TALLYBOOK, check, site

DROPS = 5
IDLE, PATIENCE = 20, 120  # seconds


@contextmanager
def _dev(folder: Path) -> Iterator[int]:
    """Run `tallybook dev`, and yield its process id once the UI is up."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    log, command = folder / "dev.out", [TALLYBOOK, "dev", "--port", str(port)]
    env = os.environ | {"TALLYBOOK_WAREHOUSE": str(folder / "warehouse.duckdb")}
    with log.open("w") as output, subprocess.Popen(command, cwd=folder, env=env, stderr=output) as process:
        try:
            wait_until(lambda: "Dagster is at" in log.read_text(), "Dagster did not start")
            yield process.pid
        finally:
            process.terminate()


def wait_until(is_so: Callable[[], bool], problem: str) -> None:
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        if time.monotonic() > deadline:
            raise Failed(problem)
        time.sleep(0.1)


def _successful_runs(folder: Path) -> int:
    with closing(sqlite3.connect(folder / "data/dagster/history/runs.db", timeout=PATIENCE)) as runs:
        return int(runs.execute("SELECT count(*) FROM runs WHERE status = 'SUCCESS'").fetchone()[0])


def _cpu_seconds(pid: int) -> float:
    """Return the CPU time of a process and all its descendants, including those that have ended."""
    ticks = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:15]
    children = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False).stdout.split()
    return sum(map(int, ticks)) / os.sysconf("SC_CLK_TCK") + sum(_cpu_seconds(int(child)) for child in children)


def _drop(folder: Path, day: int) -> Sample:
    runs, start = _successful_runs(folder), time.monotonic()
    (folder / "inbox" / f"{date_of(day)}.csv").write_text("id\n" + "".join(f"{key}\n" for key in range(day + 1)))
    wait_until(lambda: _successful_runs(folder) > runs, "a dropped file was not loaded")
    return {"seconds": round(time.monotonic() - start, 2), "load_average": round(os.getloadavg()[0], 1)}


def dropped(bench: Bench, _: object) -> Result:
    """Drop files one by one, at different moments between two ticks. The slowest one counts."""
    drops, samples = bench.scaled(DROPS, 2), []
    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure(key=["id"], columns={"id": "integer"})
        (place.folder / "inbox").mkdir()
        with _dev(place.folder) as pid:
            for day in range(drops):
                time.sleep(5 + day)
                samples.append(_drop(place.folder, day))
            time.sleep(5)  # the last run's process ends
            before = _cpu_seconds(pid)
            time.sleep(IDLE)
            idle = round(_cpu_seconds(pid) - before, 2)
        check("history", place.counts(), Counts(drops, drops, drops))
    slowest = max(sample["seconds"] for sample in samples)
    comparisons = [
        Comparison("a small file, from its folder to a green run", slowest, "the target", 10, 1),
        Comparison("the CPU time of an idle `dev`", idle, "the time that passed", IDLE, 0.1),
    ]
    return Result(comparisons, {"dropped": samples})
