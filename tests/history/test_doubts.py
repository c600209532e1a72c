"""A snapshot that was loaded before the older files is judged again once they have come."""

import pytest

from support.site import ids
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention


@pytest.fixture
def stump(embedded):
    name = embedded.day(9, ids(1, 70))
    embedded.run()
    embedded.day(1, ids(1, 100))
    embedded.day(2, ids(1, 100))
    return name


def test_a_stump_that_came_first_stays_loaded_and_is_named_until_it_is_accepted(embedded, stump):
    for _ in range(2):
        output = embedded.run(code=1)
        assert f"{stump} is doubted" in output and f"tallybook accept t {stump}" in output
    status, reason = embedded.status(stump, "status", "reason")
    assert status == "loaded" and "delete 30 of 100 keys" in reason
    project, history = Project(embedded.root), embedded.history()
    assert [(c.state, c.sqn) for c in needs_attention(project).concerns] == [("doubted", 1)]
    embedded.cli("accept", "t", stump)
    embedded.stores.drop("ledger")
    embedded.day(3, ids(1, 101))
    embedded.run()
    assert (embedded.status(stump, "reason"), embedded.history()[:100]) == ((None,), history[:100])
    embedded.cli("verify")


@pytest.mark.parametrize("way_out", ["retract", "fill the gap", "raise the limit"])
def test_a_doubt_ends_with_its_cause(embedded, stump, way_out):
    embedded.run(code=1)
    if way_out == "retract":
        embedded.cli("retract", "t", stump)
    elif way_out == "fill the gap":
        embedded.day(5, ids(1, 85))
    else:
        embedded.config(limits={"deletes": 40})
    embedded.run()
    assert len(embedded.show()) == (100 if way_out == "retract" else 70)
    embedded.cli("verify")


def test_an_empty_snapshot_that_came_first_is_doubted_for_any_delete(embedded):
    empty = embedded.day(2, "id,v\n")
    embedded.run()
    embedded.day(1, ids(1, 3))
    assert f"{empty} is doubted" in embedded.run(code=1)


def test_a_snapshot_is_doubted_by_the_keys_of_its_own_scope(embedded):
    def region(name, first, last):
        return "id,v\n" + "".join(f"{key},{name}\n" for key in range(first, last + 1))

    embedded.config(scope=["v"])
    north = embedded.day(9, region("north", 1, 20))
    embedded.run()
    embedded.day(1, region("south", 100, 1000))
    embedded.run()
    embedded.day(2, region("north", 1, 40))
    embedded.run(code=1)
    assert "delete 20 of 40 keys" in embedded.status(north, "reason")[0]


def test_a_retraction_alone_raises_no_doubt(embedded):
    names = [embedded.day(day, ids(1, rows)) for day, rows in enumerate([100, 85, 70], 1)]
    embedded.run()
    embedded.cli("retract", "t", names[1])
    embedded.run()
