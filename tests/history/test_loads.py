"""Files in, history out: snapshots, deltas and appends, on time, late, corrected and retracted."""

import pytest

from support.model import COUNTS

DELTA = {"load": "delta", "change_column": "op"}
APPEND = {"load": "append", "key": None}


def csv(rows, header="id,v"):
    return "".join(f"{line}\n" for line in [header, *rows.split()])


def brief(site):
    """The history as words such as `2U1,x`: on day 2, an update of key 1 to x."""
    words = (
        f"{int(day[8:10])}{change}{','.join(str(value) for value in values if value is not None)}"
        for day, change, *values in site.history()
    )
    return " ".join(words)


# A config; the runs, each with the rows of some days' files; and the history that they leave.
STORIES = {
    "a key comes, changes, goes and returns": (
        {},
        [{1: "7,oak 8,elm", 2: "8,ash", 3: "8,ash", 4: "7,oak 8,elm"}],
        "1I7,oak 1I8,elm 2D7 2U8,ash 4I7,oak 4U8,elm",
    ),
    "null equals null and nothing else": ({}, [{1: "7, 8, 9,fir", 2: "7, 8,elm 9,"}], "1I7 1I8 1I9,fir 2U8,elm 2U9"),
    "a rejected row keeps its version": (
        {},
        [{1: "7,oak 8,elm", 2: "7,oak 8,a,b", 3: "7,oak 8,p 8,q", 4: "7,oak 8,elm"}],
        "1I7,oak 1I8,elm",
    ),
    "a late snapshot": ({}, [{1: "7,oak", 3: "7,oak"}, {2: "8,elm"}], "1I7,oak 2D7 2I8,elm 3I7,oak 3D8"),
    "an archive": ({}, [{9: "7,oak"}, {1: "7,ash 8,elm", 2: "7,oak"}], "1I7,ash 1I8,elm 2U7,oak 2D8"),
    "a late value is carried past rejected rows": (
        {},
        [{1: "7,oak 8,elm", 3: "7,oak 8,a,b", 4: "7,oak 8,a,b", 5: "7,oak 8,elm"}, {2: "7,oak 8,yew"}],
        "1I7,oak 1I8,elm 2U8,yew 5U8,elm",
    ),
    "a correction": ({}, [{1: "7,oak", 2: "7,typo", 3: "7,ash"}, {2: "7,ash"}], "1I7,oak 2U7,ash"),
    "a delta goes by the live row, not by its letter": (
        DELTA,
        [{1: "U,7,oak I,8,elm", 2: "I,7,ash D,8, D,9,"}],
        "1I7,oak 1I8,elm 2U7,ash 2D8",
    ),
    "a late delta gives later ones their meaning": (
        DELTA,
        [{1: "I,7,oak", 3: "U,7,oak", 4: "D,8,"}, {2: "U,7,ash I,8,elm"}],
        "1I7,oak 2U7,ash 2I8,elm 3U7,oak 4D8",
    ),
    "a corrected delta no longer speaks for the keys that it drops": (
        DELTA,
        [{1: "I,7,oak I,8,elm", 2: "U,8,elm", 3: "D,7,"}, {1: "I,7,oak I,9,fir"}],
        "1I7,oak 1I9,fir 2I8,elm 3D7",
    ),
    "a delta with no change column upserts": ({"load": "delta"}, [{1: "7,oak", 2: "8,elm 8,yew"}], "1I7,oak 2I8,yew"),
    "an append keeps equal rows": (APPEND, [{2: "7,oak 7,oak"}, {1: "7,oak"}], "1I7,oak 2I7,oak 2I7,oak"),
    "a corrected append": (APPEND, [{1: "7,oak", 2: "8,elm"}, {1: "7,oak 9,fir"}], "1I7,oak 1I9,fir 2I8,elm"),
}


@pytest.mark.parametrize(("config", "runs", "history"), STORIES.values(), ids=STORIES)
def test_story(site, config, runs, history):
    site.config(**config)
    for files in runs:
        for day, rows in files.items():
            site.day(day, csv(rows, "op,id,v" if "change_column" in config else "id,v"))
        site.run()
    assert brief(site) == history


def test_every_row_of_a_delta_is_counted(site):
    site.config(**DELTA)
    site.day(1, csv("I,1,a I,2,b I,3,c", "op,id,v"))
    name = site.day(2, csv("U,1,p U,1,q D,2, D,8, U,3,c I,4,d X,5,e", "op,id,v"))
    site.run()
    assert site.status(name, *COUNTS) == (7, 1, 1, 1, 1, 1, 2)


def test_deltas_of_one_moment_apply_by_name_whenever_they_come(site):
    site.config(load="delta")
    for part in 10, 2, 9:
        site.put(f"t_2024-01-01_part{part}.csv", csv(f"7,p{part}"))
        site.run()
    assert (brief(site), site.show()) == ("1I7,p2 1U7,p9 1U7,p10", [(7, "p10")])


def test_new_bytes_under_an_undated_name_are_the_next_delivery(site):
    for day, tree in (1, "oak"), (2, "ash"), (3, "ash"), (4, "oak"):
        site.put("trees.csv", csv(f"7,{tree}"), modified=f"2024-01-0{day}T05:00:00Z")
        site.run()
    assert brief(site) == "1I7,oak 2U7,ash 4U7,oak"
    assert [entry["status"] for entry in site.read("status", "t")] == ["loaded"] * 3

    site.put("trees.csv", csv("7,yew"), modified="2020-01-01T00:00:00Z")
    site.run()
    assert site.show() == [(7, "yew")]


def test_every_version_stays_and_any_can_be_brought_back(site):
    for tree in "oak", "ash", "yew":
        name = site.day(1, csv(f"7,{tree}"))
        site.run()

    def versions():
        return sorted((e["delivery_sqn"], e["status"], e["replaced_by"]) for e in site.read("status", "t"))

    assert versions() == [(1, "replaced", 2), (2, "replaced", 3), (3, "loaded", None)]
    first, second, third = sorted(site.read("status", "t"), key=lambda entry: entry["delivery_sqn"])
    assert second["found_at"] < first["replaced_at"] < third["found_at"] < second["replaced_at"]
    assert third["replaced_at"] is None

    site.cli("retract", "t", name)
    assert (brief(site), versions()) == ("1I7,ash", [(1, "replaced", 2), (2, "loaded", None), (3, "retracted", None)])
    site.cli("accept", "t", f"inbox/{name}", "--sqn", 1)
    assert (brief(site), versions()) == ("1I7,oak", [(1, "loaded", None), (2, "replaced", 1), (3, "retracted", None)])
    site.run()
    assert brief(site) == "1I7,oak"
    raw = [site.stores.read_lake(key).decode() for key in site.stores.lake_keys() if "/raw/" in key]
    assert raw == [csv(f"7,{tree}") for tree in ("oak", "ash", "yew")]


def test_a_decision_about_an_unknown_delivery_is_a_usage_mistake(site):
    name = site.day(1, csv("7,oak"))
    site.run()
    assert f"Did you mean '{name}'" in site.cli("retract", "t", "t_2024-01-1.csv", code=2).output
    assert "no version with sqn 5" in site.cli("accept", "t", name, "--sqn", 5, code=2).output


# A config, the rows of days 1 and 3 to 6, the rows of the late day 2, and the days that must be written.
LATE = {
    "snapshot": ({}, ["7,a 8,a", "7,b 8,b", "7,c 8,c", "7,d 8,d", "7,e 8,e"], "7,z 8,z", [2, 3]),
    "carried by rejects": ({}, ["7,a 8,a", "7,b 8,b,b", "7,c 8,c,c", "7,d 8,d", "7,e 8,e"], "7,z 8,z", [2, 3, 4, 5]),
    "rejects of other keys": ({}, ["7,a 8,a", "7,b 8,b,b", "7,c 8,c", "7,d 8,d", "7,e 8,e"], "7,z 8,a", [2, 3]),
    "delta": ({"load": "delta"}, ["7,a", "8,b", "7,c", "7,d", "9,e"], "7,z", [2, 4]),
    "append": (APPEND, ["7,a", "7,b", "7,c", "7,d", "7,e"], "7,z", [2]),
}


@pytest.mark.parametrize(("config", "on_time", "late", "redone"), LATE.values(), ids=LATE)
def test_a_late_file_redoes_only_what_it_may_change(site, work, config, on_time, late, redone):
    site.config(**config)
    for day, rows in zip([1, 3, 4, 5, 6], on_time, strict=True):
        site.day(day, csv(rows))
    site.run()
    work.forget()
    name = site.day(2, csv(late))
    site.run()
    site.run()
    assert (work.fetched, len(work.staged)) == ([name], 1)
    assert work.written == [f"t_2024-01-0{day}.csv" for day in redone]
