"""Reports deliveries to Dagster, as a materialization and check results for each partition."""

from collections.abc import Iterator, Mapping
from typing import Any

import dagster as dg

# This class has no public name. Without it, Dagster links a partition's check to an older materialization.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from tallybook.model.manifest import Changes, Staged
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.pipeline.checks import Stage
from tallybook.service.stepwise import CheckedDelivery

Event = dg.AssetMaterialization | dg.MaterializeResult[Any] | dg.AssetCheckEvaluation | dg.Output[None]
STEPS = {"raw": "raw", "staged": "staged", "history": "loaded"}


def _metadata(delivery: CheckedDelivery, stage: Stage) -> dict[str, Any]:
    """Return the facts to show with a materialization. Dagster plots the numbers among them."""
    entry, staged = delivery.entry, delivery.staged or Staged()
    facts: dict[str, Any]
    if stage == "raw":
        facts = {"bytes": entry.size, "sha256": entry.checksum}
    elif stage == "staged":
        facts = {"dagster/partition_row_count": staged.kept, **staged.counts()}
    else:
        facts = {name: getattr(entry, name) or 0 for name in Changes.model_fields}
        facts |= {"status": entry.status, "reason": entry.reason}
    seconds = [event.seconds for event in entry.read_manifest().events if event.step == STEPS[stage]]
    facts |= {"seconds": seconds[-1] if seconds else None, "delivery": f"{entry.name} (sqn {entry.delivery_sqn})"}
    return {name: value for name, value in facts.items() if value is not None}


def own_partitions(context: dg.AssetExecutionContext) -> list[str]:
    """Return the run's partitions. A run from the UI's button that executes checks has none."""
    return list(context.partition_keys) if context.has_partition_key or context.has_partition_key_range else []


def events(context: dg.AssetExecutionContext, source: str, reports: Mapping[str, CheckedDelivery]) -> Iterator[Event]:
    """Yield the events for these deliveries, which need not be the same as the run's partitions."""
    for stage in STAGES:
        asset = asset_key(stage, source)
        if asset in context.selected_asset_keys:
            reached = {key: _metadata(report, stage) for key, report in reports.items() if report.reached(stage)}
            yield from materializations(context, asset, reached)
        targets = latest_materializations(context.instance, asset, list(reports))
        for key, report in reports.items():
            for check, verdict in report.verdicts.items():
                if check.stage == stage and verdict:
                    yield dg.AssetCheckEvaluation(
                        asset,
                        check.name,
                        passed=verdict.outcome == "pass",
                        metadata=verdict.counts,
                        target_materialization_data=targets.get(key),
                        severity=dg.AssetCheckSeverity("WARN" if verdict.outcome == "warn" else "ERROR"),
                        description=verdict.says,
                        blocking=True,
                        partition=key,
                    )
    if not any(report.failures for report in reports.values()):
        # Steps downstream wait for these. An AssetCheckResult would add a result that belongs to no partition.
        for output in context.assets_def.check_specs_by_output_name:
            yield dg.Output(None, output)


def materializations(
    context: dg.AssetExecutionContext,
    asset: dg.AssetKey,
    reached: dict[str, dict[str, Any]],
    tags: Mapping[str, str] | None = None,
) -> Iterator[Event]:
    """Yield a materialization for each partition in `reached`.

    A MaterializeResult lets downstream steps run, but covers all of the run's partitions, so a hold rules it out.
    """
    own = set(own_partitions(context))
    if is_complete := bool(own) and own <= reached.keys():
        for key in own:
            context.add_asset_metadata(reached[key], asset, key)
        yield dg.MaterializeResult(asset_key=asset, tags=tags)
    for key, metadata in reached.items():
        if not (is_complete and key in own):
            yield dg.AssetMaterialization(asset, partition=key, metadata=metadata, tags=tags)


def latest_materializations(instance: dg.DagsterInstance, asset: dg.AssetKey, keys: list[str]) -> dict[str, Target]:
    targets = {}
    for key in keys:
        for record in instance.fetch_materializations(dg.AssetRecordsFilter(asset, [key]), limit=1).records:
            targets[key] = Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
    return targets
