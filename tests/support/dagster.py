"""A site's Dagster, driven in this process: sensor ticks, runs, and what the UI would show."""

import asyncio
from unittest.mock import patch

import dagster as dg
from dagster._core.loader import LoadingContextForTest
from dagster._core.storage.asset_check_execution_record import AssetCheckExecutionRecord

import tallybook

STAGES = ("raw", "staged", "history")
PARTITIONS = "tallybook_t"


class Orchestrator:
    sensor = "tallybook_deliveries"

    def __init__(self, site, instance):
        self.site, self.instance, self.cursor = site, instance, None
        self.reload()

    def reload(self, *others):
        own = dg.Definitions(executor=dg.in_process_executor)
        self.defs = dg.Definitions.merge(tallybook.build_definitions(self.site.root), own, *others)

    def tick(self):
        """Tick as if the last tick had been long ago: a file settles with its second listing."""
        with (
            patch("tallybook.orchestration.memory.settles_at", return_value=0),
            patch("tallybook.orchestration.memory.REMOTE_POLL", 0),
        ):
            return self.tick_by_the_clock()

    def tick_by_the_clock(self):
        """Evaluate the sensor and register partitions, as the daemon does. Returns the run requests."""
        context = dg.build_sensor_context(self.instance, self.cursor, definitions=self.defs)
        self.last_tick = tick = self.defs.resolve_sensor_def(self.sensor).evaluate_tick(context)
        self.cursor = tick.cursor
        for request in tick.dynamic_partitions_requests:
            if isinstance(request, dg.AddDynamicPartitionsRequest):
                self.instance.add_dynamic_partitions(request.partitions_def_name, request.partition_keys)
            else:
                for key in request.partition_keys:
                    self.instance.delete_dynamic_partition(request.partitions_def_name, key)
        return tick.run_requests

    def launch(self, request):
        return self.defs.resolve_implicit_global_asset_job_def().execute_in_process(
            request.run_config,
            self.instance,
            request.partition_key or request.tags.get("dagster/partition"),
            raise_on_error=False,
            asset_selection=request.asset_selection,
            tags=request.tags,
        )

    def settle(self):
        """Tick and launch until the sensor has been quiet for two ticks. Returns the runs' results."""
        results = []
        while requests := self.tick() or self.tick():
            results += map(self.launch, requests)
            assert len(results) < 10, "the sensor does not come to rest"
        return results

    def backfill(self, assets=tuple([stage, "t"] for stage in STAGES)):
        keys = self.partitions()
        tags = {"dagster/asset_partition_range_start": keys[0], "dagster/asset_partition_range_end": keys[-1]}
        return self.launch(dg.RunRequest(asset_selection=list(map(dg.AssetKey, assets)), tags=tags))

    def partitions(self):
        return self.instance.get_dynamic_partitions(PARTITIONS)

    def shown(self, *names, stage="history"):
        """For each materialized partition, these entries of its latest metadata."""
        records = self.instance.fetch_materializations(dg.AssetKey([stage, "t"]), limit=1000, ascending=True).records
        latest = {record.partition_key: record.asset_materialization.metadata for record in records}
        return {key: tuple(facts[n].value if n in facts else None for n in names) for key, facts in latest.items()}

    def problem(self, stage, check, name="t"):
        """What the latest result of a check on the whole source says, unless it passed."""
        key = dg.AssetCheckKey(dg.AssetKey([stage, name]), check)
        record = self.instance.event_log_storage.get_latest_asset_check_execution_by_key([key]).get(key)
        return record.evaluation.description if record and not record.evaluation.passed else None

    def job(self, name, **config):
        return self.defs.resolve_job_def(name).execute_in_process(config, self.instance, raise_on_error=False)


class Marts(Orchestrator):
    """The files are loaded by the other sensor, and the marts built by theirs."""

    marts_cursor = None

    def requests(self):
        context = dg.build_sensor_context(self.instance, self.marts_cursor, definitions=self.defs)
        tick = self.defs.resolve_sensor_def("tallybook_marts").evaluate_tick(context)
        self.marts_cursor = tick.cursor
        return tick.run_requests

    def build(self):
        results = []
        while requests := self.requests():
            results += map(self.launch, requests)
            assert len(results) < 10, "the sensor does not come to rest"
        return results

    def by_hand(self, first, last, *names, tags=()):
        tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last, **dict(tags)}
        return self.launch(dg.RunRequest(asset_selection=list(map(key, names)), tags=tags))

    def green(self, name):
        return self.with_status(name, "MATERIALIZED")

    def with_status(self, name, wanted):
        """The days of the month that the UI shows with this status."""
        partitions = self.defs.resolve_assets_def(key(name)).partitions_def
        statuses = self.instance.get_status_by_partition(key(name), partitions.get_partition_keys(), partitions)
        return sorted(int(day[-2:]) for day, status in statuses.items() if status and status.value == wanted)

    def observed(self, name):
        """The metadata of each day's latest observation, by the day of the month."""
        records = self.instance.fetch_observations(key(name), limit=1000, ascending=True).records
        return {
            int(r.partition_key[-2:]): {k: v.value for k, v in r.asset_observation.metadata.items()} for r in records
        }


class Outputs(Marts):
    """The outputs' sensor follows the other two. No tick of it may open the warehouse or an output."""

    outputs_cursor = None

    def output_requests(self):
        context = dg.build_sensor_context(self.instance, self.outputs_cursor, definitions=self.defs)
        with (
            patch("tallybook.project.open_warehouse", side_effect=AssertionError),
            patch("tallybook.adapters.outputs.guarded.GuardedOutput.__init__", side_effect=AssertionError),
        ):
            self.last_tick = self.defs.resolve_sensor_def("tallybook_outputs").evaluate_tick(context)
        self.outputs_cursor = self.last_tick.cursor
        return self.last_tick.run_requests

    def follow(self):
        """Launch what one tick requests, after which the sensor has to be at rest.

        Returns the rows that were sent to each requested table, by `OUTPUT/TABLE`, or "red" for one that has failed.
        """
        shown, self.results = {}, []
        for request in self.output_requests():
            self.results.append(result := self.launch(request))
            found = {e.asset_key: e.materialization.metadata for e in result.get_asset_materialization_events()}
            for asset in request.asset_selection:
                otherwise = None if result.success else "red"
                shown["/".join(asset.path[-2:])] = found[asset]["rows_sent"].value if asset in found else otherwise
        assert self.output_requests() == [], "the sensor does not come to rest"
        return shown


def key(name):
    return dg.AssetKey(["marts", name])


def scheduling_instance(home):
    """One in memory has no schedules."""
    return dg.DagsterInstance.local_temp(str(home), overrides={"telemetry": {"enabled": False}})


def failed_checks(result):
    return {(check.partition, check.check_name): check for check in delivery_checks(result) if not check.passed}


def delivery_checks(result):
    return [check for check in result.get_asset_check_evaluations() if check.partition]


def as_the_ui_shows(instance, defs, asset):
    """An asset's partitions that are materialized and that have failed, and its checks that are not green."""
    node, loader = defs.resolve_asset_graph().get(asset), LoadingContextForTest(instance)

    async def checks():
        found = {}
        for check in node.check_keys:
            record = await AssetCheckExecutionRecord.gen(loader, check)
            is_shown = record and await record.targets_latest_materialization(loader)
            found[check.name] = (await record.resolve_status(loader)).value if is_shown else "NOT_EVALUATED"
        return {name: status for name, status in found.items() if status != "SUCCEEDED"}

    keys = node.partitions_def.get_partition_keys(dynamic_partitions_store=instance)
    statuses = [
        status and status.value
        for status in instance.get_status_by_partition(asset, keys, node.partitions_def).values()
    ]
    return statuses.count("MATERIALIZED"), statuses.count("FAILED"), asyncio.run(checks())
