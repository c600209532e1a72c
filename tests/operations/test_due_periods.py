"""Which files were due, and which of them came late or not at all."""

import random
from datetime import UTC, date, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.model.due import due_periods
from tallybook.model.gaps import find_gaps
from tallybook.model.manifest import Event, Manifest
from tallybook.model.timeline import Timeline
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention
from tallybook.service.attention.missing_files import missing_files
from tallybook.service.read.arrivals import arrivals

MARKS = {"on_time": ".", "late": "L", "missing": "M", "backfilled": "b"}
# Good Friday was on 29 March 2024, and Memorial Day on Monday 27 May.
EASTER = ["03-25", "03-26", "03-27", "03-28", "04-01", "04-02"]
MAY = ["05-21", "05-22", "05-23", "05-24", "05-28", "05-29"]


def exchange(by, **more):
    return {"expect": {"by": by, "timezone": "America/New_York", "holidays": "XNYS"}, **more}


def sent(days, at, after=0):
    """Return a file for each day, which is found at this time so many days later."""
    return [f"t_2024-{day} {date.fromisoformat(f'2024-{day}') + timedelta(after):%m-%d}T{at}" for day in days]


def series(config, files):
    """Make a timeline of files such as "NAME FOUND [MODIFIED]", whose times are the vendor's, in 2024."""
    base = {"name": "t", "files": "*", "key": "id", "columns": {"id": "text"}}
    source = Source.model_validate(base | config)
    found = enumerate(map(str.split, files), 1)
    manifests = [manifest(n, name, moment(source, at[0]), moment(source, at[-1])) for n, (name, *at) in found]
    return source, Timeline(source, manifests)


def manifest(sqn, name, found, modified):
    facts = {"size": 0, "checksum": "", "origin_version": "", "undated_as_of": modified}
    return Manifest(sqn=sqn, name=f"{name}.csv", events=[Event(step="raw", at=found)], **facts)


def moment(source, text):
    zone = ZoneInfo(source.expect.timezone if source.expect else "UTC")
    return datetime.fromisoformat(f"2024-{text}").replace(tzinfo=zone).astimezone(UTC)


WEEKDAYS = exchange("0 7 * * 1-5")
NEXT_DAY = [*sent(EASTER[:3], "06:00", 1), "t_2024-03-28 04-01T06:00", *sent(EASTER[4:], "06:00", 1)]
REGIONS = {
    "columns": {"id": "text", "r": {"type": "text", "from_name": "^(.)_"}},
    "scope": ["r"],
    "expect": "0 7 * * *",
}
BY_REGION = [*sent(EASTER[:3], "06:00"), "u_2024-03-26 03-26T06:00"]
CASES = {
    "a holiday": (WEEKDAYS, sent(EASTER, "06:00"), "04-03T06:59", "......"),
    "missing up to now": (WEEKDAYS, sent(EASTER[:2] + EASTER[3:], "06:00"), "04-04T07:00", "..M...MM"),
    "always late": (WEEKDAYS, sent(EASTER, "07:30"), "04-02T12:00", "bLLLLL"),
    "sometimes late": (WEEKDAYS, sent(EASTER[:5], "06:00") + sent(EASTER[5:], "07:30"), "04-02T12:00", ".....L"),
    "a correction": (WEEKDAYS, [*sent(EASTER[:2], "06:00"), "t_2024-03-25 03-26T09:00"], "03-26T12:00", ".."),
    "a late run": (WEEKDAYS, [f"t_2024-{d} {d}T09:00 {d}T06:00" for d in EASTER], "04-02T12:00", "b....."),
    "an old time": (WEEKDAYS, ["t_2024-03-25 03-25T06:00", "t_2024-03-26 03-26T09:00 01-01"], "03-26T12:00", ".L"),
    "a time at which it was not there": (
        WEEKDAYS,
        [*sent(["03-25", "03-27"], "06:00"), "t_2024-03-26 03-27T09:00 03-26T06:00"],
        "03-27T12:00",
        ".L.",
    ),
    "history added later": (WEEKDAYS, ["t_2024-03-28 03-28T06:00", "t_2024-03-26 03-28T09:00"], "03-28T12:00", "bM."),
    "next weekday": (WEEKDAYS, NEXT_DAY, "04-03T12:00", "......"),
    "next weekday, from the first file": (WEEKDAYS, NEXT_DAY[:1], "03-26T12:00", "."),
    "one file a day late": (WEEKDAYS, ["t_2024-03-21 03-25T06:00", "t_2024-03-25 03-26T06:00"], "03-26T12:00", "bMLM"),
    "next weekday by lag": (WEEKDAYS | {"as_of": {"lag": "30h"}}, NEXT_DAY[3:5], "04-03T07:00", "..M"),
    "next day": (exchange("0 7 * * 2-6"), sent(EASTER, "06:00", 1), "04-03T12:00", "......"),
    "next day, Monday off": (exchange("0 7 * * 2-6"), sent(MAY, "06:00", 1), "05-30T12:00", "......"),
    "next day, late": (exchange("0 7 * * 2-6"), sent(MAY, "07:30", 1), "05-30T12:00", "bLLLLL"),
    "next day, missing": (exchange("0 7 * * 2-6"), sent(EASTER[:3] + EASTER[4:], "06:00", 1), "04-03T12:00", "...M.."),
    "Friday's on Monday": (
        exchange("0 7 * * 1"),
        ["t_2024-03-15 03-18T06:00", "t_2024-03-22 03-25T07:30", "t_2024-03-28 04-01T06:00"],
        "04-08T12:00",
        ".L.M",
    ),
    "a weekly deadline on a holiday": (exchange("0 7 * * 1"), sent(["05-17", "05-31"], "18:00"), "06-04T12:00", ".."),
    "month's end": (exchange("0 7 5 * *"), sent(["01-31", "02-29", "04-30"], "06:00", 5), "05-06T12:00", "..M."),
    "month": (
        exchange("0 7 5 * *"),
        [f"t_2024-0{month} 0{month + 1}-04T12:00" for month in (1, 2, 3, 5)],
        "06-06T12:00",
        "...M.",
    ),
    **{
        zone: ({"expect": {"by": "0 7 * * 1-5", "timezone": zone}}, sent(EASTER, "06:00"), "04-02T12:00", "....M..")
        for zone in ("Asia/Tokyo", "Pacific/Auckland", "America/Los_Angeles")
    },
    "twice a day, by time": (
        {"expect": "0 7,19 * * *"},
        ["t_2024-03-25T0630 03-25T06:40", "t_2024-03-25T1910 03-25T19:15", "t_2024-03-26T1830 03-26T18:40"],
        "03-26T20:00",
        ".LM.",
    ),
    "twice a day, by date": (
        {"expect": "0 7,19 * * *"},
        [f"t_2024-03-{day}_{part} 03-{day}T{hour}:00" for day in (25, 26) for part, hour in (("a", "06"), ("b", 18))],
        "03-27T08:00",
        "....M",
    ),
    "undated": (WEEKDAYS, ["t 03-25T06:00", "t 03-25T22:00", "t 03-27T07:30", "t 04-01T06:00"], "04-01T12:00", "..LM."),
    "undated, before a holiday": (WEEKDAYS, ["t 03-27T22:00", "t 03-28T22:00"], "04-01T12:00", ".."),
    "daily": (exchange("daily"), sent(["03-18", "03-19", "03-20", "03-22", *EASTER], "22:00"), "04-04", "...M......."),
    "daily, next morning": (exchange("daily"), sent(EASTER, "07:00", 1), "04-03T12:00", "......"),
    "weekly": (exchange("weekly"), sent(["03-01", "03-08", "03-22"], "12:00"), "03-27", "..M."),
    "monthly": (exchange("monthly"), sent(["01-31", "03-31"], "12:00"), "04-20", ".M."),
    "hourly": ({"expect": "hourly"}, [f"t_2024-03-25T0{h}00 03-25T0{h}:20" for h in (1, 2, 4)], "03-25T06:00", "..M."),
    "regular": ({}, sent(["01-01", "01-02", "01-03", "01-05"], "12:00", 9), "06-01", "...M."),
    "irregular": ({}, sent(["01-01", "01-02", "01-05", "01-09", "01-10", "01-17"], "12:00"), "06-01", ""),
    "scopes": (REGIONS, BY_REGION, "03-27T12:00", "....M"),
    "a closed scope": (REGIONS | {"closed": ["u"]}, BY_REGION, "03-27T12:00", "...."),
    "batches": (REGIONS, ["a_2024-03-25 03-25T06:00", "b_2024-03-26 03-26T06:00"], "03-26T12:00", ".."),
}


@pytest.mark.parametrize(("config", "files", "now", "outcomes"), CASES.values(), ids=CASES)
def test_each_period_has_its_outcome(config, files, now, outcomes):
    source, timeline = series(config, files)
    assert "".join(MARKS[due.outcome] for due in due_periods(source, timeline, moment(source, now))) == outcomes


@pytest.mark.parametrize(
    ("config", "days", "missing"),
    [
        (WEEKDAYS, EASTER, []),
        (WEEKDAYS, ["03-28", "04-02"], ["2024-04-01"]),
        (WEEKDAYS, ["03-21", "03-23", "03-25"], ["2024-03-22"]),
        (exchange("0 7 * * 2-6"), EASTER, []),
        (exchange("0 7 * * 2-6"), MAY[:5], []),
        (exchange("0 7 * * 2-6"), [*EASTER[:4], "04-02"], ["2024-04-01"]),
        (exchange("0 7 * * 1"), ["03-04", "03-12", "03-18", "04-01"], ["2024-03-25"]),
        (exchange("0 7 1 * *"), ["01-02", "02-01", "03-01", "04-01", "05-01", "06-03"], []),
        (exchange("0 7 * * 1", as_of={"lag": "30h"}), ["05-17", "05-31"], []),
        (exchange("daily"), ["03-22", *EASTER], []),
        (exchange("monthly"), ["01-31", "03-31"], ["2024-02-29"]),
        ({}, ["01-31", "02-29", "04-30", "05-31"], ["2024-03-31"]),
        ({}, ["03-29", "04-30", "05-31", "07-31"], ["2024-06-28"]),
        ({}, ["01-15", "02-15", "04-15", "05-15"], ["2024-03-15"]),
        ({}, ["03-01", "03-08", "03-22", "03-29"], ["2024-03-15"]),
        *(({"expect": {"by": "monthly", "holidays": [f"2024-02-{n}"]}}, ["01-31", "03-31"], []) for n in ("01", "29")),
        (exchange("monthly"), ["01-31", "03-01", "03-31"], []),
    ],
)
def test_deltas_have_gaps_by_the_same_periods(config, days, missing):
    source, timeline = series(config | {"load": "delta"}, [f"t_2024-{day} 12-01" for day in days])
    assert [gap.missing for gap in find_gaps(source, timeline).values()] == missing


@pytest.mark.parametrize(
    ("days", "gaps"),
    [
        (["01-01", "01-02", "01-03", "01-05"], [("2024-01-04", True)]),
        (["01-05", "02-09", "03-08", "05-10"], [("2024-04-09", False)]),
        (["01-07", "01-09", "01-10", "01-15", "01-16"], []),  # two gaps in five files: the series is irregular
    ],
)
def test_without_expect_only_a_daily_gap_may_hold(days, gaps):
    source, timeline = series({"load": "delta"}, [f"t_2024-{day} 12-01" for day in days])
    assert [(gap.missing, gap.may_hold) for gap in find_gaps(source, timeline).values()] == gaps


@pytest.mark.parametrize("seed", range(30))
def test_outcomes_are_those_of_a_count_day_by_day(seed):
    """The days span the changes of the clocks in March, and the files come up to five hours early or late."""
    chance = random.Random(seed)
    zone, hour = chance.choice(["UTC", "America/New_York", "Europe/London", "Asia/Tokyo"]), chance.randint(8, 17)
    field, weekdays = chance.choice([("*", range(1, 8)), ("1-5", range(1, 6)), ("1,3,5", (1, 3, 5)), ("4", (4,))])
    days = [day for n in range(45) if (day := date(2024, 3, 1) + timedelta(n)).isoweekday() in weekdays]
    off = chance.sample(days[1:], 2)
    outcomes = {day: chance.choice("....LM") for day in days if day not in off} | {days[0]: "."}
    files = [
        f"t_{day} {day:%m-%d}T{hour + chance.randint(1, 5) * (1 if outcome == 'L' else -1):02}:00"
        for day, outcome in outcomes.items()
        if outcome != "M"
    ]
    expect = {"by": f"0 {hour} * * {field}", "timezone": zone, "holidays": list(map(str, off))}
    source, timeline = series({"expect": expect}, files)
    due = due_periods(source, timeline, moment(source, "04-14T23:59"))
    assert {period.day: MARKS[period.outcome] for period in due} == outcomes


def test_wrong_dates_do_not_make_the_work_endless():
    names = ["t_1990-01-01T0000", "t_2024-03-25T0600", "t_2204-01-01T0000"]
    source, timeline = series(
        {"expect": "* * * * *", "as_of": {"format": "%Y-%m-%dT%H%M"}}, [f"{n} 03-25" for n in names]
    )
    due = due_periods(source, timeline, moment(source, "03-26"))
    assert [found.delivery.sqn for found in due if found.delivery] == [1, 2]
    assert len(due) < 20_000


@pytest.mark.parametrize(
    ("config", "files", "told"),
    [
        ({}, [(4, 4), (3, 3), (1, 1), (0, 0)], [("A file is missing", False)]),
        ({"expect": "daily"}, [(6, 6), (3, 3), (0, 0)], [("4 files are missing", True)]),
        ({"expect": "daily"}, [(9, 0), (7, 0)], [("A file is missing", False)]),  # before the first file was found
        ({"expect": "daily"}, [(age, 0) for age in (42, *range(40, -1, -1))], [("A file is missing", False)]),
        ({"expect": "daily"}, [(4, 4), (3, 3)], []),  # it is overdue
        ({"expect": "0 0 * * *"}, [(2, 3), (1, 2), (2, 0)], [("A file is missing", False)]),  # only a correction came
        ({"expect": "daily", "gaps": "ignore"}, [(2, 2), (0, 0)], []),
        ({"expect": "daily", "load": "delta"}, [(3, 3), (0, 0)], []),  # it has a gap
        ({"expect": "daily", "load": "delta"}, [(3, 3, "_1"), (1, 1, "_2"), (0, 0)], [("A file is missing", False)]),
    ],
)
def test_missing_files_are_one_concern_that_alerts_only_if_it_is_news(config, files, told):
    """Each file has two ages in days: that of its date, and that of its arrival."""
    source, now = series(config, [])[0], datetime.now(UTC)
    timeline = Timeline(source, [])
    for sqn, (dated, found, *number) in enumerate(files, 1):
        timeline.add(manifest(sqn, f"t_{now - timedelta(dated):%F}{''.join(number)}", *[now - timedelta(found)] * 2))
    entries = [Entry.of(delivery, timeline, "", "") for delivery in timeline.by_sqn.values()]
    assert [(c.title, bool(c.key)) for c in missing_files(source, entries) if c.has_begun] == told


def test_a_source_with_a_missing_snapshot_is_not_healthy_until_the_day_is_a_holiday(embedded):
    def standing():
        project = Project(embedded.root)
        return needs_attention(project).sources[0].health[1], arrivals(project, "t").days[date(2024, 1, 3)].state

    embedded.config(expect="0 7 * * 1-5", as_of={"lag": "30h"})
    for day in 2, 4:
        embedded.day(day, f"id,v\n1,{day}\n")
    assert "No file has arrived for 2024-01-03." in embedded.run()
    assert "No file" not in embedded.run()
    assert standing() == ("gap", "gap")
    embedded.config(expect={"by": "0 7 * * 1-5", "holidays": "2024-01-03"})
    assert standing() == ("healthy", "holiday")
