"""`import`, on tables that dbt and dlt made from the series in exports/series.json."""

import json
from datetime import UTC, datetime
from pathlib import Path

import pytest
from click.testing import CliRunner

import tallybook
from support import marts
from tallybook.errors import UsageError
from tallybook.load.asset_checks import Inspector, checks_of
from tallybook.load.run import open_source
from tallybook.project import Project
from tallybook.service.upkeep.verify import verify
from tallybook.ui.cli import main

EXPORTS = Path(__file__).parent / "exports"
SERIES = json.loads((EXPORTS / "series.json").read_text())
DBT = EXPORTS / "dbt_new_record.csv"
COLUMNS = {"id": "integer", "city": "text"}


def open_project(site, **entries):
    site.config(**{"columns": COLUMNS} | entries)
    return tallybook.open(site.root)


def shown(project, day=None):
    return {str(row["id"]): row["city"] for row in project.show("t", day).to_dict("records")}


def assert_verified(site):
    assert [(result.errors, result.disagreements) for result in verify(Project(site.root))] == [([], [])]


@pytest.mark.parametrize("export", sorted(path.name for path in EXPORTS.glob("d*")))
def test_every_date_has_the_rows_that_the_tool_was_given(embedded, export):
    project = open_project(embedded)
    result = project.import_table("t", EXPORTS / export)
    assert (result.errors, result.notes) == ([], [])
    assert result.deliveries[["inserted", "updated", "deleted"]].values.tolist() == [[6, 4, 3]]
    assert {day: shown(project, day) for day in SERIES} == SERIES


@pytest.mark.parametrize("mode", ["invalidate", "new_record"])
def test_a_row_that_dbt_saw_come_back_follows_its_deleted_version(embedded, mode):
    project = open_project(embedded)
    assert project.import_table("t", EXPORTS / f"returning_{mode}.csv").errors == []
    changes = {}
    for day, change, key, city in embedded.history():
        changes.setdefault(key, []).append((int(day[-2:]), change, city))
    assert changes == {
        1: [(1, "I", "Oslo")],  # it came back twice, as it was
        2: [(1, "I", "Rome"), (4, "U", "Riga")],  # with another value, and the same updated_at
        3: [(1, "I", "Bern"), (3, "U", "Pisa"), (6, "U", "Bern")],  # as its older version
        4: [(1, "I", "Kyiv"), (7, "U", "Lviv"), (10, "D", None)],  # and was then updated and deleted
        5: [(1, "I", "Lima"), (4, "D", None), (5, "I", "Lima")],  # with an updated_at after the delete
        9: [(1, "I", "Graz")],
    }
    assert_verified(embedded)


@pytest.mark.parametrize("start", ["2024-01-01", "2024-01-03"])
def test_a_row_that_came_back_as_a_new_version_needs_dbts_marker(embedded, start):
    project, export = open_project(embedded), embedded.root / "dbt.csv"
    rows = "id,city,dbt_scd_id,dbt_valid_from,dbt_valid_to,dbt_is_deleted\n"
    rows += f"1,Oslo,a,2024-01-02,2024-01-04,False\n1,Riga,b,{start},,False\n"
    export.write_text(rows)
    with pytest.raises(UsageError, match="Rows 2 and 3 are versions of one key that overlap"):
        project.import_table("t", export)
    export.write_text(f"{rows}1,Oslo,c,2024-01-04,{start},True\n")
    assert project.import_table("t", export).errors == []
    assert embedded.history() == [("2024-01-02", "I", 1, "Oslo"), ("2024-01-04", "U", 1, "Riga")]


@pytest.mark.parametrize("is_late", [False, True])
@pytest.mark.parametrize(
    ("entries", "after"),
    [
        ({}, {"1": "Oslo", "2": "Bonn"}),
        ({"load": "delta"}, {"1": "Oslo", "2": "Bonn", "4": "Kyiv"}),
        ({"load": {"snapshot": "*.csv", "delta": "changes_*"}}, {"1": "Oslo", "2": "Bonn"}),
        ({"scope": ["city"]}, {"1": "Oslo", "2": "Bonn", "4": "Kyiv"}),
    ],
)
def test_files_carry_on_from_an_import(embedded, entries, after, is_late):
    project = open_project(embedded, **entries)
    embedded.day(5, "id,city\n1,Oslo\n2,Bonn\n")
    embedded.day(6, "id,city\n1,Oslo\n2,Bonn\n")
    assert not is_late or project.run().ok
    assert project.import_table("t", EXPORTS / "dlt.parquet").errors == []
    assert project.run().ok
    assert (shown(project, "2024-01-03"), shown(project)) == (SERIES["2024-01-03"], after)
    assert project.history("t", 1)["city"].tolist() == ["Oslo", "Riga", "Oslo"]
    assert_verified(embedded)
    assert project.retract("t", "dlt.parquet").ok
    assert (shown(project, "2024-01-03"), shown(project)) == ({}, {"1": "Oslo", "2": "Bonn"})


def test_an_import_survives_a_rebuild_a_config_change_and_lost_stores(site):
    project = open_project(site)
    assert project.import_table("t", DBT).ok
    assert project.import_table("t", DBT).notes == [f"t: {DBT.name} is imported already."]
    assert project.rebuild("t").ok
    site.config(columns=COLUMNS | {"city": {"type": "text", "case": "upper"}})
    assert project.run().ok
    site.stores.drop("warehouse")
    site.stores.drop("ledger")
    assert project.run().ok
    assert shown(project, "2024-01-02") == {"1": "RIGA", "3": "BERN", "4": None}
    assert_verified(site)


def test_a_file_within_the_imported_past_is_never_loaded_beside_it(embedded):
    project = open_project(embedded)
    name = embedded.day(4, "id,city\n1,Bonn\n")
    assert project.run().ok
    assert name in str(project.import_table("t", DBT).errors[0])
    assert project.retract("t", name).ok
    assert "within the past" in str(project.accept("t", name).errors[0])
    assert shown(project) == SERIES["2024-01-04"]


def test_a_second_import_replaces_the_first_once_accepted(embedded, monkeypatch):
    project = open_project(embedded)
    project.import_table("t", DBT)
    (embedded.root / "own.csv").write_text("id,city,a,b\n9,Graz,2023-05-01,\n9,Graz,2023-05-01,\n")
    monkeypatch.chdir(embedded.root)
    assert CliRunner().invoke(main, ["import", "t", "own.csv", "--from", "a", "--to", "b"]).exit_code == 1
    assert project.accept("t", "own.csv").ok
    assert shown(project) == {"9": "Graz"}
    assert_verified(embedded)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("1,a,2024-01-01,2024-01-03\n1,b,2024-01-02,\n", "Rows 2 and 3 are versions of one key that overlap"),
        ("1,a,2024-01-01,\n1,b,2024-01-02,\n", "overlap"),
        ("1,a,2024-01-01,2024-01-03\n1,b,2024-01-01,\n", "overlap"),
        ("1,a,2024-01-01,2024-01-03\n1,b,2024-01-01,2024-01-03\n", "overlap"),
        ("1,a,2024-01-02,2024-01-01\n", "Row 2 ends before it starts"),
        ("1,a,2024-01-01,soon\n", "valid_to .* line 2"),
        (",a,2024-01-01,\n", "id is empty"),
        ("", "no versions"),
    ],
)
def test_a_faulty_export_is_not_stored(embedded, rows, message):
    project = open_project(embedded)
    (export := embedded.root / "sqlmesh.csv").write_text(f"id,city,valid_from,valid_to\n{rows}")
    with pytest.raises(UsageError, match=message):
        project.import_table("t", export)
    assert project.status().empty


def test_an_imports_only_key_can_be_erased(embedded):
    project = open_project(embedded)
    (export := embedded.root / "old.csv").write_text("id,city,valid_from,valid_to\n1,Oslo,2023-01-01,\n")
    project.import_table("t", export)
    embedded.day(5, "id,city\n1,Oslo\n2,Pisa\n")
    embedded.run()
    embedded.cli("erase", "t", "--key", "1", "--confirm")
    assert (embedded.status("old.csv", "status", "erased"), embedded.show()) == (("loaded", 1), [(2, "Pisa")])
    assert_verified(embedded)


def test_a_config_with_no_key_is_refused_while_it_would_take_an_import_out(embedded):
    open_project(embedded).import_table("t", DBT)
    embedded.config(load="append", key=None)
    assert f"{DBT.name}: It is an imported past" in embedded.run(code=1)


def test_marts_and_what_was_known_follow_an_import(embedded):
    project = open_project(embedded)
    embedded.day(5, "id,city\n1,Oslo\n2,Pisa\n")
    marts.mart(embedded, "live", "SELECT DATE '{{ ds }}' AS date, count(*) AS n FROM {{ as_of('t') }}")
    assert project.run().ok
    before = datetime.now(UTC)
    assert project.import_table("t", DBT).ok
    assert marts.rows(embedded, "live") == [(1, 4), (2, 3), (3, 4), (4, 3), (5, 2), (6, 2)]
    assert project.show("t", "2024-01-02", known_at=before).empty
    assert len(project.show("t", "2024-01-02", known_at=datetime.now(UTC))) == 3


def test_an_import_passes_the_checks_on_a_delivery(embedded):
    open_project(embedded).import_table("t", DBT)
    project = Project(embedded.root)
    with open_source(project, source := project.source("t")) as run:
        inspector, delivery = Inspector(project, source, run), run.log.timeline.by_sqn[1]
        assert {check.judge(inspector, delivery, "loaded").outcome for check in checks_of(source)} == {"pass"}


def test_a_rejected_row_keeps_the_last_imported_version(embedded):
    project = open_project(embedded, columns=COLUMNS | {"city": {"type": "text", "pattern": "[A-Za-z]+"}})
    project.import_table("t", DBT)
    embedded.day(5, "id,city\n1,Oslo\n2,???\n")
    embedded.day(6, "id,city\n1,Oslo\n2,Pisa\n")
    assert project.run().deliveries[["updated", "deleted"]].values.tolist() == [[0, 1], [0, 0]]


def test_timed_deltas_carry_on_from_an_import(embedded):
    project = open_project(embedded, load="delta", valid_from="at", columns=COLUMNS | {"at": "date"})
    (export := embedded.root / "old.csv").write_text("id,city,at,until\n1,a,2023-01-01,2023-02-01\n1,b,2023-02-01,\n")
    assert project.import_table("t", export, from_column="at", to_column="until").ok
    embedded.day(5, "id,city,at\n1,b,2023-02-01\n1,c,2024-01-03\n")
    assert project.run().ok
    assert project.history("t")["city"].tolist() == ["a", "b", "c"]
    assert_verified(embedded)


def test_a_region_deletes_only_its_own_imported_rows(embedded):
    columns = {"id": "integer", "region": {"type": "text", "from_name": "^([a-z]+)_"}}
    project = open_project(embedded, load="delta", scope=["region"], change_column="op", columns=columns)
    export = embedded.root / "old.csv"
    export.write_text("id,region,valid_from,valid_to\n1,north,2023-01-01,\n2,south,2023-01-01,\n")
    assert project.import_table("t", export).ok
    embedded.put("north_2024-01-05.csv", "id,op\n1,D\n2,D\n")
    assert project.run().ok
    assert project.show("t")["id"].tolist() == [2]
    assert_verified(embedded)
