"""The engine: an in-memory DuckDB in which rows are typed and compared. It spills to a scratch folder if it must."""

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

import duckdb

from tallybook.core import sql
from tallybook.errors import ConfigError, UnavailableError

if TYPE_CHECKING:
    import pyarrow as pa

MAX_THREADS = 8
MEGABYTES_PER_THREAD = 350
MAX_TOP_N_COLUMNS = 250
# Small row groups bound the memory of wide tables. Large dictionaries cost a third of the time to write.
# In GeoParquet 1, a column of shapes with measures would be read back as plain bytes.
PARQUET_OPTIONS = (
    "FORMAT parquet, ROW_GROUP_SIZE_BYTES '48MB', DICTIONARY_SIZE_LIMIT 1000, WRITE_BLOOM_FILTER false, "
    "GEOPARQUET_VERSION 'V2'"
)


class Engine:
    def __init__(self, scratch: Path, *, keep_order: bool = False) -> None:
        threads = min(os.cpu_count() or 1, MAX_THREADS)
        memory = os.environ.get("TALLYBOOK_MEMORY") or f"{max(threads, 2) * MEGABYTES_PER_THREAD}MB"
        self.scratch = scratch
        self.schemas: set[str] = set()
        self._numbers = count(1)
        self._functions: set[str] = set()
        self._disabled: list[str] = []  # the optimizers that stay off
        try:
            self.db = duckdb.connect(
                config={
                    "threads": threads,
                    "memory_limit": memory,
                    "temp_directory": str(scratch / "spill"),
                    "preserve_insertion_order": keep_order,
                    "autoinstall_known_extensions": False,
                    "python_enable_replacements": False,
                }
            )
        except duckdb.ParserException:
            raise ConfigError(f"TALLYBOOK_MEMORY is '{memory}'. Give a size such as 2GB.") from None
        self.db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")

    def close(self) -> None:
        self.db.close()

    def execute(self, statement: str) -> duckdb.DuckDBPyConnection:
        try:
            return self.db.execute(statement)
        except duckdb.OutOfMemoryException as error:
            raise UnavailableError(
                "The engine ran out of memory or of disk to spill to. Free some disk, or set "
                "TALLYBOOK_MEMORY to more (such as 4GB), and run again."
            ) from error
        except (duckdb.IOException, duckdb.TransactionException, duckdb.FatalException) as error:
            raise UnavailableError(f"{error}. Nothing is lost: mend that, and run again.") from error
        except RuntimeError as error:
            if str(error) == "Query interrupted":  # how Ctrl-C comes out of DuckDB
                raise KeyboardInterrupt from None
            raise

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        return self.execute(query).fetchall()

    def row(self, query: str) -> tuple[Any, ...]:
        [row] = self.rows(query)
        return row

    def types(self, query: str) -> dict[str, str]:
        return {name: kind for name, kind, *_ in self.rows(f"DESCRIBE {query}")}

    def count(self, relation: str) -> int:
        return int(self.row(f"SELECT count(*) FROM {relation}")[0])

    def table(self, query: str) -> str:
        """Store a query's result in a new temporary table, and return the table's name."""
        table = f"_tb_{next(self._numbers)}"
        self.execute(f"CREATE TEMP TABLE {table} AS {query}")
        return table

    def view(self, schema: str, name: str, query: str) -> None:
        self.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}; CREATE VIEW {sql.name(schema, name)} AS {query}")
        self.schemas.add(schema)

    def define(self, name: str, function: Callable[..., "pa.Array"], parameters: list[str], result: str) -> None:
        """Register a function over Arrow arrays for use in SQL, once. The function must handle NULLs itself."""
        if name not in self._functions:
            options: dict[str, Any] = {"type": "arrow", "null_handling": "special"}
            self.db.create_function(name, function, [*map(duckdb.dtype, parameters)], duckdb.dtype(result), **options)
            self._functions.add(name)

    def file(self, suffix: str) -> Path:
        """Return an unused path in the scratch folder."""
        return self.scratch / f"{next(self._numbers)}{suffix}"

    def write(self, query: str) -> tuple[Path, int]:
        """Write a query's result to a Parquet file in the scratch folder; return it and its row count."""
        path = self.file(".parquet")
        [written] = self.row(f"COPY ({query}) TO {sql.literal(str(path))} ({PARQUET_OPTIONS})")
        return path, written

    def write_files(self, query: str, size: int) -> list[Path]:
        """Write a query's result to Parquet files of about so many bytes, in the scratch folder. None is empty."""
        options = f"{PARQUET_OPTIONS}, FILE_SIZE_BYTES {size}, RETURN_STATS"
        written = self.rows(f"COPY ({query}) TO {sql.literal(str(self.file('')))} ({options})")
        return [Path(path) for path, rows, *_ in written if rows]

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Drop the tables that `table` creates inside this block when the block ends."""
        first = next(self._numbers)
        try:
            yield
        finally:
            made = range(first + 1, next(self._numbers))
            self.execute("".join(f"DROP TABLE IF EXISTS _tb_{number};" for number in made))

    @contextmanager
    def joining_as_written(self) -> Iterator[None]:
        """Within this block, build each join's hash table from its right side, as the query is written.

        DuckDB does not know a stream's size, and might otherwise choose to hold the whole stream in memory.
        """
        self._disable([*self._disabled, "join_order", "build_side_probe_side"])
        try:
            yield
        finally:
            self._disable(self._disabled)

    def expect_columns(self, columns: int) -> None:
        """Turn off DuckDB's top-N operator if a table is very wide, so that ORDER BY with LIMIT uses a plain sort.

        That operator reserves about 1 MB for each column and cannot spill, so it would run out of memory on three wide
        rows.
        """
        if columns > MAX_TOP_N_COLUMNS and not self._disabled:
            self._disabled = ["top_n"]
            self._disable(self._disabled)

    def _disable(self, optimizers: list[str]) -> None:
        self.execute(f"SET disabled_optimizers = {sql.literal(','.join(optimizers))}")

    @contextmanager
    def stream(self, schema: "pa.Schema", batches: Iterable["pa.RecordBatch"]) -> Iterator[str]:
        """Yield the name of a view over Arrow batches. The view can be read only once."""
        view, stream = f"_tb_stream_{next(self._numbers)}", _Stream(schema, batches)
        self.db.register(view, stream)
        try:
            yield view
        except duckdb.Error:
            if stream.error:
                raise stream.error from None
            raise
        finally:
            self.db.unregister(view)


class _Stream:
    """Exposes batches as an Arrow C stream. That protocol reduces an error to text, so the original is kept here."""

    def __init__(self, schema: "pa.Schema", batches: Iterable["pa.RecordBatch"]) -> None:
        self._schema, self._batches = schema, batches
        self.error: BaseException | None = None

    def _watched(self) -> Iterator["pa.RecordBatch"]:
        try:
            yield from self._batches
        except (Exception, KeyboardInterrupt) as error:
            self.error = error
            raise

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(self._schema, self._watched()).__arrow_c_stream__()
