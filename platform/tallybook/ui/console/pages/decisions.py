"""The list of all decisions."""

from starlette.responses import Response

from tallybook.service.read.decision_list import decision_list
from tallybook.ui.console.tables import show_table
from tallybook.ui.console.visit import Visit, page


def decisions(visit: Visit) -> Response:
    with visit.project.open_stores() as stores:  # the list is small, so it does not queue for `visit.stores`
        shown = show_table(visit, decision_list(visit.project, stores), "decisions")
        return visit.render("decisions.html", shown=shown, configured=set(visit.project.source_names))


ROUTES = [page("/decisions", decisions)]
