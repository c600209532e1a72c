"""One project writes a source's part of a lake. Others, with ledgers and so locks of their own, only read it."""

import json
import shutil

import pytest

from support.site import Site, ids
from support.stores import Embedded
from tallybook.adapters.lake.raw_files import RawFiles
from tallybook.errors import NotWriterError
from tallybook.load.run import open_source
from tallybook.model.manifest import Staged
from tallybook.project import Project


@pytest.fixture
def other(site, tmp_path_factory):
    root = tmp_path_factory.mktemp("other")
    other = Site(root, Embedded(root))
    other.settings(lake=site.stores.settings.get("lake", str(site.root / "data/lake")))
    return other


def opened(site):
    project = Project(site.root)
    return open_source(project, project.source("t"))


def raw_files(site):
    return [site.stores.read_lake(key).decode() for key in site.stores.lake_keys() if "/raw/" in key]


def lake(site):
    return {key: site.stores.read_lake(key) for key in site.stores.lake_keys()}


def load(site):
    """Load two days, and hold a third."""
    site.day(1, ids(1, 400) + "70707,secret\n")
    site.day(2, ids(1, 500))
    site.day(3, ids(1, 5))
    site.run(code=1)


def test_no_command_of_a_second_project_changes_the_lake(site, other):
    load(site)
    site.cli("erase", "t", "--key", 70707, "--confirm")
    site.stores.delete_from_lake("t/staged")
    (other.root / "past.csv").write_text("id,v,dbt_valid_from,dbt_valid_to\n1,a,2023-01-01,\n")
    other.config(limits={"deletes": 100})
    other.settings(lake=Project(other.root).settings.lake, alerts={"webhook": "${NOT_SET}"})
    (other.root / "configs/marts").mkdir()
    (other.root / "configs/marts/m.yaml").write_text(
        "every: change\nsql: SELECT count(*) AS n FROM history.t_current\n"
    )
    before = lake(site)
    assert "t_2024-01-03.csv is held" in other.run(code=1)
    assert other.history() == site.history()
    other.cli("rebuild", "t")
    for command in [
        "accept t t_2024-01-03.csv",
        "retract t t_2024-01-02.csv",
        "purge t t_2024-01-01.csv --confirm",
        "erase t --key 1 --confirm",
        "erasures t --lift 1",
        "import t past.csv",
        "compact",
        "rename t u",
        "remove t --confirm",
    ]:
        assert "tallybook claim t" in other.cli(*command.split(), code=2).output, command
    other.day(4, ids(1, 501))
    assert "tallybook claim t" in other.run(code=2)
    (other.root / "inbox/t_2024-01-04.csv").unlink()
    other.config(columns={"id": "integer"})
    for command in ["run"], ["rebuild", "t", "--confirm"]:
        assert "tallybook claim t" in other.cli(*command, code=2).output
    assert lake(site) == before


def test_a_second_project_follows_the_writer_though_its_own_files_are_refused(site, other):
    other.config(files=str(site.root / "inbox/*"))  # sharing an origin does not make the two one project
    load(site)
    site.day(4, ids(1, 501))
    other.run(code=2)
    assert len(other.show()) == 500
    site.cli("retract", "t", "t_2024-01-03.csv")
    site.run()
    other.run()
    assert other.history() == site.history()
    other.cli("verify")


def test_a_claim_makes_the_former_writer_a_reader(site, other):
    site.day(1, ids(1, 2))
    site.run()
    other.cli("claim")
    other.day(2, ids(1, 3))
    other.run()
    site.day(3, ids(1, 4))
    assert str(other.root) in site.run(code=2)
    assert len(site.show()) == 3
    site.cli("claim", "t")
    site.run()
    assert len(site.show()) == 4
    other.cli("retract", "t", "t_2024-01-02.csv", code=2)


def test_a_run_that_is_under_way_stores_nothing_after_a_claim(site, other):
    site.day(1, ids(1, 2))
    site.run()
    site.day(2, ids(1, 3))
    with opened(site) as former:
        other.cli("claim")
        other.cli("erase", "t", "--key", 2, "--confirm")
        former.fetch()
        assert list(map(type, former.errors)) == [NotWriterError]
    assert [text.strip() for text in raw_files(site)] == [ids(1, 1).strip()]


@pytest.mark.parametrize(("day", "rows"), [(2, 3), (1, 3), (1, 2)])
def test_copies_that_are_stored_during_a_claim_are_taken_back(site, other, monkeypatch, day, rows):
    site.day(1, ids(1, 2))
    other.day(day, ids(1, rows))
    put = RawFiles.put

    def put_after_a_claim(*arguments):
        monkeypatch.undo()
        site.cli("claim")
        site.run()
        put(*arguments)

    other.day(9, ids(1, 9))
    monkeypatch.setattr(RawFiles, "put", put_after_a_claim)
    other.run(code=2)
    assert raw_files(site) == [ids(1, 2)]
    site.cli("verify")


def test_the_slower_run_leaves_the_staged_files_of_the_faster(site, other):
    site.day(1, ids(1, 2))
    with opened(site) as slower:
        slower.fetch()
        other.cli("claim")
        other.run()
        other_bytes, _ = slower.stores.engine.write("SELECT 1")
        slower.log.lake.staged.put(slower.log.source.fingerprint, {1: {"rows": other_bytes}})
        with pytest.raises(NotWriterError):
            slower.stager.restage(slower.log.timeline.by_sqn[1])
        slower.log.timeline.by_sqn[1].manifest.staged[slower.log.source.fingerprint] = Staged()
        slower.log.lake.staged.discard_strays(slower.log.source.fingerprint, slower.log.timeline.by_sqn[1].manifest)
    other.cli("verify")


def test_restoring_from_a_lake_that_names_no_writer_does_not_make_a_project_the_writer(site, other):
    site.day(1, ids(1, 2))
    site.run()
    site.stores.delete_from_lake("t/loaders")
    (site.root / "inbox/t_2024-01-01.csv").unlink()
    other.run()
    other.day(2, ids(1, 4))
    assert "tallybook claim" in other.run(code=2)
    site.day(2, ids(1, 3))
    site.run()
    assert len(site.show()) == 3


def test_a_lake_that_names_no_writer_knows_its_project_by_the_files_in_its_inbox(embedded, tmp_path_factory):
    embedded.settings(lake=str(folder := tmp_path_factory.mktemp("lake")))
    embedded.day(1, ids(1, 2))
    embedded.run()
    for lost in folder / "t/loaders", embedded.root / "data":
        shutil.rmtree(lost)
    embedded.day(2, ids(1, 3))
    embedded.run()
    assert len(embedded.show()) == 3


@pytest.mark.parametrize(
    ("change", "has_own_lake"), [(shutil.move, True), (shutil.move, False), (shutil.copytree, True)]
)
def test_a_project_that_is_moved_or_is_copied_with_its_lake_needs_no_claim(
    embedded, tmp_path_factory, change, has_own_lake
):
    if not has_own_lake:
        embedded.settings(lake=str(tmp_path_factory.mktemp("lake")))
    embedded.day(1, ids(1, 2))
    embedded.run()
    change(embedded.root, root := tmp_path_factory.mktemp("elsewhere") / "project")
    embedded.root = root
    embedded.day(2, ids(1, 4))
    embedded.run()
    assert len(embedded.show()) == 4


def test_no_stranger_takes_the_place_of_a_moved_project_whose_ledger_has_stayed(embedded, tmp_path_factory):
    stores = tmp_path_factory.mktemp("stores")
    embedded.settings(lake=str(stores / "lake"), ledger=str(stores / "ledger.sqlite"))
    name = embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.root = embedded.root.rename(stores / "moved")
    stranger = Site(stores / "stranger", Embedded(stores / "stranger"))
    stranger.settings(lake=str(stores / "lake"))
    stranger.cli("retract", "t", name, code=2)
    embedded.cli("retract", "t", name)


def test_a_project_that_has_stored_nothing_does_not_keep_another_from_beginning_a_source(site, other):
    other.run()
    name = site.day(1, ids(1, 2))
    site.run()
    other.cli("retract", "t", name, code=2)


def test_an_environment_that_names_the_same_lake_is_a_second_project(embedded):
    embedded.settings(environments={"copy": {"lake": "data/lake"}})
    name = embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.cli("run", "--env", "copy")
    assert "tallybook claim" in embedded.cli("retract", "t", name, "--env", "copy", code=2).output


def test_a_copy_that_never_got_its_manifest_is_cleared_away(site):
    site.day(1, ids(1, 2))
    site.run()
    for stray in "t/raw/000001/0123/t.csv", "t/raw/000002/t.csv":
        store = Project(site.root).store()
        with store.scratch("t"):
            store.write({stray: b"stray"})
    site.day(2, ids(1, 3))
    site.run()
    assert raw_files(site) == [ids(1, 2), ids(1, 3)]


def test_the_first_writing_command_marks_a_lake_of_format_1(embedded):
    embedded.day(1, ids(1, 2))
    embedded.run()
    lake = embedded.root / "data/lake"
    manifest = json.loads((lake / "t/manifests/000001.json").read_text())
    (lake / "t" / manifest.pop("raw")).rename(old := lake / "t/raw/000001/t_2024-01-01.csv")
    (lake / "t/manifests/000001.json").write_text(json.dumps(manifest))
    embedded.run()
    (marker := lake / "tallybook-lake.json").write_text('{"format_version": 1}')
    for command in ["status"], ["show", "t"], ["verify"], ["rejects", "t"]:
        embedded.cli(*command)
    assert json.loads(marker.read_text()) == {"format_version": 1}
    embedded.cli("rebuild", "t")
    assert json.loads(marker.read_text()) == {"format_version": 3}
    assert old.exists() and len(embedded.show()) == 2
