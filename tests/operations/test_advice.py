"""Each refusal names an entry. These tests set that entry, and see the file load."""

import html
import json
import re

import pytest
import yaml

from support.console import serving, words
from support.site import ids
from tallybook.config import document
from tallybook.config.column import Column
from tallybook.config.editing import edited
from tallybook.config.table_spec import TableSpec
from tallybook.service.attention.alert import Alert, Message
from tallybook.service.drafting.undoing import lossless_choices
from tallybook.service.drafting.writing import inline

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
    assert ("`optional`" in output) == ("w" in config.get("columns", ()) or advice in ("to `from`", "`format.names`"))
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


def follow(site, output, choice=0):
    """Change the config by the lines that a command has printed, in their order, and by nothing else."""
    shown = re.findall(r"In (configs/\S+), (\w+)\D+(\d+).*:\n((?:[-+].*\n)+)", output.split("  Or: ")[choice])
    assert shown, output
    for file, verb, number, diff in shown:
        lines, start = (site.root / file).read_text().split("\n"), int(number) - (verb != "add")
        removed, added = ([line[1:] for line in diff.splitlines() if line[0] == mark] for mark in "-+")
        assert lines[start : start + len(removed)] == removed
        lines[start : start + len(removed)] = added
        (site.root / file).write_text("\n".join(lines))


def cases(table, usual):
    """Return a table's cases. Those not named as `usual` are left to the extended suite."""
    return [
        pytest.param(case, id=name, marks=() if name in usual else pytest.mark.extended) for name, case in table.items()
    ]


def with_v(**entries):
    return {"columns": WITH_V | {"v": {"type": "text", **entries}}}


RENAMED = rows("id,amount", "#,v#", 31)
# Each case has a config, a file that loads, a later one, and the last live row once the shown lines are written.
EDITS = {
    "renamed": ({}, FULL, RENAMED, (31, "v31")),
    "renamed again": (with_v(**{"from": ["x", "v"]}), FULL, RENAMED, (31, "v31")),
    "renamed optional": (with_v(optional=True), FULL, RENAMED, (31, "v31")),
    "renamed key": ({}, FULL, rows("nr,v", "#,v#", 31), (31, "v31")),
    "renamed, with other keys": ({"load": "delta"}, FULL, "id,amount\n31,x\n", (31, "x")),
    "renamed change column": (DELTA, "op,id,v\nI,1,a\nI,2,b\n", "action,id,v\nD,2,b\n", (1, "a")),
    "renamed, beside an unread one": ({}, rows("id,v,x", "#,v#,1"), rows("id,w,x", "#,v#,1", 31), (31, "v31")),
    "gone": ({}, FULL, rows("id", "#", 31), (31, None)),
    "gone, and another new": ({}, rows("v,id", "v#,#"), rows("id,w", "#,w#", 31), (31, None, "w31")),
    "ambiguous": ({}, FULL, rows("id,V,v", "#,x,v#", 31), (31, "v31")),
    "unit": ({}, rows("id,v ($)", "#,v#"), rows("id,v (€)", "#,v#", 31), (31, "v31")),
    "deletes": ({"limits": {"rejects": 3}}, FULL, ids(1, 10), (10, "v10")),
    "trailer": ({"format": {"delimiter": ","}}, FULL + "X,\nY,\n", ids(1, 29) + "X9,sent\nY9,bye\n", (29, "v29")),
    "encoding": ({"format": {"encoding": "cp1252"}}, "id,v\n1,Zoë\n".encode("cp1252"), "id,v\n1,Zoë\n", (1, "Zoë")),
    "emptied": (with_v(allow=["rescaled", "one_value"]), FULL, rows("id,v", "#,"), (30, None)),
    "rule": ({"rules": {"r": {"max_rows": 30}}}, FULL, ids(1, 31), (31, "v31")),
}  # fmt: skip


@pytest.mark.parametrize("case", cases(EDITS, ["renamed change column", "gone, and another new", "deletes"]))
def test_the_shown_lines_load_the_file_and_keep_the_history(embedded, case):
    config, first, second, last = case
    embedded.config(**config)
    embedded.day(1, first)
    embedded.run()
    before, name = embedded.show(), embedded.day(2, second)
    follow(embedded, embedded.run(code=1))
    embedded.run()
    assert embedded.status(name) == "loaded" and embedded.show()[-1] == last
    assert [row[:2] for row in embedded.show("2024-01-01")] == before


BLOCK = "columns:\n  id: integer\n  v:\n    type: text  # why\n    from:\n    - a\n# end\nkey: id\n"
LAYOUTS = {
    "block": BLOCK,
    "an empty entry": f"limits:  # none yet\n{BLOCK}",
    "flow": "{columns: {id: integer, v: {type: decimal(9,2), from: a}}, key: id}",
    "JSON": json.dumps(yaml.safe_load(BLOCK), indent="\t"),
    "JSON on one line": json.dumps(yaml.safe_load(BLOCK)),
}


@pytest.mark.parametrize("text", LAYOUTS.values(), ids=LAYOUTS)
def test_an_edit_keeps_the_style_of_the_config(text):
    settings = [
        (("columns", "v", "from"), ["a", "b: #"]), (("columns", "v", "optional"), "true"), (("key",), None),
        (("columns", "id", "from"), "nr"), (("columns", "no"), "text"), (("limits", "deletes"), "50"),
    ]  # fmt: skip
    after, kind = edited(text, settings, inline), document.parse(text.expandtabs(), "")["columns"]["v"]["type"]
    v = {"type": kind, "from": ["a", "b: #"], "optional": "true"}
    columns = {"id": {"type": "integer", "from": "nr"}, "v": v, "no": "text"}
    found = json.loads(after) if '"' in text else document.parse(after, "")
    assert found == {"columns": columns, "limits": {"deletes": "50"}}
    assert all(comment in after for comment in re.findall("# .*", text))


REFUSED = {
    "only the new header": with_v(**{"from": "amount"}),
    "the columns renamed": {"columns": {"nr": "integer", "amount": "text"}, "key": ["nr"]},
    "a narrower type": {"columns": WITH_V | {"v": "integer"}},
    "a filter": {"where": "id > 25"},
}


@pytest.mark.parametrize("config", cases(REFUSED, ["the columns renamed"]))
def test_a_refused_change_is_first_offered_the_edit_that_loses_nothing(embedded, config):
    embedded.day(1, FULL)
    embedded.run()
    before = embedded.show()
    embedded.config(**config)
    output = embedded.run(code=1)
    assert output.index("To lose nothing") < output.index("--confirm") and "`optional`" not in output
    follow(embedded, output)
    assert "--confirm" not in embedded.cli("status").output
    embedded.run()
    assert embedded.show() == before


def test_a_column_that_gave_way_to_another_is_kept_unless_it_was_renamed():
    old, new = (TableSpec.model_validate({"key": "id", "columns": {"id": "integer", n: "text"}}) for n in "vw")
    renamed, replaced = lossless_choices(old, new)
    assert renamed == ("To lose nothing, if w is the new name of v", [(("columns", "w", "from"), ["v", "w"])])
    assert dict(replaced[1]) == {
        ("columns", "v"): {"type": "text", "optional": True},
        ("columns", "w", "optional"): True,
    }


def test_the_shown_lines_for_new_columns_can_be_written_in_their_order(embedded):
    text = "files: inbox/**\nkey: id\ncolumns:\n  v:\n    type: text\n  id:\n    required: true\n    type: integer\n"
    (embedded.root / "configs/t.yaml").write_text(text)
    embedded.day(1, rows("v,id", "v#,#"))
    embedded.day(2, rows("amount,id,w", "v#,#,w#"))
    follow(embedded, embedded.run(code=1))
    embedded.day(3, rows("amount,id,w,x", "v#,#,w#,#"))
    assert "`tallybook status t`" in embedded.run()
    follow(embedded, embedded.cli("status", "t").output)
    embedded.run()
    assert embedded.show()[-1] == ("v30", 30, "w30", 30)


def test_every_place_shows_the_lines_without_the_origin_and_follows_the_config(site):
    site.settings(console_url="https://console.example.com")
    site.config(files="inbox/t_*.csv")
    site.day(1, FULL)
    site.run()
    name, line = site.day(2, RENAMED), "  v: {type: text, from: [v, amount]}"
    outputs = [site.run(code=1)]
    assert line in site.cli("preview", "t", name).output
    (site.root / "inbox" / name).rename(site.root / "other.csv")
    for output in *outputs, site.cli("status").output:
        assert line in output and "https://console.example.com/sources/t/deliveries/2" in output
    assert "would be passed over" in site.cli("preview", "t", "other.csv").output
    with serving(site.root) as console:
        tried = [console.post("/sources/t/try", files={"file": (n, RENAMED)}) for n in ("t_2024-01-03.csv", "x.csv")]
        for page in console.get("/"), console.get("/sources/t/deliveries/2"), tried[0]:
            assert f"<ins>{line}" in html.unescape(page.text)
        assert ["would be passed over" in words(page) for page in tried] == [False, True]
        site.config(**with_v(**{"from": "amount"}))
        site.run(code=1)
        assert "from: [v, amount]" in console.text("/") and "was refused" in console.text("/")
        site.config(**with_v(**{"from": ["v", "amount"]}))
        inbox = console.text("/")
        assert "--confirm" not in inbox and "configs/t.yaml" not in inbox and "judges it again" in inbox


def test_no_lines_are_shown_that_have_a_cell_or_an_address(embedded):
    embedded.day(1, FULL)
    embedded.run()
    embedded.day(2, "v,Ann Secret\n2,b\n")
    assert "Secret" not in embedded.run(code=1)
    embedded.day(2, RENAMED)
    (embedded.root / "configs/t.yaml").write_text(json.dumps(embedded.source | {"description": "https://u:pw@host"}))
    assert "pw@" not in embedded.run(code=1)


def test_many_holds_of_one_cause_are_one_message(embedded):
    for day in range(1, 5):
        embedded.day(day, "id,w\n1,a\n")
    embedded.day(5, "nr,v\n1,a\n")
    output = embedded.run(code=1)
    assert output.count("has no column for") == 2 and "3 more are" in output


def test_a_message_lists_only_so_many_causes():
    alerts = [Alert(key=str(number), title="t", reason="r", advice=[]) for number in range(23)]
    assert "And 3 more" in Message.of("p", alerts, lambda page: None).body
