"""The colours, banners, links and order of a source's partitions, from what Dagster's UI derives them."""

import os
import re
from urllib.parse import parse_qs, urlsplit

import dagster as dg
import pytest

from support.dagster import STAGES
from support.site import ids
from tallybook.orchestration.discovery import discover
from tallybook.project import Project

ASSETS = [dg.AssetKey([stage, "t"]) for stage in STAGES]


def key(day, suffix=""):
    return f"2024-01-{day:02} t_2024-01-{day:02}.csv{suffix}"


def blemishes(dagster):
    """The partitions that are not green on some asset, or that have the banner of a failed run."""
    instance, keys, found = dagster.instance, dagster.partitions(), set()
    for asset in ASSETS:
        statuses = instance.get_status_by_partition(asset, keys, dg.DynamicPartitionsDefinition(name="tallybook_t"))
        for partition in keys:
            if not (statuses and statuses[partition] and statuses[partition].value == "MATERIALIZED"):
                found.add(partition)
            elif plan := instance.get_latest_planned_materialization_info(asset, partition):
                [latest] = instance.fetch_materializations(dg.AssetRecordsFilter(asset, [partition]), 1).records
                if plan.run_id != latest.run_id and not instance.get_run_by_id(plan.run_id).is_success:
                    found.add(partition)
    return found


def opens_on(dagster, check):
    """The result that a check's page shows."""
    return dagster.instance.get_latest_asset_check_evaluation_record(dg.AssetCheckKey(ASSETS[-1], check)).evaluation


def linked_partition(url):
    assert urlsplit(url).path == "/assets/history/t"
    return parse_qs(urlsplit(url).query)["partition"][0]


def discovered(dagster):
    assert discover(dagster.instance, Project(dagster.site.root), ["t"]) == []
    return dagster.partitions()


def materialize(dagster, partition):
    assert dagster.launch(dg.RunRequest(asset_selection=ASSETS, partition_key=partition)).success


@pytest.mark.parametrize(
    "remedy", ["tallybook_accept", "config", pytest.param("tallybook_retract", marks=pytest.mark.extended)]
)
def test_a_resolved_hold_leaves_no_red_on_it_or_on_those_of_its_run(embedded, dagster, remedy):
    embedded.day(1, ids(1, 20))
    held = embedded.day(2, ids(1, 2))
    embedded.day(3, ids(1, 21))
    dagster.settle()
    assert blemishes(dagster) == {key(2)}
    assert linked_partition(opens_on(dagster, "deletes_within_limit").metadata["partition"].url) == key(2)
    if remedy == "config":
        embedded.config(limits={"deletes": 100})
    else:
        assert dagster.job(remedy, source="t", file=held).success
    dagster.settle()
    assert blemishes(dagster) == set()
    assert opens_on(dagster, "not_held").passed and opens_on(dagster, "nothing_held").passed


def test_after_a_good_file_the_red_checks_lead_to_the_held_one(embedded, dagster):
    embedded.settings(console_url="http://127.0.0.1:1")
    embedded.day(1, ids(1, 20))
    embedded.day(2, ids(1, 2))
    dagster.settle()
    embedded.day(3, ids(1, 21))
    assert [result.success for result in dagster.settle()] == [True]
    partition, console = re.findall(r"\]\(<(.+?)>\)", opens_on(dagster, "nothing_held").description)
    assert (linked_partition(partition), console) == (key(2), "http://127.0.0.1:1/sources/t/deliveries/2")
    check = opens_on(dagster, "deletes_within_limit")
    assert (check.partition, check.passed) == (key(2), False)


def test_with_the_sensor_off_partitions_keep_their_order_and_only_other_bytes_add_one(embedded, dagster):
    for day in 1, 3, 4:
        embedded.day(day, ids(1, 5))
    discovered(dagster)
    materialize(dagster, key(3))
    os.utime(embedded.root / "inbox/t_2024-01-03.csv")
    assert discovered(dagster) == [key(1), key(3), key(4)]
    embedded.day(2, ids(1, 5))
    embedded.day(3, ids(2, 6))
    assert discovered(dagster) == discovered(dagster) == [key(1), key(2), key(3), key(3, " (v2)"), key(4)]


@pytest.mark.parametrize("is_run_first", [False, True])
def test_a_wiped_asset_comes_back_and_nothing_is_loaded(embedded, dagster, is_run_first):
    for day in 1, 2:
        embedded.day(day, ids(1, day))
    dagster.settle()
    before = {name: embedded.stores.read_lake(name) for name in embedded.stores.lake_keys()}
    dagster.instance.wipe_assets(ASSETS[-1:])
    if is_run_first:
        materialize(dagster, key(2))
    assert key(1) in blemishes(dagster)
    dagster.settle()
    assert blemishes(dagster) == set()
    assert {name: embedded.stores.read_lake(name) for name in embedded.stores.lake_keys()} == before
