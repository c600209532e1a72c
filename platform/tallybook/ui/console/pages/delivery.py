"""A delivery's page, and the pages on which a person accepts or retracts it."""

import io
from functools import partial
from typing import Any
from urllib.parse import unquote

from starlette.exceptions import HTTPException
from starlette.responses import Response

from tallybook.errors import UnreadableError
from tallybook.service.decisions import MAX_NOTE_CHARACTERS, StaleDecisionError
from tallybook.service.project_actions import Service
from tallybook.service.read.cell_diff import PAGE_ROWS, Selection
from tallybook.service.results.export import write_csv
from tallybook.service.whatif.review import Action, DeliveryFile, DeliveryReview, NoSuchDeliveryError
from tallybook.ui.console.templating import link
from tallybook.ui.console.visit import Visit, action, page

PATH = "/sources/{name}/deliveries/{sqn:int}"
ACTIONS: tuple[Action, ...] = ("accept", "retract")


def delivery(visit: Visit) -> Response:
    review = _review(visit)
    return visit.render("delivery.html", review=review, **file_view(visit, review.file))


def file_view(visit: Visit, file: DeliveryFile) -> dict[str, Any]:
    """Return what the template needs for the tab that the URL chooses. The other tabs are not worked out."""
    first = "header" if file.unreadable else "concerned" if file.has_concerned_rows else "changes"
    tab = visit.query.get("show") or first
    view: dict[str, Any] = {"file": file, "tab": tab, "page_rows": PAGE_ROWS}
    if tab == "concerned":
        return view | {"concerned": file.concerned_rows(visit.number("page")) if file.has_concerned_rows else None}
    if tab == "changes":
        return view | {"diff": file.changes(_selection(visit))}
    if tab == "rejects":
        return view | {"rejects": file.rejects(visit.number("page"))}
    if tab != "header":
        raise HTTPException(404)
    try:
        return view | {"header": file.header(), "no_header": None}
    except UnreadableError as error:
        return view | {"header": [], "no_header": str(error)}


def rejects(visit: Visit) -> Response:
    review, out = _review(visit), io.StringIO()
    write_csv(review.file.all_rejects(), out)
    attachment = f'attachment; filename="rejects-{review.entry.delivery_sqn}.csv"'
    content = out.getvalue().encode("utf-8-sig")  # without the byte order mark, Excel guesses another encoding
    return Response(content, media_type="text/csv", headers={"Content-Disposition": attachment})


def confirm(verb: Action, visit: Visit) -> Response:
    review = _review(visit)
    effect = review.effect(verb, _selection(visit))
    return visit.render(
        "decision.html", review=review, verb=verb, effect=effect, page_rows=PAGE_ROWS, longest_note=MAX_NOTE_CHARACTERS
    )


def decide(verb: Action, visit: Visit) -> Response:
    name, sqn, service = visit.path["name"], visit.path["sqn"], Service(visit.project, updates_outputs=False)
    file, note, seen = (str(visit.form.get(field, "")) for field in ("file", "note", "seen"))
    request = service.accept if verb == "accept" else service.retract
    errors = request(name, unquote(file), sqn, note=note, by=visit.user, seen=seen).sources[0].errors
    is_stale = any(isinstance(error, StaleDecisionError) for error in errors)
    if visit.project.settings.outputs and not is_stale:
        visit.follow_up = visit.request.app.state.output_updates.start(visit.project)
    if errors and not is_stale:
        raise errors[0]
    return visit.redirect(link("sources", name, "deliveries", sqn, stale=1 if is_stale else None))


def _review(visit: Visit) -> DeliveryReview:
    try:
        return DeliveryReview(visit.project, visit.stores, visit.path["name"], visit.path["sqn"])
    except NoSuchDeliveryError as error:
        raise HTTPException(404, str(error)) from None


def _selection(visit: Visit) -> Selection:
    return Selection(visit.query.get("change") or None, visit.query.get("column") or None, visit.number("page"))


ROUTES = [
    page(PATH, delivery),
    page(f"{PATH}/rejects.csv", rejects),
    *(page(f"{PATH}/{verb}", partial(confirm, verb)) for verb in ACTIONS),
    *(action(f"{PATH}/{verb}", partial(decide, verb)) for verb in ACTIONS),
]
