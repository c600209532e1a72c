"""The tables of format plugins: a simple one for a plugin to return, and the wrapper that holds any to the contract."""

import errno
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from functools import partial
from itertools import chain, groupby, islice
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.wrapping import WrappingTable
from tallybook.config import document
from tallybook.config.base import blaming
from tallybook.config.format_plugins import FORMATS, FormatContext, FormatPlugin
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.engine import Engine
from tallybook.core.foreign_code import each_guarded
from tallybook.core.plugins import PluginError
from tallybook.errors import UnreadableError

BATCH_ROWS = 8_192
MACHINE_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.EMFILE, errno.ENFILE, errno.ENOMEM)
Row = Sequence[str | None]


class RowTable(Table):
    """A table whose rows are sequences of text or None, in the header's order. They are numbered from 1."""

    def __init__(self, header: Sequence[str], rows: Callable[[], Iterable[Row]]) -> None:
        """`rows` reads the file from its start, each time that it is called."""
        self.header, self._rows = list(header), rows
        self._start: list[tuple[str | None, ...]] | None = None  # the first row, if any, of the first pass

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        width, first = len(self.header), 1
        rest = map(tuple, self._rows())  # copies, as a reader may fill the same list again
        start = list(islice(rest, 1))
        if self._start not in (None, start):
            raise PluginError(
                "A format plugin's `rows` did not start again at the first row. Its maker has to mend that."
            )
        self._start = start
        for fields, alike in groupby(chain(start, rest), len):
            while rows := list(islice(alike, BATCH_ROWS)):
                numbers = np.arange(first, first := first + len(rows))
                texts = _strings([",".join(cell or "" for cell in row) for row in rows])
                if fields == width:
                    yield Batch(numbers, numbers, texts, {p: _strings([row[p] for row in rows]) for p in positions})
                else:
                    yield Batch(numbers, numbers, texts, fault=f"has {fields} fields, not {width}")


def _strings(texts: Row) -> pa.Array:
    encoded = [b"" if text is None else str.encode(text) for text in texts]
    _, offsets, data = arrays.strings(b"".join(encoded), np.cumsum([len(text) for text in encoded])).buffers()
    is_filled = np.packbits([text is not None for text in texts], bitorder="little")
    return pa.StringArray.from_buffers(len(texts), offsets, data, pa.py_buffer(is_filled))


class PluginTable(WrappingTable):
    """A file as a plugin reads it. A stray error of the plugin fails this file alone, and names the package."""

    def __init__(self, plugin: FormatPlugin, path: Path, source: TableSpec, engine: Engine) -> None:
        self._plugin, self._path = plugin, path
        self._title = FORMATS.title_of(plugin) or "The format's reader"
        stated = source.format  # it has no options if the file's ending has chosen the plugin
        if not stated.options and any(option.is_required() for option in plugin.options.model_fields.values()):
            raise UnreadableError(f"{self._title} needs format.type and format.options.")
        with document.naming_mistakes(f"{self._title} does not take format.options"), blaming(FORMATS, plugin):
            self._context = FormatContext(plugin.options.model_validate(stated.options), source, engine)
        with self._guard():
            table = plugin.open(path, self._context)
            if not (isinstance(table, Table) and all(isinstance(name, str) for name in table.header)):
                raise self._breach("did not return a Table with a header of text")
            super().__init__(table)

    def batches(self, positions: Sequence[int]) -> Iterator[Batch]:
        last = 0
        for batch in each_guarded(lambda: self._table.batches(positions), self._guard):
            if not (isinstance(batch, Batch) and _is_sound(batch)):
                raise self._breach("did not yield a Batch with a number, a line, a text and a string for each row")
            if (np.diff(batch.rows, prepend=last) <= 0).any():
                raise self._breach("did not number its rows upwards from 1, through the whole file")
            last = batch.rows.max(initial=last)
            yield batch
        self._take_findings()

    def other_lines(self, *, with_header: bool) -> Iterator[tuple[int, Sequence[str]]]:
        return each_guarded(partial(self._table.other_lines, with_header=with_header), self._guard)

    def count_records(self) -> int:
        with self._guard():
            return super().count_records()

    def stated(self, path: str) -> str | None:
        with self._guard():
            return super().stated(path)

    def close(self) -> None:
        with self._guard():
            super().close()

    def rewrite(self, rows: Collection[int], target: Path) -> None:
        """Have the plugin write the file again without these rows. Raise UnreadableError if it cannot."""
        if not self._plugin.rewrite:
            raise UnreadableError(f"{self._title} cannot write its files again.")
        with self._guard("rewriting the file"):
            self._plugin.rewrite(self._path, rows, target, self._context)
        if not target.is_file():
            raise UnreadableError(f"{self._title} wrote no file when it was asked to rewrite this one.")

    def _guard(self, doing: str = "reading the file") -> AbstractContextManager[None]:
        return FORMATS.guarding(self._plugin, doing, UnreadableError, _is_fault_of_machine)

    def _breach(self, what: str) -> PluginError:
        return PluginError(f"{self._title} {what}. Its maker has to mend that.")


def _is_sound(batch: Batch) -> bool:
    numbers, texts = (batch.rows, batch.lines), (batch.texts, *batch.cells.values())
    is_typed = all(isinstance(n, np.ndarray) for n in numbers) and all(isinstance(t, pa.StringArray) for t in texts)
    return is_typed and all(len(column) == len(batch.rows) for column in (*numbers, *texts))


def _is_fault_of_machine(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or (isinstance(error, OSError) and error.errno in MACHINE_FAULTS)
