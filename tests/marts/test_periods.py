"""Marts by the hour, week, month or quarter, and marts with no period."""

from datetime import UTC, date, datetime

import pytest

from support.dagster import Marts, key, scheduling_instance
from support.marts import DAILY, EVENTS, events, mart
from tallybook.errors import ConfigError
from tallybook.marts.catalog import Catalog
from tallybook.project import Project
from tallybook.service.read.mart_view import ChosenDays, views_of
from tallybook.ui.report.mart_charts import cards

DAY = "DATE '{{ ds }}' AS date"
IN_PERIOD = "happened >= '{{ period_start }}' AND happened < '{{ period_end }}'"
HOURLY = f"SELECT TIMESTAMPTZ '{{{{ period_start }}}}' AS hour, count(*) AS n FROM history.t WHERE {IN_PERIOD}"
MONTHLY = f"SELECT {DAY}, count(*) AS n FROM history.t WHERE {IN_PERIOD}"
MONTHS = {"every": "month", "end": "2024-03-31"}


def numbers(site, name, order="date"):
    return [row["n"] for row in site.read("sql", f"SELECT n FROM marts.{name} ORDER BY {order}")]


def plan(site, name="m"):
    return Catalog(Project(site.root)).plan(name)


def test_month_ends_are_built_once_each_and_a_late_file_rebuilds_its_months(embedded):
    embedded.config(load="snapshot", key=["id"], columns={"id": "integer", "n": "integer"})
    live = f"SELECT {DAY}, sum(n)::INT AS n FROM {{{{ as_of('t') }}}}"
    mart(embedded, "m", live, every="month", end="2025-04-30")
    for day, n in ("2024-01-31", 1), ("2024-04-01", 4):
        embedded.put(f"t_{day}.csv", f"id,n\n1,{n}\n")
    assert "built 16 months from 2024-01-01 to 2025-04-01" in embedded.run()
    embedded.put("t_2024-02-29.csv", "id,n\n1,2\n")
    assert "built 2 months from 2024-02-01 to 2024-03-01" in embedded.run()
    assert numbers(embedded, "m") == [1, 2, 2, *[4] * 13]
    assert (
        "built 1 month from 2024-03-01" in embedded.cli("backfill", "m", "--from=2024-03-01", "--to=2024-03-31").output
    )
    assert "starts at 2024-03-01" in embedded.cli("preview", "m", "2024-03-02", code=2).output
    mart(embedded, "m", live, every="quarter", end="2024-06-30")
    embedded.run()
    assert numbers(embedded, "m") == [2, 4]


@pytest.mark.slow
def test_hours_feed_days_and_a_whole_table(site):
    site.config(**EVENTS)
    chart = {"charts": [{"title": "N", "y": "n", "x": "hour"}]}
    mart(site, "hourly", HOURLY, every="hour", end="2024-01-01", checks="SELECT count(*) FROM marts.hourly", **chart)
    by_day = f"SELECT {DAY}, sum(n)::INT AS n FROM marts.hourly WHERE date = '{{{{ ds }}}}'"
    mart(site, "daily", by_day, end="2024-01-01")
    total = {"charts": [{"title": "N", "y": "n", "kind": "number"}]}
    mart(site, "whole", "SELECT sum(n)::INT AS n FROM marts.daily", every="change", **total)
    site.day(1, events(1))
    assert "breaks" not in site.cli("plan").output
    assert "built 24 hours" in site.run()
    name = site.day(2, "happened,n\n2024-01-01 05:00:00,1\n")
    assert "built 1 hour from 2024-01-01T05:00" in site.run()
    assert numbers(site, "whole", "n") == [2]
    site.cli("retract", "t", name)
    assert numbers(site, "whole", "n") == [1]
    assert site.run().count("nothing new;") >= 3
    assert "on 24 hours" in site.cli("verify").output
    said = site.cli("backfill", "hourly", "--from=2024-01-01T22:00", "--downstream").output
    assert "built 2 hours" in said
    assert "marts.whole: built the table, with 1 row." in said
    assert "2024-01-01 23:00:00" in site.cli("preview", "hourly", "2024-01-01T23:00").output
    site.cli("preview", "whole", "all")
    project = Project(site.root)
    with project.open_stores() as stores:
        views = views_of(project, stores, ChosenDays())[0]
        [number], [], [line] = map(cards, views)
        assert [view.rows().total for view in views] == [1, 1, 24]
    assert number.numbers == [("N", "1")]
    assert len(line.plot.labels) == 24
    site.cli("report")


@pytest.mark.parametrize("entries", [{}, {"valid_from": "happened"}])
def test_an_hour_sees_the_rows_that_were_live_at_its_end(embedded, entries):
    columns = {"id": "integer", "happened": "timestamp", "n": "integer"}
    embedded.config(load="delta", key=["id"], columns=columns, **entries)
    live = "SELECT TIMESTAMPTZ '{{ period_start }}' AS hour, sum(n)::INT AS n FROM {{ as_of('t') }}"
    mart(embedded, "m", live, every="hour", end="2024-01-01")
    for hour in 0, 22:
        embedded.put(f"t_2024-01-01T{hour:02}0000.csv", f"id,happened,n\n1,2024-01-01 {hour:02}:00:00,{hour}\n")
        embedded.run()
    assert numbers(embedded, "m", "hour") == [0] * 22 + [22] * 2


@pytest.mark.slow
def test_dagster_builds_each_kind_of_period(embedded, tmp_path_factory):
    embedded.config(**EVENTS)
    embedded.day(1, events(1))
    embedded.run()
    mart(embedded, "hourly", HOURLY, every="hour", end="2024-01-01")
    mart(embedded, "monthly", MONTHLY, **MONTHS)
    mart(embedded, "quarterly", f"SELECT {DAY}, sum(n) AS n FROM marts.monthly", **MONTHS | {"every": "quarter"})
    mart(embedded, "whole", "SELECT sum(n)::INT AS n FROM marts.quarterly", every="change")
    with scheduling_instance(tmp_path_factory.mktemp("dagster")) as instance:
        dagster = Marts(embedded, instance)
        assert [result.success for result in dagster.build()] == [True] * 4
        assert instance.get_materialized_partitions(key("monthly")) == {"2024-01-01", "2024-02-01", "2024-03-01"}
        assert len(instance.get_materialized_partitions(key("hourly"))) == 24
        assert instance.get_latest_materialization_event(key("whole"))
    assert numbers(embedded, "whole", "n") == [1]


@pytest.mark.parametrize(
    ("every", "start", "spelled", "due"),
    [
        (
            "hour",
            datetime(2024, 2, 29, 23, tzinfo=UTC),
            "2024-02-29 23:00:00+00 2024-03-01 00:00:00+00 2024-02-29",
            "2024-05-15T09:00",
        ),
        ("day", date(2024, 2, 29), "2024-02-29 2024-03-01 2024-02-29", "2024-05-14"),
        ("week", date(2024, 2, 26), "2024-02-26 2024-03-04 2024-03-03", "2024-05-06"),
        ("month", date(2024, 2, 1), "2024-02-01 2024-03-01 2024-02-29", "2024-04-01"),
        ("quarter", date(2024, 10, 1), "2024-10-01 2025-01-01 2024-12-31", "2024-01-01"),
    ],
)
def test_a_periods_macros_and_schedule(embedded, every, start, spelled, due):
    query = "SELECT *, '{{ period_start }} {{ period_end }} {{ last_ds }}' FROM range(1)"
    mart(embedded, "m", query, every=every, end="2024-06-30")
    found = plan(embedded)
    assert f"'{spelled}'" in found.query.for_day(start, "duckdb")
    assert str(found.mart.due_day(datetime(2024, 5, 15, 10, 30, tzinfo=UTC))) == due


def test_a_period_waits_for_the_periods_that_end_in_it(embedded):
    embedded.config(**EVENTS)
    mart(embedded, "weekly", MONTHLY, every="week", start="2024-02-05", end="2024-03-31")
    mart(embedded, "m", f"SELECT {DAY} FROM marts.weekly", **MONTHS)
    mart(embedded, "daily", f"SELECT {DAY} FROM marts.m")
    assert [start.day for start in plan(embedded).window(date(2024, 2, 1), "weekly")] == [5, 12, 19]
    assert [plan(embedded, "daily").window(date(2024, 1, day), "m") for day in (30, 31)] == [[], [date(2024, 1, 1)]]


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ({"start": "2024-01-01", "columns": {"v": {"type": "text", "allow": "emptied"}}}, "only for a source's column"),
        ({"every": "week", "start": "2024-01-02"}, "first day of a week, such as 2024-01-01"),
        ({"every": "month"}, "last day of a month, such as 2024-01-31"),
        ({"every": "hour"}, "needs an `hour` column"),
        ({"every": "change"}, "has no macros"),
        ({"every": "change", "start": "2024-01-01"}, "does not apply"),
    ],
)
def test_a_period_that_does_not_fit_is_refused(embedded, entries, problem):
    mart(embedded, "m", DAILY, **entries)
    with pytest.raises(ConfigError, match=problem):
        plan(embedded)
