"""A delivery's manifest: what it is, what was found in it, and what was decided about it."""

from datetime import UTC, datetime
from typing import Literal

from pydantic import BaseModel, ConfigDict

Status = Literal["pending", "loaded", "held", "failed", "replaced", "retracted"]
LEFT_OUT: tuple[Status, ...] = ("replaced", "retracted")  # neither in the history nor waiting to be
Step = Literal["raw", "staged", "loaded", "held", "failed", "accepted", "retracted"]


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Problem(Record):
    """Why a delivery is not loaded."""

    status: Literal["held", "failed", "pending"]
    rule: str  # as_of, unreadable, columns, rejects, deletes, same_as_of, repeats, quality or waiting
    reason: str


class Cause(Record):
    """One reason for which rows were rejected, without their values."""

    column: str | None
    rule: str
    rows: int
    first_line: int

    def __str__(self) -> str:
        return f"{self.column or 'the row'} {self.rule} ({self.rows:,}, first on line {self.first_line})"


class Breach(Record):
    """The rejected rows that break one configured rule, whatever else they break."""

    rows: int
    first_line: int


class Staged(Record):
    """What staging found in the file under one config."""

    problem: Problem | None = None  # with one, there is no staged table
    rows: int = 0  # counted by the reader, from the raw file
    rejected: int = 0
    duplicates: int = 0
    kept: int = 0  # the rows of the staged table
    spared: int = 0  # keys that only rejected rows have, and which a snapshot therefore does not delete
    dialect: str | None = None  # files with the same one read equal text as equal rows
    base: int | None = None  # the delivery whose staged table this one is stored as a patch on
    checksums: dict[str, int] = {}  # the CRC-32 of each of its files, by CRC.PART or TASK/PART (format 1: PART)
    unreadable_key_line: int | None = None
    cut_short: bool = False
    ends_in_line_break: bool | None = None  # None in formats that have no lines
    suspicion: Problem | None = None  # a hold that the file earns by itself, and that `accept` overrules
    units: dict[str, str] = {}  # by column, the currency signs and % in its header; columns with none are left out
    skipped_lines: int = 0  # titles above the header, and a footer
    unknown_columns: list[str] = []
    absent_columns: list[str] = []
    causes: list[Cause] = []  # the most frequent
    breaches: dict[str, Breach] = {}  # by the name of the rule's check

    @property
    def is_in_pieces(self) -> bool:
        """Whether a cluster's tasks wrote it."""
        return any("/" in name for name in self.checksums)

    def counts(self) -> dict[str, int]:
        return {} if self.problem else {"rows": self.rows, "rejected": self.rejected, "duplicates": self.duplicates}


class Changes(Record):
    """What a loaded delivery did to the history."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0

    def rows_accounted_for(self, load: str) -> int:
        """A snapshot deletes by leaving a row out, so only a delta's deletes are rows of the file."""
        return self.inserted + self.updated + self.unchanged + (self.deleted if load == "delta" else 0)


class Event(Record):
    step: Step
    at: datetime
    seconds: float | None = None
    reason: str | None = None
    counts: dict[str, int] = {}


class Manifest(Record):
    sqn: int
    name: str
    size: int
    checksum: str  # SHA-256
    raw: str | None = None  # the key of its bytes, below the source's folder; format 1 recorded none
    place: str | None = None  # its whole path in a folder, on S3 or on SFTP; format 1 recorded none
    checked_at: datetime | None = None  # when the origin was last recorded to have these bytes
    origin_version: str  # the origin's token when these bytes were last seen there
    undated_as_of: datetime  # the delivery's moment if its name gives none; fixed on arrival
    completes: int | None = None  # the half-written version whose bytes these continue, and which it replaces
    staged: dict[str, Staged] = {}  # by the config's fingerprint
    # Of deliveries that compete for one place in time, the one with the highest turn holds it.
    # So this one write both admits a correction and replaces its forerunner.
    turn: int | None = None
    admitted_at: datetime | None = None
    retracted: bool = False
    problem: Problem | None = None
    changes: Changes | None = None  # a copy of what the warehouse has committed
    events: list[Event] = []

    @property
    def was_accepted(self) -> bool:
        return any(event.step == "accepted" for event in self.events)

    def note(self, step: Step, seconds: float | None = None, reason: str | None = None, **counts: int) -> None:
        rounded = None if seconds is None else round(seconds, 3)
        self.events.append(Event(step=step, at=datetime.now(UTC), seconds=rounded, reason=reason, counts=counts))
