"""Reads JSON records that are lists. Their names come from the first list, a list of fields, or `format.names`."""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import takewhile

import numpy as np
import pyarrow.compute as pc

from tallybook.adapters.formats.header import numbered
from tallybook.adapters.formats.json.lexer import COMMA, LIST, Marks, first_bytes, offsets, slices, spread
from tallybook.adapters.formats.json.records import Documents, JsonRecords
from tallybook.adapters.formats.text import TextFile
from tallybook.config.headers import plain
from tallybook.core import arrays
from tallybook.errors import UnreadableError

FIELD_LISTS = ("fields", "columns", "columnnames", "headers", "header")
RAGGED_LIST = "is not a list as long as the header"
FIELD_NAMES = ("fieldName", "name", "id")  # where a field is an object, the members that may name it


def field_list(paths: Iterable[str], records: str) -> str | None:
    """Return the path of the document's one list, such as `fields` or `columns`, that may hold the column names."""
    found = [path for path in paths if path != records and plain(path.rpartition(".")[2]) in FIELD_LISTS]
    return found[0] if len(found) == 1 else None


def field_names(file: TextFile, path: str) -> list[str]:
    """Return the names in a list of fields, or none if it holds anything else."""
    documents, names = Documents(file, path), []
    for records in documents.read():
        for field in map(_parsed, records.texts.to_pylist()):
            name = next((field[key] for key in FIELD_NAMES if key in field), None) if isinstance(field, dict) else field
            if not isinstance(name, str):
                return []
            names.append(name)
    first = names[: len(names) // documents.count]
    if names != first * documents.count:
        raise UnreadableError(f"The file's documents have different lists at '{path}'. Deliver them as `parts`.")
    return first


def as_objects(blocks: Iterable[JsonRecords], stated_names: Callable[[], Sequence[str]]) -> Iterator[JsonRecords]:
    """Turn records that are lists into objects. Other records pass unchanged."""
    header, names, is_first = "", None, True
    for records in blocks:
        if is_first and len(records.lines):
            is_first, text = False, records.texts[0].as_py()
            if isinstance(first := _parsed(text) if text.startswith("[") else None, list):
                names = stated_names()
                is_words = all(isinstance(name, str) for name in first)
                if is_words and (not names or sorted(map(plain, first)) == sorted(map(plain, names))):
                    header, names = text, first
                elif not names:
                    raise UnreadableError(
                        "The records are lists, and the first is no header: it holds more than names. "
                        "List the columns' names, in order, as format.names."
                    )
        yield _named(records, header, numbered(names)) if names and len(records.lines) else records


def leading_cells(text: str) -> list[str]:
    """Return the texts and numbers that a list starts with, up to its first other value."""
    try:
        values = json.loads(text, parse_int=str, parse_float=str)
    except (ValueError, RecursionError):
        return []
    return list(takewhile(lambda value: isinstance(value, str), values)) if isinstance(values, list) else []


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None


def _named(records: JsonRecords, header: str, names: list[str]) -> JsonRecords:
    """Turn lists into objects with these names. A list of the wrong length stays a list, and is rejected later."""
    is_row = ~arrays.flags(pc.equal(records.texts, arrays.repeated(header, 1)[0]))  # every page has the header
    rows = records.only(is_row)
    texts = rows.texts
    text, bounds = arrays.joined(texts).to_pybytes(), offsets(texts)
    marks = Marks(text)
    cuts = marks.places[(marks.levels == 1) & ((marks.kinds == COMMA) | (marks.steps != 0))]
    firsts = np.searchsorted(cuts, bounds)
    fitting = np.flatnonzero((np.diff(firsts) == len(names) + 1) & (first_bytes(texts) == LIST) & (np.diff(bounds) > 2))
    parts = []
    for place, name in enumerate(names):
        key = f"{',' if place else '{'}{json.dumps(name)}:"
        before = firsts[fitting] + place
        parts += [arrays.repeated(key, 1)[0], slices(text, cuts[before] + 1, cuts[before + 1])]
    objects = pc.binary_join_element_wise(*parts, arrays.repeated("}", 1)[0], arrays.repeated("", 1)[0])
    named = spread([(np.arange(len(texts)), texts), (fitting, objects)], len(texts))
    return JsonRecords(rows.lines, named, texts, rows.starts)
