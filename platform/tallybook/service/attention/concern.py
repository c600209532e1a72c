"""One thing that needs a person, and how a source or a mart stands."""

import shlex
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Literal

from tallybook.adapters.ledger.advice import by_cause
from tallybook.model.vendor_calendar import VendorCalendar

Tone = Literal["failed", "held", "idle", "ok"]
Remedy = tuple[str, list[str]]  # a purpose, and the command line that serves it
# Every state that a concern can have, the worst first.
TONES: dict[str, Tone] = {
    **dict.fromkeys(("unavailable", "config error", "stopped", "failed", "chart error"), "failed"),
    **dict.fromkeys(
        ("held", "doubted", "unerased", "no config", "gap", "overdue", "no files", "out of date", "behind", "rejects"),
        "held",
    ),
    "warning": "held",
    **dict.fromkeys(("busy", "unknown columns", "changed", "pending", "waiting", "not built", "empty"), "idle"),
}
MOST_MARKS = 30
ONCE_THERE = "To load it once it is there"


@dataclass(frozen=True)
class Concern:
    """Something that needs a person. It has counts, lines and names, but no cell value."""

    state: str
    subject: str  # a source, marts.NAME, outputs.NAME or a store; or "" for the whole project
    title: str
    reason: str = ""
    remedies: Sequence[Remedy] = ()
    # A fuller reason, which may name hosts, logins and paths. Only the report, which is passed around, leaves it out.
    private: str = ""
    sqn: int | None = None  # the delivery to look at
    delivery: str | None = None  # that delivery's name, if a person has to decide about it
    day: date | None = None  # the mart's day to look at
    cause: str | None = None  # concerns with the same cause are told as one
    may_need_edit: bool = False  # whether `edits.py` may know lines of the config that resolve it

    # A concern with a key is sent as an alert, once for each key. The lake remembers the keys that were sent, so a
    # change in how one is spelt would repeat its alerts.
    key: str = ""
    delay: float = 0  # the seconds for which it must have lasted before its alert is sent
    calendar: VendorCalendar | None = None  # in place of a delay, it must have lasted until a delivery is overdue
    is_fault: bool = False  # a fault can end and come back, and then alerts again; a fact about a delivery cannot

    # These two tell the inbox when to look again, although no delivery has changed.
    begins: datetime | None = None  # before this time it is only foreseen, and nobody is told
    ends: datetime | None = None

    @property
    def has_begun(self) -> bool:
        return not self.begins or self.begins.timestamp() <= time.time()

    def delay_from(self, noted: float) -> float:
        """Return the seconds for which it must have lasted, if it was first noted at this time."""
        if not self.calendar:
            return self.delay
        return self.calendar.overdue_at(datetime.fromtimestamp(noted, UTC)).timestamp() - noted

    def is_due(self, noted: float) -> bool:
        return self.has_begun and time.time() - noted >= self.delay_from(noted)

    @property
    def tone(self) -> Tone:
        return TONES[self.state]

    @property
    def rank(self) -> int:
        return list(TONES).index(self.state)

    @property
    def commands(self) -> list[tuple[str, str]]:
        return [(purpose, shlex.join(command)) for purpose, command in self.remedies]


# All present concerns of each topic that was looked at. An empty list says that the topic's concerns have ended.
Findings = dict[str, list[Concern]]


def to_run(source: str, purpose: str = "To load") -> list[Remedy]:
    return [(purpose, ["tallybook", "run", source])]


def grouped(concerns: Iterable[Concern]) -> list[list[Concern]]:
    """Return the concerns in groups that have one cause, and are each told as one."""
    return by_cause(concerns, lambda concern: concern.cause or id(concern))


@dataclass(frozen=True)
class Standing:
    """A source or a mart, with its concerns."""

    name: str
    concerns: list[Concern]
    description: str | None = None
    is_enabled: bool = True
    count: int = 0  # of a source's deliveries, or of a mart's built days
    latest: date | datetime | None = None  # the newest as_of that is loaded, or the newest day that is built
    marks: Sequence[str] = ()  # the statuses of the latest deliveries or days

    @property
    def health(self) -> tuple[Tone, str]:
        if worst := min(self.concerns, key=lambda concern: concern.rank, default=None):
            return worst.tone, worst.state
        return ("ok", "healthy") if self.is_enabled else ("idle", "disabled")
