"""The tables behind `_current` and `_versions` always show what the history implies."""

from itertools import count

import psycopg
import pytest

from support import bigquery
from support.derived import assert_views_show_the_history
from support.site import ids
from tallybook.adapters.warehouse.derived import DerivedTables
from tallybook.config.source import Source
from tallybook.project import Project

pytestmark = pytest.mark.skipif(bool(bigquery.TARGET), reason="BigQuery has no derived tables")
ROLES = count(1)
TIMED = {"valid_from": "at", "columns": {"id": "integer", "v": "text", "at": {"type": "date", "track": False}}}


def load_two_days(site):
    site.day(1, "id,v\n1,a\n2,b\n3,c\n")
    site.day(3, "id,v\n1,A\n2,b\n4,d\n")
    site.run()
    return site


def remove_derived_tables(site):
    """Leave the warehouse as a release without derived tables wrote it."""
    with Project(site.root).open_stores() as stores, (warehouse := stores.warehouse).connected(write=True):
        warehouse.derived.remove(Source.of("t", warehouse.stored_spec("t")))


@pytest.fixture
def paths(monkeypatch):
    """Records how the derived tables are brought up to date."""
    taken = []
    for name in "_extend", "_recompute", "rebuild":

        def spy(*arguments, name=name, real=getattr(DerivedTables, name)):  # noqa: B008
            taken.append(name.strip("_"))
            real(*arguments)

        monkeypatch.setattr(DerivedTables, name, spy)
    return taken


@pytest.mark.parametrize(
    ("entries", "files"),
    [
        (
            {},
            [(1, "1,a\n2,b", "rebuild"), (3, "1,A\n3,c", "extend"), (4, "2,b\n3,c", "extend"), (2, "2,x", "recompute")],
        ),
        (
            {"load": "delta"},
            [(1, "1,a", "rebuild"), (5, "1,b", "extend"), (4, "2,c", "extend"), (3, "1,x", "recompute")],
        ),
        (
            {"load": "delta"} | TIMED,
            [
                (1, "1,a,2024-01-01\n1,b,2024-01-02", "rebuild"),
                (2, "1,c,2024-01-04\n1,d,2024-01-06\n2,e,2023-01-01", "extend"),
                (3, "1,x,2024-01-05", "recompute"),
                (4, "1,y,2024-01-06", "recompute"),
            ],
        ),
    ],
    ids=["snapshots", "deltas", "row times"],
)
def test_only_rows_that_come_last_take_the_short_path(site, paths, entries, files):
    site.config(**entries)
    for day, rows, path in files:
        paths.clear()
        site.day(day, f"{','.join(site.source['columns'])}\n{rows}\n")
        site.run()
        assert paths[-1] == path
        assert_views_show_the_history(site)


def test_a_run_with_nothing_new_adds_them_and_keeps_comments_and_views(site):
    remove_derived_tables(load_two_days(site))
    site.stores.alter_warehouse("""
        COMMENT ON VIEW history.t_current IS 'mine'; COMMENT ON COLUMN history.t_versions.v IS 'a value';
        CREATE VIEW history.mine AS SELECT v FROM history.t_versions WHERE NOT is_current
    """)
    assert_views_show_the_history(site, derived=False)
    site.run()
    assert_views_show_the_history(site)
    assert site.read("sql", "SELECT v FROM history.mine ORDER BY v") == [{"v": "a"}, {"v": "c"}]
    with Project(site.root).open_stores() as stores, stores.warehouse.connected():
        assert [*map(stores.warehouse._comments, ["t_current", "t_versions"])] == [{"": "mine"}, {"v": "a value"}]


def test_a_users_table_of_the_same_name_is_left_alone(site):
    remove_derived_tables(load_two_days(site))
    site.stores.alter_warehouse("CREATE TABLE history._t_ended AS SELECT 7 AS id")
    site.day(4, "id,v\n1,B\n")
    for command in ["run"], ["rebuild", "t"]:
        site.cli(*command)
        assert_views_show_the_history(site, derived=False)
    site.cli("remove", "t", "--confirm")
    assert site.read("sql", "SELECT * FROM history._t_ended") == [{"id": 7}]


def test_a_source_may_take_the_name_of_a_derived_table(site):
    load_two_days(site)
    (site.root / "configs/_t_live.yaml").write_text((site.root / "configs/t.yaml").read_text())
    site.run()
    assert_views_show_the_history(site, derived=False)
    assert_views_show_the_history(site, "_t_live")


@pytest.mark.parametrize(
    ("damage", "has_new_file", "command"),
    [
        ("DROP TABLE history._t_live CASCADE", False, ["run"]),
        ("DROP TABLE history._t_ended CASCADE", True, ["run"]),
        ("ALTER TABLE history._t_live DROP v CASCADE", True, ["run"]),
        ("UPDATE history._t_ended SET _tb_valid_to = _tb_valid_from", False, ["rebuild", "t"]),
    ],
)
def test_verify_finds_damage_and_a_command_mends_it(site, damage, has_new_file, command):
    load_two_days(site).stores.alter_warehouse(damage)
    assert "history.t_versions has been altered or dropped" in site.cli("verify", code=1).output
    if has_new_file:
        site.day(4, "id,v\n1,B\n2,b\n")
    site.cli(*command)
    assert_views_show_the_history(site)


def test_they_follow_a_rename_without_being_filled_again_and_go_with_the_source(site, paths):
    load_two_days(site)
    paths.clear()
    for old, new in ("t", "u"), ("u", "U"):
        site.cli("rename", old, new)
        assert_views_show_the_history(site, new)
    assert not paths
    site.cli("remove", "U", "--confirm")
    assert not site.read("sql", "SELECT table_name FROM information_schema.tables WHERE table_schema = 'history'")


def test_a_source_that_loses_its_key_loses_them(site):
    load_two_days(site).config(load="append", key=None)
    site.cli("rebuild", "t", "--confirm")
    assert_views_show_the_history(site)


@pytest.fixture
def reader(production):
    """A role that may read the history and its views."""
    load_two_days(production).stores.query(f"""
        CREATE ROLE {(role := f"derived_reader{next(ROLES)}")}; GRANT USAGE ON SCHEMA history TO {role};
        GRANT SELECT ON history.t, history.t_current, history.t_versions TO {role}
    """)
    return role


def ids_seen_by(role, site, view="t_current"):
    with psycopg.connect(site.stores.url) as db:
        db.execute(f"SET ROLE {role}")
        return [id for (id,) in db.execute(f"SELECT id FROM history.{view} ORDER BY id")]


def test_only_the_owner_may_read_them_and_grants_on_the_views_stay(production, reader):
    remove_derived_tables(production)
    production.stores.query(f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}, PUBLIC")
    production.run()
    assert_views_show_the_history(production)
    assert ids_seen_by(reader, production) == [1, 2, 4]
    for table in "_t_live", "_t_ended":
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            ids_seen_by(reader, production, table)


@pytest.mark.parametrize(
    "setting",
    [
        "ALTER VIEW history.t_current SET (security_invoker = on)",
        "ALTER VIEW history.t_current SET (security_invoker); GRANT SELECT ON ALL TABLES IN SCHEMA history TO {role}",
        "ALTER VIEW history.t_current OWNER TO {role}",
        "ALTER VIEW history.t_current OWNER TO {role}; GRANT SELECT ON ALL TABLES IN SCHEMA history TO {role}",
        """ALTER TABLE history.t FORCE ROW LEVEL SECURITY, OWNER TO {role};
           ALTER VIEW history.t_current OWNER TO {role}; ALTER TABLE history._t_live OWNER TO {role}""",
    ],
    ids=[
        "invoker",
        "invoker who may read all",
        "view of another owner",
        "whose owner may read all",
        "forced on the owner",
    ],
)
def test_row_security_is_never_bypassed(production, reader, setting):
    production.stores.query(f"""
        ALTER TABLE history.t ENABLE ROW LEVEL SECURITY; CREATE POLICY few ON history.t USING (id < 3);
        {setting.format(role=reader)}
    """)
    with pytest.raises(psycopg.Error, match=r"permission denied|tallybook run t"):
        ids_seen_by(reader, production)
    production.run()
    assert production.stores.query("SELECT to_regclass('history._t_live')") == [(None,)]
    assert ids_seen_by(reader, production) == [1, 2]


def test_a_reader_with_an_older_snapshot_never_sees_an_empty_table(production):
    with psycopg.connect(load_two_days(production).stores.url) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute("SELECT 1")
        production.cli("rebuild", "t")
        assert db.execute("SELECT count(*) FROM history.t_current").fetchall() == [(3,)]
        db.rollback()

        remove_derived_tables(production)
        db.execute("SELECT 1")
        production.run()
        with pytest.raises(psycopg.DataError, match="Read it in a new transaction"):
            db.execute("SELECT count(*) FROM history.t_current")


def test_the_live_table_does_not_grow_with_the_versions(production, monkeypatch):
    monkeypatch.setattr("tallybook.adapters.warehouse.postgres.derived_tables.FEW_DEAD_ROWS", 0)
    sizes = []
    for day in range(1, 6):
        production.day(day, ids(1, 2000).replace(",v", f",{day}v").replace(f"id,{day}v", "id,v"))
        production.run()
        sizes += production.stores.query("SELECT pg_relation_size('history._t_live')")[0]
    assert sizes[-1] < 2.5 * sizes[0]


def test_large_revisions_give_the_same_rows(site, monkeypatch):
    monkeypatch.setattr("tallybook.adapters.warehouse.duckdb.MANY_ROWS", 1)
    for module in "derived", "postgres.derived_tables":
        monkeypatch.setattr(f"tallybook.adapters.warehouse.{module}.BULK_ROWS", 20)
    monkeypatch.setattr("tallybook.adapters.warehouse.postgres.adapter.WORTH_SORTING", range(20))
    for day, changed in (1, 0), (2, 5), (4, 40), (3, 30):
        site.day(day, "id,v\n" + "".join(f"{n},{day if n < changed else 0}\n" for n in range(day, 40)))
        site.run()
        assert_views_show_the_history(site)
