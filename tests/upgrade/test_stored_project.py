"""Whatever a released Tallybook stored opens whole. `store_project.py` made the archives, and says what they hold."""

import json
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest

ARCHIVES = sorted(Path(__file__).parent.glob("*.tar.xz"))
LATE_FILE = "id,name,joined,balance,active\n" + "".join(f"{n},late,2023-01-01,2.00,1\n" for n in range(1, 41))


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.name.removesuffix(".tar.xz"))
def unpacked(request, tmp_path_factory):
    with tarfile.open(request.param) as tar:
        tar.extractall(folder := tmp_path_factory.mktemp("released"), filter="data")
    return folder


@pytest.fixture(params=["embedded", pytest.param("production", marks=pytest.mark.slow)])
def released(request, unpacked):
    """A site whose stores are as the released version left them, with that version's `answers`."""
    site, stored = request.getfixturevalue(request.param), unpacked / request.param
    (site.root / "configs/t.yaml").unlink()
    shutil.copytree(unpacked / "project", site.root, dirs_exist_ok=True)
    if request.param == "embedded":
        shutil.copytree(stored / "data", site.root / "data")
    else:
        for file in filter(Path.is_file, (stored / "lake").rglob("*")):
            site.stores.write_lake(file.relative_to(stored / "lake").as_posix(), file.read_bytes())
        psql = [site.stores.postgres.programs / "psql", site.stores.url, "--no-psqlrc", "--set=ON_ERROR_STOP=1"]
        subprocess.run([*psql, "--file", stored / "dump.sql"], check=True, stdout=subprocess.DEVNULL)
    site.answers = json.loads((stored / "answers.json").read_text())
    return site


def assert_same_answers(site):
    """A later version may add fields, and reword a reason."""
    for question, then in site.answers:
        fields = [field for row in then[:1] for field in row if field != "reason"]
        now = site.read(*question)
        assert [[row[f] for f in fields] for row in now] == [[row[f] for f in fields] for row in then], question


def test_it_reads_the_same_before_and_after_a_run_and_takes_a_late_file(released):
    statuses = [row["status"] for row in released.read("status", "members")]
    assert statuses == ["loaded", "replaced", "loaded", "retracted", "loaded", "loaded", "held"]
    assert_same_answers(released)
    released.cli("verify")

    assert "members_2024-01-07.csv is held" in released.run(code=1)
    released.cli("verify")
    assert_same_answers(released)

    live = released.read("show", "members")
    released.put("members_2024-01-02.csv", LATE_FILE)
    released.run(code=1)
    released.cli("verify")
    assert [row["name"] for row in released.read("show", "members", "--as-of", "2024-01-02")] == ["late"] * 40
    assert released.read("show", "members") == live
    [day] = released.read("sql", "SELECT members, balance FROM marts.balances WHERE date = DATE '2024-01-02'")
    assert day == {"members": 40, "balance": "80.00"}


def test_its_lake_alone_restores_the_warehouse_and_the_ledger(released):
    released.stores.drop("warehouse")
    released.stores.drop("ledger")
    released.run(code=1)
    released.cli("verify")
    assert_same_answers(released)


def test_what_it_knew_when_is_worked_out_from_its_manifests(released):
    assert (
        "`tallybook run members` adds it" in released.cli("show", "members", "--known-at", "2100-01-01", code=2).output
    )
    released.run(code=1)
    sqns = {row["status"]: row["delivery_sqn"] for row in released.read("status", "members")}
    for ending in "replaced", "retracted":
        steps = released.read("sql", f"SELECT * FROM history.members_known WHERE delivery_sqn = {sqns[ending]}")
        assert steps
        assert all(step["known_to"] for step in steps)
        for moment, is_known in (min(s["known_from"] for s in steps), True), (max(s["known_to"] for s in steps), False):
            rows = released.read("history", "members", "--known-at", moment)
            assert any(row["delivery_sqn"] == sqns[ending] for row in rows) == is_known
    assert released.read("history", "members", "--known-at", "2100-01-01") == released.read("history", "members")


def test_its_raw_files_can_be_compressed(released, monkeypatch):
    monkeypatch.setattr("tallybook.lake.raw_files.MIN_BYTES", 0)
    original = released.cli("raw", "members", "members_2024-01-01.csv").stdout_bytes
    released.cli("compact")
    assert "members/raw/000001/members_2024-01-01.csv.bz2" in released.stores.lake_keys()
    assert json.loads(released.stores.read_lake("tallybook-lake.json")) == {"format_version": 2}
    assert released.cli("raw", "members", "members_2024-01-01.csv").stdout_bytes == original
    released.cli("rebuild", "members")
    assert_same_answers(released)
