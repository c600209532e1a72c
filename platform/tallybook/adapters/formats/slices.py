"""Reads one slice of a large file, for a Spark task. Facts about the whole file, such as its header, are passed in."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import pyarrow as pa

from tallybook.adapters.formats import text
from tallybook.adapters.formats.base import Batch
from tallybook.adapters.formats.csv.reader import CsvTable
from tallybook.adapters.formats.csv.records import CsvRecords, split
from tallybook.adapters.formats.csv.sniffing import Header
from tallybook.adapters.formats.footer import Footer
from tallybook.adapters.formats.json.reader import JsonLinesTable
from tallybook.adapters.formats.json.records import json_lines
from tallybook.adapters.formats.nested.paths import Node
from tallybook.adapters.formats.parquet import ParquetTable
from tallybook.config.headers import plain
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine

Opener = Callable[[], pa.NativeFile]  # opens the whole file, on disk or in object storage


@dataclass(frozen=True)
class ByteRange:
    """A range of a file's bytes that holds whole lines."""

    start: int
    end: int
    first_line: int = 1


class TextSlice(text.TextFile):
    """One byte range of a UTF-8 file."""

    def __init__(self, opener: Opener, span: ByteRange) -> None:
        self._opener, self._span = opener, span
        self.ends_in_line_break = True

    def chunks(self) -> Iterator[bytes]:
        with self._opener() as file:
            for start in range(self._span.start, self._span.end, text.BLOCK_BYTES):
                yield file.read_at(min(text.BLOCK_BYTES, self._span.end - start), start)


class CsvSlice(CsvTable):
    def __init__(self, opener: Opener, source: TableSpec, header: Header, span: ByteRange, body: ByteRange) -> None:
        """`span` is the range to read, which holds whole records.

        `body` is the range of everything below the header.
        """
        self._opener, self._span, self._body = opener, span, body
        self._source = source
        self._begin(TextSlice(opener, span), header, source)
        if span.end < body.end:
            self._footer = Footer()

    def _records(self) -> Iterator[CsvRecords]:
        return split(self._file.blocks_after(0), self._span.first_line, self._dialect)

    def _all_lines(self, positions: Sequence[int]) -> Iterator[Batch]:
        """Yield the lines of the whole file, since a footer's total or count covers more than this slice."""
        whole = CsvSlice(self._opener, self._source, self._header, self._body, self._body)
        return CsvTable._all_lines(whole, positions)


class ParquetSlice(ParquetTable):
    def __init__(
        self, opener: Opener, source: TableSpec, engine: Engine, groups: Sequence[int], first_row: int
    ) -> None:
        self._opener, self._groups, self._first_row = opener, groups, first_row
        super().__init__(Path(), source, engine)

    def _bytes(self) -> pa.NativeFile:
        return self._opener()


@dataclass
class Outline:
    """A summary of the paths in some JSON records. The outlines of all slices together decide the header."""

    kinds: dict[tuple[str, ...], set[int]] = field(default_factory=dict)  # by the keys that lead to a value
    counts: Counter[tuple[str, ...]] = field(default_factory=Counter)  # how many records have each path
    single_values: set[tuple[str, ...]] = field(default_factory=set)
    spelled_twice: set[str] = field(default_factory=set)  # the paths that some record has in two spellings
    has_valid_record: bool = False
    records: int = 0

    @classmethod
    def joined(cls, outlines: Iterable[Self]) -> Self:
        whole = cls()
        for outline in outlines:
            for keys, kinds in outline.kinds.items():
                whole.kinds.setdefault(keys, set()).update(kinds)
            whole.counts += outline.counts
            whole.single_values |= outline.single_values
            whole.spelled_twice |= outline.spelled_twice
            whole.has_valid_record |= outline.has_valid_record
            whole.records += outline.records
        return whole


class JsonLinesSlice(JsonLinesTable):
    """One byte range of JSON Lines. It is opened twice: for its own outline, and then with the whole file's."""

    def __init__(
        self, opener: Opener, source: TableSpec, engine: Engine, span: ByteRange, whole: Outline, first_row: int = 1
    ) -> None:
        self._file, self._span, self._whole, self._first_row = TextSlice(opener, span), span, whole, first_row
        self._is_lines, self._has_features = True, False
        super().__init__(Path(), source, engine)

    def outline(self) -> Outline:
        keys: dict[Node, tuple[str, ...]] = {self._paths.root: ()}
        for node in self._paths.nodes:
            keys |= {child: (*keys[node], key) for key, child in node.children.items()}
        nodes, flags = self._paths.nodes[1:], super()._spelled_twice(list(self._by_name.values()))
        return Outline(
            kinds={keys[node]: node.kinds for node in nodes},
            counts=Counter({path: node.count for node, path in keys.items()}),
            single_values={keys[node] for node in nodes if node.is_one_value},
            spelled_twice={name for name, is_twice in zip(self._by_name, flags, strict=True) if is_twice},
            has_valid_record=super()._has_valid_record(),
            records=sum(len(block.rows) for block in self._blocks()),
        )

    def _open(self, path: Path) -> None:
        nodes: dict[tuple[str, ...], Node] = {(): self._paths.root}
        for keys, kinds in self._whole.kinds.items():
            if (parent := nodes.get(keys[:-1])) and (node := self._paths.child(parent, keys[-1])):
                nodes[keys], node.kinds, node.is_one_value = node, set(kinds), keys in self._whole.single_values
        self._parse(json_lines(self._file, self._span.first_line), self._first_row - 1)
        for keys, node in nodes.items():
            node.count = self._whole.counts.get(keys, node.count)
        self._note_last_line()

    def _spelled_twice(self, groups: list[list[Node]]) -> list[bool]:
        return [plain(nodes[0].name) in self._whole.spelled_twice for nodes in groups]

    def _has_valid_record(self) -> bool:
        return self._whole.has_valid_record
