"""Each refusal names an entry. These tests set that entry, and see the file load."""

import re

import pytest
import yaml

from support.site import ids
from tallybook.config.column import Column
from tallybook.service.attention.alert import Alert, Message

DELTA = {"load": "delta", "change_column": "op"}
WITH_V = {"id": "integer", "v": "text"}

# Each case has a file, the config that refuses it, the advice, and the entries that follow the advice.
CASES = {
    "renamed key": (
        "nr,v\n1,a\n", {}, "The key needs id: add the file's name for it to `from`.",
        {"columns": WITH_V | {"id": {"type": "integer", "from": "nr"}}},
    ),
    "renamed column": (
        "id,w\n1,a\n", {}, "to `from`", {"columns": WITH_V | {"v": {"type": "text", "from": "w"}}},
    ),
    "absent column": (
        "id,v\n1,a\n", {"columns": WITH_V | {"w": "text"}}, "make it `optional`",
        {"columns": WITH_V | {"w": {"type": "text", "optional": True}}},
    ),
    "renamed change column": (
        "action,id,v\nI,1,a\n", DELTA, "`change_column.from`", {"change_column": {"from": ["op", "action"]}},
    ),
    "upserts with a new column": (
        "id,v,w\n1,a,x\n", DELTA, "add its unknown columns to `columns`", {"columns": WITH_V | {"w": "text"}},
    ),
    "other change codes": (
        "op,id,v\nA,1,a\n", DELTA, "`change_column.delete`", {"change_column": {"from": "op", "delete": ["X"]}},
    ),
    "no header": ("1,a\n2,b\n", {}, "`format.names`", {"format": {"names": ["id", "v"]}}),
    "two like headers": (
        "id,V,v\n1,x,a\n", {}, "`prefer`", {"columns": WITH_V | {"v": {"type": "text", "prefer": "v"}}},
    ),
    "another date format": (
        "id,v,d\n1,a,2024|31|01\n", {"columns": WITH_V | {"d": "date"}}, "give the column a format",
        {"columns": WITH_V | {"d": {"type": "date", "format": "%Y|%d|%m"}}},
    ),
    "another encoding": (b"id,v\n1,a\n2,\xe9t\xe9\n", {}, "encoding", {"format": {"encoding": "cp1252"}}),
    "an open quote": ('id,v\n1,a\n2,"b\n3,c\n', {}, "quoted", {"format": {"quoted": False}}),
}  # fmt: skip


@pytest.mark.parametrize(("content", "config", "advice", "mended"), CASES.values(), ids=CASES)
def test_following_the_advice_loads_the_file(embedded, content, config, advice, mended):
    embedded.config(**config)
    name = embedded.day(1, content)
    output = " ".join(embedded.run(code=1).split())
    assert name in output and advice in output
    assert ("optional" in output) == ("w" in config.get("columns", ()) or advice in ("to `from`", "`format.names`"))
    embedded.config(**mended)
    embedded.run()
    assert embedded.show()[0][:2] == (1, "a")


def rows(header, row, last=30):
    return "".join(f"{line}\n" for line in [header, *(row.replace("#", str(n)) for n in range(1, last + 1))])


FIRST, SECOND, FULL = "t_2024-01-01.csv", "t_2024-01-02.csv", ids(1, 30)
REQUIRED = {"columns": WITH_V | {"v": {"type": "text", "required": True}}}
WITH_W = {"columns": WITH_V | {"w": "text"}}

# Each case has a config, a file that loads and one that is held, the advised entry, and the column that it is for.
HOLDS = {
    "rejects": ({}, FULL, SECOND, FULL + "".join(f"{n},a,b\n" for n in range(31, 42)) + "42,a\n", "limits", None),
    "trailer": ({}, FULL, SECOND, ids(1, 29) + "X9,sent\nY9,bye\n", "format", None),
    "deletes": ({}, FULL, SECOND, ids(1, 19), "limits", None),
    "correction": ({}, FULL, FIRST, ids(1, 19), "limits", None),
    "blank for good": ({}, FULL, SECOND, rows("id,v", "#,"), "retired", "v"),
    "blank at times": ({}, FULL, SECOND, rows("id,v", "#,"), "allow", "v"),
    "blank, but required": (REQUIRED, FULL, SECOND, rows("id,v", "#,"), "retired", "v"),
    "absent": ({}, FULL, SECOND, rows("id", "#"), "retired", "v"),
    "absent, dated by a column": (
        {"as_of": {"column": "d"}}, "id,v,d\n1,a,2023-05-01\n", SECOND, "id,d\n1,2023-05-02\n", "retired", "v",
    ),
    "exchanged": (WITH_W, rows("id,v,w", "#,a#,b#"), SECOND, rows("id,v,w", "#,b#,a#"), "allow", "v"),
    "future": ({}, FULL, "t_2099-01-02.csv", FULL, "as_of", None),
    "same as_of": ({}, FULL, "t_2024-01-01_pm.csv", FULL, "as_of", None),
    "gap": ({"load": "delta", "gaps": "hold"}, FULL, "t_2024-01-05.csv", FULL, "gaps", None),
    "rule": ({"rules": {"r": {"max_rows": 30}}}, FULL, SECOND, ids(1, 31), "warn", None),
}  # fmt: skip


@pytest.mark.parametrize(("config", "first", "name", "content", "entry", "column"), HOLDS.values(), ids=HOLDS)
def test_the_entry_that_a_hold_spells_out_loads_the_file(embedded, config, first, name, content, entry, column):
    embedded.config(**config)
    embedded.put(FIRST, first, modified="2024-01-01T09:00:00Z")
    for day in (2, 3) if entry == "gaps" else ():
        embedded.day(day, first)
    embedded.run()
    embedded.put(name, content, modified="2024-01-02T09:00:00Z")
    embedded.run(code=1)
    [advised] = map(yaml.safe_load, re.findall(f"`({entry}: .*?)`", *embedded.status(name, "reason")))
    if column:
        columns = embedded.source["columns"]
        advised = {"columns": columns | {column: Column.expand(columns[column]) | advised}}
    elif entry == "warn":
        advised = {"rules": {"r": config["rules"]["r"] | advised}}
    embedded.config(**advised)
    embedded.run(code=None)
    assert embedded.status(name) == "loaded"


def test_many_holds_of_one_cause_are_one_message(embedded):
    for day in range(1, 5):
        embedded.day(day, "id,w\n1,a\n")
    embedded.day(5, "nr,v\n1,a\n")
    output = embedded.run(code=1)
    assert output.count("has no column for") == 2 and "3 more are" in output


def test_a_message_lists_only_so_many_causes():
    alerts = [Alert(key=str(number), title="t", reason="r", advice=[]) for number in range(23)]
    assert "And 3 more" in Message.of("p", alerts, lambda page: None).body
