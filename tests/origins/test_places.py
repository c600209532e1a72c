"""A file stays the same delivery when `files` calls it by another name."""

import json
import shutil

import dagster as dg
import pytest

from support.dagster import Orchestrator
from support.sftp import PASSWORD, SftpServer
from support.site import ids

FIRST, SECOND = "t_2024-01-01.csv", "t_2024-01-02.csv"
WIDE, NARROW = "*/*.csv", "eu/*.csv"


@pytest.fixture
def site(embedded):
    embedded.config(load="append", key=None)
    return embedded


@pytest.fixture(params=["folder", "s3", "sftp"])
def origin(request, site, monkeypatch):
    """The start of `files`, and a function that puts a file there."""
    if request.param == "folder":
        yield "inbox", site.put
    elif request.param == "s3":
        s3 = request.getfixturevalue("s3")
        bucket = s3.new_bucket()
        yield f"s3://{bucket}", lambda name, content: s3.put(bucket, name, content)
    else:
        monkeypatch.setenv("FEED_PASSWORD", PASSWORD)
        server = SftpServer(site.root / "inbox")
        site.config(sftp={"password": "${FEED_PASSWORD}", "host_key": server.public_key})
        yield f"sftp://feed@127.0.0.1:{server.port}", lambda name, content: site.put(name, content, "2024-01-01")
        server.stop()


def forget_places(site):
    """Leave the manifests as format 1 wrote them."""
    for file in site.root.glob("data/lake/t/manifests/*.json"):
        file.write_text(json.dumps({key: v for key, v in json.loads(file.read_text()).items() if key != "place"}))


def loaded_ids(site):
    return sorted(row[0] for row in site.show())


@pytest.mark.parametrize("has_places", [True, False])
@pytest.mark.parametrize(("before", "after"), [(NARROW, WIDE), (WIDE, NARROW)])
def test_another_pattern_loads_nothing_twice(site, origin, before, after, has_places):
    top, put = origin
    put(f"eu/{FIRST}", ids(1, 2))
    put(f"eu/{SECOND}", ids(3, 4))
    put(f"at/{FIRST}", ids(8, 9))
    site.config(files=f"{top}/{before}")
    site.run()
    if not has_places:
        forget_places(site)
    site.config(files=f"{top}/{after}")
    put(f"eu/{SECOND}", ids(3, 5))
    site.run()
    assert loaded_ids(site) == [1, 2, 3, 4, 5, 8, 9]
    put(f"eu/{FIRST}", ids(0, 2))
    site.run()
    assert loaded_ids(site) == [0, 1, 2, 3, 4, 5, 8, 9]


@pytest.mark.parametrize("has_places", [True, False])
def test_another_file_that_gets_a_stored_name_replaces_nothing(site, has_places):
    site.put(f"eu/{FIRST}", ids(1, 2))
    site.put(FIRST, ids(3, 4))
    for files in f"inbox/{NARROW}", "inbox/**", "inbox/**":
        site.config(files=files)
        site.run()
        if not has_places and NARROW in files:
            forget_places(site)
    assert loaded_ids(site) == [1, 2, 3, 4]
    assert len(site.read("status", "t")) == 2


@pytest.mark.parametrize("folder", ["elsewhere", "inbox"])
def test_files_that_move_with_their_pattern_stay_the_same(site, folder):
    site.put(f"eu/{FIRST}", ids(1, 2))
    site.config(files=f"inbox/{NARROW}")
    site.run()
    (site.root / folder).mkdir(exist_ok=True)
    shutil.move(site.root / "inbox/eu" / FIRST, site.root / folder)
    (site.root / folder / FIRST).write_text(ids(1, 3))
    site.config(files=f"{folder}/*.csv")
    site.run()
    assert loaded_ids(site) == [1, 2, 3]


@pytest.mark.parametrize("has_places", [True, False])
def test_the_sensor_comes_to_rest_after_a_wider_pattern(site, has_places):
    site.put(f"eu/{FIRST}", ids(1, 2))
    site.config(files=f"inbox/{NARROW}")
    site.run()
    if not has_places:
        forget_places(site)
        site.cli("rebuild", "t")
    site.config(files=f"inbox/{WIDE}")
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        dagster = Orchestrator(site, instance)
        assert all(result.success for result in dagster.settle())
        dagster.cursor = None
        assert dagster.settle() == []
        assert len(dagster.partitions()) == 1
    assert loaded_ids(site) == [1, 2]
