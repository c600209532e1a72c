"""The console's templates, and the filters that they use."""

from datetime import UTC, date, datetime, time
from urllib.parse import quote, urlencode

import jinja2
from markupsafe import Markup, escape

from tallybook.errors import plural


def link(*parts: object, **query: object) -> str:
    """Return a console URL: link("sources", name, "table", as_of=day). A parameter that is None is left out."""
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
    return f"{path}?{given}" if given else path


def number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def when(moment: date | None) -> str:
    """Format a time in UTC. Midnight is shown as the date alone."""
    if not isinstance(moment, datetime):
        return moment.isoformat() if moment else ""
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    return moment.date().isoformat() if moment.time() == time() else f"{moment:%Y-%m-%d %H:%M:%S}"


def prose(message: str) -> Markup:
    """Escape a message, and show what it has in `backticks` as code."""
    parts = message.split("`")
    if len(parts) % 2 == 0:
        return escape(message)
    return Markup().join(Markup("<code>{}</code>").format(part) if n % 2 else part for n, part in enumerate(parts))


TEMPLATES = jinja2.Environment(
    loader=jinja2.ChoiceLoader(
        [jinja2.PackageLoader("tallybook.console", "templates"), jinja2.PackageLoader("tallybook.report", "page")]
    ),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.filters.update(number=number, plural=plural, prose=prose, when=when)
TEMPLATES.globals.update(link=link)
