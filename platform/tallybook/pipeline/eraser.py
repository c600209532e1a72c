"""Keeps erased rows out of the lake's raw files: those that are stored already, and those that arrive."""

import hashlib
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import ConfigError, some
from tallybook.history import scopes
from tallybook.model.erasure import Erasure, Erasures
from tallybook.model.manifest import Manifest, Redaction
from tallybook.model.scope import scope_is_in_rows
from tallybook.model.timeline import Delivery, for_delivery
from tallybook.pipeline.delivery_log import DeliveryLog

if TYPE_CHECKING:
    from tallybook.redaction import Redacted, Selector


def hashed_types(source: Source, columns: Sequence[str]) -> dict[str, str]:
    """Describe how those of these columns that the config has turn a cell into the text that is hashed."""
    found = {name: source.columns[name] for name in columns if name in source.columns}
    return {name: column.type + (f" in {column.case} case" if column.case else "") for name, column in found.items()}


def require_erased_columns(source: Source, erasures: Erasures) -> None:
    """Refuse a config under which erased rows could not be recognised, and so would come back."""
    for erasure in erasures.in_force:
        types = hashed_types(source, erasure.columns)
        if lacking := [f"{name} as {kind}" for name, kind in erasure.types.items() if types.get(name) != kind]:
            raise ConfigError(
                f"Erasure {erasure.number} finds its rows by {some(lacking)}, which the config no longer has. Put "
                f"that back, or run `tallybook erasures {source.name} --lift {erasure.number}`."
            )


def _searchable(source: Source, erasures: Erasures) -> list[Erasure]:
    """Return the erasures in force, without those of a base environment whose columns this config lacks."""
    return [e for e in erasures.in_force if not e.base_secret or hashed_types(source, e.columns) == e.types]


def selectors_of(source: Source, erasures: Erasures) -> list["Selector"]:
    from tallybook.redaction import Selector

    chosen_by = dict.fromkeys(erasure.columns for erasure in _searchable(source, erasures))
    return [Selector(columns, partial(erasures.matches, columns)) for columns in chosen_by]


class Eraser:
    """Searches raw files for erased rows, under the config in force."""

    def __init__(self, log: DeliveryLog, engine: Engine, erasures: Erasures) -> None:
        self._log, self._engine, self._erasures = log, engine, erasures
        in_force = _searchable(log.source, erasures)
        self._newest = max((erasure.number for erasure in in_force), default=0)
        self._searched_for = f"{log.source.fingerprint}/{self._newest}"
        self._columns = list(dict.fromkeys(erasure.columns for erasure in in_force))

    def is_due(self, manifest: Manifest) -> bool:
        """Return whether a raw file has to be searched. Another config may find rows that the last one could not."""
        return bool(self._newest) and not manifest.is_purged and manifest.searched_for != self._searched_for

    def search(self, delivery: Delivery, raw: Path) -> "Redacted":
        from tallybook.redaction import redact  # a source with no erasure needs no Arrow

        with self._engine.scope():
            return redact(self._engine, self._config_of(delivery), raw, selectors_of(self._log.source, self._erasures))

    def apply(self, delivery: Delivery, raw: Path) -> Path | None:
        """Return the raw file without the erased rows, or None if it stays as it is. The caller saves the manifest."""
        manifest, found = delivery.manifest, self.search(delivery, raw)
        manifest.searched_for, manifest.unsearchable = self._searched_for, found.unreadable
        earlier = manifest.redaction or Redaction(checksum=manifest.checksum, rows={}, is_staged=False)
        if not (found.file or found.withheld or earlier.withheld):
            return None
        redaction = earlier.model_copy(update={"withheld": found.withheld, "is_staged": False})
        if found.file:
            with found.file.open("rb") as file:
                redaction.checksum = hashlib.file_digest(file, "sha256").hexdigest()
            redaction.rows = earlier.rows | {self._newest: earlier.rows.get(self._newest, 0) + found.rows}
        self._keep_coverage(delivery, raw, found.rows + found.withheld, redaction)
        manifest.redaction = redaction
        return found.file

    def _config_of(self, delivery: Delivery) -> Source:
        from tallybook.staging.imported import as_exported

        source, imported = self._log.source, delivery.manifest.imported
        return as_exported(source, imported) if imported else for_delivery(source, delivery)

    def _keep_coverage(self, delivery: Delivery, raw: Path, erased_rows: int, redaction: Redaction) -> None:
        """Record what the erased rows helped to say about the other rows: the file's date and its scope."""
        from tallybook.staging.whole_file import stage_file

        source = self._config_of(delivery)
        has_scope = delivery.kind.is_snapshot and scope_is_in_rows(source)
        if not (has_scope or source.as_of.column):
            return
        if source.wrangle:
            from tallybook.hooks.wrangle import open_wrangled

            reader = partial(open_wrangled, name=delivery.name, keep=None)
            staged, files = stage_file(self._engine, source, raw, delivery.sqn, reader=reader)
        else:
            staged, files = stage_file(self._engine, source, raw, delivery.sqn)
        if staged.rows == erased_rows:
            redaction.as_of = staged.as_of
        if has_scope and source.scope and files:
            names = source.scope.names
            parts = [file for part, file in files.items() if part in ("rows", "filtered_scope")]
            rows = " UNION ALL ".join(f"SELECT {sql.names(names)} FROM {sql.parquet(file)}" for file in parts)
            rows = with_original_scope(self._log, self._engine, source, delivery.manifest, f"({rows})")
            is_erased = [
                self._erasures.matches(columns, [f"CAST({sql.name(name)} AS VARCHAR)" for name in columns])
                for columns in self._columns
                if set(columns) <= set(names)
            ]
            kept = f"(FROM {rows} WHERE NOT ({' OR '.join(is_erased) or 'FALSE'}))"
            scope, _ = self._engine.write(scopes.of_rows(source, kept))
            redaction.scope = self._log.lake.put_original_scope(delivery.sqn, scope)
        for file in files.values():
            file.unlink()


def with_original_scope(log: DeliveryLog, engine: Engine, source: Source, manifest: Manifest, rows: str) -> str:
    """Add to a FROM item of a snapshot's rows the scope that it had before any were erased, if the config has it."""
    if not (source.scope and (file := log.lake.original_scope(manifest))):
        return rows
    names, stored = source.scope.names, sql.parquet(file)
    if not set(names) <= engine.types(f"FROM {stored}").keys():
        return rows
    typed = ", ".join(f"TRY_CAST({sql.name(name)} AS {source.columns[name].sql_type})" for name in names)
    return f"(SELECT {sql.names(names)} FROM {rows} UNION ALL SELECT {typed} FROM {stored})"
