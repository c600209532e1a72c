"""Reads the `outputs` of a project's settings. A mistake in one output leaves the others, and all loads, working."""

import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from pydantic import Field

from tallybook.config import document
from tallybook.config.base import EntryError, Many, Model, blaming, from_environment
from tallybook.config.configs import Configs
from tallybook.config.output_plugins import OUTPUTS, OutputPlugin
from tallybook.config.settings import DEFAULT, FILE_NAME
from tallybook.core.foreign_code import without_login
from tallybook.core.plugins import PluginError
from tallybook.errors import ConfigError, UsageError, some, suggest

MARTS = "marts."  # starts a mart's name among those of sources


class CommonEntries(Model):
    only: Many[str] | None = Field(None, min_length=1)
    """The sources and marts (`marts.NAME`) that it has a table for. By default, all."""


@dataclass(frozen=True)
class OutputConfig:
    name: str
    kind: str  # the name of its plugin
    entries: OutputPlugin
    address: str
    subjects: list[str]  # the sources, and the marts as `marts.NAME`, that it has a table for
    mistakes: list[ConfigError]  # each leaves out one table


def table_name(subject: str) -> str:
    """Return the name that the table of a source, or of `marts.NAME`, has in every output."""
    return f"marts_{subject.removeprefix(MARTS)}" if subject.startswith(MARTS) else f"{subject}_versions"


def read_output(configs: Configs, name: str) -> OutputConfig:
    """Validate one output's entries, or raise ConfigError. It imports no library that writes tables."""
    if name not in configs.settings.outputs:
        raise UsageError(f"There is no output '{name}' in {FILE_NAME}. {suggest(name, configs.settings.outputs)}")
    with document.naming_mistakes_below(configs.root / FILE_NAME, FILE_NAME, _place_of(configs, name)):
        if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
            raise EntryError(problem="a name has lower-case letters, digits and _, and starts with a letter.")
        if not isinstance(stated := configs.settings.outputs[name], dict):
            raise EntryError(
                problem="an output is a name with its entries, as in `lakehouse: {delta: s3://acme/tables}`."
            )
        common = CommonEntries.model_validate({e: stated[e] for e in CommonEntries.model_fields if e in stated})
        kind, plugin = _plugin_for(stated)
        with blaming(OUTPUTS, plugin, kind):
            entries = plugin.model_validate({e: v for e, v in stated.items() if e not in CommonEntries.model_fields})
            address = without_login(entries.address())
        if _lies_in_lake(configs, entries):
            raise EntryError(
                kind, problem="this lies in the lake, whose folders belong to sources. Give another place."
            )
    return OutputConfig(name, kind, entries, address, *_subjects(configs, name, common.only))


def read_outputs(configs: Configs) -> tuple[list[OutputConfig], dict[str, ConfigError]]:
    """Return the outputs that can be used, and the mistake of each of the others."""
    outputs, mistakes = [], {}
    for name in configs.settings.outputs:
        try:
            outputs.append(read_output(configs, name))
        except ConfigError as error:
            mistakes[name] = error
    return outputs, mistakes


def _lies_in_lake(configs: Configs, entries: OutputPlugin) -> bool:
    """Return whether removing, renaming or erasing a source could take an output's files for the source's own."""
    with suppress(ConfigError), OUTPUTS.guarding(type(entries), "giving its path"):  # using the output reports that
        path = entries.local_path(configs.root)
        place = path.resolve() if path else from_environment(entries.address())
        return f"{place}/".startswith(f"{configs.settings.address('lake', configs.root)}/")
    return False


def _plugin_for(stated: Mapping[str, Any]) -> tuple[str, type[OutputPlugin]]:
    kinds = [entry for entry in stated if entry in OUTPUTS.ours]
    kinds = kinds or [entry for entry in stated if entry in OUTPUTS.installed_names()]
    if len(kinds) > 1:
        raise EntryError(kinds[1], problem=f"an output has one kind, and this one is `{kinds[0]}` already.")
    if not kinds:
        choices = some([*OUTPUTS.ours, *OUTPUTS.installed_names()])
        raise EntryError(problem=f"needs one of these entries: {choices}. Any other kind needs its plugin installed.")
    try:
        plugin = OUTPUTS.find(kinds[0])
    except PluginError as error:
        raise EntryError(kinds[0], problem=str(error)) from None
    assert plugin
    return kinds[0], plugin


def _subjects(configs: Configs, output: str, only: tuple[str, ...] | None) -> tuple[list[str], list[ConfigError]]:
    """Return the chosen sources and marts, as their configs spell them, and the mistakes that leave any out."""
    every = [*configs.source_names, *(MARTS + paths[0].stem for paths in configs.mart_files.values())]
    by_lower = {subject.lower(): subject for subject in every}
    by_table: dict[str, str] = {}
    problems = []
    for wanted in only or every:
        if not (subject := by_lower.get(wanted.lower())):
            problems.append(f"there is no source or mart '{wanted}'. {suggest(wanted, every)}")
        elif (other := by_table.setdefault(table_name(subject).lower(), subject)) != subject:
            problems.append(f"{other} and {subject} would both be the table {table_name(subject)}. Leave one out.")
    entry = (*_place_of(configs, output), "only")
    return [*by_table.values()], [document.mistake(configs.root / FILE_NAME, FILE_NAME, entry, p) for p in problems]


def _place_of(configs: Configs, output: str) -> document.Entry:
    env = configs.settings.env
    return ("outputs", output) if env == DEFAULT else ("environments", env, "outputs", output)
