"""Plants marker values in each format, redacts, and checks that they are gone and that all else stages as before."""

import bz2
import gzip
import io
import json
import lzma
import zipfile
from contextlib import closing

import pyarrow as pa
import pyarrow.parquet
import pytest
import xlwt

from support.files import parquet, saved, xlsx, zipped
from support.site import DEFAULT_SOURCE
from support.staging import stage
from tallybook.config.coverage import DeliveryFacts
from tallybook.config.script import read_script
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.formats import open_table
from tallybook.lake.layout import PARTS_LABEL
from tallybook.redaction import Selector, redact

ROWS = [["id", "v", "note"], [1, "a", "n1"], [70707, "Quill", "Marrow"], [3, "c", "n3"], [70707, "Quill", "Marrow"]]
RECORDS = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
CSV = "".join(",".join(map(str, row)) + "\n" for row in ROWS)
XML = "".join('<row id="{}">\n<v>{}</v><note>{}</note></row>\n'.format(*row) for row in ROWS[1:])
HTML = "".join("<tr><td>{}</td><td>{}</td><td>{}</td></tr>".format(*row) for row in ROWS)
SPREADSHEET_XML = (
    '<Workbook xmlns="urn:schemas-microsoft-com:office:spreadsheet"><Worksheet Name="a"><Table>'
    + HTML.replace("tr>", "Row>").replace("<td>", '<Cell><Data Type="String">').replace("</td>", "</Data></Cell>")
    + "</Table></Worksheet></Workbook>"
)
COLUMNS = {name: [record[name] for record in RECORDS] for name in ROWS[0]}
WITH_NOTE = {"id": "integer", "v": "text", "note": "text"}


def xls(rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("data")
    for number, row in enumerate(rows):
        for position, cell in enumerate(row):
            sheet.write(number, position, cell)
    return saved(book.save)


def in_parts(parts):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as bundle:
        for name, content in {PARTS_LABEL: "", **parts}.items():
            bundle.writestr(name, content)
    return file.getvalue()


def unpacked(data):
    """Return a file's bytes, followed by all that is packed within it."""
    if data.startswith(b"PK"):
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            return data + b"".join(unpacked(archive.read(name)) for name in archive.namelist())
    if data.startswith(b"PAR1"):
        table = pyarrow.parquet.read_table(io.BytesIO(data))
        return data + table.to_string(preview_cols=99).encode() + str(table.to_pylist()).encode()
    for signature, module in (b"\x1f\x8b", gzip), (b"BZh", bz2), (b"\xfd7z", lzma):
        if data.startswith(signature):
            return data + unpacked(module.decompress(data))
    if data.startswith(b"\x28\xb5"):
        return pa.input_stream(io.BytesIO(data), compression="zstd").read()
    return data.replace(b"\0", b"")


@pytest.fixture
def engine(tmp_path):
    (tmp_path / "scratch").mkdir()
    with closing(Engine(tmp_path / "scratch")) as engine:
        yield engine


def config(**changes):
    return Source.model_validate(DEFAULT_SOURCE | {"name": "t"} | changes)


def redacted(engine, name, content, by=None, hook=None, **changes):
    by = by or {"id": "70707"}
    raw = engine.scratch.parent / name
    raw.write_bytes(content.encode() if isinstance(content, str) else content)
    values = sql.literals(by.values())
    selector = Selector(tuple(by), lambda texts: f"[{', '.join(texts)}] = [{values}]")
    result = redact(engine, config(**changes).but(**hook or {}), raw, [selector])
    assert set(engine.scratch.iterdir()) == {result.file} - {None}
    return result


def check(engine, name, content, rows=2, by=None, **changes):
    """Return the new file's bytes, once it is known to have no marker and to stage to all other rows."""
    result = redacted(engine, name, content, by, **changes)
    assert (result.rows, result.unreadable) == (rows, None)
    new = result.file.read_bytes()
    result.file.unlink()
    assert not [word for word in (b"70707", b"Quill", b"Marrow") if word in unpacked(new)]
    before, after = stage(content, name, **changes), stage(new, name, **changes)
    assert after.summary.problem == before.summary.problem
    if not before.summary.problem:
        assert after.rows == [row for row in before.rows if "Quill" not in str(row)]
        assert after.rejects == [reject for reject in before.rejects if "Quill" not in str(reject)]
        assert (after.summary.rows, after.summary.as_of) == (before.summary.rows - rows, before.summary.as_of)
        for finding in "cut_short", "ends_in_line_break":
            assert getattr(after.summary, finding) == getattr(before.summary, finding)
    assert redacted(engine, name, new, by, **changes).file is None
    return new


FILES = {
    "t.csv": (CSV, {}),
    "crlf.csv": (CSV.replace("\n", "\r\n").replace("Marrow", '"x\r\nMarrow"'), {}),
    "utf16.csv": (CSV.encode("utf-16"), {}),
    "cp1252.csv": (CSV.replace("n1", "é").encode("cp1252"), {"encoding": "cp1252"}),
    "escaped.csv": (CSV.replace(",", "~|~").replace("Marrow", "x\\\nMarrow"), {"escape": "\\", "delimiter": "~|~"}),
    "named.csv": (CSV.partition("\n")[2], {"names": ROWS[0]}),
    "trailer.csv": (CSV + "T,4\n", {}),
    "t.txt": ("".join("{:<6}{:<6}{:<6}\n".format(*row) for row in ROWS), {"widths": [6, 6, 6]}),
    "t.json": (json.dumps(RECORDS), {}),
    "pages.json": (
        json.dumps({"n": 2, "data": RECORDS[:2]}, indent=1) + json.dumps({"data": RECORDS[2:]}),
        {"records": "data"},
    ),
    "lists.json": (json.dumps(ROWS), {}),
    "t.jsonl": ("".join(json.dumps(record) + "\n" for record in RECORDS), {}),
    "t.xml": (f"<rows>{XML}</rows>", {}),
    "t.xlsx": (xlsx(other=[["Marrow"]], data=ROWS), {"sheet": 2}),
    "t.xls": (xls([["Report"], *ROWS]), {"header_row": 2}),
    "xml.xls": (SPREADSHEET_XML, {}),
    "html.xls": (f"<html><table>{HTML}</table></html>", {}),
    "t.parquet": (parquet(**COLUMNS | {"note": pa.array(COLUMNS["note"]).dictionary_encode()}), {}),
    "t.csv.gz": (gzip.compress(CSV.encode()), {}),
    "t.json.bz2": (bz2.compress(json.dumps(RECORDS).encode()), {}),
    "t.csv.zst": (pa.compress(CSV.encode(), "zstd", asbytes=True), {}),
    "t.csv.xz": (lzma.compress(CSV.encode()), {}),
    "t.zip": (zipped({"a/t.csv.gz": gzip.compress(CSV.encode()), "b.csv": "Marrow"}), {"member": "t.*.gz"}),
    "parts.zip": (in_parts({"a.csv": CSV.rpartition("3,c")[0], "b.json": json.dumps(RECORDS[2:])}), {}),
}


@pytest.mark.parametrize("name", FILES)
def test_no_marker_is_left_and_a_column_can_be_added(engine, name):
    content, format = FILES[name]
    new = check(engine, name, content, format=format)
    before, after = (stage(data, name, format=format, columns=WITH_NOTE) for data in (content, new))
    assert after.rows == [row for row in before.rows if row[0] != "70707"] != []
    assert new.startswith(b"Tallybook cells") == (name == "trailer.csv")


def test_rows_keep_their_lines(engine):
    assert check(engine, "t.csv", CSV) == b"id,v,note\n1,a,n1\n\n3,c,n3\n\n"
    once = check(engine, "t.parquet", parquet(id=[70707, 1, 2, 3], v=["Quill", "a", "b", "c"]), 1)
    twice = redacted(engine, "t.parquet", once, {"id": "2"}).file.read_bytes()
    assert stage(twice, "t.parquet").lines == [2, 4]


@pytest.mark.parametrize(
    ("name", "content", "rows", "changes"),
    [
        ("ragged.csv", "id,v\n1,a\nx,Quill,70707,Marrow\n2,b,c\n3,70\n", 1, {}),
        ("title.csv", "Quill,70707,Marrow\n\nid,v\n1,a\n#70707,Quill\n2,b\n", 0, {"format": {"comment": "#"}}),
        ("footer.csv", "id,v\n1,a\n2,b\n70707,Quill\n", 0, {"format": {"footer": 1}}),
        ("held.csv", "number,v\n1,a\n70707,Quill\n", 1, {}),
        ("headless.csv", "70707,Quill\n1,a\n2,b\n", 0, {}),
        ("spelled.csv", 'id,v\n1,a\n" 070707 ",Quill\n', 1, {"where": "v = 'a'"}),
        ("padded.csv", "id,v\n1,a,\n70707,Quill,\n", 1, {}),
        ("dated.csv", "id,v,day\n70707,Quill,2024-01-01\n", 1, {"as_of": {"column": "day"}}),
        ("broken.jsonl", '{"id": 1, "v": "a"}\n{"id": 70707, "v": "Quill\n{"id": 2, "v": [1]}\n', 1, {}),
        ("sparse.json", '[{"id": 1}, {"id": 70707, "v": "Quill", "Marrow": 1}]', 1, {}),
        (
            "keyed.json",
            '{"1": {"v": "a"}, "70707": {"v": "Quill"}}',
            1,
            {"format": {"records": "*"}, "columns": {"id": {"type": "integer", "from": "#key"}, "v": "text"}},
        ),
        (
            "sql.csv",
            "code,v\nA-1,a\nA-70707,Quill\n",
            1,
            {"columns": {"id": {"type": "integer", "sql": "code[3:]"}, "v": "text"}},
        ),
        ("unended.csv", "id,v\n1,a\n70707,Quill", 1, {}),
        ("cut.csv", "id,v,note\n1,a,n\n70707,Quill", 1, {}),
        ("related.json", json.dumps({"data": RECORDS, "also": RECORDS}), 2, {"format": {"records": "data"}}),
        ("related.xml", f'<a><rows>{XML}</rows><of id="70707">Marrow</of></a>', 2, {"format": {"records": "row"}}),
        ("sheet.xlsx", xlsx(data=ROWS[:2], old=[["who", "what"], ["Quill", 70707]]), 0, {}),
        ("sheets.xlsx", xlsx(a=ROWS, b=ROWS), 0, {}),
        ("member.zip", zipped({"t.csv": "id,v\n1,a\n", "old.csv": CSV}), 0, {"format": {"member": "t.csv"}}),
        ("members.zip", zipped({"a.csv": CSV, "b.csv": CSV}), 0, {}),
    ],
    ids=lambda value: value if isinstance(value, str) and "\n" not in value and len(value) < 20 else "",
)
def test_the_key_is_found_wherever_it_may_be(engine, name, content, rows, changes):
    check(engine, name, content, rows, **changes)


UNPIVOT = {
    "key": ["id", "month"],
    "unpivot": {"match": "m.*", "name": "month", "value": "v"},
    "columns": {"id": "integer", "month": "text", "v": "text"},
}
EXPLODE = {
    "key": ["id", "item"],
    "explode": "items",
    "columns": {
        "id": "integer",
        "item": {"type": "integer", "from": "items.n"},
        "v": {"type": "text", "from": "items.v"},
    },
}


def test_an_unpivoted_line_or_one_cell_of_it(engine):
    assert check(engine, "t.csv", "id,m1,m2\n1,a,b\n70707,Quill,Quill\n", **UNPIVOT) == b"id,m1,m2\n1,a,b\n\n"
    check(engine, "t.csv", "id,m1,m2\n1,a,b\n2,Quill,c\n", 1, {"id": "2", "month": "m1"}, **UNPIVOT)


@pytest.mark.parametrize("name", ["t.json", "t.jsonl", "t.parquet"])
@pytest.mark.parametrize("by", ["id", "item"])
def test_an_exploded_record_or_one_item_of_it(engine, name, by):
    items = [{"n": 1, "v": "Quill"}] if by == "id" else [{"n": 70707, "v": "Quill"}, {"n": 2, "v": "b"}]
    records = [{"id": 1, "items": [{"n": 1, "v": "a"}]}, {"id": 70707 if by == "id" else 2, "items": items}]
    content = {
        "t.json": json.dumps(records),
        "t.jsonl": "\n".join(map(json.dumps, records)),
        "t.parquet": parquet(**{key: [record[key] for record in records] for key in records[0]}),
    }
    check(engine, name, content[name], 1, {by: "70707"}, **EXPLODE)


def test_a_stated_count_of_records_stays_true(engine):
    records = [{"id": number, "items": [{"n": 1, "v": "a"}]} for number in (1, 70707)]
    changes = EXPLODE | {"format": {"records": "data"}, "rules": {"whole": {"count_at": "total"}}}
    file = redacted(engine, "t.json", json.dumps({"total": 2, "data": records}), **changes).file
    with closing(open_table(file, config(**changes), engine)) as table:
        assert (table.stated("total"), table.count_records()) == ("2", 2)


def test_a_count_or_another_column_is_not_the_key(engine):
    assert redacted(engine, "t.csv", "id,v\n1,2\n3,c\nTRL,2\n", {"id": "2"}).file is None


def test_a_key_that_is_partly_in_the_name(engine):
    columns = {"shop": {"type": "text", "from_name": "(.*)_"}, "id": "integer", "v": "text"}
    changes = {"key": ["shop", "id"], "columns": columns, "delivery": DeliveryFacts({"shop": "north"}, None)}
    assert redacted(engine, "t.csv", CSV, {"shop": "south", "id": "70707"}, **changes).file is None
    check(engine, "t.csv", CSV + "x,Quill,y,70707\n4,d,n4\n", 3, {"shop": "north", "id": "70707"}, **changes)


@pytest.mark.parametrize(("name", "driver"), [("t.gpkg", "GPKG"), ("t.shp", "ESRI Shapefile")])
def test_maps(engine, tmp_path, name, driver):
    import pyogrio
    import shapely

    (folder := tmp_path / "map").mkdir()
    table = pa.table(COLUMNS | {"geometry": [shapely.Point(number, 1).wkb for number in COLUMNS["id"]]})
    options = {"geometry_name": "geometry", "geometry_type": "Point", "crs": "EPSG:3857"}
    pyogrio.write_arrow(table, folder / name, driver=driver, **options)
    files = {file.name: file.read_bytes() for file in folder.iterdir()}
    columns = {"id": "integer", "v": "text", "geometry": {"type": "geometry", "crs": "EPSG:3857"}}
    check(engine, *((name, files[name]) if len(files) == 1 else ("t.zip", zipped(files))), columns=columns)


@pytest.mark.parametrize(
    ("name", "content"),
    [("t.csv", 'id,v\n70707,"Quill\n'), ("t.pdf", "%PDF-1"), ("t.zip", zipped({"t.csv": "id,v\n", "x.pdf": "%PDF-1"}))],
    ids=["csv", "pdf", "zip"],
)
def test_what_cannot_be_searched_is_reported(engine, name, content):
    result = redacted(engine, name, content)
    assert result.unreadable and result.file is None


@pytest.mark.parametrize(
    ("body", "name", "content", "rows"),
    [
        ("pd.read_csv(file)", "t.csv.gz", gzip.compress(CSV.encode()), 2),
        ("pd.read_csv(file).rename(columns={'no': 'id'})", "t.csv", CSV.replace("id", "no"), 2),
        ("pd.read_csv(file).query('id < 9')", "t.csv", CSV, 0),
        ("pd.read_parquet(file)", "t.parquet", parquet(**COLUMNS), 2),
        ("pd.read_csv(file).assign(v=lambda rows: len(rows))", "t.csv", CSV, None),
        ("pd.read_csv(file).assign(id=lambda rows: rows.id + 7)", "t.csv", "id,v\n70700,Quill\n", None),
        ("pd.read_excel(file, engine='openpyxl')", "t.xlsx", xlsx(ROWS), None),
    ],
    ids=["packed", "renamed", "left out", "parquet", "other rows change", "computed key", "workbook"],
)
def test_a_hook_checks_the_new_file(engine, tmp_path, body, name, content, rows):
    (tmp_path / "source_defs").mkdir()
    (tmp_path / "source_defs/t.py").write_text(f"import pandas as pd\ndef wrangle(file):\n    return {body}\n")
    script = read_script(tmp_path, "t")
    result = redacted(engine, name, content, hook={"script": script, "wrangle": script.wrangle})
    if rows is None:
        assert result.unreadable and not result.file
    else:
        assert (result.rows, result.unreadable) == (rows, None)
        left = unpacked(result.file.read_bytes())
        assert b"n3" in left and b"Marrow" not in left


def test_geoparquet_keeps_its_coordinate_system_and_loses_its_bounding_box(engine):
    import shapely

    shapes = {"encoding": "WKB", "bbox": [1, 1, 70707, 1], "crs": {"id": {"authority": "EPSG", "code": 3857}}}
    table = pa.table(COLUMNS | {"geometry": [shapely.Point(number, 1).wkb for number in COLUMNS["id"]]})
    table = table.replace_schema_metadata({"geo": json.dumps({"columns": {"geometry": shapes}})})
    columns = {"id": "integer", "v": "text", "geometry": {"type": "geometry", "crs": "EPSG:3857"}}
    new = check(engine, "t.parquet", saved(lambda file: pyarrow.parquet.write_table(table, file)), columns=columns)
    assert new.startswith(b"PAR1")


def test_geojson_loses_its_bounding_box(engine):
    features = [
        {"type": "Feature", "properties": {"id": id, "v": v}, "geometry": {"type": "Point", "coordinates": [x, 1]}}
        for id, v, x in [(1, "a", 1), (70707, "b", 17.987654)]
    ]
    content = json.dumps({"type": "FeatureCollection", "bbox": [1, 1, 17.987654, 1], "features": features})
    result = redacted(engine, "t.geojson", content, columns={"id": "integer", "v": "text", "geometry": "geometry"})
    assert result.rows == 1
    assert b"987654" not in result.file.read_bytes()
