"""The table component: filters, lists of values, slips and exports, on any relation and on a source's table."""

from datetime import date

import pytest

from support.browser import browser_page
from support.console import cells, serving
from tallybook.errors import UsageError
from tallybook.project import Project
from tallybook.service.read import source_table, table, typed
from tallybook.service.read.history_reader import Heading, HistoryReader
from tallybook.service.read.table import Choice, Table

ROWS = """(
    SELECT id, v, CAST(t AS TIMESTAMPTZ) AS t, CAST(t AS TIMESTAMP) AS naive, CAST(f AS REAL) AS f, ARRAY[id] AS list
    FROM (VALUES (1, 'a', '2024-01-01 23:59:59', 0.1), (2, 'a ', '2024-01-02 00:00:00', 0.1),
                 (3, 'o''x"', '2024-01-02 23:59:59.5', 2000000), (4, NULL, NULL, NULL)) AS r (id, v, t, f)
)"""
FILTERED = {
    "t <= 2024-01-02": "123",
    "t < 2024-01-02": "1",
    "t = 2024-1-2": "23",
    "t != 2024-01-02 ": "14",
    "t > 2024-01-01": "23",
    "t >= 2024-01-02": "23",
    "t <= 2024-01-02 0:00": "12",
    "naive = 2024-01-02": "23",
    "v = a": "1",
    "v = a ": "12",
    "v != a ": "34",
    'v in ["a "]': "2",
    """v in ["o'x\\"", null]""": "34",
    "id > 2.5": "34",
    "id > 2,5": "34",
    "id = 2 ": "2",
    "f = 0.1": "12",
    "f >= 1,000,000": "3",
    "list contains 3": "3",
}
REFUSED = {
    "id > 1,000": "Write 1000 or 1.000",
    "t > 5/6/2023": "Write 2023-06-05 or 2023-05-06",
    "t > 2023-2-30": "not a date",
    "id > 1e99999": "not a value of type integer",
    "id in []": "not a list",
    "no = 1": "no column 'no'",
    "id 1": "not a filter",
}


def test_a_choice_is_applied_to_any_relation(site, monkeypatch):
    site.day(1, "id,v\n1,a\n")
    site.run()
    with Project(site.root).open_stores() as stores:
        select = stores.warehouse.select
        headings = Heading.all_of(stores.engine.types(f"FROM {select(f'SELECT * FROM {ROWS} AS r')}"))
        rows = Table(stores.engine, ROWS, headings, ["h.id"], select)
        found = {text: "".join(row.cells[0] for row in rows.page(Choice(filters=(text,))).rows) for text in FILTERED}
        assert found == FILTERED
        for text, advice in REFUSED.items():
            with pytest.raises(UsageError, match=advice):
                rows.filter(text)

        choice = Choice("-id", ("id > 1", 'f in ["0.1", "7"]'))
        assert rows.values(choice, "f").counts == {"0.1": 1, "2000000.0": 1, None: 1, "7": 0}
        assert list(rows.export(choice).rows(["id"])) == [(2,)]
        monkeypatch.setattr(table, "MOST_LISTED", 1)
        listed = rows.values(Choice(), "f")
        assert (listed.counts, listed.has_more) == ({"0.1": 2}, True)


@pytest.mark.parametrize("text", ["2023-6-25", " 2023/06/25", "25.6.2023", "6/25/2023", "20230625"])
def test_a_date_with_one_reading_is_accepted(text):
    assert typed.day(text) == date(2023, 6, 25)


def test_all_versions_and_slips_on_a_sources_table(site, console, monkeypatch):
    site.day(1, "id,v\n1,a\n2,gone\n3,c\n")
    site.day(2, "id,v\n1,b\n3,c\n")
    site.run()
    assert "Search all versions" in console.text("/sources/t/table?q=gone")
    gone = ["2", "gone", "2024-01-01T00:00:00Z", "2024-01-02T00:00:00Z"]
    assert cells(console.get("/sources/t/table?q=gone&versions=all")) == [gone]
    assert cells(console.get("/sources/t/table?filter=valid_to is not null&sort=-id&versions=all"))[0] == gone
    export = console.get("/sources/t/table?q=gone&versions=all&as_of=2024-1-5&format=csv")
    assert export.text.split() == ["id,v,valid_from,valid_to", ",".join(gone)]
    assert export.headers["Content-Disposition"].endswith("t-versions-2024-01-05.csv")

    slipped = console.get("/sources/t/table?as_of=5/6/2023&q=c&on=id&operator=>&value=1,000&format=csv", 400)
    for kept in 'value="5/6/2023"', 'value="1,000"', "selected>&gt;", 'id="slip-as_of"', 'id="slip-value"':
        assert kept in slipped.text
    assert cells(slipped) == [["3", "c"]]

    monkeypatch.setattr(source_table, "VERSIONS_PER_ROW", 2)
    project = Project(site.root)
    with project.open_stores() as stores:
        versions = source_table.VersionsTable(HistoryReader(project, stores, "t"))
        whole = versions.page(Choice("-v")).rows
        assert [row.cells[1] for row in whole] == ["gone", "c", "b", "a"]
        versions.size = 1
        assert [row for n in range(1, 6) for row in versions.page(Choice("-v", page=n)).rows] == whole


def test_exploring_in_a_browser(site):
    rows = "id,v\n" + "".join(f"{n},{['a', 'b', ''][n % 3]}\n" for n in range(180))
    site.day(1, rows)
    site.day(2, rows.replace("\n3,a", "\n3,new"))
    site.run()
    with serving(site.root) as console, browser_page() as page:
        page.goto(f"{console.url}/sources/t/table")
        page.select_option("[name=on]", "v")
        page.fill("[name=value]", "new ")
        page.keyboard.press("Enter")
        page.wait_for_url("**/table?filter=*")
        assert page.evaluate("scrollY") == 0
        page.click("tbody a")
        assert page.inner_text("del") == "a"
        page.go_back()
        assert page.locator("tbody td").all_inner_texts() == ["3", "new"]

        page.click(".filter")
        page.wait_for_selector("[rel=next]")
        page.locator(".picker").first.fill("2024-01-05")
        page.select_option("[name=on]", "v")
        page.click("text=List values")
        page.get_by_label("NULL 60").check()
        page.get_by_label("b 60").check()
        page.click("text=Show the ticked")
        page.wait_for_url("**/table?as_of=2024-01-05&filter=*")
        assert page.inner_text(".chosen .note") == "1–50 of 120"

        page.locator("[rel=next]").scroll_into_view_if_needed()
        scrolled = page.evaluate("scrollY")
        page.click("[rel=next]")
        page.wait_for_url("**page=2*")
        assert page.evaluate("scrollY") == scrolled > 0
        page.locator("tbody tr").last.scroll_into_view_if_needed()
        assert page.locator("th").first.bounding_box()["y"] >= 0
