"""Holds for deliveries whose rows or columns look wrong beside those of earlier ones."""

import pytest

from support.site import ids

APPEND, DELTA = {"load": "append", "key": None}, {"load": "delta"}
TWO = {"columns": {"id": "integer", "a": "text", "b": "text"}}
FEE = {"columns": {"id": "integer", "fee": {"type": "decimal(9,2)", "optional": True}}}
PRICE = {"columns": {"id": "integer", "usd": {"type": "integer", "from": "Price ($)"}}}
BOTH_PRICES = {"columns": {"id": "integer", "usd": {"type": "integer", "from": ["Price ($)", "Price (€)"]}}}


def rows(header, row, last=40, first=1):
    return f"{header}\n" + "".join(row.replace("#", str(n)) + "\n" for n in range(first, last + 1))


def check(site, name, reason):
    site.run(code=int(bool(reason)))
    status, said = site.status(name, "status", "reason")
    assert status == ("held" if reason else "loaded")
    if reason:
        assert reason in said
        site.cli("accept", "t", name)
        assert site.status(name) == "loaded"


# A config, the first day's file, the second's, and words of the reason for holding it; None if it loads.
NEXT_DAY = {
    "a column goes blank": ({}, ids(1, 11), rows("id,v", "#,", 11), "no value at all in v"),
    "in a delta": (DELTA, ids(1, 40), rows("id,v", "#,", 11), "for 11 keys"),
    "a delta clears a column that is mostly empty": (
        DELTA,
        rows("id,v", "#,", 99, 12) + rows("", "#,timeout", 11),
        rows("id,v", "#,", 11),
        None,
    ),
    "numbers of two types change places": (
        {"columns": {"id": "integer", "a": "integer", "b": "decimal(9,2)"}},
        rows("id,a,b", "#,#,#00"),
        rows("id,a,b", "#,#00,#"),
        "exchange",
    ),
    "for few keys": ({}, ids(1, 10), rows("id,v", "#,", 10), None),
    "but for one value": ({}, ids(1, 40), rows("id,v", "#,", 39) + "40,v40\n", None),
    "it was always blank": (TWO, rows("id,a,b", "#,x,"), rows("id,a,b", "#,y,"), None),
    "an optional column ends": (FEE, rows("id,fee", "#,#.50"), rows("id,other", "#,7"), None),
    "it ends in a delta": (FEE | DELTA, rows("id,fee", "#,#.50"), rows("id", "#"), "fee"),
    "it is renamed": (FEE, rows("id,fee", "#,#.50"), rows("id,note,charge", "#,n#,#.5"), "now under charge"),
    "two columns change places": (TWO, rows("id,a,b", "#,a#,b#"), rows("id,a,b", "#,b#,a#"), "a and b exchange"),
    "they do in a delta": (TWO | DELTA, rows("id,a,b", "#,a#,b"), rows("id,a,b", "#,b,a#", 11), "a and b exchange"),
    "they do for half of the keys": (
        TWO,
        rows("id,a,b", "#,a#,b#"),
        rows("id,a,b", "#,b#,a#", 20) + rows("", "#,a#,b#", 40, 21),
        None,
    ),
    "a value moves on": (TWO, rows("id,a,b", "#,a#,b#"), rows("id,a,b", "#,c#,a#"), None),
    "two flags flip": (TWO, rows("id,a,b", "#,Y,N"), rows("id,a,b", "#,N,Y"), None),
    "another currency": (PRICE, "id,Price ($)\n1,10\n", "id,Price (€)\n1,9\n", "unit €"),
    "a share": (PRICE, "id,Price ($)\n1,10\n", "id,Price %\n1,9\n", "unit %"),
    "the same currency": (PRICE, "id,Price ($)\n1,10\n", "id,$ price\n1,9\n", None),
    "a currency that is listed": (BOTH_PRICES, "id,Price ($)\n1,10\n", "id,Price (€)\n1,9\n", None),
    "fewer rows and no last line break": ({}, ids(1, 5), ids(1, 3) + "4,v", "line break"),
    "as many rows": ({}, ids(1, 4), ids(1, 4).strip(), None),
    "there never was one": ({}, ids(1, 5).strip(), ids(1, 4).strip(), None),
    "an append of another day": (APPEND, ids(1, 30), ids(1, 30), None),
}


@pytest.mark.parametrize(("config", "first", "second", "reason"), NEXT_DAY.values(), ids=NEXT_DAY)
def test_the_next_day(embedded, config, first, second, reason):
    embedded.config(**config)
    embedded.day(1, first)
    check(embedded, embedded.day(2, second), reason)


def test_old_values_of_a_delta_come_from_the_warehouse(site):
    site.config(**TWO | DELTA)
    site.day(1, rows("id,a,b", "#,a#,b#"))
    site.run()
    check(site, site.day(2, rows("id,a,b", "#,b#,a#")), "exchange")


CORRECTIONS = {
    "empty": (DELTA, ids(1, 1), "id,v\n", "is empty"),
    "of an empty file": (DELTA, "id,v\n", ids(1, 1), None),
    "other keys": (DELTA, ids(1, 2), ids(3, 3), "as_of"),
    "cut off in a value": (DELTA, "id,v\n1,a\n2,12345\n", "id,v\n1,a\n2,12", "cut off"),
    "saved without a last line break": ({}, "id,v\n1,a\n", "id,v\n1,b", None),
    "a stump": ({}, ids(1, 54), ids(1, 43), "lacks 11"),
    "20% shorter": ({}, ids(1, 55), ids(1, 44), None),
    "10 keys shorter": (DELTA, ids(1, 11), ids(1, 1), None),
    "a short append": (APPEND, ids(1, 54), ids(1, 43), "lacks 11"),
    "an append with other rows": (APPEND, ids(1, 54), ids(101, 150), None),
    "a blank column": ({}, ids(1, 40), rows("id,v", "#,"), "no value at all"),
    "columns put right": (TWO, rows("id,a,b", "#,b#,a#"), rows("id,a,b", "#,a#,b#"), None),
}


@pytest.mark.parametrize(("config", "first", "second", "reason"), CORRECTIONS.values(), ids=CORRECTIONS)
def test_a_correction(embedded, config, first, second, reason):
    embedded.config(**config)
    embedded.day(1, first)
    embedded.run()
    check(embedded, embedded.day(1, second), reason)


@pytest.mark.parametrize(
    ("first", "second", "content", "reason"),
    [
        ("t_2024-01-01.csv", "t_2024-01-01 (1).csv", ids(1, 30), "30 of the 30 rows of t_2024-01-01.csv"),
        ("t_2024-01-01.csv", "u_2024-01-01.csv", ids(15, 50), "16 of the 30"),
        ("t_2024-01-01.csv", "u_2024-01-01.csv", ids(16, 50), None),
        ("t.csv", "t_v2.csv", ids(2, 30), "29 of the 30"),
        ("t.csv", "again.csv", ids(1, 31), "30 of the 30"),
        ("t.csv", "other.csv", ids(2, 31), None),
        ("t.csv", "Copy of t.csv", ids(1, 20), "20 of the 30"),
        ("t_2024-01-01.csv", "t_2024-01-01_v2.csv", ids(1, 12), "12 of the 30"),
    ],
)
def test_an_append_that_is_sent_again_under_another_name(embedded, first, second, content, reason):
    embedded.config(**APPEND)
    embedded.put(first, ids(1, 30), modified="2024-01-01T00:00:00Z")
    embedded.run()
    embedded.put(second, content, modified="2024-01-02T00:00:00Z")
    check(embedded, second, reason)


def test_a_held_correction_makes_no_delta_wait(embedded):
    embedded.config(**DELTA)
    embedded.day(1, ids(1, 2))
    embedded.run()
    correction, later = embedded.day(1, "id,v\n"), embedded.day(2, ids(3, 3))
    embedded.run(code=1)
    assert (embedded.status(correction), embedded.status(later)) == ("held", "loaded")


@pytest.mark.parametrize(
    ("versions", "statuses"),
    [
        ([ids(1, 40), ids(1, 34) + "35,v", ids(1, 41)], ["loaded", "replaced", "loaded"]),
        ([ids(1, 40), ids(1, 5), ids(1, 34) + "35,v", ids(1, 41)], ["loaded", "replaced", "replaced", "loaded"]),
        ([ids(1, 34) + "35,v", ids(1, 41)], ["replaced", "loaded"]),
        ([ids(1, 40), ids(1, 41)], ["loaded", "loaded"]),
        ([ids(1, 40).strip(), ids(1, 41).strip()], ["loaded", "loaded"]),
    ],
)
def test_a_half_written_file_leaves_no_trace_and_one_that_grows_keeps_its_past(embedded, versions, statuses):
    for day, content in enumerate(versions, 1):
        embedded.put("t.csv", content, modified=f"2024-01-0{day}T00:00:00Z")
        embedded.run(code=None)
    assert [entry["status"] for entry in embedded.read("status", "t")] == statuses
    assert [(change, key) for _, change, key, _ in embedded.history()] == [("I", key) for key in range(1, 42)]
    assert embedded.history()[-1][0] == f"2024-01-0{len(versions)}"
    embedded.cli("verify")
