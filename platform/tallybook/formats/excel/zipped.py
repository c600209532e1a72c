"""Reads the workbooks that are zip files: xlsx, xlsb and ods.

Calamine reads their values. It gives errors and unsaved formulas as empty cells, drops number formats, and takes
memory for a sheet's whole rectangle. So each format first surveys a sheet for those, and for its merged ranges.
"""

import posixpath
import struct
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from xml.etree import ElementTree
from zipfile import ZIP_DEFLATED, ZipFile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from tallybook.errors import UnreadableError
from tallybook.formats.archives import reading_archive, require_sane_size
from tallybook.formats.excel.workbook import DAMAGED, Merge


class Survey:
    """What calamine does not tell about a sheet."""

    def __init__(self) -> None:
        self.width = self.height = 0
        self.changes: dict[int, dict[int, object]] = defaultdict(dict)  # a cell's stand-in, or a function of its value
        self.merges: list[Merge] = []


class ZippedWorkbook:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._surveys: dict[str, Survey] = {}
        with reading(), ZipFile(path) as archive:
            require_sane_size(sum(part.file_size for part in archive.infolist()), path.stat().st_size)
            if archive.testzip():  # so that the stated sizes are true
                raise UnreadableError(DAMAGED)
            self._prepare(archive)
            try:
                self._workbook = CalamineWorkbook.from_filelike(BytesIO(path.read_bytes()))
            except CalamineError:  # its zip reader is stricter than Excel's
                self._workbook = CalamineWorkbook.from_filelike(_repacked(archive))
        sheets = [sheet for sheet in self._workbook.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
        self.sheets = [sheet.name for sheet in sheets]
        self.hidden = {sheet.name for sheet in sheets if sheet.visible != SheetVisibleEnum.Visible}

    def rows(self, sheet: str) -> Iterator[list[object]]:
        with reading():
            survey = self._surveyed(sheet)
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

    def merges(self, sheet: str) -> list[Merge]:
        with reading():
            return self._surveyed(sheet).merges

    def _surveyed(self, sheet: str) -> Survey:
        if sheet not in self._surveys:
            self._surveys[sheet] = self._survey(sheet)
        return self._surveys[sheet]

    def _prepare(self, archive: ZipFile) -> None:
        """Read what the surveys need, before calamine opens the file."""
        raise NotImplementedError

    def _survey(self, sheet: str) -> Survey:
        raise NotImplementedError


@contextmanager
def reading() -> Iterator[None]:
    try:
        with reading_archive():
            yield
    except BaseException as error:
        # A panic in Rust is no Exception, and its class cannot be imported.
        known = isinstance(error, CalamineError | ElementTree.ParseError | LookupError | OverflowError | struct.error)
        if known or type(error).__name__ == "PanicException":
            raise UnreadableError(DAMAGED) from None
        raise


def part_named(archive: ZipFile, name: str) -> str | None:
    return next((part for part in archive.namelist() if part.lower() == name.lower()), None)


def xml_of(archive: ZipFile, name: str) -> ElementTree.Element:
    part = part_named(archive, name)
    return ElementTree.fromstring(archive.read(part) if part else "<absent/>")


def links_of(archive: ZipFile, part: str) -> dict[str | None, str]:
    """Return the parts of the workbook that a part refers to, by their ids."""
    folder, name = posixpath.split(part)
    links = xml_of(archive, posixpath.join(folder, "_rels", f"{name}.rels"))
    return {link.get("Id"): posixpath.join(folder, link.get("Target", "")).lstrip("/") for link in links}


def _repacked(archive: ZipFile) -> BytesIO:
    packed = BytesIO()
    with ZipFile(packed, "w", ZIP_DEFLATED, compresslevel=1) as copy:
        for name in dict.fromkeys(archive.namelist()):
            copy.writestr(name, archive.read(name))
    packed.seek(0)
    return packed
