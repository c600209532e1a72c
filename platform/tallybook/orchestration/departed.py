"""Clears Dagster of the sources that have been renamed or removed."""

from collections.abc import Collection

import dagster as dg

from tallybook.orchestration.health import Health
from tallybook.orchestration.partitions import Reported, partitions_name
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.project import Project
from tallybook.project.orphans import orphans


def forget_departed(instance: dg.DagsterInstance, project: Project, unconfigured: Collection[str]) -> set[str]:
    """Delete the partitions and asset events of those sources that the lake no longer has, and return their names.

    A renamed source needs nothing more, since the sensor reports its deliveries from the ledger under the new name.
    """
    departed = set(unconfigured).difference(orphans(project)) if unconfigured else set()
    for source in departed:
        Health(instance, source).clear()
        instance.wipe_assets([asset_key(stage, source) for stage in STAGES])
        for key in instance.get_dynamic_partitions(partitions_name(source)):
            instance.delete_dynamic_partition(partitions_name(source), key)
        Reported(instance, source).clear()
    return departed
