"""Values against Python's own readers. Each test stages one file of many seeded cells."""

import json
import random
from datetime import UTC, datetime, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from zoneinfo import ZoneInfo

import pytest

from support.staging import Rejected, read_cells


def numerals(count=3000):
    rng = random.Random(1)

    def digits():
        return "".join(rng.choices("000123456789", k=rng.choice([1, 1, 2, 3, 6, 15, 19, 39])))

    def perhaps(text):
        return rng.choice(["", text])

    return [
        perhaps("-") + digits() + perhaps(f".{digits()}") + perhaps(f"e{rng.randint(-25, 25)}") for _ in range(count)
    ]


def outcomes(cells, column, parse, **options):
    return [None if isinstance(value, Rejected) else parse(value) for value in read_cells(cells, column, **options)]


@pytest.mark.parametrize(("precision", "scale"), [(6, 2), (18, 0), (38, 10), (4, 4)])
@pytest.mark.parametrize("mark", ".,")
def test_a_decimal_is_stored_if_and_only_if_it_fits(precision, scale, mark):
    cells = numerals()
    units = [Fraction(cell) * 10**scale for cell in cells]
    expected = [u / 10**scale if u.denominator == 1 and abs(u) < 10**precision else None for u in units]
    spelled = [cell.replace(".", mark) for cell in cells]
    assert outcomes(spelled, f"decimal({precision},{scale})", Fraction, decimal=mark) == expected


def test_an_integer_is_stored_if_and_only_if_it_fits():
    exact = map(Fraction, numerals())
    assert outcomes(numerals(), "integer", int) == [
        n if n.denominator == 1 and -(2**63) <= n < 2**63 else None for n in exact
    ]


def test_a_float_is_the_nearest_double_and_no_whole_number_changes():
    cells = [cell for cell in numerals() if len(cell) <= 38]
    expected = [None if cell.lstrip("-").isdigit() and float(cell) != int(cell) else float(cell) for cell in cells]
    assert outcomes(cells, "float", float) == expected


def test_an_instant_is_the_same_in_any_offset():
    rng = random.Random(2)
    instants = [
        datetime(1000, 1, 2, tzinfo=UTC) + timedelta(microseconds=rng.randrange(28 * 10**16) // unit * unit)
        for unit in (1, 10**6) * 500
    ]
    zones = [timezone(timedelta(minutes=15 * rng.randint(-48, 56))) for _ in instants]
    cells = [
        instant.astimezone(zone).isoformat(rng.choice("T ")) for instant, zone in zip(instants, zones, strict=True)
    ]
    assert outcomes(cells, "timestamp", datetime.fromisoformat) == instants


@pytest.mark.parametrize("name", ["America/New_York", "Australia/Lord_Howe", "Antarctica/Troll"])
def test_a_wall_clock_time_is_read_unless_the_clocks_skip_or_repeat_it(name):
    zone = ZoneInfo(name)
    walls = [
        datetime(2021, 1, 1, tzinfo=zone) + timedelta(days=day, minutes=m) for day in range(365) for m in (75, 105, 135)
    ]
    expected = [
        wall.astimezone(UTC) if wall.utcoffset() == wall.replace(fold=1).utcoffset() else None for wall in walls
    ]
    assert None in expected
    assert outcomes([f"{wall:%F %T}" for wall in walls], "timestamp", datetime.fromisoformat, timezone=name) == expected


def test_json_is_stored_if_and_only_if_it_is_json():
    def parse(text):
        try:
            return json.loads(text, parse_float=Decimal, parse_constant=int)
        except ValueError:
            return None

    rng = random.Random(3)
    atoms = [*(n.lstrip("-0") for n in numerals(40)), '"a,]"', r'"\""', r'"\\"', '"é 1e999"', "true", "NaN", "-0.5", ""]
    shapes = ["[%s,%s]", '{"b":%s,\n"a":%s}', '[{"k":%s}, %s]', "[%s %s]"]
    cells = [rng.choice(shapes) % tuple(rng.choices(atoms, k=2)) for _ in range(2000)]
    assert outcomes(cells, "json", parse) == list(map(parse, cells))


@pytest.mark.parametrize(
    "column",
    [
        "integer",
        "decimal(10,3)",
        "float",
        "json",
        "date",
        {"type": "date", "format": ["%d %b %Y", "%Y%j", "%G-W%V-%u"]},
        {"type": "timestamp", "timezone": "Pacific/Apia"},
        {"type": "timestamp", "format": ["epoch_seconds", "epoch_milliseconds", "%Y%z"], "timezone": "Asia/Tokyo"},
    ],
    ids=str,
)
def test_no_text_makes_the_engine_fail(column):
    rng = random.Random(4)
    pieces = [
        *'0019-+.,:/ eET()[]{}"\\\0é',
        "2024",
        "9999",
        "-12-31",
        "9" * 12,
        "Mar",
        "W53",
        "23:59",
        "infinity",
        "pm",
    ]
    cells = ["".join(rng.choices(pieces, k=rng.randint(1, 7))) for _ in range(5000)]
    values = read_cells(cells, column)
    assert {cell.strip() for cell, value in zip(cells, values, strict=True) if value is None} <= {"", "\0"}
