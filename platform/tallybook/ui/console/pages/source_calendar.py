"""A source's first page: the calendar and the list of its deliveries."""

from calendar import Calendar, month_abbr
from datetime import date

from starlette.responses import Response

from tallybook.service.read.arrivals import arrivals
from tallybook.service.read.cell_diff import PAGE_ROWS
from tallybook.service.read.status import output_statuses
from tallybook.ui.console.visit import Visit, page


def deliveries(visit: Visit) -> Response:
    search, mark, day = (visit.query.get(name, "").strip() for name in ("q", "mark", "day"))
    number = visit.number("page")
    found = arrivals(visit.project, visit.path["name"], search=search, mark=mark, day=day, page=number)
    years = sorted({when.year for when in found.days})
    newest = next((arrival.day.year for arrival in found.listed if arrival.day), max(years, default=1))
    year = chosen if (chosen := visit.number("year", newest)) in years else newest
    busy = [when.month for when in found.days if when.year == year]
    months = {
        month_abbr[month]: [date(year, month, n) if n else None for n in Calendar().itermonthdays(year, month)]
        for month in range(min(busy, default=1), max(busy, default=0) + 1)
    }
    return visit.render(
        "source_calendar.html",
        found=found,
        outputs=output_statuses(visit.project, visit.path["name"]),
        years=years,
        year=year,
        months=months,
        page=number,
        size=PAGE_ROWS,
    )


ROUTES = [page("/sources/{name}", deliveries)]
