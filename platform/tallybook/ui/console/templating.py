"""The console's templates, and the filters that they use."""

import json
from functools import partial
from urllib.parse import quote, urlencode

import jinja2

from tallybook.service.decisions import step_word
from tallybook.ui.report.templating import environment


def link(*parts: object, **query: object) -> str:
    """Return a console URL: link("sources", name, "table", as_of=day). A parameter that is None is left out."""
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = urlencode({name: value for name, value in query.items() if value is not None}, doseq=True)
    return f"{path}?{given}" if given else path


TEMPLATES = environment(jinja2.PackageLoader("tallybook.ui.console", "templates"))
TEMPLATES.globals.update(link=link, step_word=step_word)
TEMPLATES.filters.update(json=partial(json.dumps, ensure_ascii=False))
