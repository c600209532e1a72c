"""The first page."""

from starlette.responses import Response

from tallybook.console.visit import Visit, page


def sources(visit: Visit) -> Response:
    wanted = visit.query.get("q", "").strip()
    names = [name for name in visit.project.source_names if wanted.lower() in name.lower()]
    return visit.render("sources.html", names=names, wanted=wanted)


ROUTES = [page("/", sources), page("/sources", sources)]
