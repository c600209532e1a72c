"""`import`, on tables that dbt and dlt made from the series in exports/series.json."""

import json
from pathlib import Path

import pytest
from click.testing import CliRunner

import tallybook
from tallybook.cli import main
from tallybook.errors import UsageError
from tallybook.project import Project
from tallybook.service.verify import verify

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
    assert [(result.error, result.disagreements) for result in verify(Project(site.root))] == [(None, [])]


@pytest.mark.parametrize("export", sorted(path.name for path in EXPORTS.glob("d*")))
def test_every_date_has_the_rows_that_the_tool_was_given(embedded, export):
    project = open_project(embedded)
    result = project.import_table("t", EXPORTS / export)
    assert (result.errors, result.notes) == ([], [])
    assert result.deliveries[["inserted", "updated", "deleted"]].values.tolist() == [[6, 4, 3]]
    assert {day: shown(project, day) for day in SERIES} == SERIES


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


def test_an_import_survives_a_rebuild_and_a_config_change(site):
    project = open_project(site)
    assert project.import_table("t", DBT).ok
    assert project.import_table("t", DBT).notes == [f"t: {DBT.name} is imported already."]
    assert project.rebuild("t").ok
    site.config(columns=COLUMNS | {"city": {"type": "text", "case": "upper"}})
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
