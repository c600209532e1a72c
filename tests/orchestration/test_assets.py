from datetime import UTC, datetime

import dagster as dg
import pytest

from support.dagster import failed_checks
from support.site import ids
from tallybook.config.source import Source
from tallybook.orchestration.partitions import partition_key

SOURCE = Source.model_validate({"name": "t", "files": "*", "key": "id", "columns": {"id": "text"}})


def test_materializing_and_backfilling_twice_change_nothing(embedded, dagster):
    for day in 1, 2:
        embedded.day(day, ids(day, 3))
    dagster.tick()
    [request] = dagster.tick()  # which registers the partitions; the first backfill has to fetch them
    assert dagster.backfill().success

    def everything():
        lake = {key: embedded.stores.read_lake(key) for key in embedded.stores.lake_keys()}
        return lake, embedded.history(), embedded.read("status", "t"), dagster.shown("inserted", "deleted")

    before = everything()
    assert len(before[1]) == 4
    one = dg.RunRequest(asset_selection=request.asset_selection, partition_key=dagster.partitions()[0])
    assert dagster.backfill().success and dagster.launch(one).success and dagster.launch(one).success
    assert everything() == before


def test_each_stage_can_be_materialized_alone(embedded, dagster):
    name = embedded.day(1, ids(1, 3))
    dagster.tick(), dagster.tick()
    for stage, reached in ("raw", ("pending", None)), ("staged", ("pending", 3)), ("history", ("loaded", 3)):
        assert dagster.backfill([[stage, "t"]]).success
        assert embedded.status(name, "status", "rows") == reached


def test_checks_executed_without_a_partition_cover_every_delivery(embedded, dagster):
    for day in 1, 2:
        embedded.day(day, ids(1, day))
    dagster.settle()
    embedded.stores.alter_warehouse("DELETE FROM history.t WHERE id = 2")
    job = dg.define_asset_job("checks", dg.AssetSelection.checks_for_assets("history/t"))
    dagster.reload(dg.Definitions(jobs=[job]))
    result = dagster.defs.resolve_job_def("checks").execute_in_process(instance=dagster.instance, raise_on_error=False)
    assert list(failed_checks(result)) == [(dagster.partitions()[1], "rows_loaded")]


def test_a_merged_asset_runs_after_the_history_unless_a_delivery_is_held(embedded, dagster):
    @dg.asset(deps=[["history", "t"]])
    def report():
        pass

    dagster.reload(dg.Definitions([report], resources={"io_manager": dg.InMemoryIOManager()}))
    for day, content, runs in (1, ids(1, 20), True), (2, ids(1, 2), False):
        embedded.day(day, content)
        dagster.settle()
        result = dagster.backfill([["history", "t"], "report"])
        assert bool(result.asset_materializations_for_node("report")) == runs


def test_a_delta_behind_a_held_one_says_so_and_no_cell_reaches_an_event(embedded, dagster):
    embedded.config(load="delta")
    dagster.reload()
    embedded.day(1, "id,v\nSECRET,SECRET\n")
    embedded.day(2, "id,v\n1,SECRET\n")
    [result] = dagster.settle()
    assert "waits for t_2024-01-01.csv" in failed_checks(result)[dagster.partitions()[1], "not_held"].description
    assert dagster.shown("rejected", stage="staged") == dict(zip(dagster.partitions(), [(1,), (0,)], strict=True))
    assert "SECRET" not in str(dagster.instance.all_logs(result.run_id))


def test_columns_have_a_schema_and_a_lineage(embedded, dagster):
    embedded.config(columns={"id": "integer", "v": {"type": "text", "from": ["Old", "New"]}})
    dagster.reload()
    metadata = dagster.defs.resolve_asset_graph().get(dg.AssetKey(["staged", "t"])).metadata
    assert [column.name for column in metadata["dagster/column_schema"].columns] == ["id", "v", "delivery_sqn"]
    assert {dep.column_name for dep in metadata["dagster/column_lineage"].deps_by_column["v"]} == {"Old", "New"}


@pytest.mark.parametrize("name", ["a|b.csv", "a,b.csv", "a[1].csv", "a...b.csv", "a\nb.csv", "a.csv (v2)", "a" * 300])
def test_odd_names_get_plain_keys_of_their_own(name):
    key = partition_key(SOURCE, name, None)
    assert not any(odd in key for odd in ("|", ",", "[", "]", "...", "\n", "(")) and len(key) < 200
    assert key != partition_key(SOURCE, key.removeprefix("undated "), None) != partition_key(SOURCE, "a.csv", None, 2)


def test_keys_sort_by_time():
    moments = [datetime(2024, 1, day, hour, tzinfo=UTC) for day in (9, 10) for hour in (0, 9, 10)]
    keys = [partition_key(SOURCE, name, moment) for name, moment in zip("zyxwvu", moments, strict=True)]
    assert keys == sorted(keys)
