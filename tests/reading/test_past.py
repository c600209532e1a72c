from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

import tallybook
from tallybook.errors import UsageError


def load(site):
    site.config(key=["shop", "id"], columns={"shop": "text", "id": "integer", "price": "decimal(6,2)", "v": "text"})
    site.day(1, "shop,id,price,v\na,1,1.5,x\na,2,2,\nb,1,,\n,9,1,x\n")
    site.put("t_2024-01-02T1200.csv", "shop,id,price,v\na,1,1.75,\nb,1,,\nb,2,,\n")
    site.run()


def values(site, *arguments):
    return [tuple(row.values()) for row in site.read(*arguments)]


def test_the_past_can_be_shown_followed_and_compared(site):
    load(site)
    first = [("a", 1, "1.50", "x"), ("a", 2, "2.00", None), ("b", 1, None, None)]
    second = [("a", 1, "1.75", None), ("b", 1, None, None), ("b", 2, None, None)]
    assert site.show("2023-12-31") == []
    assert site.show("2024-01-02T11:59:59.999999") == site.show("2024-01-02T12:30+01:00") == first
    assert site.show("2024-01-02T12:00Z") == site.show("2024-01-02") == site.show() == second

    one_key = values(site, "history", "t", "--key", "a", "--key", "02")
    assert one_key == [
        ("a", 2, "2.00", None, "I", "2024-01-01T00:00:00Z", 1),
        ("a", 2, None, None, "D", "2024-01-02T12:00:00Z", 2),
    ]
    assert values(site, "history", "t", "--key", "id=2", "--key", "a") == one_key
    assert len(values(site, "history", "t", "--key", "id=1")) == 3
    assert values(site, "history", "t", "--key", "a' OR ''='") == []

    assert values(site, "diff", "t", "2024-01-01", "2024-01-02") == [
        ("a", 1, "U", "price", "1.50", "1.75"),
        ("a", 1, "U", "v", "x", None),
        ("a", 2, "D", "price", "2.00", None),
        ("b", 2, "I", None, None, None),
    ]
    assert values(site, "diff", "t", "2024-01-02", "2025-01-01") == []


def test_an_edited_config_changes_no_answer_until_it_is_run(embedded):
    embedded.day(1, "id,v\n1,a\n")
    embedded.run()
    embedded.config(columns={"id": "text", "w": "date"})
    assert embedded.show() == [(1, "a")]


@pytest.mark.parametrize("command", ["status", "history t --key 1", "rejects t"])
def test_before_any_load_there_are_no_rows_and_nothing_is_written(command, embedded):
    assert embedded.read(*command.split()) == []
    assert len(embedded.cli(*command.split()).stdout.splitlines()) == 2
    assert not (embedded.root / "data").exists()


@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("show tt", "Did you mean 't'?"),
        ("show t --as-of 01/02/2024", "Write 2024-02-01 or 2024-01-02"),
        ("history t --key x", "not a value of type integer"),
        ("history t --key 1 --key 2", "at most one value"),
        ("history t --key id=1 --key id=2", "at most one value"),
        ("rejects t --sqn 0", "has no delivery 0"),
        ("show t --format xlsx", "needs --output"),
        ("show t --output nowhere/t.csv", "no folder"),
    ],
)
def test_a_mistake_in_a_question(command, words, embedded):
    embedded.run()
    assert words in embedded.cli(*command.split(), code=2).stderr


def test_sql_sees_history_ledger_and_staged_rows_and_changes_nothing(embedded):
    load(embedded)
    assert values(
        embedded,
        "sql",
        """
        SELECT d.name, count(*) FROM STAGED."t" JOIN metadata.delivery AS d USING (delivery_sqn)
        JOIN metadata.loaded USING (delivery_sqn) JOIN history.t_current USING (shop, id) GROUP BY 1 ORDER BY 1;
    """,
    ) == [("t_2024-01-01.csv", 2), ("t_2024-01-02T1200.csv", 3)]
    before = embedded.history()
    for query in "DELETE FROM history.t", "SELECT 1; DROP TABLE history.t", "COPY history.t TO 'x.csv'", "", "SELEC":
        embedded.cli("sql", query, code=2)
    assert "nope" in embedded.cli("sql", "SELECT nope FROM history.t", code=2).stderr
    assert embedded.history() == before


@pytest.mark.filterwarnings("error")
def test_python_gets_the_same_answers_as_frames(embedded):
    load(embedded)
    book = tallybook.open(embedded.root)
    assert book.show("t", as_of=date(2024, 1, 1))["price"].dropna().tolist() == [Decimal("1.50"), Decimal("2.00")]
    assert book.history("t", key=("a", 1))["valid_from"].tolist()[1] == datetime(2024, 1, 2, 12, tzinfo=UTC)
    assert book.diff("t", "2024-01-01", datetime(2024, 1, 2, 12, tzinfo=UTC))["change_indicator"].tolist() == list(
        "UUDI"
    )
    assert book.status("t")["inserted"].tolist() == [3, 1]
    assert book.rejects("t")["line"].tolist() == [5]
    assert book.sql("SELECT 9007199254740993 AS n UNION ALL SELECT NULL")["n"][0] == 9007199254740993
    with pytest.raises(UsageError, match="no source"):
        book.show("x")
