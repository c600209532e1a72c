"""Surveys the sheets of an OpenDocument spreadsheet."""

import re
from functools import partial
from zipfile import ZipFile

from tallybook.errors import UnreadableError
from tallybook.formats.excel.workbook import ENCRYPTED, Merge, error_cell, padded, require_few_cells
from tallybook.formats.excel.xml_events import Attributes, XmlWalker, count
from tallybook.formats.excel.zipped import Survey, ZippedWorkbook

MANIFEST = "META-INF/manifest.xml"
CELLS = ("table-cell", "covered-table-cell")
ERROR = re.compile(r"#[A-Z/0_]+[!?]?|Err:\d+")


class Ods(ZippedWorkbook):
    def _prepare(self, archive: ZipFile) -> None:
        """Survey every sheet, since calamine reads them all as it opens the file."""
        if b"encryption-data" in archive.read(MANIFEST):
            raise UnreadableError(ENCRYPTED)
        if b"opendocument.spreadsheet" not in archive.read("mimetype"):
            raise UnreadableError("The file is a document, but no workbook. Save it as xlsx or CSV.")
        with archive.open("content.xml") as content:
            _Content(self._surveys).walk(iter(partial(content.read, 1 << 20), b""))


class _Content(XmlWalker):
    def __init__(self, surveys: dict[str, Survey]) -> None:
        self._surveys, self._survey, self._sheet = surveys, Survey(), ""
        self._rows = self._columns = range(0)  # one element may stand for many equal rows or cells
        self._cell: Attributes = {}
        self._cells_before = 0  # in the earlier sheets

    def start(self, name: str, attributes: Attributes) -> None:
        if name == "table":
            self._cells_before += self._survey.height * self._survey.width
            require_few_cells(self._sheet, self._cells_before, 1)
            self._sheet, self._rows = attributes.get("name", ""), range(0)
            self._survey = self._surveys[self._sheet] = Survey()
        elif name == "table-row":
            self._rows, self._columns = _after(self._rows, count(attributes, "number-rows-repeated", 1)), range(0)
        elif name in CELLS:
            self._cell, self._columns = (
                attributes,
                _after(self._columns, count(attributes, "number-columns-repeated", 1)),
            )
        self.texts.clear()

    def end(self, name: str) -> None:
        if name not in CELLS or not {"value-type", "formula"} & self._cell.keys():
            return
        survey, top, left = self._survey, self._rows.start, self._columns.start
        survey.height, survey.width = self._rows.stop, max(survey.width, self._columns.stop)
        require_few_cells(self._sheet, survey.height, survey.width)
        height, width = (count(self._cell, f"number-{way}-spanned", 1) for way in ("rows", "columns"))
        if height * width > 1:
            survey.merges.append(Merge(top, left, top + height - 1, left + width - 1))
        if change := self._change("".join(self.texts).strip()):
            for row in self._rows:
                survey.changes[row] |= dict.fromkeys(self._columns, change)

    def _change(self, shown: str) -> object:
        kind = self._cell.get("value-type")
        if kind == "error" or ("formula" in self._cell and ERROR.fullmatch(shown)):
            return error_cell(shown if ERROR.fullmatch(shown) else "#ERROR")
        return partial(padded, digits=len(shown)) if kind == "float" and re.fullmatch(r"0\d+", shown) else None


def _after(earlier: range, length: int) -> range:
    return range(earlier.stop, earlier.stop + length)
