"""Puts the contents, the stylesheets and the scripts into one page."""

import base64
import hashlib
from importlib.resources import files

from tallybook.ui.report.contents import Contents
from tallybook.ui.report.templating import environment
from tallybook.ui.report.widgets import day, deliveries

STYLES = ("tallybook.css", "charts.css", "scores.css", "report.css")
SCRIPTS = ("chart.umd.min.js", "charts.js")


def render(contents: Contents) -> str:
    templates = environment()
    templates.filters.update(day=day, deliveries=deliveries)
    sections = [*contents.dashboards.values(), *(detail.cards for detail in contents.details.values())]
    has_plots = any(card.plot for cards in sections for card in cards)
    styles, scripts = _read(STYLES), _read(SCRIPTS if has_plots else ())
    policy = (
        f"default-src 'none'; script-src {_hashes(scripts)}; style-src {_hashes(styles)}; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )
    return templates.get_template("report.html").render(report=contents, styles=styles, scripts=scripts, policy=policy)


def _read(names: tuple[str, ...]) -> list[str]:
    return [(files("tallybook.ui.report") / "page" / name).read_text("utf-8") for name in names]


def _hashes(texts: list[str]) -> str:
    """Return the sources of a content security policy that allow only these inline texts."""
    digests = (base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in texts)
    return " ".join(f"'sha256-{digest}'" for digest in digests) or "'none'"
