"""Puts the contents, the style, the script and plotly.js into one page."""

import base64
import hashlib
from dataclasses import asdict
from importlib.resources import files

import jinja2

from tallybook.errors import plural
from tallybook.report.contents import Contents
from tallybook.report.widgets import day, deliveries


def render(contents: Contents) -> str:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("tallybook.report", "page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        asdict=asdict, day=day, deliveries=deliveries, number=_number, plural=plural, share=_share
    )
    sections = [*contents.dashboards.values(), *(detail.cards for detail in contents.details.values())]
    page, has_plots = files("tallybook.report") / "page", any(card.plot for cards in sections for card in cards)
    sources = [files("plotly") / "package_data" / "plotly.min.js", page / "report.js"] if has_plots else []
    scripts = [source.read_text("utf-8") for source in sources]
    return environment.get_template("report.html").render(
        report=contents, style=(page / "report.css").read_text("utf-8"), scripts=scripts, policy=_policy(scripts)
    )


def _policy(scripts: list[str]) -> str:
    """Return a content security policy that allows only these scripts, and the inline styles that Plotly needs."""
    hashes = [f"'sha256-{base64.b64encode(hashlib.sha256(text.encode()).digest()).decode()}'" for text in scripts]
    allowed = " ".join(hashes) or "'none'"
    return (
        f"default-src 'none'; script-src {allowed}; style-src 'unsafe-inline'; img-src data:; "
        "base-uri 'none'; form-action 'none'"
    )


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _share(part: int, whole: int) -> str:
    """Format a percentage, never rounding it to 0% or 100%."""
    share = part / whole if whole else 0
    return "<0.1%" if 0 < share < 0.001 else ">99.9%" if 0.999 < share < 1 else f"{share:.1%}".replace(".0%", "%")
