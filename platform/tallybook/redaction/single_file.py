"""Redacts a file that is not packed. A copy in the file's own format is used only if it reads as it should."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.formats import open_file
from tallybook.formats.archives import is_zipped_shapefile
from tallybook.formats.base import ROWS_PER_RECORD, Table
from tallybook.formats.detection import format_of
from tallybook.formats.excel.reader import ExcelTable, SheetTable, open_workbook
from tallybook.formats.excel.saved_sheets import save_sheets
from tallybook.formats.folders import folder_values, open_in_folders
from tallybook.formats.layers import layer_names
from tallybook.formats.parquet import ParquetTable
from tallybook.formats.text import BLOCK_BYTES
from tallybook.redaction import Selector, own_format
from tallybook.redaction.as_cells import whole_rows, write_cells
from tallybook.redaction.search import NOTHING, Found, Search

NOT_IN_OWN_FORMAT = "It holds a row to erase, but cannot be rewritten in the format that the source's wrangle reads."


class SingleFile:
    def __init__(self, engine: Engine, source: TableSpec, path: Path, selectors: Sequence[Selector]) -> None:
        self._engine, self._source, self._path, self._selectors = engine, source, path, selectors
        self._target = engine.file(path.suffix)
        self.fits = False  # whether the file has the configured columns; known after `redact`
        self.uncomputed: list[str] = []  # the columns to search by that could not be computed; known then too

    def redact(self, *, keep_format: bool) -> tuple[Path | None, int]:
        """Return the new file, or None if nothing matches, and the number of rows taken out."""
        with ExitStack() as stack:
            stack.callback(self._target.unlink, missing_ok=True)
            is_shapefile = is_zipped_shapefile(self._path, self._source.format.member)
            kind = "shapefile" if is_shapefile else format_of(self._path, self._source.format)
            is_workbook = kind in ("xlsx", "xls", "html", "sheets")
            try:
                reader, search = stack.enter_context(self._opened(self._path))
            except UnreadableError:
                if not is_workbook or keep_format:
                    raise
                return self._kept(self._write_sheets(kind, None, set())), 0  # no one sheet is the table
            found = search.find(self._selectors)
            self.fits, self.uncomputed = not search.match.problem(), search.cannot_compute(self._selectors)
            if found:
                self._write(kind, reader, search, found, keep_format=keep_format)
            elif isinstance(reader, ExcelTable) and self._write_sheets(kind, reader.sheet, set()):
                if keep_format:
                    raise UnreadableError(NOT_IN_OWN_FORMAT)
            elif kind == "gpkg" and self._has_match_in_some_layer():
                self._write(kind, reader, search, NOTHING, keep_format=keep_format)
            else:
                return None, 0
            return self._kept(True), len(found.rows)

    def _kept(self, is_written: bool) -> Path | None:
        return self._target.rename(self._engine.file(self._path.suffix)) if is_written else None

    @contextmanager
    def _opened(self, path: Path) -> Iterator[tuple[Table, Search]]:
        """Yield the format's own reader, and a search of the table with its partition folders."""
        readers = []

        def read(source: TableSpec) -> Table:
            readers.append(open_file(path, source, self._engine))
            return readers[0]

        with closing(open_in_folders(folder_values(self._source), self._source, read)) as table:
            yield readers[0], Search(self._engine, self._source, table)

    def _write(self, kind: str, reader: Table, search: Search, found: Found, *, keep_format: bool) -> None:
        source = self._source
        gone, is_whole = whole_rows(source, search, found)
        # The count that a file states is of its records, which only a table of cells can remember.
        is_counted = any(rule.count_at or rule.count_pattern for rule in source.rules.values())
        may_keep = is_whole and not (is_counted and (source.unpivot or source.explode))
        if keep_format:
            if isinstance(reader, ExcelTable) or not self._write_own_format(kind, reader, gone, found):
                raise UnreadableError(NOT_IN_OWN_FORMAT)
        elif not (may_keep and self._write_own_format(kind, reader, gone, found) and self._reads_alike(search, found)):
            write_cells(source, search, found, gone, self._target)

    def _write_own_format(self, kind: str, reader: Table, gone: Numbers, found: Found) -> bool:
        """Write the file without these rows and lines. Return False if its format cannot be written."""
        records: list[tuple[int, int, bytes]] = []
        for batch in reader.batches_with(gone, []):
            own = batch.take(np.flatnonzero(np.isin(batch.rows, gone)))
            records += zip(own.rows.tolist(), own.lines.tolist(), own.texts.cast(pa.binary()).to_pylist(), strict=True)
        lines = {*found.lines, *(line for _, line, _ in records)}
        if isinstance(reader, ExcelTable):
            return self._write_sheets(kind, reader.sheet, lines)
        if kind == "parquet" and isinstance(reader, ParquetTable):
            with suppress(pa.ArrowException):  # Arrow reads some types that it cannot write
                own_format.filter_parquet(self._path, np.array(sorted(lines), np.int64), self._target)
                return True
        if not (file := reader.text_file):
            return False
        if reader.ends_in_line_break is None:
            if self._source.explode:  # an exploded row's text is not in the file
                return False
            own_format.cut_records(file, (text for _, _, text in sorted(records)), self._target)
            return True
        for _, line, text in records:
            lines.update(range(line, line + len(text.splitlines())))
        for line, cells in found.lines.items():
            lines.update(range(line, line + len(",".join(cells).encode(errors="replace").splitlines())))
        own_format.blank_lines(self._path, file.encoding, lines, self._target)
        return True

    def _reads_alike(self, old: Search, found: Found) -> bool:
        """Tell whether the new file gives exactly the other rows. A trailer, for one, is known by the rows' count."""
        source = self._source
        with suppress(UnreadableError), self._opened(self._target) as (reader, new):
            if not self.fits:  # a config that is mended later needs the file as it was written
                return not new.find(self._selectors)
            facts = [
                (
                    search.digest(without),
                    search.match.problem(),
                    search.match.absent,
                    search.table.is_nested or search.table.header,
                    search.table.point_may_group,
                    search.table.cut_short,
                    {name: search.long.crs_of(position) for name, position in search.match.positions.items()},
                    [cells for cells in search.table.passed_over if cells not in without.lines.values()],
                    source.as_of.column and set(search.table.as_of_texts(source)),
                )
                for search, without in ((old, found), (new, NOTHING))
            ]
            return facts[0] == facts[1] and not self._has_key_around_records(reader, new)
        return False

    def _has_key_around_records(self, reader: Table, search: Search) -> bool:
        """Tell whether a JSON or XML document has the key outside its records, as in a list of related ones.

        A GeoJSON bounding box counts too, because an erased shape may be one of its corners.
        """
        if not (reader.is_nested and reader.text_file and reader.ends_in_line_break is None):
            return False
        sound = (batch for batch in reader.batches([]) if not batch.fault)  # these come in the file's order
        texts = (text for batch in sound for text in batch.texts.cast(pa.binary()).to_pylist())
        rest = self._engine.file(".rest")
        try:
            own_format.cut_records(reader.text_file, texts, rest)
            with rest.open(encoding=reader.text_file.encoding) as file:
                if any('"bbox"' in line for line in file):
                    return True
                file.seek(0)
                return search.holds_key(self._selectors, iter(lambda: "".join(file.readlines(BLOCK_BYTES)), ""))
        finally:
            rest.unlink(missing_ok=True)

    def _write_sheets(self, kind: str, main: str | None, lines: set[int]) -> bool:
        """Save a workbook's cells, if it has anything to erase. `lines` are the rows to erase in the `main` sheet.

        Other sheets may repeat those rows' values in any shape, so they are emptied. If the main sheet is not certain
        or has no such rows, they lose only the rows that match.
        """
        workbook = open_workbook(self._path, kind, self._source)
        erased = {main: lines} if main else {}
        for sheet in workbook.sheets if not (lines and self.fits) else ():
            if sheet != main and any(cell != "" for row in workbook.rows(sheet) for cell in row):
                source = _reading(self._source, header_row=None)
                with closing(SheetTable(workbook.rows(sheet), source, self._engine, workbook.merges(sheet))) as table:
                    found = Search(self._engine, source, table).find(self._selectors)
                erased[sheet] = {*found.lines, *(found.rows // (ROWS_PER_RECORD if source.unpivot else 1)).tolist()}
        if any(erased.values()):
            save_sheets(workbook, erased, self._target)
        return any(erased.values())

    def _has_match_in_some_layer(self) -> bool:
        layers = layer_names(self._path, self._engine)
        for layer in layers if len(layers) > 1 else ():
            source = _reading(self._source, records=layer)
            with closing(open_file(self._path, source, self._engine)) as table:
                if Search(self._engine, source, table).find(self._selectors):
                    return True
        return False


def _reading(source: TableSpec, **entries: object) -> TableSpec:
    """Return the config with other `format` entries."""
    return source.model_copy(update={"format": source.format.model_copy(update=entries)})
