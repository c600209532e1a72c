"""Reads partition folders, such as region=north/, as columns of the files in them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from urllib.parse import unquote

import pyarrow as pa

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.header import Match
from tallybook.adapters.formats.wrapping import WrappingTable
from tallybook.config.headers import plain
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays

NULL_FOLDER = "__HIVE_DEFAULT_PARTITION__"
Folders = dict[str, str | None]


def folder_values(source: TableSpec, part: str = "") -> Folders:
    """Return the values of the name=value folders in the path of a delivery, or of one of its parts.

    Only folders that some column reads are returned. A config with no columns yet, as in `add`, gets them all.
    """
    path = f"{source.delivery.name if source.delivery else ''}{'/' if part else ''}{part}"
    pairs = (folder.partition("=") for folder in path.split("/")[:-1])
    found = {unquote(k): None if v in ("", NULL_FOLDER) else unquote(v) for k, equals, v in pairs if k and equals}
    return {name: value for name, value in found.items() if not source.columns or _readers(source, name)}


def open_in_folders(folders: Folders, source: TableSpec, open_file: Callable[[TableSpec], Table]) -> Table:
    """Open a file with its folders' values as further columns. A column that the file has itself is read from it."""
    if not folders:
        return open_file(source)
    given = {column for folder in folders for column in _readers(source, folder)}
    columns = {n: c.model_copy(update={"optional": True}) if n in given else c for n, c in source.columns.items()}
    return _InFolders(open_file(source.model_copy(update={"columns": columns})), folders)


def _readers(source: TableSpec, folder: str) -> list[str]:
    """Return the columns that would read a header with this folder's name."""
    columns = ((name, column) for name, column in source.columns.items() if not column.from_name)
    return [name for name, column in columns if plain(folder) in map(plain, column.from_ or (name,))]


class _InFolders(WrappingTable):
    """A file's table, with a constant column added for each partition folder."""

    def __init__(self, table: Table, folders: Folders) -> None:
        super().__init__(table)
        own = set(map(plain, table.header))
        added = {name: value for name, value in folders.items() if plain(name) not in own}
        self._values = dict(enumerate(added.values(), len(table.header)))
        self.header = [*table.header, *added]

    def match(self, source: TableSpec) -> Match:
        match = super().match(source)
        return replace(match, unknown=self._table.match(source).unknown) if self.is_nested else match

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        for batch in self._table.batches([position for position in positions if position not in self._values]):
            size = len(batch.rows)
            cells = {
                position: pa.nulls(size, pa.string()) if value is None else arrays.repeated(value, size)
                for position, value in self._values.items()
                if position in positions
            }
            from_end = batch.cells_from_end and batch.cells_from_end | cells
            yield replace(batch, cells=batch.cells | cells, cells_from_end=from_end)
        self._take_findings()
        width, values = len(self._table.header), [value or "" for value in self._values.values()]
        self.passed_over = [[*cells[:width], *[""] * (width - len(cells)), *values] for cells in self.passed_over]
