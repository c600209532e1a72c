"""The values, names and statistics of Delta tables, as other readers find them."""

import json
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal

import duckdb
import pyarrow as pa
import pytest
from deltalake import DeltaTable

from support.lakehouse import clickhouse
from tallybook.adapters.outputs.delta.output import DeltaOutput
from tallybook.adapters.outputs.folders import LocalFolder
from tallybook.plugins import Change, Found, InexactError
from tallybook.testing.outputs import INSTANT, TABLE, records_in, records_of, rows_of


@pytest.fixture
def output(tmp_path):
    return DeltaOutput(LocalFolder(tmp_path / "tables"), tmp_path, timedelta(days=7))


def write(output, rows, position="first", previous=None):
    output.write(TABLE, Change(rows_of(rows), None, position, previous, (), None))


def test_a_bound_is_exact_or_rounded_outwards_or_left_out(output, tmp_path):
    instant = datetime(2024, 1, 2, 3, 4, 5, 678_901, UTC)
    cases = {
        "nested": (pa.array([{"a": 1, "b": [2]}] * 2), None),
        "integer": (pa.array([-(2**63), 2**63 - 1]), [-(2**63), 2**63 - 1]),
        "money": (
            pa.array(map(Decimal, ["-0.10", "9999999999999.99"])),
            [Decimal("-0.1"), Decimal("9999999999999.99")],
        ),
        "tiny": (pa.array(map(Decimal, ["0.0000001", "1"])), None),
        "wide": (pa.array(map(Decimal, ["1", "9" * 20])), None),
        "float": (pa.array([1.0, float("nan")]), None),
        "text": (pa.array(["😀", 'a"']), ['a"', "😀"]),
        "long": (pa.array(["a", "z" * 65]), None),
        "null": (pa.array([None, None], pa.string()), None),
        "date": (pa.array([date(1950, 1, 1), None]), ["1950-01-01"] * 2),
        "early": (pa.array([date(1500, 1, 1), date(2024, 1, 1)]), None),
        "instant": (pa.array([instant] * 2, INSTANT), ["2024-01-02T03:04:05.678Z", "2024-01-02T03:04:05.679Z"]),
        "far": (pa.array([instant, datetime.max.replace(tzinfo=UTC)], INSTANT), None),
    }
    write(output, pa.table({name: cells for name, (cells, _) in cases.items()}))
    actions = map(json.loads, (tmp_path / f"tables/{TABLE}/_delta_log/{0:020}.json").read_text().splitlines())
    [stated] = [json.loads(action["add"]["stats"], parse_float=Decimal) for action in actions if "add" in action]
    bounds = {name: [low, stated["maxValues"][name]] for name, low in stated["minValues"].items()}
    assert bounds == {name: expected for name, (_, expected) in cases.items() if expected}
    assert {name: nulls for name, nulls in stated["nullCount"].items() if nulls} == {"null": 2, "date": 1}
    table = DeltaTable(tmp_path / "tables" / TABLE)
    for condition in "wide > 1", "long > 'y'", "early < '1600-01-01'", "float = 1":
        assert len(pa.table(table.scan(predicate=condition))) == 1, condition


def test_odd_names_are_kept(output, tmp_path):
    names = ["Unit Price", 'a"b', "it's", "a.b", "a", "100%", "größe (€)", "x=1,y;{z}", "a`b", "back\\slash"]
    write(output, rows := pa.table({name: [number] for number, name in enumerate(names)}))
    assert output.forget_past(TABLE) == []
    assert (output.find(TABLE), records_in(output, rows)) == (Found("first"), records_of(rows))
    assert clickhouse("deltaLake", tmp_path / "tables" / TABLE).to_pylist() == rows.to_pylist()


def test_columns_and_fields_may_change_their_order(output, tmp_path):
    previous = None
    for columns in "1 a, {'x': 2, 'y': 3} b", "{'x': 2, 'y': 3} b, 1 a", "{'y': 3, 'x': 2} b, 1 a":
        write(output, rows := duckdb.sql(f"SELECT {columns}").to_arrow_table(), columns, previous)
        previous = columns
        assert output.find(TABLE) == Found(columns)
        assert str(output.read(TABLE).read_all().to_pylist()) == str(rows.to_pylist())
    assert str(clickhouse("deltaLake", tmp_path / "tables" / TABLE).to_pylist()) == str(rows.to_pylist())


def test_a_marts_types_are_held_and_only_a_naive_timestamp_raises_the_protocol(output, tmp_path):
    rows = duckdb.sql("""
        SELECT [1, NULL] AS list, [1.5, 2]::FLOAT[2] AS pair, {'a b': [255::UTINYINT], 'c': 'x'::ENUM('x')} AS struct,
            MAP {'k': 18446744073709551615::UBIGINT} AS map, '\\xFF'::BLOB AS blob, NULL AS untyped
    """).to_arrow_table()
    write(output, rows)
    assert (output.find(TABLE), output.read(TABLE).read_all().to_pylist()) == (Found("first"), rows.to_pylist())
    assert DeltaTable(folder := tmp_path / "tables" / TABLE).protocol()[:2] == (1, 2)
    assert clickhouse("deltaLake", folder, "SELECT list, map['k'] AS k FROM {table}").to_pylist() == [
        {"list": [1, None], "k": 2**64 - 1}
    ]
    naive = duckdb.sql("SELECT [TIMESTAMP '2024-03-31 02:30:00.000001'] AS times").to_arrow_table()
    write(output, naive, "second", "first")
    assert (output.find(TABLE), records_in(output, naive)) == (Found("second"), records_of(naive))
    assert DeltaTable(folder).protocol().reader_features == ["timestampNtz"]


@pytest.mark.parametrize(
    ("value", "why"),
    [
        ("TIME '01:02:03'", "a time of day"),
        ("[INTERVAL 1 DAY]", "an interval"),
        ("{'at': TIMESTAMP_NS '2024-01-01 00:00:00.000000001'}", "nanoseconds"),
    ],
)
def test_a_type_that_delta_lacks_is_refused_before_anything_is_written(output, tmp_path, value, why):
    with pytest.raises(InexactError, match=f"column odd of {TABLE} exactly: Delta has no type for {why}"):
        write(output, duckdb.sql(f"SELECT 1 AS id, {value} AS odd").to_arrow_table())
    assert not [*tmp_path.iterdir()]


def test_a_sources_types_arrive_as_the_warehouse_has_them(embedded):
    """The engine writes a source's files, and not Arrow."""
    cells = {
        "id": ("integer", "-9223372036854775808", -(2**63)),
        "Unit Price": ("decimal(4,2)", "-0.10", Decimal("-0.1")),
        "wide": ("decimal(38,12)", "9" * 26 + ".000000000001", Decimal("9" * 26 + ".000000000001")),
        "ratio": ("float", "5e-324", 5e-324),
        "long": ("text", "😀" * 300, "😀" * 300),
        "flag": ("boolean", "true", True),
        "born": ("date", "1950-01-01", date(1950, 1, 1)),
        "seen": ("timestamp", "2024-01-01 00:00:00.000001", datetime(2024, 1, 1, 0, 0, 0, 1, UTC)),
        "doc": ("json", "[1]", "[1]"),
        "shape": ("geometry", "POINT (0 0)", b"\x01\x01" + bytes(19)),
    }
    embedded.config(columns={name: kind for name, (kind, _, _) in cells.items()})
    embedded.settings(outputs={"out": {"delta": "tables"}})
    embedded.day(1, f"{','.join(cells)}\n{','.join(text for _, text, _ in cells.values())}\n")
    embedded.run()
    table = DeltaTable(folder := embedded.root / "tables" / TABLE)
    [row] = pa.table(table.scan(predicate="born = '1950-01-01' AND flag AND id < 0 AND long > 'z'")).to_pylist()
    assert [*row.values()][: len(cells)] == [value for _, _, value in cells.values()]
    assert clickhouse("deltaLake", folder, "SELECT wide FROM {table} WHERE is_current").to_pylist() == [
        {"wide": cells["wide"][2]}
    ]
