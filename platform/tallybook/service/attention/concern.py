"""One thing that needs a person, and how a source or a mart stands."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date, datetime
from typing import Literal, Self

from tallybook.errors import ConfigError
from tallybook.service.alerts.faults import Fault

Tone = Literal["failed", "held", "idle", "ok"]
# Every state that a concern can have, the worst first.
TONES: dict[str, Tone] = {
    **dict.fromkeys(("unavailable", "config error", "stopped", "failed", "chart error"), "failed"),
    **dict.fromkeys(
        ("held", "doubted", "unerased", "no config", "gap", "overdue", "no files", "out of date", "rejects"), "held"
    ),
    **dict.fromkeys(("busy", "unknown columns", "changed", "pending", "waiting", "not built", "empty"), "idle"),
}


@dataclass(frozen=True)
class Concern:
    state: str
    subject: str  # a source, marts.NAME, or a store
    title: str
    reason: str = ""
    remedies: Sequence[tuple[str, list[str]]] = ()  # pairs of a purpose and a command line
    sqn: int | None = None  # the delivery to look at
    day: date | None = None  # the mart's day to look at
    # An error's own words. They may name hosts, logins and paths, so the console shows them and the report does not.
    private: str = ""

    @classmethod
    def of_mistake(cls, subject: str, error: ConfigError) -> Self:
        place = str(error).partition(": ")[0]
        reason = f"See {place}." if place.startswith(("configs/", "source_defs/")) else ""
        remedy = "To see the mistake", ["tallybook", "check", subject]
        return cls("config error", subject, "A config has a mistake", reason, [remedy], private=str(error))

    @classmethod
    def of_fault(cls, fault: Fault) -> Self:
        reason = f"It has been failing since {fault.since:%Y-%m-%d %H:%M} UTC."
        remedy = "To try again", ["tallybook", "run", fault.subject]
        return cls("stopped", fault.subject, "The last try failed", reason, [remedy], private=fault.reason)

    @property
    def tone(self) -> Tone:
        return TONES[self.state]

    @property
    def rank(self) -> int:
        return list(TONES).index(self.state)

    @property
    def commands(self) -> list[tuple[str, str]]:
        return [(purpose, shlex.join(command)) for purpose, command in self.remedies]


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


MOST_MARKS = 30
