"""The example project, and `tallybook init`."""

import pytest

from support.example import REPOSITORY, contents, rows, tallybook
from support.model import COUNTS


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def test_a_new_project_loads_its_examples():
    tallybook("init", ".")
    tallybook("run")
    assert rows("status", fields=("name", "status", *COUNTS)) == [
        ("customers_2024-01-31.csv", "loaded", 5, 0, 0, 5, 0, 0, 0),
        ("customers_2024-02-29.csv", "loaded", 7, 2, 1, 1, 1, 1, 2),
        ("customers_2024-03-31.csv", "loaded", 7, 0, 0, 2, 1, 0, 4),
        ("orders_2024-03-01.csv", "loaded", 3, 0, 0, 3, 0, 0, 0),
        ("orders_2024-03-02.csv", "loaded", 4, 1, 0, 1, 1, 1, 0),
        ("orders_2024-03-03.csv", "loaded", 4, 1, 0, 1, 2, 0, 0),
        ("population_2024-01-15.json", "loaded", 8, 0, 0, 8, 0, 0, 0),
        ("population_2024-04-15.json", "loaded", 8, 0, 0, 0, 2, 0, 6),
    ]
    assert rows("rejects", "customers", fields=("line", "column")) == [(4, "credit_limit"), (8, "since")]
    assert rows("rejects", "orders", fields=("line", "column")) == [(5, "total"), (5, None)]
    assert rows("history", "population", fields=("region", "age", "year", "people", "status"))[-2:] == [
        ("north", "18+", 2023, 5475, None),
        ("south", "18+", 2023, 3150, "provisional"),
    ]


def test_a_new_project_has_the_repositorys_own_files(tmp_path):
    tallybook("init", "a/new project")
    made = contents(tmp_path / "a/new project")
    assert b"/data/" in made.pop(".gitignore").splitlines()
    assert made == {name: (REPOSITORY / name).read_bytes() for name in made}
    assert {"workspace.yaml", "dagster.yaml", "configs/customers.yaml", "examples/README.md"} <= made.keys()


def test_init_keeps_files_that_are_there(tmp_path):
    (tmp_path / ".gitignore").write_text("mine")
    (tmp_path / "workspace.yaml").symlink_to("elsewhere")
    assert "Kept your .gitignore" in tallybook("init", ".").stderr
    assert (tmp_path / ".gitignore").read_text() == "mine"
    assert not (tmp_path / "elsewhere").exists()
    tallybook("check", "customers")


def test_init_adds_no_examples_to_a_project(embedded):
    before = contents(embedded.root)
    assert "is a project already" in tallybook("init", ".", code=2).stderr
    assert contents(embedded.root) == before


@pytest.mark.parametrize(("folder", "code", "message"), [("file", 2, "is a file"), ("file/p", 1, "Not a directory")])
def test_init_where_no_folder_can_be(tmp_path, folder, code, message):
    (tmp_path / "file").touch()
    assert message in tallybook("init", folder, code=code).stderr
