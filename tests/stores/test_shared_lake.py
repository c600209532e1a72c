"""Two projects with their own ledgers share a lake, so no lock keeps them apart."""

import json

import pytest

from support.site import Site, ids
from support.stores import Embedded
from tallybook.errors import UnavailableError
from tallybook.lake.store import Write
from tallybook.model.manifest import Staged
from tallybook.pipeline.source_run import open_source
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


@pytest.mark.parametrize(("day", "rows"), [(2, 3), (1, 3), (2, 2), (1, 2)])
def test_the_slower_run_leaves_the_raw_file_of_the_faster(site, other, day, rows):
    site.day(1, ids(1, 2))
    other.day(day, ids(1, rows))
    with opened(other) as slower:
        site.run()
        with pytest.raises(UnavailableError, match="Another process"):
            slower.fetch()
    assert raw_files(site) == [ids(1, 2)]
    site.cli("verify")
    other.run()
    assert len(other.show()) == rows


def test_the_slower_run_takes_back_all_of_its_copies(site, other):
    for day in 1, 2, 3:
        site.day(day, ids(1, day))
        other.day(day, ids(2, day + 2))
    with opened(other) as slower:
        site.run()
        with pytest.raises(UnavailableError, match="Another process"):
            slower.fetch()
    assert raw_files(site) == [ids(1, 1), ids(1, 2), ids(1, 3)]


def test_the_slower_run_leaves_the_staged_files_of_the_faster(site, other):
    site.day(1, ids(1, 2))
    with opened(site) as run:
        run.fetch()
    with opened(other) as slower:
        site.run()
        other_bytes, _ = slower.stores.engine.write("SELECT 1")
        slower.log.lake.put_staged(slower.log.source.fingerprint, 1, "rows", other_bytes)
        with pytest.raises(UnavailableError, match="Another process"):
            slower.planner.stager.restage(slower.log.timeline.by_sqn[1])
        slower.log.timeline.by_sqn[1].manifest.staged[slower.log.source.fingerprint] = Staged()
        slower.log.lake.discard_stray_pieces(slower.log.source.fingerprint, slower.log.timeline.by_sqn[1].manifest)
    site.cli("verify")


def test_a_copy_that_never_got_its_manifest_is_cleared_away(site):
    site.day(1, ids(1, 2))
    site.run()
    for stray in "t/raw/000001/0123/t.csv", "t/raw/000002/t.csv":
        store = Project(site.root).store()
        with store.scratch("t"):
            store.write(stray, b"stray")
    site.day(2, ids(1, 3))
    site.run()
    assert raw_files(site) == [ids(1, 2), ids(1, 3)]


def test_a_manifest_is_not_written_over_another_process_s(site):
    store = Project(site.root).store()
    with store.scratch("t"):
        first = store.write("t/manifests/1.json", b"first", expecting="")
        store.write("t/manifests/1.json", b"second", expecting=first)
        for stale in "", first:
            with pytest.raises(UnavailableError, match="Another process"):
                store.write("t/manifests/1.json", b"late", expecting=stale)
    assert store.read("t/manifests/1.json") == b"second"


def test_none_of_many_manifests_is_written_over_another_process_s(site):
    store, keys = Project(site.root).store(), [f"t/manifests/{number}.json" for number in range(12)]
    with store.scratch("t"):
        versions = store.write_many([Write(key, key.encode(), "") for key in keys])
        assert store.versions("t/none", "t/manifests") == dict(zip(keys, versions, strict=True))
        store.write(keys[7], b"theirs")
        with pytest.raises(UnavailableError, match=f"Another process wrote {keys[7]}"):
            store.write_many([Write(key, b"ours", version) for key, version in zip(keys, versions, strict=True)])
    assert store.read(keys[7]) == b"theirs"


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
    assert json.loads(marker.read_text()) == {"format_version": 2}
    assert old.exists() and len(embedded.show()) == 2
