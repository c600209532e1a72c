"""Stores that are lost, old, too new or tampered with."""

import json
import re
import shutil
import zlib

import pytest
import sqlalchemy as sa

from support import bigquery
from support.site import ids
from tallybook.adapters.ledger import tables
from tallybook.project import Project


@pytest.fixture
def eventful(site):
    """Loaded, late, accepted, replaced, retracted and held deliveries."""
    site.day(1, ids(1, 30) + "31,one,too many\n")
    site.day(4, ids(1, 5))
    site.run(code=1)
    site.older = {store: site.stores.back_up(store) for store in ("warehouse", "ledger")}
    site.cli("accept", "t", "t_2024-01-04.csv")
    for day, text in (1, ids(1, 29)), (2, ids(1, 31)), (3, ids(2, 32)), (5, "id,v\n"):
        site.day(day, text)
    site.run(code=1)
    site.cli("retract", "t", "t_2024-01-03.csv")
    shutil.rmtree(site.root / "inbox")
    (site.root / "inbox").mkdir()
    return site


@pytest.fixture
def small(site):
    site.day(1, "id,v\n1,a\n2,b\n")
    site.day(2, "id,v\n1,x\n2,b,ragged\n")
    site.run()
    return site


def everything(site):
    return site.read("history", "t"), site.read("status", "t")


def lake_key(site, part):
    return next(key for key in site.stores.lake_keys() if part in re.sub(r"/[0-9a-f]{8}\.", "/", key))


def test_the_lake_restores_the_other_stores_without_the_origin(eventful, work):
    site, expected = eventful, everything(eventful)
    for lost, older in [
        (["warehouse"], []),
        (["ledger"], []),
        (["warehouse", "ledger"], []),
        ([], ["warehouse"]),
        ([], ["ledger"]),
        (["ledger"], ["warehouse"]),
    ]:
        for store in lost:
            site.stores.drop(store)
        for store in older:
            site.older[store]()
        site.run(code=1)
        assert everything(site) == expected, (lost, older)
    assert work.staged == []
    site.cli("verify")
    site.cli("rebuild", "t")
    assert everything(site) == expected


@pytest.mark.parametrize("ledger_too", [False, True])
@pytest.mark.parametrize("origin_too", [False, True])
def test_a_lost_lake_never_wipes_the_warehouse(small, ledger_too, origin_too):
    expected = small.history()
    small.stores.delete_from_lake("t")
    if ledger_too:
        small.stores.drop("ledger")
    if origin_too:
        (small.root / "inbox/t_2024-01-01.csv").unlink()
    for command in ["run"], ["run"], ["rebuild", "t", "--confirm"]:
        assert "restore the lake" in small.cli(*command, code=1).output
    assert small.history() == expected
    assert not [key for key in small.stores.lake_keys() if key.startswith("t/")]


def test_a_lake_from_before_an_accept_does_not_undo_it_unasked(site):
    site.day(1, ids(1, 3))
    name = site.day(2, "id,v\n")
    site.run(code=1)
    key = "t/manifests/000002.json"
    older = site.stores.read_lake(key)
    site.cli("accept", "t", name)
    site.stores.write_lake(key, older)
    assert "restore the lake" in site.run(code=1)
    assert site.show() == []


def test_a_lost_staged_table_is_made_again_when_it_is_needed(small):
    small.stores.delete_from_lake("t/staged")
    small.day(3, "id,v\n1,x\n2,b\n")
    small.run()
    assert small.status("t_2024-01-03.csv", "unchanged", "inserted") == (2, 0)


@pytest.mark.parametrize("key", ["tallybook-lake.json", "t/source.json", "t/manifests/000001.json"])
@pytest.mark.parametrize("content", [b"", b'{"format'])
def test_a_damaged_record_in_the_lake_is_named(small, key, content):
    small.stores.write_lake(key, content)
    assert f"{key} in the lake is damaged" in small.run(code=1)


def test_a_damaged_copy_of_a_manifest_in_the_ledger_is_read_from_the_lake(small):
    small.stores.alter_ledger("UPDATE delivery SET manifest = 'nonsense'")
    small.run()
    small.cli("verify")


LEDGER_COMMANDS = [["run"], ["verify"], ["status"], ["rejects", "t"], ["retract", "t", "t_2024-01-01.csv"]]
WAREHOUSE_COMMANDS = [["show", "t"], ["history", "t"], ["diff", "t", "2024-01-01", "2024-01-02"], ["sql", "SELECT 1"]]


def test_a_newer_lake_is_refused(small):
    small.stores.write_lake("tallybook-lake.json", json.dumps({"format_version": 99}).encode())
    for command in LEDGER_COMMANDS + WAREHOUSE_COMMANDS:
        assert "lake has format version 99" in small.cli(*command, code=1).output


def test_a_newer_ledger_is_refused(small):
    small.stores.alter_ledger("UPDATE ledger_version SET version_num = '9999'")
    for command in LEDGER_COMMANDS:
        assert "ledger has format version 9999" in small.cli(*command, code=1).output


def test_a_load_whose_rows_do_not_add_up_in_the_warehouse_is_rolled_back(small):
    small.stores.alter_warehouse("INSERT INTO history.t VALUES (7, 'stray', 'I', '2024-01-03 00:00:00+00', 3)")
    before = small.history()
    name = small.day(3, "id,v\n1,y\n2,b\n")
    assert "do not add up" in small.run(code=1)
    assert (small.history(), small.status(name)) == (before, "pending")
    small.cli("rebuild", "t")
    assert small.show() == [(1, "y"), (2, "b")]


def test_a_load_from_a_staged_table_that_lost_rows_is_rolled_back(small):
    small.day(3, "id,v\n")
    small.run(code=1)
    staged, manifest, empty = (lake_key(small, part) for part in ("000001/rows", "000001.json", "000003/rows"))
    old, new = (str(zlib.crc32(small.stores.read_lake(key))).encode() for key in (staged, empty))
    small.stores.write_lake(staged, small.stores.read_lake(empty))
    small.stores.write_lake(manifest, small.stores.read_lake(manifest).replace(old, new))  # gets past the checksum
    small.stores.drop("warehouse")
    assert "do not add up" in small.run(code=1)


def test_verify_finds_a_flipped_bit_in_a_raw_file_and_nothing_is_made_from_it(small):
    key, expected = lake_key(small, "raw/000001"), small.history()
    small.stores.write_lake(key, small.stores.read_lake(key).replace(b"a", b"c"))
    for command in ["verify"], ["rebuild", "t"]:
        assert f"{key} no longer has its checksum" in small.cli(*command, code=1).output
    assert small.history() == expected


@pytest.mark.parametrize("part", ["rows", "rejects", "protected_keys"])
@pytest.mark.parametrize("damage", ["cut", "swapped"])
def test_verify_finds_a_damaged_staged_file_and_rebuild_mends_it(small, part, damage):
    key, other = lake_key(small, f"000002/{part}"), lake_key(small, "000001/rows")
    small.stores.write_lake(
        key, small.stores.read_lake(key)[:-20] if damage == "cut" else small.stores.read_lake(other)
    )
    assert f"{key} is missing or altered" in small.cli("verify", code=1).output
    small.cli("rebuild", "t")
    small.cli("verify")


TAMPERING = {
    "changed row": ("warehouse", "UPDATE history.t SET v = 'z' WHERE id = 2", "1 row that it should not, and lacks 1"),
    "added row": (
        "warehouse",
        "INSERT INTO history.t SELECT * FROM history.t WHERE id = 2",
        "1 row that it should not",
    ),
    "removed row": ("warehouse", "DELETE FROM history.t WHERE v = 'x'", "(delivery 2): the history has 0 rows"),
    "stray row": ("warehouse", "INSERT INTO history.t (id, delivery_sqn) VALUES (5, 77)", "Delivery 77"),
    "added column": ("warehouse", "ALTER TABLE history.t ADD COLUMN note TEXT", "history.t has been altered"),
    "changed count": ("warehouse", "UPDATE metadata.loaded SET unchanged = 9 WHERE TRUE", "metadata.loaded differs"),
    "dropped view": ("warehouse", "DROP VIEW history.t_current", "history.t_current has been altered"),
    "changed view": (
        "warehouse",
        "CREATE OR REPLACE VIEW history.t_current AS SELECT id, v FROM history.t",
        "history.t_current has been altered",
    ),
    "ledger count": ("ledger", "UPDATE delivery SET inserted = 9", "differs from the lake in inserted"),
    "ledger row": ("ledger", "DELETE FROM delivery WHERE delivery_sqn = 1", "the ledger does not list it"),
    "ledger step": ("ledger", "DELETE FROM delivery_status WHERE step = 2", "metadata.delivery_status differs"),
}


@pytest.mark.parametrize(("store", "statement", "finding"), TAMPERING.values(), ids=TAMPERING)
def test_verify_finds_tampering_and_rebuild_mends_it(small, store, statement, finding):
    if bigquery.TARGET == "emulator" and statement.startswith("ALTER"):
        pytest.skip("the emulator's analyzer finds no table to alter")
    getattr(small.stores, f"alter_{store}")(statement)
    assert finding in small.cli("verify", code=1).output
    small.cli("rebuild", "t")
    small.cli("verify")


def test_the_migrations_give_the_ledger_that_a_first_run_makes(site):
    def shape(ledger):
        db = ledger.database
        found = sa.inspect(sa.create_engine(f"{db.DIALECT}://", creator=db.connect, poolclass=sa.NullPool))
        return {
            table.name: (
                [(c["name"], repr(c["type"]), c["nullable"]) for c in found.get_columns(table.name, db.SCHEMA)],
                found.get_pk_constraint(table.name, db.SCHEMA)["constrained_columns"],
            )
            for table in tables.ALL
        }

    with Project(site.root).ledger() as ledger:
        ledger.prepare()
        ledger.upgrade()  # finds nothing to do
        made = shape(ledger)
    site.stores.drop("ledger")
    with Project(site.root).ledger() as ledger:
        ledger.upgrade()
        assert ledger.exists()
        assert shape(ledger) == made != {}
