"""Validates configs, and says what the next run would rebuild. It loads and writes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

from tallybook.errors import ConfigError, TallybookError, plural
from tallybook.load.reconfigure import NEW_RULES, pending_changes
from tallybook.project import Project
from tallybook.project.orphans import orphans


@dataclass(frozen=True)
class Checked:
    """The result of checking the config of one source, mart or output."""

    subject: str
    verdict: str = "ok"
    error: TallybookError | None = None


def check(project: Project, names: Sequence[str] = ()) -> Iterator[Checked]:
    """Check the configs of these sources, marts and `outputs.NAME`, or else of all."""
    outputs, others = project.split_outputs(names) if names else ([*project.settings.outputs], [])
    wanted = others if names else [*project.source_names, *project.mart_files]
    sources, marts = project.split(wanted) if wanted else ([], [])
    for name in sources:
        yield _check_source(project, name)
    if marts:
        yield from _check_marts(project, marts)
    for name in outputs:
        yield from _check_output(project, name)
    if not names:
        with suppress(TallybookError, OSError):  # each source's line has said that the lake cannot be reached
            yield from (Checked(name, advice) for name, advice in orphans(project).items())


def _check_source(project: Project, name: str) -> Checked:
    try:
        source = project.source(name)
    except TallybookError as error:
        return Checked(name, error=error)
    try:
        changes = pending_changes(project, source)
    except TallybookError as error:  # CI often cannot reach the lake, and does not need it to validate a config
        return Checked(name, f"ok, but not compared with the lake. {error}")
    if not changes:
        return Checked(name)
    advice = f"`tallybook plan {name}` says what that would do, and whether the run would refuse it."
    if changes == NEW_RULES:
        return Checked(name, f"ok. {changes}, and a run compares its history with what they give. {advice}")
    return Checked(name, f"ok; the next run will rebuild its history ({changes}). {advice}")


def _check_output(project: Project, name: str) -> list[Checked]:
    """Validate an output's entries. The output is not opened, so this needs neither its extra nor its credentials."""
    from tallybook.config.outputs import read_output

    try:
        config = read_output(project, name)
    except ConfigError as error:
        return [Checked(f"outputs.{name}", error=error)]
    verdict = f"ok; {plural(len(config.subjects), 'table')} at {config.address}"
    return [Checked(f"outputs.{name}", error=e) for e in config.mistakes] or [Checked(f"outputs.{name}", verdict)]


def _check_marts(project: Project, names: Sequence[str]) -> Iterator[Checked]:
    from tallybook.marts.catalog import Catalog  # a project without marts needs no SQL parser
    from tallybook.marts.charts import validate_charts

    catalog = Catalog(project)
    for name in names:
        try:
            validate_charts(catalog, plan := catalog.plan(name))
        except ConfigError as error:
            yield Checked(f"marts.{name}", error=error)
        else:
            whole = ", ".join(sorted(plan.read_in_full))
            yield Checked(f"marts.{name}", f"ok; any change in {whole} rebuilds all its days" if whole else "ok")
