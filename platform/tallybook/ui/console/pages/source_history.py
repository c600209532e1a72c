"""The pages of a source's history: its table, its changes, its columns and one key."""

from collections.abc import Callable
from typing import Any

from starlette.datastructures import QueryParams
from starlette.responses import Response

from tallybook.service.read.column_trends import column_trends
from tallybook.service.read.difference import END, Difference, Side, latest_step
from tallybook.service.read.history_reader import Cells, Heading, HistoryReader, moment
from tallybook.service.read.key_life import VERSIONS_PER_PAGE, life_of
from tallybook.service.read.source_table import SourceTable, VersionsTable
from tallybook.ui.console import drawing
from tallybook.ui.console.pages.delivery import selection_of
from tallybook.ui.console.tables import show_table
from tallybook.ui.console.templating import instant, link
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
    if known := visit.query.get("known_at"):  # it stands for both sides
        _fill_in(visit, {"from_known_at": known, "to_known_at": known, "known_at": ""})
    earlier, later, *known_at = (visit.field(field, moment) for field in ("from", "to", "from_known_at", "to_known_at"))
    is_revision = known_at[0] != known_at[1]
    if visit.slips:
        return visit.render("source_diff.html", shown=None, is_revision=is_revision)
    with stores.warehouse.connected():
        old, new = (HistoryReader(project, stores, name, known) for known in known_at)
        if not (is_revision or (earlier and later)):
            before, later = latest_step(new, later)
            earlier = earlier or before
            _fill_in(visit, {"from": instant(earlier), "to": instant(later)})
        changes = Difference(Side(old, earlier or later or END), Side(new, later or END), selection_of(visit))
        shown = show_table(visit, changes, f"{name}-changes", later)
    return visit.render("source_diff.html", shown=shown, is_revision=is_revision)


def _fill_in(visit: Visit, defaults: dict[str, str]) -> None:
    """Give empty fields a value, which the page's links then keep even if another file is loaded. "" drops a field."""
    given = [(name, text) for name, text in visit.query.multi_items() if text.strip() and defaults.get(name) != ""]
    added = [(name, text) for name, text in defaults.items() if text and name not in dict(given)]
    visit.query = QueryParams(given + added)


def columns(visit: Visit) -> Response:
    trends = column_trends(visit.project, visit.stores, visit.path["name"])
    return visit.render("source_columns.html", trends=trends, line=drawing.line, bars=drawing.bars)


def key(visit: Visit) -> Response:
    number = visit.number(KEY_PAGE)
    life = life_of(visit.project, visit.stores, visit.path["name"], visit.query, number)
    rows = [version.row for version in life.versions] + [version.row for version in life.withdrawn]
    shapes = {
        name: drawing.outlines(cells.get(name) for row in rows for cells in (row.cells, row.replaced))
        for name in (heading.name for heading in life.headings if heading.family == "geometry")
    }
    return visit.render(
        "source_key.html", life=life, shapes=shapes, page=number, size=VERSIONS_PER_PAGE, parameter=KEY_PAGE
    )


def _render(visit: Visit, template: str, headings: list[Heading], **context: Any) -> Response:
    key_url = _key_urls(visit.path["name"], headings)
    return visit.render(template, headings=headings, key_url=key_url, **context)


def _key_urls(source: str, headings: list[Heading]) -> Callable[[Cells], str]:
    """Return a function that gives the address of a row's key."""
    return lambda cells: link(
        "sources", source, "key", **{h.name: cell for h, cell in zip(headings, cells, strict=True) if h.is_key}
    )


ROUTES = [page(f"/sources/{{name}}/{view.__name__}", view) for view in (table, diff, columns, key)]
