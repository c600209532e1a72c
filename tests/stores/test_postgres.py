"""What is particular to Postgres as warehouse and ledger."""

import json
import time
from itertools import count

import psycopg
import pytest

from support.site import ids
from tallybook.project import Project

ROLES = count(1)
COLUMNS = {"id": "integer", "v": "text", "n": "integer"}


@pytest.fixture
def shared(production):
    """A loaded source, with a reader who has grants and views of their own."""
    production.config(columns=COLUMNS)
    production.day(1, "id,v,n,extra\n1,a,5,x\n2,b,6,y\n")
    production.run()
    production.role = role = f"reader{next(ROLES)}"
    production.stores.query(f"""
        CREATE ROLE {role}; GRANT USAGE ON SCHEMA history TO {role};
        GRANT SELECT ON history.t, history.t_current TO {role}; GRANT SELECT (id) ON history.t_versions TO {role};
        CREATE VIEW public.mine AS SELECT id, n FROM history.t_current; ALTER VIEW public.mine OWNER TO {role};
        CREATE MATERIALIZED VIEW public.kept AS SELECT count(*) AS rows FROM public.mine;
        CREATE UNIQUE INDEX ON public.kept (rows); COMMENT ON VIEW public.mine IS 'it''s mine'
    """)
    return production


@pytest.mark.parametrize(
    "change",
    [
        {},
        {"columns": {"extra": "text"} | COLUMNS},
        {"columns": COLUMNS | {"n": "decimal(5,1)"}},
        {"columns": {"id": "integer", "n": "integer"}},
        {"key": ["v"]},
    ],
    ids=["same", "added", "retyped", "dropped", "key"],
)
def test_grants_and_users_views_survive_a_rebuild(shared, change):
    shared.config(**change)
    shared.cli("rebuild", "t")
    with psycopg.connect(shared.stores.url) as db:
        db.execute("REFRESH MATERIALIZED VIEW CONCURRENTLY public.kept")  # needs its index
        assert db.execute("SELECT obj_description('public.mine'::regclass)").fetchall() == [("it's mine",)]
        db.execute(f"SET ROLE {shared.role}")
        assert db.execute("SELECT * FROM public.mine ORDER BY id").fetchall() == [(1, 5), (2, 6)]
        for name in "t", "t_current", "t_versions":
            assert db.execute(f"SELECT count(id) FROM history.{name}").fetchall() == [(2,)]
    assert [list(row) for row in shared.read("show", "t")] == [list(shared.source["columns"])] * 2
    shared.cli("verify")


def test_dropping_a_column_that_a_users_view_needs_changes_nothing_until_the_view_is_gone(shared):
    before = shared.history()
    shared.config(columns={"id": "integer", "v": "text"})
    assert '"public"."mine"' in shared.run(code=1)
    assert shared.history() == before
    shared.stores.query("DROP VIEW public.mine CASCADE")
    shared.run()
    assert shared.show() == [(1, "a"), (2, "b")]


def test_only_changed_rows_are_written(production):
    production.day(1, ids(1, 100))
    production.run()
    before = production.stores.query("SELECT ctid::text, xmin::text FROM history.t")
    production.day(2, ids(2, 101))
    production.run()
    after = production.stores.query("SELECT ctid::text, xmin::text FROM history.t")
    assert set(before) < set(after)
    assert len(after) == 102


@pytest.mark.parametrize("load", ["snapshot", "delta"])
@pytest.mark.parametrize("name", ["t", "t_current", "t_versions"])
def test_a_look_up_by_key_uses_an_index(production, load, name):
    production.config(load=load)
    production.day(1, ids(1, 5000))
    production.run()
    production.stores.query("ANALYZE")
    plan = str(production.stores.query(f"EXPLAIN SELECT * FROM history.{name} WHERE id = 7"))
    assert "Index" in plan
    assert "Seq Scan on t" not in plan


def test_a_source_is_locked_in_the_database_and_freed_with_the_connection(production, postgres):
    production.settings(wait=0.1)
    production.day(1, ids(1, 2))
    with Project(production.root).ledger() as ledger, ledger.lock("t"):
        assert "in use by another process" in production.run(code=1)
        production.stores.query("SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE locktype = 'advisory'")
        production.run()
    assert not (production.root / "data").exists()


@pytest.mark.parametrize(
    "query",
    [
        "DELETE FROM history.t",
        "WITH gone AS (DELETE FROM history.t RETURNING *) SELECT * FROM gone",
        "SELECT 1; COMMIT; DELETE FROM history.t",
        "SELECT 1) TO STDOUT; COMMIT; DELETE FROM history.t; COPY (SELECT 1",
        "ANALYZE DELETE FROM history.t",
    ],
)
def test_sql_is_read_only(production, query):
    production.day(1, ids(1, 2))
    production.run()
    production.cli("sql", query, code=2)
    assert len(production.history()) == 2


def test_sql_keeps_types_and_sees_the_ledger(production):
    production.day(1, ids(1, 2))
    production.run()
    query = (
        "SELECT sum(rows) AS n, 1.50 AS d, '' AS e, NULL AS z, 'null' AS w, '100%' AS p FROM metadata.delivery; -- x"
    )
    assert production.read("sql", query) == [{"n": 2, "d": "1.50", "e": "", "z": None, "w": "null", "p": "100%"}]


@pytest.mark.parametrize("password", ["wrong-s3cret", "s3cret@x/y:z", "s3cret%zz", "1/s3cret"])
def test_a_password_is_in_no_message(production, postgres, password):
    production.settings(warehouse=postgres.url("postgres", password=password), retries={"count": 0})
    for command in ["run"], ["status"], ["show", "t"]:
        output = production.cli(*command, code=1).output
        assert "password authentication failed" in output
        assert "s3cret" not in output


ACCESS = """
    SELECT c.oid::regclass::text, attname, pg_get_userbyid(relowner), reloptions,
           array(SELECT unnest(coalesce(relacl, acldefault('r', relowner)))::text ORDER BY 1), attacl::text,
           obj_description(c.oid, 'pg_class'), col_description(c.oid, attnum)
    FROM pg_class AS c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
    WHERE relnamespace::regnamespace::text IN ('history', 'marts', 'public') AND relkind IN ('r', 'v', 'm')
          AND attname <> 'v'
    ORDER BY 1, 2
"""


@pytest.mark.parametrize(
    "columns",
    [COLUMNS, COLUMNS | {"n": "decimal(5,1)"}, {"id": "integer", "n": "integer"}],
    ids=["same", "retyped", "dropped"],
)
def test_privileges_owners_and_comments_are_exactly_what_they_were(shared, columns):
    (shared.root / "configs/marts").mkdir()
    (shared.root / "configs/marts/m.yaml").write_text(
        "start: 2024-01-01\nend: 2024-01-01\nsql: SELECT DATE '{{ ds }}' AS date, n FROM {{ as_of('t') }}"
    )
    shared.run()
    reader, revoked, second_hand = shared.role, f"{shared.role}_revoked", f"{shared.role}_second_hand"
    shared.stores.query(f"""
        CREATE ROLE {revoked}; CREATE ROLE {second_hand};
        CREATE VIEW public.of_mart WITH (security_barrier) AS SELECT n FROM marts.m;
        GRANT SELECT (n) ON marts.m, public.of_mart TO {reader}; GRANT SELECT (v) ON history.t_versions TO {reader};
        GRANT SELECT ON history.t_current TO {reader} WITH GRANT OPTION;
        SET ROLE {reader}; GRANT SELECT ON history.t_current TO {second_hand}; RESET ROLE;
        REVOKE DELETE ON public.mine FROM {reader};
        ALTER VIEW history.t_versions SET (security_invoker = true);
        COMMENT ON COLUMN history.t.n IS 'a'; COMMENT ON COLUMN history.t_current.n IS 'b';
        COMMENT ON COLUMN history.t_current.v IS 'c'; COMMENT ON COLUMN public.kept.rows IS 'd';
        COMMENT ON COLUMN marts.m.n IS 'e'; COMMENT ON COLUMN public.of_mart.n IS 'f';
        ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {revoked}, PUBLIC
    """)
    shared.run()  # it drops the derived tables, since a view now runs with its reader's privileges
    before = shared.stores.query(ACCESS)
    shared.config(columns=columns)
    shared.cli("rebuild", "t")
    assert shared.stores.query(ACCESS) == before
    assert shared.stores.query("SELECT sum(n), (SELECT rows FROM public.kept) FROM public.of_mart") == [(11, 2)]


@pytest.mark.parametrize(
    "ending", ["", ";;", f";\n{'-' * 60}\n-- that's all", "; /* a; /* b */ */", " -- it's; done"], ids=range(5)
)
def test_sql_may_end_in_semicolons_and_comments(production, ending):
    query = "SELECT 'a;\\' AS \"b;\", $$;$$ AS c, E'\\';' AS d" + ending
    assert production.read("sql", query) == [{"b;": "a;\\", "c": ";", "d": "';"}]


def test_an_upgrade_shows_the_past_only_to_those_who_may_read_the_history(shared):
    reader, revoked = shared.role, f"{shared.role}_revoked"
    shared.stores.query(f"""
        DROP TABLE history._t_revised, history._t_silent, metadata.loaded_span CASCADE;
        CREATE ROLE {revoked}; ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {reader}, {revoked};
        GRANT USAGE ON SCHEMA metadata TO {reader}; GRANT SELECT ON ALL TABLES IN SCHEMA metadata TO {reader}
    """)
    shared.run()
    readable = shared.stores.query(f"""
        SELECT role, name FROM unnest(ARRAY['{reader}', '{revoked}']) AS role,
                               unnest(ARRAY['t_known', '_t_revised', '_t_silent']) AS name
        WHERE has_any_column_privilege(role, 'history.' || name, 'SELECT')
    """)
    assert readable == [(reader, "t_known")]

    [(database,)] = shared.stores.query("SELECT current_database()")
    shared.stores.query(
        f"GRANT {reader} TO CURRENT_USER; ALTER ROLE CURRENT_USER IN DATABASE {database} SET role = {reader}"
    )
    assert shared.read("sql", "SELECT current_user AS role") == [{"role": reader}]
    assert [row["id"] for row in shared.read("show", "t", "--known-at", "2100-01-01")] == [1, 2]


def test_a_small_late_delta_does_not_scan_a_large_history(production):
    columns = {"id": "integer", "at": {"type": "date", "track": False}, "v": "text"}
    production.config(load="delta", valid_from="at", columns=columns)
    production.day(1, "id,at,v\n" + "".join(f"{n},2024-01-01,a\n" for n in range(20_000)))
    production.day(5, "id,at,v\n1,2024-01-05,b\n")
    production.run()
    production.stores.query("ANALYZE")

    def rows_scanned():
        # A connection reports its counts as it closes.
        others = "SELECT FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()"
        while production.stores.query(others):
            time.sleep(0.05)
        return production.stores.query("SELECT seq_tup_read FROM pg_stat_user_tables WHERE relname = 't'")

    before = rows_scanned()
    production.day(3, "id,at,v\n1,2024-01-03,b\n")
    production.run()
    assert rows_scanned() == before
    assert production.stores.query("SELECT id, v FROM history.t_known WHERE known_to IS NOT NULL") == [(1, "b")]


@pytest.mark.parametrize("columns", [["v"], ["n", "v"]])
def test_text_that_copy_would_interpret_is_stored_as_it_is(production, columns):
    texts = ["\\.", "\\N", "a\\", "\\t", "a\tb", "a\nb", "a\r\n\\.\r\nb", '"', "#", "é,", "", None]
    production.config(load="append", key=None, columns=dict.fromkeys(columns, "text"))
    production.put("t_2024-01-01.jsonl", "".join(json.dumps(dict.fromkeys(columns, text)) + "\n" for text in texts))
    production.run()
    assert {v for (v,) in production.stores.query("SELECT v FROM history.t")} >= set(texts) - {""}
    production.cli("verify")


def test_a_row_that_is_too_wide_is_not_reported_as_an_outage(production):
    names = [f"c{n}" for n in range(1030)]  # of 8 bytes each, where a page has 8 kB
    production.config(columns=dict.fromkeys(["id", *names], "integer"))
    production.day(1, f"id,{','.join(names)}\n1{',1' * len(names)}\n")
    assert "past one of its limits: row is too big" in production.run(code=1)
