"""Makes small files that expand. Most have the columns id and v, and hold one `text` in each of their `rows`."""

import io
import sqlite3
import struct
import tempfile
import zipfile
from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import xlwt

from support.files import ods_book, saved, xlsb, xlsx, zipped


def unzipped(archive):
    with zipfile.ZipFile(io.BytesIO(archive)) as book:
        return {name: book.read(name) for name in book.namelist()}


def ods_cell(text, attributes=""):
    return f'<table:table-cell office:value-type="string" {attributes}><text:p>{text}</text:p></table:table-cell>'


def ods_rows(*rows, attributes=""):
    header = f"<table:table-row>{ods_cell('id')}{ods_cell('v')}</table:table-row>"
    return ods_book(header + "".join(f"<table:table-row {attributes}>{row}</table:table-row>" for row in rows))


def ods_repeated_rows(text, rows):
    return ods_rows(ods_cell(1) + ods_cell(text), attributes=f'table:number-rows-repeated="{rows}"')


def ods_spaces(text, rows):
    return ods_rows(*(ods_cell(n) + ods_cell(f'a<text:s text:c="{len(text) - 2}"/>a') for n in range(rows)))


def xlsx_parts(sheet, strings):
    parts = unzipped(xlsx([["id"]]))
    return zipped(
        parts | {"xl/worksheets/sheet1.xml": f"<worksheet>{sheet}</worksheet>", "xl/sharedStrings.xml": strings}
    )


def xlsx_shared(text, rows, cell='t="s"><v>2</v>', filled_rows=None, after=""):
    lines = ['<row r="1"><c r="A1" t="s"><v>0</v></c><c r="B1" t="s"><v>1</v></c></row>']
    for n in range(2, rows + 2):
        value = f'<c r="B{n}" {cell}</c>' if n - 2 < (filled_rows or rows) else ""
        lines.append(f'<row r="{n}"><c r="A{n}"><v>{n}</v></c>{value}</row>')
    strings = "".join(f"<si><t>{string}</t></si>" for string in ("id", "v", text))
    return xlsx_parts(f"<sheetData>{''.join(lines)}</sheetData>{after}", f"<sst>{strings}</sst>")


def xlsx_shared_oddly(text, rows):
    return xlsx_shared(text, rows, "t = 's' >\n<v >2</v >")


def xlsx_merged(text, rows):
    return xlsx_shared(text, rows, filled_rows=1, after=f'<mergeCells><mergeCell ref="B2:B{rows + 1}"/></mergeCells>')


def xlsb_shared(text, rows):
    def record(kind, body=b""):
        def number(n):
            return bytes([n]) if n < 128 else bytes([n & 127 | 128]) + number(n >> 7)

        return number(kind) + number(len(body)) + body

    def shared(column, index):
        return record(7, struct.pack("<III", column, 0, index))

    def row(n):
        first = record(5, struct.pack("<IId", 0, 0, n)) if n else shared(0, 0)
        return record(0, struct.pack("<I", n) + bytes(13)) + first + shared(1, 2 if n else 1)

    items = (record(19, b"\0" + struct.pack("<I", len(s)) + s.encode("utf-16-le")) for s in ("id", "v", text))
    strings = record(159, struct.pack("<II", 3, 3)) + b"".join(items) + record(160)
    sheet = record(129) + record(148, bytes(16)) + record(145) + b"".join(map(row, range(rows + 1))) + record(146)
    parts = {"xl/sharedStrings.bin": strings, "xl/worksheets/sheet1.bin": sheet + record(130)}
    return zipped(unzipped(xlsb({}, (0, 0, 0, 0))) | parts)


def xls_shared(text, rows):
    book = xlwt.Workbook()
    sheet = book.add_sheet("S")
    for row, cells in enumerate([("id", "v"), *((n, text) for n in range(rows))]):
        for column, value in enumerate(cells):
            sheet.write(row, column, value)
    return saved(book.save)


def html_rowspan(text, rows):
    below = "".join(f"<tr><td>{n}" for n in range(1, rows))
    return f"<table><tr><th>id<th>v<tr><td>0<td rowspan={rows}>{text}{below}</table>".encode()


def _repeating(text, times):
    return pa.DictionaryArray.from_arrays(np.zeros(times, np.int32), [text])


def parquet_of(values, **options):
    table = pa.table({"id": np.arange(len(values)), "v": values})
    return saved(lambda file: pq.write_table(table, file, compression="zstd", **{"store_schema": False} | options))


def parquet_dictionary(text, rows):
    return parquet_of(_repeating(text, rows))


def parquet_categories(text, rows):
    return parquet_of(_repeating(text, rows), store_schema=True)


def parquet_lists(text, rows):
    return parquet_of(pa.ListArray.from_arrays(np.arange(rows + 1, dtype=np.int32), _repeating(text, rows)))


def parquet_prefixes(text, rows):
    values = pa.chunked_array([pa.array([text])] * rows)
    return parquet_of(values, use_dictionary=False, column_encoding={"v": "DELTA_BYTE_ARRAY"})


def geopackage(statements):
    """The statements make a table or view `t`, which is read with `format: {records: t}`."""
    import pyogrio

    with tempfile.TemporaryDirectory() as folder:
        pyogrio.write_arrow(pa.table({"x": [1]}), path := Path(folder, "map.gpkg"), layer="other")
        with closing(sqlite3.connect(path)) as database:
            listed = "INSERT INTO gpkg_contents (table_name, data_type, identifier) VALUES ('t', 'attributes', 't')"
            database.executescript(f"{listed}; {statements}")
        return path.read_bytes()


def _numbers(rows):
    return f"WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n LIMIT {rows})"


def gpkg_view(text, rows):
    return geopackage(f"CREATE VIEW t AS {_numbers(rows)} SELECT id, CAST('{text}' AS TEXT) AS v FROM n")


def _gpkg_with_column(column, rows):
    table = f"CREATE TABLE t (id INTEGER PRIMARY KEY); {_numbers(rows)} INSERT INTO t SELECT id FROM n"
    return geopackage(f"{table}; ALTER TABLE t ADD COLUMN v TEXT {column}")


def gpkg_generated(text, rows):
    return _gpkg_with_column(f"AS (printf('%.{len(text)}c', 'a'))", rows)


def gpkg_default(text, rows):
    return _gpkg_with_column(f"DEFAULT '{text}'", rows)
