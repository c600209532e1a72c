"""Makes dlt's destination from an output's entries, connects to it, and says why if that fails."""

import json
import re
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from decimal import Decimal
from tempfile import TemporaryDirectory
from typing import Any, cast

import dlt
from dlt.common.configuration.exceptions import ConfigFieldMissingException, LookupTraces
from dlt.common.exceptions import MissingDependencyException
from dlt.destinations.exceptions import DatabaseUndefinedRelation

from tallybook.adapters.outputs.base import OutputContext, OutputError
from tallybook.adapters.outputs.dlt import drivers
from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS, MYSQL, SQLITE, Destination, Limits
from tallybook.adapters.outputs.dlt.entries import DltPlugin, filled_in
from tallybook.core.foreign_code import show_error
from tallybook.errors import TallybookError, suggest

PIPELINE = "tallybook"  # and so the name of its schema in dlt's own tables
STAGING_SCHEMA = "%s_tallybook"  # dlt's default may be a schema of the user's, whose tables dlt would empty
LONGEST_PLAIN_TEXT = 2_000
REFUSED_LOGIN = re.compile(
    r"authenticat|password|access denied|permission denied|login failed|unauthori[sz]ed|forbidden|invalid.(grant|token)"
    r"|access token|JWT|pg_hba|not permitted|locked|unknown database|(database|role) .* does not exist",
    re.IGNORECASE,
)


class Connection:
    def __init__(self, entries: DltPlugin, context: OutputContext, *, writes: bool = False, columns: int = 0) -> None:
        """Connect, or raise an OutputError that quotes no credential. `columns` is the width of the rows to come."""
        self.entries, self.context, self.kind = entries, context, DESTINATIONS[entries.dlt]
        self._stack, self._is_configured = ExitStack(), False
        try:
            self._destination = self._configured(self._credentials(writes, columns))
            self.bucket: Any = entries.staging and dlt.destinations.filesystem(**filled_in(entries.staging))
            with self.pipeline() as pipeline:
                self.client = cast(Any, pipeline.destination_client())
            self._is_configured, self.sql = True, self.client.sql_client
            self._stack.enter_context(self.client)
            self.sql.has_dataset()  # some drivers log in only now
        except BaseException as error:
            self.close()
            if isinstance(error, TallybookError) or not isinstance(error, Exception):
                raise
            raise self._explained(error) from None
        longest = min(self.kind.limits.name_bytes, self.client.capabilities.max_column_identifier_length)
        self.limits = replace(self.kind.limits, name_bytes=longest)

    @contextmanager
    def pipeline(self, *, to_bucket: bool = False) -> Iterator[dlt.Pipeline]:
        """Yield a pipeline that knows of no earlier load. Its folder goes with it, and so do the rows of a failure."""
        destination, staging = (self.bucket, None) if to_bucket else (self._destination, self.bucket)
        with TemporaryDirectory(dir=self.context.scratch) as folder:
            yield dlt.pipeline(
                PIPELINE, folder, destination=destination, staging=staging, dataset_name=self.entries.schema_
            )

    def execute(self, statement: str, *values: str) -> Sequence[Sequence[Any]]:
        """Run a statement. Only one that has no name of the user's columns can take values, each as %s."""
        return self.sql.execute_sql(statement, *values) or []

    def table(self, name: str) -> str:
        return str(self.sql.make_qualified_table_name(name))

    def columns(self, table: str) -> dict[str, int]:
        """Return the columns that a table really has, each with a digest of its type. An absent table has none."""
        try:
            [(_, columns)] = self.client.get_storage_tables([table])
        except DatabaseUndefinedRelation:  # BigQuery's catalog lies in the schema, which may be absent
            return {}
        return {name: zlib.crc32(repr(sorted(column.items())).encode()) for name, column in columns.items()}

    def drop_new_schema(self) -> None:
        """In ClickHouse, dlt takes one table for the sign of a schema, and others may have had the prefix before."""
        if self.kind.factory == "clickhouse":
            self.sql.drop_tables(self.client.config.dataset_sentinel_table_name)
        else:
            self.sql.drop_dataset()

    def reconnect(self) -> None:
        """A connection may not outlast a long load, and SQLite's does not see a schema that is newer than itself."""
        with suppress(Exception):
            self.sql.close_connection()
        self.sql.open_connection()

    def close(self) -> None:
        with suppress(Exception):
            self._stack.close()

    def _credentials(self, writes: bool, columns: int) -> Any:
        if self.kind.factory in ("duckdb", "motherduck") and "'" in str(self.context.scratch.resolve()):
            # dlt would put the path of a Parquet file between quotes as it is.
            self.kind = replace(self.kind, file_format="insert_values", limits=Limits(has_nul=False))
        if file := self.entries.local_path(self.context.root):
            return drivers.for_duckdb(file, self.context.scratch, self._stack, writes=writes, columns=columns)
        stated = filled_in(self.entries.credentials)
        if isinstance(stated, str) and re.match(r"(?!sqlite)[\w+]+://", stated):
            url = drivers.url_of(stated)
            if "@" in f"{url.host}{url.database}":  # a driver's error would quote that part of the password
                raise OutputError("Its URL has a stray @. Within a password, write that as %40.", permanent=True)
        if self.kind.factory != "sqlalchemy":
            return drivers.for_postgres(stated) if self.kind.factory == "postgres" else stated
        self.kind = drivers.behind(url := drivers.url_of(stated))
        if self.kind is MYSQL:
            self._stack.callback((engine := drivers.mysql_engine(url)).dispose)
            self._is_configured = True
            self.kind = drivers.mysql_at(engine)
            return engine
        if self.kind is SQLITE:
            url = url.set(database=str(self.context.root / (url.database or "")))
        return url.render_as_string(hide_password=False)

    def _configured(self, credentials: Any) -> Any:
        factory, options = getattr(dlt.destinations, self.kind.factory), filled_in(self.entries.options)
        known = factory.spec.get_resolvable_fields().keys() - {"credentials", *self.kind.settings}
        for option in options.keys() - known:
            raise OutputError(f"`options` cannot have {option}. {suggest(option, sorted(known))}", permanent=True)
        options = {"staging_dataset_name_layout": STAGING_SCHEMA, **options, **self.kind.settings}
        exact = _exact_capabilities(self.kind, factory(credentials=credentials, **options).capabilities())
        return factory(credentials=credentials, **options, **exact)

    def _explained(self, error: Exception) -> OutputError:
        name = self.entries.dlt
        if isinstance(error, ImportError | MissingDependencyException):
            more = " and the database's own driver, such as pymysql" if self.kind.factory == "sqlalchemy" else ""
            more += " and dlt's extra for the staging bucket (s3, gs or az)" if self.entries.staging else ""
            return OutputError(f"{name} needs a driver: pip install 'dlt[{self.kind.factory}]'{more}", permanent=True)
        if isinstance(error, ConfigFieldMissingException):
            return OutputError(f"The entries for {name} lack {', '.join(_missing(error.traces))}.", permanent=True)
        if not self._is_configured:
            if "ODBC driver" in str(error):
                return OutputError(f"{name} needs Microsoft's ODBC Driver 18 for SQL Server.", permanent=True)
            return OutputError(  # dlt's message may quote the credentials
                f"dlt cannot use the `credentials`, `options` or `staging` for {name} ({type(error).__name__}). "
                "Compare them with dlt's page on that destination.",
                permanent=True,
            )
        show_error(f"Connecting to {name}", error)
        if REFUSED_LOGIN.search(str(error)):
            return OutputError(
                f"{name} refused the login, or has no such database. Check `credentials`.", permanent=True
            )
        return OutputError(f"{name} cannot be reached. Check that it is running, and the address in `credentials`.")


def _exact_capabilities(kind: Destination, usual: Any) -> dict[str, Any]:
    """Return the capabilities that give a dlt destination our types, literals that do not round, and transactions."""

    class Types(usual.type_mapper):  # type: ignore[misc]
        def to_destination_type(self, column: Any, table: Any = None) -> Any:
            return kind.types.get(column.get("x-kind")) or super().to_destination_type(column, table)

    def literal(value: Any) -> Any:
        if isinstance(value, float):
            return f"CAST('{json.dumps(value)}' AS double precision)"  # JSON spells NaN and Infinity as SQL does
        if isinstance(value, Decimal):
            return f"{value:f}"
        is_long = isinstance(value, str) and len(value) > LONGEST_PLAIN_TEXT
        return (kind.long_text if is_long else "") + usual.escape_literal(value)

    has_literals = "insert_values" in usual.supported_loader_file_formats
    return {
        "type_mapper": Types,
        "escape_literal": literal if has_literals else usual.escape_literal,
        # For most destinations dlt leaves this unset, and then begins a transaction only for a merge that has DDL.
        "supports_transactions": usual.supports_transactions or usual.supports_ddl_transactions,
    }


def _missing(traces: Mapping[str, Any]) -> list[str]:
    """Name the fields that dlt has not found, also those within `credentials`."""
    fields = []
    for field, tried in traces.items():
        inner = next((trace.traces for trace in tried if isinstance(trace, LookupTraces)), None)
        fields += _missing(inner) if inner else [field]
    return fields
