"""Finds loaded snapshots that would have been held for their deletes, had the files arrived in order.

A cut-off snapshot that arrives first has nothing to delete, and so loads. Once earlier files arrive, it deletes many
keys. Taking it out then could turn the table back by years, so it stays loaded, and is reported as "doubted" until a
person decides or further files fill the gap.
"""

from collections.abc import Iterator

from tallybook.config.source import Source
from tallybook.history.holds.rows import judge_deletes
from tallybook.model.timeline import Delivery, Timeline

LATE_FILES = "Files of earlier dates were loaded after it, and by those it would have been held."


def doubts(source: Source, timeline: Timeline) -> dict[Delivery, str]:
    """Return the reason for each doubted snapshot. This needs only the counts in the manifests, and reads no rows."""
    live_before = dict(live_before_snapshots(source, timeline))
    found, last_admission = {}, 0
    for delivery in timeline.admitted() if live_before else ():
        manifest = delivery.manifest
        admission = (manifest.admission and manifest.admission.admission) or 0
        is_due = delivery in live_before and admission < last_admission and not manifest.has_been("accepted")
        staged, changes = delivery.staged, manifest.changes
        if (
            is_due
            and staged
            and changes
            and (hold := judge_deletes(source, staged, changes.deleted, live_before[delivery]))
        ):
            found[delivery] = f"{LATE_FILES} {hold.reason}"
        last_admission = max(last_admission, admission)
    return found


def live_before_snapshots(source: Source, timeline: Timeline) -> Iterator[tuple[Delivery, int]]:
    """Yield each loaded snapshot, with the number of keys in its scope that were live before it."""
    live = 0
    for delivery in timeline.admitted():
        if not (delivery.staged and (changes := delivery.manifest.changes)):
            continue
        if delivery.kind.is_snapshot and not delivery.is_import:
            # Each live key of a scope is deleted, updated, repeated or protected by the snapshot.
            in_scope = changes.deleted + changes.updated + changes.unchanged + delivery.staged.protected_keys
            yield delivery, in_scope if source.scope else live
        live += changes.inserted - changes.deleted
