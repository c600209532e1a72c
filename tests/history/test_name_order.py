"""Which names contradict the order of their files' modification times."""

import random
import uuid
from datetime import UTC, datetime, timedelta

import pytest

from tallybook.model.dating import date_in
from tallybook.model.name_order import Named, NameOrder

SOON_AFTER, YEARS_AFTER = datetime(2024, 3, 1, tzinfo=UTC), datetime(2026, 12, 31, tzinfo=UTC)
FORMATS = [
    *("%y%m%d", "%d%m%y", "%m%d%y", "%d_%m_%y", "%d%b%y", "%B %d, %y", "%y-%b-%d", "%d%m%y_%H%M", "%Y%j"),
    *("%b%d", "%m%d", "%d%m"),
]


def contradictions(files):
    """Load each pair of a name and a modification time, unless it is contradicted. Return those that are, by name."""
    order, found = NameOrder(), {}
    for name, modified in files:
        stated = date_in(name) if name.startswith("dated") else None
        named = Named(name, (stated or modified, name), is_dated=bool(stated))
        if not stated and (contradiction := order.contradiction(named)):
            found[name] = contradiction
        else:
            order.add(named)
    return found


def copied(names, at=SOON_AFTER):
    return [(f"{name}.csv", at + timedelta(seconds=second)) for second, name in enumerate(names)]


@pytest.mark.parametrize("at", [SOON_AFTER, YEARS_AFTER])
@pytest.mark.parametrize(
    ("newer", "older", "format"),
    [
        ("s_Feb24", "s_Jan24", "%b%y"),
        ("s_jan-24", "s_DECEMBER-23", "%b-%y"),
        ("s_Oct23", "s_Sept23 (copy)", "%b%y"),
        ("salesFeb2024", "salesJan2024", "%b%Y"),
        ("stockfeb24", "stockjan24", "%b%y"),
        ("north_24Feb", "south_24Jan", "%y%b"),
        ("s_01feb24", "s_31jan24", "%d%b%y"),
        ("s Feb 1, 24", "s Jan 31, 24", "%b %d, %y"),
        ("s_010224", "s_310124", "%d%m%y"),
        ("s_1.2.24", "s_31.1.24", "%d.%m.%y"),
        ("s_010124", "s_123123", "%m%d%y"),
        ("D240201", "D240131", "%y%m%d"),
        ("feed_1124_240201", "feed_1124_240131", "%y%m%d"),
        ("s_240131_1830", "s_240131_0900", "%y%m%d_%H%M"),
        ("s_0124", "s_1223", "%m%y"),
        ("s_01_2024", "s_12_2023", "%m_%Y"),
        ("s_Q1_24", "s_Q4_23", "Q%q_%y"),
        ("s_2024001", "s_2023365", "%Y%j"),
        ("roll_2023", "roll_2022", "%Y"),
        ("s_1709251200", "s_1704067200", "%s"),
    ],
)
def test_an_older_name_that_comes_later_is_contradicted_and_a_format_puts_it_right(newer, older, format, at):
    [found] = contradictions(copied([newer, older], at)).values()
    assert found.other.name == f"{newer}.csv"
    [advised] = [advised for advised in found.formats if format in advised]
    assert date_in(f"{older}.csv", advised) < date_in(f"{newer}.csv", advised)
    assert not contradictions(copied([older, newer], at))


@pytest.mark.parametrize(
    "names",
    [
        ["s_February", "s_January"],
        ["s_Feb01", "s_Jan15"],
        ["s_2", "s_1"],
        ["s_0122", "s_0123", "s_0124", "s_0222"],
        ["s_Jan24_part2", "s_Jan24_part1"],
        ["dated_2024-02-01", "s_Jan24"],
        ["s_latest", "s_Feb24", "s_Jan24"],
        [*(f"export_{number}" for number in range(20)), "s_Feb24", "s_Jan24"],
    ],
    ids=lambda names: names[-1],
)
def test_only_the_last_of_these_is_contradicted(names):
    assert list(contradictions(copied(names))) == [f"{names[-1]}.csv"]


def test_a_late_file_with_an_old_modification_time_is_compared_with_the_later_ones():
    late = [("s_Jan24.csv", SOON_AFTER), ("s_Feb24.csv", SOON_AFTER - timedelta(days=1))]
    assert list(contradictions(late)) == ["s_Feb24.csv"]


def test_two_readings_that_disagree_both_count_unless_only_one_is_recent():
    names = ["s_010224", "s_020124"]  # in order if the month comes first
    assert set(contradictions(copied(names))["s_020124.csv"].formats) == {"%d%m%y", "%m%d%y"}
    on_their_days = [datetime(2024, 1, 2, tzinfo=UTC), datetime(2024, 2, 1, tzinfo=UTC)]
    assert not contradictions(zip(names, on_their_days, strict=True))


@pytest.mark.parametrize(("formats", "step"), [(FORMATS, 1), (FORMATS, 7), (["%b%y", "%m%y", "%y%m", "%B"], 31)])
def test_files_that_arrive_the_day_after_their_date_are_never_contradicted(formats, step):
    for format in formats:
        days = [datetime(2023, 12, 1, 6, tzinfo=UTC) + timedelta(days=count * step) for count in range(45)]
        assert not contradictions((f"s_{day:{format}}.csv", day + timedelta(days=1)) for day in days), format


@pytest.mark.parametrize(("format", "step"), [("%m%y", 31), ("%b%d", 1), ("%d%m%y", 1)])
def test_a_long_series_that_is_copied_in_order_years_later_is_not_contradicted(format, step):
    days = [datetime(2021, 1, 1, tzinfo=UTC) + timedelta(days=count * step) for count in range(60)]
    assert not contradictions(copied([f"s_{day:{format}}" for day in days], YEARS_AFTER))


def test_running_numbers_ids_and_words_are_no_dates():
    rng = random.Random(1)
    series = [[f"s_{n:04}" for n in range(first, first + 40)] for first in (1, 150, 1190, 2390, 101190, 110120)]
    series += [[f"s_{n:04}" for n in range(750, 1100, 23)]]
    series += [[f"s_{uuid.UUID(int=rng.getrandbits(128))}" for _ in range(40)]]
    series += [[f"s_{rng.getrandbits(4 * digits):x}" for _ in range(40)] for digits in (6, 8, 32)]
    series += [[f"s_{rng.randrange(10**digits)}" for _ in range(40)] for digits in (6, 10)]
    series += [["decimal_24", "market_24", "janitor_24"], ["24_market", "24_febrile"], ["s_1_12", "s_2_10"]]
    for names in series:
        assert not contradictions(copied(names)), names[0]
