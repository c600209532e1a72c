"""How long each page of the console takes with many versions, many deliveries and many sources."""

import os
import socket
import subprocess
import time
from pathlib import Path
from statistics import median

import duckdb
import requests

from benchmarks.bench import Bench, Comparison, Result
from benchmarks.data import Counts, date_of
from benchmarks.latency import wait_until
from benchmarks.processes import Sample
from benchmarks.tools import TALLYBOOK, Site, check, site

COLUMNS = {"id": "integer", "name": "text", "city": "text", "amount": "integer", "opened": "date", "note": "text"}
DAYS, REPEATS = 10, 3
SOURCE = "/sources/customers"
Pages = dict[str, tuple[str, str]]  # each page's address, and some text that it must have


def console(bench: Bench, _: object) -> Result:
    result = Result()
    for fill in _versions, _deliveries, _sources:
        with site("Tallybook", "DuckDB", bench.cache) as place:
            size, pages = fill(bench, place)
            for name, samples in _timed(place.folder, pages).items():
                work, seconds = f"the console's {name}, on {size}", median(sample["seconds"] for sample in samples)
                result.samples[work] = samples
                result.comparisons.append(Comparison(work, seconds, "the target", 1, 1))
    return result


def _versions(bench: Bench, place: Site) -> tuple[str, Pages]:
    """Load snapshots in which every row changes."""
    keys, files = bench.rows, {date_of(day): place.folder / f"{day}.csv" for day in range(DAYS)}
    place.configure(key=["id"], columns=COLUMNS)
    for day, file in enumerate(files.values()):
        duckdb.connect().execute(f"""COPY (
            SELECT range AS id, 'customer ' || range AS name, 'city ' || range % 500 AS city,
                   hash(range, {day}) % 100000 * {DAYS} + {day} AS amount,
                   DATE '2000-01-01' + CAST(range % 7000 AS INTEGER) AS opened,
                   if(range % 3 = 0, NULL, md5(CAST(range AS VARCHAR))) AS note
            FROM range({keys})
        ) TO '{file}'""")
    place.run(files)
    check("history", place.counts(), Counts(keys * DAYS, keys, keys))
    table, middle, last = f"{SOURCE}/table", date_of(DAYS // 2), f"customer {keys - 1}"
    return f"{keys * DAYS:,} versions", {
        "table": (table, f"of {keys:,}"),
        "table at a time": (f"{table}?as_of={middle}", f"of {keys:,}"),
        "table as known at a time": (f"{table}?as_of={middle}&known_at=2999-01-01", f"of {keys:,}"),
        "sorted table": (f"{table}?sort=-amount", f"of {keys:,}"),
        "filtered table": (f"{table}?filter=city = city 7", "customer 507"),
        "search": (f"{table}?q={last}", f"id={keys - 1}"),
        "difference in every key": (f"{SOURCE}/diff", f"of {keys:,}"),
        "columns": (f"{SOURCE}/columns", "distinct"),
        "key": (f"{SOURCE}/key?id={keys // 2}", f"{DAYS} changes"),
        "delivery": (f"{SOURCE}/deliveries/{DAYS}", date_of(DAYS - 1)),
    }


def _deliveries(bench: Bench, place: Site) -> tuple[str, Pages]:
    """Load daily deltas, which all update one key."""
    days = bench.scaled(3000, 10)
    place.configure(load="delta", key=["id"], columns={"id": "integer", "amount": "integer"})
    files = {date_of(day): place.folder / f"{day}.csv" for day in range(days)}
    for day, file in enumerate(files.values()):
        file.write_text(f"id,amount\n1,{day}\n")
    place.run(files)
    check("history", place.counts(), Counts(days, 1, 1))
    return f"{days:,} deliveries", {
        "inbox": ("/", "Inbox"),
        "calendar": (SOURCE, f"{days:,} deliveries"),
        "search for a file": (f"{SOURCE}?q={date_of(1)}", f"{date_of(1)}.csv"),
        "delivery": (f"{SOURCE}/deliveries/{days}", date_of(days - 1)),
        "difference": (f"{SOURCE}/diff", "Updates by column"),
        "columns": (f"{SOURCE}/columns", "distinct"),
        "key": (f"{SOURCE}/key?id=1", f"{days:,} changes"),
    }


def _sources(bench: Bench, place: Site) -> tuple[str, Pages]:
    """Load one small file into each source."""
    many, file = bench.scaled(1000, 10), place.folder / "one.csv"
    for name in "customers", *(f"source_{n}" for n in range(1, many)):
        place.configure(name, key=["id"], columns={"id": "integer"})
    file.write_text("id\n1\n")
    place.run({date_of(0): file})
    return f"{many:,} sources", {
        "inbox": ("/", "Inbox"),
        "list of sources": ("/sources", "customers"),
        "calendar": (SOURCE, "1 delivery"),
        "table": (f"{SOURCE}/table", "1 row"),
    }


def _timed(folder: Path, pages: Pages) -> dict[str, list[Sample]]:
    """Start the console, and fetch each page several times."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url, log = f"http://127.0.0.1:{port}", folder / "console.out"
    command = [TALLYBOOK, "console", "--port", str(port)]
    env = os.environ | {"TALLYBOOK_WAREHOUSE": str(folder / "warehouse.duckdb")}
    with (
        log.open("w") as output,
        subprocess.Popen(command, cwd=folder, env=env, stdout=output, stderr=output) as process,
        requests.Session() as session,
    ):
        session.trust_env = False
        try:
            wait_until(lambda: url in log.read_text(), "the console did not start")
            return {
                name: [_fetch(session, url, path, text) for _ in range(REPEATS)] for name, (path, text) in pages.items()
            }
        finally:
            process.terminate()


def _fetch(session: requests.Session, url: str, path: str, text: str) -> Sample:
    start = time.perf_counter()
    response = session.get(url + path, timeout=120)
    seconds = time.perf_counter() - start
    check(f"page {path}", (response.status_code, text in response.text), (200, True))
    return {"seconds": round(seconds, 3), "load_average": round(os.getloadavg()[0], 1)}
