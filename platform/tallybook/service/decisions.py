"""Signs a person's decision, and checks that it can be made now, on the source as the person saw it."""

import getpass
import hashlib
import os
from collections.abc import Sequence
from typing import Literal

from tallybook.config.source import Source
from tallybook.errors import UsageError
from tallybook.model.manifest import DECISIONS, Event, Signature
from tallybook.model.timeline import Delivery, Timeline
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog

Action = Literal["accept", "retract"]
MAX_NOTE_CHARACTERS = 2000


class StaleDecisionError(UsageError):
    """The delivery, the history or the config has changed since the person saw the decision's effect."""


def sign(note: str | None = None, by: str | None = None) -> Signature:
    """Return the signature for a decision. Without `by`, it has the login name of this process's user."""
    note = _storable(note or "").replace("\r\n", "\n").strip()
    if len(note) > MAX_NOTE_CHARACTERS:
        raise UsageError(f"The note has {len(note):,} characters. Shorten it to {MAX_NOTE_CHARACTERS:,}.")
    return Signature(by=_storable(by or login_name()), note=note or None)


def login_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user may have a number and no name
        return f"uid {os.getuid()}"


def _storable(text: str) -> str:
    """Replace what JSON or Postgres cannot store: NUL, and the bytes of an argument that is not UTF-8."""
    return text.encode(errors="replace").decode().replace("\0", "?")


def step_word(events: Sequence[Event], event: Event) -> str:
    """Return the word that readers know for one of a delivery's events."""
    if event.step == "accepted":
        place = events.index(event)
        before = next((other.step for other in reversed(events[:place]) if other.step in DECISIONS), None)
        is_admitted = any(other.step == "admitted" for other in events[place + 1 : place + 2])  # not so if doubted
        return "restored" if is_admitted and before in ("retracted", "admitted") else "accepted"
    return {"raw": "fetched", "staged": "read", "admitted": "cleared to load"}.get(event.step, event.step)


def state_of(configured: Source, timeline: Timeline, delivery: Delivery) -> str:
    """Return a digest of what the effect of a decision depends on: the delivery, the others and the config."""
    decided = sum(event.step in ("accepted", "retracted") for event in delivery.manifest.events)
    others = [other.sqn for other in timeline.admitted()], sorted(other.sqn for other in timeline.waiting())
    facts = delivery.manifest.checksum, timeline.status(delivery), decided, others, configured.fingerprint
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def is_in_force(action: Action, signature: Signature, timeline: Timeline, delivery: Delivery) -> bool:
    """Return whether this person has made this decision already, with this note, and nothing has undone it."""
    event = delivery.manifest.signed
    if not (event and (event.step, event.signature) == (f"{action}ed", signature)):
        return False
    if action == "retract":
        return timeline.status(delivery) == "retracted"
    return bool(delivery.manifest.admission) and not (timeline.replacement(delivery) or delivery.manifest.doubt)


def is_recorded(project: Project, name: str, sqn: int, action: Action, signature: Signature) -> bool:
    """Return whether the lake has a decision. An error may have stopped its request before or after it was written."""
    with project.ledger() as ledger:
        copies = {entry.delivery_sqn: entry for entry in ledger.entries(name)}
    timeline = DeliveryLog(project.store(), project.source(name), copies).timeline
    return sqn in timeline.by_sqn and is_in_force(action, signature, timeline, timeline.by_sqn[sqn])


def require_free(project: Project, name: str) -> None:
    """Raise LockTimeoutError if a decision about this source would have to wait for the source or the warehouse."""
    with (
        project.ledger() as ledger,
        ledger.lock(name),
        project.open_stores() as stores,
        stores.warehouse.connected(write=True),
    ):
        pass


def require_state(seen: str | None, configured: Source, timeline: Timeline, delivery: Delivery) -> None:
    """Raise unless the state is still the one that was seen. The caller holds the source's lock."""
    if seen is not None and seen != state_of(configured, timeline, delivery):
        raise StaleDecisionError(
            f"{configured.name} has changed since you saw this effect, so nothing was done. "
            f"{delivery.name} is {timeline.status(delivery)} now."
        )
