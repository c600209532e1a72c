"""A dlt output's entries, its errors before any connection, and its distance from the machine's own dlt."""

import os
import subprocess
import sys
from decimal import Decimal

import pytest
from pydantic import ValidationError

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
        ({"dlt": "sqlalchemy", "credentials": "sqlite:///secret.db"}, "only to MySQL and MariaDB"),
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
def test_literals_are_ones_that_sql_server_reads_exactly():
    from tallybook.adapters.outputs.dlt.databases.sql_server import sql_server_literal

    values = [0.1, Decimal("1E-12"), "é'", "a\n" * 2000]
    expected = ["1.0000000000000001e-01", "0.000000000001", "N'é'''", "CAST(N'' AS nvarchar(max)) + N'a' + CHAR(10) + "]
    assert [sql_server_literal(value)[:47] for value in values] == expected


BESIDE_A_USERS_DLT = """
from pathlib import Path
import dlt
from dlt.common import logger
from dlt.common.runtime import init, run_context, telemetry

started = []  # nothing can be sent, whatever this finds
init.start_telemetry = telemetry.start_telemetry = started.append

from concurrent.futures import ThreadPoolExecutor
from tallybook.adapters.outputs.dlt.entries import DltPlugin
from tallybook.adapters.outputs.dlt.isolation import isolated
from tallybook.plugins import OutputContext
from tallybook.testing.outputs import TABLE, versions, write

here = Path.cwd()
output = DltPlugin(dlt="duckdb", credentials="out.duckdb").open(OutputContext(here, here / "scratch"))
write(output, versions(("a", "1", None)), "first", None)
assert output.read(TABLE).read_all().num_rows == 1
assert (started, logger.LOGGER) == ([], None)

with isolated(here / "scratch"), ThreadPoolExecutor() as others:
    assert not run_context.active().runtime_config.dlthub_telemetry
    assert dlt.config.get("theirs") is None
    assert others.submit(dlt.config.get, "theirs").result() == "kept"
assert dlt.config["theirs"] == "kept"
assert started[0].dlthub_telemetry
"""


@pytest.mark.slow
def test_it_starts_no_telemetry_and_shares_no_configuration(tmp_path):
    for folder in ".dlt", "scratch", "home":
        (tmp_path / folder).mkdir()
    (tmp_path / ".dlt/config.toml").write_text('theirs = "kept"\n[schema]\nnaming = "no.such.module"')
    stray = {
        "RUNTIME__DLTHUB_TELEMETRY": "true",
        "DESTINATION__DUCKDB__CREDENTIALS": "elsewhere.duckdb",
        **dict.fromkeys(("HOME", "DLT_DATA_DIR", "DLT_LOCAL_DIR"), str(tmp_path / "home")),
    }
    subprocess.run([sys.executable, "-c", BESIDE_A_USERS_DLT], cwd=tmp_path, env=os.environ | stray, check=True)
    assert {path.name for path in tmp_path.rglob("*")} == {".dlt", "config.toml", "scratch", "home", "out.duckdb"}
