"""The commands that load, decide and check."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NoReturn

import click

from tallybook.cli import mart_commands
from tallybook.cli.terminal import complain, progress, say
from tallybook.errors import ConfigError, TallybookError, plural

if TYPE_CHECKING:
    from tallybook.project import Project
    from tallybook.service.actions import Outcome

sources_argument = click.argument("sources", nargs=-1, metavar="[SOURCE]...")
sqn_option = click.option("--sqn", type=int, help="The delivery_sqn of another version than FILE's newest.")


def _act(action: Callable[..., "Outcome"], names: Sequence[str], *arguments: object, is_run: bool = False) -> NoReturn:
    """Do an action for each source. What stops one source does not stop the next."""
    from tallybook.cli.summary import print_summary
    from tallybook.project import Project
    from tallybook.service.actions import Outcome

    project, outcomes = Project(), []
    sources, named_marts = project.split(names) if is_run else (project.chosen(names), [])
    sources = [name for name in sources if names or project.is_enabled(name)]
    for name in sources:
        try:
            with progress(name) as report:
                outcomes.append(action(project, project.source(name), *arguments, progress=report))
        except TallybookError as error:
            outcomes.append(Outcome(name, errors=[error]))
    if not outcomes and not project.mart_files:
        say("Every source has `enabled: false`." if project.source_names else "There is no config in configs/ yet.")
    print_summary(outcomes)
    if project.settings.alerts.are_on:
        _alert(project, outcomes, is_run)
    stuck = is_run and any(e.needs_attention for outcome in outcomes for e in outcome.entries)
    exit_code = max((error.exit_code for outcome in outcomes for error in outcome.errors), default=int(stuck))
    if project.mart_files:
        of_marts = mart_commands.refresh(project, sources if names else None, named_marts)
        exit_code = max(exit_code, of_marts) if is_run else exit_code
    sys.exit(exit_code)


def _alert(project: "Project", outcomes: Sequence["Outcome"], is_run: bool) -> None:
    from tallybook.alerts import outbox, triggers
    from tallybook.alerts.alert import Findings

    findings: Findings = {}
    for outcome in outcomes:
        with suppress(ConfigError):  # it is among the outcome's errors
            findings |= triggers.after_action(project.source(outcome.source), outcome)
        if is_run:  # whoever typed another command sees its error
            findings |= triggers.faults(outcome.source, outcome.errors)
    for problem in outbox.report(project, findings):
        say(problem, "yellow")


@click.command()
@sources_argument
def run(sources: tuple[str, ...]) -> None:
    """Fetch, stage and load whatever is new, and bring the marts up to date.

    Given names, it runs those sources or marts, and the marts that read them.
    Exits with 0; or 1 while a delivery or a mart's day is held or failed; or 2 for a mistake in config or usage.
    """
    from tallybook.service import retry

    _act(retry.run, sources, is_run=True)


@click.command()
@click.argument("source")
@click.argument("file")
@sqn_option
def accept(source: str, file: str, sqn: int | None) -> None:
    """Load a held or retracted delivery, at once."""
    from tallybook.service import actions

    _act(actions.accept, [source], file, sqn)


@click.command()
@click.argument("source")
@click.argument("file")
@sqn_option
def retract(source: str, file: str, sqn: int | None) -> None:
    """Take out a loaded, held or failed delivery, at once.

    Its raw file stays, and `accept` brings it back.
    """
    from tallybook.service import actions

    _act(actions.retract, [source], file, sqn)


@click.command()
@click.argument("source")
@click.option("--confirm", is_flag=True, help="Go ahead even if a changed config takes loaded data out of the history.")
def rebuild(source: str, confirm: bool) -> None:
    """Make a source's history again from the lake.

    Earlier decisions stand, and the origin is not touched.
    """
    from tallybook.service import actions

    _act(actions.rebuild, [source], confirm)


@click.command()
@sources_argument
def check(sources: tuple[str, ...]) -> None:
    """Validate configs, and say which would be rebuilt.

    Loads and writes nothing. Exits with 2 if a config has a mistake.
    """
    from tallybook.pipeline.reconfigure import pending_changes
    from tallybook.project import Project

    project, exit_code = Project(), 0
    chosen, named_marts = project.split(sources or [*project.source_names, *project.mart_files])
    for name in chosen:
        try:
            source = project.source(name)
        except TallybookError as error:
            complain(error)
            exit_code = error.exit_code
            continue
        try:
            changes = pending_changes(project, source)
        except TallybookError as error:  # CI often has no way to the lake, and needs none to validate
            click.echo(f"{name}: ok, but not compared with the lake. {error}")
        else:
            click.echo(f"{name}: ok; the next run will rebuild its history ({changes})" if changes else f"{name}: ok")
    sys.exit(max(exit_code, mart_commands.check(project, named_marts) if named_marts else 0))


@click.command()
@sources_argument
def verify(sources: tuple[str, ...]) -> None:
    """Prove that lake, ledger, warehouse and marts agree.

    Checks every raw file's checksum, counts its rows again, and compares the warehouse with the
    history that the lake implies, and each mart with a fresh build. Given names, it verifies those
    sources or marts, and the marts that read them. Exits with 1 where they do not agree.
    """
    from tallybook.pipeline.verify import verify as verify_source
    from tallybook.project import Project

    project, exit_code = Project(), 0
    chosen, named_marts = project.split(sources)
    for name in chosen:
        try:
            with progress(name) as report:
                findings = verify_source(project, project.source(name), report)
        except TallybookError as error:
            complain(error, name)
            exit_code = max(exit_code, error.exit_code)
            continue
        for finding in findings:
            say(f"{name}: {finding}", "red")
        if findings:
            say(f"{name}: {plural(len(findings), 'disagreement')}. `tallybook rebuild {name}` mends all but raw files.")
            exit_code = max(exit_code, 1)
        else:
            click.echo(f"{name}: lake, ledger and warehouse agree.")
    if project.mart_files:
        exit_code = max(exit_code, mart_commands.verify(project, chosen if sources else None, named_marts))
    sys.exit(exit_code)


COMMANDS = [run, check, accept, retract, rebuild, verify]
