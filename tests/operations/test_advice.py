"""Each refusal names an entry. These tests set that entry, and see the file load."""

import pytest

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


def test_many_holds_of_one_cause_are_one_message(embedded):
    for day in range(1, 5):
        embedded.day(day, "id,w\n1,a\n")
    embedded.day(5, "nr,v\n1,a\n")
    output = embedded.run(code=1)
    assert output.count("has no column for") == 2 and "3 more are" in output


def test_a_message_lists_only_so_many_causes():
    alerts = [Alert(key=str(number), title="t", reason="r", advice=[]) for number in range(23)]
    assert "And 3 more" in Message.of("p", alerts, lambda page: None).body
