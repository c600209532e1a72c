from datetime import UTC, date, datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import sqlglot

import tallybook
from tallybook.adapters.warehouse.bigquery import googlesql
from tallybook.adapters.warehouse.parameters import Syntax, bind
from tallybook.errors import ConfigError, UsageError

TEXTS = ["it's", "' OR ''='", "back\\", "\\'; DROP TABLE history.t; --", "? $a %s */", "two\nlines é", ""]


def statuses(result):
    return list(zip(result.deliveries["name"], result.deliveries["status"], strict=True))


def test_python_runs_and_decides_without_printing(embedded, capfd):
    project = tallybook.open(embedded.root)
    first, second = embedded.day(1, "id,v\n1,a\n2,b\n"), embedded.day(2, "id,v\n")
    result = project.run()
    assert (result.ok, result.exit_code, result.errors) == (False, 1, [])
    assert statuses(result) == [(first, "loaded"), (second, "held")]
    assert second in repr(result)
    assert statuses(project.run("t")) == [(second, "held")]

    accepted = project.accept("t", embedded.root / "inbox" / second)
    assert accepted.ok
    assert accepted.deliveries["deleted"].tolist() == [2]
    assert statuses(project.retract("t", second, sqn=2)) == [(second, "retracted")]
    assert project.rebuild("t").ok
    assert project.show("t")["v"].tolist() == ["a", "b"]
    assert capfd.readouterr() == ("", "")


def test_a_run_lists_mart_days_and_sees_edited_configs(embedded):
    project = tallybook.open(embedded.root)
    embedded.day(1, "id,v\n1,a\n")
    assert project.run().marts.empty
    (embedded.root / "configs/marts").mkdir()
    query = "SELECT DATE '{{ ds }}' AS date, id FROM {{ as_of('t') }}"
    (embedded.root / "configs/marts/m.yaml").write_text(f"start: 2024-01-01\nend: 2024-01-01\nsql: {query}\n")
    assert project.run().marts[["mart", "date", "status", "rows"]].values.tolist() == [
        ["m", date(2024, 1, 1), "built", 1]
    ]
    embedded.config(key=["missing"])
    result = project.run()
    assert result.exit_code == 2
    assert isinstance(result.errors[0], ConfigError)


def test_a_preview_has_every_change_and_reject_and_writes_nothing(embedded):
    project = tallybook.open(embedded.root)
    name = embedded.day(1, "id,v\nx,bad\n" + "".join(f"{n},a\n" for n in range(200)))
    found = project.preview("t", name)
    assert (found.status, found.reason, found.counts["inserted"]) == ("loaded", None, 200)
    assert (len(found.changes), found.rejects["line"].tolist()) == (200, [2])
    failed = project.preview("t", embedded.root / "inbox" / embedded.day(2, "other\n1\n"))
    assert not failed.ok
    assert failed.reason
    assert (list(failed.changes), len(failed.changes)) == (list(found.changes), 0)
    assert project.status("t").empty


@pytest.mark.parametrize(
    "mistake",
    [
        lambda project: project.run("nobody"),
        lambda project: project.accept("t", "nothing.csv"),
        lambda project: project.retract("nobody", "nothing.csv"),
        lambda project: project.rebuild("nobody"),
        lambda project: project.preview("t", "nothing.csv"),
        lambda project: project.sql("SELECT ?, ?", [1]),
        lambda project: project.sql("SELECT '?'", [1]),
        lambda project: project.sql("SELECT $a", {"b": 1}),
        lambda project: project.sql("SELECT ?", "a"),
        lambda project: project.sql("SELECT ?", [object()]),
        lambda project: project.sql("SELECT ?", ["\0"]),
        lambda project: project.sql("SELECT 1 IN ?", [[]]),
    ],
)
def test_a_mistake_in_usage_raises(mistake, embedded):
    with pytest.raises(UsageError):
        mistake(tallybook.open(embedded.root))


def test_parameters_stay_values(site):
    site.day(1, "id,v\n1,a\n2,b\n")
    project = tallybook.open(site.root)
    project.run()
    values = [*TEXTS, -5, 0.1, Decimal("1.50"), True, date(2024, 1, 2), datetime(2024, 1, 2, 3, tzinfo=UTC)]
    query = "SELECT " + ", ".join(f"? AS c{n}" for n in range(len(values)))
    assert project.sql(query, values).iloc[0].tolist() == values
    query = "SELECT 1-$a AS n, '$a?' AS t /* $b */ FROM history.t WHERE id IN $ids AND $b IS NULL -- $c"
    found = project.sql(query, {"a": np.float64(-1), "ids": pd.Series([2, 3]), "b": pd.NA})
    assert found.values.tolist() == [[2, "$a?"]]
    assert len(project.sql("SELECT * FROM history.t WHERE valid_from < ? LIMIT ?", ["2024-01-02", 1])) == 1


@pytest.mark.parametrize("skipped", ["E'\\'?'", "$$?$$", "$x$'?$x$", '"?"', "/* /* ? */ ? */", "'a\\'", "-- it's ?\n"])
def test_quotes_and_comments_hold_no_placeholder(skipped):
    assert bind(f"{skipped} ?", [7], Syntax()) == f"{skipped}  7 "


@pytest.mark.parametrize("text", TEXTS)
def test_bigquery_gets_text_in_its_own_quoting(text):
    bound = bind('SELECT ?, \'a\\\'?\', """?""" # ?', [text], googlesql.SYNTAX)
    assert [column.unnest().name for column in sqlglot.parse_one(bound, "bigquery").selects] == [text, "a'?", "?"]
