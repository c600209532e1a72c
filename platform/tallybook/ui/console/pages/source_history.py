"""The pages of a source's history: its table, its changes, its columns and one key."""

from collections.abc import Callable
from typing import Any

from starlette.responses import Response

from tallybook.service.read.cell_diff import PAGE_ROWS, Selection
from tallybook.service.read.column_trends import column_trends
from tallybook.service.read.difference import difference, latest_step, whole_difference
from tallybook.service.read.history_reader import Cells, Heading, HistoryReader, moment
from tallybook.service.read.key_life import VERSIONS_PER_PAGE, life_of
from tallybook.service.read.source_table import SourceTable, VersionsTable
from tallybook.ui.console import drawing
from tallybook.ui.console.exporting import FORMATS, export
from tallybook.ui.console.tables import show_table
from tallybook.ui.console.templating import link
from tallybook.ui.console.visit import Visit, page

KEY_PAGE = "_tb_page"  # on a key's page, any plainer name could be that of a key column


def table(visit: Visit) -> Response:
    name, all_versions = visit.path["name"], visit.query.get("versions") == "all"
    at, known = visit.field("as_of", moment), visit.field("known_at", moment)
    with visit.stores.warehouse.connected():
        reader = HistoryReader(visit.project, visit.stores, name, known)
        rows = VersionsTable(reader, at) if all_versions else SourceTable(reader, at)
        shown = show_table(visit, rows, f"{name}-versions" if all_versions else name, at)
        return _render(
            visit, "source_table.html", list(rows.headings), shown=shown, at=at, known=known, all_versions=all_versions
        )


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
