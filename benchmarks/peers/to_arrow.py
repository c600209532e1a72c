"""to_arrow.py CSV FILE writes a snapshot's typed rows as an uncompressed Arrow file."""

import sys

import pyarrow as pa
from job import connect, read_csv_sql

ROWS_IN_A_BATCH = 1 << 17

if __name__ == "__main__":
    _, csv, file = sys.argv
    with connect("duckdb::memory:") as db:
        batches = db.sql(f"FROM {read_csv_sql(csv)}").to_arrow_reader(ROWS_IN_A_BATCH)
        with pa.ipc.new_file(file, batches.schema) as writer:
            for batch in batches:
                writer.write_batch(batch)
