"""Keeps parsed configs for a program that stays running, since parsing a thousand of them takes seconds."""

from contextlib import suppress
from pathlib import Path
from threading import Lock

from tallybook.config.configs import Configs
from tallybook.config.script import FOLDER
from tallybook.config.source import Source
from tallybook.errors import ConfigError


class SourceCache:
    def __init__(self) -> None:
        self._known: dict[str, tuple[object, Source]] = {}
        self._lock = Lock()

    def read(self, configs: Configs) -> dict[str, Source | ConfigError]:
        """Return each source's config, or its mistake. A config is parsed again only if what it depends on changed."""
        with self._lock:
            return self._read(configs)

    def _read(self, configs: Configs) -> dict[str, Source | ConfigError]:
        scripts = {path.stem.lower(): [path] for path in configs.root.glob(f"{FOLDER}/*.py")}
        contents = {
            name.lower(): _contents(configs.files_of(name) + scripts.get(name.lower(), []))
            for name in configs.source_names
        }

        def inputs(source: Source) -> object:
            own = source.name.lower()
            owner = own.rpartition("_")[0]  # a source may not be named like a view or a table of another
            names = own, owner, owner[1:], *sorted(source.referenced)
            return configs.settings.warehouse, [contents.get(name) for name in names]

        found: dict[str, Source | ConfigError] = {}
        for name in configs.source_names:
            before, source = self._known.get(name, (None, None))
            try:
                if source is None or before != inputs(source):
                    source = configs.source(name)
                    self._known[name] = inputs(source), source
                found[name] = source
            except ConfigError as error:
                found[name] = error
        return found


def _contents(paths: list[Path]) -> int | None:
    with suppress(OSError):  # parsing the file reports this
        return hash(tuple(path.read_bytes() for path in paths))
    return None
