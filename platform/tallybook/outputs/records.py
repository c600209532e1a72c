"""The lake's record of each table that has been written to an output.

A table's own position decides what is written to it. These records serve whatever must not depend on reaching the
output: `status`, sensors, and an erasure that has to know of tables which the settings no longer name.
"""

import hashlib
from contextlib import suppress
from datetime import UTC, datetime

from pydantic import Field, ValidationError

from tallybook.adapters.lake.layout import OUTPUTS_FOLDER, check_format
from tallybook.adapters.lake.store import Store
from tallybook.config.outputs import table_name
from tallybook.model.manifest import Record

TABLES, OUTAGES = f"{OUTPUTS_FOLDER}/tables", f"{OUTPUTS_FOLDER}/outages"


class TableRecord(Record):
    output: str  # the name that the output had at the last write
    address: str
    subject: str  # a source's name, or marts.NAME
    state: str | None = None  # of the warehouse, as the table was last seen to show it
    written_at: datetime | None = None
    rows_sent: int = 0  # by that write
    # The sources whose rows the table may hold, each with its latest destruction of which no trace is left there.
    # The record is written before the table, so this is empty only if the table has never been begun.
    destructions: dict[str, str | None] = Field(default_factory=dict)
    periods: dict[str, str] = Field(default_factory=dict)  # a mart's `Subject.periods` in that state
    is_obsolete: bool = False  # the source has been renamed or removed, so the table is to be dropped
    failure: str | None = None  # why the last try failed, unless the whole output did
    failing_since: datetime | None = None

    @property
    def table(self) -> str:
        return table_name(self.subject)


class Outage(Record):
    """Why a whole output could not be used at its last try."""

    reason: str
    since: datetime


class Records:
    def __init__(self, lake: Store) -> None:
        self._lake = lake

    def all(self, address: str | None = None) -> list[TableRecord]:
        """Return the records of the output at one address, or of all that there have ever been."""
        keys = sorted(self._lake.versions(_folder(address) if address else TABLES))
        return [record for key in keys if (record := self._read(key))]

    def versions(self, address: str) -> dict[str, str]:
        """Return, by subject, a token that changes with each record of one output. It reads none of them."""
        listed = self._lake.versions(_folder(address))
        return {key.rpartition("/")[2].removesuffix(".json"): version for key, version in listed.items()}

    def subjects(self, address: str) -> list[str]:
        """Return the subjects that have a record, without reading any."""
        return sorted(self.versions(address))

    def read(self, address: str, subject: str) -> TableRecord | None:
        return self._read(_key(address, subject))

    def write(self, record: TableRecord) -> None:
        """Store a record. The lake's scratch folder has to be open."""
        self._lake.write({_key(record.address, record.subject): record.model_dump_json().encode()})

    def remove(self, record: TableRecord) -> None:
        self._lake.remove(_key(record.address, record.subject))

    def outage(self, address: str) -> Outage | None:
        with suppress(ValidationError):
            return Outage.model_validate_json(self._lake.read(_outage_key(address)) or b"")
        return None

    def note_outage(self, address: str, reason: str | None) -> None:
        """Store why an output could not be used or, with None, that it could. The scratch folder has to be closed."""
        earlier = self.outage(address)
        if reason is None and earlier:
            self._lake.remove(_outage_key(address))
        elif reason is not None and not (earlier and earlier.reason == reason) and check_format(self._lake):
            outage = Outage(reason=reason, since=earlier.since if earlier else datetime.now(UTC))
            with self._lake.scratch(None):
                self._lake.write({_outage_key(address): outage.model_dump_json().encode()})

    def _read(self, key: str) -> TableRecord | None:
        with suppress(ValidationError):  # the next run writes it again
            return TableRecord.model_validate_json(self._lake.read(key) or b"")
        return None


def _digest(address: str) -> str:
    return hashlib.sha256(address.encode(errors="replace")).hexdigest()[:16]


def _outage_key(address: str) -> str:
    return f"{OUTAGES}/{_digest(address)}.json"


def _folder(address: str) -> str:
    return f"{TABLES}/{_digest(address)}"


def _key(address: str, subject: str) -> str:
    return f"{_folder(address)}/{subject}.json"
