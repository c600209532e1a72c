"""Prepares the credentials of the databases whose drivers need settings to be exact, bounded or brief."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import duckdb
import sqlalchemy as sa
from dlt.destinations.impl.duckdb.configuration import DuckDbCredentials
from sqlalchemy.dialects import mysql

from tallybook.adapters.outputs.base import OutputError
from tallybook.adapters.outputs.dlt.destinations import ANY_DATABASE, MYSQL, SQLITE, Destination
from tallybook.core import sql
from tallybook.core.foreign_code import show_error

LOGIN_SECONDS = 10
LOCK_SECONDS = 60  # how long a statement waits for another session's lock, where the default is for ever
CATALOG = sql.name("tallybook output")  # by default a file's catalog has the file's name, which may be the schema's too
MEGABYTES, MEGABYTES_A_COLUMN = 256, 3  # DuckDB spills rows to disk, but not its buffers for each column


def for_duckdb(file: Path, scratch: Path, stack: ExitStack, *, writes: bool, columns: int) -> DuckDbCredentials:
    """A connection that only reads creates no file, changes none, and lets other readers in."""
    settings: dict[str, Any] = {
        "threads": 2,
        "memory_limit": f"{MEGABYTES + MEGABYTES_A_COLUMN * columns}MB",
        "temp_directory": str(scratch / "spill"),
        "preserve_insertion_order": False,
        "autoinstall_known_extensions": False,
    }
    engine = stack.enter_context(duckdb.connect(config=settings))
    try:
        if writes:
            file.parent.mkdir(parents=True, exist_ok=True)
        path = sql.literal(str(file) if writes or file.exists() else ":memory:")
        mode = "READ_ONLY" if file.exists() and not writes else "READ_WRITE"
        engine.execute(f"ATTACH {path} AS {CATALOG} (TYPE duckdb, {mode})")
    except (duckdb.Error, OSError) as error:
        show_error("Opening the DuckDB file", error)
        if "Could not set lock" in str(error) or "file handle conflict" in str(error):
            raise OutputError("Another program has the DuckDB file open. Close it there, and run again.") from None
        raise OutputError(
            "The DuckDB file cannot be opened. Check its path in `credentials`.", permanent=True
        ) from None
    return DuckDbCredentials(engine, local_config={"schema": f"{CATALOG}.main", "enable_progress_bar": False})


def for_postgres(stated: Any) -> dict[str, Any]:
    """dlt asks for a password and a host, which libpq can also take from a socket, a file or the query."""
    if isinstance(stated, str):
        url = sa.make_url(stated)
        stated = {**url.translate_connect_args(), "query": dict(url.query)}
    query = {"client_encoding": "utf8", "keepalives_idle": "30", "connect_timeout": LOGIN_SECONDS}
    query |= stated.get("query", {})
    query["options"] = f"-clock_timeout={LOCK_SECONDS}s {query.get('options', '')}"
    return {"password": "", "host": "", "connect_timeout": query["connect_timeout"], **stated, "query": query}


def url_of(stated: Any) -> sa.URL:
    return sa.make_url(stated) if isinstance(stated, str) else sa.URL.create(**{"drivername": "mysql", **stated})


def behind(url: sa.URL) -> Destination:
    """Return what is known of the database that SQLAlchemy would reach."""
    return {"mysql": MYSQL, "mariadb": MYSQL, "sqlite": SQLITE}.get(url.get_backend_name(), ANY_DATABASE)


def mysql_engine(url: sa.URL) -> sa.Engine:
    url = url.set(drivername=f"mysql+{url.drivername.partition('+')[2] or 'pymysql'}")
    # PyMySQL's connect_timeout does not cover the login, so a server that says nothing would be awaited for ever.
    limits_login = url.get_driver_name() == "pymysql" and "read_timeout" not in url.query
    timeout = {"read_timeout": str(LOGIN_SECONDS)} if limits_login else {}
    engine = sa.create_engine(url.update_query_dict({"charset": "utf8mb4", **timeout}), pool_pre_ping=True)

    @sa.event.listens_for(engine, "connect")
    def prepare(connection: Any, _: Any) -> None:
        """A server's own mode may cut a value short, or read an empty text as NULL. Its engine may not roll back."""
        if limits_login:
            connection._read_timeout = None
        connection.cursor().execute(
            "SET sql_mode = 'STRICT_ALL_TABLES,NO_ENGINE_SUBSTITUTION', default_storage_engine = InnoDB, "
            f"sql_safe_updates = 0, lock_wait_timeout = {LOCK_SECONDS}"
        )

    return engine


def mysql_at(engine: sa.Engine) -> Destination:
    """Ask a server for its limit and its kind. Only these two collations tell 'a' from 'A', 'á' and 'a '."""
    with engine.connect() as connection:
        packet, version = connection.exec_driver_sql("SELECT @@max_allowed_packet, version()").one()
    collation = "utf8mb4_nopad_bin" if "MariaDB" in version else "utf8mb4_0900_bin"
    text = mysql.LONGTEXT(charset="utf8mb4", collation=collation)
    return replace(
        MYSQL,
        limits=replace(MYSQL.limits, value_bytes=packet // 2 - 1024),  # escaping may double a value's length
        types={"text": text, "binary": mysql.LONGBLOB(), "time": mysql.TIME(fsp=6)},
    )
