"""A preview says what a run then does, and writes nothing."""

import pytest

from support.site import Site, ids
from support.stores import Embedded
from tallybook.project import Project
from tallybook.service.read.changes import Selection
from tallybook.service.whatif.review import DeliveryReview

FIELDS = ("status", "reason", "rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
DELTA = {"load": "delta", "change_column": "op"}
STORIES = {  # a config, the days that are there, and the day that is previewed
    "first": ({}, {}, (1, ids(1, 3))),
    "next, past a spared key": ({}, {1: ids(1, 3), 2: "id,v\n1,v1\n2,x,y\n"}, (3, "id,v\n2,v2\n4,a\n4,a\n")),
    "late": ({}, {1: ids(1, 3), 3: ids(1, 9)}, (2, ids(2, 5))),
    "correction": ({}, {1: ids(1, 3), 2: ids(1, 9)}, (2, ids(1, 4))),
    "no columns": ({}, {}, (1, "id,w\n1,a\n")),
    "unreadable": ({}, {}, (1, 'id,v\n1,"a\n')),
    "delta": (DELTA, {1: "op,id,v\nI,1,a\nI,2,b\n"}, (2, "op,id,v\nU,1,a\nD,2,\nU,3,c\n")),
    "late, with later row times": (
        {"load": "delta", "valid_from": "at", "columns": {"id": "integer", "v": "text", "at": "date"}},
        {5: "id,v,at\n1,a,2024-01-01\n"},
        (3, "id,v,at\n1,b,2024-01-02\n"),
    ),
    "append": ({"load": "append", "key": None}, {1: ids(1, 3)}, (2, ids(1, 3))),
}


def everything(site):
    return {path: path.is_file() and path.read_bytes() for path in site.root.rglob("*")}


def preview(site, file):
    before = everything(site)
    [found] = site.read("preview", "t", file)
    assert everything(site) == before
    return found


@pytest.mark.parametrize(("config", "days", "new"), STORIES.values(), ids=STORIES)
def test_it_says_what_a_run_does(embedded, config, days, new):
    embedded.config(**config)
    for day in days.items():
        embedded.day(*day)
        embedded.run()
    name = embedded.day(*new)
    found = preview(embedded, f"inbox/{name}")
    embedded.run(code=None)
    assert tuple(found[field] for field in FIELDS) == embedded.status(name, *FIELDS)


def test_a_file_from_elsewhere_with_its_changes_and_rejects(site):
    site.config(columns={"id": "integer", "v": "decimal(5,2)"})
    site.day(1, "id,v\n1,1\n2,2\n3,3\n")
    site.run()
    (site.root / "new_2024-02-01.csv").write_text("id,v\n1,1.5\n3,x\n4,4\n")
    found = preview(site, "new_2024-02-01.csv")
    assert found["after"] == "t_2024-01-01.csv"
    assert [tuple(row.values()) for row in found["changes"]] == [("I", 4, "4.00"), ("U", 1, "1.50"), ("D", 2, None)]
    reason = "'x' is not a number; if it stands for no value, list it in the column's nulls"
    assert found["rejects"] == [{"line": 3, "column": "v", "reason": reason, "text": "3,x", "further_faults": []}]
    assert "'x' is not a number" in site.cli("preview", "t", "new_2024-02-01.csv").stdout
    assert "nothing new" in site.run()
    site.cli("verify")


def test_a_held_file_shows_what_accepting_it_would_do(embedded):
    embedded.day(1, ids(1, 40))
    embedded.run()
    name = embedded.day(2, ids(1, 5))
    for _ in "before it arrives", "after":
        found = preview(embedded, name)
        assert (found["status"], found["deleted"], len(found["changes"])) == ("held", 35, 10)
        embedded.run(code=1)
        assert found["reason"] == embedded.status(name, "reason")[0]


def test_a_delta_waits_behind_a_held_one(embedded):
    embedded.config(**DELTA)
    embedded.day(1, "op,id,v\nX,1,a\n")
    embedded.run(code=1)
    found = preview(embedded, name := embedded.day(2, "op,id,v\nI,2,b\n"))
    embedded.run(code=1)
    assert (found["status"], found["reason"]) == embedded.status(name, "status", "reason")


def test_under_an_edited_config(embedded):
    embedded.day(1, "id,v\n1,a\n2,b\n")
    embedded.run()
    embedded.config(columns={"id": "integer", "v": {"type": "text", "case": "upper"}})
    found = preview(embedded, name := embedded.day(2, "id,v\n1,A\n2,c\n"))
    assert (found["unchanged"], found["updated"]) == (1, 1)
    embedded.config(columns={"id": "integer", "v": "integer"})
    assert preview(embedded, name)["rejected"] == 2
    assert "`run` would stop" in embedded.cli("preview", "t", name).stderr


def test_an_environment_starts_from_its_base(embedded):
    embedded.settings(environments={"dev": {"based_on": "default"}})
    embedded.day(1, ids(1, 3))
    embedded.run()
    embedded.cli("erase", "t", "--key", "2", "--confirm")
    name = embedded.day(2, "id,v\n1,new\n2,v2\n3,v3\n")
    [found] = embedded.read("preview", "t", name, "--env", "dev")
    assert [found[count] for count in ("inserted", "updated", "unchanged", "erased")] == [0, 1, 1, 1]


def test_it_names_what_the_same_run_would_do_to_other_files(embedded):
    stump = embedded.day(5, ids(1, 5))
    embedded.run()
    late = embedded.day(1, ids(1, 40))
    assert f"In the same run, {stump} would be doubted." in embedded.cli("preview", "t", late).stderr
    embedded.run(code=1)
    embedded.cli("retract", "t", late)
    assert f"{late} would stay retracted." in embedded.cli("preview", "t", late).stderr


def test_purged_bytes_are_refused_under_any_name(embedded):
    purged = embedded.day(1, ids(1, 3))
    embedded.run()
    embedded.cli("purge", "t", purged, "--confirm")
    for name in purged, embedded.day(2, ids(1, 3)):
        assert "was purged" in embedded.cli("preview", "t", name, code=2).output


def test_a_file_that_is_not_there(embedded):
    assert "There is no file" in embedded.cli("preview", "t", "nothing.csv", code=2).output


def test_the_console_offers_no_decision_in_a_project_that_is_not_the_writer(embedded, tmp_path_factory):
    embedded.day(1, ids(1, 3))
    embedded.run()
    root = tmp_path_factory.mktemp("other")
    Site(root, Embedded(root)).settings(lake=str(embedded.root / "data/lake"))
    with (other := Project(root)).open_stores() as stores:
        assert "tallybook claim t" in DeliveryReview(other, stores, "t", 1).effect("retract", Selection()).refusal
