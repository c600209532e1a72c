"""Keeps a run that has stopped at a fault from turning good partitions red.

Dagster shows as Failed each partition and each check that a failed run has planned and not reported. A refused config
or an outage changes nothing that was loaded, so such a run reports again what the runs before it had found.
"""

from collections.abc import Collection, Iterator
from functools import cache

import dagster as dg

from tallybook.orchestration.events import Record, latest_materializations, own_partitions


def restated(context: dg.AssetExecutionContext, loaded: Collection[str] = ()) -> Iterator[Record]:
    """Yield the last materialization and check results of each of the run's partitions, unless they are the run's own.

    `loaded` has the partitions that are known to be loaded, even if Dagster has never been told.
    """
    instance = context.instance

    @cache
    def evaluations(run_id: str) -> list[dg.AssetCheckEvaluation]:
        logs = instance.all_logs(run_id, dg.DagsterEventType.ASSET_CHECK_EVALUATION)
        return [log.dagster_event.asset_check_evaluation_data for log in logs if log.dagster_event]

    for key in own_partitions(context) if context.assets_def.partitions_def else [""]:
        partition = key or None
        for asset in context.selected_asset_keys:
            wanted = dg.AssetRecordsFilter(asset, [key] if key else None)
            found = [
                *instance.fetch_materializations(wanted, 1).records,
                *instance.fetch_observations(wanted, 1).records,
            ]
            # If the last is an observation, the partition is held or waits, and is not reported as materialized.
            last = max(found, key=lambda record: record.storage_id, default=None)
            if last and last.run_id == context.run.run_id:
                continue
            if last and (made := last.asset_materialization):
                yield dg.AssetMaterialization(asset, metadata=made.metadata, partition=partition, tags=made.tags)
            elif key in loaded:
                yield dg.AssetMaterialization(asset, partition=partition)
            target = latest_materializations(instance, asset, [key]).get(key)
            for old in evaluations(last.run_id) if last and last.run_id else ():
                if (old.asset_key, old.partition) == (asset, partition) and (
                    old.asset_check_key in context.selected_asset_check_keys
                ):
                    yield dg.AssetCheckEvaluation(
                        asset,
                        old.check_name,
                        passed=old.passed,
                        metadata=old.metadata,
                        target_materialization_data=target,
                        severity=old.severity,
                        description=old.description,
                        blocking=False,
                        partition=partition,
                    )
