"""Every fault of a rejected row is listed and counted, and can be put in words for the vendor."""

from contextlib import closing

import pytest

from support.staging import stage
from tallybook.adapters.formats.csv.reader import MISQUOTED
from tallybook.adapters.formats.fixed import SHIFTED
from tallybook.core.engine import Engine
from tallybook.service.read.rejects import Rejects, stored_rejects
from tallybook.service.results.result import table_of
from tallybook.staging import marks, numbers
from tallybook.staging.rejects import MAX_CAUSES

COLUMNS = {"id": "integer", "n": {"type": "integer", "min": "0", "required": True}, "day": "date", "ok": "boolean"}
FILE = "id,n,day,ok\n1,1,2024-01-01,true\n2,$5,soon,maybe\nx,-1,,true\n4,,,maybe\n5,x\n6,1,,true\n6,2,,true\n"


def test_each_bad_value_is_one_fault_and_the_causes_add_up():
    staged = stage(FILE, columns=COLUMNS).summary
    assert (staged.rejected, staged.further_faults) == (6, 4)
    assert [(cause.column, cause.rule.partition(";")[0], cause.rows, cause.further) for cause in staged.causes] == [
        ("ok", "is not true or false", 0, 2),
        ("id", "is the key of rows that differ", 2, 0),
        ("n", "is not a number", 1, 0),
        ("day", "is not a date", 0, 1),
        ("id", "is not a number", 1, 0),
        ("n", "is below the min of 0", 0, 1),
        ("n", "is empty, but required", 1, 0),
        (None, "has 2 fields where the header has 4", 1, 0),
    ]
    assert staged.main_causes.endswith("; other causes (3)")


def test_a_manifest_counts_the_causes_that_it_does_not_name():
    names = [f"c{n}" for n in range(MAX_CAUSES + 20)]
    content = f"id,{','.join(names)}\n1{',x' * len(names)}\n"
    staged = stage(content, columns=dict.fromkeys(["id", *names], "integer")).summary
    assert (len(staged.causes), staged.listed_causes()[-1], staged.rarer_causes) == (
        MAX_CAUSES,
        "other causes (20)",
        {},
    )


def test_a_person_sees_every_bad_value_and_a_program_one_row_for_each_reject(embedded):
    embedded.config(columns=COLUMNS)
    embedded.day(1, FILE)
    previewed = embedded.cli("preview", "t").output
    embedded.run()
    for shown in previewed, embedded.cli("rejects", "t").output:
        assert all(text in shown for text in ("'$5'", "'soon'", "'maybe'", "'-1'", "Causes"))
    found = dict(embedded.rejects("line", "further_faults"))
    assert list(found) == [3, 4, 5, 6, 7, 8]
    assert (found[4], found[6]) == ([{"column": "n", "reason": "'-1' is below the min of 0"}], [])


# A reason as an earlier release stored it, with the value and the words that the vendor gets.
OLD_REASONS = {
    f"'$5' {marks.STRIP_THE_UNIT}": ("$5", "is not a number"),
    f"'5 DR' {marks.SIGN_IN_LETTERS}": ("5 DR", "is not a number, but has its sign in letters"),
    f"'a' is b; c\n' is not a number; {numbers.LIST_IN_NULLS}": ("a' is b; c\n", "is not a number"),
    f"'1,5' {numbers.HAS_A_COMMA} (in the part a.csv)": ("1,5", "has another decimal mark (in the part a.csv)"),
    f"'1.5' {numbers.NOT_THE_MARK}": ("1.5", "has another decimal mark than the expected one"),
    "'x' is not a date in the column's format": ("x", "is not a date in the expected format"),
    "'x' does not match the pattern a; b: c": ("x", "does not match the pattern a; b: c"),
    "'x' cannot be computed: its `sql` fails on this row": ("x", "cannot be processed"),
    "v is empty, but required": (None, "is empty, but required"),
    f"the row {MISQUOTED}": (None, "has text after a closing quote"),
    f"the row {SHIFTED}": (
        None,
        "fills the fixed-width layout in bytes but not in characters, so its columns may be shifted",
    ),
    "the row was rejected by wrangle: too old; ask": (None, "was rejected: too old; ask"),
}


@pytest.fixture
def old_rejects(tmp_path):
    types = {"row": "BIGINT", "line": "BIGINT", "column": "VARCHAR", "reason": "VARCHAR", "text": "VARCHAR"}
    rows = [
        {"row": n, "line": n, "column": None if reason.startswith("the row") else "v", "reason": reason, "text": ""}
        for n, reason in enumerate(OLD_REASONS)
    ]
    with closing(Engine(tmp_path)) as engine:
        yield Rejects(engine, stored_rejects(engine, table_of(engine, types, rows)))


def test_old_reasons_stay_whole_for_us_and_lose_their_advice_for_the_vendor(old_rejects):
    assert [reason for (reason,) in old_rejects.rows().rows(["reason"])] == list(OLD_REASONS)
    sent = old_rejects.for_vendor({"v": "Net 'Value'"})
    assert list(sent.rows(["value", "reason"])) == list(OLD_REASONS.values())
    assert set(sent.rows(['"column"'])) == {("Net 'Value'",), (None,)}
