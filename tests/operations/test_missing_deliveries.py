"""Deltas, parts and scopes that do not arrive."""

import time
from datetime import UTC, datetime, timedelta

import pytest

from tallybook.adapters.formats.multipart import by_stem
from tallybook.config.source import Source
from tallybook.model.gaps import find_gaps
from tallybook.model.manifest import Manifest
from tallybook.model.timeline import Timeline
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention


def days(*numbers):
    return [f"d_2024-01-{number:02}.csv" for number in numbers]  # the 1st is a Monday


@pytest.mark.parametrize(
    ("names", "missing"),
    [
        (days(1, 2, 3, 5), ["2024-01-04"]),
        (days(1, 2, 3, 4, 5, 8, 9, 10, 11, 12, 15), []),
        (days(1, 2, 3, 4, 5, 8, 9, 11, 12, 15), ["2024-01-10"]),
        (days(1, 2, 3, 4, 5, 7, 8), ["2024-01-06"]),
        (days(1, 8, 15, 29), ["2024-01-22"]),
        (days(7, 14, 22, 28), []),  # one Sunday's file is dated a day later
        (days(1, 2, 5, 9, 10, 17, 18, 23), []),
        (["d_1.csv", "d_2.csv", "d_5.csv"], ["numbers 3 to 4"]),
        (["d_10.csv", "d_20.csv", "d_40.csv"], []),
        ([f"d_2024-01-0{day}_n{n}.csv" for n, day in enumerate([1, 2, 3, 5])], []),
        ([f"d_2024-01-0{day}_n{n}.csv" for day, n in [(1, 1), (1, 2), (2, 1), (2, 3)]], ["number 2"]),
    ],
)
def test_a_gap_follows_from_the_series_own_pattern(names, missing):
    source = Source.model_validate({"name": "t", "files": "*", "load": "delta", "key": "id", "columns": {"id": "text"}})
    facts = {"size": 0, "checksum": "", "origin_version": "", "undated_as_of": datetime.now(UTC)}
    timeline = Timeline(source, [Manifest(sqn=sqn, name=name, **facts) for sqn, name in enumerate(names, 1)])
    assert [gap.missing for gap in find_gaps(source, timeline).values()] == missing


def test_a_gap_is_reported_until_a_snapshot_corrects_what_was_missed(embedded):
    embedded.config(load={"snapshot": "full_*", "delta": "d_*"})
    for name in "full_2024-01-01.csv", *days(1, 2, 3, 5):
        embedded.put(name, "id,v\n1,a\n")
    assert "No delta has arrived for 2024-01-04" in embedded.run()
    assert [(d["kind"], bool(d["gap"])) for d in embedded.read("status", "t")[::4]] == [
        ("snapshot", False),
        ("delta", True),
    ]
    embedded.cli("report", "-o", page := embedded.root / "report.html")
    assert "A delta is missing" in page.read_text("utf-8")
    embedded.put("full_2024-01-06.csv", "id,v\n1,b\n2,c\n")
    output = embedded.run()
    assert "corrected 2 keys" in output
    assert "gap" not in output
    assert [d["corrected"] for d in embedded.read("status", "t")] == [None] * 5 + [2]


def test_a_gap_can_hold_the_next_delta_until_it_is_filled(embedded):
    embedded.config(load="delta", gaps="hold")
    for day in 1, 2, 3, 5:
        last = embedded.day(day, f"id,v\n1,{day}\n")
    embedded.run(code=None)
    assert embedded.status(last) == "held"
    embedded.day(4, "id,v\n")
    embedded.run()
    assert embedded.show() == [(1, "5")]


def test_a_delivery_that_lacks_a_part_is_held(embedded):
    embedded.config(files="inbox/*/*", parts=True)
    for folder, parts in {"2024-01-01": ["north", "south"], "2024-01-02": ["north"]}.items():
        for part in parts:
            embedded.put(f"{folder}/{part}.csv", f"id,v\n{ord(part[0])},a\n")
        embedded.put(f"{folder}/_SUCCESS", "")
    assert "It lacks a part that 2024-01-01 had: south.csv" in embedded.run(code=None)
    embedded.cli("accept", "t", "2024-01-02")
    assert len(embedded.show()) == 1


def test_numbered_and_stamped_parts_are_one_part():
    first = [f"part-0000{n}-3f2a9c1e-abcd-4e1f-9a2b-0c1d2e3f4a5b-c000.snappy.parquet" for n in range(3)]
    assert by_stem(first).keys() == by_stem(["part-00000-deadbeef-1111-4aaa-beef-ffffffffffff-c000.csv"]).keys()


@pytest.mark.parametrize("from_name", [True, False])
def test_a_region_that_stops_is_overdue_until_it_is_closed(embedded, monkeypatch, from_name):
    region = {"type": "text"} | ({"from_name": "^([a-z]+)_"} if from_name else {})
    embedded.config(columns={"id": "integer", "region": region}, scope=["region"], expect="daily")

    def deliver(name, day):
        key = ord(name[0])
        embedded.put(f"{name if from_name else key}_2024-01-0{day}.csv", f"id,region\n{key},{name}\n")

    def titles():
        return [concern.title for concern in needs_attention(Project(embedded.root)).concerns]

    deliver("north", 1)
    deliver("south", 1)
    embedded.run()
    between = datetime.now(UTC)
    deliver("north", 2)
    embedded.run()
    assert titles() == []
    monkeypatch.setattr(time, "time", (between + timedelta(hours=26)).timestamp)
    assert titles() == [f"A delivery for {'south' if from_name else '1 scope'} is overdue"]
    embedded.config(closed=["south"])
    assert titles() == []
