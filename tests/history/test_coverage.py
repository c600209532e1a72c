"""Scopes, kinds and row times: the messages, limits and commands that the state machine does not reach."""

import pytest

from support.model import COUNTS

COLUMNS = {"id": "integer", "region": "text", "v": "text"}
BY_COLUMN = {"scope": ["region"], "columns": COLUMNS}
BY_NAME = {"scope": ["region"], "columns": COLUMNS | {"region": {"type": "text", "from_name": r"^(\w+?)_"}}}
WINDOW = {"scope": {"between": "day"}, "columns": {"id": "integer", "day": "date"}}
BOTH = {"load": {"snapshot": "*full*", "delta": "*changes*"}}
TIMED = {"load": "delta", "valid_from": "at", "columns": {"id": "integer", "v": "text", "at": "date"}}
DATED_BY_COLUMN = {"as_of": {"column": "base"}}


def regions(**ids):
    return "id,region,v\n" + "".join(f"{n},{region},a\n" for region in ids for n in ids[region])


def plain(*ids):
    return "id,v\n" + "".join(f"{n},a\n" for n in ids)


def days(*numbers):
    return "id,day\n" + "".join(f"{n},2023-12-{n:02}\n" for n in numbers)


def send(site, files, code=0):
    for name, text in files.items():
        site.put(name, text)
    return site.run(code=code)


def live_ids(site):
    return [row[0] for row in site.show()]


NORTH_AND_SOUTH = {"a_2024-01-01.csv": regions(north=range(20), south=range(100, 300))}
HOLDS = {  # a config, the loaded files, the next file, and what its hold says or None if it loads
    "disjoint scopes of one day": (
        BY_COLUMN,
        {"a_2024-01-01.csv": regions(north=[1])},
        ("b_2024-01-01.csv", regions(south=[2])),
        None,
    ),
    "overlapping scopes of one day": (
        BY_COLUMN,
        {"a_2024-01-01.csv": regions(north=[1], east=[3])},
        ("b_2024-01-01.csv", regions(south=[2], east=[3])),
        "a_2024-01-01.csv",
    ),
    "two named scopes of one day": (BY_NAME, {"n_2024-01-01.csv": plain(1)}, ("s_2024-01-01.csv", plain(2)), None),
    "one named scope twice": (
        BY_NAME,
        {"n_2024-01-01.csv": plain(1)},
        ("n_2024-01-01_again.csv", plain(2)),
        "n_2024-01-01.csv",
    ),
    "adjoining windows": (WINDOW, {"a_2024-01-01.csv": days(1, 3)}, ("b_2024-01-01.csv", days(4, 6)), None),
    "a window inside another": (
        WINDOW,
        {"a_2024-01-01.csv": days(1, 9)},
        ("b_2024-01-01.csv", days(4, 6)),
        "a_2024-01-01.csv",
    ),
    "most of a small scope": (
        BY_COLUMN,
        NORTH_AND_SOUTH,
        ("a_2024-01-02.csv", regions(north=range(9))),
        "delete 11 of 20 keys",
    ),
    "a little of a large scope": (
        BY_COLUMN,
        NORTH_AND_SOUTH,
        ("a_2024-01-02.csv", regions(south=range(111, 300))),
        None,
    ),
    "an empty named scope": (
        BY_NAME,
        {"n_2024-01-01.csv": plain(1), "s_2024-01-01.csv": plain(2)},
        ("n_2024-01-02.csv", plain()),
        "It is empty and it would delete 1 key",
    ),
    "a window that reaches back and deletes": (
        WINDOW,
        {"a_2024-01-01.csv": days(1, 2, 3), "a_2024-01-02.csv": days(3, 4)},
        ("a_2024-01-03.csv", days(1, 4, 5)),
        "starts earlier than that of a_2024-01-02.csv, and it would delete 1 key from before then",
    ),
    "a window that reaches back and deletes only later rows": (
        WINDOW,
        {"a_2024-01-01.csv": days(1, 2, 3), "a_2024-01-02.csv": days(3, 4)},
        ("a_2024-01-03.csv", days(1, 2, 4, 5)),
        None,
    ),
}


@pytest.mark.parametrize(("config", "loaded", "file", "reason"), HOLDS.values(), ids=HOLDS)
def test_a_snapshot_is_judged_within_its_scope(embedded, config, loaded, file, reason):
    embedded.config(**config)
    send(embedded, loaded)
    before = embedded.history()
    send(embedded, dict([file]), code=int(bool(reason)))
    status, said = embedded.status(file[0], "status", "reason")
    assert (status, embedded.history() == before) == (("held", True) if reason else ("loaded", False))
    assert not reason or reason in said


def test_accepting_a_snapshot_replaces_only_the_one_that_it_overlaps(embedded):
    embedded.config(**BY_COLUMN)
    files = {"a": regions(north=[1], east=[2]), "b": regions(south=[3]), "c": regions(east=[4])}
    send(embedded, files := {f"{name}_2024-01-01.csv": text for name, text in files.items()}, code=1)
    embedded.cli("accept", "t", "c_2024-01-01.csv")
    assert ([*map(embedded.status, files)], live_ids(embedded)) == (["replaced", "loaded", "loaded"], [3, 4])
    embedded.cli("retract", "t", "c_2024-01-01.csv")
    assert ([*map(embedded.status, files)], live_ids(embedded)) == (["loaded", "loaded", "retracted"], [1, 2, 3])


def test_accept_undoes_retract_where_a_config_change_has_made_loaded_snapshots_overlap(embedded):
    embedded.config(**BY_COLUMN)
    send(embedded, files := {"a_2024-01-01.csv": regions(north=[1]), "b_2024-01-01.csv": regions(south=[2])})
    embedded.config(**BY_COLUMN | {"scope": ["v"]})
    embedded.cli("rebuild", "t", "--confirm")
    assert live_ids(embedded) == [2]
    embedded.cli("retract", "t", "a_2024-01-01.csv")
    embedded.cli("accept", "t", "a_2024-01-01.csv")
    assert ([*map(embedded.status, files)], live_ids(embedded)) == (["loaded", "loaded"], [2])
    embedded.cli("verify")


@pytest.mark.parametrize(("south", "loss"), [("s_2024-01-01.csv", "12 keys"), ("s_2024-01-02.csv", "12 of 12 keys")])
def test_regions_without_a_scope_are_held_with_what_accept_would_delete(embedded, south, loss):
    send(embedded, {"n_2024-01-01.csv": plain(*range(12)), south: plain(20, 21)}, code=1)
    [reason] = embedded.status(south, "reason")
    assert "`scope`" in reason
    assert loss in reason


WAITS = {  # a config, a file that is held, the snapshot after it, and the status of a delta after both
    "the whole table": ({}, ("changes", "id,w\n1,a\n"), ("full", plain(1)), "loaded"),
    "the same named scope": (BY_NAME, ("n_changes", "id,w\n1,a\n"), ("n_full", plain(1)), "loaded"),
    "another named scope": (BY_NAME, ("n_changes", "id,w\n1,a\n"), ("s_full", plain(1)), "pending"),
    "a file of unknown scope": (BY_COLUMN, ("changes", "id,w\n1,a\n"), ("full", regions(n=[1])), "pending"),
}


@pytest.mark.parametrize(("config", "gap", "snapshot", "status"), WAITS.values(), ids=WAITS)
def test_a_delta_waits_until_a_snapshot_covers_the_gap(embedded, config, gap, snapshot, status):
    embedded.config(**BOTH | config)
    early, late = "n_changes_2024-01-02.csv", "n_changes_2024-01-04.csv"
    send(embedded, {f"{gap[0]}_2024-01-01.csv": gap[1], early: regions(n=[2]), late: regions(n=[3])}, code=1)
    assert embedded.status(late) == "pending"
    send(embedded, {f"{snapshot[0]}_2024-01-03.csv": snapshot[1]}, code=1)
    assert (embedded.status(early), embedded.status(late)) == ("pending", status)


@pytest.mark.parametrize(
    ("config", "name", "reason"),
    [
        (BOTH, "other_2024-01-01.csv", "fits neither kind"),
        (BOTH, "full_changes_2024-01-01.csv", "fits both kinds"),
        (BY_NAME, "2024-01-01.csv", "gives no value for region"),
    ],
)
def test_a_name_that_does_not_say_what_the_file_covers_fails(embedded, config, name, reason):
    embedded.config(**config)
    assert reason in send(embedded, {name: plain(1)}, code=1)
    embedded.cli("accept", "t", name, code=1)
    assert (embedded.status(name), embedded.show()) == ("failed", [])


MISTAKES = {
    "'v' cannot be a scope": {"scope": ["v"], "columns": {"id": "integer", "v": {"type": "text", "track": False}}},
    "'w' is not a column": {"scope": {"between": "w"}},
    "a list of columns, or {between": {"scope": {"between": "id", "columns": ["v"]}},
    "a delta has a scope only from its name": {"load": "delta", "scope": ["v"]},
    "is for a source with a key": {"load": "append", "key": None, "scope": ["v"]},
    "'v' is not a date or a timestamp": {"valid_from": "v"},
    "needs one group": {"columns": {"id": {"type": "integer", "from_name": "[0-9]+"}}},
    "is not a regular expression": {"columns": {"id": {"type": "integer", "from_name": "("}}},
    "load.delta": {"load": {"snapshot": "full_*"}},
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_in_the_config_is_named(embedded, message):
    embedded.config(**MISTAKES[message])
    result = embedded.cli("run", code=None)
    assert result.exit_code
    assert message in result.output


PREVIEWS = {  # a config, the loaded files, the previewed file, and its inserted, updated, deleted and unchanged
    "a region": (
        BY_NAME,
        {"n_2024-01-01.csv": plain(1, 2), "s_2024-01-01.csv": plain(3)},
        "n",
        plain(2, 4),
        (1, 0, 1, 1),
    ),
    "a full file": (BOTH, {"changes_2024-01-01.csv": plain(1, 2)}, "full", "id,v\n2,b\n", (0, 1, 1, 0)),
    "a row of the past": (
        TIMED,
        {"t_2024-01-01.csv": "id,v,at\n1,b,2023-06-01\n"},
        "t",
        "id,v,at\n1,a,2023-01-01\n1,c,2023-09-01\n",
        (1, 1, 0, 0),
    ),
}


@pytest.mark.parametrize(("config", "loaded", "prefix", "text", "changes"), PREVIEWS.values(), ids=PREVIEWS)
def test_a_preview_has_the_counts_of_the_run(embedded, config, loaded, prefix, text, changes):
    embedded.config(**config)
    send(embedded, loaded)
    embedded.put(name := f"{prefix}_2024-01-02.csv", text)
    [preview] = embedded.read("preview", "t", f"inbox/{name}")
    embedded.run()
    assert tuple(map(preview.get, COUNTS[3:])) == embedded.status(name, *COUNTS[3:]) == changes


def test_a_diff_goes_by_the_times_of_the_rows(embedded):
    embedded.config(**TIMED | {"columns": TIMED["columns"] | {"at": {"type": "date", "track": False}}})
    send(embedded, {"t_2024-01-01.csv": "id,v,at\n1,c,2023-03-01\n1,a,2023-01-01\n2,x,2023-03-01\n"})
    send(embedded, {"t_2024-01-02.csv": "id,v,at\n1,b,2023-02-01\n"})
    differences = embedded.read("diff", "t", "2023-01-15", "2023-02-15")
    assert [tuple(row.values()) for row in differences if row["column"] != "at"] == [(1, "U", "v", "a", "b")]


def based(day, v):
    return f"id,v,base,other\n1,{v},2024-01-{day:02},2024-02-{10 - day:02}\n"


def test_files_that_are_dated_by_a_column_apply_in_that_order_under_each_config(embedded):
    embedded.config(**DATED_BY_COLUMN)
    send(embedded, {"a.csv": based(3, "c"), "b.csv": based(1, "a")})
    send(embedded, {"b.csv": based(2, "b")})  # another date under one name is the next delivery
    send(embedded, {"b.csv": based(2, "B")})  # the same date is a correction
    expected = [("2024-01-01", "I", 1, "a"), ("2024-01-02", "U", 1, "B"), ("2024-01-03", "U", 1, "c")]
    assert embedded.history() == expected

    embedded.config(as_of={"column": "other"})
    embedded.run()
    assert embedded.history() == [("2024-02-07", "I", 1, "c"), ("2024-02-08", "U", 1, "B"), ("2024-02-09", "U", 1, "a")]

    embedded.config(**DATED_BY_COLUMN)
    for store in "warehouse", "ledger":
        embedded.stores.drop(store)
    embedded.run()
    assert embedded.history() == expected
    embedded.cli("verify")


def test_a_late_file_rewrites_only_the_rows_that_it_changes(embedded):
    embedded.config(**BY_COLUMN)
    send(embedded, {"a_2024-01-03.csv": regions(north=[1, 2], south=[3])})
    send(embedded, {"a_2024-01-01.csv": regions(north=[1])})
    known = embedded.read("sql", "SELECT id, delivery_sqn, known_to IS NULL FROM history.t_known ORDER BY ALL")
    assert [tuple(row.values()) for row in known] == [(1, 1, False), (1, 2, True), (2, 1, True), (3, 1, True)]


@pytest.mark.parametrize("where", [None, "v <> 'x'"])
def test_a_full_file_lacks_the_rows_that_it_marks_as_deletes(embedded, where):
    flag = {"from": "gone", "delete": ["true"]}
    embedded.config(load={"snapshot": "full_*", "delta": "changes_*"}, change_column=flag, where=where)
    embedded.put("full_2024-01-01.csv", "id,v,gone\n1,a,false\n2,b,false\n3,c,false\n")
    embedded.put("full_2024-01-02.csv", "id,v,gone\n1,a,false\n2,b,true\n#N/A,d,true\n,e,true\n3,c,true,ragged\n")
    embedded.run()
    assert embedded.show() == [(1, "a"), (3, "c")]
    assert embedded.status("full_2024-01-02.csv", "rows", "filtered", "rejected", "deleted") == (5, 3, 1, 1)


def test_a_snapshot_can_replace_an_overlapping_one_that_arrived_after_it(embedded):
    embedded.config(**BY_COLUMN)
    send(embedded, {"a_2024-01-01.csv": regions(north=[1])})
    send(embedded, {"b_2024-01-01.csv": regions(north=[1, 2])}, code=1)
    for name in "b_2024-01-01.csv", "a_2024-01-01.csv":
        embedded.cli("accept", "t", name)
    embedded.run()
    assert [delivery["status"] for delivery in embedded.read("status", "t")] == ["loaded", "replaced"]
    embedded.cli("verify")
