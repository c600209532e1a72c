"""Retries, alerts, schedules and decisions, as Dagster does them."""

import time
from datetime import UTC, datetime, timedelta

import dagster as dg
import pytest

from support.dagster import failed_checks
from support.inboxes import skip_ahead
from support.servers import free_port
from support.site import ids
from tallybook.config.expect import Expect
from tallybook.orchestration.freshness import freshness_policy

WEBHOOK = {"webhook": "${HOOK}"}


def launch(dagster, job, **config):
    job = dagster.defs.resolve_job_def(f"tallybook_{job}")
    return job.execute_in_process(config, dagster.instance, raise_on_error=False)


def retries(result):
    return sum(event.is_step_up_for_retry for event in result.all_events)


def watch(dagster, run, event):
    context = dg.build_run_status_sensor_context("tallybook_failures", event, dagster.instance, run)
    dagster.defs.resolve_sensor_def("tallybook_failures")(context.for_run_failure())


def test_a_hold_is_not_retried_and_is_one_alert_whoever_sees_it(embedded, dagster, hook):
    embedded.settings(alerts=WEBHOOK)
    embedded.day(1, "id,v\nx,a\n")
    [result] = dagster.settle()
    watch(dagster, result.dagster_run, result.get_run_failure_event())
    embedded.run(code=1)
    [text] = hook.texts
    assert "is held" in text and "other alert" not in text and retries(result) == 0


def test_an_unfinished_run_delays_only_the_alerts_for_holds(embedded, dagster, hook, monkeypatch):
    embedded.config(expect="daily")
    embedded.day(1, "id,v\nx,a\n")
    embedded.run(code=1)
    embedded.settings(alerts=WEBHOOK)
    skip_ahead(monkeypatch, 27 * 3600)
    for busy in {"t"}, set():
        monkeypatch.setattr("tallybook.orchestration.sensor.busy_sources", lambda _, busy=busy: busy)
        dagster.tick()
    assert [("overdue" in text, "is held" in text) for text in hook.texts] == [(True, False), (False, True)]


def test_an_outage_is_retried_and_then_one_alert(embedded, dagster, hook):
    down = f"postgresql://127.0.0.1:{free_port()}/d"
    embedded.settings(alerts=WEBHOOK, retries={"count": 2, "delay": 0}, warehouse=down, ledger="data/ledger.sqlite")
    dagster.reload()
    embedded.day(1, ids(1, 2))
    [result] = dagster.settle()
    watch(dagster, result.dagster_run, result.get_run_failure_event())
    embedded.run(code=1)
    [text] = hook.texts
    assert "The warehouse cannot be used" in text and retries(result) == 2


def test_a_run_whose_process_died_is_an_alert(embedded, dagster, hook):
    embedded.settings(alerts=WEBHOOK)
    job = dagster.defs.resolve_job_def("tallybook_run")
    run = dagster.instance.create_run_for_job(job, run_config={"source": "t"})
    watch(dagster, run, dagster.instance.report_run_failed(run))
    [text] = hook.texts
    assert run.run_id in text and "tallybook run t" in text


def test_the_sensor_alerts_for_an_outage_that_lasts(embedded, dagster, hook, monkeypatch):
    embedded.settings(alerts=WEBHOOK, ledger=f"postgresql://127.0.0.1:{free_port()}/d")
    for seconds, sent in (0, 0), (200, 1), (200, 1):
        skip_ahead(monkeypatch, seconds)
        dagster.tick()
        assert len(hook.texts) == sent
    assert "No source is being loaded" in hook.texts[0]


def test_expect_is_a_freshness_policy_and_the_sensor_alerts(embedded, dagster, hook, monkeypatch):
    embedded.settings(alerts=WEBHOOK)
    embedded.config(expect="daily")
    dagster.reload()
    policy = dagster.defs.resolve_asset_graph().get(dg.AssetKey(["history", "t"])).freshness_policy
    assert policy == dg.FreshnessPolicy.time_window(timedelta(hours=26))
    dagster.tick()
    skip_ahead(monkeypatch, 27 * 3600)
    dagster.settle()
    [text] = hook.texts
    assert "overdue" in text and "none has arrived yet" in dagster.problem("history", "on_time")


@pytest.mark.parametrize(
    ("expect", "policy"),
    [
        (
            {"by": "0 7 * * *", "timezone": "Asia/Tokyo"},
            dg.FreshnessPolicy.cron("0 7 * * *", timedelta(days=1), "Asia/Tokyo"),
        ),
        ({"by": "0 7 * * *", "timezone": "Europe/Berlin"}, dg.FreshnessPolicy.time_window(timedelta(hours=49))),
        ({"by": "0 7 * * 1-5", "holidays": "XNYS"}, dg.FreshnessPolicy.time_window(timedelta(days=5))),
        ({"by": "0 7 */1 * 1"}, dg.FreshnessPolicy.time_window(timedelta(days=14))),
        ({"by": "daily", "holidays": "2024-07-04"}, dg.FreshnessPolicy.time_window(timedelta(hours=50))),
        ({"by": "0 7 29 2 *"}, None),
    ],
)
def test_no_punctual_vendor_fails_the_freshness_policy(expect, policy):
    assert freshness_policy(Expect(**expect), 2024) == policy


def test_on_time_fails_at_a_deadline_and_no_backfill_mends_it(embedded, dagster, monkeypatch):
    year = datetime.now(UTC).year + 2
    holidays = [f"{year + n}-01-01" for n in (-1, 1)]
    embedded.config(expect={"by": "0 7 1 1 *", "timezone": "Asia/Tokyo", "holidays": [*holidays, f"{year - 2}-01-01"]})
    dagster.reload()
    embedded.day(1, ids(1, 2))
    dagster.settle()
    deadline = datetime(year + 1, 12, 31, 22, tzinfo=UTC).timestamp()
    with monkeypatch.context() as clock:
        clock.setattr(time, "time", lambda: deadline - 1)
        assert not dagster.tick() and not dagster.problem("history", "on_time")
        clock.setattr(time, "time", lambda: deadline)
        assert not dagster.tick()
        assert f"due by {year + 2}-01-01 at 07:00 Asia/Tokyo" in dagster.problem("history", "on_time")
        assert dagster.backfill().success and dagster.problem("history", "on_time")


def test_partitions_and_checks_follow_accept_and_retract(embedded, dagster):
    embedded.day(1, ids(1, 20))
    held = embedded.day(2, ids(1, 2))
    dagster.settle()
    for job, shown in ("accept", ("loaded", 18)), ("retract", ("retracted", None)):
        result = launch(dagster, job, source="t", file=held)
        assert result.success
        assert [run.success for run in dagster.settle()] == [True] * (job == "accept")  # which clears the failed run
        assert not failed_checks(result) and dagster.shown("status", "deleted")[f"2024-01-02 {held}"] == shown
    [event] = launch(dagster, "accept", source="t", file="t_2024-01-03.csv").get_step_failure_events()
    assert "Did you mean" in event.step_failure_data.user_failure_data.description


@pytest.mark.parametrize(("zone", "expected"), [({}, "UTC"), ({"timezone": "Europe/Paris"}, "Europe/Paris")])
def test_a_schedule_takes_the_place_of_polling(embedded, dagster, zone, expected):
    embedded.config(schedule={"cron": "0 6 * * *"} | zone)
    dagster.reload()
    embedded.day(1, ids(1, 2))
    assert dagster.settle() == []
    schedule = dagster.defs.resolve_schedule_def("tallybook_t_schedule")
    assert (schedule.execution_timezone, schedule.default_status) == (expected, dg.DefaultScheduleStatus.RUNNING)
    context = dg.build_schedule_context(repository_def=dagster.defs.get_repository_def())
    [request] = schedule.evaluate_tick(context).run_requests
    assert launch(dagster, "run", **request.run_config).success
    dagster.settle()
    assert list(dagster.shown("inserted").values()) == [(2,)]


def test_a_polled_source_is_listed_only_when_due_or_files_wait(embedded, dagster, monkeypatch):
    for module in "sensor", "partitions", "assets":
        monkeypatch.setattr(f"tallybook.orchestration.{module}.BATCH", 1)
    embedded.config(poll=3600)
    dagster.tick()
    embedded.day(1, ids(1, 1))
    embedded.day(2, ids(1, 2))
    for seconds, loaded in (3000, 0), (700, 1), (40, 2), (40, 2):
        skip_ahead(monkeypatch, seconds)
        dagster.settle()
        assert len(dagster.shown()) == loaded
    embedded.day(3, ids(1, 3))
    assert dagster.settle() == []


def test_a_purged_delivery_is_reported_and_fails_no_check(dagster):
    name = dagster.site.day(1, "id,v\n1,a\n")
    dagster.settle()
    dagster.site.cli("purge", "t", name, "--confirm")
    [result] = dagster.settle()
    assert result.success
    assert all(check.passed for check in result.get_asset_check_evaluations())
    assert list(dagster.shown("status").values()) == [("purged",)]
