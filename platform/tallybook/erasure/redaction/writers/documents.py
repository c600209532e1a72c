"""Cuts records, items or values out of the text of JSON, JSON Lines or XML. Line breaks and all other text stay."""

import codecs
import json
import mmap
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tallybook.adapters.formats.json.lexer import COLON, Marks, offsets
from tallybook.adapters.formats.nested.reader import NestedTable
from tallybook.adapters.formats.text import BLOCK_BYTES, TextFile
from tallybook.adapters.formats.xml.elements import TAG, local
from tallybook.adapters.formats.xml.reader import XmlTable
from tallybook.config.format import TOP
from tallybook.config.headers import plain
from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.erasure.redaction.cuts import Cuts
from tallybook.erasure.redaction.writers.lines import replace_lines

LINE_BREAK = re.compile(rb"\r\n?|\n")
BOUNDING_BOX = re.compile(rb',\s*"bbox"\s*:\s*\[[^\]]*\]|"bbox"\s*:\s*\[[^\]]*\]\s*,')
SPACE, COMMA = re.compile(rb"\s*"), re.compile(rb"\s*,")
XML_ATTRIBUTE = re.compile(rb"""([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")

Extent = tuple[int, int]
Edit = tuple[int, int, bytes]  # a span, and the text that takes its place
Text = bytes | mmap.mmap


def write(path: Path, source: TableSpec, reader: NestedTable, cuts: Cuts, target: Path) -> None:
    """Write a JSON, JSON Lines or XML file to `target` without the cuts."""
    assert reader.text_file
    is_xml, touched = isinstance(reader, XmlTable), np.union1d(cuts.records, list(cuts.pieces))
    by_line: dict[int, str] = {}
    edits: list[Edit] = []
    gone: list[Extent] = []
    bounds, first = [], 1
    for records in reader.written():
        texts = records.texts if records.originals is None else records.originals
        numbers = np.arange(first, first := first + len(texts))
        if records.starts is not None and reader.records == "features":
            bounds.append(np.column_stack((records.starts, records.starts + np.diff(offsets(texts)))).ravel())
        for place in np.flatnonzero(np.isin(numbers, touched)).tolist():
            old, pieces = texts[place].as_py().encode(), cuts.pieces.get(int(numbers[place]))
            new = _without_pieces(old, pieces, source, reader) if pieces else b""
            if records.starts is None:
                by_line[int(records.lines[place])] = new.decode()
                continue
            start = int(records.starts[place])
            if new:
                edits.append((start, start + len(old), new))
            elif is_xml and not edits and len(cuts.records) == reader.count_records():
                # An empty list, such as <rows/> for <row>, tells a file with no records from an error message.
                edits.append((start, start + len(old), b"<%bs/>" % _tag_name(old)))
            else:
                gone.append((start, start + len(old)))
    if by_line:
        replace_lines(path, reader.text_file.encoding, by_line, target)
    else:
        is_list = not is_xml and reader.detected().get("records") != TOP
        _write_document(reader.text_file, edits, gone, bounds, target, has_commas=is_list)


def _write_document(
    file: TextFile, edits: list[Edit], gone: list[Extent], bounds: list[Numbers], target: Path, *, has_commas: bool
) -> None:
    """Write a document with these edits and without the records `gone`.

    `bounds` has the start and end of each GeoJSON feature. Bounding boxes outside the features are removed too.
    """
    copy = target.with_suffix(".utf8")
    try:
        with copy.open("wb") as written:
            written.writelines(file.chunks())
        with (
            copy.open("rb") as utf8,
            mmap.mmap(utf8.fileno(), 0, access=mmap.ACCESS_READ) as data,
            target.open("w", encoding=file.encoding, newline="") as new,
        ):
            spans = list(_with_commas(data, gone)) if has_commas else gone
            if bounds:  # an erased shape may be a corner of the box around them all
                edges, boxes = np.concatenate(bounds), [box.span() for box in BOUNDING_BOX.finditer(data)]
                spans += [box for box in boxes if np.searchsorted(edges, box[0], "right") % 2 == 0]
            new.writelines(codecs.iterdecode(_edited(data, [*edits, *((*span, b"") for span in spans)]), "utf-8"))
    finally:
        copy.unlink(missing_ok=True)


def _edited(data: Text, edits: Iterable[Edit]) -> Iterator[bytes]:
    """Yield the text with these edits applied. Line breaks within an edited range are kept, so line numbers stay."""
    done = 0
    for start, end, new in [*sorted(edits), (len(data), len(data), b"")]:
        yield from (data[at : min(at + BLOCK_BYTES, start)] for at in range(done, start, BLOCK_BYTES))
        yield new + b"".join(LINE_BREAK.findall(data[start:end])[len(LINE_BREAK.findall(new)) :])
        done = end


def _with_commas(data: Text, items: Iterable[Extent]) -> Iterator[Extent]:
    """Yield the spans of these items of JSON lists, which are in order, and of the commas that go with them."""
    end = first = 0  # `first` is the start of the latest run of items that are cut
    for start, stop in items:
        if not end or not SPACE.fullmatch(data, end, start):
            first = start
        if comma := COMMA.match(data, end := stop):
            end = comma.end()
        elif (before := data.rfind(b",", 0, first)) >= 0 and SPACE.fullmatch(data, before + 1, first):
            yield before, before + 1
        yield start, end


def _without_pieces(record: bytes, pieces: set[int], source: TableSpec, reader: NestedTable) -> bytes:
    """Return a record without these items of its exploded list, or with the cells at these positions empty."""
    paths = {plain(source.explode)} if source.explode else {plain(reader.header[position]) for position in pieces}
    edits: list[Edit]
    if isinstance(reader, XmlTable):
        found = [edit for path, edit in _xml_values(record) if plain(path) in paths]
        edits = [(start, end, b"") for n, (start, end, _) in enumerate(found) if n in pieces]
        return b"".join(_edited(record, edits if source.explode else found))
    text = record if record.startswith((b"{", b"[")) else b"{%b}" % record  # a record that is keyed by its id
    values = list(_json_values(text, reader.header))
    # A column's path leaves out the member that frames a record's values, such as GeoJSON's `properties`.
    spans = [span for path, span in values if plain(path) in paths]
    spans = spans or [span for path, span in values if plain(path.partition(".")[2]) in paths]
    if source.explode:
        items = [span for whole in spans[:1] for n, (_, span) in enumerate(_children(text, whole)) if n in pieces]
        edits = [(*span, b"") for span in _with_commas(text, items)]
    else:
        edits = [(*span, b"null") for span in spans]
    edited = b"".join(_edited(text, edits))
    return edited if text is record else edited[1:-1]


def _json_values(record: bytes, header: Sequence[str]) -> Iterator[tuple[str, Extent]]:
    """Yield the dotted path and the span of each value outside the record's lists. A record may itself be a list."""
    members = _children(record, (0, len(record)))
    waiting = [(key or name, span) for (key, span), name in zip(members, [*header, *[""] * len(members)], strict=False)]
    while waiting:
        yield (member := waiting.pop())
        path, span = member
        if record.startswith(b"{", span[0]):
            waiting += [(f"{path}.{key}", inner) for key, inner in _children(record, span)]


def _children(text: bytes, span: Extent) -> list[tuple[str, Extent]]:
    """Return the key and the span of each value in the JSON object or list at `span`. An item's key is empty."""
    marks = Marks(text[slice(*span)])
    places, kinds = (span[0] + marks.places[marks.levels == 1]).tolist(), marks.kinds[marks.levels == 1].tolist()
    found, key = [], ""
    for before, end, kind in zip(places, places[1:], kinds[1:], strict=False):
        between = text[before + 1 : end]
        if kind == COLON:
            key = json.loads(between, strict=False)
        elif value := between.strip():
            start = end - len(between.lstrip())
            found.append((key, (start, start + len(value))))
    return found


def _xml_values(record: bytes) -> list[tuple[str, Edit]]:
    """Return the dotted path of each element and attribute within a record, and the edit that would empty it."""
    parser, found = expat.ParserCreate("utf-8"), []
    open_elements: list[tuple[str, re.Match[bytes]]] = []

    def start(name: str, _: object) -> None:
        tag = TAG.match(record, parser.CurrentByteIndex)
        assert tag
        path = f"{open_elements[-1][0]}.{local(name)}" if open_elements else ""
        open_elements.append((path, tag))
        for attribute in XML_ATTRIBUTE.finditer(record, *tag.span()):
            found.append((f"{path}.@{local(attribute[1].decode())}", (*attribute.span(2), b'""')))

    def end(name: str) -> None:
        path, tag = open_elements.pop()
        stop = tag.end() if tag[0].endswith(b"/>") else record.index(b">", parser.CurrentByteIndex) + 1
        found.append((path, (tag.start(), stop, b"<%b/>" % name.encode())))

    parser.StartElementHandler, parser.EndElementHandler = start, end
    parser.Parse(record, True)
    return found


def _tag_name(element: bytes) -> bytes:
    return re.split(rb"[\s/>]", element[1:], maxsplit=1)[0]
