"""Reads a list of lists whose first is a header, as statistical offices' APIs give."""

import json
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow.compute as pc

from tallybook.core import arrays
from tallybook.errors import UnreadableError
from tallybook.formats.json.lexer import COMMA, LIST, Marks, chosen, first_bytes, offsets, slices, spread
from tallybook.formats.json.records import Records


def as_objects(blocks: Iterable[Records]) -> Iterator[Records]:
    """Turn records that are lists into objects, keyed by the first list. Other records pass unchanged."""
    header, names = None, None
    for records in blocks:
        if header is None and len(records.lines):
            header = records.texts[0].as_py()
            names = _names(header)
        yield _named(records, header, names) if header and names and len(records.lines) else records


def _names(text: str) -> list[str] | None:
    try:
        names = json.loads(text) if text.startswith("[") else None
    except (ValueError, RecursionError):
        return None
    if names is not None and not all(isinstance(name, str) for name in names):
        raise UnreadableError("The records are lists, and the first is no header: it holds more than names.")
    return names


def _named(records: Records, header: str, names: list[str]) -> Records:
    """Put each item's name before it. A list of the wrong length stays a list, and is rejected later."""
    is_row = ~arrays.flags(pc.equal(records.texts, arrays.repeated(header, 1)[0]))  # every page has the header
    texts = chosen(records.texts, is_row)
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
    return Records(
        records.lines[is_row], spread([(np.arange(len(texts)), texts), (fitting, objects)], len(texts)), texts
    )
