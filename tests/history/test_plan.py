import json

import pytest

import tallybook
from support.marts import mart
from support.site import ids
from tallybook.service.whatif.dry_run import DryRun

TOTAL = "SELECT DATE '{{ ds }}' AS date, sum(v) AS total FROM history.t_current"


def stored(site):
    return {path: path.read_bytes() for path in site.root.rglob("*") if path.is_file()}


def plan(site, *arguments, code=0):
    """Return the plan as JSON, after checking that making it changed no file."""
    before = stored(site)
    found = json.loads(site.cli("plan", *arguments, "--format", "json", code=code).stdout)
    assert stored(site) == before
    return found


def statuses(source):
    return [(d["was"], d["status"], d["newly_rejected"]) for d in source["deliveries"]]


def rows(source):
    diff = source["current"]
    return diff["gained"], diff["lost"], diff["changed"], [tuple(column.values()) for column in diff["columns"]]


def test_a_new_source_is_planned_without_making_any_store(embedded):
    embedded.day(1, ids(1, 3))
    embedded.day(2, ids(1, 4))
    [source] = plan(embedded)["sources"]
    assert (source["is_new"], statuses(source), rows(source)) == (True, [(None, "loaded", 0)] * 2, (4, 0, 0, []))
    assert not (embedded.root / "data").exists()
    embedded.run()
    assert embedded.cli("plan").stdout == "t: no change\nThe run would succeed.\n"
    assert tallybook.open(embedded.root).plan().ok


@pytest.mark.parametrize("last", [2, 8])
def test_new_files_are_judged_as_a_run_would(embedded, last):
    embedded.day(1, ids(1, 3))
    embedded.run()
    for day in range(2, last + 1):
        embedded.day(day, f"id,v\n1,day{day}\n2,v2\n4,v4\n")
    embedded.day(9, "id,other\n1,a\n")
    [source] = plan(embedded, code=1)["sources"]
    assert statuses(source) == [(None, "loaded", 0)] * (last - 1) + [(None, "held", 0)]
    assert rows(source) == (1, 1, 1, [("v", "changed", 1)])
    assert plan(embedded, "--no-fetch")["sources"][0]["current"] is None
    embedded.run(code=1)
    assert statuses(plan(embedded, code=1)["sources"][0]) == [("held", "held", 0)]


def test_a_rebuild_is_counted_by_column(embedded):
    embedded.config(columns={"id": "integer", "v": "text", "n": "integer", "old": "text"})
    embedded.day(1, "id,v,n,old,w\n1,a,1,x,p\n2,B,2,,q\n")
    embedded.run()
    typo = {"type": "text", "from": "ww", "optional": True}
    lower = {"type": "text", "case": "lower"}
    embedded.config(columns={"id": "integer", "v": lower, "n": "decimal(9,2)", "w": "text", "x": typo}, files="gone/*")
    (embedded.root / "gone").mkdir()
    assert "tallybook plan t" in embedded.cli("check").stdout
    [source] = plan(embedded)["sources"]
    assert "columns.v" in source["rebuild"]
    columns = [("w", "added", 2), ("x", "added", 0), ("old", "removed", 1), ("v", "changed", 1), ("n", "retyped", 0)]
    assert rows(source) == (0, 0, 1, columns)
    assert source["warnings"] == ["No file matches gone/*.", "No file has ww, so the column x is always NULL."]


def test_versions_that_a_config_or_a_late_file_changes_are_counted(embedded):
    embedded.config(columns={"id": "integer", "v": "integer"})
    for day in 1, 3, 5:
        embedded.day(day, f"id,v\n1,{day}\n2,{day}\n")
    embedded.run()

    def versions():
        [source] = plan(embedded)["sources"]
        assert rows(source) == (0, 0, 0, [])
        return [source["versions"][count] for count in ("gained", "lost", "changed")]

    embedded.day(2, "id,v\n1,3\n2,1\n")  # the second version of key 1 begins a day earlier, and its first ends then
    assert versions() == [1, 1, 1]
    embedded.run()
    embedded.config(where="v > 4")
    assert versions() == [0, 4, 0]
    assert "t_versions: 0 rows gained, 4 lost, 0 changed" in embedded.cli("plan").stdout


def test_a_doubt_is_foretold(embedded):
    embedded.day(5, ids(1, 5))
    embedded.run()
    embedded.day(1, ids(1, 40))
    [source] = plan(embedded, code=1)["sources"]
    assert [(d["status"], d["is_doubted"]) for d in source["deliveries"]] == [("loaded", False), ("loaded", True)]
    embedded.run(code=1)


@pytest.mark.parametrize("step", ["fetch", "outlook"])
def test_a_run_that_loads_in_the_meantime_is_noticed(embedded, monkeypatch, step):
    embedded.day(1, ids(1, 3))
    embedded.run()
    embedded.day(2, ids(1, 4))
    take_step = getattr(DryRun, step)
    monkeypatch.setattr(DryRun, step, lambda run: embedded.run() and take_step(run))
    [source] = tallybook.open(embedded.root).plan().sources
    assert (source.errors, [delivery.status for delivery in source.deliveries]) == ([], ["loaded"])
    assert "in the meantime" in source.warnings[0]


def test_rows_without_a_key_are_lost_and_gained(embedded):
    embedded.config(load="append", key=None)
    embedded.day(1, "id,v\n1,a\n1,a\n2,B\n")
    embedded.run()
    embedded.day(2, "id,v\n3,c\n")
    assert rows(plan(embedded)["sources"][0]) == (1, 0, 0, [])
    embedded.config(columns={"id": "integer", "v": {"type": "text", "case": "lower"}})
    assert rows(plan(embedded)["sources"][0]) == (2, 1, 0, [])


def test_a_refused_rebuild_shows_no_value_and_no_markup(embedded):
    embedded.put("```@team <b>_2024-01-01.csv", "id,v\n1,1\n2,2\n3,secret\n")
    embedded.run()
    embedded.config(columns={"id": "integer", "v": "integer"})
    [source] = plan(embedded, code=1)["sources"]
    assert (source["is_refused"], statuses(source), rows(source)[1]) == (True, [("loaded", "loaded", 1)], 1)
    markdown = embedded.cli("plan", "--format", "markdown", code=1).stdout
    assert "secret" not in markdown + str(source)
    outside, _, after = markdown.split("````")
    assert "@team" in markdown
    assert "@team" not in outside + after
    embedded.run(code=1)


def test_marts_that_rebuild_or_break(embedded):
    embedded.config(columns={"id": "integer", "v": "integer"})
    embedded.day(1, "id,v\n1,1\n")
    mart(embedded, "total", TOTAL, end="2024-01-01")
    mart(embedded, "keys", TOTAL.replace("sum(v)", "count(id)"), end="2024-01-01")
    embedded.run()

    def effects(code):
        return {found["name"]: found["effect"] for found in plan(embedded, code=code)["marts"]}

    assert effects(0) == {}
    mart(embedded, "keys", TOTAL.replace("sum(v)", "max(id)"), end="2024-01-01")
    assert effects(0) == {"keys": "rebuilds"}
    embedded.config(columns={"id": "integer", "v": "decimal(9,2)"})
    assert effects(0) == {"keys": "rebuilds", "total": "may break"}
    for columns in {"id": "integer", "v": "text"}, {"id": "integer"}:
        embedded.config(columns=columns)
        assert effects(1) == {"keys": "rebuilds", "total": "breaks"}
    embedded.run(code=1)
    assert effects(1) == {"total": "fails"}


def test_a_rule_sees_the_planned_rows_of_the_source_that_it_references(embedded):
    embedded.day(1, ids(1, 1))
    (embedded.root / "configs/orders.yaml").write_text(
        "files: orders_*.csv\nkey: id\ncolumns: {id: integer}\nrules: {known: {column: id, references: t}}"
    )
    embedded.run()
    embedded.day(2, ids(1, 2))
    (embedded.root / "orders_2024-01-03.csv").write_text("id\n2\n")
    assert [statuses(source) for source in plan(embedded)["sources"]] == [[(None, "loaded", 0)]] * 2
    assert statuses(plan(embedded, "orders", code=1)["sources"][0]) == [(None, "held", 0)]


def test_a_broken_config_and_one_that_has_gone(embedded):
    embedded.day(1, ids(1, 1))
    embedded.run()
    embedded.config(key="nothing")
    assert "nothing" in plan(embedded, code=2)["sources"][0]["errors"][0]
    (embedded.root / "configs/t.yaml").unlink()
    assert list(plan(embedded)["without_config"]) == ["t"]


def test_an_environment_is_planned_with_what_is_new_in_its_base(embedded):
    embedded.settings(environments={"dev": {"based_on": "default"}})
    file = embedded.day(1, ids(1, 3))
    embedded.run()
    (embedded.root / "inbox" / file).unlink()
    assert rows(plan(embedded, "--env", "dev")["sources"][0]) == (3, 0, 0, [])
    embedded.cli("run", "--env", "dev")
    embedded.settings()  # as on another machine, from which the environment is out of reach
    embedded.cli("erase", "t", "--key", "2", "--confirm")
    embedded.settings(environments={"dev": {"based_on": "default"}})
    assert rows(plan(embedded, "--env", "dev")["sources"][0]) == (0, 1, 0, [])
    assert plan(embedded)["sources"][0]["current"] is None


@pytest.mark.slow
def test_a_role_that_can_only_read_is_enough(production):
    site, stores = production, production.stores
    key = {"id": "text", "at": "timestamp"}
    site.config(load="delta", key=list(key), columns=key | {"v": "integer"})
    site.day(1, "id,at,v\na,2024-01-01 10:00,1\no'b\\%s,2024-01-01 11:00,2\n")
    mart(site, "total", TOTAL, end="2024-01-01")
    site.run()
    [(database,)] = stores.query("SELECT current_database()")
    stores.query(f"""
        CREATE ROLE "reads_{database}"; GRANT pg_read_all_data TO "reads_{database}";
        REVOKE TEMPORARY ON DATABASE "{database}" FROM PUBLIC; ALTER DATABASE "{database}" SET role = "reads_{database}"
    """)
    assert stores.query("SELECT current_user") == [(f"reads_{database}",)]
    lake = {key: stores.read_lake(key) for key in stores.lake_keys()}
    assert plan(site)["marts"] == []
    site.day(2, "id,at,v\no'b\\%s,2024-01-01 11:00,3\nc,2024-01-01 10:00,3\n")
    assert rows(plan(site)["sources"][0]) == (1, 0, 1, [("v", "changed", 1)])
    site.config(columns=key)
    assert plan(site, code=1)["marts"][0]["effect"] == "breaks"
    assert {key: stores.read_lake(key) for key in stores.lake_keys()} == lake


def test_a_warehouse_that_is_only_behind_is_not_taken_for_one_to_be_made_anew(production):
    production.day(1, ids(1, 3))
    production.run()
    go_back = production.stores.back_up("warehouse")
    production.day(2, ids(1, 4))
    production.run()
    go_back()
    production.stores.query("""
        CREATE UNIQUE INDEX ON history.t (id, valid_from);
        CREATE TABLE public.theirs (
            id BIGINT, valid_from TIMESTAMPTZ, FOREIGN KEY (id, valid_from) REFERENCES history.t (id, valid_from)
        )
    """)
    assert rows(plan(production)["sources"][0]) == (1, 0, 0, [])
    production.run()
