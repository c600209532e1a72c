"""Marts as Dagster builds them: by schedule, by sensor and by hand."""

import subprocess
import sys
from datetime import UTC, date, datetime, timedelta
from functools import partial
from threading import Event

import dagster as dg
import pytest
from dagster._core.definitions.data_version import CachingStaleStatusResolver
from dagster._core.loader import LoadingContextForTest

from support.dagster import Marts, as_the_ui_shows, failed_checks, key, scheduling_instance
from support.inboxes import hook  # noqa: F401
from support.marts import DAILY, EVENTS, SUMS, days, events, mart, rebuilt_by, rows
from support.servers import free_port
from tallybook.adapters.warehouse.duckdb import DuckDBWarehouse
from tallybook.config.mart import Mart
from tallybook.errors import UnavailableError
from tallybook.marts.build import Review
from tallybook.orchestration.loads import latest_loads
from tallybook.orchestration.marts import automation
from tallybook.project import Project
from tallybook.service import source_actions

FILE_IS_IN = "SELECT count(*) FROM metadata.loaded WHERE as_of::DATE = '{{ ds }}'"


@pytest.fixture
def start(embedded, tmp_path_factory):
    """Loads files for some days, and only then defines the marts, so that the CLI builds none."""

    def start(loaded, **marts):
        embedded.config(**EVENTS)
        for day in loaded:
            embedded.day(day, events(day))
        embedded.run()
        for name, entries in marts.items():
            mart(embedded, name, **entries)
        return Marts(embedded, instance)

    with scheduling_instance(tmp_path_factory.mktemp("dagster")) as instance:
        yield start


CHAIN = {"daily": {"sql": DAILY, "ready": FILE_IS_IN}, "sums": {"sql": SUMS, "start": "2024-01-02", "look_back": 1}}


@pytest.mark.slow
def test_days_wait_are_built_when_ready_and_again_after_a_late_file(embedded, start, monkeypatch):
    dagster = start([1, 2, 3, 4, 5], **CHAIN)
    results = dagster.build()
    assert all(result.success for result in results)
    warnings = [(*name, check.description) for result in results for name, check in failed_checks(result).items()]
    assert warnings == [("2024-01-06", "ready_query", "Not ready: query.")]
    assert {dagster.instance.get_run_by_id(r.run_id).tags["tallybook/mart"] for r in results} == {"daily", "sums"}
    dagster.by_hand("2024-01-03", "2024-01-03", "sums")  # a good day is the last that ran
    day = "[2024-01-06 of marts/{0}](/assets/marts/{0}?view=partitions&partition=2024-01-06)".format
    assert [dagster.problem("marts", "not_waiting", name) for name in CHAIN] == [
        f"{day('daily')} is waiting. Not ready: query. See [history/t](/assets/history/t).",
        f"{day('sums')} is waiting. It waits for 2024-01-06 of daily. See {day('daily')}.",
    ]
    assert dagster.observed("sums")[6]["reason"] == "It waits for 2024-01-06 of daily."
    assert (dagster.green("daily"), dagster.green("sums")) == ([1, 2, 3, 4, 5], [2, 3, 4, 5])

    embedded.day(6, events(6, 2))
    dagster.settle()
    assert rebuilt_by(embedded, dagster.build, "daily", "sums") == [[2, 6], [2, 3, 6]]
    assert rows(embedded, "sums") == [(2, 3), (3, 3), (4, 2), (5, 2), (6, 2)]
    assert dagster.green("sums") == [2, 3, 4, 5, 6] and not dagster.problem("marts", "not_waiting", "sums")
    monkeypatch.setattr(DuckDBWarehouse, "connected", lambda *_: pytest.fail("the sensor opened the warehouse"))
    assert dagster.requests() == []


@pytest.mark.slow
def test_the_sensor_follows_a_late_and_a_retracted_file_on_every_store(site, tmp_path_factory):
    site.config(**EVENTS)
    site.day(1, events(1, 2, 3))
    for name, entries in CHAIN.items():
        mart(site, name, **entries | {"end": "2024-01-02"})
    with scheduling_instance(tmp_path_factory.mktemp("dagster")) as instance:
        dagster = Marts(site, instance)
        name = site.day(2, events(5))  # which only `ready` reads
        assert all(result.success for result in dagster.settle() + dagster.build())
        assert rows(site, "sums") == [(2, 2)]
        project = Project(site.root)
        source_actions.retract(project, project.source("t"), name)  # as the UI does, which builds no mart
        assert [why_failed(result).split("\n")[0] for result in dagster.build()] == [
            "2024-01-02 is waiting. Not ready: query.",
            "2024-01-02 is waiting. It waits for 2024-01-02 of daily.",
        ]
        assert (dagster.green("daily"), dagster.green("sums")) == ([1], [])
        assert dagster.observed("daily") == {
            2: {"status": "waiting", "reason": "Not ready: query.", "dagster/partition_row_count": 0}
        }
        assert (rows(site, "daily"), rows(site, "sums")) == ([(1, 1)], [])
        site.day(2, events(6))
        assert all(result.success for result in dagster.settle() + dagster.build())
        assert (dagster.green("daily"), dagster.green("sums")) == ([1, 2], [2])


def why_failed(result):
    [event] = result.get_step_failure_events()
    return event.step_failure_data.user_failure_data.description


@pytest.mark.slow
def test_a_backfill_builds_the_days_that_are_ready_and_says_what_the_others_wait_for(start):
    dagster = start([1], daily=CHAIN["daily"] | {"checks": {"sane": "SELECT true"}})
    result = dagster.by_hand("2024-01-01", "2024-01-02", "daily", tags={"dagster/backfill": "b"})
    assert as_the_ui_shows(dagster.instance, dagster.defs, key("daily"))[2].keys() <= {"not_waiting", "ready_query"}
    assert why_failed(result).startswith("2024-01-02 is waiting. Not ready: query.")
    assert dagster.instance.get_run_by_id(result.run_id).tags["waiting"] == "2024-01-02 is waiting. Not ready: query."
    assert dagster.green("daily") == [1]
    assert dagster.defs.resolve_assets_def(key("daily")).op.pool == "tallybook_marts__daily"


@pytest.mark.slow
def test_a_broken_config_leaves_built_days_green_and_its_mending_their_checks(embedded, start):
    entries = {"sql": DAILY, "end": "2024-01-01", "checks": {"sane": "SELECT true"}}
    dagster = start([1], daily=entries)
    dagster.build()
    mart(embedded, "daily", **entries | {"look_bak": 1})
    assert "look_bak" in why_failed(dagster.by_hand("2024-01-01", "2024-01-01", "daily"))
    assert as_the_ui_shows(dagster.instance, dagster.defs, key("daily")) == (1, 0, {"not_waiting": "EXECUTION_FAILED"})
    mart(embedded, "daily", **entries)
    dagster.build()
    assert as_the_ui_shows(dagster.instance, dagster.defs, key("daily")) == (1, 0, {})


@pytest.mark.parametrize("last", ["2024-01-01", "2024-01-02"], ids=["a whole run", "a run with a day that waits"])
@pytest.mark.slow
def test_a_delivery_leaves_the_days_that_it_does_not_touch_in_sync(embedded, start, last):
    dagster = start([1], daily=CHAIN["daily"])
    dagster.by_hand("2024-01-01", last, "daily")
    embedded.day(3, events(3))
    dagster.settle()
    graph, loader = dagster.defs.resolve_asset_graph(), LoadingContextForTest(dagster.instance)
    assert (
        CachingStaleStatusResolver(dagster.instance, graph, loader).get_status(key("daily"), "2024-01-01").value
        == "FRESH"
    )


def test_ticks_without_time_take_a_day_each_and_every_mart_gets_its_turn(embedded, start, monkeypatch):
    monkeypatch.setattr(automation, "TICK_BUDGET", 0)
    entries = CHAIN["daily"] | {"end": "2024-01-03"}
    dagster = start([3], a=entries, b=entries)
    asked, unmet = [], Review.unmet
    monkeypatch.setattr(Review, "unmet", lambda *given: asked.append(given[-1].day) or unmet(*given))
    requests = []
    for _ in range(6):
        dagster.reload()  # only the cursor is kept
        requests += dagster.requests()
    assert asked == [1, 1, 2, 2, 3, 3]
    assert [(r.asset_selection[0].path[1], r.tags["dagster/partition"]) for r in requests] == [
        (name, f"2024-01-0{day}") for day in (1, 2, 3) for name in "ab"
    ]
    assert dagster.requests() == []


def test_days_go_to_a_run_if_one_query_outlasts_the_tick(start, monkeypatch):
    dagster, ended = start([1], daily=CHAIN["daily"] | {"end": "2024-01-02"}), Event()
    with monkeypatch.context() as patch:
        patch.setattr(automation, "TICK_BUDGET", 0)
        patch.setattr("tallybook.orchestration.marts.days.GRACE", 0)
        patch.setattr("tallybook.orchestration.marts.days._look", lambda *_: ended.wait())
        [request] = dagster.requests()
        ended.set()
    assert dagster.launch(request).success
    assert dagster.green("daily") == [1] and dagster.observed("daily")[2]["status"] == "waiting"


def test_what_the_cli_built_is_shown_and_not_built_again(embedded, start):
    dagster = start(range(1, 7), daily={"sql": DAILY})
    embedded.run()
    assert rebuilt_by(embedded, dagster.build, "daily") == [[]]
    assert dagster.green("daily") == [1, 2, 3, 4, 5, 6]
    embedded.cli("backfill", "daily", "--from", "2024-01-03", "--to", "2024-01-03")
    assert [request.tags["dagster/partition"] for request in dagster.requests()] == ["2024-01-03"]


@pytest.mark.slow
def test_a_run_by_hand_forces_and_goes_upstream_first(embedded, start):
    copy = "SELECT * FROM marts.daily WHERE date = '{{ ds }}'"
    dagster = start([1, 2], daily={"sql": DAILY, "checks": "SELECT 1", "ready": "SELECT 1"}, copy={"sql": copy})
    both = partial(dagster.by_hand, "2024-01-01", "2024-01-02", "copy", "daily")
    assert both().success and dagster.green("copy") == [1, 2]
    assert rebuilt_by(embedded, both, "daily", "copy") == [[1, 2], [1, 2]]


@pytest.mark.slow
def test_a_mart_that_depends_on_its_past_is_built_from_the_touched_day_on(embedded, start):
    dagster = start([1], daily={"sql": DAILY, "depends_on_past": True})
    assert len(dagster.build()) == 1
    embedded.day(9, events(4))
    dagster.settle()
    assert rebuilt_by(embedded, dagster.build, "daily") == [[4, 5, 6]]


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"sql": DAILY, "checks": {"big": "SELECT n > 5 FROM marts.daily"}}, "Failed checks: big"),
        ({"sql": DAILY.replace("count(*)", "nope")}, "configs/marts/daily.yaml, line 3: sql: "),
        ({"sql": DAILY, "ready": "SELECT nope"}, "The line reads: `ready: SELECT nope`"),
        ({"sql": "SELECT '{{ ds }}' AS date, ('x' || happened)::INT AS n FROM history.t"}, "failed on a value"),
    ],
)
def test_a_failed_day_is_one_run_without_retries_and_one_alert(embedded, start, hook, entries, says):  # noqa: F811
    embedded.settings(alerts={"webhook": "${HOOK}"})
    dagster = start([1], daily=entries | {"end": "2024-01-02"})
    [result] = dagster.build()
    assert not result.success and not any(event.is_step_up_for_retry for event in result.all_events)
    assert dagster.green("daily") == []
    embedded.run(code=1)
    [text] = hook.texts
    assert says in dagster.observed("daily")[1]["reason"]
    assert says in text and "23:59:59" not in text + str(result.all_events)


def test_the_cli_alerts_once_for_a_day_that_waits_long_after_its_time(embedded, start, hook):  # noqa: F811
    embedded.settings(alerts={"webhook": "${HOOK}"})
    start([1, 2, 3, 4, 5], daily=CHAIN["daily"])
    embedded.run()
    embedded.run()
    [text] = hook.texts
    assert "2024-01-06 is still waiting" in text and "other alert" not in text


def test_an_outage_is_retried_at_a_constant_delay(embedded, start):
    dagster = start([1], daily={"sql": DAILY, "retries": {"count": 2, "delay": 0, "backoff": False}})
    embedded.settings(warehouse=f"postgresql://127.0.0.1:{free_port()}/d", ledger="data/ledger.sqlite")
    result = dagster.by_hand("2024-01-01", "2024-01-02", "daily")
    assert sum(event.is_step_up_for_retry for event in result.all_events) == 2
    assert dagster.defs.resolve_assets_def(key("daily")).op.retry_policy == dg.RetryPolicy(2, 0)


@pytest.mark.slow
@pytest.mark.extended
def test_days_that_were_built_before_an_outage_are_reported(start, monkeypatch):
    def outage(*_):
        raise UnavailableError("The warehouse refused the login.", permanent=True)

    dagster = start([1], daily={"sql": DAILY})
    monkeypatch.setattr("tallybook.orchestration.marts.assets.stored_days", outage)
    assert not dagster.by_hand("2024-01-01", "2024-01-02", "daily").success
    assert dagster.green("daily") == [1, 2]
    assert latest_loads(dagster.instance, ["marts.daily"]), "the outputs have to follow"


@pytest.mark.parametrize(
    ("schedule", "at", "due"),
    [
        ("0 21 * * *", "2024-01-05 20:59:59", 3),
        ("0 21 * * *", "2024-01-05 21:00:00", 4),
        ("0 0 * * 1", "2024-01-14 12:00:00", 7),
        ({"cron": "0 6 * * *", "timezone": "Asia/Tokyo"}, "2024-01-05 21:00:00", 4),
    ],
)
def test_a_day_is_due_when_the_schedule_comes_round_after_its_end(schedule, at, due):
    config = Mart.model_validate({"name": "m", "start": "2024-01-01", "schedule": schedule})
    assert config.due_day(datetime.fromisoformat(at).replace(tzinfo=UTC)) == date(2024, 1, due)


def test_the_schedule_catches_up_to_its_own_time(embedded, start):
    dagster = start([1], daily={"sql": DAILY, "schedule": "0 21 * * *"})
    context = dg.build_schedule_context(
        dagster.instance, datetime(2024, 1, 4, 21, tzinfo=UTC), repository_def=dagster.defs.get_repository_def()
    )
    [request] = dagster.defs.resolve_schedule_def("tallybook_marts__daily_schedule").evaluate_tick(context).run_requests
    assert dagster.launch(request).success
    assert days(embedded, "daily") == dict.fromkeys([1, 2, 3], "built")


def test_the_sensor_catches_up_in_batches_and_leaves_a_day_until_its_time(start):
    soon = datetime.now(UTC) + timedelta(hours=1)
    first = soon.date() - timedelta(150)
    dagster = start([1], daily={"sql": DAILY, "start": str(first), "end": None, "schedule": f"{soon:%M %H} * * *"})
    ends = [date.fromisoformat(request.tags["dagster/asset_partition_range_end"]) for request in dagster.requests()]
    assert ends == [first + timedelta(99), soon.date() - timedelta(2)]
    assert dagster.requests() == []


def test_lineage_and_mappings_and_a_broken_mart_that_stops_no_other(start):
    live = "SELECT '{{ ds }}' AS date, max(happened) AS latest FROM {{ as_of('t') }}"
    dagster = start([1], **CHAIN, live={"sql": live}, bad={"sql": "SELECT date FROM marts.dialy"})
    dg.Definitions.validate_loadable(dagster.defs)
    specs = {spec.key.path[1]: spec for spec in dagster.defs.resolve_all_asset_specs() if spec.key.path[0] == "marts"}
    assert "Did you mean 'daily'" in specs["bad"].description
    assert [(dep.asset_key, dep.partition_mapping.start_offset) for dep in specs["sums"].deps] == [(key("daily"), -1)]
    assert [dep.asset_key.path for dep in specs["daily"].deps] == [["history", "t"]]
    made_from = {name: specs[name].metadata["dagster/column_lineage"].deps_by_column for name in ("sums", "live")}
    assert made_from["sums"]["n"] == [dg.TableColumnDep(key("daily"), "n")]
    assert made_from["live"]["latest"] == [dg.TableColumnDep(dg.AssetKey(["history", "t"]), "happened")]
    schema = specs["daily"].metadata["dagster/column_schema"]
    assert [(column.name, column.type) for column in schema.columns] == [("date", "date"), ("n", "bigint")]


def test_a_project_without_marts_does_not_import_the_sql_parser(embedded):
    embedded.config(**EVENTS)
    code = "import sys, tallybook; tallybook.build_definitions('.'); sys.exit('sqlglot' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], cwd=embedded.root, check=False).returncode == 0
