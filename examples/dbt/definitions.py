"""The dbt project as a Dagster code location, whose models run after each delivery."""

import sys
from pathlib import Path

import dagster as dg
from dagster_dbt import DagsterDbtTranslator, DagsterDbtTranslatorSettings, DbtCliResource, DbtProject, dbt_assets

project = DbtProject(Path(__file__).parent)  # `dbt parse` writes its manifest


class FollowDeliveries(DagsterDbtTranslator):
    def get_automation_condition(self, dbt_resource_props):
        """Unlike `eager()`, do not wait for every partition, since a held delivery never fills its own.

        The hourly run picks up what was done on the command line, such as an erasure.
        """
        when = dg.AutomationCondition
        is_due = (when.any_deps_updated() | when.cron_tick_passed("@hourly")).since_last_handled()
        return is_due & ~when.any_deps_in_progress() & ~when.in_progress()


# A source's table and views are all one asset, history/NAME.
translator = FollowDeliveries(DagsterDbtTranslatorSettings(enable_duplicate_source_asset_keys=True))


@dbt_assets(manifest=project.manifest_path, project=project, dagster_dbt_translator=translator)
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


defs = dg.Definitions(
    assets=[models],
    resources={"dbt": DbtCliResource(project, dbt_executable=str(Path(sys.executable).with_name("dbt")))},
    sensors=[
        dg.AutomationConditionSensorDefinition(
            "follow_deliveries", target=dg.AssetSelection.assets(models), default_status=dg.DefaultSensorStatus.RUNNING
        )
    ],
)
