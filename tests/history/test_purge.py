"""A purged delivery leaves no byte and no row behind, and all else stays as it would be without it."""

import duckdb
import pytest

import tallybook
from support.crashes import run_until
from support.site import Site, ids
from support.stores import Embedded

SECRET = "Quillfeather"
MART = "start: 2024-01-01\nend: 2024-01-02\nsql: SELECT DATE '{{ ds }}' AS date, v FROM {{ as_of('t') }}\n"


def traces(site):
    """Return the stored files that hold the secret, with Parquet unpacked."""
    found = [
        path for path in (site.root / "data").rglob("*") if path.is_file() and SECRET.encode() in path.read_bytes()
    ]
    for key in site.stores.lake_keys():
        data = site.stores.read_lake(key)
        if key.endswith(".parquet"):
            (copy := site.root / "copy.parquet").write_bytes(data)
            data = str(duckdb.read_parquet(str(copy)).fetchall()).encode()
        found += [key] if SECRET.encode() in data else []
    return found + [row for row in site.read("sql", "SELECT * FROM history.t_known") if SECRET in str(row)]


def load_a_bad_correction(site):
    site.day(1, "id,v\n1,a\n")
    site.day(2, "id,v\n1,b\n")
    site.run()
    name = site.day(2, f"id,v\n1,{SECRET}\n")
    site.run()
    return name


def assert_purged(site, name):
    assert site.status(name) == "purged"
    assert site.history() == [("2024-01-01", "I", 1, "a"), ("2024-01-02", "U", 1, "b")]
    assert not traces(site)
    site.cli("verify")


def test_a_purged_correction_is_nowhere_and_the_earlier_version_is_back(site):
    (site.root / "configs/marts").mkdir()
    (site.root / "configs/marts/m.yaml").write_text(MART)
    name = load_a_bad_correction(site)
    keys = site.stores.lake_keys()
    assert "(delivery 2) would be loaded again" in site.cli("purge", "t", name).output
    assert site.stores.lake_keys() == keys
    assert traces(site)
    site.cli("purge", "t", name, "--confirm")
    assert_purged(site, name)
    assert site.read("sql", "SELECT v FROM marts.m ORDER BY date") == [{"v": "a"}, {"v": "b"}]


def test_every_run_names_a_mart_without_a_config_until_its_table_is_dropped(embedded):
    (embedded.root / "configs/marts").mkdir()
    (config := embedded.root / "configs/marts/m.yaml").write_text(MART)
    name = load_a_bad_correction(embedded)
    config.unlink()
    assert "marts.m has no config" in embedded.cli("purge", "t", name, "--confirm", code=1).output
    assert "marts.m has no config" in embedded.run(code=1)
    embedded.stores.alter_warehouse("DROP TABLE marts.m")
    embedded.run()
    assert_purged(embedded, name)


def test_it_stays_out(embedded):
    name = load_a_bad_correction(embedded)
    restore = embedded.stores.back_up("warehouse")
    assert tallybook.open(embedded.root).purge("t", name, confirm=True).ok
    assert "cannot be accepted" in embedded.cli("accept", "t", name, code=2).output
    embedded.cli("preview", "t", name, code=2)
    embedded.cli("retract", "t", name)
    embedded.day(2, f"id,v\n1,{SECRET}\n")
    again = embedded.day(3, f"id,v\n1,{SECRET}\n")
    restore()
    embedded.run()
    assert_purged(embedded, again)
    embedded.config(columns={"id": "integer", "v": {"type": "text", "required": True}})
    embedded.stores.drop("ledger")
    embedded.cli("rebuild", "t")
    embedded.cli("report")
    assert_purged(embedded, name)


def test_patches_on_it_are_staged_again(embedded, monkeypatch):
    monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)
    name = embedded.day(1, ids(1, 40) + f"99,{SECRET}\n")
    for day in 2, 3, 4:
        embedded.day(day, ids(1, 40 + day))
    embedded.run()
    embedded.cli("purge", "t", name, "--confirm")
    assert [int(key.split("/")[-2]) for key in embedded.stores.lake_keys() if "added" in key] == [3, 4]
    assert not traces(embedded)
    assert len(embedded.history()) == 44
    embedded.cli("verify")


@pytest.mark.parametrize("command", [["purge", "t", "t_2024-01-01.csv"], ["erase", "t", "--key", "99"]], ids=str)
def test_the_patch_that_an_interrupted_fold_left_behind_goes_too(embedded, monkeypatch, command):
    """The patch of the second day holds the row that it dropped, though no manifest names it any more."""
    monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)
    monkeypatch.setattr("tallybook.staging.patches.MAX_CHAIN", 1)
    monkeypatch.setattr("tallybook.load.stage.SMALL_BYTES", 0)
    embedded.day(1, ids(1, 40) + f"99,{SECRET}\n")
    embedded.day(2, ids(1, 40))
    embedded.run()
    [key] = [key for key in embedded.stores.lake_keys() if key.endswith("dropped.parquet")]
    patch = embedded.stores.read_lake(key)
    embedded.day(3, ids(1, 41))
    embedded.run()
    assert key not in embedded.stores.lake_keys()
    embedded.stores.write_lake(key, patch)
    embedded.cli(*command, "--confirm")
    assert not traces(embedded)
    embedded.cli("verify")


@pytest.mark.parametrize(
    "config",
    [{"as_of": {"column": "day"}}, {"load": "delta", "valid_from": "day"}, {"scope": ["day"]}],
    ids=["dated by a column", "row times", "scopes"],
)
def test_other_kinds_of_source(embedded, config):
    embedded.config(columns={"id": "integer", "v": "text", "day": "date"}, **config)
    name = embedded.day(1, f"id,v,day\n1,{SECRET},2024-01-01\n")
    embedded.day(2, "id,v,day\n1,b,2024-01-02\n")
    embedded.run()
    embedded.cli("purge", "t", name, "--confirm")
    assert embedded.history() == [("2024-01-02", "I", 1, "b", "2024-01-02")]
    assert not traces(embedded)
    embedded.cli("verify")


def test_the_next_run_finishes_a_purge_that_was_killed(tmp_path):
    for point in 4, 5, 6, 7:
        site = Site(root := tmp_path / str(point), Embedded(root))
        name = load_a_bad_correction(site)
        run_until(site, ["purge", "t", name, "--confirm"], point)
        site.run()
        if point > 4:  # the fourth point is the last before the decision is stored
            assert_purged(site, name)
        else:
            assert site.show() == [(1, SECRET)]


def test_the_files_that_would_load_as_a_result_are_foretold(embedded):
    wrong, held = embedded.day(1, ids(1, 40)), embedded.day(2, ids(1, 5))
    embedded.run(code=1)
    assert f"{held} (delivery 2) would be loaded." in embedded.cli("purge", "t", wrong).output
    embedded.cli("purge", "t", wrong, "--confirm")
    assert embedded.status(held) == "loaded"
