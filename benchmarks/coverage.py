"""Scenarios for sources with scopes or row times, whose cost is to follow the file and not the table."""

from pathlib import Path

import duckdb

from benchmarks.bench import REPEATS, Bench, Comparison, Result, seconds
from benchmarks.data import Counts, date_of
from benchmarks.processes import Sample
from benchmarks.tools import check, site

COLUMNS = {"id": "integer", "region": "text", "amount": "integer", "changed_at": "timestamp"}


def _play(bench: Bench, config: dict[str, object], queries: list[str], expected: Counts) -> list[Sample]:
    """Load the result of each query as a day's file, and return the samples of all but the first."""
    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure(key=["id"], columns=COLUMNS, **config)
        samples = []
        for day, query in enumerate(queries):
            file = Path(place.folder, f"{day}.csv")
            duckdb.connect().execute(f"COPY ({query}) TO '{file}'")
            samples.append(place.run({date_of(day): file})[0])
        check("history", place.counts(), expected)
    return samples[1:]


def _rows(ids: str, region: str, amount: str, minute: int = 0) -> str:
    changed_at = f"TIMESTAMP '2020-01-01' + INTERVAL {minute} MINUTE"
    return f"SELECT range AS id, {region} AS region, {amount} AS amount, {changed_at} AS changed_at FROM range({ids})"


def regions(bench: Bench, _: object) -> Result:
    """The first file has every region. Each later one has the first region, with one row in fifty changed."""
    rows, many = bench.scaled(10_000, 100), bench.scaled(1000, 10)
    region = f"'region ' || range // {rows}"
    later = [_rows(str(rows), region, f"if(range % 50 = 0, {day}, 0)") for day in range(1, REPEATS + 1)]
    among, alone = (
        _play(bench, config, [_rows(str(keys), region, "0"), *later], Counts(keys + REPEATS * rows // 50, keys, keys))
        for config, keys in (({"scope": ["region"]}, rows * many), ({}, rows))
    )
    work = f"one region of {rows:,} rows among {many:,}"
    comparison = Comparison(work, seconds(among), "a source of its own", seconds(alone), 2)
    return Result([comparison], {"among others": among, "alone": alone})


def timed(bench: Bench, _: object) -> Result:
    """Each delta's keys are spread over the whole table, and its rows are older than those of the delta before."""
    rows, samples = bench.scaled(1000, 10), {}
    for keys in bench.rows * 10, bench.rows // 10:
        deltas = [_rows(f"0, {keys}, {keys // rows}", "'north'", str(day), 10 - day) for day in range(1, REPEATS + 1)]
        config: dict[str, object] = {"load": "delta", "valid_from": "changed_at"}
        queries, expected = [_rows(str(keys), "'north'", "0"), *deltas], Counts(keys + REPEATS * rows, keys, keys)
        samples[f"{keys:,} keys"] = _play(bench, config, queries, expected)
    (large, into_large), (small, into_small) = samples.items()
    work = f"a timed {rows:,}-row delta into {large}"
    return Result([Comparison(work, seconds(into_large), small, seconds(into_small), 2)], samples)
