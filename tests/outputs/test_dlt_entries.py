"""A dlt output's entries, its errors before any connection, and its distance from the machine's own dlt."""

import os
import subprocess
import sys
from decimal import Decimal
from unittest.mock import Mock

import pyarrow as pa
import pytest
from pydantic import ValidationError

from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS, SQL_SERVER
from tallybook.adapters.outputs.dlt.entries import DltPlugin
from tallybook.plugins import OutputContext, OutputError


@pytest.mark.parametrize(
    ("credentials", "place"),
    [
        ("${URL}", "postgres ${URL}"),
        ("postgresql://me:secret@db:5432/a?sslpassword=secret", "postgres db:5432/a"),
        ("postgresql://me@corp:s/e?c@ret@db/a", "postgres db/a"),
        ("postgresql://me:${PASSWORD}@/a?host=/run/b", "postgres /a, host /run/b"),
        ({"host": "db", "database": "a", "username": "me", "password": "secret"}, "postgres, host db, database a"),
    ],
)
def test_an_address_has_the_place_and_no_secret(credentials, place):
    assert DltPlugin(dlt="postgres", credentials=credentials, schema="v").address() == f"{place}, schema v"


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"dlt": "filesystem"}, "`delta` or `iceberg`"),
        ({"dlt": "snowflak"}, "Did you mean 'snowflake'"),
        ({"schema": "a b"}, "letters, digits"),
        ({"credentials": "host=db password=secret"}, "should be a URL"),
        ({"dlt": "duckdb", "credentials": ":memory:"}, "path of a DuckDB file"),
        ({"staging": {"bucket_url": "s3://b"}}, "is not for postgres"),
    ],
)
def test_a_mistake_is_named(entries, says):
    with pytest.raises(ValidationError, match=says):
        DltPlugin(**{"dlt": "postgres", "credentials": "${URL}"} | entries)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"dlt": "mysql", "credentials": "mysql+mysqldb://me:secret@127.0.0.1:9"}, "pip install 'dlt[sqlalchemy]'"),
        ({"credentials": "postgresql://me:a@secret@127.0.0.1:9/a"}, "stray @"),
        ({"credentials": "postgresql://me:secret/a"}, "cannot use the `credentials`"),
        ({"credentials": {"host": "127.0.0.1", "port": 9, "password": "secret"}}, "lack database, username"),
        ({"options": {"create_index": True}}, "Did you mean 'create_indexes'"),
    ],
)
def test_entries_that_dlt_cannot_use_are_a_permanent_error(entries, says, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "MySQLdb", None)
    plugin = DltPlugin(**{"dlt": "postgres", "credentials": "postgresql://me:secret@127.0.0.1:9/a"} | entries)
    with pytest.raises(OutputError) as raised:
        plugin.open(OutputContext(tmp_path, tmp_path)).find("t")
    assert says in str(raised.value)
    assert "secret" not in str(raised.value)
    assert raised.value.permanent


@pytest.mark.slow
def test_literals_are_ones_that_sql_server_reads_exactly(tmp_path):
    import dlt

    from tallybook.adapters.outputs.dlt.connection import _exact_capabilities
    from tallybook.adapters.outputs.dlt.isolation import isolated

    with isolated(tmp_path):
        literal = _exact_capabilities(SQL_SERVER, dlt.destinations.mssql().capabilities())["escape_literal"]
    values = [0.1, Decimal("1E-12"), "é'", "a\n" * 2000]
    expected = [
        "CAST('0.1' AS double precision)",
        "0.000000000001",
        "N'é'''",
        "CAST(N'' AS nvarchar(max)) + N'a' + CHAR(10) + ",
    ]
    assert [literal(value)[:47] for value in values] == expected


@pytest.mark.slow
@pytest.mark.parametrize(("number", "digits"), [(5, 10), (10**38 - 1, 38)])
def test_a_whole_decimal_may_come_back_as_an_integer_as_from_snowflake(number, digits):
    from tallybook.adapters.outputs.dlt.reading import _array

    assert _array([number, None], pa.decimal128(digits, 0)).to_pylist() == [Decimal(number), None]


@pytest.mark.slow
@pytest.mark.parametrize(("added", "is_taken"), [("instant", True), ("timestamp", False)])
def test_a_databricks_table_is_made_anew_for_a_timestamp_without_a_zone(added, is_taken):
    from tallybook.adapters.outputs.dlt.positions import State, can_take

    db = Mock(kind=DESTINATIONS["databricks"], columns=lambda _: {"id": 1})
    db.sql.escape_column_name = lambda name, quote: name
    assert can_take(db, "t", State("", {"id": "text"}, {"id": 1}, 0), {"id": "text", "at": added}) == is_taken


BESIDE_A_USERS_DLT = """
from contextlib import suppress
from pathlib import Path
import dlt
from dlt.common import logger
from dlt.common.runtime import init, telemetry
from dlt.pipeline import track

started, tracked = [], []  # nothing can be sent, whatever this finds
init.start_telemetry = telemetry.start_telemetry = started.append
track.dlthub_telemetry_track = lambda *event: tracked.append(event)

from tallybook.adapters.outputs.dlt import output as module
from tallybook.adapters.outputs.dlt.entries import DltPlugin
from tallybook.plugins import OutputContext
from tallybook.testing.outputs import TABLE, records_in, records_of, versions, write

here, rows = Path.cwd(), versions(("a", "1", None))
output = DltPlugin(dlt="duckdb", credentials="out.duckdb").open(OutputContext(here, here / "scratch"))
write(output, rows, "first", None)
assert records_in(output, rows) == records_of(rows)
assert (started, logger.LOGGER) == ([], None)
assert {path.name for path in here.rglob("*")} == {".dlt", "config.toml", "scratch", "home", "out.duckdb"}

theirs = dlt.pipeline("theirs")
assert started[0].dlthub_telemetry
module.ALL_ROWS = "CAST(v || 'Zebedee' AS integer) = 1"
with suppress(Exception):
    write(output, rows, "second", "first")
assert (output.find(TABLE).is_intact, tracked) == (False, [])
assert dlt.config["theirs"] == "kept" and dlt.current.pipeline() is theirs
theirs.extract([1], table_name="numbers")
logger.warning("their own log")
assert tracked
"""


@pytest.mark.slow
def test_it_sends_no_telemetry_logs_no_value_and_shares_no_settings(tmp_path):
    for folder in ".dlt", "scratch", "home":
        (tmp_path / folder).mkdir()
    (tmp_path / ".dlt/config.toml").write_text('theirs = "kept"\n[schema]\nnaming = "sql_ci_v1"')
    stray = {
        "RUNTIME__DLTHUB_TELEMETRY": "true",
        "DESTINATION__DUCKDB__CREDENTIALS": "elsewhere.duckdb",
        "NORMALIZE__PARQUET_NORMALIZER__ADD_DLT_ID": "true",
        **dict.fromkeys(("HOME", "DLT_DATA_DIR", "DLT_LOCAL_DIR"), str(tmp_path / "home")),
    }
    command = [sys.executable, "-c", BESIDE_A_USERS_DLT]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | stray, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "their own log" in done.stderr
    assert "Zebedee" not in done.stderr + done.stdout
