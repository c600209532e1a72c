"""The check `not_waiting`. It is about a whole mart, since a check with partitions opens on the last day that ran."""

import re

import dagster as dg

from tallybook.config.mart import READY
from tallybook.config.settings import Settings
from tallybook.core.page_paths import mart_day_page
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.state import DayRecord
from tallybook.orchestration.attention import MOST_LISTED, asset_page
from tallybook.orchestration.events import console_link, latest_materializations
from tallybook.orchestration.marts.specs import NOT_WAITING, mart_key, partition_key
from tallybook.orchestration.specs import asset_key


def not_waiting(
    instance: dg.DagsterInstance, settings: Settings, plan: BuildPlan, days: list[DayRecord]
) -> dg.AssetCheckEvaluation:
    """Return the warning that links to each of these days that waits, and to what it waits for."""
    asset, waiting = mart_key(plan.name), [day for day in days if day.status == "waiting"]
    paragraphs = [
        f"{_link(asset, partition_key(day.date))} is waiting. {day.reason} See {', '.join(_awaited(plan, day))}."
        for day in waiting[:MOST_LISTED]
    ]
    if others := waiting[MOST_LISTED:]:
        paragraphs.append(f"Later days that wait: {len(others)}.")
    link = console_link(settings, mart_day_page(plan.name, waiting[0].date)) if waiting else {}
    return dg.AssetCheckEvaluation(
        asset,
        NOT_WAITING,
        passed=not waiting,
        metadata={"waiting": len(waiting), **link},
        target_materialization_data=latest_materializations(instance, asset, [""]).get(""),
        severity=dg.AssetCheckSeverity.WARN,
        description="\n\n".join(paragraphs) or "No day waits.",
    )


def _awaited(plan: BuildPlan, day: DayRecord) -> list[str]:
    """Return links to the other mart's day that a day waits for, or else to the inputs that can end its wait."""
    if other := re.match(r"It waits for (.+?) of (\w+)", day.reason or ""):
        upstream = plan.upstream.get(other[2], plan)
        return [_link(mart_key(upstream.name), "" if upstream.mart.grain.is_whole else other[1])]
    unmet = [query for name, query in plan.ready.items() if READY + name in (day.failed_checks or "").split()]
    queries = unmet or [plan.query, *plan.ready.values()]
    keys = {asset_key("history", name) for query in queries for name in query.source_names}
    keys |= {mart_key(read.mart) for query in queries for read in query.marts}
    return sorted(map(_link, keys)) or ["its `ready` queries"]


def _link(asset: dg.AssetKey, partition: str = "") -> str:
    name = asset.to_user_string()
    return f"[{f'{partition} of {name}' if partition else name}]({asset_page(asset, partition)})"
