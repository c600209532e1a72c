"""Works out which part of the table a staged snapshot covers."""

from pathlib import Path

from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.erasure.kept_coverage import kept_scope
from tallybook.history import scopes
from tallybook.model.scope import scope_is_in_rows
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.project.delivery_log import DeliveryLog
from tallybook.staging.cells import name_row

MAX_SCOPE_DIGESTS = 100


def stage_scope(
    log: DeliveryLog, engine: Engine, source: Source, delivery: Delivery, table: StagedTable
) -> dict[Part, Path]:
    """Write a snapshot's scope to files in the scratch folder, and add it to the summary of its table."""
    source, staged = for_delivery(source, delivery), table.summary
    files: dict[Part, Path] = {}
    rows = table.scan() if scope_is_in_rows(source) else name_row(source)
    if staged.filtered and source.scope and scope_is_in_rows(source):  # scope is fixed before rows are filtered
        filtered = table.scan("filtered_scope")
        rows = f"(SELECT {sql.names(source.scope.names)} FROM {rows} UNION ALL FROM {filtered})"
    kept = kept_scope(log, engine, source, delivery.manifest)
    if kept and source.scope and source.scope.between:
        rows = f"(SELECT {sql.name(source.scope.between)} FROM {rows} UNION ALL FROM {kept})"
    elif kept:
        erased, staged.erased_scopes = engine.write(scopes.unrecognised(source, rows, kept))
        if staged.erased_scopes:
            files["erased_scope"] = erased
    file, combinations = engine.write(scopes.of_rows(source, rows))
    if source.scope and source.scope.columns and combinations <= MAX_SCOPE_DIGESTS:
        digests = engine.rows(f"SELECT {scopes.digest(source)} FROM {sql.parquet(file)} ORDER BY 1")
        staged.scope = [digest for (digest,) in digests]
    return files | {"scope": file}
