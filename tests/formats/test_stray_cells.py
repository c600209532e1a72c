"""A cell far from the table is read like one beside it, in every kind of workbook.

A test's `cells` are texts by row and column, where None is a cell that is only formatted. The two cells below the
header of column `v` are merged.
"""

import random
from io import BytesIO
from itertools import groupby
from zipfile import ZipFile

import pytest
import xlwt
from openpyxl.utils import get_column_letter

from support.files import ods_book, saved, xlsb, xlsx, zipped
from support.staging import stage
from tallybook.adapters.formats.excel import grid

LAST_ROW, LAST_COLUMN = 2**20 - 1, 2**14 - 1
ERROR = "#DIV/0!"


def by_row(cells):
    """Yield each row's index and the count of rows skipped before it, and the same for its cells with their values."""
    last_row = -1
    for row, places in groupby(sorted(cells), lambda place: place[0]):
        columns = [column for _, column in places]
        skipped = [column - before - 1 for before, column in zip([-1, *columns], columns, strict=False)]
        yield row, row - last_row - 1, [(c, skip, cells[row, c]) for c, skip in zip(columns, skipped, strict=True)]
        last_row = row


def as_xlsx(cells, merged, every_place=True):
    def name(row, column):
        return f"{get_column_letter(column + 1)}{row + 1}"

    def cell(row, column, skipped, value):
        start = f'<c r="{name(row, column)}"' if skipped or every_place else "<c"
        if value == ERROR:
            return f'<c r="{name(row, column)}" t="e"><v>{value}</v></c>'
        return f'{start} t="inlineStr"><is><t>{value}</t></is></c>' if value else f'{start} s="0"/>'

    rows = "".join(
        (f'<row r="{row + 1}">' if skipped or every_place else "<row>")
        + "".join(cell(row, *c) for c in found)
        + "</row>"
        for row, skipped, found in by_row(cells)
    )
    merges = f'<mergeCells><mergeCell ref="{name(*merged)}:{name(merged[0] + 1, merged[1])}"/></mergeCells>'
    sheet = f'<worksheet><dimension ref="A1:XFD1048576"/><sheetData>{rows}</sheetData>{merges}</worksheet>'
    with ZipFile(BytesIO(xlsx([]))) as book:
        return zipped({name: book.read(name) for name in book.namelist()} | {"xl/worksheets/sheet1.xml": sheet})


def as_terse_xlsx(cells, merged):
    return as_xlsx(cells, merged, every_place=False)


def as_xlsb(cells, merged):
    row, column = merged
    return xlsb(
        {at: b"\x07" if value == ERROR else value for at, value in cells.items()}, (row, row + 1, column, column)
    )


def as_ods(cells, merged):
    def cell(row, column, skipped, value):
        # Rows divide a gap differently, as they do where they have different styles.
        parts = filter(None, (min(row % 7, skipped), skipped - min(row % 7, skipped)))
        gap = "".join(f'<table:table-cell table:number-columns-repeated="{part}"/>' for part in parts)
        more = 'table:number-rows-spanned="2"' * ((row, column) == merged) + 'table:formula="of:=1/0"' * (
            value == ERROR
        )
        filled = f'<table:table-cell office:value-type="string" {more}><text:p>{value}</text:p></table:table-cell>'
        return gap + (filled if value else "<table:table-cell/>")

    empty = '<table:table-row table:number-rows-repeated="{}"><table:table-cell/></table:table-row>'
    return ods_book(
        "",
        "".join(
            "".join(map(empty.format, filter(None, (skipped // 2, skipped - skipped // 2))))
            + f"<table:table-row>{''.join(cell(row, *c) for c in found)}</table:table-row>"
            for row, skipped, found in by_row(cells)
        ),
    )


def as_xml(cells, merged):
    def cell(row, column, _, value):
        data = f'<Data ss:Type="{"Error" if value == ERROR else "String"}">{value}</Data>' if value else ""
        return f'<Cell ss:Index="{column + 1}" ss:MergeDown="{int((row, column) == merged)}">{data}</Cell>'

    rows = "".join(
        f'<Row ss:Index="{row + 1}">{"".join(cell(row, *c) for c in found)}</Row>' for row, _, found in by_row(cells)
    )
    space = "urn:schemas-microsoft-com:office:spreadsheet"
    return f'<Workbook xmlns="{space}" xmlns:ss="{space}"><Worksheet><Table>{rows}</Table></Worksheet></Workbook>'


def as_xls(cells, merged):
    book = xlwt.Workbook()
    sheet = book.add_sheet("S", cell_overwrite_ok=True)
    sheet.merge(merged[0], merged[0] + 1, merged[1], merged[1])
    for (row, column), value in cells.items():
        row, column = min(row, 2**16 - 1), min(column, 2**8 - 1)
        if value == ERROR:
            sheet.row(row).set_cell_error(column, value)
        else:
            sheet.write(row, column, value)
    return saved(book.save)


WRITERS = [as_xlsx, as_terse_xlsx, as_xlsb, as_ods, as_xml, as_xls]
TABLE = {(0, 0): "id", (0, 1): "v", (1, 0): "1", (1, 1): "a", (2, 0): "2"}


@pytest.mark.parametrize("write", WRITERS)
def test_cells_in_the_far_corners_are_read(write):
    strays = {(0, LAST_COLUMN): "note", (LAST_ROW, 0): "3", (LAST_ROW, LAST_COLUMN): "x"}
    outcome = stage(write(TABLE | strays, (1, 1)), "t.xls")
    assert (outcome.rows, outcome.rejects) == ([("1", "a"), ("2", "a"), ("3", None)], [])
    assert outcome.lines == [2, 3, 2**16 if write is as_xls else 2**20]
    assert outcome.summary.unknown_columns == ["note"]


@pytest.mark.parametrize("write", WRITERS)
def test_a_far_cell_that_is_only_formatted_is_no_part_of_the_sheet(write):
    cells = TABLE | {(LAST_ROW, LAST_COLUMN): None}
    outcome = stage(write(cells, (1, 1)), "t.xls", format={"names": ["id", "v"], "sheet": 2 if write is as_ods else 1})
    assert (outcome.rows, outcome.rejects) == ([("1", "a"), ("2", "a")], [])


@pytest.mark.parametrize("write", WRITERS)
def test_closing_gaps_changes_no_row_and_no_line(write, monkeypatch):
    chance = random.Random(1)
    rows, (key, value) = [120, 121, 122, 123, 400, 402, 700], (110, 230)
    cells = {(row, key): str(row) for row in rows} | {(row, value): f"v{row}" for row in rows[1:2] + rows[3:]}
    cells |= {(120, key): "id", (120, value): "v", (402, value): ERROR}
    cells |= {(chance.randrange(124, 400), chance.randrange(250)): None for _ in range(30)}

    def read():
        outcome = stage(write(cells, (121, value)), "t.xls")
        return outcome.summary, outcome.rows, outcome.lines, [reject[:3] for reject in outcome.rejects], outcome.rejects

    *closed, [(*_, closed_text)] = read()
    monkeypatch.setattr(grid, "LONG_GAP", 1000)
    *plain, [(*_, plain_text)] = read()
    assert closed == plain
    assert closed[2] == [122, 123, 124, 401, 701]
    assert len(closed_text) < len(plain_text)


def with_appended(book, part, before, xml):
    with ZipFile(BytesIO(book)) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    assert before in parts[part]
    return zipped(parts | {part: parts[part].replace(before, xml + before)})


@pytest.mark.parametrize("strays", [{}, {(0, LAST_COLUMN): "note"}])
def test_merged_cells_are_found_in_a_sheet_with_a_button(strays):
    anchor = b"<anchor><from><xdr:col>3</xdr:col><xdr:row>1</xdr:row></from></anchor>"
    button = b'<controls xmlns:xdr="drawing"><control><controlPr>%b</controlPr></control></controls>' % anchor
    book = with_appended(as_xlsx(TABLE | strays, (1, 1)), "xl/worksheets/sheet1.xml", b"</worksheet>", button)
    assert stage(book, "t.xlsx").rows == [("1", "a"), ("2", "a")]


def test_links_to_other_documents_are_not_taken_for_sheets():
    cached = b'<table:table-row><table:table-cell office:value-type="float" office:value="1"/></table:table-row>'
    link = b"<table:dde-link><table:table>%b</table:table></table:dde-link>" % cached
    book = as_ods(TABLE | {(0, LAST_COLUMN): "note"}, (1, 1))
    book = with_appended(
        book, "content.xml", b"</office:spreadsheet>", b"<table:dde-links>%b</table:dde-links>" % (link * 2)
    )
    assert stage(book, "t.ods").rows == [("1", "a"), ("2", "a")]


def test_columns_that_are_named_by_position_keep_their_places():
    names = ["id", *(f"unused{n}" for n in range(150)), "v"]
    outcome = stage(as_xlsx({(0, 0): "1", (0, 151): "a", (1, 0): "2"}, (0, 151)), format={"names": names})
    assert outcome.rows == [("1", "a"), ("2", "a")]


@pytest.mark.parametrize("write", [as_xlsx, as_xlsb, as_ods, as_xml])
def test_a_sheet_that_is_too_large_without_its_gaps_fails(write):
    diagonal = {(100 * n, 100 * n): "x" for n in range(1, 80)}
    assert "past the limit" in stage(write(TABLE | diagonal, (1, 1)), "t.xls").summary.problem.reason
