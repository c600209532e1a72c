"""Holds for deliveries whose place in time is in doubt."""

from datetime import UTC, datetime, timedelta

import pytest

from support.site import ids
from tallybook.history.holds import dates


def days_ahead(days):
    return f"t_{datetime.now(UTC) + timedelta(days=days):%Y-%m-%d}.csv"


@pytest.mark.parametrize(
    ("older", "newer", "format"),
    [
        ("roll_2022.csv", "roll_2023.csv", "%Y"),
        ("stock_240101.csv", "stock_240301.csv", "%y%m%d"),
        ("t_1704067200.csv", "t_1709251200.csv", "%s"),
    ],
)
def test_digits_that_contradict_modification_times_are_a_date_to_be_read(embedded, older, newer, format):
    embedded.put(newer, "id,v\n1,new\n", modified="2024-03-01T00:00:00Z")
    embedded.put(older, "id,v\n1,old\n", modified="2024-03-02T00:00:00Z")
    assert "as_of" in embedded.run(code=1)
    assert (embedded.status(older), embedded.show()) == ("held", [(1, "new")])
    embedded.config(as_of={"format": format})
    embedded.run()
    assert [row[-1] for row in embedded.history()] == ["old", "new"]


@pytest.mark.parametrize(
    ("first", "second", "config"),
    [("t_9.csv", "t_10.csv", {}), ("b_2.csv", "a_1.csv", {}), ("t_2.csv", "t_1.csv", {"as_of": "modified"})],
)
def test_undated_names_that_contradict_nothing_load(embedded, first, second, config):
    embedded.config(**config)
    embedded.put(first, "id,v\n1,old\n", modified="2024-03-01T00:00:00Z")
    embedded.put(second, "id,v\n1,new\n", modified="2024-03-02T00:00:00Z")
    embedded.run()
    assert embedded.show() == [(1, "new")]


@pytest.mark.parametrize(
    ("first", "second", "status"),
    [
        ("31_0059", "31_0060", "held"),
        ("31_0059", "31_0100", "loaded"),
        ("30_0060", "31_0059", "loaded"),
        ("31", "31_0059", "loaded"),
    ],
)
def test_digits_after_a_date_are_a_time_in_all_names_of_a_day_or_in_none(embedded, first, second, status):
    embedded.config(load="delta")
    embedded.put(f"t_2024-01-{first}.csv", ids(1, 1))
    embedded.put(name := f"t_2024-01-{second}.csv", ids(2, 2))
    embedded.run(code=int(status == "held"))
    assert embedded.status(name) == status


@pytest.mark.parametrize(("days", "status", "code"), [(1, "loaded", 0), (3, "pending", 0), (400, "held", 1)])
def test_a_delivery_from_the_future_does_not_pose_as_the_present(embedded, days, status, code):
    embedded.put(name := days_ahead(days), ids(1, 1))
    embedded.run(code=code)
    assert embedded.status(name) == status
    embedded.cli("accept", "t", name)
    assert embedded.status(name) == "loaded"


def test_an_early_delivery_loads_when_its_time_has_come(embedded, monkeypatch):
    class Later(datetime):
        @classmethod
        def now(cls, tz=None):
            return datetime.now(tz) + timedelta(days=3)

    embedded.put(name := days_ahead(3), ids(1, 1))
    embedded.run()
    monkeypatch.setattr(dates, "datetime", Later)
    embedded.run()
    assert embedded.status(name) == "loaded"


@pytest.mark.parametrize(
    ("first", "second"), [("t_2024-01-01.csv", "t_2204-01-02.csv"), ("t_2024-9.csv", "t_2024-10.csv")]
)
def test_digits_are_a_date_in_all_names_of_a_series_or_in_none(embedded, first, second):
    embedded.put(first, ids(1, 1))
    embedded.run()
    embedded.put(second, ids(1, 2))
    assert "as_of" in embedded.run(code=1)
    assert embedded.status(second) == "held"
