"""Tables in other shapes than one header above its rows."""

import json

import pytest
import xlwt

from support.files import ods_book, saved, xlsb, xlsx
from support.staging import stage
from tallybook.config.coverage import DeliveryFacts

COLUMNS = {"id": "integer", "v": "text"}
ROWS = [("1", "a"), ("2", "b")]
PLAN = dict.fromkeys(["id", "plan_qty", "plan_cost", "actual_qty"], "integer")


def merging(*ranges):
    return lambda book: [book.active.merge_cells(cells) for cells in ranges]


@pytest.mark.parametrize("title", ["", "Budget\n", "Budget\n\n"])
@pytest.mark.parametrize("header", ["id,Plan,,Actual\n,qty,cost,qty\n", ",Plan,Plan,Actual\nid,qty,cost,qty\n"])
def test_header_rows_are_joined_and_their_repeats_are_no_rows(title, header):
    outcome = stage(f"{title}{header}1,2,3,4\n{header}5,6,7,8\n", columns=PLAN, format={"header_rows": 2})
    assert (outcome.rows, outcome.rejects) == ([tuple("1234"), tuple("5678")], [])
    assert outcome.lines[0] == title.count("\n") + 3


def test_a_heading_in_a_sheet_spans_only_its_merged_cells():
    book = xlsx([["id", "Plan", None, None], [None, "qty", "cost", "note"], [1, 2, 3, "x"]], merging("A1:A2", "B1:C1"))
    columns = {"id": "integer", "plan_cost": "integer", "note": "text"}
    assert stage(book, "t.xlsx", columns=columns, format={"header_rows": 2}).rows == [("1", "3", "x")]


def test_a_cell_merged_downwards_holds_for_each_row_that_has_values():
    book = xlsx([["id", "v"], [1, "a"], [2, None], [None, None], [3, None]], merging("B2:B4"))
    outcome = stage(book, "t.xlsx", columns=COLUMNS)
    assert (outcome.rows, outcome.rejects) == ([("1", "a"), ("2", "a"), ("3", None)], [])


def test_a_cell_merged_downwards_in_xls():
    book = xlwt.Workbook()
    sheet = book.add_sheet("s")
    for row, value in enumerate(["id", 1, 2, 3]):
        sheet.write(row, 0, value)
    sheet.write(0, 1, "v")
    sheet.write_merge(1, 2, 1, 1, "a")
    assert stage(saved(book.save), "t.xls", columns=COLUMNS).rows == [("1", "a"), ("2", "a"), ("3", None)]


NUMBERED = {"id": "integer", "net": {"type": "text", "from": "v#1"}, "gross": {"type": "text", "from": "v#2"}}


def test_repeated_headers_are_read_by_their_number():
    assert stage("id,V,V\n1,a,b\n", columns=NUMBERED).rows == [("1", "a", "b")]
    assert "no column for: net, gross" in stage("id,v\n1,a\n", columns=NUMBERED).summary.problem.reason
    assert '"v#1"' in stage("id,v,v\n1,a,b\n", columns=COLUMNS).summary.problem.reason


def test_an_html_table_named_xls():
    page = """<html><meta charset="iso-8859-1"><table><tr><td>Menu</table>
    <table><tr><th colspan=2>Report<tr><th>id<th>v<tr><td>1<td rowspan=2> <b>é</b>&nbsp;&amp;<br>x<tr><td>2
    <tr><td>3<td><script>y</script></table>"""
    assert stage(page.encode("cp1252"), "t.xls", columns=COLUMNS).rows == [
        ("1", "é &\nx"),
        ("2", "é &\nx"),
        ("3", None),
    ]


def xml_workbook(rows, prolog=""):
    header = "<Row><Cell><Data>id</Data></Cell><Cell><Data>v</Data></Cell></Row>"
    space = "urn:schemas-microsoft-com:office:spreadsheet"
    sheet = f'<Worksheet ss:Name="S"><Table>{header}{rows}</Table></Worksheet>'
    return f'<?xml version="1.0"?>{prolog}<Workbook xmlns="{space}" xmlns:ss="{space}">{sheet}</Workbook>'


def test_an_xml_workbook_named_xls():
    book = xml_workbook("""
        <Row ss:Index="3"><Cell><Data ss:Type="Number">1.0</Data><Comment><Data>9</Data></Comment></Cell>
        <Cell ss:MergeDown="1"><Data ss:Type="DateTime">2024-01-31T00:00:00.000</Data></Cell></Row>
        <Row><Cell><Data ss:Type="Number">9007199254740993</Data></Cell></Row>
        <Row><Cell><Data>3</Data></Cell><Cell><Data ss:Type="Error">#REF!</Data></Cell></Row>
        <Row><Cell ss:Index="2"><Data>no key</Data></Cell></Row><Row><Cell><Data>4</Data></Cell></Row>""")
    outcome = stage(book, "t.xls", columns=COLUMNS)
    assert outcome.rows == [("1", "2024-01-31"), ("9007199254740993", "2024-01-31"), ("4", None)]
    assert [reject[0] for reject in outcome.rejects] == [5, 6]


def ods(rows, prolog=""):
    table = "".join(f"<table:table-row>{row}</table:table-row>" for row in [ods_text("id") + ods_text("v"), *rows])
    return ods_book(table, prolog=prolog)


def ods_text(text, attributes=""):
    return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'


def test_ods():
    padded = '<table:table-cell office:value-type="float" office:value="7"><text:p>007</text:p></table:table-cell>'
    rows = [
        ods_text(1) + ods_text("a", 'table:number-rows-spanned="2"'),
        ods_text(2) + '<table:covered-table-cell/><table:table-cell table:number-columns-repeated="16000"/>',
        ods_text(3) + ods_text("#DIV/0!", 'table:formula="of:=1/0"'),
        ods_text(4) + padded,
    ]
    outcome = stage(ods(rows), "t.ods", columns=COLUMNS)
    assert outcome.rows == [("1", "a"), ("2", "a"), ("4", "007")]
    assert "#DIV/0!" in outcome.rejects[0][2]


def test_xlsb():
    rows = [["id", "v"], [1.0, "a"], [2.0], [3.0, b"\x07"]]
    book = xlsb({(n, column): value for n, row in enumerate(rows) for column, value in enumerate(row)}, (1, 2, 1, 1))
    outcome = stage(book, "t.xlsb", columns=COLUMNS)
    assert outcome.rows == [("1", "a"), ("2", "a")]
    assert "#DIV/0!" in outcome.rejects[0][2]


ENTITY = '<!DOCTYPE x [<!ENTITY e "text">]>'
UNREADABLE = {
    "login.xls": ("<html><body>Please log in</body></html>", "HTML page"),
    "error.xls": ("<html><table><tr><td>Error<td>500<tr><td>Request<td>7</table></html>", "HTML page"),
    "cut.xls": ("<table><tr><th>id<th>v<tr><td>1<td>a", "cut off"),
    "deep.xls": ("<table><tr><td>" * 300, "nested deeper"),
    "wide.xls": ("<table><tr><td colspan=999999>id</table>", "limit"),
    "entity.xls": (xml_workbook("<Row><Cell><Data>&e;</Data></Cell></Row>", ENTITY), "never expanded"),
    "far.xls": (xml_workbook('<Row ss:Index="999999999"><Cell><Data>1</Data></Cell></Row>'), "limit"),
    "cut_xml.xls": (xml_workbook("")[:-30], "damaged"),
    "entity.ods": (ods([], ENTITY), "never expanded"),
    "far.ods": (ods([ods_text(1, 'table:number-columns-repeated="999999999"')]), "limit"),
    "keyed.json": ('{"1": {"v": "a"}, "2": {"v": "b"}}', 'records: "*"'),
}


@pytest.mark.parametrize("name", UNREADABLE)
def test_what_is_no_sound_table_fails(name):
    content, cause = UNREADABLE[name]
    outcome = stage(content, name, columns=COLUMNS)
    assert not outcome.rows
    assert cause in repr(outcome.summary)


@pytest.mark.parametrize(
    ("document", "format"),
    [
        ({"fields": ["v", "id"], "data": [["a", 1], ["b", 2]]}, {}),
        ({"data": [["1", "a"], ["2", "b"]], "fields": [{"id": "id"}, {"id": "v"}]}, {}),
        ({"columns": ["id", "v"], "index": [0, 1], "data": [[1, "a"], [2, "b"]]}, {"records": "data"}),
        ({"fields": ["id", "v"], "data": [["id", "v"], [1, "a"], [2, "b"]]}, {}),
        ([["1", "a"], ["2", "b"]], {"names": ["id", "v"]}),
        ({"x": {"id": 1, "v": "a"}, "y": {"id": 2, "v": "b"}}, {"records": "*"}),
    ],
)
def test_json_shapes(document, format):
    outcome = stage(json.dumps(document), "t.json", columns=COLUMNS, format=format)
    assert (outcome.rows, outcome.rejects) == (ROWS, [])


def test_fields_with_no_data_are_an_empty_delivery():
    outcome = stage('{"fields": [{"name": "id"}, {"name": "v"}], "data": []}', "t.json", columns=COLUMNS)
    assert (outcome.summary.rows, outcome.summary.problem) == (0, None)


def test_json_keyed_by_id():
    key = {"type": "integer", "from": "#key"}
    document = '{"n": 4, "data": {\n"1": {"v": "a", "key": 9},\n"2": {},\n"3": 5}}'
    outcome = stage(document, "t.json", columns={"id": key, "v": "text"}, format={"records": "data.*"})
    assert (outcome.rows, [(r[0], r[3]) for r in outcome.rejects]) == ([("1", "a"), ("2", None)], [(4, '"3": 5')])
    columns = {"id": key, "v": {"type": "text", "from": "#value"}}
    assert stage('{"1": "a", "2": "b"}', "t.json", columns=columns, format={"records": "*"}).rows == ROWS


def test_folders_of_parts_are_columns(embedded):
    embedded.config(files="inbox/*/**", parts="_SUCCESS", key=["id", "region"], columns=NUMBERED | {"region": "text"})
    embedded.put("2024-01-01/region=New%20York/other=1/part-0.csv", "id,v,v\n1,a,b\n")
    embedded.put("2024-01-01/region=south/part-0.csv", "id,region,v,v\n2,own,c,d\n")
    embedded.put("2024-01-01/_SUCCESS", "")
    embedded.run()
    assert [list(row.values()) for row in embedded.read("show", "t")] == [
        [1, "a", "b", "New York"],
        [2, "c", "d", "own"],
    ]


def test_folders_in_a_delivery_name_are_columns(embedded):
    embedded.config(files="inbox/*/*", scope=["region"], columns={"id": "integer", "region": "text"})
    embedded.put("region=north/t_2024-01-01.csv", "id\n1\n")
    embedded.put("region=south/t_2024-01-01.json", '[{"id": 2}]')
    embedded.run()
    assert [list(row.values()) for row in embedded.read("show", "t")] == [[1, "north"], [2, "south"]]


def test_a_folder_holds_for_each_exploded_row():
    columns = {"id": {"type": "integer", "from": "lines.id"}, "region": "text"}
    delivery = DeliveryFacts({}, None, "region=north/t.json")
    outcome = stage(
        '[{"lines": [{"id": 1}, {"id": 2}]}]', "t.json", columns=columns, explode="lines", delivery=delivery
    )
    assert outcome.rows == [("1", "north"), ("2", "north")]
