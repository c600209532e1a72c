"""Shows a service's `Table` on a page, as the URL chooses. A page has at most one such table.

    shown = show_table(visit, table, "customers")           # in the page's function
    return visit.render("page.html", shown=shown)

    {% import "table.html" as tables with context %}        {# in its template, where table.html has the options #}
    {{ tables.table(shown) }}

The table owns the parameters `sort`, `filter`, `q`, `page`, `values` and `format`, and those of `NEW_FILTER`. Its
links and forms keep all others.
"""

from dataclasses import dataclass
from datetime import UTC, date, datetime
from urllib.parse import urlencode

from starlette.datastructures import QueryParams

from tallybook.service.read.filters import AMONG, NULL_TESTS, OPERATORS
from tallybook.service.read.history_reader import offset_of, storable
from tallybook.service.read.table import Choice, Page, Table, ValueList
from tallybook.ui.console.exporting import FORMATS, export
from tallybook.ui.console.visit import EarlyAnswer, Visit

NEW_FILTER = ("on", "operator", "value", "pick", "list")  # the fields of the forms that add a filter


@dataclass(frozen=True)
class ShownTable:
    visit: Visit
    table: Table
    choice: Choice  # without the slips
    page: Page
    values: ValueList | None
    operators = OPERATORS
    formats = FORMATS

    def url(self, **changes: object) -> str:
        """Return the URL of the first page with some parameters changed."""
        return self.visit.url(**dict.fromkeys(self._passing()) | changes)

    def kept(self, *own: str) -> list[tuple[str, str]]:
        """Return the parameters that a form has to send along with its `own` fields."""
        return [(name, text) for name, text in self.visit.query.multi_items() if name not in (*self._passing(), *own)]

    def _passing(self) -> list[str]:
        """Name the parameters that the next view does not inherit."""
        return [*NEW_FILTER, "page", "format", "values", *({"sort"} & self.visit.slips.keys())]


def show_table(visit: Visit, table: Table, name: str, day: date | None = None) -> ShownTable:
    """Read the chosen page. If the URL has `format`, answer with the file NAME-DAY instead; the day defaults to today.

    A slip is left out of the choice and kept in `visit.slips`. Any slip stops an export, so read other fields first.
    """
    if "on" in visit.query:
        _add_filter(visit, table)
    choice = _choice(visit, table)
    if (format := visit.query.get("format")) and not visit.slips:
        with visit.checking("format"):
            stem = f"{name}-{(day or datetime.now(UTC)).isoformat()[:10]}"
            raise EarlyAnswer(export(table.export(choice), stem, format))
    values = visit.field("values", lambda column: table.values(choice, column), strip=False)
    return ShownTable(visit, table, choice, table.page(choice), values)


def _choice(visit: Visit, table: Table) -> Choice:
    """Return the parts of the URL's choice that make sense."""
    filters, page = [], 1
    for text in filter(None, dict.fromkeys(visit.query.getlist("filter"))):
        with visit.checking(f"filter {text}"):
            table.filter(text)
            filters.append(text)
    with visit.checking("page"):
        offset_of(visit.number("page"))
        page = visit.number("page")
    sort = visit.query["sort"] if visit.field("sort", table.order_by, strip=False) else ""
    return Choice(sort, tuple(filters), visit.field("q", storable) or "", page)


def _add_filter(visit: Visit, table: Table) -> None:
    """Turn the fields of a form that was sent into a `filter` in the URL. With a slip, they stay as they were typed."""
    column, operator, value = (visit.query.get(field, "") for field in ("on", "operator", "value"))
    kept = [(name, text) for name, text in visit.query.multi_items() if text and name not in NEW_FILTER]
    added = None
    if not column and (value or "list" in visit.query):
        visit.slips["on"] = "Choose a column."
        return
    if "list" in visit.query:
        kept.append(("values", column))
    if operator == AMONG:  # what is ticked replaces what was chosen from this list before
        kept = [
            (name, text) for name, text in kept if not (name == "filter" and text.startswith(f"{column} {AMONG} ["))
        ]
        picked = visit.query.getlist("pick")
        added = f"{column} {AMONG} [{', '.join(picked)}]" if picked else None
    elif column and (value or operator in NULL_TESTS):
        added = f"{column} {operator}" if operator in NULL_TESTS else f"{column} {operator} {value}"
    if added:
        with visit.checking("value"):
            table.filter(added)
            kept.append(("filter", added))
    if visit.slips:
        return
    if not visit.is_upload:
        raise EarlyAnswer(visit.redirect(f"?{urlencode(kept)}"))
    visit.query = QueryParams(kept)  # an upload is not stored, so its answer cannot redirect
