"""Takes a delivery's bytes out of the lake. The clean-up in `scrub.py` then takes its rows out of the warehouse."""

from tallybook.erasure.scrub import note_destruction
from tallybook.load.stage import Stager
from tallybook.model.manifest import Staged
from tallybook.model.timeline import Delivery
from tallybook.project.delivery_log import DeliveryLog


def purge_delivery(log: DeliveryLog, stager: Stager, delivery: Delivery) -> None:
    """Purge a delivery. Nothing needs its files once the decision is recorded, so any later run can delete them."""

    def loses_its_base(config: str, staged: Staged) -> bool:
        base = log.timeline.by_sqn.get(staged.base or 0)
        return base is not None and (base is delivery or config not in base.manifest.staged)

    stager.restage_patches_on(delivery)
    for manifest in log.timeline.manifests:  # a config that is only being tried may have patches on it too
        kept = {config: staged for config, staged in manifest.staged.items() if not loses_its_base(config, staged)}
        if kept != manifest.staged:
            manifest.staged = kept
            log.save(manifest)
    note_destruction(log.lake)
    log.lake.discard_unrecorded_raw()
    if not delivery.manifest.is_purged:
        log.purge(delivery)


def discard_destroyed_files(log: DeliveryLog) -> None:
    """Remove the files of purged deliveries, and the staged files that no manifest names.

    A patch holds rows of the delivery before it. So one that a crash left behind may hold purged or erased rows, even
    though its own delivery never had them.
    """
    log.lake.discard_unnamed_staged(log.timeline.manifests)
    if purged := [manifest.sqn for manifest in log.timeline.manifests if manifest.is_purged]:
        for folder in log.lake.folders_of(purged):
            log.lake.store.delete(folder)
