"""Signs a person's decision, and checks that it was made on the source as it is now."""

import getpass
import hashlib
import os

from tallybook.config.source import Source
from tallybook.errors import UsageError
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery, Timeline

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


def state_of(configured: Source, timeline: Timeline, delivery: Delivery) -> str:
    """Return a digest of what the effect of a decision depends on: the delivery, the others and the config."""
    decided = sum(event.step in ("accepted", "retracted") for event in delivery.manifest.events)
    others = [other.sqn for other in timeline.admitted()], sorted(other.sqn for other in timeline.waiting())
    facts = delivery.manifest.checksum, timeline.status(delivery), decided, others, configured.fingerprint
    return hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def require_state(seen: str | None, configured: Source, timeline: Timeline, delivery: Delivery) -> None:
    """Raise unless the state is still the one that was seen. The caller holds the source's lock."""
    if seen is not None and seen != state_of(configured, timeline, delivery):
        raise StaleDecisionError(
            f"{configured.name} has changed since you saw this effect, so nothing was done. "
            f"{delivery.name} is {timeline.status(delivery)} now."
        )
