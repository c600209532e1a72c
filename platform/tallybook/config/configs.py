"""Finds and reads a project's configs and settings. It opens no store."""

import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

from tallybook.config import document
from tallybook.config.base import EntryError
from tallybook.config.script import read_script
from tallybook.config.settings import FILE_NAME, Settings, read_settings
from tallybook.config.source import Source
from tallybook.config.table_spec import READING_RULES
from tallybook.errors import ConfigError, UsageError, suggest

CONFIG_SUFFIXES = (".yaml", ".yml", ".json")


class Configs:
    def __init__(
        self, root: str | PathLike[str] = ".", env: str | None = None, *, settings: Settings | None = None
    ) -> None:
        """Open the project in `root`. With `settings`, it does not read its own."""
        self.root = Path(root).resolve()
        if not (self.root / "configs").is_dir():
            raise UsageError(
                f"{self.root} is not a Tallybook project: it has no configs/ folder. "
                "Go to a project's folder, or make one with `tallybook init DIR`."
            )
        if {"?", "\\"} & set(self.root.as_posix()):
            raise UsageError(f"DuckDB cannot keep files below {self.root}. Rename the folder that has ? or \\ in it.")
        self.settings = settings or read_settings(self.root, env)

    @cached_property
    def _config_files(self) -> dict[str, list[Path]]:
        return _config_files(self.root / "configs")

    @cached_property
    def mart_files(self) -> dict[str, list[Path]]:
        """The marts' config files. `marts.catalog` parses them, so other projects never import its SQL parser."""
        return _config_files(self.root / "configs" / "marts")

    def split(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Split the names on a command line into sources and marts. `marts.NAME` means only the mart."""
        marts = {
            name: files[0].stem for name in names if (files := self.mart_files.get(name.lower().removeprefix("marts.")))
        }
        sources = [name for name in names if name not in marts or name.lower() in self._config_files]
        return self.chosen(sources) if sources or not names else [], list(marts.values())

    def split_outputs(self, names: Sequence[str]) -> tuple[list[str], list[str]]:
        """Split the names on a command line into the outputs, which are given as `outputs.NAME`, and the others."""
        given = [name.partition(".")[2] for name in names if name.lower().startswith("outputs.")]
        outputs = [name if name in self.settings.outputs else name.lower() for name in given]
        for name in outputs:
            if name not in self.settings.outputs:
                raise UsageError(f"There is no output '{name}' in {FILE_NAME}. {suggest(name, self.settings.outputs)}")
        return outputs, [name for name in names if not name.lower().startswith("outputs.")]

    @property
    def source_names(self) -> list[str]:
        return [paths[0].stem for paths in self._config_files.values()]

    def named(self, name: str) -> str:
        """Return a source's name as its config file spells it."""
        if name.lower() not in self._config_files:
            raise UsageError(f"There is no source '{name}' in configs/. {suggest(name, self.source_names)}")
        return self._config_files[name.lower()][0].stem

    def chosen(self, names: Iterable[str]) -> list[str]:
        """Return the named sources, or all if none is named. Each comes after the sources that it references."""
        wanted = {name.lower(): name for name in list(map(self.named, names)) or self.source_names}
        ordered: list[str] = []

        def place(lower: str) -> None:
            if name := wanted.pop(lower, None):
                with suppress(ConfigError):  # it is reported when that source runs
                    for other in self._read(name).referenced if wanted else ():
                        place(other)
                ordered.append(name)

        for lower in list(wanted):
            place(lower)
        return ordered

    def files_of(self, name: str) -> list[Path]:
        """Return the config files that have this name in any letter case. More than one is a mistake."""
        return self._config_files.get(name.lower(), [])

    def has_lost_config(self, name: str) -> bool:
        """Return whether a source's config file has gone since the configs were listed."""
        return any(not path.exists() for path in self.files_of(name))

    def rules_that_reference(self, name: str) -> list[str]:
        """Describe the other sources' rules that reference a source, whether or not that still has a config."""
        found = []
        for other in (other for other in self.source_names if other.lower() != name.lower()):
            path = self.files_of(other)[0]
            try:
                rules = self._read(other).rules.items()
            except ConfigError:
                if re.search(rf"references\W+{re.escape(name)}\b", path.read_text("utf-8", "replace"), re.IGNORECASE):
                    found.append(f"a rule in configs/{path.name}")
                continue
            using = (label for label, rule in rules if (rule.references or "").lower() == name.lower())
            found += (f"the rule {label} in configs/{path.name}" for label in using)
        return found

    def is_enabled(self, name: str) -> bool:
        try:
            return self.source(name).enabled
        except ConfigError:  # running it reports the mistake
            return True

    def source(self, name: str) -> Source:
        """Read and validate one source's config. A mistake in it leaves the other sources usable."""
        return self._read(name, self._validate)

    def _validate(self, source: Source) -> None:
        """Raise EntryError if a rule references a source that does not exist, or whose key does not match."""
        for name, rule in source.rules.items():
            if not rule.references:
                continue
            try:
                other = self._read(rule.references)
            except ConfigError:
                continue  # the mistake is reported when that source is read
            except UsageError as error:
                raise EntryError("rules", name, "references", problem=str(error)) from None
            if mismatch := rule.misfit(source.columns, {column: other.columns[column] for column in other.key}):
                raise EntryError("rules", name, "references", problem=mismatch)

    def _read(self, name: str, validate: Callable[[Source], None] | None = None) -> Source:
        path, *duplicates = self._config_files[self.named(name).lower()]
        shown_as = f"configs/{path.name}"
        if duplicates:
            raise ConfigError(f"{shown_as}: configs/{duplicates[0].name} defines the same source. Remove one.")
        owner, _, suffix = name.lower().rpartition("_")
        is_view = suffix in ("current", "versions", "known") and owner in self._config_files
        if is_view or (suffix in ("revised", "silent") and owner[:1] == "_" and owner[1:] in self._config_files):
            raise ConfigError(
                f"{shown_as}: history.{name} is a view or a table of the source {owner}. Rename the file."
            )
        script = read_script(self.root, path.stem)
        given: dict[str, Any] = {
            "script": script,
            "wrangle": script and script.wrangle,
            "reading_rules": READING_RULES,
            "delivery": None,
        }
        return document.read(path, shown_as, Source, validate, name=path.stem, **given)


def _config_files(folder: Path) -> dict[str, list[Path]]:
    """Return a folder's config files, grouped by their names in lower case."""
    files: dict[str, list[Path]] = {}
    for path in sorted(folder.iterdir()) if folder.is_dir() else ():
        if path.suffix.lower() in CONFIG_SUFFIXES and not path.name.startswith((".", "~$")):
            files.setdefault(path.stem.lower(), []).append(path)
    return files
