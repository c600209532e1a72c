"""How a mart looks in Dagster: its partitions, what they depend on, its columns and its checks."""

from datetime import date, timedelta

import dagster as dg

from tallybook.config.mart import READY, Mart
from tallybook.config.periods import HOUR_FORMAT, WHOLE
from tallybook.marts.catalog import BuildPlan
from tallybook.marts.lineage import MartColumn
from tallybook.orchestration.naming import key_of
from tallybook.orchestration.specs import MARTS, asset_key

NOT_WAITING = "not_waiting"  # the check that every mart has


def mart_key(mart: str) -> dg.AssetKey:
    return key_of(MARTS, mart)


def mart_partitions(mart: Mart) -> dg.TimeWindowPartitionsDefinition | None:
    if mart.grain.is_whole:
        return None
    start, end = str(mart.first_day), str(mart.grain.floor(mart.end + timedelta(1))) if mart.end else None
    if mart.every == "day":
        return dg.DailyPartitionsDefinition(start, end)
    format = HOUR_FORMAT if mart.every == "hour" else "%Y-%m-%d"
    return dg.TimeWindowPartitionsDefinition(start=start, end=end, fmt=format, cron_schedule=mart.grain.cron)


def partition_key(day: date) -> str:
    """Return a period's partition key, which is empty for a mart that has no period."""
    return "" if day is WHOLE else str(day)


def mart_spec(plan: BuildPlan, columns: dict[str, MartColumn]) -> dg.AssetSpec:
    about = f"{plan.mart.description}\n\n" if plan.mart.description else ""
    lineage = {
        name: [dg.TableColumnDep(key_of(schema, table), origin) for schema, table, origin in column.origins]
        for name, column in columns.items()
    }
    return dg.AssetSpec(
        mart_key(plan.name),
        deps=_dependencies(plan),
        description=about + _timing(plan.mart),
        kinds={"sql"},
        group_name=MARTS,
        skippable=True,  # a day may wait
        metadata={
            "dagster/table_name": f"{MARTS}.{plan.name}",
            "dagster/column_schema": dg.TableSchema([dg.TableColumn(name, c.type) for name, c in columns.items()]),
            "dagster/column_lineage": dg.TableColumnLineage(lineage),
        },
    )


def _timing(mart: Mart) -> str:
    if mart.grain.is_whole:
        return "Built whole, whenever something that it reads has changed."
    return f"One {mart.every} at a time, from {mart.start}, on the schedule `{mart.cron}`."


def _dependencies(plan: BuildPlan) -> list[dg.AssetDep]:
    """Return a mart's upstream assets. It depends on all deliveries, since only the sensor can map them to days."""
    window = dg.TimeWindowPartitionMapping(start_offset=-plan.look_back, allow_nonexistent_upstream_partitions=True)
    day_before = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
    mappings: dict[dg.AssetKey, dg.PartitionMapping | None] = {
        asset_key("history", name): dg.AllPartitionMapping() for name in sorted(plan.source_names)
    }
    for name, other in plan.upstream.items():
        if plan.mart.grain.is_whole or other.mart.grain.is_whole:
            mappings[mart_key(name)] = None
        elif other.mart.grain == plan.mart.grain:
            mappings[mart_key(name)] = window
        else:  # Dagster would count an offset in the other mart's periods
            mappings[mart_key(name)] = dg.TimeWindowPartitionMapping(allow_nonexistent_upstream_partitions=True)
    mappings |= {mart_key(plan.name): day_before} if plan.depends_on_past else {}
    return [dg.AssetDep(key, partition_mapping=mapping) for key, mapping in mappings.items()]


def mart_check_specs(mart: Mart) -> list[dg.AssetCheckSpec]:
    described = {NOT_WAITING: "Warns while any day waits, and links to it and to what it waits for."}
    described |= {READY + name: "A day waits until this query holds." for name in mart.ready}
    described |= dict.fromkeys(mart.checks, "Days that read a day wait unless this query holds for it.")
    return [
        dg.AssetCheckSpec(
            name,
            asset=mart_key(mart.name),
            description=description,
            blocking=name in mart.checks,
            partitions_def=None if name == NOT_WAITING and name not in mart.checks else mart_partitions(mart),
        )
        for name, description in described.items()
    ]
