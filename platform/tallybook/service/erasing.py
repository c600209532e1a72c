"""Erases rows from everything that Tallybook stores of a source, and lists and lifts erasures."""

import csv
import getpass
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, silent
from tallybook.errors import StoreError, UsageError, plural, suggest
from tallybook.lake.layout import SourceLake
from tallybook.model.erasure import Erasure, Erasures
from tallybook.pipeline.eraser import Eraser, hashed_types
from tallybook.pipeline.scrub import note_destruction
from tallybook.pipeline.source_run import SourceRun, open_source
from tallybook.project import Project, Stores
from tallybook.results.result import Result, table_of
from tallybook.service.source_actions import acting
from tallybook.staging.numbers import Notation
from tallybook.staging.values import Reading

OUT_OF_REACH = (
    "the files at the origin",
    "backups and disk snapshots of the lake and the warehouse",
    "exports, reports, and tables that others have made from the history",
)
OUT_OF_REACH_IN = {"postgres": "Postgres's WAL, its archives and replicas", "bigquery": "BigQuery's time travel"}


@dataclass
class ErasureResult:
    """What an erasure took out or, if it was not confirmed, would take out."""

    number: int | None = None  # that of its audit record; None if nothing was changed
    rows: list[tuple[str, int]] = field(default_factory=list)  # each delivery that has such rows, and how many
    left: list[str] = field(default_factory=list)  # what in Tallybook's own stores may still hold them
    out_of_reach: list[str] = field(default_factory=list)

    @property
    def ok(self) -> bool:
        return not self.left


def split_key(source: Source, text: str) -> list[str]:
    """Return the values of a key as a user wrote it. Those of a compound key are a line of CSV."""
    return next(csv.reader([text]), []) if len(source.key) > 1 else [text]


def read_keys(file: Path) -> list[str]:
    try:
        return [line for line in file.read_text(encoding="utf-8-sig").split("\n") if line.strip()]
    except (OSError, UnicodeDecodeError) as error:
        raise UsageError(
            f"Cannot read {file} as UTF-8 text with a key on each line ({type(error).__name__})."
        ) from None


def erase(
    project: Project,
    source: Source,
    keys: Sequence[Sequence[str]],
    where: Sequence[tuple[str, str]],
    reason: str | None,
    *,
    confirmed: bool,
    progress: Progress = silent,
) -> ErasureResult:
    """Erase the rows of these keys, or those that have all of these values. Unconfirmed, only count them."""
    if bool(keys) == bool(where):
        raise UsageError("Say which rows to erase, with either --key or --keys-from, or else --where.")
    if not confirmed:
        with open_source(project, source, progress, writing=False) as run:
            return _count(run, _new_erasure(run, keys, where, reason))
    result = ErasureResult()
    with acting(project, source, progress) as (run, outcome):
        erasure = _new_erasure(run, keys, where, reason)
        run.log.erasures.records.append(erasure)
        run.log.lake.write_erasures(run.log.erasures)
        note_destruction(run.log.lake)  # even if no row matches, so that erasing again retries what had to be left
        result = ErasureResult(erasure.number, out_of_reach=_out_of_reach(run.stores))
        run.catch_up()
        for manifest in run.log.timeline.manifests:
            if manifest.redaction and (rows := manifest.redaction.rows.get(erasure.number)):
                result.rows.append((manifest.name, rows))
            if manifest.unsearchable and not manifest.is_purged:
                withheld = manifest.redaction.withheld if manifest.redaction else 0
                result.left.append(_unsearchable(manifest.name, manifest.unsearchable, withheld))
    if result.number is None:
        raise outcome.errors[0]
    result.left += map(str, outcome.errors)
    return result


def _count(run: SourceRun, erasure: Erasure) -> ErasureResult:
    eraser = Eraser(run.log, run.stores.engine, Erasures(secret=run.log.erasures.secret, records=[erasure]))
    result = ErasureResult(out_of_reach=_out_of_reach(run.stores))
    for delivery in run.log.timeline.by_sqn.values():
        if delivery.manifest.is_purged:
            continue
        run.progress(f"searching {delivery.name}")
        run.stores.lake.release()
        try:
            found = eraser.search(delivery, run.log.raw_file(delivery))
        except StoreError as error:
            result.left.append(_unsearchable(delivery.name, str(error)))
            continue
        if found.file:
            found.file.unlink()
            result.rows.append((delivery.name, found.rows))
        if found.unreadable:
            result.left.append(_unsearchable(delivery.name, found.unreadable, found.withheld))
    return result


def _unsearchable(name: str, why: str, withheld: int = 0) -> str:
    fault = "could not be searched, so it may hold the rows"
    if withheld:
        fault = f"cannot be rewritten, so its raw file keeps {plural(withheld, 'row')}, which the history leaves out"
    return f"{name} {fault}. {why} `tallybook purge` destroys the whole file."


def _out_of_reach(stores: Stores) -> list[str]:
    return [*OUT_OF_REACH, *filter(None, [OUT_OF_REACH_IN.get(stores.warehouse.DIALECT)])]


def _new_erasure(
    run: SourceRun, keys: Sequence[Sequence[str]], where: Sequence[tuple[str, str]], reason: str | None
) -> Erasure:
    source, erasures = run.log.source, run.log.erasures
    if keys and not source.key:
        raise UsageError(f"{source.name} has no key. Choose its rows with --where COLUMN=VALUE.")
    columns = tuple(name for name, _ in where) or tuple(source.key)
    if len(set(columns)) < len(columns):
        raise UsageError("A row must match every --where, so give each column once. Erase other values separately.")
    for name in columns:
        if name not in source.columns:
            raise UsageError(f"{source.name} has no column '{name}'. {suggest(name, source.columns)}")
    combinations = keys or [[value for _, value in where]]
    for number, values in enumerate(combinations, 1):
        if len(values) != len(columns) or not all(value.strip() for value in values):
            raise UsageError(f"Entry {number} needs {plural(len(columns), 'value')}, for {','.join(columns)}.")
    hashes = _hashes(run.stores.engine, source, erasures, columns, combinations)
    return Erasure(
        number=len(erasures.records) + 1,
        columns=columns,
        types=hashed_types(source, columns),
        hashes=hashes,
        by=_user(),
        at=datetime.now(UTC),
        reason=reason,
        values=len(hashes),
    )


def _hashes(
    engine: Engine, source: Source, erasures: Erasures, columns: Sequence[str], combinations: Sequence[Sequence[str]]
) -> list[str]:
    """Hash the values as staging would type them. A date may also be written as the history shows it."""
    reading, texts = Reading(Notation(source.format.decimal, False), source.format.timezone, True, ()), []
    for place, name in enumerate(columns):
        column = source.columns[name]
        cell = f"trim(cells[{place + 1}])" if column.trim else f"cells[{place + 1}]"
        typed = [reading.value(cell, column)]
        if column.kind in ("date", "timestamp"):
            typed.append(f"TRY_CAST({cell} AS {column.sql_type})")
        texts.append(f"coalesce({', '.join(f'CAST({value} AS VARCHAR)' for value in typed)}, {cell})")
    listed = ", ".join(f"([{sql.literals(values)}])" for values in combinations)
    query = f"SELECT DISTINCT {erasures.keyed_hash(texts)} FROM (VALUES {listed}) AS given(cells) ORDER BY 1"
    return [found for (found,) in engine.rows(query)]


def _user() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have no name
        return "unknown"


def lift(project: Project, source: Source, number: int) -> None:
    """Let the rows of an erasure through in later files. What was erased does not come back."""
    with open_source(project, source) as run:
        run.log.require_ownership()
        erasure = next((found for found in run.log.erasures.in_force if found.number == number), None)
        if erasure is None:
            raise UsageError(f"No erasure {number} is in force. `tallybook erasures {source.name}` lists them.")
        for manifest in run.log.timeline.manifests:
            if manifest.redaction and manifest.redaction.withheld:  # without the hashes, its rows cannot be left out
                note_destruction(run.log.lake)
                manifest.searched_for, manifest.redaction.withheld, manifest.redaction.is_staged = None, 0, False
                run.log.save(manifest)
        if erasure.base_secret:
            raise UsageError(f"Erasure {number} was made in the base environment, so it can be lifted only there.")
        erasure.hashes, erasure.lifted_by, erasure.lifted_at = [], _user(), datetime.now(UTC)
        run.log.lake.write_erasures(run.log.erasures)


def audit_records(stores: Stores, source: Source) -> Result:
    types = {"number": "BIGINT", "state": "VARCHAR", "at": "TIMESTAMPTZ", "by": "VARCHAR", "reason": "VARCHAR"}
    types |= {"columns": "VARCHAR", **dict.fromkeys(("values", "rows", "deliveries"), "BIGINT")}
    types |= {"lifted_at": "TIMESTAMPTZ", "lifted_by": "VARCHAR"}
    records = [
        vars(erasure) | {"state": erasure.state, "columns": ",".join(erasure.columns)}
        for erasure in SourceLake(stores.lake, source.name).read_erasures().records
    ]
    return Result(stores.engine, f"FROM {table_of(stores.engine, types, records)}")
