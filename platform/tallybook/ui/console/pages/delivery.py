"""A delivery's page."""

import re
from datetime import date
from posixpath import splitext
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallybook.errors import UnreadableError
from tallybook.service.read.changes import Selection
from tallybook.service.read.table import Table
from tallybook.service.whatif.review import DeliveryFile, DeliveryReview, NoSuchDeliveryError
from tallybook.ui.console.exporting import export
from tallybook.ui.console.tables import ShownTable, show_table
from tallybook.ui.console.visit import Visit, page

PATH = "/sources/{name}/deliveries/{sqn:int}"
NOT_IN_A_FILE_NAME = r'[\x00-\x1f/\\:*?"<>|\u202a-\u202e\u2066-\u2069]'  # the last two ranges turn text around
MAX_NAME_CHARACTERS = 60  # of a delivery's name in a download's. Its end is kept, where the date tends to be.


def delivery(visit: Visit) -> Response:
    review = review_of(visit)
    edits = review.edits() if review.entry.status == "held" or visit.query.get("show") == "header" else []
    return visit.render("delivery.html", review=review, edits=edits, **file_view(visit, review.file))


def file_view(visit: Visit, file: DeliveryFile) -> dict[str, Any]:
    """Return what the template needs for the tab that the URL chooses. The other tabs are not worked out."""
    first = "header" if file.unreadable else "concerned" if file.has_concerned_rows else "changes"
    tab = visit.query.get("show") or first
    view: dict[str, Any] = {"file": file, "tab": tab}
    if tab == "concerned":
        rows = file.concerned_rows() if file.has_concerned_rows else None
        return view | {"shown": show_rows(visit, rows, tab, file.as_of)}
    if tab == "changes":
        return view | {"shown": show_rows(visit, file.changes(selection_of(visit)), tab, file.as_of)}
    if tab == "rejects":
        found = file.rejects()
        shown = show_rows(visit, found.table(), tab, file.as_of)
        return view | {"shown": shown, "causes": found.cause_filters()}
    if tab != "header":
        raise HTTPException(404)
    try:
        return view | {"header": file.header(), "no_header": None}
    except UnreadableError as error:
        return view | {"header": [], "no_header": str(error)}


def rejects(visit: Visit) -> Response:
    """Send the vendor's file. Without a byte order mark, Excel would guess another encoding for CSV."""
    review = review_of(visit)
    file = re.sub(NOT_IN_A_FILE_NAME, "_", splitext(review.entry.name)[0])[-MAX_NAME_CHARACTERS:]
    stem = f"{review.source}-{file}-rejects"
    return export(review.file.rejects_for_vendor(), stem, visit.path["format"], encoding="utf-8-sig")


def review_of(visit: Visit) -> DeliveryReview:
    try:
        return DeliveryReview(visit.project, visit.stores, visit.path["name"], visit.path["sqn"])
    except NoSuchDeliveryError as error:
        raise HTTPException(404, str(error)) from None


def selection_of(visit: Visit) -> Selection:
    return Selection(visit.query.get("change") or None, visit.query.get("column") or None)


def show_rows(visit: Visit, rows: Table | None, what: str, day: date | None = None) -> ShownTable | None:
    """Show a table of a delivery or a tried file. `what` and `day` go into the name of its export."""
    file = f"delivery-{visit.path['sqn']}" if "sqn" in visit.path else "tried"
    return show_table(visit, rows, f"{visit.path['name']}-{file}-{what}", day) if rows else None


ROUTES = [
    page(PATH, delivery),
    page(f"{PATH}/rejects.{{format}}", rejects),
]
