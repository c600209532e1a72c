"""A delivery's page."""

import io
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallybook.errors import UnreadableError
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.changes import Changes, Selection
from tallybook.service.results.export import write_csv
from tallybook.service.whatif.review import DeliveryFile, DeliveryReview, NoSuchDeliveryError
from tallybook.ui.console.tables import ShownTable, show_table
from tallybook.ui.console.visit import Visit, page

PATH = "/sources/{name}/deliveries/{sqn:int}"


def delivery(visit: Visit) -> Response:
    review = review_of(visit)
    edits = review.edits() if review.entry.status == "held" or visit.query.get("show") == "header" else []
    return visit.render("delivery.html", review=review, edits=edits, **file_view(visit, review.file))


def file_view(visit: Visit, file: DeliveryFile) -> dict[str, Any]:
    """Return what the template needs for the tab that the URL chooses. The other tabs are not worked out."""
    first = "header" if file.unreadable else "concerned" if file.has_concerned_rows else "changes"
    tab = visit.query.get("show") or first
    view: dict[str, Any] = {"file": file, "tab": tab, "page_rows": PAGE_ROWS}
    if tab == "concerned":
        rows = file.concerned_rows() if file.has_concerned_rows else None
        return view | {"shown": show_changes(visit, rows, "concerned")}
    if tab == "changes":
        return view | {"shown": show_changes(visit, file.changes(selection_of(visit)), "changes")}
    if tab == "rejects":
        return view | {"rejects": file.rejects(visit.number("page"))}
    if tab != "header":
        raise HTTPException(404)
    try:
        return view | {"header": file.header(), "no_header": None}
    except UnreadableError as error:
        return view | {"header": [], "no_header": str(error)}


def rejects(visit: Visit) -> Response:
    review, out = review_of(visit), io.StringIO()
    write_csv(review.file.all_rejects(), out)
    attachment = f'attachment; filename="rejects-{review.entry.delivery_sqn}.csv"'
    content = out.getvalue().encode("utf-8-sig")  # without the byte order mark, Excel guesses another encoding
    return Response(content, media_type="text/csv", headers={"Content-Disposition": attachment})


def review_of(visit: Visit) -> DeliveryReview:
    try:
        return DeliveryReview(visit.project, visit.stores, visit.path["name"], visit.path["sqn"])
    except NoSuchDeliveryError as error:
        raise HTTPException(404, str(error)) from None


def selection_of(visit: Visit) -> Selection:
    return Selection(visit.query.get("change") or None, visit.query.get("column") or None)


def show_changes(visit: Visit, changes: Changes | None, what: str) -> ShownTable | None:
    file = f"delivery-{visit.path['sqn']}" if "sqn" in visit.path else "tried"
    return show_table(visit, changes, f"{visit.path['name']}-{file}-{what}") if changes else None


ROUTES = [
    page(PATH, delivery),
    page(f"{PATH}/rejects.csv", rejects),
]
