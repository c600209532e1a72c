import pytest

from support.quality import offenders, verdicts
from support.site import ids
from tallybook.project import Project
from tallybook.staging import patches

COLUMNS = {"id": "integer", "n": "integer", "v": "text"}
ROWS = "id,n,v\n1,5,a\n2,-1,SECRET\n3,,\n4,9223372036854775807,7\n"
RULES = {
    "positive": ({"sql": "N > 0 -- NULL passes"}, 1),
    "two_columns": ({"sql": "n > id"}, 1),
    "cast": ({"sql": "CAST(v AS INTEGER) > 0"}, 2),
    "overflow": ({"sql": "n * n > 0"}, 1),
    "letters": ({"sql": "list_bool_and([c >= 'a' FOR c IN string_split(v, '')])"}, 2),
    "filled": ({"column": "n", "required": True}, 1),
    "known": ({"column": "v", "accepted": ["a", "7"]}, 1),
    "range": ({"column": "n", "min": 0, "max": 10}, 2),
    "shape": ({"column": "v", "pattern": "[a-z]"}, 2),
    "kept": ({"sql": "id < 10"}, 0),
}


@pytest.mark.parametrize("warn", [False, True])
def test_each_rule_counts_its_own_rows(embedded, warn):
    embedded.config(columns=COLUMNS, rules={name: rule | {"warn": warn} for name, (rule, _) in RULES.items()})
    embedded.day(1, ROWS + "5,6,\n")
    output = embedded.run()
    expected = {f"rule_{name}": ("warn" if rows and warn else "pass", rows) for name, (_, rows) in RULES.items()}
    assert offenders(embedded) == expected
    assert [row[0] for row in embedded.show()] == ([1, 2, 3, 4, 5] if warn else [5])
    assert ("Warning: t_2024-01-01.csv breaks the rule cast: 2 of 5 rows" in output) == warn
    assert "SECRET" not in output + str(verdicts(embedded))


def test_a_columns_own_entries_are_checks_too(embedded):
    columns = {"id": "integer", "n": {"type": "integer", "required": True, "min": 0}}
    embedded.config(columns=columns | {"v": {"type": "text", "accepted": "a", "pattern": "."}})
    embedded.day(1, ROWS + "5,unreadable,a\n6,-1\n")
    embedded.run()
    counts = {"column_n_required": 1, "column_n_min": 1, "column_v_accepted": 2, "column_v_pattern": 1}
    assert offenders(embedded) == {name: ("pass", rows) for name, rows in counts.items()}
    assert "2 rows rejected by it, first on line 3" in verdicts(embedded)["column_v_accepted"].says


def test_a_reject_quotes_its_values_and_its_key_keeps_its_version(embedded):
    embedded.config(columns=COLUMNS, rules={"above": "n > id", "small": {"column": "n", "max": 9}})
    embedded.day(1, "id,n,v\n1,5,a\n2,5,a\n3,5,a\n")
    embedded.day(2, "id,n,v\n1,0,a\n2,10,a\n3,6,a\n")
    embedded.run()
    assert embedded.show() == [(1, 5, "a"), (2, 5, "a"), (3, 6, "a")]
    assert embedded.rejects("line", "column", "reason") == [
        (2, None, "'0, 1' breaks the rule above"),
        (3, "n", "'10' is above the max of 9 (rule small)"),
    ]


def test_a_rule_fails_when_its_rejects_hold_the_delivery(embedded):
    embedded.config(rules={"never": "id < 0", "always": "id > 0"})
    embedded.day(1, ids(1, 3))
    embedded.run(code=1)
    assert offenders(embedded) == {"rule_never": ("fail", 3), "rule_always": ("pass", 0)}


@pytest.mark.parametrize("warn", [False, True])
def test_a_delete_is_judged_on_its_key_alone(embedded, warn):
    rules = {"filled": {"sql": "v IS NOT NULL", "warn": warn}, "low": {"sql": "id < 9", "warn": warn}}
    embedded.config(load="delta", change_column="op", rules=rules)
    embedded.day(1, "op,id,v\nI,1,a\nD,2,\nD,9,\nI,3,\n")
    embedded.run()
    assert offenders(embedded) == dict.fromkeys(["rule_filled", "rule_low"], ("warn" if warn else "pass", 1))


@pytest.mark.parametrize("warn", [False, True])
def test_an_error_that_stops_the_engine_shows_no_value(embedded, warn):
    embedded.config(rules={"zone": {"sql": "timezone(v, TIMESTAMP '2024-01-01') IS NOT NULL", "warn": warn}})
    embedded.day(1, "id,v\n1,UTC\n2,SECRET\n")
    output = embedded.run(code=None)
    assert "zone" in output
    assert "SECRET" not in output


def test_only_a_rule_that_rejects_changes_the_meaning(embedded):
    def fingerprint(**rules):
        embedded.config(rules=rules)
        return Project(embedded.root).source("t").fingerprint

    harmless = {"w": {"sql": "id > 1", "warn": True}, "size": {"min_rows": 5}}
    assert fingerprint() == fingerprint(**harmless) != fingerprint(a="id > 1")
    assert fingerprint(a="id > 1", b="id > 2") == fingerprint(b="id > 2", **harmless, a="id > 1")
    assert fingerprint(a="id > 1") != fingerprint(a="id > 2")


def test_a_new_rule_rejects_loaded_rows_only_once_confirmed(embedded):
    embedded.day(1, ids(1, 3))
    embedded.run()
    embedded.config(rules={"low": "id < 3", "size": {"min_rows": 1}})
    assert "1 loaded row would be rejected: id breaks the rule low" in embedded.run(code=1)
    embedded.cli("rebuild", "t", "--confirm")
    assert len(embedded.show()) == 2
    assert "nothing new" in embedded.run()
    embedded.cli("verify")


@pytest.mark.parametrize("min_bytes", [0, 1 << 30])
def test_a_patch_is_judged_as_the_whole_table_is(embedded, monkeypatch, min_bytes):
    monkeypatch.setattr(patches, "MIN_BYTES", min_bytes)
    warning = {"odd": {"sql": "id % 2 = 0"}, "once": {"column": "v", "unique": True}}
    embedded.config(rules={"no7": "id % 10 <> 7"} | {name: rule | {"warn": True} for name, rule in warning.items()})
    embedded.day(1, ids(1, 40))
    embedded.day(2, ids(2, 40) + "42,v2\n47,x\n")
    embedded.run()
    assert any(key.endswith("added.parquet") for key in embedded.stores.lake_keys()) == (min_bytes == 0)
    assert offenders(embedded, 2) == {"rule_no7": ("pass", 5), "rule_odd": ("warn", 15), "rule_once": ("warn", 2)}
