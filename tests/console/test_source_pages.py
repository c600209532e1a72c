"""A source's calendar, table, changes, columns and keys."""

import html
import random
import re
from contextlib import contextmanager
from datetime import UTC, datetime

import pytest

from support.console import cells, serving
from support.site import ids
from tallybook.project import Project
from tallybook.service.read import column_trends, difference, source_table
from tallybook.service.read.arrivals import arrivals
from tallybook.service.read.changes import Selection
from tallybook.service.read.history_reader import HistoryReader, moment
from tallybook.service.read.table import Choice

ODD = "<b>o'x\\' %_ --"


@contextmanager
def opened(site):
    project = Project(site.root)
    with project.open_stores() as stores:
        yield project, stores, "t"


def test_pages_of_a_history(site):
    site.config(columns={"id": "integer", "v": "text", "j": "json"})
    site.day(1, "id,v,j\n1,a,[1]\n2,b,\n3,c,\n")
    site.day(2, f"id,v,j\n1,a,[2]\n2,{ODD},\n4,,\n")
    site.run()
    before = datetime.now(UTC).isoformat()
    site.day(2, f"id,v,j\n1,z,[2]\n2,{ODD},\n4,,\n")
    site.run()
    with serving(site.root) as console:

        def keys(**query):
            return [row[0] for row in cells(console.get("/sources/t/table", params=query))]

        assert keys() == ["1", "2", "4"]
        assert keys(as_of="2024-01-01", sort="-v") == ["3", "2", "1"]
        assert keys(filter="v = a") == []
        assert keys(filter="v = a", known_at=before) == ["1"]
        assert keys(filter=["id>1", "v != z"]) == ["2", "4"]
        assert keys(on="v", operator="is null", value="") == ["4"]
        for query in {"q": ODD.upper()}, {"q": "%"}, {"q": "\\"}, {"filter": f"v = {ODD}"}, {"filter": "v contains _"}:
            assert keys(**query) == ["2"]
        assert keys(q="' OR ''='") == keys(page=2) == []
        for query in "filter=id=x", "filter=no=1", "filter=j>1", "sort=j", "sort=v;", "q=%00", "as_of=x", "format=x":
            console.get(f"/sources/t/table?{query}", 400)
        assert "<b>o" not in console.get("/sources/t/table").text
        assert console.get("/sources/t/table?filter=id<2&format=csv").text == "id,v,j\r\n1,z,[2]\r\n"

        assert cells(console.get("/sources/t/diff")) == [
            ["updated v, j", "1", "a z", "[1] [2]"],
            ["updated v", "2", f"b {ODD}", "NULL"],
            ["deleted", "3", "c", "NULL"],
            ["inserted", "4", "NULL", "NULL"],
        ]
        assert [row[1] for row in cells(console.get("/sources/t/diff?column=j"))] == ["1"]
        assert console.get("/sources/t/diff?column=j&format=csv").text.split()[1:] == ["1,U,j,[1],[2]"]
        assert cells(console.get("/sources/t/diff?from=2024-01-02&to=2024-01-01&change=inserted"))[0][1] == "3"
        assert console.get("/sources/t/diff?format=json").json() == site.read("diff", "t", "2024-01-01", "2024-01-02")

        newest, oldest, withdrawn = cells(console.get("/sources/t/key?id=1"))
        assert newest == ["2024-01-02 t_2024-01-02.csv", "updated v, j", "a z", "[1] [2]"]
        assert oldest == ["2024-01-01 t_2024-01-01.csv", "inserted", "a", "[1]"]
        assert withdrawn[:4] == ["2024-01-02 delivery 2", "updated", "a", "[2]"]
        assert "does not have this key" in console.text("/sources/t/key?id=9")
        assert "v text 1 null" in re.sub(r"2024-01-0\d: \d+ ", "", console.text("/sources/t/columns"))
    with opened(site) as source:
        v = column_trends.column_trends(*source).columns[1]
    assert (v.nulls, v.distinct, v.changes) == ([0, 1], [3, 2], [0, 2])


@pytest.mark.parametrize("config", [{}, {"load": "delta", "valid_from": "at"}], ids=["snapshots", "timed deltas"])
def test_paging_agrees_with_the_whole_table(site, monkeypatch, config):
    monkeypatch.setattr(source_table, "VERSIONS_PER_ROW", 1)  # so that the first versions are too few
    site.config(columns={"id": "integer", "v": "integer", "at": "timestamp"}, **config)
    chance = random.Random(1)
    for day in 1, 2, 3:
        rows = (
            f"{n},{chance.randrange(9)},2024-01-0{chance.randint(1, 3)}\n" for n in range(120) if chance.random() < 0.93
        )
        site.day(day, "id,v,at\n" + "".join(rows))
    site.run()
    old, new = ({row[0]: row for row in site.show(day)} for day in ("2024-01-01", "2024-01-02"))
    with opened(site) as source:
        table = source_table.SourceTable(HistoryReader(*source), moment("2024-01-02"))
        pages = [table.page(Choice("-v", ("v > 0",), page=n)) for n in (1, 2, 3)]
        sides = (difference.Side(table.reader, moment(day)) for day in ("2024-01-01", "2024-01-02"))
        diff = difference.Difference(*sides, Selection())
        changes = [diff.page(Choice(page=n)) for n in (1, 2, 3)]
    expected = [row[0] for row in sorted(new.values(), key=lambda row: (-row[1], row[0])) if row[1] > 0]
    assert [int(row.cells[0]) for page in pages for row in page.rows] == expected
    assert [page.has_more for page in pages] == [len(expected) > 50 * n for n in (1, 2, 3)]
    assert table.live == len(new)
    differing = sorted(key for key in old | new if old.get(key) != new.get(key))
    assert [int(row.cells[0]) for page in changes for row in page.rows] == differing


def test_a_large_history_is_sampled_by_key(site, monkeypatch):
    monkeypatch.setattr(column_trends, "MOST_CELLS", 1000)
    site.day(1, ids(1, 1000))
    site.day(2, ids(1, 1000).replace(",v", ",w").replace("id,w", "id,v"))
    site.run()
    with opened(site) as source:
        trends = column_trends.column_trends(*source)
    assert trends.one_in == 4
    assert 180 < trends.rows[0] < 320
    assert trends.columns[1].changes == [0, trends.rows[0]]


def test_a_source_that_is_empty_and_then_has_no_key(site):
    site.config(load="append", key=None)
    with serving(site.root) as console:
        for path, words in ("", "Nothing has"), ("/table", "no rows"), ("/diff", "No row"), ("/columns", "No rows"):
            assert words in console.text(f"/sources/t{path}")
        site.day(1, ids(1, 2))
        site.day(2, ids(3, 3))
        site.run()
        assert [row[0] for row in cells(console.get("/sources/t/table?sort=-id"))] == ["3", "2", "1"]
        assert cells(console.get("/sources/t/diff")) == [["inserted", "3", "v3"]]
        assert "3 rows 2 to 3" in console.text("/sources/t/columns")
        assert "has no key" in console.text("/sources/t/key", 400)
        assert console.get("/sources/t/diff?format=csv").text.split()[1:] == ["I,,3,,v3"]
        site.stores.drop("warehouse")
        refused = console.get("/sources/t/diff?format=csv", None)
        assert not refused.ok
        assert "has not been loaded into this warehouse" in refused.text


def test_the_calendar_shows_gaps_files_out_of_order_and_corrections(embedded):
    for day in 1, 2, 4, 5, 8, 10, 11, 12, 15:  # weekdays
        embedded.day(day, ids(1, 20))
    embedded.run()
    embedded.day(3, ids(1, 20))
    embedded.day(4, ids(1, 21))
    embedded.day(16, ids(1, 1))
    embedded.run(code=None)
    days = arrivals(Project(embedded.root), "t").days
    unusual = {when.day: day.state for when, day in days.items() if day.state != "loaded"}
    assert unusual == {3: "out-of-order", 4: "correction", 9: "gap", 16: "held"}
    with serving(embedded.root) as console:
        assert 'aria-label="2024-01-09: no file"' in console.get("/sources/t").text
        assert [row[2] for row in cells(console.get("/sources/t?q=01-04"))] == ["loaded correction", "replaced"]
        assert [row[0] for row in cells(console.get("/sources/t?mark=out-of-order"))] == ["t_2024-01-03.csv"]


def test_an_imported_history_has_its_own_times(embedded):
    past = "id,v,start,end\n1,a,2020-01-01,2021-01-01\n1,b,2021-01-01,\n2,c,2022-01-01,\n"
    (embedded.root / "past.csv").write_text(past)
    embedded.cli("import", "t", "past.csv", "--from", "start", "--to", "end")
    with opened(embedded) as source:
        tables = (source_table.SourceTable(HistoryReader(*source), at) for at in (moment("2020-06-01"), None))
        then, now = (([row.cells for row in table.page(Choice()).rows], table.live) for table in tables)
        assert column_trends.column_trends(*source).rows == [1, 1, 2]
    assert then == ([("1", "a")], 1)
    assert now == ([("1", "b"), ("2", "c")], 2)


def test_keys_of_every_type_link_to_their_lives(site):
    types = {"page": "text", "n": "decimal(4,2)", "f": "float", "b": "boolean", "d": "date", "t": "timestamp"}
    site.config(key=list(types), columns=types)
    site.day(1, "page,n,f,b,d,t\na/b&c=+é,0.5,1e-7,true,2024-01-31,2024-01-31T09:30:00.25+01:00\n")
    site.run()
    with serving(site.root) as console:
        found = console.get("/sources/t/table?q=31T08:30").text
        [address] = set(re.findall(r'href="(/sources/t/key[^"]*)"', found))
        assert "1 change live" in console.text(html.unescape(address))
