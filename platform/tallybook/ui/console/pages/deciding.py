"""The pages on which a person accepts, restores or retracts a delivery.

A decision that has to wait lives only in its form, which the browser sends again until it gets through. So any
console can take the next try, and closing the page withdraws it.
"""

import time
from contextlib import suppress
from functools import partial
from typing import get_args
from urllib.parse import unquote

from starlette.responses import Response

from tallybook.errors import LockTimeoutError, TallybookError, UsageError, plain_system_errors
from tallybook.model.manifest import Signature
from tallybook.service.decisions import Action, StaleDecisionError, is_recorded, require_free, sign
from tallybook.service.project_actions import Service
from tallybook.ui.console.pages.delivery import PATH, review_of, selection_of, show_rows
from tallybook.ui.console.templating import link
from tallybook.ui.console.visit import Visit, action, page

WAITING_MINUTES = 60


def confirm(verb: Action, visit: Visit, mistake: str = "") -> Response:
    """Show the effect and the form. If the form has been sent, it keeps its note, and `mistake` stands beside that."""
    review = review_of(visit)
    effect = review.effect(verb, selection_of(visit))
    shown = show_rows(visit, effect.diff, verb)
    status = 400 if mistake else 200
    return visit.render("decision.html", status, review=review, verb=verb, effect=effect, shown=shown, mistake=mistake)


def decide(verb: Action, visit: Visit) -> Response:
    try:
        signature = sign(str(visit.form.get("note", "")), visit.user)
    except UsageError as mistake:
        with suppress(LockTimeoutError):
            return confirm(verb, visit, str(mistake))
        return _unfinished(visit, 400, mistake=str(mistake))
    until = str(visit.form.get("until", ""))
    deadline = int(until) if until.isdecimal() and len(until) < 20 else int(time.time()) + WAITING_MINUTES * 60
    if time.time() > deadline:
        reason = f"The data was still in use after {WAITING_MINUTES} minutes."
        return _unfinished(visit, 409, _is_recorded(verb, visit, signature), reason=reason)
    try:
        with plain_system_errors():
            return _try_to_decide(verb, visit, signature)
    except LockTimeoutError:
        return _unfinished(visit, 503, _is_recorded(verb, visit, signature), until=deadline)
    except TallybookError as error:
        return _unfinished(visit, 409, _is_recorded(verb, visit, signature), reason=str(error))


def _try_to_decide(verb: Action, visit: Visit, signature: Signature) -> Response:
    name, sqn = visit.project.named(visit.path["name"]), visit.path["sqn"]
    require_free(visit.project, name)
    service = Service(visit.patient_project, updates_outputs=False)  # once it has begun, it should not break off
    file, seen = (str(visit.form.get(field, "")) for field in ("file", "seen"))
    request = service.accept if verb == "accept" else service.retract
    errors = request(name, unquote(file), sqn, note=signature.note, by=signature.by, seen=seen).sources[0].errors
    if any(isinstance(error, StaleDecisionError) for error in errors):
        return confirm(verb, visit)
    if visit.project.settings.outputs:
        visit.follow_up = visit.request.app.state.output_updates.start(visit.project)
    if errors:
        raise errors[0]
    return visit.redirect(link("sources", name, "deliveries", sqn))


def _is_recorded(verb: Action, visit: Visit, signature: Signature) -> bool | None:
    """Return None if the stores cannot tell."""
    with suppress(TallybookError), plain_system_errors():
        return is_recorded(visit.project, visit.path["name"], visit.path["sqn"], verb, signature)
    return None


def _unfinished(
    visit: Visit, status: int, recorded: bool | None = False, *, reason: str = "", mistake: str = "", until: int = 0
) -> Response:
    """Return the form as it was sent, on a page that needs no warehouse. With `until`, it sends itself again."""
    return visit.render(
        "decision_unfinished.html",
        status,
        file=unquote(str(visit.form.get("file", ""))),
        recorded=recorded,
        reason=reason,
        mistake=mistake,
        until=until,
        minutes=WAITING_MINUTES,
    )


ROUTES = [
    *(page(f"{PATH}/{verb}", partial(confirm, verb)) for verb in get_args(Action)),
    *(action(f"{PATH}/{verb}", partial(decide, verb)) for verb in get_args(Action)),
]
