"""A project's marts as Dagster definitions. Importing this imports the SQL parser."""

import dagster as dg

from tallybook.errors import ConfigError
from tallybook.marts.catalog import Catalog
from tallybook.marts.lineage import columns_by_mart
from tallybook.orchestration.marts.assets import mart_asset
from tallybook.orchestration.marts.automation import mart_schedule, marts_sensor
from tallybook.orchestration.marts.specs import mart_key
from tallybook.orchestration.specs import broken_spec
from tallybook.project import Project


def mart_definitions(project: Project) -> dg.Definitions:
    plans, mistakes = Catalog(project).in_order()
    columns, working, schedules = columns_by_mart(plans), {}, []
    for plan in plans:
        try:
            schedules.append(mart_schedule(project.root, plan.mart))
            working[plan.name] = mart_asset(project, plan, columns[plan.name])
        except ConfigError as error:
            mistakes[plan.name] = error
    return dg.Definitions(
        assets=[*working.values(), *(broken_spec(mart_key(name), error) for name, error in mistakes.items())],
        schedules=schedules,
        sensors=[marts_sensor(project.root, list(working))] if working else [],
    )
