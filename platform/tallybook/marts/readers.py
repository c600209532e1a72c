"""Finds the marts that read a source."""

import re
from contextlib import suppress
from pathlib import Path

from tallybook.marts.catalog import Catalog
from tallybook.project import Project


def marts_that_read(project: Project, source: str) -> list[str]:
    """Return the marts with a query that reads a source. A mart that has a mistake is searched as text."""
    plans, mistakes = Catalog(project).in_order()
    found = []
    for plan in plans:
        queries = plan.query, *plan.ready.values(), *plan.checks.values()
        if any(name.lower() == source.lower() for query in queries for name in query.source_names):
            found.append(plan.name)
    mention = re.compile(rf"\b(history|as_of)\W+{re.escape(source)}(_current|_versions|_known)?\b", re.IGNORECASE)
    return found + [name for name in mistakes if mention.search(_text_of(project.mart_files[name.lower()][0]))]


def _text_of(config: Path) -> str:
    """Return the text of a mart's config, and of the SQL files that it may use."""
    text = config.read_text("utf-8", "replace")
    for name in {f"{config.stem}.sql", *re.findall(r"[\w./-]+\.sql\b", text, re.IGNORECASE)}:
        with suppress(OSError):
            text += "\n" + (config.parent / name).read_text("utf-8", "replace")
    return text
