"""Says which tables of each output are behind, from the lake's records and the warehouse. It opens no output."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import Literal

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.outputs import MARTS, OutputConfig, read_outputs, table_name
from tallybook.errors import ConfigError
from tallybook.outputs.copier import is_guest
from tallybook.outputs.records import Outage, Records, TableRecord
from tallybook.outputs.subjects import MartRows, Subject, Versions
from tallybook.outputs.updating import overdue
from tallybook.project import Project, Stores

Status = Literal["up to date", "behind", "empty", "unknown"]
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


def output_statuses(project: Project, stores: Stores, subjects: Collection[str] | None = None) -> list[OutputStatus]:
    """Return how each output stands, with its tables of these sources and `marts.NAME`, or with None all."""
    outputs, mistakes = read_outputs(project)
    chosen = {config.name: [s for s in config.subjects if subjects is None or s in subjects] for config in outputs}
    statuses = {name: OutputStatus(name, mistakes=[error]) for name, error in mistakes.items()}
    if is_guest(project):
        why = "This project only reads its lake, and so keeps no record of its outputs."
        tables = {name: [TableStatus(subject, "unknown", why) for subject in names] for name, names in chosen.items()}
    else:
        # The warehouse is read first, so that a table which follows a load meanwhile is seldom taken for behind.
        opened = {subject.name: subject for subject in _open(stores, {s for names in chosen.values() for s in names})}
        tables = {
            config.name: [*_tables(stores, config, [opened[name] for name in chosen[config.name]], subjects)]
            for config in outputs
        }
    statuses |= {config.name: OutputStatus(config.name, tables[config.name], config.mistakes) for config in outputs}
    return [statuses[name] for name in project.settings.outputs]


def _open(stores: Stores, names: Collection[str]) -> Iterator[Subject]:
    """Yield the subjects, for their states alone. Those do not depend on any config, so no mart's SQL is parsed."""
    with stores.warehouse.connected():
        for name in names:
            yield MartRows(name, stores, (), is_planned=False) if name.startswith(MARTS) else Versions(name, stores)


def _tables(
    stores: Stores, config: OutputConfig, subjects: list[Subject], asked: Collection[str] | None
) -> Iterator[TableStatus]:
    """Yield the status of these subjects' tables, and of those that have left the settings with work still to do."""
    records = Records(stores.lake)
    by_subject, outage = {r.subject: r for r in records.all(config.address)}, records.outage(config.address)
    for subject in subjects:
        yield _with_failure(_compared(stores, subject, record := by_subject.get(subject.name)), record, outage)
    for name in overdue(stores.lake, config, config.subjects, asked):
        if record := by_subject.get(name):
            reason = "It has yet to be dropped." if record.is_obsolete else DESTROYED
            yield _with_failure(TableStatus(name, "behind", reason, None, record.written_at), record, outage)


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
