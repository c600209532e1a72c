"""What a user sees of a source in Dagster's UI."""

import dagster as dg
import yaml

from support.dagster import STAGES, Orchestrator, failed_checks, scheduling_instance
from support.site import ids


def key(day, suffix=""):
    return f"2024-01-{day:02} t_2024-01-{day:02}.csv{suffix}"


def materialize(dagster, partition, stages=STAGES):
    dagster.instance.add_dynamic_partitions("tallybook_t", [partition])
    assets = [dg.AssetKey([stage, "t"]) for stage in stages]
    return dagster.launch(dg.RunRequest(asset_selection=assets, partition_key=partition))


def error_of(result):
    return result.get_step_failure_events()[0].step_failure_data.error.message


def test_rejects_within_the_limit_are_green_and_each_cause_is_told(embedded, dagster):
    columns = {"id": "integer", "n": {"type": "integer", "min": 0}, "d": "date"}
    embedded.config(columns=columns)
    embedded.day(1, "id,n,d\n1,1,2024-01-01\n2,-1,2024-01-01\n3,SECRET,2024-01-01\n4,1,SECRET\n")
    dagster.reload()
    [result] = dagster.settle()
    assert all(check.passed for check in result.get_asset_check_evaluations())
    says = {check.check_name: check.description for check in result.get_asset_check_evaluations()}
    [(causes,)] = dagster.shown("rejected for", stage="staged").values()
    assert all(f"(1, first on line {line})" in causes for line in (3, 4, 5))
    assert causes in says["rejects_within_limit"]
    assert "line 4" in says["column_n_min"] and "line 5" not in says["column_n_min"]
    assert "SECRET" not in str(dagster.instance.all_logs(result.run_id))


def test_files_get_partitions_to_backfill_only_while_the_loading_sensor_is_off(embedded, tmp_path, monkeypatch):
    class Stopped:
        instigator_name, is_running = "tallybook_deliveries", False

    for day in 1, 2:
        embedded.day(day, ids(1, day))
    with scheduling_instance(tmp_path) as instance:
        dagster = Orchestrator(embedded, instance)
        sensor = dagster.defs.resolve_sensor_def("tallybook_partitions")
        sensor(dg.build_sensor_context(instance))
        assert dagster.partitions() == []
        monkeypatch.setattr(type(instance), "all_instigator_state", lambda _: [Stopped])
        sensor(dg.build_sensor_context(instance))
        assert dagster.partitions() == [key(1), key(2)]
        assert dagster.backfill().success
        assert dagster.shown("inserted") == {key(1): (1,), key(2): (1,)}


def test_the_run_job_shows_its_work_and_leaves_the_sensor_none(embedded, dagster):
    for day in 1, 2:
        embedded.day(day, ids(1, day))
    result = dagster.job("tallybook_run", source="t")
    assert result.success and dagster.instance.get_run_by_id(result.run_id).tags["tallybook/source"] == "t"
    assert dagster.shown("inserted") == {key(1): (1,), key(2): (1,)}
    assert dagster.settle() == []


def test_a_typed_date_is_told_the_key_of_that_day(embedded, dagster):
    for day in 2, 4:
        embedded.day(day, ids(1, day))
    date = key(2).split()[0]
    assert f"such as '{key(2)}'" in error_of(materialize(dagster, date))


def test_a_typed_partition_loads_or_is_told_the_form(embedded, dagster):
    name = embedded.day(1, ids(1, 2))
    assert f"such as '{key(1)}'" in error_of(materialize(dagster, name))
    assert "Materialize raw/t first" in error_of(materialize(dagster, key(1), ["history"]))
    assert materialize(dagster, key(1)).success
    embedded.day(1, ids(1, 3))
    assert materialize(dagster, key(1, " (v2)")).success
    assert len(embedded.show()) == 3


def test_partitions_are_in_order_of_time_and_a_replaced_one_has_no_numbers(embedded, dagster):
    for days, rows in ((1, 3), 5), ((2,), 5), ((1,), 6):
        for day in days:
            embedded.day(day, ids(1, rows))
        dagster.settle()
    assert dagster.partitions() == [key(1), key(1, " (v2)"), key(2), key(3)]
    assert dagster.shown("status", "rows", stage="staged")[key(1)] == ("replaced", None)


def test_a_stopped_source_says_why_until_it_is_mended(embedded, dagster):
    def problem():
        dagster.tick()
        return dagster.problem("raw", "source_running")

    name = embedded.day(1, ids(1, 2))
    dagster.settle()
    config = embedded.root / "configs/t.yaml"
    good = config.read_text()
    (embedded.root / "inbox" / name).unlink()
    assert problem() is None
    for mistake, says in (
        ({"files": "inbx/*.csv"}, "no file matches `inbx/*.csv`"),
        ({"files": "nowhere://x/*"}, "no plugin for nowhere://"),
        ({"columns": {"id": "integr"}}, "Did you mean 'integer'"),
    ):
        embedded.config(**mistake)
        assert says in problem()
        config.write_text(good)
        assert problem() is None


def test_an_inbox_that_was_emptied_after_the_command_line_loaded_it_is_no_typo(embedded, dagster):
    name = embedded.day(1, ids(1, 2))
    embedded.run()
    (embedded.root / "inbox" / name).unlink()
    for files, is_typo in ("inbx/*.csv", True), ("inbox/*.cvs", True), ("inbox/*.csv", False), ("inbox", False):
        embedded.config(files=files)
        dagster.tick()
        assert bool(dagster.problem("raw", "source_running")) == is_typo


def test_a_held_correction_shows_until_its_pasted_advice_resolves_it(embedded, dagster):
    embedded.day(1, ids(1, 40))
    dagster.settle()
    embedded.day(1, ids(1, 2))
    own = dagster.settle()[-1]
    assert dagster.instance.get_run_by_id(own.run_id).tags["dagster/partition"] == key(1, " (v2)")
    assert "tallybook_accept" in failed_checks(own)[key(1, " (v2)"), "not_held"].description
    embedded.day(2, ids(1, 41))
    assert dagster.settle()[-1].success
    advice = dagster.problem("history", "nothing_held").split("`tallybook_retract` with this config:")[1]
    assert dagster.job("tallybook_retract", **yaml.safe_load(advice)).success
    assert dagster.problem("history", "nothing_held") is None
    assert dagster.shown("status")[key(1, " (v2)")] == ("retracted",)


def test_a_source_may_have_the_name_of_a_job(embedded, dagster):
    for name in "run", "accept", "run_op", "deliveries":
        (embedded.root / f"configs/{name}.yaml").write_text("files: x/*\nkey: id\ncolumns: {id: integer}")
    dagster.reload()
    dg.Definitions.validate_loadable(dagster.defs)
    assert dagster.defs.resolve_asset_graph().get(dg.AssetKey(["history", "run"])).is_materializable


def test_descriptions_start_with_the_stage_and_say_that_a_source_is_disabled(embedded, dagster):
    embedded.config(enabled=False, description="The same for all three.")
    dagster.reload()
    graph = dagster.defs.resolve_asset_graph()
    starts = [graph.get(dg.AssetKey([stage, "t"])).description.split(":")[0] for stage in STAGES]
    assert starts == ["Raw files (disabled)", "Staged rows (disabled)", "History (disabled)"]
    assert all({stage, "disabled"} <= graph.get(dg.AssetKey([stage, "t"])).kinds for stage in STAGES)
