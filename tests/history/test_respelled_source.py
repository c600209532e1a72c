"""Source names that differ only in letter case never lose or mix data."""

import pytest

from support.site import ids


def respell(site, old, new):
    (site.root / f"configs/{old}.yaml").rename(site.root / f"configs/{new}.yaml")


def load_and_respell(site):
    """Load a file that only the stores keep, deliver another, and rename t.yaml to T.yaml."""
    first = site.day(1, ids(1, 2))
    site.run()
    (site.root / "inbox" / first).unlink()
    site.day(2, ids(1, 3))
    respell(site, "t", "T")


def test_a_respelled_source_is_refused_until_it_has_its_name_back(site):
    load_and_respell(site)
    for command in "run", "rebuild T", "show T", "status T", "preview T t_2024-01-02.csv":
        assert "Name its config t again" in site.cli(*command.split(), code=2).output
    assert "is stored as t" in site.cli("verify", code=None).output
    respell(site, "T", "t")
    site.run()
    site.cli("verify")
    assert [row[:3] for row in site.history()] == [
        ("2024-01-01", "I", 1),
        ("2024-01-01", "I", 2),
        ("2024-01-02", "I", 3),
    ]


@pytest.mark.parametrize("left", ["lake", "warehouse"])
def test_one_store_is_enough_to_tell(embedded, left):
    load_and_respell(embedded)
    embedded.stores.drop("ledger")
    if left == "lake":
        embedded.stores.drop("warehouse")
    else:
        embedded.stores.delete_from_lake("t")
    assert "is stored as t" in embedded.run(code=2)


def test_a_source_with_no_deliveries_may_be_respelled(site):
    site.run()
    respell(site, "t", "T")
    site.day(1, ids(1, 2))
    site.run()
    assert site.show() == [(1, "v1"), (2, "v2")]
