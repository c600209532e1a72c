"""Reads a raw file through the source's `wrangle`."""

import hashlib
import pickle
import shutil
import uuid
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path, PurePosixPath

import pandas as pd
import pyarrow as pa

from tallybook.adapters.formats.base import MAX_FILE_COLUMNS, Table
from tallybook.adapters.formats.header import file_columns
from tallybook.adapters.formats.joined import JoinedTable, naming
from tallybook.adapters.formats.multipart import copies_of_parts, is_in_parts
from tallybook.adapters.hooks.chunks import ChunkTable, write_chunk
from tallybook.adapters.hooks.frames import text_table
from tallybook.adapters.hooks.running import Hooks
from tallybook.adapters.lake.layout import safe_file_name
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError

SLICE_ROWS = 16_384
MAX_NAME_BYTES = 255

# A Keep takes a chunk's name and a function that writes its file, and returns where the file is stored.
Keep = Callable[[str, Callable[[], Path]], Path]


def open_wrangled(raw: Path, source: Source, engine: Engine, name: str, keep: Keep | None) -> Table:
    """Run `wrangle` to its end, with one frame in memory at a time, and return its frames as one table."""
    if not source.script or source.script.wrangle != source.wrangle:
        raise UnreadableError(
            f"The history stands under an earlier wrangle than source_defs/{source.name}.py has now. Put that one "
            f"back, or put the change into force with `tallybook rebuild {source.name}`."
        )
    run = _WrangleRun(Hooks(source.script, UnreadableError), source, engine, keep)
    if is_in_parts(raw):
        for part, copy in copies_of_parts(raw, engine):
            with naming(part):
                run.add(copy, part, part)
    else:
        run.add(Path(shutil.copyfile(raw, engine.file(".copy"))), name, None)
    return run.table()


class _WrangleRun:
    def __init__(self, hooks: Hooks, source: Source, engine: Engine, keep: Keep | None) -> None:
        self._hooks, self._source, self._engine, self._keep = hooks, source, engine, keep
        self._chunks: list[tuple[str | None, Table]] = []

    def add(self, copy: Path, name: str, part: str | None) -> None:
        """Run the hook on a copy of a file, in a folder of its own that the hook is free to change."""
        folder, own, line = self._engine.file(".wrangle"), PurePosixPath(name).name, 1
        is_usable = own.strip(".") and own.isprintable() and len(own.encode()) <= MAX_NAME_BYTES
        folder.mkdir()
        try:
            for frame in self._frames(copy.rename(folder / (own if is_usable else safe_file_name(name)))):
                self._chunks.append((part, self._chunk(frame, line)))
                line += len(frame)
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _frames(self, file: Path) -> Iterator[pd.DataFrame]:
        result = self._hooks.call("wrangle", file)
        is_one = isinstance(result, pd.DataFrame | pd.Series | Mapping | str) or not hasattr(result, "__iter__")
        for frame in self._hooks.each("wrangle", [result] if is_one else result):
            if not isinstance(frame, pd.DataFrame):
                raise self._hooks.mistake("wrangle", f"gave a {type(frame).__name__}, not a pandas DataFrame")
            if len(frame.columns) > MAX_FILE_COLUMNS:
                raise self._hooks.mistake("wrangle", f"gave more than the limit of {MAX_FILE_COLUMNS:,} columns")
            if len(frame.columns) or (len(frame) and any(frame.index.names)):
                yield frame
            elif len(frame):
                raise self._hooks.mistake("wrangle", "gave a frame that has rows but no columns")

    def _chunk(self, frame: pd.DataFrame, first_line: int) -> Table:
        def make() -> Path:
            write_chunk(self._slices(frame), file := self._engine.file(".arrows"))
            return file

        file = self._keep(f"{len(self._chunks) + 1:06}-{_digest(frame)}", make) if self._keep else make()
        table = ChunkTable(file, first_line)
        table.temporary = () if self._keep else (file,)
        return table

    def _slices(self, frame: pd.DataFrame) -> Iterator[pa.Table]:
        for start in range(0, len(frame) or 1, SLICE_ROWS):
            with self._hooks.guarded("making text of wrangle's values"):
                cells = text_table(frame.iloc[start : start + SLICE_ROWS], self._source)
            yield cells

    def table(self) -> Table:
        return JoinedTable(self._chunks, self._source, sparse=True) if self._chunks else _NoRows(self._source)


class _NoRows(JoinedTable):
    def __init__(self, source: Source) -> None:
        super().__init__([], source)
        names = [column.prefer or (column.from_ or (name,))[0] for name, column in file_columns(source).items()]
        self.header = list(dict.fromkeys(names))


def _digest(frame: pd.DataFrame) -> str:
    """Hash a frame. A chunk saved before a crash is reused only for an identical frame, as a hook's output may vary."""
    try:
        return hashlib.sha256(pickle.dumps(frame)).hexdigest()[:32]
    except (pickle.PickleError, TypeError, AttributeError):
        return uuid.uuid4().hex
