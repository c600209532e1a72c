"""The templates and filters that the report and the console share."""

from dataclasses import asdict
from datetime import UTC, date, datetime, time

import jinja2
from markupsafe import Markup, escape

from tallybook.errors import plural

DAY_TONES = {"out of date": "stale", "not built": "idle"}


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


def day_tone(status: str) -> str:
    """Return the stylesheet's class for the status of a mart's day."""
    return DAY_TONES.get(status, status)


def environment(*loaders: jinja2.BaseLoader) -> jinja2.Environment:
    """Return an environment that escapes all text, and has the shared templates after those of `loaders`."""
    templates = jinja2.Environment(
        loader=jinja2.ChoiceLoader([*loaders, jinja2.PackageLoader("tallybook.ui.report", "page")]),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(asdict=asdict, day_tone=day_tone, number=number, plural=plural, prose=prose, when=when)
    return templates
