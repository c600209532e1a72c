"""Says which tables of each output are behind, from the lake's records and the warehouse. It opens no output."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.outputs import MARTS, OutputConfig, read_outputs, table_name
from tallybook.errors import ConfigError, LockTimeoutError, TallybookError, plain_system_errors
from tallybook.outputs.copier import is_guest
from tallybook.outputs.records import Outage, Records, TableRecord
from tallybook.outputs.subjects import MartRows, Subject, Versions
from tallybook.outputs.updating import overdue
from tallybook.project import Project, Stores

Status = Literal["up to date", "behind", "empty", "unknown"]
LONGEST_WAIT = 2  # seconds
DESTROYED = "It may still hold rows that were erased or purged."


@dataclass(frozen=True)
class TableStatus:
    subject: str  # a source's name, or marts.NAME
    status: Status
    reason: str | None = None
    behind_since: datetime | None = None  # None also if that is not known
    written_at: datetime | None = None
    has_failed: bool = False  # at its last try. Any other table that is behind may be being written right now

    @property
    def table(self) -> str:
        return table_name(self.subject)


@dataclass(frozen=True)
class OutputStatus:
    name: str
    tables: list[TableStatus] = field(default_factory=list)
    mistakes: list[ConfigError] = field(default_factory=list)  # in its entries

    @property
    def behind(self) -> list[TableStatus]:
        return [table for table in self.tables if table.status == "behind"]


def output_statuses(
    project: Project, stores: Stores, subjects: Collection[str] | None = None, *, or_unknown: bool = False
) -> list[OutputStatus]:
    """Return how each output stands, with its tables of these sources and `marts.NAME`, or with None all.

    With `or_unknown`, a warehouse that cannot be read is no error. The tables that have not failed are then unknown.
    """
    outputs, mistakes = read_outputs(project)
    chosen = {config.name: [s for s in config.subjects if subjects is None or s in subjects] for config in outputs}
    statuses = {name: OutputStatus(name, mistakes=[error]) for name, error in mistakes.items()}
    guest, opened, why_unknown = is_guest(project), {}, "This project only reads its lake, and keeps no record of it."
    try:
        with plain_system_errors():
            # The warehouse is read first, so that a table which follows a load meanwhile is seldom taken for behind.
            opened = {} if guest else {s.name: s for s in _open(stores, {s for c in chosen.values() for s in c})}
    except TallybookError as error:
        if not or_unknown:
            raise
        why_unknown = "The warehouse is in use." if isinstance(error, LockTimeoutError) else str(error)
    for config in outputs:
        records = {} if guest else {record.subject: record for record in Records(stores.lake).all(config.address)}
        tables = [
            _compared(stores, opened[name], records.get(name)) if opened else TableStatus(name, "unknown", why_unknown)
            for name in chosen[config.name]
        ]
        if not guest:
            outage = Records(stores.lake).outage(config.address)
            tables += _left_over(stores, config, records, subjects)
            tables = [_with_failure(table, records.get(table.subject), outage) for table in tables]
        statuses[config.name] = OutputStatus(config.name, tables, config.mistakes)
    return [statuses[name] for name in project.settings.outputs]


def glance(project: Project, subjects: Collection[str] | None = None) -> list[OutputStatus]:
    """Return `output_statuses` for a page or a listing, which does not wait long for a load to leave the warehouse."""
    hasty = project.waiting_at_most(LONGEST_WAIT)
    with hasty.open_stores() as stores:
        return output_statuses(hasty, stores, subjects, or_unknown=True)


def _open(stores: Stores, names: Collection[str]) -> Iterator[Subject]:
    """Yield the subjects, for their states alone. Those do not depend on any config, so no mart's SQL is parsed."""
    with stores.warehouse.connected():
        for name in names:
            yield MartRows(name, stores, (), is_planned=False) if name.startswith(MARTS) else Versions(name, stores)


def _left_over(
    stores: Stores, config: OutputConfig, records: Mapping[str, TableRecord], subjects: Collection[str] | None
) -> Iterator[TableStatus]:
    """Yield the tables that the settings no longer name, and that have yet to be dropped or cleaned."""
    for name in overdue(stores.lake, config, config.subjects, None):
        if (record := records.get(name)) and (subjects is None or name in subjects):
            reason = "It has yet to be dropped." if record.is_obsolete else DESTROYED
            yield TableStatus(name, "behind", reason, None, record.written_at)


def _compared(stores: Stores, subject: Subject, record: TableRecord | None) -> TableStatus:
    name, written_at = subject.name, record.written_at if record else None
    if subject.state and not (record and record.state):
        return TableStatus(name, "behind", "It has not been written yet.")
    if subject.state and record and record.state and record.state != subject.state:
        since = subject.changed_at(record.state, record.periods)
        return TableStatus(name, "behind", "The warehouse has changed since it was written.", since, written_at)
    followed = record.destructions if record else {}
    if any(token != SourceLake(stores.lake, source).read_destruction() for source, token in followed.items()):
        return TableStatus(name, "behind", DESTROYED, None, written_at)
    if subject.state is None:
        return TableStatus(name, "empty", "The warehouse has nothing to copy.", None, written_at)
    return TableStatus(name, "up to date", written_at=written_at)


def _with_failure(table: TableStatus, record: TableRecord | None, outage: Outage | None) -> TableStatus:
    if not (reason := outage.reason if outage else record.failure if record else None):
        return table
    times = [table.behind_since, record.failing_since if record else None, outage.since if outage else None]
    since = min(filter(None, times), default=None)
    return replace(table, status="behind", reason=reason, behind_since=since, has_failed=True)
