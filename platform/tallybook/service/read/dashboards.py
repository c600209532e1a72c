"""Lists a project's dashboards. It parses no SQL, and a config only when that has changed."""

from collections import defaultdict
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from tallybook.config import document
from tallybook.config.mart import Mart
from tallybook.errors import ConfigError
from tallybook.project import Project


def dashboards(project: Project) -> dict[str, list[Mart]]:
    """Return the marts of each dashboard, by its title in order. A mart whose config has a mistake is left out."""
    found = defaultdict(list)
    for path, *_ in project.mart_files.values():
        with suppress(OSError, ConfigError):
            if (mart := _config(path, path.read_bytes())).charts:
                found[mart.dashboard or mart.name].append(mart)
    return {title: found[title] for title in sorted(found, key=str.casefold)}


@lru_cache(maxsize=4096)
def _config(path: Path, contents: bytes) -> Mart:
    """Read a mart's config. `contents` only keys the cache."""
    return document.read_with_optional(path, path.name, Mart, "charts", name=path.stem)[0]
