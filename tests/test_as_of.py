from datetime import UTC, datetime

import pytest

from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in, sort_name


@pytest.mark.parametrize(
    ("name", "moment"),
    [
        ("t_2024-01-31.csv", "2024-01-31"),
        ("t20240131.csv", "2024-01-31"),
        ("t_2024_1_5.csv", "2024-01-05"),
        ("2024.01.31 t (2).csv", "2024-01-31"),
        ("2024/01/31/part-00007.csv", "2024-01-31"),
        ("year=2024/month=1/day=31/hour=09/t.csv", "2024-01-31T09:00"),
        ("2024-01/t_20240131.csv", "2024-01-31"),
        ("2024-01-31/t_2024-01-31T0930.csv", "2024-01-31T09:30"),
        ("t_2024-01-31_2024-01-31.csv", "2024-01-31"),
        ("sp500_2024-01-31_v2.csv", "2024-01-31"),
        ("2024-01/31.csv", "2024-01-31"),
        ("202401/31/t.csv", "2024-01-31"),
        ("2024-01/02_north.csv", "2024-01-01"),
        ("t 2024-01-31 9.30.05 PM.csv", "2024-01-31T21:30:05"),
        ("t_2024-01.csv", "2024-01-01"),
        ("t_202401.csv", "2024-01-01"),
        ("t_2024013109.csv", "2024-01-31T09:00:00"),
        ("t_20240131_093005.csv", "2024-01-31T09:30:05"),
        ("t_20240131202401.csv", "2024-01-31T20:24:01"),
        ("t_2024-01-31T09:30:05.250Z.csv", "2024-01-31T09:30:05.25"),
        ("t_2024-01-31T0930+0100.csv", "2024-01-31T08:30"),
        ("t_2024-01-31T0930+01.csv", "2024-01-31T08:30"),
        ("t_2024-01-31T0930-0500.csv", "2024-01-31T14:30"),
        ("t_2024-01-31T09-30-05-05:00.csv", "2024-01-31T14:30:05"),
        ("t 2024-01-31 09.30.05 PM.csv", "2024-01-31T21:30:05"),
        ("t_2024-01-31_1230am.csv", "2024-01-31T00:30"),
        ("t_2024-01-31_1230_amsterdam.csv", "2024-01-31T12:30"),
        ("nav_2024Q2.csv", "2024-04-01"),
        ("2024/q4/nav.csv", "2024-10-01"),
        ("Q3 2024 nav.csv", "2024-07-01"),
        ("t_2024-W05.csv", "2024-01-29"),
        ("t_2025W01-3.csv", "2025-01-01"),
        ("2024Q1/t_2024-02-15.csv", "2024-02-15"),
    ],
)
def test_the_date_in_a_name(name, moment):
    assert date_in(name) == datetime.fromisoformat(moment).replace(tzinfo=UTC)


@pytest.mark.parametrize("name", ["t.csv", "t_2024.csv", "part-00001.csv", "t_1706659200.csv", "market_2024.csv"])
def test_a_name_without_a_date(name):
    assert date_in(name) is None


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("t_2024-01-01_2024-01-31.csv", "two different dates"),
        ("t_20240101-20240131.csv", "two different dates"),
        ("2024-02/t_2024-01-31.csv", "two different dates"),
        ("t_01-02-2024.csv", "not year-month-day"),
        ("t_01-02-2024_10.csv", "not year-month-day"),
        ("t_2024-01-31_01-02-2024.csv", "not year-month-day"),
        ("t_31012024.csv", "not year-month-day"),
        ("t_24-01-31.csv", "not year-month-day"),
        ("t Jan 2024.csv", "not year-month-day"),
        ("t_2024Q1-2024Q2.csv", "two different dates"),
        ("t_2024-W53.csv", "not a real date"),
        ("t_2023-02-29.csv", "not a real date"),
        ("t_2024-31-01.csv", "not a real date"),
    ],
)
def test_a_name_that_would_take_a_guess_says_what_to_set(name, words):
    with pytest.raises(UnreadableError, match=f"{words}.*as_of"):
        date_in(name)


@pytest.mark.parametrize(
    ("name", "format", "moment"),
    [
        ("in/t_01-02-2024_v3.csv", "%d-%m-%Y", "2024-02-01"),
        ("t_240131.csv", "%y%m%d", "2024-01-31"),
        ("t_3Q24.csv", "%qQ%y", "2024-07-01"),
        ("t_1706659200.csv", "%s", "2024-01-31"),
        ("t_1706659200250.csv", "%s", "2024-01-31T00:00:00.25"),
        ("t_100%_2024.csv", "%%_%Y", "2024-01-01"),
        ("t JAN 2024.csv", "%b %Y", "2024-01-01"),
        ("t_january24.csv", "%b%y", "2024-01-01"),
        ("t_5-Sept-24.csv", "%d-%B-%y", "2024-09-05"),
        ("t_2024-01-01_to_2024-01-31.csv", "to_%Y-%m-%d", "2024-01-31"),
        ("2024-01-31-5.json.gz", "%Y-%m-%d-%H", "2024-01-31T05:00"),
        ("t(31.01.2024 0930+0100).csv", "(%d.%m.%Y %H%M%z)", "2024-01-31T08:30"),
    ],
)
def test_a_format_is_found_anywhere_in_the_name(name, format, moment):
    assert date_in(name, format) == datetime.fromisoformat(moment).replace(tzinfo=UTC)


def test_a_name_that_lacks_the_format_fails():
    with pytest.raises(UnreadableError, match="no date like %d-%m-%Y"):
        date_in("t_101-02-2024.csv", "%d-%m-%Y")


def test_numbers_in_names_sort_as_numbers():
    names = ["a.csv", "a1.csv", "a02.csv", "a2.csv", "a10.csv", "a10_2.csv", "a10_10.csv", "b.csv"]
    assert sorted(names, key=sort_name) == names != sorted(names)


def test_names_sort_before_their_endings():
    names = ["d.csv", "d.csv.gz", "d/x.csv", "d (1).csv", "d-2.csv.gz", "d-2/x.csv", "d-10.csv", "d_b.csv"]
    assert sorted(set(names), key=sort_name) == names
