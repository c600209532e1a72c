"""How a source's config looks in Dagster: descriptions, kinds, column schemas, lineage and checks."""

import textwrap
from collections.abc import Iterable
from typing import get_args

import dagster as dg

from tallybook.config.operations import OVERDUE_AFTER
from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.pipeline.checks import Stage, checks_of

STAGES: tuple[Stage, ...] = get_args(Stage)
MARTS = "marts"
BROKEN_GROUP = "broken_configs"

SQN = dg.TableColumn("delivery_sqn", "integer", "The delivery that the row came from.")
CHANGE = dg.TableColumn("change_indicator", "text", "I, U or D. A D row has the key and NULLs.")


def asset_key(stage: Stage, source: str) -> dg.AssetKey:
    return dg.AssetKey([stage, source])


def asset_specs(source: Source) -> list[dg.AssetSpec]:
    raw, staged, history = (asset_key(stage, source.name) for stage in STAGES)
    about = f"{source.description}\n\n" if source.description else ""
    headers = {name: column.from_ or (name,) for name, column in source.columns.items() if not column.from_name}
    in_files = dict.fromkeys([*(h for names in headers.values() for h in names), *source.change_headers])
    columns = [
        dg.TableColumn(
            name,
            column.type,
            column.description,
            dg.TableColumnConstraints(nullable=not (column.required or name in source.key)),
            tags={"key": ""} if name in source.key else None,
        )
        for name, column in source.columns.items()
    ]
    copied = {name: [name] for name in [*source.columns, SQN.name]}
    when = f"The row's {source.valid_from}, or else the as_of" if source.valid_from else "The as_of"
    valid_from = dg.TableColumn("valid_from", "timestamp", f"{when} of the delivery.")
    if source.valid_from:
        copied[valid_from.name] = [source.valid_from]
    scope = f" Each covers the rows of its own {' and '.join(source.scope.names)}." if source.scope else ""
    return [
        dg.AssetSpec(
            raw,
            description=f"{about}Each file of `{source.origin}`, byte for byte as it arrived.",
            kinds={"file"},
            metadata={"dagster/column_schema": dg.TableSchema([dg.TableColumn(name, "text") for name in in_files])},
        ),
        dg.AssetSpec(
            staged,
            deps=[raw],
            description=f"{about}Each delivery's rows, renamed and typed, without rejects and duplicates.",
            kinds={"duckdb", "parquet"},
            metadata=_table(staged, [*columns, SQN], raw, headers.items()),
        ),
        dg.AssetSpec(
            history,
            deps=[staged],
            description=f"{about}Every version of every row, from {source.load_name} deliveries.{scope}",
            kinds={"sql"},
            freshness_policy=dg.FreshnessPolicy.time_window(OVERDUE_AFTER[source.expect]) if source.expect else None,
            metadata=_table(
                history,
                [*columns, CHANGE, valid_from, SQN],
                staged,
                (copied | {CHANGE.name: [*source.key, *source.tracked]}).items(),
            ),
        ),
    ]


def _table(
    key: dg.AssetKey, columns: list[dg.TableColumn], parent: dg.AssetKey, made_from: Iterable[tuple[str, Iterable[str]]]
) -> dict[str, object]:
    lineage = {name: [dg.TableColumnDep(parent, origin) for origin in origins] for name, origins in made_from}
    return {
        "dagster/table_name": ".".join(key.path),
        "dagster/column_schema": dg.TableSchema(columns),
        "dagster/column_lineage": dg.TableColumnLineage(lineage),
    }


def check_specs(source: Source, partitions: dg.DynamicPartitionsDefinition) -> list[dg.AssetCheckSpec]:
    return [
        dg.AssetCheckSpec(
            check.name,
            asset=asset_key(check.stage, source.name),
            description=check.method.__doc__,
            blocking=True,
            partitions_def=partitions,
        )
        for check in checks_of(source)
    ]


def broken_spec(key: dg.AssetKey, error: ConfigError) -> dg.AssetSpec:
    """Return an asset that cannot be materialized, for a broken config. Definitions that depend on it still load."""
    description = f"Not loading, because its config has a mistake:\n\n{textwrap.indent(str(error), '    ')}"
    return dg.AssetSpec(key, description=description, group_name=BROKEN_GROUP)
