"""`unpivot`, `explode`, a column's `sql` and `where`, as staging carries them out."""

import io
import json
import zipfile

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pydantic import ValidationError

from support.staging import stage
from tallybook.adapters.lake.layout import PARTS_LABEL

WIDE = {
    "key": ["region", "month"],
    "unpivot": {"match": r"^\d{4}-", "name": "month", "value": "price"},
    "columns": {"region": "text", "month": "text", "price": "integer"},
}
ITEMS = {
    "explode": "lines",
    "columns": {"id": "integer", "sku": {"type": "text", "from": "lines.sku"}},
}
ORDERS = [
    {"id": 1, "lines": [{"sku": "a,]"}, {"sku": "b"}]},
    {"id": 2, "lines": []},
    {"id": 3, "lines": [{"sku": "c"}]},
]


def parquet(records):
    file = io.BytesIO()
    pq.write_table(pa.Table.from_pylist(records), file)
    return file.getvalue()


def computed(expression, kind="text"):
    return {"id": "integer", "v": {"type": kind, "sql": expression}}


def test_each_matching_header_gives_a_row_and_a_bad_cell_rejects_only_its_own():
    found = stage("region,2024-01,note,2024-02\nCA,1,x,\nTX,oops,y,4\n", **WIDE)
    assert found.rows == [("CA", "2024-01", "1"), ("CA", "2024-02", None), ("TX", "2024-02", "4")]
    assert [(line, column, text) for line, column, _, text in found.rejects] == [(3, "price", "TX,oops,y,4")]
    assert (found.summary.rows, found.summary.unknown_columns) == (4, ["note"])
    assert found.protected_keys == [("TX", "2024-01")]


@pytest.mark.parametrize("ragged", ["TX,3", "TX,3,4,5"])
def test_a_ragged_line_protects_a_key_under_every_header(ragged):
    found = stage(f"region,2024-01,2024-02\nCA,1,2\n{ragged}\nNY,5,6\n", **WIDE)
    assert {("TX", "2024-01"), ("TX", "2024-02")} <= set(found.protected_keys)
    assert [line for line, *_ in found.rejects] == [3, 3]


def test_a_long_line_is_shown_whole_in_its_first_reject_only():
    line = f"{'r' * 200},x,y"
    found = stage(f"region,2024-01,2024-02\n{line}\nNY,5,6\n", **WIDE)
    assert [text for *_, text in found.rejects] == [line, "r" * 100 + "…"]


@pytest.mark.parametrize("file", ["raw.json", "raw.parquet"])
def test_typed_formats_are_unpivoted(file):
    records = [{"region": "CA", "2024-01": 1, "2024-02": 2}]
    found = stage(json.dumps(records) if file.endswith("json") else parquet(records), file, **WIDE)
    assert found.rows == [("CA", "2024-01", "1"), ("CA", "2024-02", "2")]


def test_parts_may_have_different_months():
    bundle = io.BytesIO()
    with zipfile.ZipFile(bundle, "w") as parts:
        parts.writestr(PARTS_LABEL, "")
        parts.writestr("a.csv", "region,2024-01\nCA,1\n")
        parts.writestr("b.csv", "2024-02,region,2024-01\n2,TX,x\n")
    found = stage(bundle.getvalue(), "raw.zip", **WIDE)
    assert found.rows == [("CA", "2024-01", "1"), ("TX", "2024-02", "2")]
    assert found.protected_keys == [("TX", "2024-01")]


def test_a_file_without_a_matching_header_is_held():
    assert "unpivot.match" in stage("region,Jan\nCA,1\n", **WIDE).summary.problem.reason


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("raw.json", json.dumps(ORDERS, indent=1)),
        ("raw.jsonl", "\n".join(map(json.dumps, ORDERS))),
        ("raw.parquet", parquet(ORDERS)),
        (
            "raw.xml",
            "<all><o><id>1</id><lines><sku>a,]</sku></lines><lines><sku>b</sku></lines></o><o><id>2</id></o>"
            "<o><id>3</id><lines><sku>c</sku></lines></o></all>",
        ),
    ],
    ids=["json", "jsonl", "parquet", "xml"],
)
def test_an_empty_list_gives_a_row_unless_the_key_comes_from_it(file, content):
    items = [("1", "a,]"), ("1", "b"), ("3", "c")]
    assert stage(content, file, key=["id", "sku"], **ITEMS).rows == items
    assert stage(content, file, load="append", key=[], **ITEMS).rows == [*items[:2], ("2", None), items[2]]


def test_a_file_whose_lists_are_all_empty_lacks_no_column():
    assert stage('[{"id": 1, "lines": []}]', "raw.json", **ITEMS).rows == [("1", None)]
    found = stage('[{"id": 1, "lines": []}]', "raw.json", key=["id", "sku"], **ITEMS)
    assert (found.summary.problem, found.rows) == (None, [])


@pytest.mark.parametrize(("file", "content"), [("raw.json", '[{"id": 1, "items": []}]'), ("raw.csv", "id\n1\n")])
def test_a_file_without_the_list_fails(file, content):
    assert "no list at lines" in stage(content, file, key=["id", "sku"], **ITEMS).summary.problem.reason


def test_a_bad_item_is_rejected_alone_on_its_record_s_line():
    content = '{"id": 1, "n": [1]}\n{"id": 2, "n": ["x", 3]}\n{broken\n'
    found = stage(content, "raw.jsonl", explode="n", key=["id", "n"], columns={"id": "integer", "n": "integer"})
    assert (found.rows, [line for line, *_ in found.rejects]) == ([("1", "1"), ("2", "3")], [2, 3])


def test_an_expression_that_fails_rejects_its_row():
    found = stage("id,Größe %\n1,2\n2,x\n3,\n", columns=computed("grosse_pct::INT * 2", "integer"))
    assert (found.rows, found.protected_keys) == ([("1", "4"), ("3", None)], [(2,)])
    assert found.rejects == [(3, "v", "v cannot be computed: its `sql` fails on this row", "2,x")]
    assert found.summary.unknown_columns == []


@pytest.mark.parametrize("format", [{}, {"decimal": ","}])
def test_a_computed_number_is_read_whatever_the_file_s_decimal_mark(format):
    found = stage("id;n\n1;1234\n", columns=computed("n::INT / 1000", "decimal(9,3)"), format=format)
    assert found.rows == [("1", "1.234")]


def test_a_key_that_cannot_be_computed_is_unreadable_and_a_ragged_one_is_protected():
    columns = {"id": {"type": "integer", "sql": "code::INT + 1"}, "v": "text"}
    found = stage("v,code\na,x\nb,b,5\nc,1\n", columns=columns)
    assert (found.summary.unreadable_key_line, found.protected_keys) == (2, [(6,)])


def test_an_expression_sees_the_unpivoted_cells():
    columns = WIDE["columns"] | {"month": {"type": "date", "sql": "month || '-01'"}}
    assert stage("region,2024-01\nCA,1\n", **WIDE | {"columns": columns}).rows == [("CA", "2024-01-01", "1")]


@pytest.mark.parametrize(
    "expression",
    ["random()", "now()", "current_date", "uuid()", "(SELECT content FROM read_text('x'))", "max(v)", "v) FROM (x"],
)
def test_an_expression_depends_on_its_row_alone(expression):
    for entries in {"columns": computed(expression)}, {"where": f"{expression} IS NULL"}:
        with pytest.raises(ValidationError):
            stage("id,v\n", **entries)


def test_a_filtered_row_needs_no_key_and_contradicts_no_other():
    found = stage("id,v\n1,5\n1,0\n,0\n2,\n3,x\ny,0\n4,7\n", where="v::INT > 0")
    assert (found.rows, found.summary.filtered) == ([("1", "5"), ("4", "7")], 3)
    assert [(line, column) for line, column, *_ in found.rejects] == [(6, None), (7, "id")]
