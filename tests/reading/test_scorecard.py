"""The scorecard's figures, and its formats."""

import csv
import io
import json
import shutil

import duckdb
import pytest

import tallybook
from support.site import ids
from tallybook.model.manifest import Cause, Manifest, Staged
from tallybook.project import Project
from tallybook.service.read import scorecard
from tallybook.ui.cli.table_layout import lay_out

HEADER = (
    "source,month,due,on_time,late,missing,backfilled,delivered,held,failed,corrected,retracted,rows,rejected,"
    "rejected_by_column,warnings"
)


def figures(site, *names, options=()):
    return {row["month"]: tuple(row[name] for name in names) for row in site.read("scorecard", "t", *options)}


def manifest(*steps, **staged):
    found = Manifest(sqn=1, name="t", size=0, checksum="", origin_version="", undated_as_of="2024-01-01T00:00Z")
    found.staged["config"] = Staged(**staged)
    for step in steps:
        found.add_event(step.partition(":")[0], rule=step.partition(":")[2])
    return found


@pytest.mark.slow
def test_every_version_counts_and_outlasts_the_ledger_and_the_config(embedded):
    site, names = embedded, ("delivered", "held", "failed", "corrected", "retracted", "rows", "rejected")
    assert site.read("scorecard") == []
    site.config(as_of={"lag": "30h"})
    site.day(1, ids(1, 60) + "secret,a\n61,a,b\n")
    first = site.day(30, ids(1, 20))
    site.day(31, ids(1, 21))  # it is held only because the one before is, and its lag does not move it to February
    site.put("t_2024-03-01.csv", b"id,v\n1,\xff\n")
    site.run(code=1)
    assert figures(site, "held", "failed") == {"2024-01": (2, 0), "2024-03": (0, 1)}
    site.day(1, ids(1, 61))
    site.cli("accept", "t", first, "--note", "secret", code=None)
    site.cli("retract", "t", "t_2024-03-01.csv")
    site.run()
    assert figures(site, *names) == {"2024-01": (4, 1, 0, 1, 0, 164, 2), "2024-03": (1, 0, 1, 0, 1, 0, 0)}
    assert figures(site, "due", "late", "rejected_by_column", options=["--to", "2024-02"]) == {
        "2024-01": (None, None, {"id": 1, "(whole row)": 1})
    }
    before = site.read("scorecard")
    assert "secret" not in json.dumps(before)

    (site.root / "data/ledger.sqlite").unlink()
    assert "`tallybook run` makes it again" in site.cli("scorecard", code=1).stderr
    site.run()
    (site.root / "data/warehouse.duckdb").unlink()
    shutil.rmtree(site.root / "data/lake")
    assert site.read("scorecard") == before
    (site.root / "configs/t.yaml").unlink()
    assert figures(site, "due", "warnings", "rejected", options=["--to", "2024-01"]) == {"2024-01": (None, None, 2)}


def test_deadlines_add_up_and_a_backfill_is_not_late(embedded):
    embedded.config(expect="0 7 15 * *")
    for month in 1, 2, 4:
        embedded.put(f"t_2024-{month:02}-15.csv", ids(1, month))
    embedded.run(code=None)
    assert figures(embedded, *scorecard.DEADLINES, "delivered", options=["--from", "2024-02", "--to", "2024-04"]) == {
        "2024-02": (1, 0, 0, 0, 1, 1),
        "2024-03": (1, 0, 0, 1, 0, 0),
        "2024-04": (1, 0, 0, 0, 1, 1),
    }
    [card] = scorecard.scorecards(Project(embedded.root), last="2024-04")
    assert (card.total["due"], card.total.timed) == (4, 0)  # so no page says that 0% were on time


@pytest.mark.parametrize(
    ("steps", "counted"),
    [
        ("held", "held"),
        ("held accepted admitted retracted accepted admitted", "held"),
        ("held retracted", "held"),
        ("held held admitted", None),
        ("admitted loaded held", "held"),
        ("admitted retracted accepted held", "held"),
        ("failed admitted retracted accepted admitted", None),
        ("failed held", "held"),
        ("failed:imported", None),
        ("pending", None),
    ],
)
def test_a_file_that_loaded_by_itself_was_not_at_fault(steps, counted):
    assert scorecard._refusal(manifest(*steps.split())) == counted


def test_titles_are_shortened_only_as_far_as_the_terminal_needs():
    header = HEADER.split(",")
    titles = lay_out(header, [["t", "2024-01", *"0" * 14]], header[2:-2], 120)[0].split()
    assert {"missing", "backfilled", "corrected", "retracted"} <= set(titles)


def test_causes_that_an_earlier_release_left_out_still_add_up():
    old = manifest(rejected=5, causes=[Cause(column="v", rule="is empty", rows=3, first_line=2)])
    assert scorecard._by_column(old, 5) == {"v": 3, "(other)": 2}


def test_each_format_has_the_rejects_of_every_column(embedded):
    site, names = embedded, ["=1+1", "b", "c", "d", "e", "f", "g"]
    site.config(columns={"id": "integer"} | dict.fromkeys(names, "integer"))
    rows = [",".join([str(n), *("x" if n == at else "1" for at in range(7))]) for n in range(9)]
    site.day(1, "\n".join([",".join(["id", *names]), *rows, ""]))
    site.run()
    expected = dict.fromkeys(names, 1)
    text = site.cli("scorecard", "--format", "csv").stdout
    assert text.splitlines()[0] == HEADER
    assert json.loads(next(csv.DictReader(io.StringIO(text)))["rejected_by_column"]) == expected
    assert "t,2024-01,'=1+1,1" in site.cli("scorecard", "--by-column", "--format", "csv").stdout
    assert "=1+1 1, b 1" in site.cli("scorecard").stdout
    site.cli("scorecard", "-o", path := site.root / "scores.parquet")
    assert json.loads(duckdb.read_parquet(str(path))["rejected_by_column"].fetchall()[0][0]) == expected
    frame = tallybook.open(site.root).scorecard("t", "2024-01", by_column=True)
    assert dict(zip(frame["column"], frame["rejected"], strict=True)) == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--from", "2024-13"], "is not a month"),
        (["--from", "2024-02", "--to", "2024-01"], "is after the last"),
        (["u"], "There is no source 'u'"),
    ],
)
def test_mistakes(embedded, arguments, message):
    assert message in embedded.cli("scorecard", *arguments, code=2).stderr
