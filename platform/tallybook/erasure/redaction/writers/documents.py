"""Cuts records, items or values out of the text of JSON, JSON Lines or XML. Line breaks and all other text stay."""

import codecs
import json
import mmap
import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from xml.parsers import expat

import numpy as np

from tallybook.adapters.formats.base import keeps_empty_list, needs_list
from tallybook.adapters.formats.json.lexer import COLON, Marks, offsets
from tallybook.adapters.formats.nested.reader import NestedTable
from tallybook.adapters.formats.text import BLOCK_BYTES, TextFile
from tallybook.adapters.formats.xml.elements import TAG, local
from tallybook.adapters.formats.xml.reader import XmlTable
from tallybook.config.format import TOP
from tallybook.config.headers import plain
from tallybook.config.shaping import list_paths
from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.erasure.redaction.cuts import Cuts
from tallybook.erasure.redaction.halves import NO_HALVES, HalfCut
from tallybook.erasure.redaction.writers.items import FindItems, Found, erased_items
from tallybook.erasure.redaction.writers.lines import replace_lines
from tallybook.errors import UnreadableError

LINE_BREAK = re.compile(rb"\r\n?|\n")
BOUNDING_BOX = re.compile(rb',\s*"bbox"\s*:\s*\[[^\]]*\]|"bbox"\s*:\s*\[[^\]]*\]\s*,')
SPACE, COMMA = re.compile(rb"\s*"), re.compile(rb"\s*,")
EMPTY_ELEMENT = re.compile(rb"<[^\s>]+\s*(/>|></[^>]+>)")
XML_ATTRIBUTE = re.compile(rb"""([^\s=]+)\s*=\s*("[^"]*"|'[^']*')""")

Extent = tuple[int, int]
Member = tuple[str, Extent]  # a JSON value's dotted path, and its span
Edit = tuple[int, int, bytes]  # a span, and the text that takes its place
Text = bytes | mmap.mmap


def write(path: Path, source: TableSpec, reader: NestedTable, cuts: Cuts, target: Path) -> None:
    """Write a JSON, JSON Lines or XML file to `target` without the cuts."""
    assert reader.text_file
    is_xml, touched = isinstance(reader, XmlTable), np.union1d(cuts.records, [*cuts.pieces, *cuts.halves])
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
            new = b""
            if pieces:
                new = (
                    _without_items(old, pieces, source, reader)
                    if source.explode
                    else _without_cells(old, pieces, reader)
                )
            if half := cuts.halves.get(int(numbers[place])):
                new = _without_half(old, half, reader)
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


def _without_items(record: bytes, rows: set[int], source: TableSpec, reader: NestedTable) -> bytes:
    """Return a record without the items that give these of its exploded rows."""
    paths = list_paths(source.explode or "")
    if isinstance(reader, XmlTable):
        items = erased_items((0, len(record)), _xml_lists(record, paths, source), rows)
        return b"".join(_edited(record, [(*span, b"") for span in items]))
    text = _as_json(record)
    found = erased_items(("", (0, len(text))), _json_lists(text, paths, source, reader.header), rows)
    edited = b"".join(_edited(text, [(*span, b"") for span in _with_commas(text, (span for _, span in found))]))
    return edited if text is record else edited[1:-1]


def _json_lists(text: bytes, paths: list[str], source: TableSpec, header: Sequence[str]) -> FindItems[Member]:
    def find(member: Member, level: int) -> Found[Member]:
        path, span = member
        values = [member, *_json_values(text, span, path, header)] if path else [*_json_values(text, span, "", header)]
        for depth in range(level, len(paths)):
            is_innermost = depth == len(paths) - 1
            for name, own in _named(values, {plain(paths[depth])})[:1]:
                if text.startswith(b"[", own[0]):
                    items = [(name, item) for _, item in _children(text, own)]
                    return Found(items, None if is_innermost else depth, keeps_empty_list(source, paths[depth]))
                if is_innermost and not text.startswith(b"null", own[0]):
                    return Found([(name, own)], None, keeps_empty=False)
        return Found([], None, not needs_list(source))

    return find


def _xml_lists(record: bytes, paths: list[str], source: TableSpec) -> FindItems[Extent]:
    spans = defaultdict(list)
    for path, (start, end, _) in _xml_values(record):
        spans[plain(path)].append((start, end))

    def find(outer: Extent, level: int) -> Found[Extent]:
        every = spans[plain(paths[level])]
        items = every[bisect_left(every, (outer[0],)) : bisect_left(every, (outer[1],))]
        if len(items) == 1 and EMPTY_ELEMENT.fullmatch(record, *items[0]):
            items = []
        return Found(items, level + 1 if level + 1 < len(paths) else None, not needs_list(source))

    return find


def _without_cells(record: bytes, positions: set[int], reader: NestedTable) -> bytes:
    """Return a record in which the cells at these positions are empty."""
    paths = {plain(reader.header[position]) for position in positions}
    if isinstance(reader, XmlTable):
        return b"".join(_edited(record, [edit for path, edit in _xml_values(record) if plain(path) in paths]))
    text = _as_json(record)
    values = _named(list(_json_values(text, (0, len(text)), "", reader.header)), paths)
    edited = b"".join(_edited(text, [(*span, b"null") for _, span in values]))
    return edited if text is record else edited[1:-1]


def _without_half(record: bytes, half: HalfCut, reader: NestedTable) -> bytes:
    """Return a change event in which one image is null."""
    values = [] if isinstance(reader, XmlTable) else list(_json_values(record, (0, len(record)), "", reader.header))
    spans = [span for path in (half.gone, half.kept) for _, span in _named(values, {plain(path)})[:1]]
    if len(spans) < 2:
        raise UnreadableError(NO_HALVES)
    texts = ({key: record[slice(*own)].decode() for key, own in _children(record, span)} for span in spans)
    gone, kept = ({key: None if text == "null" else text for key, text in image.items()} for image in texts)
    edits = [(*spans[0], b"null")]
    if (image := half.apply(gone, kept, str)) != kept:
        members = (f"{json.dumps(key, ensure_ascii=False)}: {text or 'null'}" for key, text in image.items())
        edits.append((*spans[1], LINE_BREAK.sub(b" ", f"{{{', '.join(members)}}}".encode())))
    return b"".join(_edited(record, edits))


def _as_json(record: bytes) -> bytes:
    """Put braces around a record that is keyed by its id."""
    return record if record.startswith((b"{", b"[")) else b"{%b}" % record


def _named(values: list[Member], paths: set[str]) -> list[Member]:
    """Return the values at these paths, which may leave out a member that frames them, as GeoJSON's `properties`."""
    found = [value for value in values if plain(value[0]) in paths]
    return found or [value for value in values if plain(value[0].partition(".")[2]) in paths]


def _json_values(record: bytes, span: Extent, above: str, header: Sequence[str]) -> Iterator[Member]:
    """Yield each value within the object at `span`, outside its lists. A whole record may be a list of cells."""
    if above:
        members = _children(record, span) if record.startswith(b"{", span[0]) else []
        waiting = [(f"{above}.{key}", own) for key, own in members]
    else:
        members = _children(record, span)
        names = [*header, *[""] * len(members)]
        waiting = [(key or name, own) for (key, own), name in zip(members, names, strict=False)]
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
