"""An output's rows are compared exactly, whatever types it gives them back in."""

from contextlib import closing
from datetime import UTC, date, datetime, time
from decimal import Decimal

import pyarrow as pa
import pytest

from tallybook.core.engine import Engine
from tallybook.outputs import comparison
from tallybook.outputs.comparison import Comparison, Difference

SAME, CHANGED, RETYPED = Difference(), Difference(1, 1), Difference(retyped_columns=["c"])
NOON = "TIMESTAMPTZ '2024-01-01 12:00:00Z'"
NOON_IN_NANOSECONDS = int(datetime(2024, 1, 1, 12, tzinfo=UTC).timestamp()) * 10**9
CELLS = [  # the warehouse's value; the output's, and its type; how they differ
    ("true", 1, pa.int8(), SAME),
    ("true", 2, pa.int8(), CHANGED),
    ("NULL::BOOLEAN", 2, pa.int8(), CHANGED),
    ("7::BIGINT", Decimal(7), pa.decimal128(19, 0), SAME),
    ("7::BIGINT", Decimal("7.4"), pa.decimal128(19, 1), CHANGED),
    ("NULL::INTEGER", 2**40, pa.int64(), CHANGED),
    ("7::BIGINT", 7.0, pa.float64(), RETYPED),
    ("7::BIGINT", "7", pa.string(), RETYPED),
    ("1.00", Decimal("1.000"), pa.decimal128(38, 3), SAME),
    ("1.00", Decimal("1.004"), pa.decimal128(38, 3), CHANGED),
    ("1.004", Decimal("1.00"), pa.decimal128(38, 2), CHANGED),
    ("100.50", Decimal("100.5"), pa.decimal256(65, 30), SAME),
    ("100.00", Decimal("100.004"), pa.decimal256(65, 30), RETYPED),
    ("100", Decimal(100), pa.decimal256(65, 0), SAME),
    ("0.0::DOUBLE", -0.0, pa.float64(), CHANGED),
    ("'nan'::DOUBLE", -float("nan"), pa.float64(), SAME),
    ("'nan'::DOUBLE", None, pa.float64(), CHANGED),
    ("0.1::DOUBLE", 0.1, pa.float32(), CHANGED),
    ("0.5::FLOAT", 0.5, pa.float64(), SAME),
    ("0.5::FLOAT", 0.5 + 1e-12, pa.float64(), CHANGED),
    ("''", None, pa.string(), CHANGED),
    ("NULL::VARCHAR", "-", pa.string(), CHANGED),
    ("NULL::DATE", None, pa.null(), SAME),
    ("NULL::DATE", None, pa.string(), SAME),
    ("DATE '2024-01-01'", None, pa.null(), CHANGED),
    ("DATE '2024-01-01'", None, pa.string(), CHANGED),
    ("'a'", "a", pa.large_string(), SAME),
    ("'a'", "a ", pa.string(), CHANGED),
    ("'a'", "A", pa.string(), CHANGED),
    ("'\\x00'::BLOB", b"\\x00", pa.binary(), CHANGED),
    (NOON, NOON_IN_NANOSECONDS // 1000, pa.timestamp("us"), SAME),
    (NOON, NOON_IN_NANOSECONDS, pa.timestamp("ns", "Asia/Tokyo"), SAME),
    (NOON, NOON_IN_NANOSECONDS + 1, pa.timestamp("ns", "UTC"), CHANGED),
    (NOON, NOON_IN_NANOSECONDS + 1, pa.timestamp("ns"), CHANGED),
    (NOON, date(2024, 1, 1), pa.date32(), RETYPED),
    ("DATE '2024-01-01'", datetime(2024, 1, 1, tzinfo=UTC), pa.timestamp("s"), SAME),
    ("DATE '2024-01-01'", datetime(2024, 1, 1, 12, tzinfo=UTC), pa.timestamp("s"), CHANGED),
    ("TIME '09:30:00'", time(9, 30), pa.time64("ns"), SAME),
    ("['a', NULL]", ["a", None], pa.large_list(pa.string()), SAME),
    ("['a', NULL]", ["a", "NULL"], pa.list_(pa.string()), CHANGED),
    ("{'a': 1}", {"a": 1, "b": 2}, pa.struct({"a": pa.int32(), "b": pa.int32()}), CHANGED),
    ("{'a': 1}", {"b": 1}, pa.struct({"b": pa.int32()}), RETYPED),
]
EXPECTED = "FROM (VALUES ('a', 'bc'), ('d', 'e'), ('d', 'e')) AS t(k, v)"
TABLES = [
    ({"V": ["e", "bc", "e"], "K": ["d", "a", "d"]}, SAME),
    ({"k": ["ab", "d", "d"], "v": ["c", "e", "e"]}, CHANGED),
    ({"k": ["a", "d"], "v": ["bc", "e"]}, Difference(missing_rows=1)),
    ({"k": ["a", "a", "d"], "v": ["bc", "bc", "e"]}, CHANGED),
    ({"k": ["a", "a", "a", "d", "d"], "v": ["bc", "bc", "bc", "e", "e"]}, Difference(extra_rows=2)),
    ({"k": [], "v": []}, Difference(missing_rows=3)),
    ({"k": ["a", "d", "d"], "w": [1, 2, 3]}, Difference(missing_columns=["v"], extra_columns=["w"])),
    ({"k": ["a", "d", "d"], "V": ["", "", ""], "v": ["bc", "e", "e"]}, Difference(extra_columns=["V"])),
    ({"w": [1, 2]}, Difference(missing_rows=1, missing_columns=["k", "v"], extra_columns=["w"])),
]


@pytest.fixture(scope="module")
def engine(tmp_path_factory):
    with closing(Engine(tmp_path_factory.mktemp("engine"))) as opened:
        yield opened


@pytest.mark.parametrize(("wanted", "value", "kind", "difference"), CELLS)
def test_a_cell(engine, wanted, value, kind, difference):
    found = pa.table({"c": pa.array([value], kind)})
    assert Comparison(engine, f"SELECT {wanted} AS c", found.to_reader()).difference() == difference


@pytest.mark.parametrize(("columns", "difference"), TABLES)
def test_a_table(engine, columns, difference, monkeypatch):
    monkeypatch.setattr(comparison, "BYTES_AT_A_TIME", 1)
    assert Comparison(engine, EXPECTED, pa.table(columns).to_reader(max_chunksize=2)).difference() == difference
