"""overwrite.py Delta|Iceberg ROWS FOLDER replaces a table's rows with those of an Arrow file, by the library alone.

The file is mapped into memory, so the library has its input without parsing or copying.
"""

import sys
from pathlib import Path

import pyarrow as pa


def delta(rows: pa.Table, folder: Path) -> None:
    from deltalake import write_deltalake

    write_deltalake(folder, rows, mode="overwrite")


def iceberg(rows: pa.Table, folder: Path) -> None:
    from pyiceberg.catalog.sql import SqlCatalog

    is_first = not folder.exists()
    folder.mkdir(exist_ok=True)
    catalog = SqlCatalog("default", uri=f"sqlite:///{folder}/catalog.db", warehouse=f"file://{folder}")
    if is_first:
        catalog.create_namespace("live")
        catalog.create_table("live.customers", rows.schema).append(rows)
    else:
        catalog.load_table("live.customers").overwrite(rows)


if __name__ == "__main__":
    _, kind, file, folder = sys.argv
    {"Delta": delta, "Iceberg": iceberg}[kind](pa.ipc.open_file(pa.memory_map(file)).read_all(), Path(folder))
