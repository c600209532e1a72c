"""Opens connections to Postgres for the warehouse and the ledger, and rewords its errors for the user."""

import hashlib
import re
from contextlib import closing
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict

from tallybook.core import sql
from tallybook.errors import ConfigError, LockTimeoutError, StoreError, TallybookError, UnavailableError

# Without the timeout and the keepalives, a server that vanishes leaves a load waiting for hours.
DEFAULTS = {
    "application_name": "tallybook",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
    "client_encoding": "utf8",
}
# Turns off the server's time limits, since a load has long statements and idles while the engine works. A limit that
# the user set in the URL's `options` is kept.
LIFT_TIME_LIMITS = """
    SELECT set_config(name, '0', false) FROM pg_settings WHERE source <> 'client' AND name IN
    ('statement_timeout', 'transaction_timeout', 'idle_in_transaction_session_timeout', 'idle_session_timeout')
"""

_keeps_sessions: set[str] = set()  # the URLs that are known not to lead through a transaction pool


def parameters(url: str, what: str) -> dict[str, Any]:
    """Return libpq's parameters for a URL. The password is parsed here, since libpq's errors could quote it."""
    address = url.partition("://")[2]
    login = re.fullmatch(r"([^:/?]*):(.*)@([^@]*)", address, re.DOTALL)
    if login and re.match(r"\d*/[^@]*\?", login[2]):  # host:port/database?user=a@b has no login
        login = None
    try:
        stated = conninfo_to_dict(f"postgresql://{login[3] if login else address}")
    except psycopg.Error:
        stated = None
    if stated is None or _has_stray_login(stated):
        raise ConfigError(f"The {what}'s URL is not valid. Write postgresql://USER:PASSWORD@HOST/DATABASE.")
    return DEFAULTS | stated | ({"user": unquote(login[1]), "password": unquote(login[2])} if login else {})


def _has_stray_login(stated: dict[str, Any]) -> bool:
    """Return whether a malformed URL may have put the password in a parameter that connection errors would quote."""
    quoted = " ".join(str(value) for name, value in stated.items() if "password" not in name)
    has_numeric_port = re.fullmatch(r"[\d,]*", str(stated.get("port", "")))
    return not has_numeric_port or bool(re.search(r"(password|pwd)\s*=", quoted, re.IGNORECASE))


def connect(url: str, what: str, wait: float) -> psycopg.Connection[tuple[Any, ...]]:
    """Open a connection that formats values the same way, however the server is configured."""
    connection = _open(url, what)
    if url not in _keeps_sessions and _shares_sessions(connection, url, what):
        connection.close()
        raise UnavailableError(
            f"The {what} is behind a connection pool in transaction or statement mode, which cannot keep a lock. "
            "Connect to Postgres directly, or set the pool to session mode (in PgBouncer, pool_mode = session).",
            permanent=True,
        )
    _keeps_sessions.add(url)
    connection.execute(f"""
        SET TimeZone = 'UTC'; SET DateStyle = 'ISO'; SET extra_float_digits = 1;
        SET tcp_keepalives_idle = 30; SET tcp_keepalives_interval = 10; SET tcp_keepalives_count = 3;
        SET standard_conforming_strings = on; SET lock_timeout = {max(round(wait * 1000), 1)};
        {LIFT_TIME_LIMITS}
    """)
    return connection


def _open(url: str, what: str) -> psycopg.Connection[tuple[Any, ...]]:
    return psycopg.connect(**parameters(url, what), autocommit=True, prepare_threshold=None)


def _shares_sessions(connection: psycopg.Connection[Any], url: str, what: str) -> bool:
    """Return whether a pool moves a connection between server processes, or gives one process to two connections."""

    def processes(client: psycopg.Connection[Any]) -> set[int]:
        return {pid for _ in range(2) for (pid,) in client.execute("SELECT pg_backend_pid()")}

    ours = processes(connection)
    if ours == {connection.info.backend_pid}:  # no pool: a pool would announce a made-up process id
        return False
    with closing(_open(url, what)) as other:
        theirs = processes(other)
        ours |= processes(connection)
    return len(ours) > 1 or len(theirs) > 1 or ours == theirs


def lock_number(*names: str) -> int:
    """Return the number that identifies the advisory lock with these names."""
    return int.from_bytes(hashlib.sha256(" ".join(["tallybook", *names]).encode()).digest()[:8], signed=True)


LOCK_SCHEMAS = f"SELECT pg_advisory_xact_lock({lock_number('schemas')})"


def create_schema(connection: psycopg.Connection[Any], schema: str) -> None:
    """Create a schema if it is missing. IF NOT EXISTS alone needs the CREATE privilege, and fails in a race."""
    if not connection.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [schema]).fetchall():
        connection.execute(f"{LOCK_SCHEMAS}; CREATE SCHEMA IF NOT EXISTS {sql.name(schema)}")


def explain(error: psycopg.Error, what: str) -> TallybookError:
    """Translate a Postgres error into Tallybook's. Only its first line is kept, because the details quote rows."""
    message = error.diag.message_primary or " ".join(str(error).split())
    if isinstance(error, psycopg.errors.InsufficientPrivilege):
        return StoreError(f"The {what}'s role lacks a right: {message}.")
    if isinstance(error, psycopg.DataError | psycopg.IntegrityError):
        return StoreError(f"The {what} refused a row ({type(error).__name__}). Has one of its tables been altered?")
    if isinstance(error, psycopg.errors.ProgramLimitExceeded):  # psycopg counts it as an outage, but no retry helps
        return StoreError(
            f"The {what} is Postgres, and the table is past one of its limits: {message}. "
            "Leave out columns, or divide them among several tables."
        )
    if isinstance(error, psycopg.errors.LockNotAvailable):
        return LockTimeoutError(f"The {what} cannot be used now: {message}", permanent=True)
    if isinstance(error, psycopg.OperationalError | psycopg.InterfaceError):
        # A refused connection has no SQLSTATE, only words. Those in quotes are names and paths, which may say anything.
        words = re.sub(r'"[^"]*"', "", message)
        is_refused = re.search("authentication failed|no password|pg_hba|does not exist|permission denied", words)
        permanent = bool(is_refused) or isinstance(error, psycopg.errors.DiskFull)
        return UnavailableError(f"The {what} cannot be used now: {message}", permanent=permanent)
    return StoreError(f"The {what} is not as Tallybook left it: {message}.")
