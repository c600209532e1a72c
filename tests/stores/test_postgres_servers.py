"""Postgres as administrators set it up: behind a pool, with publications, and with time limits."""

import os
import subprocess
import sys
from contextlib import closing, contextmanager

import psycopg
import pytest

from support.servers import pgbouncer
from support.site import ids
from tallybook.core import postgres_connection
from tallybook.orchestration.serving.storage import storage_url

pytestmark = pytest.mark.slow


@pytest.fixture
def pooled(production, postgres, monkeypatch):
    @contextmanager
    def in_mode(mode):
        with pgbouncer(postgres, mode) as port:
            monkeypatch.setenv("TALLYBOOK_WAREHOUSE", production.stores.url.replace(f":{postgres.port}/", f":{port}/"))
            yield production

    return in_mode


def test_loads_and_dagster_work_through_a_session_pool(pooled):
    with pooled("session") as site:
        site.day(1, ids(1, 2))
        site.run()
        site.cli("doctor")
        with site.spawn("serve", "migrate") as process:
            output = process.communicate()[0]
        assert process.returncode == 0, output
        # Dagster's own processes know only its settings file.
        from_settings = "import dagster as d, sys; d.DagsterInstance.from_config(sys.argv[1])"
        from_settings += ".add_dynamic_partitions('p', ['k'])"
        environment = os.environ | {"DAGSTER_STORAGE_URL": storage_url(os.environ["TALLYBOOK_WAREHOUSE"])}
        subprocess.run([sys.executable, "-c", from_settings, site.root / "data/dagster"], env=environment, check=True)
        assert len(site.history()) == 2
    assert site.stores.query("SELECT partition FROM dagster.dynamic_partitions") == [("k",)]


@pytest.mark.parametrize("mode", ["transaction", "statement"])
def test_a_pool_that_shares_sessions_is_refused(pooled, mode):
    with pooled(mode) as site:
        site.day(1, ids(1, 1))
        assert "pool_mode = session" in site.run(code=1)
        assert "pool_mode = session" in site.cli("doctor", code=1).output


def test_a_late_file_loads_into_published_tables_old_and_new(production):
    site, query = production, production.stores.query
    query("CREATE PUBLICATION everything FOR ALL TABLES")
    site.day(3, ids(1, 2))
    site.run()
    for (table,) in query("SELECT oid::regclass::text FROM pg_class WHERE relreplident = 'f'"):
        query(f"ALTER TABLE {table} REPLICA IDENTITY DEFAULT")  # as 0.1.0 made them
    site.day(1, ids(1, 1))
    site.run()
    assert [row[:3] for row in site.history()] == [("2024-01-01", "I", 1), ("2024-01-03", "I", 2)]


@pytest.mark.parametrize(
    ("message", "is_permanent"),
    [
        ('connection to server on socket "/run/pg_hba/.s.PGSQL.5432" failed: No such file or directory', False),
        ('connection to server at "db", port 5432 failed: FATAL: database "x" does not exist', True),
    ],
)
def test_a_name_in_a_connection_error_does_not_decide_whether_to_try_again(message, is_permanent):
    assert postgres_connection.explain(psycopg.OperationalError(message), "warehouse").permanent == is_permanent


@pytest.mark.parametrize("limit", ["statement_timeout", "idle_in_transaction_session_timeout", "idle_session_timeout"])
def test_the_servers_time_limits_are_lifted_and_the_urls_are_kept(production, limit):
    url = production.stores.url
    production.stores.query(f"ALTER DATABASE {url.rpartition('/')[2]} SET {limit} = '5s'")
    for options, expected in ("", "0"), (f"?options=-c{limit}%3D7s", "7s"):
        with closing(postgres_connection.connect(url + options, "warehouse", wait=1)) as connection:
            assert connection.execute(f"SHOW {limit}").fetchall() == [(expected,)]
