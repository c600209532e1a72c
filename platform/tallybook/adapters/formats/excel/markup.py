"""Reads the markup that report writers name .xls so that Excel opens it: HTML tables, and Excel 2003's XML."""

import re
from codecs import getincrementaldecoder, lookup
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from html.parser import HTMLParser
from pathlib import Path

from tallybook.adapters.formats.base import MAX_FILE_COLUMNS, MAX_RECORD_BYTES
from tallybook.adapters.formats.excel.grid import Grid
from tallybook.adapters.formats.excel.workbook import UNSAVED, Merge, error_cell, padded, require_few_cells
from tallybook.adapters.formats.excel.xml_events import Attributes, XmlWalker, count, refuse_entities
from tallybook.adapters.formats.expansion import Allowance
from tallybook.adapters.formats.json.lexer import MAX_DEPTH, too_deep
from tallybook.adapters.formats.text import ENCODING_ADVICE, TextFile
from tallybook.core.signatures import head_of
from tallybook.errors import UnreadableError

MAX_CELLS = 10_000_000  # each is held in memory as an object
MAX_SHEETS = 1_000
OBJECT_BYTES = 128  # what a cell takes in memory, with its share of its row
DECLARED_ENCODING = re.compile(rb"""<(?:meta|\?xml)\s[^>]*?(?:charset|encoding)\s*=\s*["']?([\w-]+)""", re.IGNORECASE)
WHITE_SPACE = re.compile(r"[ \t\r\n\f\xa0]+")


@dataclass
class _Sheet:
    name: str
    count_cell: Callable[[], None]  # counts a cell against the allowance of the whole file
    cells: dict[int, dict[int, object]] = field(default_factory=dict)  # by row, then column
    merges: list[Merge] = field(default_factory=list)
    widest: int = 0  # the most cells in one row

    def put(self, place: Merge, value: object) -> None:
        self.count_cell()
        if (place.top, place.left) != (place.bottom, place.right):
            self.merges.append(place)
        if value != "":
            self.cells.setdefault(place.top, {})[place.left] = value
            self.widest = max(self.widest, len(self.cells[place.top]))
            require_few_cells(self.name, len(self.cells), self.widest, MAX_CELLS)

    def grid(self, named_columns: int) -> Grid:
        return Grid(self.name, self.cells, set().union(*self.cells.values()), named_columns, MAX_CELLS)


class _Markup:
    """The base class of both readers: sheets that are held in memory."""

    def __init__(self, path: Path, named_columns: int) -> None:
        self.sheets: list[str] = []
        self.hidden: set[str] = set()
        self._by_name: dict[str, _Sheet] = {}
        self._named_columns = named_columns
        self._allowance, self._cell_count = Allowance.current(path.stat().st_size), 0

    def rows(self, sheet: str) -> Iterator[list[object]]:
        found = self._by_name[sheet]
        grid = found.grid(self._named_columns)
        rows = (found.cells.get(row, {}) for row in grid.rows)
        return grid.with_empty_rows([cells.get(column, "") for column in grid.columns] for cells in rows)

    def merges(self, sheet: str) -> list[Merge]:
        found = self._by_name[sheet]
        return found.grid(self._named_columns).moved(found.merges)

    def _add_sheet(self, name: str) -> _Sheet:
        if len(self.sheets) == MAX_SHEETS:
            raise UnreadableError(f"The file has more than the limit of {MAX_SHEETS:,} tables. Ask for it as CSV.")
        if name in self._by_name:
            raise UnreadableError("The workbook has two sheets of one name. Ask for it again.")
        self.sheets.append(name)
        return self._by_name.setdefault(name, _Sheet(name, self._count_cell))

    def _count_cell(self) -> None:
        self._cell_count += 1
        self._allowance.require_bytes(OBJECT_BYTES * self._cell_count)


class XmlWorkbook(_Markup, XmlWalker):
    """A workbook in Excel 2003's XML format, SpreadsheetML."""

    def __init__(self, path: Path, encoding: str | None, named_columns: int) -> None:
        super().__init__(path, named_columns)
        self._sheet, self._place, self._row = _Sheet("", self._count_cell), Merge(0, 0, 0, 0), -1
        self._value: object = ""
        self._type = self._style = ""
        self._padding: dict[str, int] = {}  # by style, the digits of a format such as 00000
        self._in_comment = False
        chunks = _text_file(path, encoding).chunks()
        self.walk((chunk if number else chunk.lstrip() for number, chunk in enumerate(chunks)), "utf-8")

    def start(self, name: str, attributes: Attributes) -> None:
        match name:
            case "Style":
                self._style = attributes.get("ID", "")
            case "NumberFormat" if re.fullmatch("00+", code := attributes.get("Format", "")):
                self._padding[self._style] = len(code)
            case "Worksheet":
                self._sheet, self._row = self._add_sheet(attributes.get("Name", f"Sheet{len(self.sheets) + 1}")), -1
            case "Row":
                row = count(attributes, "Index", self._row + 2) - 1
                self._row, self._place = row + count(attributes, "Span", 0), Merge(row, -1, row, -1)
            case "Cell":
                row, column = self._place.top, count(attributes, "Index", self._place.right + 2) - 1
                down, across = count(attributes, "MergeDown", 0), count(attributes, "MergeAcross", 0)
                self._place, self._style = (
                    Merge(row, column, row + down, column + across),
                    attributes.get("StyleID", ""),
                )
                self._value = UNSAVED if "Formula" in attributes else ""
            case "Comment":
                self._in_comment = True
            case "Data" | "Visible":
                self._type = attributes.get("Type", "")
                self.texts.clear()

    def end(self, name: str) -> None:
        match name:
            case "Comment":
                self._in_comment = False
            case "Data" if not self._in_comment:
                self._value = self._typed("".join(self.texts))
            case "Cell":
                self._sheet.put(self._place, self._value)
            case "Visible" if "Hidden" in "".join(self.texts):
                self.hidden.add(self._sheet.name)

    def _typed(self, text: str) -> object:
        """Return a cell's value. Text that does not suit its stated type stays text, for its column to judge."""
        try:
            match self._type:
                case "Number":
                    # Report writers put ids here that are too long for a float.
                    number = text.strip() if text.strip().lstrip("-").isdecimal() else float(text)
                    digits = self._padding.get(self._style)
                    return padded(float(number), digits) if digits and len(text) < digits else number
                case "Boolean":
                    return {"0": False, "1": True}.get(text.strip(), text)
                case "DateTime":
                    moment = datetime.fromisoformat(text.strip())
                    is_time = text.strip().startswith("1899-12-31")  # Excel's day 0
                    return text if moment.tzinfo else moment.time() if is_time else moment
                case "Error":
                    return error_cell(text if re.fullmatch(r"#[A-Z/0_]+[!?]?", text) else "#ERROR")
        except ValueError:
            pass
        return text


@dataclass
class _OpenTable:
    """An HTML table that is being read. Its rows and cells need no end tags."""

    sheet: _Sheet
    row: int = -1
    column: int = 0
    in_row: bool = False
    cell: Merge | None = None
    lines: list[list[str]] = field(default_factory=list)  # the open cell's pieces of text
    spanning: dict[int, Merge] = field(default_factory=dict)  # by first column, the last cell that has a rowspan

    def start_row(self) -> None:
        self.end_cell()
        self.row, self.column, self.in_row = self.row + 1, 0, True

    def start_cell(self, height: int, width: int) -> None:
        self.end_cell()
        if not self.in_row:
            self.start_row()
        while (above := self.spanning.get(self.column)) and above.bottom >= self.row:
            self.column = above.right + 1
        self.cell, self.lines = Merge(self.row, self.column, self.row + height - 1, self.column + width - 1), [[]]
        if height > 1:
            self.spanning[self.column] = self.cell
        self.column += width
        if self.column > MAX_FILE_COLUMNS:
            raise UnreadableError(f"A table has more than the limit of {MAX_FILE_COLUMNS:,} columns.")

    def end_cell(self) -> None:
        if self.cell:
            lines = (WHITE_SPACE.sub(" ", "".join(pieces)).strip() for pieces in self.lines)
            self.sheet.put(self.cell, "\n".join(filter(None, lines)))
        self.cell = None


class HtmlTables(_Markup, HTMLParser):
    """An HTML page as a workbook. Each table is a sheet, whose cells have the text that a browser would show."""

    def __init__(self, path: Path, encoding: str | None, named_columns: int) -> None:
        _Markup.__init__(self, path, named_columns)
        HTMLParser.__init__(self)
        self._open: list[_OpenTable] = []
        self._in_code = False
        decoder = getincrementaldecoder("utf-8")()
        try:
            for chunk in _text_file(path, encoding).chunks():
                self.feed(decoder.decode(chunk))
                if len(self.rawdata) > MAX_RECORD_BYTES:
                    raise UnreadableError(f"A tag is longer than the limit of {MAX_RECORD_BYTES >> 20} MB.")
        except UnicodeDecodeError:
            raise UnreadableError(f"The file is not UTF-8 text. {ENCODING_ADVICE}") from None
        except AssertionError:  # the parser's answer to a broken declaration
            raise UnreadableError("The file is damaged HTML. Ask for it again.") from None
        if self._open:
            raise UnreadableError("The file ends in the middle of an HTML table: it is cut off. Ask for it again.")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        self._in_code = tag in ("script", "style")
        if tag == "table":
            if len(self._open) == MAX_DEPTH:
                raise too_deep()
            self._open.append(_OpenTable(self._add_sheet(f"Table {len(self.sheets) + 1}")))
        elif self._open and tag == "tr":
            self._open[-1].start_row()
        elif self._open and tag in ("td", "th"):
            self._open[-1].start_cell(*(_span(dict(attrs).get(name)) for name in ("rowspan", "colspan")))
        elif self._open and tag in ("br", "p", "div", "li"):
            self._open[-1].lines.append([])

    def handle_endtag(self, tag: str) -> None:
        self._in_code = False
        if self._open and tag in ("td", "th", "tr", "table"):
            self._open[-1].end_cell()
            self._open[-1].in_row &= tag != "tr"
            if tag == "table":
                self._open.pop()

    def handle_data(self, data: str) -> None:
        if self._open and self._open[-1].cell and not self._in_code:
            self._open[-1].lines[-1].append(data)

    def handle_decl(self, decl: str) -> None:
        if "<!ENTITY" in decl.upper():
            refuse_entities()


def _span(text: str | None) -> int:
    digits = re.match(r"\s*(\d{1,7})", text or "")
    return max(1, int(digits[1])) if digits else 1


def _text_file(path: Path, encoding: str | None) -> TextFile:
    """Open the file in the configured encoding, or else in the one that it declares."""
    if not encoding and (declared := DECLARED_ENCODING.search(head_of(path))):
        with suppress(LookupError):
            name = declared[1].decode()
            # The declaration was readable as ASCII, so it is wrong if it names an encoding such as UTF-16.
            encoding = lookup(name).name if "<".encode(name) == b"<" else None
    return TextFile(path, "cp1252" if encoding == "iso8859-1" else encoding)  # as browsers and Excel read it
