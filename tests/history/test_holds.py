"""Each hold, on both sides of its limits, and the ways out of it."""

import pytest

from support.site import ids


def ragged(first, last):
    return "".join(f"{n},one,too many\n" for n in range(first, last + 1))


# A config, the first day's file, the second's, and words of the reason for holding it; None if it loads.
CASES = {
    "a column is absent": ({}, ids(1, 2), "id,worth\n1,a\n", "worth"),
    "a column is unknown": ({}, ids(1, 2), "id,v,worth\n1,a,b\n", None),
    "all rows are rejected": ({}, ids(1, 2), "id,v\n" + ragged(1, 2), "All of its rows"),
    "10 rejects": ({}, ids(1, 11), ids(1, 1) + ragged(2, 11), None),
    "11 rejects, 5%": ({}, ids(1, 220), ids(1, 209) + ragged(210, 220), None),
    "11 rejects, over 5%": ({}, ids(1, 219), ids(1, 208) + ragged(209, 219), "11 of 219"),
    "rejects within a wider limit": ({"limits": {"rejects": 50}}, ids(1, 22), ids(1, 11) + ragged(12, 22), None),
    "10 deletes": ({}, ids(1, 11), ids(1, 1), None),
    "11 deletes, 20%": ({}, ids(1, 55), ids(1, 44), None),
    "11 deletes, over 20%": ({}, ids(1, 54), ids(1, 43), "11 of 54"),
    "deletes over a narrower limit": ({"limits": {"deletes": "5%"}}, ids(1, 100), ids(1, 89), "limit of 5%"),
    "a delta may delete all": (
        {"load": "delta", "change_column": "v", "columns": {"id": "integer"}},
        "id,v\n" + "".join(f"{n},I\n" for n in range(20)),
        "id,v\n" + "".join(f"{n},D\n" for n in range(20)),
        None,
    ),
    "empty": ({}, ids(1, 1), "id,v\n", "empty"),
    "empty, with nothing to delete": ({}, "id,v\n", "id,v\n", None),
    "cut off": ({}, ids(1, 5), ids(1, 3) + "4", "cut off"),
    "cut off, with nothing to delete": ({}, ids(1, 4), ids(1, 3) + "4", None),
    "an unreadable key": ({}, ids(1, 2), ids(1, 1) + "two,v2\n", "line 3"),
    "an unreadable key, with nothing to delete": ({}, ids(1, 1), ids(1, 1) + "two,v2\n", None),
    "a missing key": ({}, ids(1, 2), ids(1, 1) + ",v2\n", None),
}


@pytest.mark.parametrize(("config", "first", "second", "reason"), CASES.values(), ids=CASES)
def test_hold(site, config, first, second, reason):
    site.config(**config)
    site.day(1, first)
    name = site.day(2, second)
    output = site.run(code=int(bool(reason)))
    assert site.status(name) == ("held" if reason else "loaded")
    if reason:
        assert reason in output
        assert {day for day, *_ in site.history()} == {"2024-01-01"}


def test_a_held_snapshot_blocks_nothing_and_can_be_accepted_or_retracted(site):
    site.day(1, ids(1, 40))
    name = site.day(2, ids(1, 10))
    last = site.day(3, ids(1, 40))
    assert f"tallybook accept t {name}" in site.run(code=1)
    assert site.status(last, "status", "inserted") == ("loaded", 0)
    site.cli("accept", "t", name)
    assert (site.status(name, "deleted"), site.status(last, "inserted")) == ((30,), (30,))
    site.cli("retract", "t", name)
    site.run()
    assert len(site.history()) == 40


def test_a_held_delivery_is_judged_again_against_the_one_now_before_it(site):
    site.day(1, ids(1, 40))
    name = site.day(3, ids(1, 22))
    site.run(code=1)
    site.day(2, ids(1, 31))
    site.run()
    assert site.status(name, "status", "deleted") == ("loaded", 9)


def test_a_loaded_delivery_stays_loaded_whatever_comes_before_it(site):
    name = site.day(2, ids(1, 2))
    site.run()
    site.day(1, ids(1, 40))
    site.run(code=1)  # the later one is doubted
    assert site.status(name, "status", "deleted") == ("loaded", 38)


@pytest.mark.parametrize(("content", "status"), [("id,worth\n1,a\n", "held"), ('id,v\n1,"open\n', "failed")])
def test_deltas_wait_behind_one_that_only_mending_can_load(site, content, status):
    site.config(load="delta")
    stuck, waiting = site.day(1, content), site.day(2, ids(1, 1))
    site.run(code=1)
    assert (site.status(stuck), site.status(waiting)) == (status, "pending")
    assert "cannot be accepted" in site.cli("accept", "t", stuck, code=1).output
    site.day(1, ids(2, 2))
    site.run()
    assert [entry["status"] for entry in site.read("status", "t")] == ["replaced", "loaded", "loaded"]


def test_an_accept_that_is_refused_leaves_the_stores_in_agreement(site):
    site.config(load="delta")
    site.day(1, "id,worth\n1,a\n")
    waiting = site.day(2, "id,worth\n1,b\n")
    site.run(code=1)
    site.cli("accept", "t", waiting, code=1)
    site.cli("verify")


@pytest.mark.parametrize(("day", "content"), [(1, "id,v\n"), (1, ids(1, 2) + "3"), (2, "id,v\n"), (2, ids(1, 3))])
def test_a_bad_correction_leaves_the_loaded_version_in_place(site, day, content):
    site.day(1, ids(1, 30))
    site.day(2, ids(1, 30))
    site.run()
    name = site.day(day, content)
    site.run(code=1)
    assert (site.status(name), len(site.show("2024-01-01")), len(site.history())) == ("held", 30, 30)


def test_a_second_snapshot_for_one_moment_replaces_the_first_only_if_accepted(site):
    first = site.day(1, "id,v\n1,draft\n")
    site.put(second := "t_2024-01-01_v2.csv", "id,v\n1,final\n")
    site.run(code=1)
    assert first in site.status(second, "reason")[0]
    site.cli("accept", "t", second)
    assert (site.show(), site.status(first, "status", "replaced_by")) == ([(1, "final")], ("replaced", 2))


@pytest.mark.parametrize(("again", "status"), [(ids(1, 6), "held"), (ids(3, 8), "loaded")])
def test_an_undated_append_that_repeats_most_of_itself_is_held(site, again, status):
    site.config(load="append", key=None)
    site.put("log.csv", ids(1, 4), modified="2024-01-01T00:00:00Z")
    site.run()
    site.put("log.csv", again, modified="2024-01-02T00:00:00Z")
    site.run(code=int(status == "held"))
    assert site.status("log.csv") == status
