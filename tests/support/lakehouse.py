"""Reads Delta and Iceberg tables with ClickHouse, which shares no code with the libraries that write them."""

import os
from contextlib import chdir
from pathlib import Path

import pyarrow as pa


def clickhouse(kind: str, table: Path | str, query: str = "SELECT * FROM {table}") -> pa.Table:
    """Run a query on a table. `kind` is deltaLake or iceberg, and `table` is its folder or its s3:// URL."""
    import chdb

    if str(table).startswith("s3://"):
        url = f"{os.environ['AWS_ENDPOINT_URL']}/{str(table).removeprefix('s3://')}/"
        login = os.environ["AWS_ACCESS_KEY_ID"], os.environ["AWS_SECRET_ACCESS_KEY"]
        function = f"{kind}S3({', '.join(map(_text, (url, *login)))})"
    else:
        function = f"{kind}Local({_text(f'{table}/')})"
    with chdir(table if isinstance(table, Path) else "."):  # ClickHouse reads local files below its working folder
        return pa.ipc.open_file(chdb.query(query.replace("{table}", function), "Arrow").bytes()).read_all()


def _text(value: str) -> str:
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'"
