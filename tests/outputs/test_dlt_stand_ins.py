"""Destinations whose servers cannot run here, on the nearest thing that can."""

import psycopg
import pyarrow as pa
import pytest

from support.clickhouse import embedded_clickhouse
from tallybook.plugins import Change, InexactError
from tallybook.testing import OutputSuite
from tallybook.testing.outputs import TABLE, records_in, records_of, rows_of, versions, write

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def clickhouse():
    with embedded_clickhouse() as query:
        yield query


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

    def test_a_table_is_not_intact_between_two_commits(self, output, monkeypatch):
        from tallybook.adapters.outputs.dlt.databases.clickhouse import ClickHouse

        write(output, versions(), "first", None)
        monkeypatch.setattr(ClickHouse, "replace_rows", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            write(output, versions(), "second", "first")
        assert not output.find(TABLE).is_intact


class TestRedshiftOnPostgres(OutputSuite):
    """Its rows travel as literals. The server is given the types and the function that it lacks."""

    test_it_follows_a_history_through_late_retracted_and_erased_rows = None

    @pytest.fixture
    def entries(self, postgres, monkeypatch):
        from tallybook.adapters.outputs.dlt.databases.postgres import Redshift

        monkeypatch.setattr(Redshift, "types", {"text": "varchar", "binary": "bytea"})
        with psycopg.connect(url := postgres.new_database(), autocommit=True) as db:
            db.execute("CREATE FUNCTION from_hex(text) RETURNS bytea RETURN decode($1, 'hex')")
            db.execute(f"ALTER DATABASE {db.info.dbname} SET standard_conforming_strings = off")
        yield {"dlt": "redshift", "credentials": url}
        postgres.drop_database(url)

    @pytest.fixture
    def make_foreign_table(self, entries):
        def make(name):
            with psycopg.connect(entries["credentials"]) as db:
                db.execute(f"CREATE SCHEMA history; CREATE TABLE history.{name} ()")

        return make

    def test_a_value_that_changes_on_its_way_is_found_before_it_is_applied(self, output, monkeypatch):
        from tallybook.adapters.outputs.dlt.databases.postgres import Redshift

        write(output, old := versions(("a", "é'\\%s;\n", None)), "first", None)
        monkeypatch.setitem(Redshift.types, "float", "real")
        rounded = pa.table({"id": ["a"], "price": [0.1 + 0.2]})
        with pytest.raises(InexactError, match="the column price"):
            output.write(TABLE, Change(rows_of(rounded), None, "second", "first", ("id",), None))
        assert records_in(output, old) == records_of(old)
