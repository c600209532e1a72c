"""The inbox, and the list of all sources and marts."""

from starlette.responses import Response

from tallybook.service.attention.inbox import Attention, needs_attention
from tallybook.ui.console.visit import Visit, page

PAGE_SIZE = 50


def inbox(visit: Visit) -> Response:
    attention, state = _attention(visit), visit.query.get("state")
    concerns, states = attention.concerns, dict[tuple[str, str], int]()
    for concern in concerns:
        states[concern.state, concern.tone] = states.get((concern.state, concern.tone), 0) + 1
    shown = [concern for concern in concerns if state in (None, concern.state)]
    number = visit.number("page")
    edits = visit.request.app.state.memory.edits_for(
        visit.project, shown[(number - 1) * PAGE_SIZE : number * PAGE_SIZE]
    )
    return visit.render(
        "inbox.html", attention=attention, states=states, concerns=shown, edits=edits, page=number, size=PAGE_SIZE
    )


def sources(visit: Visit) -> Response:
    attention, wanted = _attention(visit), visit.query.get("q", "").strip()
    found = [standing for standing in attention.sources + attention.marts if wanted.lower() in standing.name.lower()]
    return visit.render(
        "sources.html", attention=attention, found=found, wanted=wanted, page=visit.number("page"), size=PAGE_SIZE
    )


def _attention(visit: Visit) -> Attention:
    return needs_attention(visit.project, visit.request.app.state.memory)


ROUTES = [page("/", inbox), page("/sources", sources)]
