"""Reports deliveries to Dagster, as a materialization and check results for each partition."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dagster as dg

# This class has no public name. Without it, Dagster links a partition's check to an older materialization.
from dagster._core.definitions.asset_checks.asset_check_evaluation import (
    AssetCheckEvaluationTargetMaterializationData as Target,
)

from tallybook.adapters.ledger.advice import cause_of
from tallybook.adapters.ledger.entry import Entry
from tallybook.config.settings import Settings
from tallybook.core.page_paths import delivery_page
from tallybook.load.asset_checks import Check, Stage, reject_causes
from tallybook.model.manifest import LEFT_OUT, Changes, Staged
from tallybook.orchestration.attention import delivery_links, explanation, job_advice
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.service.orchestrated.stepwise import CheckedDelivery, StepwiseRun

Record = dg.AssetMaterialization | dg.AssetObservation | dg.AssetCheckEvaluation
Event = Record | dg.MaterializeResult[Any] | dg.Output[None]
Links = dict[str, dict[str, Any]]  # by partition, the metadata that links to its page in the console
STEPS = {"raw": "raw", "staged": "staged", "history": "loaded"}
MOST_CAUSES = 3  # of holds whose failed checks a run repeats; each has its staged table read again


def _metadata(delivery: CheckedDelivery, stage: Stage) -> dict[str, Any]:
    """Return the facts to show with a materialization.

    Dagster plots the numbers among them, so a replaced or retracted delivery has none.
    """
    entry, staged = delivery.entry, delivery.staged or Staged()
    is_left_out = entry.status in LEFT_OUT
    facts: dict[str, Any] = (
        {"status": entry.status, "reason": entry.reason} if is_left_out or stage == "history" else {}
    )
    facts["delivery"] = f"{entry.name} (sqn {entry.delivery_sqn})"
    if stage == "raw":
        facts |= {"bytes": entry.size, "sha256": entry.checksum}
    elif stage == "staged":
        facts |= {"dagster/partition_row_count": staged.kept, **staged.counts()}
        facts["rejected for"] = dg.MetadataValue.md(causes) if (causes := reject_causes(staged)) else None
    else:
        facts |= {name: getattr(entry, name) or 0 for name in Changes.model_fields}
    seconds = [event.seconds for event in entry.read_manifest().events if event.step == STEPS[stage]]
    facts["seconds"] = seconds[-1] if seconds else None
    shown = (str, dg.MarkdownMetadataValue, *(() if is_left_out else (int, float)))
    return {name: value for name, value in facts.items() if isinstance(value, shown)}


def console_link(settings: Settings, page: str) -> dict[str, Any]:
    """Return the metadata that links to one of the console's pages. It is empty if there is no console."""
    url = settings.link(page)
    return {"console": dg.MetadataValue.url(url)} if url else {}


def own_partitions(context: dg.AssetExecutionContext) -> list[str]:
    """Return the run's partitions. A run from the UI's button that executes checks has none."""
    return list(context.partition_keys) if context.has_partition_key or context.has_partition_key_range else []


def events(
    context: dg.AssetExecutionContext, settings: Settings, source: str, reports: Mapping[str, CheckedDelivery]
) -> Iterator[Event]:
    """Yield the events for these deliveries, which need not be the same as the run's partitions."""
    links = _links(settings, source, reports)
    for stage in STAGES:
        asset = asset_key(stage, source)
        if asset in context.selected_asset_keys:
            yield from materializations(context, asset, _reached(reports, stage, links))
        yield from _findings(context.instance, source, stage, reports, links, blocking=True)
    if not any(report.failures for report in reports.values()):
        # Steps downstream wait for these. An AssetCheckResult would add a result that belongs to no partition.
        for output in context.assets_def.check_specs_by_output_name:
            yield dg.Output(None, output)


def records(
    instance: dg.DagsterInstance, settings: Settings, source: str, reports: Mapping[str, CheckedDelivery]
) -> Iterator[Record]:
    """Yield the events for these deliveries from a job's step, which has no assets of its own."""
    links = _links(settings, source, reports)
    for stage in STAGES:
        for key, metadata in _reached(reports, stage, links).items():
            yield dg.AssetMaterialization(asset_key(stage, source), partition=key, metadata=metadata)
        yield from _findings(instance, source, stage, reports, links, blocking=False)


def check_holds(
    run: StepwiseRun, entries: Mapping[str, Entry], reports: Mapping[str, CheckedDelivery], checks: Iterable[Check]
) -> dict[str, CheckedDelivery]:
    """Return the last held or failed delivery of each cause, with its verdicts, if `reports` has any other delivery."""
    last = {cause_of(entry): key for key, entry in entries.items() if entry.status in ("held", "failed")}
    keys = [key for key in last.values() if reports.keys() - {key}][-MOST_CAUSES:]
    others = [key for key in keys if key not in reports]
    checked = run.check([entries[key] for key in others], [check for check in checks if check.stage != "raw"])
    return {key: reports[key] for key in keys if key in reports} | dict(zip(others, checked, strict=True))


def standing_failures(
    instance: dg.DagsterInstance,
    settings: Settings,
    source: str,
    holds: Mapping[str, CheckedDelivery],
    reports: Mapping[str, CheckedDelivery],
) -> Iterator[dg.AssetCheckEvaluation]:
    """Yield the failed checks of `holds` once more, after the results for `reports`. They block nothing.

    A check is red while any partition fails it, but opens on its newest result, which would be a good delivery's.
    A run's second result for a partition takes the place of its first, so a repeat within a run names no partition.
    """
    failing = {
        check: (key, verdict)
        for key, hold in holds.items()
        for check, verdict in hold.verdicts.items()
        if verdict and verdict.outcome == "fail"
    }
    for check, (key, verdict) in failing.items():
        asset, entry = asset_key(check.stage, source), holds[key].entry
        partition = None if key in reports else key
        yield dg.AssetCheckEvaluation(
            asset,
            check.name,
            passed=False,
            metadata={**verdict.counts, **delivery_links(settings, source, key, entry)},
            target_materialization_data=latest_materializations(instance, asset, [key]).get(key) if partition else None,
            description=verdict.says + job_advice(source, entry),
            blocking=False,
            partition=partition,
        )


def _links(settings: Settings, source: str, reports: Mapping[str, CheckedDelivery]) -> Links:
    return {key: console_link(settings, delivery_page(source, r.entry.delivery_sqn)) for key, r in reports.items()}


def _reached(reports: Mapping[str, CheckedDelivery], stage: Stage, links: Links) -> dict[str, dict[str, Any]]:
    return {key: _metadata(report, stage) | links[key] for key, report in reports.items() if report.reached(stage)}


def _findings(
    instance: dg.DagsterInstance,
    source: str,
    stage: Stage,
    reports: Mapping[str, CheckedDelivery],
    links: Links,
    *,
    blocking: bool,
) -> Iterator[Record]:
    """Yield each partition's check results for one stage, and why a partition has not reached the history."""
    asset = asset_key(stage, source)
    targets = latest_materializations(instance, asset, list(reports))
    for key, report in reports.items():
        if stage == "history" and report.entry.reason and not report.reached(stage):
            facts = {"status": report.entry.status, "reason": dg.MetadataValue.md(explanation(source, report.entry))}
            yield dg.AssetObservation(asset, report.entry.reason, metadata=facts | links[key], partition=key)
        for check, verdict in report.verdicts.items():
            if check.stage == stage and verdict:
                advice = job_advice(source, report.entry) if verdict.outcome == "fail" else ""
                yield dg.AssetCheckEvaluation(
                    asset,
                    check.name,
                    passed=verdict.outcome == "pass",
                    metadata={**verdict.counts, **links[key]},
                    target_materialization_data=targets.get(key),
                    severity=dg.AssetCheckSeverity("WARN" if verdict.outcome == "warn" else "ERROR"),
                    description=verdict.says + advice,
                    blocking=blocking,
                    partition=key,
                )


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
    """Return the latest materialization of each partition. The empty key stands for an asset that has none."""
    targets = {}
    for key in keys:
        for record in instance.fetch_materializations(
            dg.AssetRecordsFilter(asset, [key] if key else None), limit=1
        ).records:
            targets[key] = Target(storage_id=record.storage_id, run_id=record.run_id, timestamp=record.timestamp)
    return targets
