"""What downstream tools rely on: `NAME_as_of`, the change feed, comments and dbt's sources file."""

from collections import Counter
from contextlib import contextmanager

import duckdb
import psycopg
import pytest
import yaml

from support import bigquery

pytestmark = pytest.mark.skipif(bool(bigquery.TARGET), reason="It connects to DuckDB and Postgres directly.")
ROW = "id, v, change_indicator, CAST(valid_from AS TEXT), delivery_sqn"


@contextmanager
def session(site):
    url = site.stores.settings.get("warehouse", "")
    is_postgres = url.startswith("postgres")
    file = site.root / "data/warehouse.duckdb"
    with psycopg.connect(url, autocommit=True) if is_postgres else duckdb.connect(file) as connection:
        yield connection


def ask(site, *statements):
    with session(site) as connection:
        cursor = [connection.execute(statement) for statement in statements][-1]
        return cursor.fetchall() if cursor.description else []


class Follower:
    """Keeps a copy of the history by reading only what is new in the feed."""

    def __init__(self, site):
        self.site, self.rows, self.seen = site, Counter(), 0

    def follow(self, name="t"):
        """Return whether it had to reload."""
        feed = f"SELECT change_sqn, change_type, {ROW} FROM history.{name}_changes WHERE change_sqn > {self.seen}"
        changes = ask(self.site, feed)
        if reloads := any(change[1] == "reload" for change in changes):
            self.rows.clear()
        for number, kind, *row in changes:
            self.rows[tuple(row)] += {"added": 1, "removed": -1, "reload": 0}[kind]
            self.seen = max(self.seen, number)
        assert self.rows == Counter(ask(self.site, f"SELECT {ROW} FROM history.{name}"))
        return reloads


def test_as_of_is_the_same_in_every_time_zone(site):
    site.day(1, "id,v\n1,a\n")
    site.day(2, "id,v\n1,b\n")
    site.run()
    expected = {
        "DATE '2024-01-01'": "a",
        "DATE '2024-01-02'": "b",
        "'2024-01-01'": "a",
        "'2024-01-02'": "b",
        "'2024-01-01 23:30'": "a",
        "'2024-01-02T00:30:00+01:00'": "a",
        "TIMESTAMP '2024-01-01 23:59:59'": "a",
        "TIMESTAMP '2024-01-02 00:00:00'": "b",
        "TIMESTAMPTZ '2024-01-01 23:59:59Z'": "a",
        "TIMESTAMPTZ '2024-01-02 00:00:00Z'": "b",
    }
    with session(site) as connection:
        for zone in "Europe/Berlin", "America/Los_Angeles":
            connection.execute(f"SET TimeZone = '{zone}'")
            found = {at: connection.execute(f"SELECT * FROM history.t_as_of({at})").fetchall() for at in expected}
            assert found == {at: [(1, v)] for at, v in expected.items()}


@pytest.mark.slow
@pytest.mark.parametrize("entries", [{}, {"scope": ["id"]}], ids=["plain", "scoped"])
def test_the_feed_can_be_followed(site, entries):
    site.config(**entries)
    follower = Follower(site)
    site.day(1, "id,v\n1,a\n2,a\n")
    site.day(3, "id,v\n1,c\n2,a\n3,c\n")
    site.run()
    assert follower.follow()
    for late_or_corrected in "id,v\n1,c\n2,b\n", "id,v\n1,x\n2,a\n":
        name = site.day(2, late_or_corrected)
        site.run()
        assert not follower.follow()
    site.cli("retract", "t", name)
    assert not follower.follow()
    for command in ("erase", "t", "--key", "1", "--confirm"), ("purge", "t", "t_2024-01-03.csv", "--confirm"):
        site.cli(*command)
        assert follower.follow()
    site.cli("rename", "t", "u")
    assert not follower.follow("u")
    assert ask(site, "SELECT id FROM history.u_as_of('2024-01-01')") == [(2,)]
    site.cli("remove", "u", "--confirm")
    for gone in "t_changes", "u_changes", "t_as_of('2024-01-01')", "u_as_of('2024-01-01')":
        with pytest.raises((duckdb.Error, psycopg.Error), match=gone.partition("(")[0]):
            ask(site, f"SELECT * FROM history.{gone}")


def test_a_source_may_have_the_name_of_a_feed(site):
    site.day(1, "id,v\n1,a\n")
    site.run()
    (site.root / "configs/t_changes.yaml").write_text(yaml.safe_dump(site.source))
    site.run()
    site.cli("rebuild", "t")
    site.cli("remove", "t", "--confirm")
    assert ask(site, "SELECT id, v FROM history.t_changes") == [(1, "a")]


def test_descriptions_become_comments(site):
    def comments():
        if "warehouse" in site.stores.settings:
            return ask(site, "SELECT col_description('history.t'::regclass, n) FROM generate_series(1, 2) AS n")
        return ask(site, "SELECT comment FROM duckdb_columns() WHERE table_name = 't' AND column_index < 3")

    site.day(1, "id,v\n1,a\n")
    site.run()
    follower = Follower(site)
    follower.follow()
    ask(site, "COMMENT ON COLUMN history.t.id IS 'mine'")
    site.config(description="All", columns={"id": "integer", "v": {"type": "text", "description": "It's v"}})
    site.run()
    assert comments() == [("mine",), ("It's v",)]
    assert not follower.follow()
    site.cli("rebuild", "t")
    assert comments() == [("mine",), ("It's v",)]
    assert follower.follow()
    site.config(columns={"id": "integer", "v": "text"})
    site.run()
    assert comments() == [("mine",), (None,)]


@pytest.mark.slow
def test_postgres_keeps_views_and_privileges_when_columns_change(production):
    site, role = production, f"reader_{id(production)}"
    site.day(1, "id,v,change_type\n1,7,x\n")
    site.run()
    ask(
        site,
        "CREATE VIEW mine AS SELECT id FROM history.t_as_of(DATE '2024-01-01') JOIN history.t_changes USING (id)",
        f"CREATE ROLE {role}; GRANT USAGE ON SCHEMA history TO {role}; GRANT SELECT ON history.t_changes TO {role}",
    )
    for columns in {"v": "text", "change_type": "text"}, {"v": "integer"}:
        site.config(columns={"id": "integer", **columns})
        site.run()
        assert ask(site, "SELECT * FROM mine") == [(1,)]
    assert ask(site, f"SET ROLE {role}", "SELECT v FROM history.t_changes WHERE change_type = 'added'") == [(7,)]
    with pytest.raises(psycopg.errors.InsufficientPrivilege):
        ask(site, f"SET ROLE {role}", "SELECT * FROM history.t_as_of(now())")
    ask(site, f"GRANT SELECT ON history.t_versions TO {role}")
    assert ask(site, f"SET ROLE {role}", "SELECT * FROM history.t_as_of(now())") == [(1, 7)]


def test_the_sources_file_lists_the_columns_that_the_warehouse_has(embedded):
    embedded.config(columns={"id": "integer", "change_type": "text"})
    [source] = yaml.safe_load(embedded.cli("dbt").stdout)["sources"]
    embedded.day(1, "id,change_type\n1,a\n")
    embedded.run()
    assert [table["name"] for table in source["tables"]] == ["t", "t_current", "t_versions", "t_changes"]
    for table in source["tables"]:
        stored = [column[0] for column in ask(embedded, f"DESCRIBE history.{table['name']}")]
        assert [column["name"] for column in table["columns"]] == stored


@pytest.mark.parametrize("key", [["id"], ["id", "part"]])
def test_the_sources_file_tests_the_key_only_of_an_enabled_source(embedded, key):
    embedded.config(columns={"id": "integer", "part": "integer"}, key=key)
    assert "data_tests" in embedded.cli("dbt").stdout
    embedded.config(enabled=False)
    written = embedded.cli("dbt").stdout
    assert "t_current" in written
    assert "data_tests" not in written
