"""Files and commands in, partitions out."""

import time
from datetime import UTC, datetime, timedelta

import dagster as dg

from support.dagster import Orchestrator, delivery_checks, failed_checks
from support.site import ids
from tallybook.load.asset_checks import checks_of
from tallybook.project import Project


def check_count(site):
    return len(list(checks_of(Project(site.root).source("t"))))


def key(day, suffix=""):
    return f"2024-01-{day:02} t_2024-01-{day:02}.csv{suffix}"


def test_a_file_is_loaded_once_two_listings_agree_on_it(embedded, dagster):
    embedded.day(1, ids(1, 2))
    embedded.day(2, ids(1, 2))
    assert dagster.tick() == []
    embedded.day(2, ids(1, 3))
    [request] = dagster.tick()
    assert dagster.launch(request).success
    assert dagster.shown("inserted") == {key(1): (2,)}
    dagster.settle()
    assert dagster.shown("inserted") == {key(1): (2,), key(2): (1,)}


def test_many_files_are_loaded_in_batches_with_checks_each(embedded, dagster, monkeypatch):
    for module in "sensor", "partitions", "assets":
        monkeypatch.setattr(f"tallybook.orchestration.{module}.BATCH", 3)
    for day in range(1, 6):
        embedded.day(day, ids(1, day))
    checks = [delivery_checks(result) for result in dagster.settle()]
    assert [len(batch) for batch in checks] == [3 * check_count(embedded), 2 * check_count(embedded)]
    assert all(check.passed and check.target_materialization_data for batch in checks for check in batch)
    assert dagster.shown("unchanged") == {key(day): (day - 1,) for day in range(1, 6)}


def test_late_corrected_and_retracted_files_change_other_partitions(embedded, dagster):
    embedded.day(1, ids(1, 1))
    embedded.day(3, ids(1, 5))
    dagster.settle()
    late = embedded.day(2, ids(1, 2))
    assert len(dagster.settle()) == 1
    assert dagster.shown("inserted") == {key(1): (1,), key(2): (1,), key(3): (3,)}
    embedded.day(2, ids(1, 4))
    assert len(dagster.settle()) == 1
    assert dagster.shown("status", "inserted") == {
        key(1): ("loaded", 1),
        key(2): ("replaced", None),
        key(2, " (v2)"): ("loaded", 3),
        key(3): ("loaded", 1),
    }
    embedded.cli("retract", "t", late)
    dagster.settle()
    assert dagster.shown("inserted") == {key(1): (1,), key(2): (1,), key(2, " (v2)"): (None,), key(3): (3,)}


def test_touched_and_vanished_files_leave_no_partition(embedded, dagster):
    embedded.put("t.csv", ids(1, 2), modified="2024-01-01T09:30:00Z")
    dagster.settle()
    embedded.put("t.csv", ids(1, 2))
    gone = embedded.day(2, ids(1, 3))
    [request] = dagster.tick() or dagster.tick()
    (embedded.root / "inbox" / gone).unlink()
    assert dagster.launch(request).success
    assert dagster.settle() == []
    assert dagster.partitions() == ["2024-01-01T09:30:00 t.csv"]


def test_a_hold_fails_once_says_what_to_run_and_hides_no_other_partition(embedded, dagster):
    embedded.day(1, ids(1, 20))
    held = embedded.day(2, ids(1, 2))
    embedded.day(3, ids(1, 21))
    [result] = dagster.settle()
    assert not result.success
    check = failed_checks(result)[key(2), "not_held"]
    assert check.blocking and "delete 18 of 20" in check.description
    assert f"tallybook accept t {held}" in check.description
    assert list(dagster.shown()) == [key(1), key(3)]
    dagster.cursor = None  # so that it is not the wait between retries that keeps the sensor quiet
    assert dagster.settle() == []
    embedded.cli("accept", "t", held)
    [result] = dagster.settle()
    assert result.success and dagster.shown("inserted")[key(3)] == (19,)


def test_what_the_command_line_loaded_shows_also_in_a_new_dagster(embedded, dagster):
    embedded.day(1, ids(1, 2))
    embedded.run()
    (embedded.root / "inbox/t_2024-01-01.csv").unlink()
    with dg.DagsterInstance.ephemeral() as instance:
        for each in dagster, Orchestrator(embedded, instance):
            [result] = each.settle()
            assert len(delivery_checks(result)) == check_count(embedded)
            assert each.shown("inserted") == {key(1): (2,)}


def test_a_failed_run_is_tried_again_after_a_wait(embedded, dagster, monkeypatch):
    embedded.day(1, ids(1, 2))
    (warehouse := embedded.root / "data/warehouse.duckdb").parent.mkdir(exist_ok=True)
    warehouse.write_text("damaged")
    assert not any(result.success for result in dagster.settle())
    warehouse.unlink()
    assert dagster.settle() == []
    now = time.time
    monkeypatch.setattr(time, "time", lambda: now() + 60)
    assert [result.success for result in dagster.settle()] == [True]
    assert embedded.show() == [(1, "v1"), (2, "v2")]


def test_a_changed_config_is_put_into_force_and_keys_follow(embedded, dagster):
    embedded.put("t_2024-01-01.csv", "id,v,w\n1,a,b\n", modified="2024-02-02T00:00:00Z")
    dagster.settle()
    embedded.config(as_of="modified", columns={"id": "integer", "v": "text", "w": "text"})
    dagster.settle()
    assert embedded.show() == [(1, "a", "b")]
    assert dagster.partitions() == ["2024-02-02 t_2024-01-01.csv"]


def test_a_refused_config_fails_a_run_and_undoing_it_mends_the_partitions(embedded, dagster):
    embedded.day(1, ids(1, 2))
    dagster.settle()
    embedded.config(columns={"id": "integer", "v": "integer"})
    assert {result.success for result in dagster.settle()} == {False}
    embedded.config(columns={"id": "integer", "v": "text"})
    assert [result.success for result in dagster.settle()] == [True]


def test_a_broken_config_or_origin_stops_no_other_source(embedded, dagster):
    (embedded.root / "configs/a b.yaml").write_text("files: x\nkey: id\ncolumns: {id: integr}")
    (embedded.root / "configs/b.yaml").write_text("files: nowhere://x/*\nkey: id\ncolumns: {id: integer}")
    dagster.reload()
    embedded.day(1, ids(1, 2))
    dagster.settle()
    assert dagster.shown("inserted") == {key(1): (2,)}
    assert "b: configs/b.yaml, line" in dagster.last_tick.skip_message
    assert "Did you mean 'integer'" in dagster.last_tick.skip_message
    broken = dagster.defs.resolve_asset_graph().get(dg.AssetKey(["history", "a b"]))
    assert "Did you mean 'integer'" in broken.description


def test_an_early_delivery_is_loaded_when_its_time_has_come(embedded, dagster, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=3)

    embedded.put(name := f"t_{Later.now(UTC):%Y-%m-%d}.csv", ids(1, 2))
    dagster.settle()
    assert embedded.status(name) == "pending"
    for module in "history.holds.dates", "service.orchestrated.polling":
        monkeypatch.setattr(f"tallybook.{module}.datetime", Later)
    dagster.settle()
    assert embedded.status(name) == "loaded"


def test_an_environment_loads_what_arrives_in_its_base(embedded, dagster, monkeypatch):
    embedded.settings(environments={"dev": {"based_on": "default"}})
    name = embedded.day(1, ids(1, 2))
    embedded.run()
    (embedded.root / "inbox" / name).unlink()
    monkeypatch.setenv("TALLYBOOK_ENV", "dev")
    dagster.settle()
    assert dagster.shown("inserted") == {key(1): (2,)}
    assert (embedded.root / "data/environments/dev/warehouse.duckdb").exists()
