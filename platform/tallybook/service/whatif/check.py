"""Validates configs, and says what the next run would rebuild. It loads and writes nothing."""

from collections.abc import Iterator, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from tempfile import TemporaryDirectory

from tallybook.adapters.warehouse import open_warehouse
from tallybook.core.engine import Engine
from tallybook.core.plugins import scheme_of
from tallybook.errors import ConfigError, TallybookError, plural
from tallybook.load.reconfigure import NEW_RULES, pending_changes
from tallybook.project import Project
from tallybook.project.orphans import orphans

LONGEST_WAIT = 10  # seconds, for a warehouse that is busy or does not answer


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
    checked = []
    for name in sources:
        checked.append(_check_source(project, name))
        yield checked[-1]
    if marts:
        yield from _check_marts(project, marts, {str(one.error) for one in checked if one.error})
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


def _warehouse_defines(project: Project, name: str) -> bool | None:
    """Ask the warehouse for a function or a type. That needs no lake, and creates nothing."""
    location, wait = project.settings.location("warehouse"), min(project.settings.wait, LONGEST_WAIT)
    if scheme_of(location) == "bigquery":  # it has no list of its functions, so no credentials are looked for
        return None
    with (
        TemporaryDirectory() as scratch,
        closing(Engine(Path(scratch))) as engine,
        closing(open_warehouse(location, project.root, engine, wait)) as warehouse,
    ):
        return warehouse.defines(name)


def _check_marts(project: Project, names: Sequence[str], told: set[str]) -> Iterator[Checked]:
    """Check marts. `told` has the mistakes that were reported before, so that none is repeated for each reader."""
    from tallybook.marts.binding import EmptyWarehouse  # a project without marts needs no SQL parser
    from tallybook.marts.catalog import Catalog, UpstreamError
    from tallybook.marts.charts import chart_mistakes

    catalog = Catalog(project)
    with closing(EmptyWarehouse(catalog, cache(partial(_warehouse_defines, project)))) as empty:
        for name in names:
            subject = f"marts.{name}"
            try:
                plan = catalog.plan(name)
            except ConfigError as error:
                mistake = error.mistake if isinstance(error, UpstreamError) else error
                if str(mistake) in told or (isinstance(error, UpstreamError) and error.mart in names):
                    yield Checked(subject, f"not checked, because of the mistake at {str(mistake).partition(': ')[0]}")
                else:
                    told.add(str(mistake))
                    yield Checked(subject, error=mistake)
                continue
            bindings = empty.bindings(plan)
            mistakes = [*(found.mistake for found in bindings if found.mistake), *chart_mistakes(catalog, plan, empty)]
            yield from (Checked(subject, error=mistake) for mistake in mistakes)
            if not mistakes:
                unbound = next((found.unbound for found in bindings if found.unbound), None)
                verdict = f"ok, but not all its columns and types were checked: {unbound}" if unbound else "ok"
                whole = ", ".join(sorted(plan.read_in_full))
                yield Checked(subject, f"{verdict}; any change in {whole} rebuilds all its days" if whole else verdict)
