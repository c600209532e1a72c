"""The templates and filters that the report and the console share."""

from dataclasses import asdict
from datetime import UTC, date, datetime, time, timedelta

import jinja2
from markupsafe import Markup, escape

from tallybook.errors import plural

DAY_TONES = {"out of date": "stale", "not built": "idle"}


def number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def share(part: int, whole: int) -> str:
    """Format a percentage, never rounding it to 0% or 100%."""
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")


def when(moment: date | None, *, exact: bool = False) -> str:
    """Format a time in UTC. Midnight is shown as the date alone.

    A fraction of a second is rounded up, so that the text, given as `as_of` or `known_at`, includes what it labels.
    """
    if not isinstance(moment, datetime):
        return moment.isoformat() if moment else ""
    moment = moment.astimezone(UTC) if moment.tzinfo else moment
    if not exact and moment.time() < time(23, 59, 59):
        moment += timedelta(microseconds=-moment.microsecond % 1_000_000)
    return moment.date().isoformat() if moment.time() == time() else moment.replace(tzinfo=None).isoformat(" ")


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
    templates.filters.update({use.__name__: use for use in (asdict, day_tone, number, plural, prose, share, when)})
    return templates
