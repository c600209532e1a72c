"""Reads from the ledger's entries which deliveries wait behind a held one, so that a run of holds is one matter.

`service/whatif/releases.py` finds that out, and records it in the first delivery's manifest.
"""

import hashlib
import shlex
from collections.abc import Collection, Iterable
from dataclasses import replace

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.errors import plural
from tallybook.service.attention.concern import Concern

# The entries of a config that have no say in whether a stored file is held. An edit of any other outdates a count.
NOT_JUDGED_BY = {"name", "description", "enabled", "files", "origin_entries", "engine", "schedule", "poll", "retries"}
LEAVE_ALL_OUT = "To leave all out"
LONGEST_COMMAND = 200


def judged_state(configured: Source, entries: Collection[Entry]) -> str:
    """Return a digest of what judging a waiting delivery depends on: the config, and how all deliveries stand."""
    config = configured.fingerprint, configured.model_dump_json(exclude=NOT_JUDGED_BY, exclude_defaults=True)
    deliveries = sorted((e.delivery_sqn, e.checksum, e.status, e.reason, e.rows, e.erased) for e in entries)
    return hashlib.sha256(repr((config, deliveries)).encode()).hexdigest()[:32]


class HoldRuns:
    """A source's runs of holds. Each is a held delivery, and the later ones that load once it is accepted."""

    def __init__(self, source: Source | None = None, entries: Collection[Entry] = ()) -> None:
        """`entries` are all of the source's. `source` is None if its config cannot be read."""
        self.first_of: dict[int, Entry] = {}  # by the delivery_sqn of each later delivery
        self._later: dict[int, list[Entry]] = {}  # by the delivery_sqn of each first one
        self._entries = entries
        waiting = {entry.delivery_sqn: entry for entry in entries if entry.status in ("held", "pending")}
        releases = {sqn: r for sqn, e in waiting.items() if e.status == "held" and (r := e.read_manifest().release)}
        state = judged_state(source, entries) if source and releases else None
        # After an edit of the config, a run of holds loses its count. It stays one matter, or each file would alert.
        self._is_current = all(release.state == state for release in releases.values())
        for sqn, release in releases.items():
            if later := [waiting[other] for other in release.loads if other in waiting]:
                self._later[sqn] = later
        for sqn, later in self._later.items():
            self.first_of |= {e.delivery_sqn: waiting[sqn] for e in later if e.delivery_sqn not in self._later}

    def firsts(self, entries: Iterable[Entry]) -> list[Entry]:
        """Return the deliveries to decide about for the sake of these: the first of each one's run, or else itself."""
        return list(dict.fromkeys(self.first_of.get(entry.delivery_sqn, entry) for entry in entries))

    def has(self, entry: Entry) -> bool:
        """Whether a delivery is part of a run."""
        return entry.delivery_sqn in self.first_of or entry.delivery_sqn in self._later

    def reason(self, entry: Entry) -> str:
        """Return a delivery's reason, and what accepting it does for the later ones, if it heads a run."""
        if not (later := self._later.get(entry.delivery_sqn)):
            return entry.reason or ""
        if not self._is_current:
            return (
                f"{entry.reason} Later files wait behind it. The next run counts those that load once it is accepted."
            )
        return f"{entry.reason} Accepting it also loads {plural(len(later), 'later file')}."

    def as_one(self, concern: Concern, entry: Entry) -> Concern:
        """Return a delivery's concern, widened to the run that it heads. It keeps its key as the run grows."""
        if not (later := self._later.get(entry.delivery_sqn)):
            return concern
        remedies, run = list(concern.remedies), [entry, *later]
        command = ["tallybook", "retract", concern.subject, *(member.name for member in run)]
        is_plain = len(shlex.join(command)) <= LONGEST_COMMAND and all(map(self._is_named_plainly, run))
        are_held = all(member.status == "held" for member in later)  # nothing is known against a pending delta
        if self._is_current and are_held and is_plain:
            remedies.append((LEAVE_ALL_OUT, command))
        return replace(concern, reason=self.reason(entry), remedies=remedies, cause=None)

    def _is_named_plainly(self, entry: Entry) -> bool:
        """Whether a command takes the bare name for this delivery, and not for another version or for an option."""
        return not entry.name.startswith("-") and sum(other.name == entry.name for other in self._entries) == 1
