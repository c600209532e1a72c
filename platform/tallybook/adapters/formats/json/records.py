"""Cuts JSON Lines and JSON documents into the texts of their records, a block at a time."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats.base import MAX_FILE_COLUMNS, MAX_RECORD_BYTES, RecordsNotFoundError
from tallybook.adapters.formats.json.lexer import COLON, COMMA, LIST, OBJECT, Marks, chosen, offsets, slices
from tallybook.adapters.formats.text import TextFile, line_ends, require_utf8
from tallybook.config.headers import plain
from tallybook.core import arrays
from tallybook.core.arrays import Flags, Numbers
from tallybook.errors import UnreadableError

CUT_OFF = "The file ends in the middle of a JSON document: it is cut off or damaged. Ask for it again."


@dataclass(frozen=True)
class JsonRecords:
    """A block of records as JSON texts, each with the line on which it starts."""

    lines: Numbers
    texts: pa.Array  # JSON, not yet checked, with no white space around it
    originals: pa.Array | None = None  # the file's own text, if that is not JSON
    starts: Numbers | None = None  # where each starts in a document's text as UTF-8; None in JSON Lines

    def only(self, flags: Flags) -> "JsonRecords":
        originals = None if self.originals is None else chosen(self.originals, flags)
        starts = None if self.starts is None else self.starts[flags]
        return JsonRecords(self.lines[flags], chosen(self.texts, flags), originals, starts)


def too_large(line: int) -> UnreadableError:
    return UnreadableError(f"The record on line {line} is larger than the limit of {MAX_RECORD_BYTES >> 20} MB.")


def not_json(line: int, error: json.JSONDecodeError | None = None) -> UnreadableError:
    cause = f" ({error.msg})" if error else ""
    return UnreadableError(f"What starts on line {line} is not valid JSON{cause}. Mend the file, or ask for it again.")


def json_lines(file: TextFile, line: int = 1) -> Iterator[JsonRecords]:
    for block in file.blocks():
        require_utf8(block, line)
        ends = line_ends(np.frombuffer(block, np.uint8)) + 1
        texts = pc.utf8_trim(arrays.strings(block, ends), " \t\r\n\x1a\x1e\ufeff")
        filled = np.diff(offsets(texts)) > 0
        yield JsonRecords(line + np.flatnonzero(filled), chosen(texts, filled))
        line += len(ends)


class _TextBlock:
    """A piece of JSON text that starts outside any string, at a known depth, line and offset."""

    def __init__(self, text: bytes, depth: int, line: int, offset: int) -> None:
        self.text, self.marks, self._offset = text, Marks(text, depth), offset
        self._data, self._line = np.frombuffer(text, np.uint8), line
        self._breaks = line_ends(self._data)
        self._found: dict[int, tuple[Numbers, Numbers]] = {}

    def line(self, place: int) -> int:
        return self._line + int(np.searchsorted(self._breaks, place))

    def separators(self, level: int, start: int) -> tuple[Numbers, bool]:
        """Return the positions, from `start`, of the open list's commas and closing bracket, and whether it closes."""
        if level not in self._found:
            marks, here = self.marks, self.marks.levels == level
            closing = here & (marks.steps < 0)
            self._found[level] = marks.places[closing | (here & (marks.kinds == COMMA))], marks.places[closing]
        both, closers = self._found[level]
        following = closers[np.searchsorted(closers, start) :]
        stop = np.searchsorted(both, following[0], "right") if len(following) else len(both)
        return both[np.searchsorted(both, start) : stop], bool(len(following))

    def records(self, starts: Numbers, ends: Numbers) -> JsonRecords:
        texts = slices(self.text, starts, ends)
        filled = np.diff(offsets(texts)) > 0
        visible = np.flatnonzero(self._data > ord(" "))
        firsts = visible[np.searchsorted(visible, starts[filled])]
        lines = self._line + np.searchsorted(self._breaks, firsts)
        return JsonRecords(lines, chosen(texts, filled), starts=self._offset + firsts)


def whole_documents(file: TextFile) -> Iterator[JsonRecords]:
    """Yield each document as one record, however many lines it takes."""
    rest, line, offset = b"", 1, 0
    for chunk in file.chunks():
        block = _TextBlock(rest + chunk, 0, line, offset)
        ends = block.marks.places[(block.marks.levels == 1) & (block.marks.steps < 0)] + 1
        done = int(ends.max(initial=0))
        require_utf8(block.text[:done], line)
        yield block.records(np.concatenate(([0], ends))[:-1], ends)
        rest, line, offset = block.text[done:], block.line(done), offset + done
        if len(rest) > MAX_RECORD_BYTES:
            raise too_large(line)
    if rest.strip():
        raise UnreadableError(CUT_OFF)


class Documents:
    """Streams the records in one list of a file's JSON documents, and notes what lies around it: the "envelope".

    Lists are cut into items in bulk. Only the text outside the lists is parsed.
    """

    def __init__(self, file: TextFile, records: str | None, *, is_required: bool = True) -> None:
        """`records` is the dotted path of the list to read: '' if the document is that list, None to read no list.

        A path that ends in * is that of an object, whose members are cut as a list's items are. Every document must
        have the list, unless `is_required` is false.
        """
        self._file, self._records, self._is_required = file, records, is_required
        self.is_keyed = records is not None and records.rpartition(".")[2] == "*"
        self._wanted = None if records is None else plain(records[:-2] if self.is_keyed else records)
        self.count = 0
        self.envelope: Any = None  # the first document, with its lists emptied
        self.lists: dict[str, bytes] = {}  # by path, the first byte of the first item; none if it has no items
        self._open: list[str] = []  # the paths of the open objects, and last of the open list
        self._in_list = self._is_wanted = False
        self._around, self._first_line, self._times_found = bytearray(), 1, 0

    def read(self) -> Iterator[JsonRecords]:
        rest, line, offset = b"", 1, 0
        for chunk in self._file.chunks():
            block = _TextBlock(rest + chunk, len(self._open), line, offset)
            spans: list[tuple[Numbers, Numbers]] = []
            done = self._walk(block, spans)
            require_utf8(block.text[:done], line)
            starts, ends = map(np.concatenate, zip(*spans, strict=True)) if spans else [np.empty(0, np.int64)] * 2
            yield block.records(starts, ends)
            rest, line, offset = block.text[done:], block.line(done), offset + done
            if len(rest) > MAX_RECORD_BYTES:
                raise too_large(line)
        if self._open:
            raise UnreadableError(CUT_OFF)
        if rest.strip(b" \t\r\n\x1a"):
            raise not_json(block.line(len(block.text) - len(rest.lstrip())))

    def _walk(self, block: _TextBlock, spans: list[tuple[Numbers, Numbers]]) -> int:
        """Add the records' positions to `spans`, and return how many bytes of the block were consumed."""
        brackets = np.flatnonzero(block.marks.steps)
        places, done = block.marks.places[brackets], 0
        while True:
            if self._in_list:
                separators, closed = block.separators(len(self._open), done)
                if len(separators):
                    self._items(block, done, separators, spans)
                    done = int(separators[-1]) + (not closed)
                if not closed:
                    return done
            following = np.searchsorted(places, done)
            if following == len(places):
                return done
            place = int(places[following])
            self._bracket(block, int(brackets[following]), block.text[done : place + 1])
            done = place + 1

    def _items(self, block: _TextBlock, start: int, ends: Numbers, spans: list[tuple[Numbers, Numbers]]) -> None:
        path = self._open[-1]
        if path in self.lists and not self.lists[path]:
            self.lists[path] = block.text[start : ends[0]].lstrip()[:1]
        if self._is_wanted:
            spans.append((np.concatenate(([start], ends[:-1] + 1)), ends))

    def _bracket(self, block: _TextBlock, mark: int, text: bytes) -> None:
        kind, line = block.marks.kinds[mark], block.line(block.marks.places[mark])
        if not self._open:
            if kind not in (OBJECT, LIST) or text[:-1].decode(errors="replace").strip(" \t\r\n\ufeff"):
                raise not_json(line)
            self._around, self._first_line, self._times_found = bytearray(), line, 0
            text = text[-1:]
        self._around += text
        if len(self._around) > MAX_RECORD_BYTES:
            raise UnreadableError(f"What lies outside its lists is over the limit of {MAX_RECORD_BYTES >> 20} MB.")
        self._in_list = kind == LIST
        if kind in (OBJECT, LIST):
            self._enter(f"{self._open[-1]}.{self._key(block, mark)}".removeprefix(".") if self._open else "")
        else:
            self._open.pop()
            if not self._open:
                self._end_document()

    def _enter(self, path: str) -> None:
        self._open.append(path)
        self._is_wanted = self._in_list != self.is_keyed and plain(path) == self._wanted
        self._in_list |= self._is_wanted
        self._times_found += self._is_wanted
        if self._in_list and len(self.lists) < MAX_FILE_COLUMNS:
            self.lists.setdefault(path, b"")

    def _key(self, block: _TextBlock, mark: int) -> str:
        places = block.marks.places
        if mark and block.marks.kinds[mark - 1] == COLON:
            start = places[mark - 2] + 1 if mark > 1 else 0
            try:
                return str(json.loads(block.text[start : places[mark - 1]].decode(errors="replace")))
            except ValueError:
                pass
        raise not_json(block.line(places[mark]))

    def _end_document(self) -> None:
        try:
            envelope = json.loads(self._around.decode(errors="replace"), parse_float=str, parse_int=str)
        except json.JSONDecodeError as error:
            raise not_json(self._first_line, error) from None
        self.count += 1
        if self.count == 1:
            self.envelope = envelope
        if self._records is None or self._times_found == 1 or not self._is_required:
            return
        document = f"The document on line {self._first_line}"
        if self._times_found:
            raise UnreadableError(f"{document} has more than one list at '{self._records}'.")
        raise RecordsNotFoundError.among(
            "keys",
            (path for path, _ in leaves(envelope) if path),
            f"{document} has no list of records at '{self._records}'. "
            "If it is an error in place of the data, ask for it again; if not, mend format.records.",
        )


def leaves(envelope: Any, path: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted path and value of every member that is not an object."""
    if isinstance(envelope, dict):
        for key, value in envelope.items():
            yield from leaves(value, f"{path}.{key}" if path else key)
    else:
        yield path, envelope
