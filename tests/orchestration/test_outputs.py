"""An output's tables as assets, which follow their histories and marts with no click."""

import re
import shutil
import subprocess
import sys

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest
from deltalake import DeltaTable

import tallybook
from support.dagster import Outputs
from support.flaky_output import raising
from support.inboxes import skip_ahead
from support.marts import mart
from support.site import ids
from tallybook.orchestration.failures import sources_of
from tallybook.plugins import OutputError
from tallybook.project import Project

LAKE = {"delta": "tables"}
T, COUNTS = "lake/t_versions", "lake/marts_counts"


@pytest.fixture
def dagster(dagster, embedded, hook, monkeypatch):
    def with_outputs(**outputs):
        embedded.settings(outputs=outputs, alerts={"webhook": "${HOOK}"}, retries={"count": 0})
        orchestrator.reload()

    monkeypatch.setattr(dagster.instance, "all_instigator_state", list)  # an instance in memory has no schedules
    orchestrator = Outputs(embedded, dagster.instance)
    orchestrator.with_outputs = with_outputs
    return orchestrator


def add_mart(site):
    mart(site, "counts", "SELECT count(*) AS n FROM history.t_current", every="change")


def live(site, folder="tables"):
    rows = DeltaTable(site.root / folder / "t_versions").to_pyarrow_table(engine="datafusion").to_pylist()
    return sorted(row["id"] for row in rows if row["is_current"])


def unsynced(dagster):
    graph = dagster.defs.resolve_asset_graph()
    resolver = CachingStaleStatusResolver(dagster.instance, graph, LoadingContextForTest(dagster.instance))
    return [key.to_user_string() for key in graph.get_all_asset_keys() if resolver.get_status(key).value == "STALE"]


def test_tables_follow_however_their_rows_change(embedded, dagster, hook, monkeypatch):
    add_mart(embedded)
    embedded.day(1, ids(1, 2))
    dagster.settle()
    dagster.with_outputs(lake=LAKE)
    assert dagster.follow() == {T: 2}  # a new output; its mart has yet to be built
    assert sources_of(dagster.results[0].dagster_run) == {"outputs.lake"}

    second = embedded.day(2, ids(1, 3))
    dagster.settle()
    dagster.build()
    assert (dagster.follow(), len(dagster.results), live(embedded)) == ({T: 3, COUNTS: 1}, 1, [1, 2, 3])

    assert dagster.job("tallybook_retract", source="t", file=second).success
    assert live(embedded) == [1, 2, 3]
    dagster.build()
    assert (dagster.follow(), live(embedded)) == ({T: 2, COUNTS: 1}, [1, 2])
    assert unsynced(dagster) == []

    embedded.cli("accept", "t", second)
    written = sorted((embedded.root / "tables").rglob("*"))
    assert dagster.follow() == {T: 3, COUNTS: 1}  # what the command has sent
    assert sorted((embedded.root / "tables").rglob("*")) == written
    dagster.build()  # it shows what the command has built
    assert (dagster.follow(), unsynced(dagster)) == ({COUNTS: 0}, [])

    dagster.instance.wipe_assets([dg.AssetKey(["outputs", *T.split("/")]), dg.AssetKey(["marts", "counts"])])
    assert dagster.follow() == {T: 0}
    assert len(dagster.build()) == 1 and dagster.follow() == {COUNTS: 0}

    shutil.rmtree(embedded.root / "tables/t_versions")
    assert dagster.follow() == {}
    skip_ahead(monkeypatch, 86_400)
    assert (dagster.follow(), live(embedded)) == ({T: 3, COUNTS: 0}, [1, 2, 3])
    assert hook.texts == []


def test_a_renamed_source_takes_its_asset_along(embedded, dagster):
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    embedded.run()
    dagster.follow()
    embedded.cli("rename", "t", "u")
    assert dagster.follow() == {} and "Reload the definitions" in dagster.last_tick.skip_message
    dagster.reload()
    assert dagster.follow() == {"lake/u_versions": 2}
    assert dagster.instance.get_asset_keys() == [dg.AssetKey(["outputs", "lake", "u_versions"])]


def test_a_missing_extra_turns_its_assets_red(embedded, dagster, monkeypatch):
    for module in [name for name in sys.modules if re.match(r"tallybook\.adapters\.outputs\.delta\.(?!entries)", name)]:
        monkeypatch.delitem(sys.modules, module)
    for module in [name for name in sys.modules if name.partition(".")[0] == "deltalake"]:
        monkeypatch.setitem(sys.modules, module, None)
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    dagster.settle()
    assert dagster.follow() == {T: "red"}
    [failed] = dagster.results[0].get_step_failure_events()
    assert "tallybook[delta]" in failed.step_failure_data.user_failure_data.description


def test_a_table_follows_a_warehouse_that_catches_up_with_the_ledger(embedded, dagster):
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    dagster.settle()
    for restore in dagster.backfill, lambda: dagster.job("tallybook_run", source="t"):
        shutil.rmtree(embedded.root / "tables", ignore_errors=True)
        dagster.follow()
        embedded.stores.drop("warehouse")
        assert restore().success
        assert (dagster.follow(), live(embedded)) == ({T: 2}, [1, 2])


def test_an_output_that_is_down_is_left_alone_alerts_once_and_catches_up(embedded, dagster, hook, monkeypatch):
    (blocked := embedded.root / "blocked").touch()
    dagster.with_outputs(lake=LAKE, down={"delta": "blocked/tables"})
    embedded.day(1, ids(1, 2))
    dagster.settle()
    assert dagster.follow() == {T: 2, "down/t_versions": "red"}
    embedded.day(2, ids(1, 3))
    assert [result.success for result in dagster.settle()] == [True]
    assert list(dagster.follow()) == [T]
    assert "outputs.down has failed. The next try is at" in dagster.last_tick.skip_message

    for seconds, tried in (300, {"down/t_versions": "red"}), (45, {}):  # the second wait is longer
        skip_ahead(monkeypatch, seconds)
        assert dagster.follow() == tried
    [alert] = hook.texts
    assert "outputs.down" in alert

    blocked.unlink()
    skip_ahead(monkeypatch, 600)
    assert (dagster.follow(), live(embedded, "blocked/tables")) == ({"down/t_versions": 3}, [1, 2, 3])
    assert "outputs.down" not in embedded.stores.read_lake("tallybook-alerts/journal.json").decode()


def test_an_outage_that_a_command_has_met_or_ended_is_followed(embedded, dagster, monkeypatch):
    monkeypatch.setenv("PLACE", "tables")
    dagster.with_outputs(lake={"delta": "${PLACE}"})
    embedded.day(1, ids(1, 2))
    dagster.settle()
    dagster.follow()
    with monkeypatch.context() as another_shell:
        another_shell.delenv("PLACE")
        embedded.cli("run", "outputs.lake", code=1)
    assert dagster.follow() == {T: 0}
    assert [table["status"] for table in embedded.read("status", "--outputs")] == ["up to date"]

    with monkeypatch.context() as patch:
        patch.setattr("tallybook.adapters.outputs.delta.output.DeltaOutput.find", raising(OutputError("It is down.")))
        skip_ahead(monkeypatch, 86_400)
        assert dagster.follow() == {T: "red"}
    embedded.cli("run", "outputs.lake")  # it has nothing to write
    assert dagster.follow() == {T: 0}


def test_a_fault_of_one_table_leaves_the_others(embedded, dagster, monkeypatch):
    add_mart(embedded)
    (foreign := embedded.root / "tables/t_versions").mkdir(parents=True)
    (foreign / "theirs.parquet").touch()
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    dagster.settle()
    dagster.build()
    assert dagster.follow() == {T: "red", COUNTS: 1}
    [failed] = dagster.results[0].get_step_failure_events()
    assert "Tallybook did not make" in failed.step_failure_data.user_failure_data.description
    skip_ahead(monkeypatch, 30)
    assert dagster.follow() == {T: "red"}
    shutil.rmtree(foreign)
    embedded.run()  # a command that mends it ends the wait
    assert dagster.follow() == {T: 2}


def test_a_run_waits_for_its_source_and_one_that_dies_is_launched_again(embedded, dagster, hook, monkeypatch):
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    dagster.settle()
    with monkeypatch.context() as patch:
        patch.setattr("tallybook.orchestration.outputs.sensor.busy_sources", lambda _: {"t"})
        assert dagster.output_requests() == []
        skip_ahead(monkeypatch, 301)
        [request] = dagster.output_requests()
        patch.setattr("tallybook.service.output_actions.update_one", None)
        dead = dagster.launch(request)
    assert dagster.output_requests() == []
    died = dg.build_run_status_sensor_context(
        "tallybook_failures", dead.get_run_failure_event(), dagster.instance, dead.dagster_run
    )
    dagster.defs.resolve_sensor_def("tallybook_failures")(died.for_run_failure())
    [alert] = hook.texts
    assert "outputs.lake" in alert and "crashed" in alert
    skip_ahead(monkeypatch, 30)
    assert dagster.follow() == {T: 2}
    assert "outputs.lake" not in embedded.stores.read_lake("tallybook-alerts/journal.json").decode()


def test_a_run_waits_for_an_erasure_that_is_under_way(embedded, dagster, hook, monkeypatch):
    dagster.with_outputs(lake=LAKE)
    embedded.day(1, ids(1, 2))
    embedded.run()
    monkeypatch.setattr("tallybook.orchestration.failures.LOCK_WAIT", 0)
    embedded.settings(outputs={"lake": LAKE}, alerts={"webhook": "${HOOK}"}, wait=0)
    [request] = dagster.output_requests()
    with Project(embedded.root).ledger() as ledger, ledger.lock("t"):
        assert dagster.launch(request).success  # a mere load keeps no output waiting
        embedded.stores.write_lake("t/destroyed", b"begun")
        [waited] = dagster.launch(request).get_step_failure_events()
    assert "The source t" in waited.step_failure_data.user_failure_data.description
    assert hook.texts == []


def test_a_run_that_hangs_is_alerted_once(dagster, hook, monkeypatch):
    dagster.with_outputs(lake=LAKE)
    monkeypatch.setattr("tallybook.orchestration.outputs.sensor.busy_sources", lambda _: {"outputs.lake"})
    for alerts in 0, 0, 1, 1:
        assert (dagster.output_requests(), len(hook.texts)) == ([], alerts)
        skip_ahead(monkeypatch, 2000)
    assert "has not ended within an hour" in hook.texts[0]


def test_mistakes_show_and_leave_the_rest_working(embedded, dagster, hook):
    (embedded.root / "configs/bad name.yaml").write_text("key: [")
    (embedded.root / "configs/bad.yaml").write_text("key: [")
    typo = {"delta": "s3://me:made-up-secret@bucket/x", "keep_dais": 1}
    dagster.with_outputs(lake=LAKE | {"only": ["t", "bad", "bad name", "tt"]}, typo=typo, **{"Odd name": LAKE})
    dg.Definitions.validate_loadable(dagster.defs)
    specs = {"/".join(s.key.path[1:]): s for s in dagster.defs.resolve_all_asset_specs() if s.key.path[0] == "outputs"}
    broken = {name: spec.description for name, spec in specs.items() if spec.group_name == "broken_configs"}
    assert specs.keys() - broken.keys() == {T, "lake/bad_versions"}
    assert broken.keys() == {"lake/entries", "typo/entries", "Odd_name/entries"}
    assert "no source or mart 'tt'" in broken["lake/entries"] and "keep_dais" in broken["typo/entries"]

    embedded.day(1, ids(1, 2))
    dagster.settle()
    assert dagster.follow() == {T: 2} and dagster.results[0].success
    assert [sum(f"outputs.{name}:" in text for text in hook.texts) for name in ("lake", "typo")] == [1, 1]
    assert "made-up-secret" not in repr([broken, hook.texts, dagster.last_tick.skip_message])
    dagster.with_outputs(lake=LAKE, typo={"delta": "others"})
    assert dagster.follow() == {T: 0, "typo/t_versions": 2}
    assert "outputs." not in embedded.stores.read_lake("tallybook-alerts/journal.json").decode()


def test_an_asset_describes_its_table_under_a_prefix(embedded):
    embedded.config(columns={"id": "integer", "v": {"type": "text", "description": "A value."}})
    add_mart(embedded)
    embedded.settings(outputs={"lake": LAKE, "our_db": {"dlt": "duckdb", "credentials": "db", "only": "t"}})
    defs = tallybook.build_definitions(embedded.root, prefix="sales")
    specs = {spec.key.to_user_string(): spec for spec in defs.resolve_all_asset_specs() if "output" in spec.kinds}
    assert {key: [dep.asset_key.to_user_string() for dep in spec.deps] for key, spec in specs.items()} == {
        "sales/outputs/lake/t_versions": ["sales/history/t"],
        "sales/outputs/lake/marts_counts": ["sales/marts/counts"],
        "sales/outputs/our_db/t_versions": ["sales/history/t"],
    }
    assert specs["sales/outputs/our_db/t_versions"].kinds == {"output", "dlt", "duckdb"}
    spec = specs["sales/outputs/lake/t_versions"]
    assert (spec.kinds, spec.group_name) == ({"output", "deltalake"}, "outputs_lake")
    assert defs.resolve_assets_def(spec.key).op.pool == "sales_tallybook_outputs__lake"
    columns = spec.metadata["dagster/column_schema"].columns
    assert " ".join(c.name for c in columns) == "id v change_indicator valid_from valid_to is_current delivery_sqn"
    assert (spec.metadata["dagster/table_name"], spec.metadata["address"]) == ("lake.t_versions", "tables")
    assert (columns[0].type, columns[1].description) == ("integer", "A value.")


@pytest.mark.slow
def test_loading_the_definitions_imports_no_writer(embedded):
    dlt = {"dlt": "postgres", "credentials": "${URL}", "schema": "vendors"}
    embedded.settings(outputs={"lake": LAKE, "open": {"iceberg": {"type": "glue"}, "schema": "history"}, "db": dlt})
    script = "import sys, tallybook; print(*(a.op.name for a in tallybook.build_definitions().assets), *sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", script], cwd=embedded.root, text=True).split()
    assert {f"tallybook_outputs__{name}" for name in ("lake", "open", "db")} <= set(imported)
    assert not {"deltalake", "pyiceberg", "dlt"} & set(imported)
