"""read.py TARGET TABLES times two sums by segment, and prints each one's milliseconds and rows as JSON.

TABLES is a `Tables` of benchmarks/reads.py as JSON. Every tool's tables are read by this program in one environment.
"""

import json
import sys
import time
from statistics import median
from typing import Any

from job import connect

WARM_UPS, REPEATS = 2, 9
AS_OF_DELIVERY = 6


def timed(db: Any, rows: str) -> dict[str, Any]:
    query, times = f"SELECT segment, count(*), sum(balance) FROM {rows} GROUP BY segment", []
    for _ in range(WARM_UPS + REPEATS):
        start = time.perf_counter()
        found = db.execute(query).fetchall()
        times.append(time.perf_counter() - start)
    sums = sorted([segment or "", count, f"{total:.2f}"] for segment, count, total in found)
    return {"ms": round(median(times[WARM_UPS:]) * 1000, 2), "sums": sums}


def read(db: Any, current: str, versions: str, start: str, end: str) -> dict[str, Any]:
    # dbt dates its versions by the clock, so each tool is asked for the time that it gave the same delivery.
    starts = f"SELECT CAST(t AS TEXT) FROM (SELECT DISTINCT {start} AS t FROM {versions}) s ORDER BY s.t"
    [at] = db.execute(starts).fetchall()[:AS_OF_DELIVERY][-1]
    live = f"{versions} WHERE {start} <= '{at}' AND ({end} IS NULL OR {end} > '{at}')"
    return {"current": timed(db, current), "as of": timed(db, live)}


if __name__ == "__main__":
    _, target, tables = sys.argv
    with connect(target) as connection:
        if not target.startswith("duckdb:"):
            connection.execute("VACUUM ANALYZE")  # as autovacuum would have done in the course of a day
        print(json.dumps(read(connection, **json.loads(tables))))
