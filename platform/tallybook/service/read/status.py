"""Lists deliveries, their rejects, a mart's rows and the outputs' tables, and runs users' own queries."""

import re
from collections import defaultdict
from collections.abc import Iterable
from datetime import datetime
from typing import TYPE_CHECKING

from tallybook.adapters.lake.layout import check_format
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.staged import StagedTable, scan_all
from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.base import Ledger
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.adapters.warehouse.parameters import Parameters, bind
from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import ConfigError, StoreError, TallybookError, UsageError, suggest
from tallybook.model.manifest import LEFT_OUT
from tallybook.project import Project, Stores
from tallybook.project.orphans import orphans
from tallybook.service.attention.concern import Concern, grouped
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.attention.sources import stuck, unknown_columns
from tallybook.service.read.rejects import Rejects, stored_rejects
from tallybook.service.results.result import Result, table_of

if TYPE_CHECKING:
    from tallybook.service.read.output_status import OutputStatus

NO_LEDGER = "There is a lake, but no ledger. `tallybook run` makes it again."
ENGINE_TYPES = {int: "BIGINT", str: "VARCHAR", bool: "BOOLEAN", float: "DOUBLE", datetime: "TIMESTAMPTZ"}
BRIEF = (
    "name",
    "delivery_sqn",
    "as_of",
    "kind",
    "status",
    *tables.COUNTS,
    "corrected",
    "replaced_at",
    "loads_with",
    "reason",
    "warning",
    "gap",
    "unknown_columns",
    "decided_by",
    "decided_at",
    "note",
)
DECISION_TYPES = {"decided_by": "VARCHAR", "decided_at": "TIMESTAMPTZ", "note": "VARCHAR"}
SERIES_TYPES = {"kind": "VARCHAR", "corrected": "BIGINT", "gap": "VARCHAR"}
OUTPUT_TYPES = {"output": "VARCHAR", "table": "VARCHAR", "subject": "VARCHAR", "status": "VARCHAR"}
OUTPUT_TYPES |= {"behind_since": "TIMESTAMPTZ", "written_at": "TIMESTAMPTZ", "reason": "VARCHAR"}


def status(project: Project, stores: Stores, source: str | None = None) -> Result:
    """Return every delivery, in the order in which they apply."""
    names = (
        [_source_named(project, source)] if source else list(dict.fromkeys([*project.source_names, *orphans(project)]))
    )
    deliveries, records = _entries(project, stores, names), []
    with project.ledger() as ledger:
        fingerprints = {row["name"]: row["fingerprint"] for row in ledger.read(tables.source)}
    for name, entries in deliveries.items():
        config, fingerprint = config_if_valid(project, name) if entries else None, fingerprints.get(name, "")
        series = Series(config, entries) if config else None
        loads_with = {sqn: first.name for sqn, first in HoldRuns(config, entries).first_of.items()}
        warnings = defaultdict(list)
        for entry, warning in series.recent_warnings if series else ():
            warnings[entry.delivery_sqn].append(warning.reason)
        for entry in series.in_order() if series else entries:
            unknown = not_ignored(entry.unread_columns(fingerprint), config.ignore if config else ())
            record = {"source": name, **vars(entry), "unknown_columns": unknown} | dict.fromkeys(SERIES_TYPES)
            record["loads_with"] = loads_with.get(entry.delivery_sqn)
            if series:
                sqn = entry.delivery_sqn
                kind, gap = series.kinds.get(sqn), series.gaps.get(sqn)
                record |= {"kind": kind and kind.value, "corrected": series.corrected.get(sqn), "gap": gap and str(gap)}
            records.append(record | _decision(entry) | {"warning": " ".join(warnings[entry.delivery_sqn]) or None})
    types = {name: kind for name, kind in _types(tables.delivery).items() if not name.startswith("manifest")}
    types |= {"unknown_columns": "VARCHAR[]"} | SERIES_TYPES | DECISION_TYPES | {"warning": "VARCHAR"}
    types["loads_with"] = "VARCHAR"
    return Result(
        stores.engine, f"FROM {table_of(stores.engine, types, records)}", BRIEF if source else ("source", *BRIEF)
    )


def delivery_concerns(project: Project, source: str | None = None) -> list[Concern]:
    """Return a concern for each delivery that is held, failed or doubted, and one for many that share a cause.

    For a source that is named, also return the concern for its unknown columns.
    """
    found: list[Concern] = []
    with project.ledger() as ledger:
        for name in [_source_named(project, source)] if source else project.source_names:
            entries = sorted(ledger.entries(name), key=lambda entry: entry.position)
            if any(entry.needs_attention for entry in entries):
                concerns = stuck(name, entries, HoldRuns(config_if_valid(project, name), entries))
                found += (group[0] for group in grouped(concerns))
            if source and (config := config_if_valid(project, name)):
                found += unknown_columns(config, entries)
    return found


def _decision(entry: Entry) -> dict[str, object]:
    """Return who last accepted or retracted a delivery, when and why."""
    event = entry.read_manifest().signed
    if not (event and event.signature):
        return dict.fromkeys(DECISION_TYPES)
    return {"decided_by": event.signature.by, "decided_at": event.at, "note": event.signature.note}


def output_statuses(project: Project, name: str | None = None) -> "list[OutputStatus]":
    """Return how each output stands, with all its tables. A name picks `outputs.NAME`, or one source's or mart's."""
    outputs, others = project.split_outputs([name] if name else [])
    subjects = [_subject_named(project, other) for other in others] or None
    if not project.settings.outputs:
        return []
    from tallybook.service.read.output_status import glance

    return [output for output in glance(project, subjects) if not outputs or output.name in outputs]


def output_tables(stores: Stores, outputs: "Iterable[OutputStatus]") -> Result:
    """Return a row for each table of the outputs, and one for each mistake in their entries."""
    records = []
    for output in outputs:
        blank = dict[str, object].fromkeys(OUTPUT_TYPES) | {"output": output.name}
        records += [blank | {"status": "behind", "reason": str(mistake)} for mistake in output.mistakes]
        records += [blank | vars(table) | {"table": table.table} for table in output.tables]
    brief = tuple(column for column in OUTPUT_TYPES if column != "subject")
    times = ", ".join(f"date_trunc('second', {column}) AS {column}" for column in ("behind_since", "written_at"))
    return Result(
        stores.engine, f"SELECT * REPLACE ({times}) FROM {table_of(stores.engine, OUTPUT_TYPES, records)}", brief
    )


def _subject_named(project: Project, name: str) -> str:
    return f"marts.{_mart_named(project, name)}" if is_mart(project, name) else _source_named(project, name)


def _source_named(project: Project, name: str) -> str:
    """A source that has lost its config still has deliveries."""
    return name if not project.files_of(name) and name in orphans(project) else project.named(name)


def rejects(project: Project, stores: Stores, source: str, sqn: int | None = None) -> Result:
    """Return the rejected rows of one delivery, or of all that are neither replaced nor retracted."""
    name, engine = project.named(source), stores.engine
    entries = _entries(project, stores, [name])[name]
    if sqn is None:
        chosen = [entry for entry in entries if entry.status not in LEFT_OUT]
    elif not (chosen := [entry for entry in entries if entry.delivery_sqn == sqn]):
        raise UsageError(f"{name} has no delivery {sqn}. `tallybook status {name}` lists them.")
    lake = SourceLake(stores.lake, name)
    found = engine.table(f"SELECT '' AS delivery, 0::BIGINT AS delivery_sqn, * FROM ({stored_rejects(engine, None)})")
    spec = lake.read_spec()
    for entry in chosen:
        if entry.rejected and spec:
            part = sql.parquet(*lake.staged.local(spec.fingerprint, entry.read_manifest(), "rejects"))
            delivery = sql.literals([entry.name, entry.delivery_sqn])
            engine.execute(f"INSERT INTO {found} SELECT {delivery}, * FROM ({stored_rejects(engine, part)})")
    return Rejects(engine, f"FROM {found}", names_deliveries=True).rows()


def is_mart(project: Project, name: str) -> bool:
    """Return whether a name that `show` is given means a mart. A source of that name comes first."""
    return not project.files_of(name) and (name.lower().startswith("marts.") or name.lower() in project.mart_files)


def mart_rows(project: Project, stores: Stores, name: str) -> Result:
    """Return all rows of a mart, or raise if it has not been built."""
    mart, warehouse = _mart_named(project, name), stores.warehouse
    with warehouse.connected():
        is_built = warehouse.has_table("marts", mart)
    if not is_built:
        raise TallybookError(f"marts.{mart} has not been built in this warehouse. `tallybook run` builds it.")
    rows = warehouse.select(f"SELECT * FROM {sql.name('marts', mart)}")
    order = sorted(stores.engine.types(f"FROM {rows}"), key=lambda column: column != "date")
    return Result(stores.engine, f"FROM {rows} ORDER BY {sql.names(order)}")


def _mart_named(project: Project, name: str) -> str:
    if not (files := project.mart_files.get(name.lower().removeprefix("marts."))):
        known = [f"marts.{paths[0].stem}" for paths in project.mart_files.values()]
        raise UsageError(f"There is no mart '{name}' in configs/marts/. {suggest(name, known)}")
    return files[0].stem


def query(project: Project, stores: Stores, text: str, parameters: Parameters | None = None) -> Result:
    """Run a user's read-only query. On the embedded warehouse it can also read the ledger and the staged tables."""
    if stores.warehouse.SEES_THE_ENGINE:
        words = set(re.findall(r"\w+", text.lower()))
        _expose_ledger(project, stores, [t for t in tables.ALL if {"metadata", t.name} <= words])
        _expose_staged(project, stores, [name for name in project.source_names if {"staged", name.lower()} <= words])
    if parameters is not None:
        text = bind(text, parameters, stores.warehouse.SYNTAX)
    return Result(stores.engine, f"FROM {stores.warehouse.select_native(text)}")


def require_ledger(project: Project, ledger: Ledger) -> None:
    """Raise if the ledger is lost, since its answers would then say that nothing has been delivered or decided."""
    if not ledger.exists() and check_format(project.store()):
        raise StoreError(NO_LEDGER)


def _entries(project: Project, stores: Stores, names: Iterable[str]) -> dict[str, list[Entry]]:
    has_lake = check_format(stores.lake)
    with project.ledger() as ledger:
        if has_lake and not ledger.exists():
            raise StoreError(NO_LEDGER)
        found = {name: sorted(ledger.entries(name), key=lambda entry: entry.position) for name in names}
    if len(found) == 1 and not any(found.values()):  # one source's mistake does not hide the others' deliveries
        stores.refuse_respelled(next(iter(found)))
    return found


def config_if_valid(project: Project, name: str) -> Source | None:
    """Return a source's config, or None if it has a mistake or has gone. Its deliveries are listed all the same."""
    try:
        return project.source(name) if name in project.source_names else None
    except ConfigError:
        return None


def _types(table: tables.LedgerTable) -> dict[str, str]:
    return {name: ENGINE_TYPES[int if kind is tables.Ordinal else kind] for name, kind in table.columns.items()}


def _expose_ledger(project: Project, stores: Stores, wanted: list[tables.LedgerTable]) -> None:
    with project.ledger() as ledger:
        for table in wanted:
            stores.engine.view(
                "metadata", table.name, f"FROM {table_of(stores.engine, _types(table), ledger.read(table))}"
            )


def _expose_staged(project: Project, stores: Stores, names: list[str]) -> None:
    for name, entries in _entries(project, stores, names).items() if names else ():
        lake, manifests = (
            SourceLake(stores.lake, name),
            {entry.delivery_sqn: entry.read_manifest() for entry in entries},
        )
        spec = lake.read_spec() or project.source(name)
        types = {n: column.sql_type for n, column in spec.columns.items()} | {"delivery_sqn": "BIGINT"}
        staged = {sqn: manifest.staged.get(spec.fingerprint) for sqn, manifest in manifests.items()}
        stored = [
            StagedTable.stored(lake, spec.fingerprint, manifests.__getitem__, sqn)
            for sqn, summary in staged.items()
            if summary and not summary.problem
        ]
        columns = ", ".join(f"CAST({sql.name(n)} AS {kind}) AS {sql.name(n)}" for n, kind in types.items())
        rows = scan_all(stored) if stored else table_of(stores.engine, types, [])
        stores.engine.view("staged", name, f"SELECT {columns} FROM {rows}")
