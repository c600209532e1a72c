"""The frame of every page: navigation, macros, and what an error looks like."""

from tallybook.ui.console.templating import TEMPLATES


def test_an_unknown_address_gets_a_page_with_navigation(embedded_console):
    response = embedded_console.get("/nowhere", 404)
    assert "There is no page at this address." in response.text
    assert 'href="/sources/t"' in response.text
    for name in "tallybook.css", "layout.css", "console.js":
        assert embedded_console.get(f"/static/{name}").text


def test_a_table_keeps_cells_as_text_and_tells_null_from_empty():
    template = TEMPLATES.from_string('{% import "ui.html" as ui with context %}{{ ui.table(["a"], rows) }}')
    page = template.render(rows=[["<b>"], [None], [""], ["x" * 200]])
    for expected in "&lt;b&gt;", '"null">NULL', '"null">empty', "<details":
        assert expected in page
