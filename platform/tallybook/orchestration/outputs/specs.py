"""How an output's tables look in Dagster: their keys, kinds, descriptions, columns and lineage."""

import re
from collections.abc import Iterable, Mapping

import dagster as dg

from tallybook.config.outputs import MARTS, OutputConfig, table_name
from tallybook.config.source import Source
from tallybook.errors import ConfigError
from tallybook.orchestration.naming import OUTPUT, key_of
from tallybook.orchestration.specs import COLUMN_SCHEMA, broken_spec, table_metadata
from tallybook.service.orchestrated.output_polling import versions_columns

ICONS = {"delta": "deltalake", "mssql": "sqlserver"}  # the kinds that Dagster knows by another name
OF_VERSIONS = [
    dg.TableColumn("change_indicator", "text", "I if the version began its key, and U if it replaced another."),
    dg.TableColumn("valid_to", "timestamp", "When the version ended, or NULL if it has not."),
    dg.TableColumn("is_current", "boolean", "Whether the version is live."),
]


def table_key(output: str, subject: str) -> dg.AssetKey:
    return key_of(OUTPUT + output, table_name(subject))


def upstream_key(subject: str) -> dg.AssetKey:
    return key_of("marts", subject.removeprefix(MARTS)) if subject.startswith(MARTS) else key_of("history", subject)


def table_spec(config: OutputConfig, subject: str, upstream: dg.AssetSpec, source: Source | None) -> dg.AssetSpec:
    """`source` is None for a mart. The columns are unknown while the upstream's config has a mistake."""
    table = table_name(subject)
    copied = subject if subject.startswith(MARTS) else f"history.{table}"
    columns, made_from = _columns(upstream, source)
    # Dagster would take two outputs' tables for one if their names were the same.
    metadata = table_metadata(f"{config.name}.{table}", columns, upstream.key, made_from.items()) if columns else {}
    return dg.AssetSpec(
        table_key(config.name, subject),
        deps=[upstream.key],
        description=f"Output {config.name}: a copy of `{copied}` at `{config.address}`, which follows each change.",
        kinds=_kinds(config),
        group_name=OUTPUT + config.name,
        skippable=True,  # the warehouse may have nothing to copy yet
        metadata={**metadata, "address": config.address},
    )


def _kinds(config: OutputConfig) -> set[str]:
    """A dlt output has its destination as a further kind."""
    kinds = [config.kind, *([config.entries.model_dump()["dlt"]] if config.kind == "dlt" else [])]
    return {"output", *(ICONS.get(kind, kind) for kind in kinds)}


def _columns(upstream: dg.AssetSpec, source: Source | None) -> tuple[list[dg.TableColumn], Mapping[str, list[str]]]:
    """Return a table's columns, and for each the upstream's columns that it is made from."""
    theirs = list(upstream.metadata[COLUMN_SCHEMA].columns) if COLUMN_SCHEMA in upstream.metadata else []
    if not source:
        return theirs, {column.name: [column.name] for column in theirs}
    described, held = {column.name: column for column in (*theirs, *OF_VERSIONS)}, versions_columns(source)
    derived = {"valid_to": ["valid_from"], "is_current": ["valid_from", "change_indicator"]}
    named = {name: described[holds] for name, holds in held.items()}
    columns = [dg.TableColumn(name, c.type, c.description, c.constraints, c.tags) for name, c in named.items()]
    return columns, {name: derived.get(holds, [holds]) for name, holds in held.items()}


def mistake_spec(output: str, mistakes: Iterable[ConfigError]) -> dg.AssetSpec:
    """Return the asset that shows the mistakes in an output's entries. Its name may be one of them."""
    name = re.sub(r"\W", "_", output, flags=re.ASCII) or "_"
    return broken_spec(key_of(OUTPUT + name, "entries"), ConfigError("\n".join(map(str, mistakes))), "Not writing")
