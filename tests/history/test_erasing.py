import gzip
import shutil

import pytest

from support.crashes import run_until
from support.erasing import ERASE, MARKER, holders
from support.site import Site, ids
from support.stores import Embedded
from tallybook.api import Tallybook
from tallybook.project import Project


def load(site):
    site.day(1, f"id,v\n1,a\n70707,{MARKER}\n")
    site.day(2, f"id,v\n1,b\n70707,{MARKER}2\n")
    site.run()


HISTORY = [("2024-01-01", "I", 1, "a"), ("2024-01-02", "U", 1, "b")]


def test_an_erased_key_is_nowhere_and_stays_out_until_the_erasure_is_lifted(site):
    (site.root / "configs/marts").mkdir()
    (site.root / "configs/marts/m.yaml").write_text(
        "start: 2024-01-01\nend: 2024-01-01\nsql: SELECT DATE '{{ ds }}' AS date, v FROM {{ as_of('t') }}\n"
    )
    load(site)
    assert "would erase 2 rows in 2 files" in site.cli(*ERASE[:-1]).output
    assert holders(site)
    assert "the files at the origin" in site.cli(*ERASE, "--reason", "request 1").output
    assert (holders(site), site.history()) == ([], HISTORY)
    assert site.read("sql", "SELECT v FROM marts.m") == [{"v": "a"}]
    later = site.day(3, f"id,v\n1,b\n70707,{MARKER}\n")
    site.run()
    assert site.status(later, "delivery_sqn", "rows", "erased", "unchanged") == (3, 2, 1, 1)
    assert not holders(site)
    site.cli("verify")
    [record] = site.read("erasures", "t", "--lift", 1)
    assert [record[name] for name in ("state", "reason", "rows", "deliveries")] == ["lifted", "request 1", 2, 2]
    site.day(4, "id,v\n1,b\n70707,back\n")
    site.run()
    assert site.show() == [(1, "b"), (70707, "back")]


def test_stores_from_an_older_backup_are_cleaned_and_keep_a_users_own_tables(embedded):
    load(embedded)
    embedded.stores.alter_warehouse(
        "CREATE TABLE own AS SELECT 7 AS n; CREATE VIEW seen AS FROM own, history.t_current"
    )
    restores = [embedded.stores.back_up(store) for store in ("warehouse", "ledger")]
    embedded.cli(*ERASE)
    for restore in restores:
        restore()
    embedded.run()
    assert (holders(embedded), embedded.history()) == ([], HISTORY)
    assert embedded.read("sql", "FROM seen") == [{"n": 7, "id": 1, "v": "b"}]


def test_a_snapshot_keeps_the_scope_that_an_erased_row_gave_it(embedded):
    embedded.config(scope=["v"])
    embedded.day(1, "id,v\n1,north\n2,south\n")
    embedded.day(2, "id,v\n70707,north\n2,south\n")
    embedded.run()
    embedded.cli(*ERASE)
    embedded.cli("rebuild", "t")
    assert embedded.show() == [(2, "south")]


def test_a_file_with_no_rows_left_keeps_its_date_and_is_not_held(embedded):
    embedded.config(as_of={"column": "day"}, load="delta")
    embedded.put("a.csv", "id,v,day\n70707,x,2024-01-01\n")
    embedded.run()
    embedded.cli(*ERASE)
    embedded.put("b.csv", "id,v,day\n70707,y,2024-01-02\n")
    embedded.run()
    for name in "a.csv", "b.csv":
        assert embedded.status(name, "status", "rows", "erased") == ("loaded", 1, 1)
    embedded.cli("verify")


def test_compound_keys_from_a_file_and_other_columns_choose_rows(embedded):
    embedded.config(key=["id", "v"])
    embedded.day(1, 'id,v\n1,a\n1,"b,c"\n2,a\n3,z\n')
    embedded.run()
    (embedded.root / "keys.txt").write_text('01,"b,c"\n2,a\n')
    embedded.cli("erase", "t", "--keys-from", "keys.txt", "--confirm")
    embedded.cli("erase", "t", "--where", "v=z", "--confirm")
    assert embedded.show() == [(1, "a")]
    assert "needs 2 values" in embedded.cli(*ERASE, code=2).output


def test_a_file_that_cannot_be_searched_is_named(embedded):
    embedded.put("t_2024-01-01.csv.gz", gzip.compress(b"id,v\n70707,x\n")[:-12])
    embedded.run(code=1)
    assert "t_2024-01-01.csv.gz could not be searched" in embedded.cli(*ERASE, code=1).output


def test_old_versions_in_a_bucket_are_deleted(production):
    client, bucket = production.stores.s3.client, production.stores.bucket
    client.put_bucket_versioning(Bucket=bucket, VersioningConfiguration={"Status": "Enabled"})
    load(production)
    production.cli(*ERASE)
    for version in client.list_object_versions(Bucket=bucket)["Versions"]:
        stored = client.get_object(Bucket=bucket, Key=version["Key"], VersionId=version["VersionId"])
        assert MARKER.encode() not in stored["Body"].read()
    assert not production.stores.query(f"SELECT 1 FROM pg_stats WHERE histogram_bounds::text LIKE '%{MARKER}%'")


@pytest.mark.slow
def test_an_erasure_that_is_killed_is_finished_by_the_next_run(tmp_path):
    site, saved = Site(tmp_path / "site", Embedded(tmp_path / "site")), tmp_path / "saved"
    load(site)
    shutil.copytree(site.stores.data, saved)
    points = run_until(site, ERASE)
    for point in range(3, points + 1, 4):  # the first two points come before the erasure is recorded
        shutil.rmtree(site.stores.data)
        shutil.copytree(saved, site.stores.data)
        run_until(site, ERASE, point)
        site.run()
        assert (holders(site), site.history()) == ([], HISTORY), point


def test_an_import_loses_the_rows_before_it_is_stored(embedded):
    embedded.cli(*ERASE)
    (embedded.root / "past.csv").write_text(
        f"id,v,dbt_valid_from,dbt_valid_to\n1,a,2023-01-01,\n70707,{MARKER},2023-01-01,\n"
    )
    embedded.cli("import", "t", "past.csv")
    assert (holders(embedded), embedded.show()) == ([], [(1, "a")])
    embedded.cli("verify")


def test_python_erases_a_key_from_a_base_and_its_patches(embedded, monkeypatch):
    monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)
    others = ids(1, 20).removeprefix("id,v\n")
    embedded.day(1, f"id,v\n70707,{MARKER}\n{others}")
    embedded.day(2, f"id,v\n{others}21,new\n")
    embedded.run()
    assert any("added" in key for key in embedded.stores.lake_keys())
    result = Tallybook(Project(embedded.root)).erase("t", 70707, confirm=True)
    assert (result.ok, result.rows) == (True, [("t_2024-01-01.csv", 1)])
    assert (holders(embedded), len(embedded.history())) == ([], 21)
    embedded.cli("verify")


def test_an_erased_column_cannot_change_its_type(embedded):
    load(embedded)
    embedded.cli(*ERASE)
    embedded.config(columns={"id": "decimal(9,2)", "v": "text"})
    assert "id as integer" in embedded.run(code=2)


def hooked(site, body):
    (site.root / "source_defs").mkdir()
    (site.root / "source_defs/t.py").write_text(f"import pandas as pd\ndef wrangle(file):\n    return {body}\n")


def test_a_key_that_a_hook_computes_leaves_the_history_though_its_raw_files_stay(tmp_path):
    site = Site(tmp_path, Embedded(tmp_path))
    hooked(site, "pd.read_csv(file).assign(id=lambda rows: rows.no + 7)")
    site.day(1, f"no,v\n-6,a\n70700,{MARKER}\n")
    site.run()
    assert "its raw file keeps 1 row" in site.cli(*ERASE, code=1).output
    later = site.day(2, f"no,v\n-6,b\n70700,{MARKER}\n")
    assert f"{later} cannot be rewritten" in site.run()
    assert (site.history(), site.status(later, "rows", "erased")) == (HISTORY, (2, 1))
    assert all("/raw/" in key for key in holders(site))
    site.cli("verify")
    site.cli("erasures", "t", "--lift", 1)
    site.run()
    assert (site.show(), site.status(later, "rows", "erased")) == ([(1, "b"), (70707, MARKER)], (2, 0))
    site.cli("verify")


def test_a_search_that_a_hook_has_failed_is_repeated_and_cannot_be_kept(embedded, monkeypatch):
    hooked(embedded, "pd.read_csv(file, sep=__import__('os').environ['SEPARATOR'])")
    monkeypatch.setenv("SEPARATOR", ",")
    load(embedded)
    monkeypatch.delenv("SEPARATOR")
    assert "--doubtful keep" not in embedded.cli(*ERASE, code=1).output
    embedded.cli(*ERASE, "--doubtful", "keep", code=1)
    embedded.day(3, f"id,v\n1,b\n70707,{MARKER}\n")
    embedded.run(code=1)
    monkeypatch.setenv("SEPARATOR", ",")
    embedded.run()
    assert (holders(embedded), embedded.history()) == ([], HISTORY)
    embedded.cli("verify")


def test_a_wrangled_snapshot_keeps_its_scope(tmp_path):
    site = Site(tmp_path, Embedded(tmp_path))
    site.config(scope=["v"])
    hooked(site, "pd.read_csv(file).rename(columns={'area': 'v'})")
    site.day(1, "id,area\n1,north\n2,south\n")
    site.day(2, "id,area\n1,north\n70707,south\n")
    site.run()
    site.cli(*ERASE)
    assert site.show() == [(1, "north")]


def test_a_held_file_in_which_the_key_cannot_be_computed_is_named(embedded):
    embedded.config(columns={"id": {"type": "integer", "sql": "branch || account"}, "v": "text"})
    held = embedded.day(1, f"office,account,v\n70,707,{MARKER}\n")
    embedded.run(code=1)
    assert f"{held} could not be searched" in embedded.cli(*ERASE, code=1).output
    embedded.config(columns={"id": {"type": "integer", "sql": "office || account"}, "v": "text"})
    assert "tallybook rebuild t --confirm" in embedded.run(code=1)
    embedded.cli("rebuild", "t", "--confirm")
    assert holders(embedded) == []


def test_a_scope_that_now_comes_from_the_name_owes_nothing_to_the_erased_rows(embedded):
    embedded.config(columns={"id": "integer", "zone": "integer"}, scope=["zone"])
    embedded.put("z2_2024-01-01.csv", "id,zone\n1,1\n")
    embedded.put("z1_2024-01-02.csv", "id,zone\n2,2\n3,2\n")
    embedded.run()
    embedded.cli("erase", "t", "--key", "2", "--confirm")
    embedded.config(columns={"id": "integer", "zone": {"type": "integer", "from_name": r"z(\d)"}})
    embedded.run()
    assert embedded.show() == [(1, 2), (3, 1)]
