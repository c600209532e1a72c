"""How a source's config looks in Dagster: descriptions, kinds, column schemas, lineage and checks."""

import textwrap
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from typing import get_args

import dagster as dg

from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.load.asset_checks import Stage, checks_of
from tallybook.orchestration.freshness import freshness_policy
from tallybook.orchestration.naming import key_of

STAGES: tuple[Stage, ...] = get_args(Stage)
MARTS = "marts"
BROKEN_GROUP = "broken_configs"
SOURCE_TAG, MART_TAG, OUTPUT_TAG = "tallybook/source", "tallybook/mart", "tallybook/output"  # on runs
COLUMN_SCHEMA = "dagster/column_schema"
LATER_THAN_ANY_EVENT = str(2**62)
# The checks on a whole source, which have no partitions.
RUNNING, NOTHING_HELD, ON_TIME = "source_running", "nothing_held", "on_time"

SQN = dg.TableColumn("delivery_sqn", "integer", "The delivery that the row came from.")
CHANGE = dg.TableColumn("change_indicator", "text", "I, U or D. A D row has the key and NULLs.")


def asset_key(stage: Stage, source: str) -> dg.AssetKey:
    return key_of(stage, source)


def asset_specs(source: Source) -> list[dg.AssetSpec]:
    raw, staged, history = (asset_key(stage, source.name) for stage in STAGES)
    # The graph shows only the last part of a key, so each asset has its stage as a kind and in its description.
    state, disabled = ("", set()) if source.enabled else (" (disabled)", {"disabled"})
    about = f"\n\n{source.description}" if source.description else ""
    if not source.enabled:
        about += "\n\nIts config says `enabled: false`, so it loads only when you ask."
    headers = {name: column.from_ or (name,) for name, column in source.columns.items() if not column.from_name}
    in_files = dict.fromkeys([*(h for names in headers.values() for h in names), *source.change_headers])
    columns = [
        dg.TableColumn(
            name,
            column.type,
            column.description,
            dg.TableColumnConstraints(nullable=not (name in source.key or (column.required and not column.retired))),
            tags={"key": ""} if name in source.key else None,
        )
        for name, column in source.columns.items()
    ]
    copied = {name: [name] for name in [*source.columns, SQN.name]}
    when = f"The row's {source.valid_from}, or else the as_of" if source.valid_from else "The as_of"
    valid_from = dg.TableColumn("valid_from", "timestamp", f"{when} of the delivery.")
    if source.valid_from:
        copied[valid_from.name] = [source.valid_from]
    policy = freshness_policy(source.expect, datetime.now(UTC).year) if source.expect and source.enabled else None
    scope = f" Each covers the rows of its own {' and '.join(source.scope.names)}." if source.scope else ""
    return [
        dg.AssetSpec(
            raw,
            description=f"Raw files{state}: each file of `{source.origin}`, byte for byte as it arrived.{about}",
            kinds={"raw", "file", *disabled},
            metadata={COLUMN_SCHEMA: dg.TableSchema([dg.TableColumn(name, "text") for name in in_files])},
        ),
        dg.AssetSpec(
            staged,
            deps=[raw],
            description=f"Staged rows{state}: each delivery, typed, without rejects and duplicates.{about}",
            kinds={"staged", "parquet", *disabled},
            metadata=table_metadata(f"staged.{source.name}", [*columns, SQN], raw, headers.items()),
        ),
        dg.AssetSpec(
            history,
            deps=[staged],
            description=f"History{state}: all row versions, from {source.load_name} deliveries.{scope}{about}",
            kinds={"history", "sql", *disabled},
            freshness_policy=policy,
            metadata=table_metadata(
                f"history.{source.name}",
                [*columns, CHANGE, valid_from, SQN],
                staged,
                (copied | {CHANGE.name: [*source.key, *source.tracked]}).items(),
            ),
        ),
    ]


def table_metadata(
    table: str, columns: list[dg.TableColumn], parent: dg.AssetKey, made_from: Iterable[tuple[str, Iterable[str]]]
) -> dict[str, object]:
    lineage = {name: [dg.TableColumnDep(parent, origin) for origin in origins] for name, origins in made_from}
    return {
        "dagster/table_name": table,
        COLUMN_SCHEMA: dg.TableSchema(columns),
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
    }


def check_specs(source: Source, partitions: dg.DynamicPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    of_deliveries = [
        dg.AssetCheckSpec(
            check.name,
            asset=asset_key(check.stage, source.name),
            description=_expected(check.method.__doc__),
            blocking=True,
            partitions_def=partitions,
        )
        for check in checks_of(source)
    ]
    held = _expected("No delivery of the source is held, failed or doubted, or may hold erased rows.")
    history = asset_key("history", source.name)
    of_source = [running_spec(source.name), dg.AssetCheckSpec(NOTHING_HELD, asset=history, description=held)]
    if source.expect and source.enabled:
        on_time = _expected("No delivery of the source, or of one of its scopes, is overdue.")
        of_source.append(dg.AssetCheckSpec(ON_TIME, asset=history, description=on_time))
    return [*of_deliveries, *of_source]


def _expected(condition: str | None) -> str | None:
    """Label what a check tests. The UI shows it above a failure too, where it would read as a finding."""
    return condition and f"Expected: {condition}"


def running_spec(source: str) -> dg.AssetCheckSpec:
    description = _expected(
        "The source's config is in force, its stores and its origin answer, and files have matched."
    )
    return dg.AssetCheckSpec(RUNNING, asset=asset_key("raw", source), description=description)


def broken_spec(key: dg.AssetKey, error: ConfigError, result: str = "Not loading") -> dg.AssetSpec:
    """Return an asset that cannot be materialized, for a broken config. Definitions that depend on it still load."""
    description = f"{result}, because its config has a mistake:\n\n{textwrap.indent(str(error), '    ')}"
    return dg.AssetSpec(key, description=description, group_name=BROKEN_GROUP)


def specs_in(definitions: dg.Definitions) -> Iterator[dg.AssetSpec]:
    for asset in definitions.assets or ():
        if isinstance(asset, dg.AssetsDefinition):
            yield from asset.specs
        elif isinstance(asset, dg.AssetSpec):
            yield asset


def in_sync_tags(context: dg.AssetExecutionContext, asset: dg.AssetKey) -> dict[str, str]:
    """Return the tags that keep Dagster from calling a mart's day, or an output's table, "Unsynced".

    Dagster would do so after any event of a partition upstream, as it cannot know what that has changed. The sensors
    know, and launch the runs that are needed. So the tags place those inputs after every event that Dagster will
    record. An input with no partitions is left to Dagster, which compares its data version.
    """
    graph = context.job_def.asset_layer.asset_graph
    upstream = (key for key in context.assets_def.asset_deps[asset] if graph.get(key).is_partitioned)
    tags = {"dagster/code_version": "tallybook"}
    for name in map(dg.AssetKey.to_user_string, upstream):
        tags[f"dagster/input_data_version/{name}"] = "tracked_by_tallybook"
        tags[f"dagster/input_event_pointer/{name}"] = LATER_THAN_ANY_EVENT
    return tags
