"""A source's scorecard, and the totals of all sources side by side."""

from datetime import UTC, datetime

from starlette.responses import Response

from tallybook.service.read.scorecard import scorecard_table, scorecards
from tallybook.ui.console.exporting import FORMATS, export
from tallybook.ui.console.visit import Visit, page


def scorecard(visit: Visit) -> Response:
    name = visit.path.get("name")
    first, last = (visit.query.get(end, "").strip() for end in ("from", "to"))
    cards = scorecards(visit.project, name, first, last)
    if format := visit.query.get("format"):
        by_column = visit.query.get("by") == "column"
        stem = "_".join(filter(None, [name, "rejects" if by_column else "scorecard", first, last]))
        return export(scorecard_table(visit.stores.engine, cards, by_column=by_column), stem, format)
    template = "source_scorecard.html" if name else "scorecards.html"
    return visit.render(template, cards=cards, first=first, last=last, formats=FORMATS, today=datetime.now(UTC).date())


ROUTES = [page("/sources/{name}/scorecard", scorecard), page("/scorecard", scorecard)]
