"""Reads workbooks of Excel 97 to 2003 with xlrd, which reports error cells and number formats."""

import io
import re
from collections.abc import Iterator
from datetime import timedelta
from pathlib import Path

import xlrd

from tallybook.adapters.formats.excel.grid import LONG_GAP, Grid
from tallybook.adapters.formats.excel.workbook import ENCRYPTED, NO_SUCH_DATE, Merge, error_cell, most_cells, padded
from tallybook.adapters.formats.expansion import Allowance
from tallybook.errors import UnreadableError

NO_VALUE = (xlrd.XL_CELL_EMPTY, xlrd.XL_CELL_BLANK)
ROW_BYTES, CELL_BYTES = 100, 11  # what xlrd takes for each row up to a sheet's last, and each cell up to a row's last


class Xls:
    def __init__(self, path: Path, named_columns: int) -> None:
        self._named_columns, self._allowance = named_columns, Allowance.current(path.stat().st_size)
        self._grids: dict[str, Grid] = {}
        data = path.read_bytes()
        try:
            self._workbook = xlrd.open_workbook(
                file_contents=data, formatting_info=True, ragged_rows=True, on_demand=True, logfile=io.StringIO()
            )
            size = 0
            for sheet in self._workbook:  # each is read here, in its turn
                size += sum(ROW_BYTES + CELL_BYTES * sheet.row_len(row) for row in range(sheet.nrows))
                self._allowance.require_bytes(size)
        except (UnreadableError, MemoryError):
            raise
        except Exception as error:  # xlrd raises errors of any type on a damaged file
            # An encrypted xlsx is wrapped in the old format's container.
            if "encrypted" in str(error) or "EncryptedPackage".encode("utf-16-le") in data:
                raise UnreadableError(ENCRYPTED) from None
            raise UnreadableError("The file is a cut-off or damaged workbook, or none. Ask for it again.") from None
        self.sheets: list[str] = self._workbook.sheet_names()
        self.hidden = {sheet.name for sheet in self._workbook.sheets() if sheet.visibility}
        codes = {key: format.format_str or "" for key, format in self._workbook.format_map.items()}
        self._codes = {index: codes.get(style.format_key, "") for index, style in enumerate(self._workbook.xf_list)}

    def rows(self, sheet: str) -> Iterator[list[object]]:
        cells, grid = self._workbook.sheet_by_name(sheet), self._grid(sheet)

        def values(row: int) -> list[object]:
            length = cells.row_len(row)
            return [self._value(cells.cell(row, column)) if column < length else "" for column in grid.columns]

        return grid.with_empty_rows(map(values, grid.rows))

    def merges(self, sheet: str) -> list[Merge]:
        ranges = self._workbook.sheet_by_name(sheet).merged_cells
        return self._grid(sheet).moved(Merge(top, left, below - 1, beyond - 1) for top, below, left, beyond in ranges)

    def _grid(self, sheet: str) -> Grid:
        if sheet not in self._grids:
            cells, rows, columns = self._workbook.sheet_by_name(sheet), set(), set()
            for row in range(cells.nrows):
                if filled := [column for column, kind in enumerate(cells.row_types(row)) if kind not in NO_VALUE]:
                    rows.add(row)
                    columns.update(filled)
            texts = (value for row in rows for value in cells.row_values(row) if isinstance(value, str))
            self._allowance.require_text(sum(map(len, texts)), len(rows))
            # Columns that are only formatted count too, as `format.names` may name them, unless they reach far out.
            if 0 < cells.ncols <= max(max(columns, default=0) + 1, self._named_columns) + LONG_GAP:
                columns.add(cells.ncols - 1)
            self._grids[sheet] = Grid(sheet, rows, columns, self._named_columns, most_cells(self._allowance))
        return self._grids[sheet]

    def _value(self, cell: xlrd.sheet.Cell) -> object:
        code = self._codes.get(cell.xf_index, "")
        match cell.ctype:
            case xlrd.XL_CELL_BOOLEAN:
                return bool(cell.value)
            case xlrd.XL_CELL_ERROR:
                return error_cell(xlrd.error_text_from_code.get(cell.value, "#ERROR"))
            case xlrd.XL_CELL_DATE:
                return self._moment(cell.value, code)
        return padded(cell.value, len(code)) if re.fullmatch("00+", code) else cell.value

    def _moment(self, days: float, code: str) -> object:
        if "[h" in code.lower():
            return timedelta(milliseconds=round(days * 86_400_000))
        # Excel counts a 29 February 1900 that never was.
        if not 0 <= days < 2_957_000 or (int(days) == 60 and not self._workbook.datemode):
            return NO_SUCH_DATE
        moment = xlrd.xldate_as_datetime(days, self._workbook.datemode)
        return moment.time() if days < 1 else moment
