"""Destinations whose servers cannot run here, on the nearest thing that can."""

import sqlite3
from contextlib import closing
from dataclasses import replace

import pytest
from sqlalchemy import Integer

from support.clickhouse import embedded_clickhouse
from tallybook.adapters.outputs.dlt.destinations import ANY_DATABASE
from tallybook.errors import TallybookError
from tallybook.plugins import InexactError, OutputContext
from tallybook.testing import OutputSuite
from tallybook.testing.outputs import TABLE, versions, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clickhouse():
    with embedded_clickhouse() as query:
        yield query


@pytest.mark.extended
class TestClickHouse(OutputSuite):
    """It has no transactions, and here it loads through a staging folder."""

    test_it_follows_a_history_through_late_retracted_and_erased_rows = None

    @pytest.fixture
    def entries(self, clickhouse, tmp_path):
        clickhouse("DROP DATABASE IF EXISTS vendors SYNC")
        clickhouse("CREATE DATABASE vendors")
        staging = {"bucket_url": str(tmp_path / "bucket")}
        yield {"dlt": "clickhouse", "credentials": "clickhouse://me:made-up@127.0.0.1:9/vendors", "staging": staging}
        assert not list(tmp_path.glob("bucket/**/*.parquet"))

    @pytest.fixture
    def make_foreign_table(self, clickhouse):
        return lambda name: clickhouse(f"CREATE TABLE vendors.history___{name} (id String) ENGINE = Memory")


class TestSqlite(OutputSuite):
    """It stands for SQLAlchemy's other databases. dlt gives each schema a file."""

    test_it_follows_a_history_through_late_retracted_and_erased_rows = None

    @pytest.fixture
    def entries(self):
        return {"dlt": "sqlalchemy", "credentials": "sqlite:///out.db"}

    @pytest.fixture
    def make_foreign_table(self, project):
        def make(name):
            with closing(sqlite3.connect(project / "out__history.db")) as db:
                db.execute(f"CREATE TABLE {name} (id text)")

        return make

    def test_a_whole_table_may_be_empty_or_have_other_columns(self, output):
        with pytest.raises(InexactError, match="the column Unit Price"):
            super().test_a_whole_table_may_be_empty_or_have_other_columns(output)

    def test_an_unknown_database_gets_whole_tables_which_are_read_back(self, plugin, project, monkeypatch):
        unknown = replace(ANY_DATABASE, types={"text": Integer()})
        monkeypatch.setattr("tallybook.adapters.outputs.dlt.drivers.behind", lambda _: unknown)
        monkeypatch.chdir(project)
        with closing(plugin.open(OutputContext(project, project))) as output:
            assert output.replaces is None
            with pytest.raises(TallybookError, match="other values than it was sent in the column v "):
                write(output, versions(("a", "007", None)), "first", None)
            assert not output.find(TABLE).is_intact
