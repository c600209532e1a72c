"""Files that are held behind one another are one matter, and can be decided on together."""

import pytest

import tallybook
from support.site import ids
from tallybook.errors import UsageError


def dropped(site, last_day=4):
    """Deliver a full file, and then files without 40% of its keys. Return the names of those."""
    site.day(1, ids(1, 100))
    return [site.day(day, ids(1, 60 + day)) for day in range(2, last_day + 1)]


def decided(site):
    return [(row["status"], row["note"]) for row in site.read("status", "t")]


def test_several_files_are_accepted_in_order_of_time_and_only_if_they_need_it(embedded):
    second, third = dropped(embedded, 3)
    fourth, broken, last = embedded.day(4, ids(1, 30)), embedded.day(5, "other\n1\n"), embedded.day(6, ids(1, 5))
    embedded.run(code=1)
    before = decided(embedded)
    assert "no delivery 'typo'" in embedded.cli("accept", "t", second, "typo", code=2).output
    assert "one file" in embedded.cli("retract", "t", second, third, "--sqn", 2, code=2).output
    assert decided(embedded) == before
    output = embedded.cli("accept", "t", last, broken, fourth, third, second, second, "--note", "ok", code=1).output
    assert f"Accepted: {second}, {fourth}." in output and f"Not accepted: {broken}, {last}." in output
    assert decided(embedded)[1:] == [("loaded", "ok"), ("loaded", None), ("loaded", "ok"), *before[4:]]


def test_several_files_are_retracted_in_one_step(embedded):
    embedded.day(1, ids(1, 50))
    names = [embedded.day(2, ids(1, 100)), embedded.day(3, ids(1, 101)), embedded.day(4, ids(1, 52))]
    embedded.run(code=1)  # the last would load if the others were retracted first
    book = tallybook.open(embedded.root)
    with pytest.raises(UsageError, match="at least one"):
        book.retract("t", [])
    assert book.retract("t", names, note="bad").ok
    assert decided(embedded)[1:] == [("retracted", "bad")] * 3
    ended = "SELECT count(*) AS n, count(DISTINCT known_to) AS times FROM history.t_known WHERE id > 50"
    assert embedded.read("sql", ended) == [{"n": 51, "times": 1}]
    assert book.verify().ok and book.rebuild("t").ok
    assert embedded.read("sql", ended) == [{"n": 51, "times": 1}]
