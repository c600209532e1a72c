"""A large snapshot is staged as a patch on an earlier one. That must leave no trace."""

import tempfile
from fnmatch import fnmatch
from io import BytesIO
from pathlib import Path

import pytest
from hypothesis import Phase, example, given, settings
from hypothesis import strategies as st
from pyarrow.parquet import ParquetFile

from support.site import Site, ids
from support.stores import Embedded

COUNTS = ("name", "status", "reason", "rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
LINES = [f"{key},{value}\n" for key in (1, 2, 3, 4) for value in ("1.5,a", "1.50,a", "1.5,b", "2,a", "bad,a", "7")]
LINES += ['5,1,"two\nlines"\n', '5,1,"x"y\n', ",1,a\n", "\n", "x,1,a\n", "1,1.5,a\r\n"]
STEADY = "".join(f"{key},1,a\n" for key in range(10, 14))


@pytest.fixture
def every_file_is_large(monkeypatch):
    monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)


def patches(site):
    return sorted(int(key.split("/")[-2]) for key in site.stores.lake_keys() if key.endswith("added.parquet"))


def everything(files, winner, min_bytes, max_chain):
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setattr("tallybook.staging.patches.MIN_BYTES", min_bytes)
        patch.setattr("tallybook.staging.patches.MAX_PATCH", 3)
        patch.setattr("tallybook.staging.patches.MAX_DEAD_ROWS", 99)
        patch.setattr("tallybook.staging.patches.MAX_CHAIN", max_chain)
        site = Site(Path(folder), Embedded(Path(folder)))
        columns = {"id": "integer", "n": "decimal(4,2)", "note": {"type": "text", "track": False}}
        site.config(columns=columns, winner=winner)
        for day, lines in files:
            site.day(day, "id,n,note\n" + STEADY + "".join(lines))
            site.run(code=None)
        statuses = [[delivery[field] for field in COUNTS] for delivery in site.read("status", "t")]
        staged = site.read("sql", "SELECT * FROM staged.t ORDER BY ALL")
        return (site.history(), statuses, site.read("rejects", "t"), staged), patches(site)


@pytest.mark.slow
@settings(max_examples=8, phases=[Phase.explicit, Phase.generate])  # shrinking would take minutes
@given(
    files=st.lists(st.tuples(st.integers(1, 5), st.lists(st.sampled_from(LINES), max_size=6)), min_size=5, max_size=5),
    winner=st.sampled_from([None, None, "first", {"highest": "n"}]),
    max_chain=st.sampled_from([30, 30, 2]),
)
@example(files=[(1, []), (2, ['5,1,"x"y\n', "1,7\n", "2,2,a\n", "2,2,a\n"])], winner=None, max_chain=30)
def test_patches_give_exactly_what_whole_tables_give(files, winner, max_chain):
    (whole, none), (patched, some) = (everything(files, winner, min_bytes, max_chain) for min_bytes in (1 << 30, 0))
    assert patched == whole
    assert not none
    last = len(whole[1])
    assert some == [sqn for sqn in range(2, last + 1) if sqn == last or (sqn - 1) % max_chain]


def stored_rows(site, sqn, part):
    [key] = [key for key in site.stores.lake_keys() if fnmatch(key, f"*/{sqn:06}/*.{part}.parquet")]
    return ParquetFile(BytesIO(site.stores.read_lake(key))).metadata.num_rows


def test_a_patch_stores_only_what_changed_since_the_day_before(site, every_file_is_large):
    for day in range(1, 7):
        site.day(day, ids(day, day + 39))
        site.run()
    assert [(stored_rows(site, 6, part)) for part in ("added", "dropped")] == [1, 1]
    site.cli("verify")


def test_rows_that_come_and_go_are_compared_across_several_patches(site, every_file_is_large):
    """The late file is compared with its neighbours in time, which lie far from it in the chain."""
    for day, content in [(1, ids(1, 40)), (3, ids(2, 41)), (4, ids(1, 40)), (5, ids(2, 42)), (2, ids(1, 42))]:
        name = site.day(day, content)
        site.run()
    assert patches(site) == [2, 3, 4, 5]
    assert site.status(name, "inserted", "updated", "deleted", "unchanged") == (2, 0, 0, 40)
    assert site.status(name.replace("02.", "03."), "inserted", "updated", "deleted", "unchanged") == (0, 0, 2, 40)
    site.cli("verify")


def test_a_chain_with_many_dead_rows_is_folded_into_a_whole_table(site, every_file_is_large):
    for day in range(1, 6):
        site.day(day, ids(8 * day, 8 * day + 39))
    site.run()
    assert patches(site) == [2, 3, 5]
    assert stored_rows(site, 4, "rows") == 40
    site.cli("verify")


def test_purging_a_patch_leaves_the_rest_of_its_chain_readable(site, every_file_is_large):
    names = [site.day(day, ids(day, day + 39)) for day in range(1, 5)]
    site.run()
    site.cli("purge", "t", names[1], "--confirm")
    assert patches(site) == [3, 4]
    assert site.status(names[2], "inserted", "deleted") == (2, 2)
    site.cli("verify")


def test_a_file_that_differs_much_or_has_another_header_is_staged_whole(site, every_file_is_large):
    swapped = "v,id\n" + "".join(f"{n},{n}\n" for n in range(1, 41))
    for day, content in enumerate([ids(1, 40), ids(1, 41), ids(1, 41).replace(",v1", ",x1"), ids(2, 41), swapped], 1):
        site.day(day, content)
    site.day(6, swapped + "41,41\n")
    site.run()
    assert patches(site) == [2, 6]
    site.cli("verify")


@pytest.mark.parametrize("lost", ["000001/rows.parquet", "000002/added.parquet", "000002/dropped.parquet"])
def test_a_damaged_base_or_patch_is_made_again(site, every_file_is_large, lost):
    site.day(1, ids(1, 40))
    site.day(2, ids(2, 41))
    site.run()
    [key] = [key for key in site.stores.lake_keys() if fnmatch(key, f"*/{lost.replace('/', '/*.')}")]
    site.stores.write_lake(key, site.stores.read_lake(key).replace(b"PAR1", b"PAR2", 1))
    site.cli("verify", code=1)
    name = site.day(3, ids(1, 40))
    site.run()
    assert site.status(name, "inserted", "updated", "deleted", "unchanged") == (1, 0, 1, 39)
    site.cli("verify")
