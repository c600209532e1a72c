"""Stands in for ClickHouse's two drivers, and hands their statements to the real engine that chdb embeds."""

import io
import sys
from contextlib import AbstractContextManager, contextmanager
from unittest.mock import MagicMock

import pyarrow as pa

MODULES = (
    "clickhouse_driver",
    *(f"clickhouse_driver.{name}" for name in ("errors", "dbapi", "dbapi.extras")),
    "clickhouse_connect",
    *(f"clickhouse_connect.driver.{name}" for name in ("tools", "summary")),
)


class Cursor(AbstractContextManager):
    def __init__(self, session):
        self._session = session

    def __exit__(self, *_):
        pass

    def set_stream_results(self, *_):
        pass

    def execute(self, query, values=None):
        if values is not None:
            query %= {name: _literal(value) for name, value in values.items()}
        found = self._session.query(query, "ArrowStream").bytes()
        table = pa.ipc.open_stream(io.BytesIO(found)).read_all() if found else pa.table({})
        self.description = [(name,) for name in table.column_names] or None
        self._rows = list(zip(*map(_values_of, table.columns), strict=True))

    def fetchall(self):
        return self.fetchmany(len(self._rows))

    def fetchmany(self, size):
        rows, self._rows = self._rows[:size], self._rows[size:]
        return rows

    def fetchone(self):
        return next(iter(self.fetchmany(1)), None)

    close = None


def _literal(value):
    return "'" + value.replace("\\", "\\\\").replace("'", "\\'") + "'" if isinstance(value, str) else value


def _values_of(column):
    """As from the driver, a String is bytes if it is no UTF-8."""
    try:
        return column.to_pylist()
    except UnicodeDecodeError:
        return column.cast(pa.binary()).to_pylist()


@contextmanager
def embedded_clickhouse():
    """Yield a function that runs a statement. Use it once in a process, since dlt keeps the modules that it imports."""
    from chdb.session import Session

    def insert_file(_client, table, file, fmt, database, **_):
        session.query(f"INSERT INTO `{database}`.`{table}` FROM INFILE '{file}' FORMAT {fmt}")

    def query(statement):
        (cursor := Cursor(session)).execute(statement)
        return cursor.fetchall()

    driver = MagicMock(insert_file=insert_file)
    driver.dbapi.Error = driver.dbapi.errors.OperationalError = RuntimeError
    driver.connect.return_value.cursor = lambda: Cursor(session)
    sys.modules.update(dict.fromkeys(MODULES, driver))
    with Session() as session:
        yield query
    for name in MODULES:
        del sys.modules[name]
