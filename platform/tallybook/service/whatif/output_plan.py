"""Works out what the next run would do to each table of the outputs, by asking the copier. It writes nothing."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass, field, replace

from tallybook.adapters.warehouse import relations
from tallybook.config.outputs import MARTS, OutputConfig, read_outputs, table_name
from tallybook.core import sql
from tallybook.core.progress import Progress, ProgressFactory
from tallybook.errors import TallybookError, some
from tallybook.outputs.copier import Copier
from tallybook.outputs.looking import open_to_look
from tallybook.outputs.records import Records
from tallybook.outputs.rows import as_rows, in_common_types
from tallybook.outputs.standing import Coming, WhyWhole
from tallybook.outputs.subjects import Changed
from tallybook.outputs.updating import one_table, tables_for
from tallybook.project import Project
from tallybook.service.whatif.plan_result import MartPlan, OutputPlan, PlanResult, SourcePlan

WHY_WHOLE: Mapping[WhyWhole, str] = {
    "lost": "the output has lost it",
    "destroyed": "rows have been erased or purged",
    "altered": "a write to it was interrupted, or somebody else has changed it",
    "remade": "{subject} is made anew, or is not what the table was copied from",
    "takes no changes": "this output takes only whole tables",
}


@dataclass(frozen=True)
class Foreseen:
    """What the run would do to a source's or a mart's table in the warehouse, before it comes to the outputs."""

    coming: Coming = None
    types: Mapping[str, str] = field(default_factory=dict)  # its columns then, if they can be told
    other_columns: list[str] = field(default_factory=list)  # those that would come, go or change their type


def plan_outputs(
    project: Project, result: PlanResult, marts: Collection[str], whole: Collection[str], progress: ProgressFactory
) -> Iterator[OutputPlan]:
    """Plan the tables of the planned sources and of these marts, and all tables of the outputs in `whole`."""
    foreseen = {source.name: _of_source(project, source) for source in result.sources}
    foreseen |= {MARTS + name: Foreseen() for name in marts} | _of_marts(project, result.marts)
    outputs, mistakes = read_outputs(project)
    yield from (_failure(name, None, error) for name, error in mistakes.items() if foreseen or name in whole)
    for config in (config for config in outputs if foreseen or config.name in whole):
        yield from (_failure(config.name, None, mistake) for mistake in config.mistakes)
        with progress(f"outputs.{config.name}") as shown:
            plans = list(_plan_output(project, config, foreseen, config.name in whole, shown))
        yield from plans


def left_tables(project: Project, planned: Collection[OutputPlan]) -> Iterator[OutputPlan]:
    """Yield the tables that have been written, and that the settings no longer name."""
    outputs, mistakes = read_outputs(project)
    by_address = {config.address: config for config in outputs}
    handled = {(plan.output, plan.table) for plan in planned}
    for record in Records(project.store()).all():
        config = by_address.get(record.address)
        if not (record.state or record.destructions) or (not config and record.output in mistakes):
            continue
        if not config or (record.subject not in config.subjects and (config.name, record.table) not in handled):
            says = f"{record.table} at {record.address} is left as it is, since the settings no longer name it."
            yield OutputPlan(config.name if config else record.output, record.table, "leaves", says)


def _of_source(project: Project, plan: SourcePlan) -> Foreseen:
    if plan.is_refused or plan.feed == "stays":
        return Foreseen()
    others = [column.name for column in (plan.current.columns if plan.current else ()) if column.change != "changed"]
    types = relations.versions.types(project.source(plan.name))
    return Foreseen("remade" if plan.feed == "reloads" else "changes", types, others)


def _of_marts(project: Project, planned: Collection[MartPlan]) -> dict[str, Foreseen]:
    """Foresee the marts that would be built. One that breaks or fails keeps its rows."""
    if not (built := {mart.name for mart in planned if mart.effect in ("rebuilds", "may break")}):
        return {}
    from tallybook.marts.binding import EmptyWarehouse
    from tallybook.marts.catalog import Catalog

    foreseen, catalog = {}, Catalog(project)
    with (
        project.open_stores() as stores,
        closing(EmptyWarehouse(catalog, stores.warehouse.defines)) as empty,
        stores.warehouse.connected(),
    ):
        warehouse = stores.warehouse
        for plan in (plan for plan in catalog.in_order()[0] if plan.name in built):
            new = empty.table_of(plan).columns
            has_table = new and warehouse.has_table("marts", plan.name)
            old = warehouse.columns(sql.name("marts", plan.name)) if has_table else new
            if not warehouse.SEES_THE_ENGINE:  # it has types of its own, and may fold names to lower case
                new, old = ({name.lower(): "" for name in columns} for columns in (new, old))
            is_remade = plan.mart.grain.is_whole or list(new.items()) != list(old.items())
            others = [name for name in new | old if new.get(name) != old.get(name)]
            types = new if warehouse.SEES_THE_ENGINE else {}
            foreseen[MARTS + plan.name] = Foreseen("remade" if is_remade else "changes", types, others)
    return foreseen


def _plan_output(
    project: Project, config: OutputConfig, foreseen: Mapping[str, Foreseen], is_whole: bool, progress: Progress
) -> Iterator[OutputPlan]:
    try:
        with open_to_look(project, config) as copier:
            for name in tables_for(project, config, None if is_whole else foreseen):
                progress(f"looking at {table_name(name)}")
                with one_table() as errors:
                    yield from _plan_table(copier, name, foreseen)
                yield from (_failure(config.name, table_name(name), error) for error in errors)
    except TallybookError as error:
        yield _failure(config.name, None, error)


def _plan_table(copier: Copier, name: str, every: Mapping[str, Foreseen]) -> Iterator[OutputPlan]:
    output, table, foreseen = copier.config.name, table_name(name), every.get(name, Foreseen())
    with copier.looking_at(name) as standing:
        if standing.record.is_obsolete:
            yield OutputPlan(output, table, "drops", f"{table} would be dropped, since {name} was renamed or removed.")
        if name not in copier.config.subjects and not standing.before:
            return
        # Running a source cleans the warehouse of its destroyed rows, and builds again the marts that had them.
        coming = foreseen.coming or ("changes" if standing.uncleaned else None)
        uncleaned = [source for source in standing.uncleaned if source not in every]
        copier.require_copyable(replace(standing, uncleaned=uncleaned), coming)
        due = standing.to_send(copier.output.part, coming)
    if due is None:
        rest = ", but its old files would be removed" if standing.before and standing.has_traces else ""
        yield OutputPlan(output, table, "nothing", f"{table} would get no rows{rest}.")
        return
    if isinstance(due, Changed):
        what = "the periods that have been or would be built again" if name.startswith(MARTS) else "the changes"
        yield OutputPlan(output, table, "sends changes", f"{table} would be sent {what}.")
        return
    if foreseen.types:
        no_rows = in_common_types(copier.stores.engine, f"({sql.no_rows(foreseen.types)})")
        copier.output.check_columns(table, as_rows(copier.stores.engine, no_rows).schema)
    if due == "new":
        yield OutputPlan(output, table, "creates", f"{table} would be created.")
    elif due == "remade" and foreseen.other_columns:
        says = f"{table} would be written whole, since its columns change: {some(foreseen.other_columns)}."
        yield OutputPlan(output, table, "writes whole", says, "columns")
    else:
        says = f"{table} would be written whole, since {WHY_WHOLE[due].format(subject=name)}."
        yield OutputPlan(output, table, "writes whole", says, due)


def _failure(output: str, table: str | None, error: TallybookError) -> OutputPlan:
    says = f"{table} would fail. {error}" if table else str(error)
    return OutputPlan(output, table, "fails", says, exit_code=error.exit_code)
