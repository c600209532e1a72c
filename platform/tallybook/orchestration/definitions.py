"""A project as Dagster definitions."""

import warnings

import dagster as dg

from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.orchestration import specs
from tallybook.orchestration.assets import source_assets
from tallybook.orchestration.discovery import partitions_sensor
from tallybook.orchestration.failures import failures_sensor
from tallybook.orchestration.health import broken_check
from tallybook.orchestration.housekeeping import compaction_job, compaction_sensor
from tallybook.orchestration.jobs import jobs, schedule_of
from tallybook.orchestration.naming import Naming
from tallybook.orchestration.sensor import deliveries_sensor
from tallybook.orchestration.translation import Translation, translated
from tallybook.project import Project


def definitions_of(project: Project, prefix: str = "", translation: Translation | None = None) -> dg.Definitions:
    """Return the project's definitions. They have no resources or executor, so they merge with any others."""

    def build(naming: Naming) -> dg.Definitions:
        with naming.in_force():
            return _definitions(project)

    return translated(build, prefix, translation) if translation else build(Naming(prefix))


def _definitions(project: Project) -> dg.Definitions:
    working: dict[str, dg.AssetsDefinition] = {}
    sources: dict[str, Source] = {}
    broken: list[dg.AssetSpec | dg.AssetsDefinition] = []
    schedules: list[dg.ScheduleDefinition] = []
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", dg.PreviewWarning)  # checks per partition, for which Dagster is pinned
        warnings.simplefilter("ignore", dg.BetaWarning)  # a look-back that begins before the upstream mart does
        for name in project.source_names:
            try:
                source = project.source(name)
                schedules += [schedule_of(name, source.schedule)] if source.schedule and source.enabled else []
                working[name], sources[name] = source_assets(project, source), source
            except ConfigError as error:
                broken += (specs.broken_spec(specs.asset_key(stage, name), error) for stage in specs.STAGES)
                if name.isascii() and name.isidentifier():  # Dagster refuses a check on any other name
                    broken.append(broken_check(name, error))
        of_marts = _marts(project)
    watched = [*working, *(f"marts.{paths[0].stem}" for paths in project.mart_files.values())]
    deliveries = deliveries_sensor(project.root, working)
    compaction = compaction_job(project.root)
    of_sources = dg.Definitions(
        assets=[*working.values(), *broken],
        jobs=[*jobs(project.root), compaction],
        schedules=schedules,
        sensors=[
            deliveries,
            partitions_sensor(project.root, project.source_names, deliveries.name),
            failures_sensor(project.root, watched),
            compaction_sensor(project.root, list(working), compaction),
        ],
    )
    definitions = dg.Definitions.merge(of_sources, of_marts)
    if not project.settings.outputs:
        return definitions
    from tallybook.orchestration.outputs.definitions import output_definitions

    return dg.Definitions.merge(definitions, output_definitions(project, specs.specs_in(definitions), sources))


def _marts(project: Project) -> dg.Definitions:
    if not project.mart_files:
        return dg.Definitions()
    from tallybook.marts.catalog import Catalog
    from tallybook.marts.lineage import columns_by_mart
    from tallybook.orchestration.marts.assets import mart_asset
    from tallybook.orchestration.marts.automation import mart_schedule, marts_sensor
    from tallybook.orchestration.marts.specs import mart_key

    plans, mistakes = Catalog(project).in_order()
    columns, working, schedules = columns_by_mart(plans), {}, []
    for plan in plans:
        try:
            schedules.append(mart_schedule(project.root, plan.mart))
            working[plan.name] = mart_asset(project, plan, columns[plan.name])
        except ConfigError as error:
            mistakes[plan.name] = error
    return dg.Definitions(
        assets=[*working.values(), *(specs.broken_spec(mart_key(name), error) for name, error in mistakes.items())],
        schedules=schedules,
        sensors=[marts_sensor(project.root, list(working))] if working else [],
    )
