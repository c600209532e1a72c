"""The console's templates, and the filters that they use."""

import json
import re
from datetime import UTC, datetime
from functools import partial
from urllib.parse import quote, urlencode

import jinja2
from jinja2.runtime import Context
from markupsafe import Markup

from tallybook.service.decisions import step_word
from tallybook.ui.console.contrast import contrast
from tallybook.ui.console.drawing import outlines
from tallybook.ui.report.templating import environment, prose


def link(*parts: object, **query: object) -> str:
    """Return a console URL: link("sources", name, "table", as_of=day). A parameter that is None is left out."""
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
    return f"{path}?{given}" if given else path


def instant(time: datetime) -> str:
    """Write a time for an address. It is exact, and midnight stays midnight."""
    return time.astimezone(UTC).isoformat().replace("+00:00", "Z")


@jinja2.pass_context
def prose_without_root(context: Context, message: str) -> Markup:
    """Show a message with paths that start at the project's folder. A reader has no use for its place on the server."""
    if visit := context.get("visit"):
        message = re.sub(rf"(?<![\w./-]){re.escape(str(visit.request.app.state.root))}/", "", message)
    return prose(message)


TEMPLATES = environment(jinja2.PackageLoader("tallybook.ui.console", "templates"))
TEMPLATES.filters.update(prose=prose_without_root)
TEMPLATES.globals.update(link=link, step_word=step_word, contrast=contrast, outlines=outlines)
TEMPLATES.filters.update(instant=instant, json=partial(json.dumps, ensure_ascii=False))
