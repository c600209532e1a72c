"""Dagster follows a source that is renamed."""

import dagster as dg

from support.site import ids


def test_partitions_and_asset_events_move_to_the_new_name(dagster):
    site, instance = dagster.site, dagster.instance
    site.day(1, ids(1, 2))
    dagster.settle()
    keys = dagster.partitions()
    (site.root / "configs/t.yaml").rename(site.root / "t.yaml")
    dagster.tick()
    assert dagster.partitions() == keys != []  # a config that has gone deletes nothing
    (site.root / "t.yaml").rename(site.root / "configs/t.yaml")
    site.cli("rename", "t", "u")
    dagster.reload()
    dagster.settle()
    assert (dagster.partitions(), dagster.shown()) == ([], {})
    assert instance.get_materialized_partitions(dg.AssetKey(["history", "u"])) == set(keys)
