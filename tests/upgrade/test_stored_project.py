"""Whatever a released Tallybook stored opens whole. `store_project.py` made the archives, and says what they hold."""

import bz2
import json
import shutil
import socket
import subprocess
import tarfile
from pathlib import Path

import pytest

from support.site import Site
from support.stores import Embedded
from tallybook.adapters.lake.layout import FORMAT_VERSION

ARCHIVES = sorted(path.name.removesuffix(".tar.xz") for path in Path(__file__).parent.glob("*.tar.xz"))
LATE_FILE = "id,name,joined,balance,active\n" + "".join(f"{n},late {n},2023-01-01,{n}.00,1\n" for n in range(1, 41))


@pytest.fixture(scope="module", params=ARCHIVES)
def unpacked(request, tmp_path_factory):
    with tarfile.open(Path(__file__).with_name(f"{request.param}.tar.xz")) as tar:
        tar.extraction_filter = getattr(tarfile, "data_filter", None)  # Debian 12's Python has none
        tar.extractall(folder := tmp_path_factory.mktemp("released"))
    return folder


def only(archive):
    return pytest.mark.parametrize("unpacked", [archive], indirect=True)


def as_written_here(record, site):
    """Return the lake's record of its writer as it would be if the released version had run in the site's folder."""
    folder, host = (json.dumps(name).encode() for name in (str(site.root), socket.gethostname()))
    return record.replace(b'"/project"', folder).replace(b'"machine"', host)


@pytest.fixture(params=["embedded", pytest.param("production", marks=pytest.mark.slow)])
def released(request, unpacked):
    """A site whose stores are as the released version left them, with that version's `answers`.

    The embedded project has been copied from another machine with its lake. The other is upgraded where it stands.
    """
    site, stored = request.getfixturevalue(request.param), unpacked / request.param
    (site.root / "configs/t.yaml").unlink()
    shutil.copytree(unpacked / "project", site.root, dirs_exist_ok=True)
    if request.param == "embedded":
        shutil.copytree(stored / "data", site.root / "data")
    else:
        for file in filter(Path.is_file, (stored / "lake").rglob("*")):
            data = as_written_here(file.read_bytes(), site) if file.parent.name == "loaders" else file.read_bytes()
            site.stores.write_lake(file.relative_to(stored / "lake").as_posix(), data)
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
    released.cli("verify", *(question[1] for question, _ in released.answers if question[0] == "status"))

    assert "members_2024-01-07.csv is held" in released.run(code=1)
    released.cli("verify")
    assert_same_answers(released)

    live = released.read("show", "members")
    released.put("members_2024-01-02.csv", LATE_FILE)
    released.run(code=1)
    released.cli("verify", "members")
    assert [row["name"] for row in released.read("show", "members", "--as-of", "2024-01-02")] == [
        f"late {n}" for n in range(1, 41)
    ]
    assert released.read("show", "members") == live
    [day] = released.read("sql", "SELECT members, balance FROM marts.balances WHERE date = DATE '2024-01-02'")
    assert day == {"members": 40, "balance": "820.00"}


def test_its_lake_alone_restores_the_warehouse_and_the_ledger(released):
    released.stores.drop("warehouse")
    released.stores.drop("ledger")
    released.run(code=1)
    released.cli("verify")
    assert_same_answers(released)


@only("format-1")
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


@only("format-1")
def test_its_raw_files_can_be_compressed(released, monkeypatch):
    monkeypatch.setattr("tallybook.adapters.lake.raw_files.MIN_BYTES", 0)
    original = released.cli("raw", "members", "members_2024-01-01.csv").stdout_bytes
    released.cli("compact")
    assert "members/raw/000001/members_2024-01-01.csv.bz2" in released.stores.lake_keys()
    assert json.loads(released.stores.read_lake("tallybook-lake.json")) == {"format_version": FORMAT_VERSION}
    assert released.cli("raw", "members", "members_2024-01-01.csv").stdout_bytes == original
    released.cli("rebuild", "members")
    assert_same_answers(released)


@only("format-1")
@pytest.mark.parametrize("released", ["embedded"], indirect=True)
def test_an_environment_can_be_based_on_it_without_changing_it(released):
    released.settings(environments={"dev": {"based_on": "default"}})
    before = released.stores.lake_files()
    released.cli("run", "tickets", "--env", "dev")
    assert released.read("history", "tickets", "--env", "dev") == released.read("history", "tickets")
    assert released.stores.lake_files() == before


@only("format-1")
@pytest.mark.parametrize("released", ["embedded"], indirect=True)
def test_a_second_project_restores_a_warehouse_from_it_without_changing_it(released, unpacked, tmp_path_factory):
    other = Site(root := tmp_path_factory.mktemp("other"), Embedded(root))
    (root / "configs/t.yaml").unlink()
    shutil.copytree(unpacked / "project", root, dirs_exist_ok=True)
    other.settings(lake=str(released.root / "data/lake"))
    other.answers, before = released.answers, released.stores.lake_files()
    other.run(code=1)
    other.cli("verify")
    assert_same_answers(other)
    assert released.stores.lake_files() == before


def names(site, source):
    return [(row["id"], row["name"]) for row in site.read("history", source)]


@only("format-2")
def test_what_it_could_not_finish_after_a_retraction_and_an_acceptance_is_finished(released):
    released.cli("run", "prices", "contacts", "rates")
    released.cli("rebuild", "prices")
    released.cli("verify", "prices", "contacts", "rates")
    assert names(released, "contacts") == [(1, "a"), (1, "b")]
    assert names(released, "rates") == [(1, "A"), (7, "THISTLEDOWN"), (1, "B"), (1, "C"), (7, None)]
    for source in "prices", "contacts", "rates":
        known = released.read("sql", f"SELECT * FROM history.{source}_known WHERE delivery_sqn = 2 ORDER BY known_from")
        assert [row["known_to"] is None for row in known] == [False, True]


@only("format-2")
def test_its_erasures_hold_for_rewritten_and_later_files(released):
    released.put("zones_2024-01-06.csv", "zone,id,at,name\nnorth,1,2024-01-06,back\nnorth,7,2024-01-06,Quillfeather\n")
    released.put("staff_2024-01-03.csv", "id,name\n2,Benno\n7,Quillfeather\n")
    released.cli("run", "zones", "staff")
    released.cli("erase", "staff", "--key", "1", "--confirm")  # rewrites the rewritten files again
    released.cli("rebuild", "zones")
    assert names(released, "staff") == [(2, "Ben"), (2, "Benno")]
    # The snapshot of the 4th had only the erased row, and still says that the north has no other.
    assert released.read("show", "zones", "--as-of", "2024-01-04") == []
    assert [(row["zone"], row["id"]) for row in released.read("show", "zones")] == [
        ("north", 1),
        ("south", 2),
        ("south", 6),
    ]
    keys = [key for key in released.stores.lake_keys() if key.startswith(("zones/", "staff/"))]
    assert not [key for key in keys if b"Quillfeather" in released.stores.read_lake(key)]


@only("format-2")
def test_its_compressed_raw_file_gives_the_bytes_that_arrived(released):
    [key] = [key for key in released.stores.lake_keys() if key.endswith("articles_2024-01-01.csv.bz2")]
    raw = released.cli("raw", "articles", "articles_2024-01-01.csv").stdout_bytes
    assert raw.startswith(b"id,edition,body\n1,1,word ")
    assert raw == bz2.decompress(released.stores.read_lake(key))


@only("format-2")
@pytest.mark.parametrize("released", ["embedded"], indirect=True)
def test_its_environment_goes_on_following_the_base(released):
    released.settings(environments={"dev": {"based_on": "default"}})
    released.put("prices_2024-01-03.csv", "id,name\n1,c\n")
    released.cli("run", "prices")
    released.cli("run", "prices", "zones", "--env", "dev")
    for source in "prices", "zones":
        assert released.read("history", source, "--env", "dev") == released.read("history", source)
    known = "SELECT * FROM history.prices_known ORDER BY known_from, id"
    assert released.read("sql", known, "--env", "dev") == released.read("sql", known)
    released.cli("verify", "prices", "zones", "--env", "dev")


@only("format-2")
@pytest.mark.parametrize("released", ["embedded"], indirect=True)
def test_the_base_of_a_patch_can_be_purged_before_any_run(released):
    live = released.read("show", "articles")
    released.cli("purge", "articles", "articles_2024-01-01.csv", "--confirm")
    released.cli("verify", "articles")
    assert released.read("show", "articles") == live
