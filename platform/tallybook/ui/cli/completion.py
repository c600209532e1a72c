"""Shell completion of sources, marts, outputs and deliveries. It never opens the warehouse."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ui.cli.terminal import printable

if TYPE_CHECKING:
    from tallybook.config.configs import Configs

Completer = Callable[[click.Context, click.Parameter, str], list[str]]
LEDGER_WAIT = 1  # seconds


def _completing(names: Callable[[click.Context], Iterable[str]]) -> Completer:
    def complete(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
        try:
            with plain_system_errors():
                return sorted({name for name in names(context) if name.startswith(typed) and name == printable(name)})
        except TallybookError:  # the command itself reports it
            return []

    return complete


def _configs() -> "Configs":
    from tallybook.config.configs import Configs

    return Configs()


def _marts(configs: "Configs", schema: str = "") -> list[str]:
    return [schema + paths[0].stem for paths in configs.mart_files.values()]


@_completing
def sources(context: click.Context) -> list[str]:
    return _configs().source_names


@_completing
def marts(context: click.Context) -> list[str]:
    return _marts(_configs())


@_completing
def sources_and_marts(context: click.Context) -> list[str]:
    configs = _configs()
    return [*configs.source_names, *_marts(configs, "marts.")]


@_completing
def outputs(context: click.Context) -> list[str]:
    return list(_configs().settings.outputs)


@_completing
def runnable(context: click.Context) -> list[str]:
    configs = _configs()
    outputs = [f"outputs.{name}" for name in configs.settings.outputs]
    return [*configs.source_names, *_marts(configs, "marts."), *outputs]


@_completing
def deliveries(context: click.Context) -> list[str]:
    from tallybook.project import Project

    project = Project()
    project.settings = project.settings.model_copy(update={"wait": LEDGER_WAIT})
    with project.ledger() as ledger:
        names = [entry.name for entry in ledger.entries(project.named(context.params["source"]))]
    return [name for name in names if name not in (context.params.get("files") or ())]


def paths(context: click.Context, parameter: click.Parameter, typed: str) -> list[CompletionItem]:
    return [CompletionItem(typed, type="file")]
