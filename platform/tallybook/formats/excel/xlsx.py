"""Reads workbooks of Excel 2007 and later.

Calamine reads the values. It gives errors and unsaved formulas as empty cells, drops number formats, and
takes memory for a sheet's whole rectangle, so each sheet's XML is searched for those first.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import date
from functools import partial
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tallybook.errors import UnreadableError
from tallybook.formats.archives import reading_archive, require_sane_size
from tallybook.formats.excel.workbook import NO_SUCH_DATE, BadCell, error_cell, padded

MAX_CELLS = 50_000_000
CHUNK_BYTES = 4 << 20
DAMAGED = "The workbook is damaged. Open it in Excel and save it again, or ask for it again."
UNSAVED = BadCell("#FORMULA", "holds a formula with no saved value: open the workbook in Excel and save it")
CELL = r"<(?:\w+:)?c\s"
FILLED = re.compile(rf'{CELL}[^<>]*?\br="([A-Z]{{1,3}})(\d{{1,10}})"[^<>]*(?<!/)>'.encode())
ANY_CELL = re.compile(rb"<(?:\w+:)?c[\s>/]")
VALUE = re.compile(rb"<(?:\w+:)?v(?:\s[^<>]*)?(?<!/)>([^<]+)<")
ANY_RESULT = re.compile(rb"<(?:\w+:)?(?:v|is)[\s>/]")  # an empty one too
FORMULA = re.compile(rb"<(?:\w+:)?f[\s>/]")


class Xlsx:
    def __init__(self, path: Path) -> None:
        self._path = path
        with _reading(), ZipFile(path) as archive:
            require_sane_size(sum(part.file_size for part in archive.infolist()), path.stat().st_size)
            if archive.testzip():  # so that the stated sizes are true
                raise UnreadableError(DAMAGED)
            main = next((part for part in _links(archive, "").values() if part.endswith("workbook.xml")), None)
            if main is None:
                raise UnreadableError("The file is a document, but no xlsx or xls workbook. Save it as xlsx or CSV.")
            workbook, links = _xml(archive, main), _links(archive, main)
            self._parts = {
                sheet.get("name"): links.get(link, "")
                for sheet in workbook.iterfind("{*}sheets/{*}sheet")
                for key, link in sheet.items()
                if key.endswith("}id")
            }
            self._recalculates = any(
                settings.get("fullCalcOnLoad") in ("1", "true") for settings in workbook.iterfind("{*}calcPr")
            )
            self._padding = _padding_styles(_xml(archive, posixpath.join(posixpath.dirname(main), "styles.xml")))
            try:
                self._workbook = CalamineWorkbook.from_filelike(BytesIO(path.read_bytes()))
            except CalamineError:  # its zip reader is stricter than Excel's
                self._workbook = CalamineWorkbook.from_filelike(_repacked(archive))
        sheets = [sheet for sheet in self._workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheets = [sheet.name for sheet in sheets]
        self.hidden = {sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible}

    def rows(self, sheet: str) -> Iterator[list[object]]:
        with _reading():
            survey = self._survey(sheet)
            values = self._workbook.get_sheet_by_name(sheet)
            width = max(survey.width, values.end[1] + 1 if values.end else 0)
            rows = values.iter_rows() if values.end else iter(())
            margin = [""] * (values.start[1] if values.start else 0)
            for index in range(max(survey.height, values.end[0] + 1 if values.end else 0)):
                row: list[object] = [*margin, *next(rows, ())]
                row += [""] * (width - len(row))
                for column, change in survey.changes.get(index, {}).items():
                    row[column] = change(row[column]) if callable(change) else change
                yield row

    def _survey(self, sheet: str) -> "_Survey":
        survey, rest = _Survey(self._padding), b""
        with ZipFile(self._path) as archive, archive.open(_part(archive, self._parts[sheet]) or "") as part:
            while chunk := part.read(CHUNK_BYTES):
                rows, end, rest = (rest + chunk).rpartition(b"row>")
                survey.add(rows + end)
                if survey.width * survey.height > MAX_CELLS:
                    raise UnreadableError(
                        f"Sheet '{sheet}' spans {survey.height:,} rows by {survey.width:,} columns, past the limit of "
                        f"{MAX_CELLS:,} cells. Clear any stray cell far from the table, or save it as CSV."
                    )
        # Some libraries save 0 or empty text for every formula, and ask Excel to work them out on opening.
        # A 0 is believed only in a column where some other formula has a result.
        for row, column in survey.placeholders if self._recalculates else ():
            if column not in survey.with_results:
                survey.changes[row][column] = UNSAVED
        return survey


class _Survey:
    def __init__(self, padding: dict[bytes, int]) -> None:
        self.width = self.height = 0
        self.changes: dict[int, dict[int, object]] = defaultdict(dict)  # a cell's stand-in, or a function of its value
        self.placeholders: list[tuple[int, int]] = []  # formulas whose saved value is 0 or empty text
        self.with_results: set[int] = set()  # the columns in which a formula has another value
        self._padding = padding
        styled = "".join(f'|[^<>]*\\bs="{style.decode()}"' for style in padding)
        special = rf'(?=[^<>]*\bt="e"|[^<>]*>\s*<(?:\w+:)?(?:f[\s>/]|v>60[.<]){styled})'
        self._special = re.compile(rf"{CELL}{special}([^<>]*)(?<!/)>((?:[^<]*<(?!/?(?:\w+:)?c[\s>]))*[^<]*)".encode())

    def add(self, xml: bytes) -> None:
        if places := FILLED.findall(xml):
            self.width = max(self.width, *(_column(letters) + 1 for letters in {letters for letters, _ in places}))
            self.height = max(self.height, *map(int, {row for _, row in places}))
        elif b"v>" in xml or b"is>" in xml:  # cells need not state their places
            rows = [len(ANY_CELL.findall(row)) for row in xml.split(b"row>")]
            self.width, self.height = max(self.width, *rows), self.height + sum(map(bool, rows))
        for attributes, content in self._special.findall(xml):
            self._note(dict(re.findall(rb'(\w+)="([^"]*)"', attributes)), content + b"<")

    def _note(self, cell: dict[bytes, bytes], content: bytes) -> None:
        value, is_formula = VALUE.search(content), FORMULA.search(content)
        place = re.fullmatch(rb"([A-Z]{1,3})(\d{1,10})", cell.get(b"r", b""))
        may_be_empty = cell.get(b"t") in (b"str", b"inlineStr") and ANY_RESULT.search(content)
        change: object = None
        if cell.get(b"t") == b"e":
            is_code = value and re.fullmatch(rb"#[A-Z/0_]+[!?]?", value[1])
            change = error_cell(value[1].decode() if value and is_code else "#ERROR")
        elif is_formula and not value and not may_be_empty:
            change = UNSAVED
        elif digits := self._padding.get(cell.get(b"s", b"")):
            change = partial(padded, digits=digits)
        elif value and value[1].partition(b".")[0] == b"60":
            change = _unless_leap_day
        if place is None:
            if isinstance(change, BadCell) and not change.only_in_key:
                raise UnreadableError(f"A cell of the workbook {change.fault}.")
            return
        row, column = int(place[2]) - 1, _column(place[1])
        if change is not None:
            self.changes[row][column] = change
        if is_formula and (value[1] in (b"0", b"0.0") if value else cell.get(b"t") == b"str"):
            self.placeholders.append((row, column))
        elif is_formula and value:
            self.with_results.add(column)


def _unless_leap_day(value: object) -> object:
    """Mark Excel's day 60 as a bad date. It is 29 February 1900, which never was; calamine gives the 28th."""
    return NO_SUCH_DATE if isinstance(value, date) and value.year == 1900 else value


@contextmanager
def _reading() -> Iterator[None]:
    try:
        with reading_archive():
            yield
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        known = isinstance(error, CalamineError | ElementTree.ParseError | LookupError | OverflowError)
        if known or type(error).__name__ == "PanicException":
            raise UnreadableError(DAMAGED) from None
        raise


def _part(archive: ZipFile, name: str) -> str | None:
    return next((part for part in archive.namelist() if part.lower() == name.lower()), None)


def _xml(archive: ZipFile, name: str) -> ElementTree.Element:
    part = _part(archive, name)
    return ElementTree.fromstring(archive.read(part) if part else "<absent/>")


def _links(archive: ZipFile, part: str) -> dict[str | None, str]:
    """Return the parts of the workbook that a part refers to, by their ids."""
    folder, name = posixpath.split(part)
    links = _xml(archive, posixpath.join(folder, "_rels", f"{name}.rels"))
    return {link.get("Id"): posixpath.join(folder, link.get("Target", "")).lstrip("/") for link in links}


def _repacked(archive: ZipFile) -> BytesIO:
    packed = BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED, compresslevel=1) as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, archive.read(name))
    packed.seek(0)
    return packed


def _padding_styles(styles: ElementTree.Element) -> dict[bytes, int]:
    """Return the number of digits for each style that pads numbers with zeros."""
    codes = {code.get("numFmtId"): code.get("formatCode", "") for code in styles.iterfind("{*}numFmts/{*}numFmt")}
    used = [codes.get(style.get("numFmtId"), "") for style in styles.iterfind("{*}cellXfs/{*}xf")]
    return {b"%d" % index: len(code) for index, code in enumerate(used) if re.fullmatch("00+", code)}


def _column(letters: bytes) -> int:
    return sum((letter - ord("@")) * 26**power for power, letter in enumerate(reversed(letters))) - 1
