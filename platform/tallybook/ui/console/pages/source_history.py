"""The pages of a source's history: its table, its changes, its columns and one key."""

from collections.abc import Callable
from typing import Any
from urllib.parse import urlencode

from starlette.responses import Response

from tallybook.service.read.cell_diff import PAGE_ROWS, Selection
from tallybook.service.read.column_trends import column_trends
from tallybook.service.read.difference import difference, latest_step, whole_difference
from tallybook.service.read.filters import NULL_TESTS, OPERATORS
from tallybook.service.read.history_reader import Cells, Heading
from tallybook.service.read.key_life import VERSIONS_PER_PAGE, life_of
from tallybook.service.read.table import TableView, table_page, whole_table
from tallybook.ui.console import drawing
from tallybook.ui.console.exporting import FORMATS, export
from tallybook.ui.console.templating import link
from tallybook.ui.console.visit import Visit, page

KEY_PAGE = "_tb_page"  # on a key's page, any plainer name could be that of a key column


def table(visit: Visit) -> Response:
    name, query = visit.path["name"], visit.query
    if "column" in query:  # the form was sent: its three fields become one more filter in the address
        return visit.redirect(_with_new_filter(visit))
    as_of, known_at = (query.get(time, "").strip() for time in ("as_of", "known_at"))
    filters = tuple(filter(None, query.getlist("filter")))
    view = TableView(as_of, known_at, query.get("sort", ""), filters, query.get("q", "").strip())
    if format := query.get("format"):
        return export(whole_table(visit.project, visit.stores, name, view), name, format)
    number = visit.number("page")
    found = table_page(visit.project, visit.stores, name, view, number)
    return _render(visit, "source_table.html", found.headings, found=found, view=view, page=number, operators=OPERATORS)


def _with_new_filter(visit: Visit) -> str:
    column, operator, value = (visit.query.get(field, "") for field in ("column", "operator", "value"))
    kept = [
        (name, text) for name, text in visit.query.multi_items() if text and name not in ("column", "operator", "value")
    ]
    if column:
        kept.append(("filter", f"{column} {operator}" if operator in NULL_TESTS else f"{column} {operator} {value}"))
    return f"{link('sources', visit.path['name'], 'table')}?{urlencode(kept)}"


def diff(visit: Visit) -> Response:
    name, project, stores = visit.path["name"], visit.project, visit.stores
    earlier, later, change, column = (visit.query.get(field, "") for field in ("from", "to", "change", "column"))
    earlier, later = earlier.strip(), later.strip()
    if not (earlier and later):
        before, later = latest_step(project, stores, name, later)
        earlier = earlier or before
    if format := visit.query.get("format"):
        return export(whole_difference(project, stores, name, (earlier, later)), f"{name}-changes", format)
    selection = Selection(change or None, column or None, visit.number("page"))
    headings, found = difference(project, stores, name, (earlier, later), selection)
    return _render(visit, "source_diff.html", headings, found=found, earlier=earlier, later=later)


def columns(visit: Visit) -> Response:
    trends = column_trends(visit.project, visit.stores, visit.path["name"])
    return visit.render("source_columns.html", trends=trends, line=drawing.line, bars=drawing.bars)


def key(visit: Visit) -> Response:
    number = visit.number(KEY_PAGE)
    life = life_of(visit.project, visit.stores, visit.path["name"], visit.query, number)
    shapes = {
        place: drawing.outlines(cells[place] for v in life.versions for cells in (v.cells, v.before) if cells)
        for place, heading in enumerate(life.headings)
        if heading.family == "geometry"
    }
    return visit.render(
        "source_key.html", life=life, shapes=shapes, page=number, size=VERSIONS_PER_PAGE, parameter=KEY_PAGE
    )


def _render(visit: Visit, template: str, headings: list[Heading], **context: Any) -> Response:
    key_url = _key_urls(visit.path["name"], headings)
    return visit.render(template, headings=headings, size=PAGE_ROWS, formats=FORMATS, key_url=key_url, **context)


def _key_urls(source: str, headings: list[Heading]) -> Callable[[Cells], str]:
    """Return a function that gives the address of a row's key."""
    return lambda cells: link(
        "sources", source, "key", **{h.name: cell for h, cell in zip(headings, cells, strict=True) if h.is_key}
    )


ROUTES = [page(f"/sources/{{name}}/{view.__name__}", view) for view in (table, diff, columns, key)]
