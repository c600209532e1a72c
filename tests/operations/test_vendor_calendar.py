"""When a vendor's files are due."""

import datetime as datetime_module
import time
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from types import SimpleNamespace
from unittest.mock import Mock

import duckdb
import jinja2
import pytest
import yaml

from tallybook.config import document
from tallybook.config.expect import Expect
from tallybook.errors import ConfigError
from tallybook.model.vendor_calendar import VendorCalendar
from tallybook.service.attention.outbox import Journal
from tallybook.service.attention.overdue import overdue
from tallybook.service.read.dbt_deadlines import cutoff_template

NEW_YORK = "timezone: America/New_York"
EXCHANGE = f"by: 0 7 * * 1-5, {NEW_YORK}, holidays: XNYS"


def calendar(entries):
    return VendorCalendar(document.validate(document.parse(f"{{{entries}}}", "t"), "t", Expect))


def utc(text):
    return text and datetime.fromisoformat(text).replace(tzinfo=UTC)


@pytest.mark.parametrize(
    ("holidays", "closed", "working"),
    [
        ("us", "2021-12-31", "2024-03-29"),  # New Year's Day of 2022 was observed on the Friday before
        ("NO", "2024-05-17", "2024-05-16"),
        ("de-by", "2024-01-06", "2024-08-08"),
        ("DE-AUGSBURG", "2024-08-08", "2024-08-09"),
        ("nyse", "2024-03-29", "2024-11-29"),  # a half day is no holiday
        ("[XNYS, 2024-10-14]", "2024-10-14", "2024-11-11"),
        ("'20241014'", "2024-10-14", "2025-10-14"),
    ],
)
def test_holidays(holidays, closed, working):
    vendor = calendar(f"by: daily, holidays: {holidays}")
    assert [vendor.is_holiday(date.fromisoformat(day)) for day in (closed, working)] == [True, False]


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ("by: dayly", "Did you mean 'daily'"),
        ("by: '@daily'", "Did you mean 'daily'"),
        ("by: 0 0 7 * * *", "five fields"),
        ("by: 0 7 30 2 *", "bad day-of-month"),
        ("by: 0 7 */31 * 1#3", "never comes"),
        ("by: daily, timezone: New_York", "Did you mean 'America/New_York'"),
        ("by: daily, holidays: XNYZ", "Did you mean 'XN"),
        ("by: '* * 25 12 *', holidays: US", "no file would be due"),
        ("by: daily, holidays: MON", "not the code of a country"),
        ("by: daily, holidays: ''", "not the code of a country"),
        ("by: daily, holidays: DE-BAY", "Did you mean 'DE-BY'"),
        ("by: daily, holidays: [US, 2024-02-30]", "holidays.1: '2024-02-30' is not a date"),
    ],
)
def test_mistakes(entries, says):
    with pytest.raises(ConfigError, match=says):
        calendar(entries)


@pytest.mark.parametrize(
    ("by", "zone", "after", "deadlines"),
    [
        ("30 2 * * *", "America/New_York", "2024-03-09 08:00", ["2024-03-10 07:00", "2024-03-11 06:30"]),
        ("30 1 * * *", "America/New_York", "2024-11-03 05:00", ["2024-11-03 05:30", "2024-11-04 06:30"]),
        ("30 1 * * *", "America/New_York", "2024-11-03 06:10", ["2024-11-04 06:30"]),
        ("0 * * * *", "America/New_York", "2024-11-03 04:30", ["2024-11-03 05:00", "2024-11-03 06:00"]),
        ("0 * * * *", "America/New_York", "2024-03-10 06:00", ["2024-03-10 07:00", "2024-03-10 08:00"]),
        ("0 0 * * *", "America/Santiago", "2024-09-07 05:00", ["2024-09-08 04:00", "2024-09-09 03:00"]),
        ("0 * * * 0", "America/Santiago", "2024-09-07 05:00", ["2024-09-08 04:00", "2024-09-08 05:00"]),
        ("0 0 * * *", "America/Havana", "2024-11-02 05:00", ["2024-11-03 04:00", "2024-11-04 05:00"]),
    ],
)
def test_deadlines_when_the_clocks_change(by, zone, after, deadlines):
    found = calendar(f"by: {by}, timezone: {zone}").deadlines(utc(after))
    assert list(islice(found, len(deadlines))) == list(map(utc, deadlines))


@pytest.mark.parametrize(
    ("entries", "arrival", "due"),
    [
        (EXCHANGE, "2024-03-08 11:00", "2024-03-11 11:00"),  # a weekend, in which the clocks change
        (EXCHANGE, "2024-03-28 11:00", "2024-04-01 11:00"),  # on the stroke of the deadline before Good Friday
        (EXCHANGE, "2024-03-30 11:00", "2024-04-02 11:00"),  # on Saturday, for Monday
        ("by: 0 7 * * *, timezone: Asia/Tokyo, holidays: 2024-01-03", "2024-01-01 21:00", "2024-01-03 22:00"),
        ("by: '* * * * *', holidays: [2024-01-02, 2024-01-03]", "2024-01-01 23:58:30", "2024-01-04 00:00"),
        ("by: daily", "2024-07-03 10:00", "2024-07-04 12:00"),
        ("by: daily, holidays: US", "2024-07-03 10:00", "2024-07-05 12:00"),
        (f"by: hourly, {NEW_YORK}, holidays: US", "2024-07-04 10:00", "2024-07-05 05:30"),
        (f"by: daily, {NEW_YORK}, holidays: 2024-03-10", "2024-03-09 10:00", "2024-03-11 11:00"),  # of 23 hours
    ],
)
def test_when_the_next_delivery_is_overdue(entries, arrival, due):
    assert calendar(entries).overdue_at(utc(arrival)) == utc(due)


@pytest.mark.parametrize(
    ("modified", "fetched", "due"),
    [
        ("2024-03-05 06:00", "2024-03-05 07:00:02", "2024-03-06 07:00"),  # by a run that starts at the deadline
        ("2024-03-01 18:00", "2024-03-04 09:00", "2024-03-05 07:00"),  # Friday evening's file, on Monday
        ("2024-03-05 07:01", "2024-03-05 09:00", "2024-03-07 07:00"),  # a late file counts for the next deadline
        ("2024-03-05 06:00", "2024-03-06 06:00", "2024-03-07 07:00"),  # a copy that has kept its time
        ("1970-01-01 00:00", "2024-03-05 09:00", "2024-03-07 07:00"),
        ("2030-01-01 00:00", "2024-03-05 06:00", "2024-03-06 07:00"),
    ],
)
def test_a_file_that_is_fetched_just_after_its_deadline_does_not_excuse_the_next(modified, fetched, due):
    assert calendar("by: 0 7 * * 1-5").overdue_at(utc(fetched), utc(modified)) == utc(due)


def test_a_first_delivery_is_due_by_the_calendar_from_when_it_was_first_missed(monkeypatch):
    source, journal = (
        SimpleNamespace(name="t", origin="inbox", enabled=True, expect=calendar(EXCHANGE).expect),
        Journal(),
    )
    for now, alerts in ("2024-03-28 10:00", 0), ("2024-04-01 10:59", 0), ("2024-04-01 11:00", 1):
        monkeypatch.setattr(time, "time", utc(now).timestamp)
        journal.update({"t": list(overdue(source, []))})
        assert len(journal.due("webhook")) == alerts


def rendered(template, now):
    return template.render(run_started_at=now, modules={"datetime": datetime_module})


@pytest.mark.parametrize(
    "entries",
    [
        EXCHANGE,
        "by: 30 2 * * *, timezone: Australia/Sydney, holidays: AU",
        "by: '*/20 * * * *', timezone: Europe/Berlin, holidays: 2024-03-29",
        "by: 0 0 L * *",
        "by: daily, timezone: Europe/Berlin, holidays: [DE, 2024-03-31]",
    ],
)
def test_dbt_finds_a_source_overdue_at_the_same_moment(entries):
    vendor = calendar(entries)
    template = jinja2.Template(cutoff_template(vendor.expect, 2024))
    for hours in range(0, 12 * 24, 7):  # over Easter, and a change of the clocks in each hemisphere
        arrival = utc("2024-03-27 00:00") + timedelta(hours=hours)
        due = vendor.overdue_at(arrival)
        before, at = (utc(rendered(template, now).strip(" '")) for now in (due - timedelta(seconds=1), due))
        assert before < arrival <= at


def test_the_query_for_dbt_gives_the_last_load_only_once_it_is_overdue(embedded):
    embedded.config(expect="0 7 * * *")
    [source] = yaml.safe_load(embedded.cli("dbt").stdout)["sources"]
    globals_ = {"api": Mock(**{"Relation.create.return_value": "spans"}), "this": Mock(), "exceptions": Mock()}
    template = jinja2.Environment().from_string(source["tables"][0]["config"]["loaded_at_query"], globals_)
    load = datetime.now(UTC).replace(hour=6) - timedelta(days=5)
    with duckdb.connect() as db:
        db.execute("CREATE TABLE spans AS SELECT 't' AS source, ? AS known_from", [load])
        for hours, is_fresh in (23, True), (25, False):
            query = rendered(template, load + timedelta(hours=hours))
            assert db.execute(f"SELECT ({query}) > now() - INTERVAL 1 MINUTE").fetchone() == (is_fresh,)
    globals_["exceptions"].raise_compiler_error.assert_not_called()
    rendered(template, load + timedelta(days=4 * 365))
    globals_["exceptions"].raise_compiler_error.assert_called_once()
