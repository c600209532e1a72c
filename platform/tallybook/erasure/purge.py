"""Takes a delivery's bytes out of the lake. The steps in `steps.py` then take its rows out of the other stores."""

from collections.abc import Callable

from tallybook.erasure.scrub import note_destruction
from tallybook.model.manifest import Signature
from tallybook.model.timeline import Delivery
from tallybook.project.delivery_log import DeliveryLog


def purge_delivery(
    log: DeliveryLog, delivery: Delivery, detach: Callable[[Delivery], None], signature: Signature | None = None
) -> None:
    """Purge a delivery. Nothing needs its files once the decision is recorded, so any later run can delete them.

    `detach` makes sure that no other delivery's staged table is read from this one's files.
    """
    detach(delivery)
    note_destruction(log.lake)
    log.lake.raw.discard_unrecorded()
    if not delivery.manifest.is_purged:
        log.purge(delivery, signature)


def discard_destroyed_files(log: DeliveryLog) -> None:
    """Remove the files of purged deliveries, and the staged files that no manifest names.

    Any staged file that a crash left behind may hold purged or erased rows, whichever delivery it was made for.
    """
    log.lake.staged.discard_unnamed(log.timeline.manifests)
    if purged := [manifest.sqn for manifest in log.timeline.manifests if manifest.is_purged]:
        for folder in log.lake.folders_of(purged):
            log.lake.store.delete(folder)
