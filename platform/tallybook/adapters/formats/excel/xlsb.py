"""Reads Excel's binary workbooks, by scanning their [MS-XLSB] records for what calamine omits (see `zipped.py`)."""

import re
from array import array
from collections.abc import Iterator
from functools import partial
from itertools import dropwhile, islice
from struct import pack_into, unpack_from
from zipfile import ZipFile

from xlrd import error_text_from_code

from tallybook.adapters.formats.excel.grid import Grid
from tallybook.adapters.formats.excel.workbook import Merge, error_cell, padded
from tallybook.adapters.formats.excel.zipped import (
    MAX_ELEMENTS,
    NOTE_BYTES,
    SheetSurvey,
    ZippedWorkbook,
    links_of,
    part_named,
)

MAIN, STYLES, STRINGS = "xl/workbook.bin", "xl/styles.bin", "xl/sharedStrings.bin"
ROW, NUMBER_FORMAT, STYLE, SHEET, MERGE, CELL_STYLES = 0, 44, 47, 156, 176, 617
STRING_CELL, STRING = 7, 19
FILLED_CELLS, ERROR_CELLS = range(2, 12), (3, 11)


class Xlsb(ZippedWorkbook):
    def _prepare(self, archive: ZipFile) -> None:
        links, self._parts = links_of(archive, MAIN), {}
        for kind, body in _records(archive, MAIN):
            if kind == SHEET:
                link, end = _text(body, 8)
                self._parts[_text(body, end)[0]] = links.get(link, "")
        self._string_sizes = array("q", (len(body) for kind, body in _records(archive, STRINGS) if kind == STRING))
        kinds = (NUMBER_FORMAT, STYLE, CELL_STYLES)
        styles = list(islice((record for record in _records(archive, STYLES) if record[0] in kinds), MAX_ELEMENTS))
        codes = {body[:2]: _text(body, 2)[0] for kind, body in styles if kind == NUMBER_FORMAT}
        of_cells = dropwhile(lambda record: record[0] != CELL_STYLES, styles)
        used = [codes.get(body[2:4], "") for kind, body in of_cells if kind == STYLE]
        self._padding = {index: len(code) for index, code in enumerate(used) if re.fullmatch("00+", code)}

    def _survey(self, sheet: str) -> SheetSurvey:
        survey, row, repeated = SheetSurvey(), 0, 0
        with ZipFile(self._path) as archive:
            for kind, body in _records(archive, self._parts[sheet]):
                if kind == ROW:
                    [row] = unpack_from("<I", body)
                elif kind in FILLED_CELLS:
                    column, style = unpack_from("<IH", body)
                    survey.rows.add(row)
                    survey.columns.add(column)
                    if kind == STRING_CELL:
                        repeated += self._string_sizes[unpack_from("<I", body, 8)[0]] // 2  # UTF-16
                    if kind in ERROR_CELLS:
                        survey.changes[row][column] = error_cell(error_text_from_code.get(body[8], "#ERROR"))
                    elif style in self._padding:
                        survey.changes[row][column] = partial(padded, digits=self._padding[style])
                elif kind == MERGE:
                    top, bottom, left, right = unpack_from("<4I", body)
                    survey.merges.append(Merge(top, left, bottom, right))
                    self._allowance.require_bytes(NOTE_BYTES * len(survey.merges))
        self._require_room_for(repeated, len(survey.rows))
        return survey

    def _closed(self, sheet: str, grid: Grid) -> dict[str, bytes]:
        with ZipFile(self._path) as archive:
            part = part_named(archive, self._parts[sheet]) or ""
            data = archive.read(part)
        closed = bytearray(data)
        for kind, start, _ in _bodies(data):
            if kind == ROW or kind in FILLED_CELLS:  # either begins with its index
                axis = grid.rows if kind == ROW else grid.columns
                pack_into("<I", closed, start, axis.place(*unpack_from("<I", data, start)))
        return {part: bytes(closed)}


def _records(archive: ZipFile, name: str) -> Iterator[tuple[int, bytes]]:
    """Yield the type and the body of each record in a part of the workbook."""
    part = part_named(archive, name)
    data = archive.read(part) if part else b""
    return ((kind, data[start:stop]) for kind, start, stop in _bodies(data))


def _bodies(data: bytes) -> Iterator[tuple[int, int, int]]:
    """Yield the type of each record, and where its body starts and stops."""
    place = 0
    while place < len(data):
        kind, place = _varint(data, place)
        size, place = _varint(data, place)
        yield kind, place, place + size
        place += size


def _varint(data: bytes, start: int) -> tuple[int, int]:
    """Return a number that is written in up to four bytes of seven bits, and where it ends."""
    number = 0
    for index in range(4):
        number |= (data[start + index] & 0x7F) << 7 * index
        if data[start + index] < 0x80:
            break
    return number, start + index + 1


def _text(body: bytes, start: int) -> tuple[str, int]:
    """Return a text that is written after its length, and where it ends."""
    end = start + 4 + 2 * unpack_from("<I", body, start)[0]
    return body[start + 4 : end].decode("utf-16-le", "replace"), end
