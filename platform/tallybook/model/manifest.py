"""A delivery's manifest: what it is, what was found in it, and what was decided about it."""

from datetime import UTC, datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

Status = Literal["pending", "loaded", "held", "failed", "replaced", "retracted", "purged"]
LEFT_OUT: tuple[Status, ...] = ("replaced", "retracted", "purged")  # neither in the history nor waiting to be
Step = Literal["raw", "staged", "loaded", "accepted", "admitted", "pending", "held", "failed", "retracted", "purged"]
DECISIONS = {"admitted", "pending", "held", "failed", "retracted", "purged"}  # the newest of these is in force
REFUSED = "refused"  # the rule of a decision that takes back an admission which the warehouse never loaded
Setting = tuple[tuple[str, ...], Any]  # the path of an entry in a config, and a value for it


class Record(BaseModel):
    model_config = ConfigDict(defer_build=True)


class Problem(Record):
    """Why a delivery is not loaded."""

    status: Literal["held", "failed", "pending"]
    rule: str  # a short name for the cause, such as "deletes"
    reason: str
    counts: dict[str, int] = Field(default={}, exclude_if=lambda counts: not counts)  # the evidence, by name
    settings: list[Setting] = Field(default=[], exclude_if=lambda settings: not settings)  # those that `reason` advises

    @property
    def can_be_accepted(self) -> bool:
        """Whether `accept` can overrule it. A file that has failed, or whose header does not fit, cannot be loaded."""
        return self.status != "failed" and self.rule != "columns"


class Cause(Record):
    """One reason for which rows were rejected, without their values."""

    column: str | None
    rule: str
    rows: int  # those whose first fault it is, so that each rejected row counts under one cause
    further: int = Field(default=0, exclude_if=lambda rows: not rows)  # the rows that have it after another fault
    first_line: int

    @property
    def faults(self) -> int:
        return self.rows + self.further

    def __str__(self) -> str:
        return f"{self.column or 'the row'} {self.rule} ({self.faults:,}, first on line {self.first_line})"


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
    filtered: int = 0  # the rows that `where` leaves out of the staged table
    filtered_deletes: int = 0  # in a delta, the rows among `kept` that are deletes because `where` is not true
    erased: int = 0
    kept: int = 0  # the rows of the staged table
    closed: int = 0  # the rows of an import that are not live at its end, and so not among `kept`
    # What a change feed's events need from earlier deliveries: see `history/feeds.py`.
    partial_rows: int = 0  # the rows among `kept` that have unchanged cells
    changed_keys: int = 0  # those of them whose cells are an old key's
    last_key_change: datetime | None = None  # the latest time of those, if each has one
    key_updates: int = 0  # the updates that change a key, which the part `key_updates` has for an erasure's sake
    truncates: list[datetime | None] = []  # the time of each, if it has one
    full_load_until: datetime | None = None  # the latest time of the rows that the feed marks as its full load
    deletes: int = 0  # the rows among `kept` that are deletes; counted only beside a truncate
    # The keys that only rejected rows, titles or footers have, and which a snapshot therefore does not delete.
    protected_keys: int = 0
    dialect: str | None = None  # files with the same one read equal text as equal rows
    base: int | None = None  # the delivery whose staged table this one is stored as a patch on
    dropped: int | None = None  # how many of the base's rows the patch stores as dropped
    checksums: dict[str, int] = {}  # the CRC-32 of each of its files, by CRC.PART or TASK/PART
    unreadable_key_line: int | None = None
    as_of: datetime | None = None  # if the config reads it from a column
    # A digest of each combination of values in a snapshot's scope, if there are few. The values stay out of manifests.
    scope: list[str] | None = None
    erased_scopes: int = 0  # the further combinations that only erased rows had, which the part `erased_scope` has
    parts: dict[str, str] = {}  # for a delivery in parts, one name for each stem: see `adapters/formats/multipart.py`
    cut_short: bool = False
    ends_in_line_break: bool | None = None  # None in formats that have no lines
    suspicion: Problem | None = None  # a hold that the file earns by itself, and that `accept` overrules
    units: dict[str, str] = {}  # by column, the currency signs and % in its header; columns with none are left out
    skipped_lines: int = 0  # titles above the header, and a footer
    unknown_columns: list[str] = []
    absent_columns: list[str] = []
    further_faults: int = Field(default=0, exclude_if=lambda faults: not faults)  # beyond each rejected row's first
    causes: list[Cause] = []  # the most frequent first, and all unless there are very many
    # The rows that were rejected for any other cause, by column. Those that were rejected as a whole are under "".
    rarer_causes: dict[str, int] = Field(default={}, exclude_if=lambda rows: not rows)
    breaches: dict[str, Breach] = {}  # by the name of the rule's check

    @property
    def is_in_pieces(self) -> bool:
        """Whether the staged table was written by a cluster's tasks, in several files."""
        return any("/" in name for name in self.checksums)

    @property
    def builds_on_earlier(self) -> bool:
        """Whether its rows cannot be known, or its deletes listed, without the deliveries before it."""
        return bool(self.partial_rows or self.truncates)

    def listed_causes(self, most: int | None = None) -> list[str]:
        """Return the most frequent causes and a count of the rest, which add up to the rejected rows' faults."""
        causes = self.causes[:most]
        rest = self.rejected + self.further_faults - sum(cause.faults for cause in causes)
        return [*map(str, causes), *[f"other causes ({rest:,})"] * (rest > 0)]

    @property
    def main_causes(self) -> str:
        """The causes in short, for a sentence."""
        return "; ".join(self.listed_causes(5))

    def counts(self) -> dict[str, int]:
        names = ("rows", "rejected", "duplicates", "filtered", "erased")
        return {} if self.problem else {name: getattr(self, name) for name in names}


class Changes(Record):
    """What a loaded delivery did to the history."""

    inserted: int = 0
    updated: int = 0
    deleted: int = 0
    unchanged: int = 0
    filtered: int = 0  # those of staging, and a delta's `filtered_deletes` that found no live key


class Signature(Record):
    """Who made a decision, and why. The note is a user's own text, so it stays out of logs and alerts."""

    by: str
    note: str | None = None


class Event(Record):
    step: Step
    at: datetime
    seconds: float | None = None
    reason: str | None = None
    counts: dict[str, int] = {}
    rule: str | None = None  # the Problem's, if the delivery is pending, held or failed; or else REFUSED
    settings: list[Setting] = Field(default=[], exclude_if=lambda settings: not settings)  # the Problem's
    # Admissions are numbered throughout a source. Of deliveries that compete for one place in time, the one that was
    # admitted last has it. So this one event both admits a correction and replaces its forerunner.
    admission: int | None = None
    replaces: list[int] = []  # the snapshots of the same as_of whose scope an admitted one overlaps
    beside: list[int] = []  # the snapshots of its as_of that were loaded along with a retracted one
    signature: Signature | None = None  # set if a person has accepted, retracted or purged the delivery


class Imported(Record):
    """How to read a delivery that is the export of another tool's SCD2 table."""

    from_header: str
    to_header: str
    timezone: str  # of the times that have no offset
    at: datetime  # when it was imported; a version that ends later, as on 9999-12-31, is live

    def made_at(self, at: datetime) -> "Imported":
        return self.model_copy(update={"at": at})


class Redaction(Record):
    """How a raw file that was rewritten without erased rows differs from the file that arrived."""

    checksum: str  # the SHA-256 of the stored bytes
    rows: dict[int, int]  # the rows taken out, by the number of the newest erasure at the time
    withheld: int = 0  # the erased rows that the config still reads from the stored file, and that staging leaves out
    is_staged: bool  # false while staged tables or an earlier raw file may still hold those rows
    # The keys of Parquet files with the scope that the snapshot had before it lost rows: see `kept_coverage.py`.
    scopes: list[str] = []
    withheld_scope: str | None = None
    scope: str | None = None  # format 2 kept the values themselves, and the next run replaces them
    as_of: datetime | None = None  # the date that its rows gave, if none of them is left

    @property
    def scope_keys(self) -> list[str]:
        return [*self.scopes, *filter(None, [self.withheld_scope])]


class Doubtful(Record):
    """Lines of a raw file that have an erased key's text, and are not surely that key's rows."""

    part: str | None = None  # the sheet, layer or zip member that has them, if the file has such parts
    lines: list[int]  # the first few
    count: int  # how many there are
    is_removable: bool = True  # whether the file can be written without only those lines


class Inherited(Record):
    """Which delivery of the base environment this one is, and how much of that has been taken over."""

    sqn: int
    raw: str  # the key of its bytes in the base's lake, which changes when rows are erased there
    events: int = 0  # how many of its events have been followed


class Release(Record):
    """What a dry run has found that accepting a held delivery would load."""

    state: str  # a digest of the config and the deliveries that it was worked out for
    loads: list[int]  # the other deliveries, in order of time


class Manifest(Record):
    """Events are only ever added. What has been decided about the delivery follows from them."""

    sqn: int
    name: str
    size: int
    checksum: str  # SHA-256
    raw: str = ""  # the key of its bytes, below the source's folder; empty if they were never stored
    place: str | None = None  # its whole path in a folder, in a bucket or on a server, if that is known
    checked_at: datetime | None = None  # when the origin was last recorded to have these bytes
    origin_version: str  # the origin's token when these bytes were last seen there
    undated_as_of: datetime  # the delivery's moment if its name gives none; fixed on arrival
    # If the origin keeps many versions of the name: those that are this delivery, each with its time.
    kept_versions: dict[str, datetime] = Field(default={}, exclude_if=lambda versions: not versions)
    # The delivery that this one replaces, whatever its date: it was half-written, or has these bytes and is dated late.
    completes: int | None = None
    imported: Imported | None = None  # with it, `undated_as_of` is the time of the table's last change
    inherited: Inherited | None = None
    redaction: Redaction | None = None  # `size` and `checksum` stay those of the file that arrived
    searched_for: str | None = None  # the config and the erasures under which the raw file was last searched
    unsearchable: str | None = None  # why that search failed, so that the file may hold erased rows
    must_search_again: bool = False  # true if a hook made it fail. Staging then looks for erased rows by itself
    doubtful_lines: list[Doubtful] = []  # what that search has left for a person to decide
    staged: dict[str, Staged] = {}  # by the config's fingerprint
    changes: Changes | None = None  # a copy of what the warehouse has committed
    unknown_cells: int = 0  # of the unchanged cells that were last worked out, those that no earlier row had
    doubt: str | None = None  # why a loaded snapshot would be held, now that late files are loaded before it
    release: Release | None = Field(default=None, exclude_if=lambda release: not release)  # if it heads a run of holds
    # The config's rules with `warn: true` that it broke when it was loaded, each with its counts.
    warned_rules: dict[str, dict[str, int]] = Field(default={}, exclude_if=lambda rules: not rules)
    events: list[Event] = []

    @property
    def stored_checksum(self) -> str:
        return self.redaction.checksum if self.redaction else self.checksum

    @property
    def found_at(self) -> datetime:
        return self.events[0].at

    @property
    def decision(self) -> Event | None:
        """The decision in force, or None if the delivery has not been judged yet."""
        for event in reversed(self.events):
            if event.step in DECISIONS:
                return event
        return None

    @property
    def admission(self) -> Event | None:
        """The decision in force, if it admits the delivery to the history."""
        return decision if (decision := self.decision) and decision.step == "admitted" else None

    @property
    def is_retracted(self) -> bool:
        """Whether someone has taken the delivery out, by retracting or by purging it."""
        return (decision := self.decision) is not None and decision.step in ("retracted", "purged")

    @property
    def awaits_load(self) -> bool:
        """Whether the delivery is admitted, and no warehouse is known to have loaded it since."""
        steps = (event.step for event in reversed(self.events) if event.step in DECISIONS or event.step == "loaded")
        return next(steps, None) == "admitted"

    @property
    def is_purged(self) -> bool:
        """Whether the delivery's bytes are gone for good. No decision can follow that one."""
        return (decision := self.decision) is not None and decision.step == "purged"

    @property
    def problem(self) -> Problem | None:
        decision = self.decision
        if decision is None or decision.step not in ("pending", "held", "failed"):
            return None
        return Problem(
            status=decision.step,
            rule=decision.rule or "",
            reason=decision.reason or "",
            counts=decision.counts,
            settings=decision.settings,
        )

    @property
    def is_stuck(self) -> bool:
        """Whether the delivery is held or has failed."""
        return (decision := self.decision) is not None and decision.step in ("held", "failed")

    @property
    def signed(self) -> Event | None:
        """The newest event that a person has decided."""
        return next((event for event in reversed(self.events) if event.signature), None)

    @property
    def has_staged_table(self) -> bool:
        return any(not staged.problem for staged in self.staged.values())

    def is_newer_than(self, other: "Manifest") -> bool:
        """Compare two deliveries of one name. Kept versions go by their own times, and others by their arrival."""
        if self.kept_versions and other.kept_versions:
            return (max(self.kept_versions.values()), self.sqn) > (max(other.kept_versions.values()), other.sqn)
        return self.sqn > other.sqn

    def forget_search(self) -> None:
        """Forget what the last search for erased rows has found, as when the raw file is another one."""
        self.searched_for = self.unsearchable = None
        self.must_search_again, self.doubtful_lines = False, []

    def has_been(self, step: Step) -> bool:
        return any(event.step == step for event in self.events)

    def add_event(self, step: Step, seconds: float | None = None, at: datetime | None = None, **details: Any) -> None:
        rounded = None if seconds is None else round(seconds, 3)
        self.events.append(Event(step=step, at=at or datetime.now(UTC), seconds=rounded, **details))
