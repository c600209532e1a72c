import csv
import io
import json
from contextlib import closing
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow.parquet as pq
import pytest

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.service.results.export import write_xlsx
from tallybook.service.results.result import Result

FORMULAS = ["=1+1", "+1", "-x", "@SUM(A1)", " =1", "\t1"]


def texts(values):
    return f'SELECT unnest([{sql.literals(values)}]) AS "=v"'


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("9007199254740993", 9007199254740993),
        ("170141183460469231731687303715884105727", 2**127 - 1),
        ("1234567890123456789.10", "1234567890123456789.10"),
        ("CAST('0.30000000000000004' AS DOUBLE)", Decimal("0.30000000000000004")),
        ("CAST('inf' AS DOUBLE)", "inf"),
        ("NULL", None),
        ("'a\"\\' || chr(10) || '😀'", 'a"\\\n😀'),
        ("DATE '2024-01-31'", "2024-01-31"),
        ("TIMESTAMPTZ '2024-01-31 09:30:00.5+01'", "2024-01-31T08:30:00.5Z"),
        ("CAST('{\"a\": 0.1234567890123456789}' AS JSON)", {"a": Decimal("0.1234567890123456789")}),
        ("[1, 2]", [1, 2]),
        ("[1234567890123456789.10]", [Decimal("1234567890123456789.10")]),
        ("INTERVAL 1 DAY", "1 day"),
    ],
)
def test_json_is_exact(value, expected, embedded):
    output = embedded.cli("sql", f'SELECT {value} AS "it\'s"', "--format", "json").stdout
    assert json.loads(output, parse_float=Decimal) == [{"it's": expected}]


def test_columns_of_one_name_are_all_kept(embedded):
    assert list(embedded.read("sql", "SELECT 1 AS a, 2 AS a")[0].values()) == [1, 2]


def test_csv_escapes_formulas_and_leaves_numbers(embedded):
    output = embedded.cli("sql", f"SELECT *, -1.5 AS n FROM ({texts([*FORMULAS, 'a,=b'])})", "--format", "csv").stdout
    assert list(csv.reader(io.StringIO(output))) == [
        ["'=v", "n"],
        *([f"'{f}", "-1.5"] for f in FORMULAS),
        ["a,=b", "-1.5"],
    ]


def sheet(site, query):
    site.cli("sql", query, "--output", "out.xlsx")
    return list(openpyxl.load_workbook(site.root / "out.xlsx").active.iter_rows())


def test_xlsx_keeps_text_as_text(embedded):
    values = [*FORMULAS, "{=1}", "007", "https://example.com", "<r>a & b</r>"]
    cells = [(cell.value, cell.data_type, cell.hyperlink) for (cell,) in sheet(embedded, texts(values))]
    assert cells == [(value, "s", None) for value in ["=v", *values]]


def test_xlsx_says_which_keys_and_integers_became_text(tmp_path):
    query = "SELECT 1234567890.123456789 AS id, id AS amount, unnest([9007199254740993, 5]) AS n"
    with closing(Engine(tmp_path)) as engine:
        notes = write_xlsx(Result(engine, query, key=("id",)), tmp_path / "out.xlsx")
    rows = openpyxl.load_workbook(tmp_path / "out.xlsx").active.iter_rows(min_row=2)
    assert [[cell.data_type for cell in row] for row in rows] == [["s", "n", "s"], ["s", "n", "n"]]
    assert [note.partition(" written")[0] for note in notes] == ["id: 2 values", "n: 1 value"]


def test_show_keeps_every_digit_of_a_key_in_xlsx(embedded):
    embedded.config(columns={"id": "decimal(20,2)", "v": "float"})
    embedded.put("t_2024-01-01.csv", "id,v\n12345678901234567.89,0.12345678901234568\n")
    embedded.cli("run")
    assert "id: 1 value written as text" in embedded.cli("show", "t", "--output", "out.xlsx").stderr
    key, value = openpyxl.load_workbook(embedded.root / "out.xlsx").active[2]
    assert (key.value, value.data_type) == ("12345678901234567.89", "n")


def test_xlsx_types_only_what_excel_holds_exactly(embedded):
    cases = {
        "19.99": 19.99,
        "0": 0,
        "1 / 3": pytest.approx(1 / 3),
        "1234567890.123456789": pytest.approx(1234567890.123456789),
        "9007199254740993": "9007199254740993",
        "FALSE": False,
        "DATE '2024-01-31'": datetime.fromisoformat("2024-01-31"),
        "DATE '1899-12-31'": "1899-12-31",
        "TIMESTAMPTZ '2024-01-31 09:30:00+01'": datetime.fromisoformat("2024-01-31T08:30"),
        "TIMESTAMPTZ '2024-01-31 09:30:00.000001'": "2024-01-31T09:30:00.000001Z",
        "NULL": None,
    }
    assert [cell.value for cell in sheet(embedded, f"SELECT {', '.join(cases)}")[1]] == list(cases.values())


@pytest.mark.parametrize("query", ["SELECT repeat('x', 32768)", "FROM range(1048576)"])
def test_what_a_sheet_cannot_hold_is_refused_and_the_old_file_stays(query, embedded):
    (embedded.root / "out.xlsx").write_text("old")
    assert "parquet" in embedded.cli("sql", query, "--output", "out.xlsx", code=2).stderr
    assert [path.read_text() for path in embedded.root.glob("*out*")] == ["old"]


def test_parquet_keeps_types(embedded):
    embedded.config(columns={"id": "integer", "n": "decimal(20,2)", "day": "date"})
    embedded.day(1, "id,n,day\n1,123456789012345678.91,2024-02-29\n")
    embedded.run()
    embedded.cli("history", "t", "--output", "it's.parquet")
    [row] = pq.read_table(embedded.root / "it's.parquet").to_pylist()
    assert list(row.values()) == [
        1,
        Decimal("123456789012345678.91"),
        date(2024, 2, 29),
        "I",
        datetime(2024, 1, 1, tzinfo=UTC),
        1,
    ]


def test_a_table_says_when_it_is_cut_short(embedded):
    result = embedded.cli("sql", "FROM range(1500)")
    assert len(result.stdout.splitlines()) == 1002 and "first 1,000 of 1,500" in result.stderr
    assert len(embedded.read("sql", "FROM range(1500)")) == 1500
