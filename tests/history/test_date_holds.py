"""Holds for deliveries whose place in time is in doubt."""

import re
from datetime import UTC, datetime, timedelta

import pytest
import yaml

from support.site import ids
from tallybook.history.holds import dates


def days_ahead(days):
    return f"t_{datetime.now(UTC) + timedelta(days=days):%Y-%m-%d}.csv"


@pytest.mark.parametrize(
    ("older", "newer"),
    [
        ("roll_2022.csv", "roll_2023.csv"),
        ("s_Jan24.csv", "s_FEBRUARY24.csv"),
        ("s_310124.csv", "s_010224.csv"),
        ("2024/s_Jan.csv", "2024/s_Feb.csv"),
        ("s_Dec'23.csv", "s_Jan'24.csv"),
    ],
)
def test_a_name_that_contradicts_modification_times_is_held_until_the_advice_is_followed(embedded, older, newer):
    embedded.put(newer, "id,v\n1,new\n", modified="2024-03-01T00:00:00Z")
    embedded.put(older, "id,v\n1,old\n", modified="2024-03-02T00:00:00Z")
    embedded.run(code=1)
    status, reason = embedded.status(older, "status", "reason")
    assert (status, embedded.show()) == ("held", [(1, "new")])
    [entry] = re.findall("as_of: {.*?}", reason)
    embedded.config(**yaml.safe_load(entry))
    embedded.run()
    assert [row[-1] for row in embedded.history()] == ["old", "new"]


@pytest.mark.parametrize("is_one_by_one", [False, True])
def test_months_that_are_copied_in_alphabetical_order_get_the_same_holds_in_a_batch(embedded, is_one_by_one):
    months = {"Apr": "loaded", "Aug": "loaded", "Feb": "held", "Nov": "loaded", "Oct": "held"}
    for second, month in enumerate(months):
        embedded.put(f"s_{month}24.csv", ids(1, 2), modified=f"2025-01-01T00:00:0{second}Z")
        if is_one_by_one or month == "Oct":
            embedded.run(code=int(second >= 2))
    assert {row["name"][2:5]: row["status"] for row in embedded.read("status", "t")} == months


def test_only_loaded_names_of_the_same_scope_contradict_a_name(embedded):
    region = {"type": "text", "from_name": "^([a-z]+)_"}
    embedded.config(key=["id", "region"], scope=["region"], columns={"id": "integer", "v": "text", "region": region})
    for second, name in enumerate(["north_Feb24.csv", "south_Jan24.csv", "north_Jan24.csv"]):
        embedded.put(name, ids(1, 1), modified=f"2024-03-01T00:00:0{second}Z")
    embedded.run(code=1)
    assert (embedded.status("south_Jan24.csv"), embedded.status("north_Jan24.csv")) == ("loaded", "held")
    embedded.cli("retract", "t", "north_Feb24.csv")
    assert embedded.status("north_Jan24.csv") == "loaded"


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
