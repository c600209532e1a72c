"""fingerprint.py WAREHOUSE Delta|Iceberg|dlt PLACE prints a line for the history, and one for its copy in an output.

A line has the columns, the number of rows, and the sum of the rows' hashes. No code of Tallybook's reads the copy.
"""

import sys
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import Any

from job import connect

TABLE = "customers_versions"
Types = dict[str, str]


def delta(db: Any, folder: str, types: Types) -> Any:
    from deltalake import DeltaTable

    return db.from_arrow(DeltaTable(f"{folder}/{TABLE}").to_pyarrow_dataset())


def iceberg(db: Any, folder: str, types: Types) -> Any:
    from pyiceberg.catalog.sql import SqlCatalog

    catalog = SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db")
    return db.from_arrow(catalog.load_table(f"history.{TABLE}").scan().to_arrow_batch_reader())


def postgres(db: Any, url: str, types: Types) -> Any:
    export = f"COPY history.{TABLE} TO STDOUT (FORMAT csv, HEADER)"
    with connect(url) as server, server.cursor().copy(export) as copy, Path("copy.csv").open("wb") as file:
        file.writelines(copy)
    return db.read_csv("copy.csv", header=True, dtype=types, quotechar='"', escapechar='"', allow_quoted_nulls=False)


def fingerprint(rows: Any, types: Types) -> tuple[Any, ...]:
    values = ", ".join(f'CAST("{name}" AS {kind})' for name, kind in types.items())
    return rows.columns, *rows.aggregate(f"count(*), sum(hash({values}))").fetchall()[0]


if __name__ == "__main__":
    _, warehouse, kind, place = sys.argv
    with connect(warehouse) as db, tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        db.execute("SET enable_progress_bar = false")
        history = db.sql(f"FROM history.{TABLE}")
        types = dict(zip(history.columns, map(str, history.types), strict=True))
        print(*fingerprint(history, types))
        print(*fingerprint({"Delta": delta, "Iceberg": iceberg, "dlt": postgres}[kind](db, place, types), types))
