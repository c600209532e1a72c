"""What users have built on a source in Postgres: a role that only reads foresees what the commit then does."""

import shutil
from contextlib import closing, suppress
from functools import partial

import psycopg
import pytest

from tallybook.adapters.warehouse import open_warehouse
from tallybook.adapters.warehouse.postgres import obstacles
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.errors import StoreError

BEFORE = {"id": "integer", "v": "text", "n": "integer"}
DROPPED = {"id": "integer", "n": "integer"}
RENAMED = DROPPED | {"w": "text"}
RETYPED = BEFORE | {"v": "date"}
ADDED = BEFORE | {"w": "text"}
VIEW = "CREATE VIEW mine AS SELECT"
FUNCTION = "CREATE FUNCTION f() RETURNS bigint BEGIN ATOMIC SELECT count({}) FROM history.{}; END"
POLICY = "CREATE POLICY p ON history.t USING (v IS NULL)"

# What a user has made, the new columns, and what the refusal names, if there is one.
CASES = [
    (f"{VIEW} * FROM history.t_current", DROPPED, '"mine"'),
    (f"{VIEW} v FROM history.t_known AS k", RENAMED, '"mine"'),
    (f"{VIEW} lower(v) FROM history.t_changes", RETYPED, '"mine"'),
    (f"{VIEW} v FROM history.t_as_of(now()::date)", DROPPED, '"mine"'),
    (f"{VIEW} a FROM history.t_as_of(now()) AS x (a)", ADDED, '"mine"'),
    (f"{VIEW} v FROM history._t_live", DROPPED, '"mine"'),
    (f'{VIEW} v AS "V" FROM ONLY history.t; CREATE VIEW "O n" AS SELECT lower("V") FROM mine', RETYPED, '"O n"'),
    ("CREATE MATERIALIZED VIEW mine AS SELECT v FROM history.t_versions", DROPPED, '"mine"'),
    (f"{VIEW} * FROM history.t_current", RETYPED, None),
    (f"{VIEW} * FROM history.t_current", ADDED, None),
    (f"{VIEW} n, 'history.t (' AS v FROM history.t_as_of(now()) JOIN history.t_versions USING (n)", DROPPED, None),
    (f"{VIEW} xmin::text AS x FROM history.t", DROPPED, None),
    (FUNCTION.format("id", "t_current"), RETYPED, "function f()"),
    (FUNCTION.format("id", "t_as_of(now())"), ADDED, "function f()"),
    (FUNCTION.format("v", "t"), DROPPED, "function f()"),
    (FUNCTION.format("id", "t"), DROPPED, None),
    (POLICY, RETYPED, "policy p"),
    (POLICY, ADDED, None),
    ("CREATE INDEX i ON history.t (lower(v))", RETYPED, "index history.i"),
    ("CREATE INDEX i ON history.t (lower(v)); ALTER TABLE history.t ADD CHECK (v <> '')", DROPPED, None),
    (
        "CREATE UNIQUE INDEX ON history.t (id); CREATE TABLE o (id bigint REFERENCES history.t (id))",
        BEFORE,
        "o_id_fkey",
    ),
]


def source(columns):
    return Source.of("t", TableSpec.model_validate({"key": ["id"], "columns": columns}))


def refusal(warehouse, prepared, action, columns):
    """Run `prepared` and an action in a transaction that is rolled back. Return the action's error, if any."""
    with suppress(InterruptedError), warehouse.connected(write=True):
        warehouse.execute(prepared)
        try:
            found = action(source(columns))
        except (StoreError, psycopg.Error) as error:
            found = str(error)
        raise InterruptedError
    return found


def test_a_reader_foresees_whether_and_why_the_tables_cannot_be_made_anew(production, monkeypatch):
    production.config(columns=BEFORE)
    production.day(1, "id,v,n\n1,a,5\n")
    production.run()
    production.stores.query("""
        CREATE ROLE foreseer; GRANT USAGE ON SCHEMA history, metadata TO foreseer;
        GRANT SELECT ON ALL TABLES IN SCHEMA metadata TO foreseer
    """)
    as_reader = "SET LOCAL ROLE foreseer; SET TRANSACTION READ ONLY"
    with (
        closing(Engine(production.root)) as engine,
        closing(open_warehouse(production.stores.url, production.root, engine, 5)) as warehouse,
    ):
        commit = partial(warehouse.commit, revision=Revision(based_on=None))
        for made, columns, named in CASES:
            foreseen = refusal(warehouse, f"{made}; {as_reader}", warehouse.require_replaceable, columns)
            assert named in foreseen if named else foreseen is None, (made, foreseen)
            assert refusal(warehouse, made, commit, columns) == foreseen, made
            with monkeypatch.context() as patch:  # nothing is refused that Postgres itself would have allowed
                patch.setattr(obstacles, "require_none", lambda *_: None)
                assert bool(refusal(warehouse, made, commit, columns)) == bool(named), made


@pytest.mark.parametrize("made", ["TABLE history.u", "TABLE history.u_known", "VIEW history.u_current"])
def test_a_new_source_replaces_nothing_of_the_users_own(site, made):
    site.day(1, "id,v\n1,a\n")
    site.run()
    name = made.split()[1]
    site.stores.alter_warehouse(f"CREATE {made} AS SELECT 42 AS mine")
    shutil.copy(site.root / "configs/t.yaml", site.root / "configs/u.yaml")
    for command in "plan", "run":
        assert f"{name}, which Tallybook did not make" in site.cli(command, "u", code=1).output
    assert site.read("sql", f"SELECT * FROM {name}") == [{"mine": 42}]
    site.stores.alter_warehouse(f"DROP {made}")
    site.cli("run", "u")


def test_a_source_whose_metadata_is_lost_replaces_its_own_tables(site):
    site.day(1, "id,v\n1,a\n")
    site.run()
    site.stores.alter_warehouse("DROP TABLE metadata.meaning")
    site.run()
    assert site.show() == [(1, "a")]
