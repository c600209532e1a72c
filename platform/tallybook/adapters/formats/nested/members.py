"""Finds where each path's values lie in a block of records. It loops over levels and paths, never over rows."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tallybook.adapters.formats.json.lexer import COLON, OBJECT, Marks, offsets, slices
from tallybook.adapters.formats.nested.paths import Paths
from tallybook.core import arrays
from tallybook.core.arrays import Numbers

Places = NDArray[np.int32]  # three rows: each value's record, start and end


@dataclass(frozen=True)
class _Values:
    nodes: Numbers
    records: Numbers
    starts: Numbers
    ends: Numbers

    def take(self, which: Numbers) -> "_Values":
        return _Values(self.nodes[which], self.records[which], self.starts[which], self.ends[which])


def find_members(objects: pa.Array, paths: Paths) -> dict[int, Places]:
    """Return the positions of each path's values in these valid JSON objects, by the number of the path's node."""
    text, bounds = arrays.joined(objects).to_pybytes(), offsets(objects)
    marks = Marks(text)
    places, levels, is_colon = marks.places, marks.levels, marks.kinds == COLON
    parents = _Values(np.zeros(len(objects), np.int64), np.arange(len(objects)), bounds[:-1], bounds[1:])
    found: dict[int, Places] = {}
    paths.root.count += len(objects)
    level = 0
    while len(parents.nodes):
        level += 1
        here, deeper = np.flatnonzero(levels == level), np.flatnonzero(levels > level)
        members = _members(text, places[here], np.flatnonzero(is_colon[here]), parents, paths)
        places, levels, is_colon = places[deeper], levels[deeper], is_colon[deeper]
        parents = _note(text, members, paths, found)
    return found


def _members(text: bytes, places: Numbers, colons: Numbers, parents: _Values, paths: Paths) -> _Values:
    """Return the members of the objects at one level. The marks on either side of a colon bound its key and value."""
    middles = places[colons]
    firsts, stops = np.searchsorted(middles, parents.starts), np.searchsorted(middles, parents.ends)
    owners = np.repeat(np.arange(len(firsts)), stops - firsts)
    if len(owners) < len(colons):  # the others are within lists
        colons = colons[np.arange(len(owners)) + (stops - np.cumsum(stops - firsts))[owners]]
        middles = places[colons]
    if not len(colons):
        return _Values(colons, colons, colons, colons)
    key_codes, keys = _encoded(slices(text, places[colons - 1] + 1, middles))
    codes, pairs = _encoded(arrays.integers(parents.nodes[owners] * len(keys) + key_codes))
    names = json.loads(f"[{','.join(keys)}]")
    children = [paths.child(paths.nodes[pair // len(keys)], names[pair % len(keys)]) for pair in pairs]
    nodes = np.array([child.number if child else 0 for child in children])[codes]
    members = _Values(nodes, parents.records[owners], middles + 1, places[colons + 1])
    return members if all(children) else members.take(np.flatnonzero(nodes))


def _note(text: bytes, members: _Values, paths: Paths, found: dict[int, Places]) -> _Values:
    """Add the members to `found`, and return those that are objects to look into."""
    if not len(members.nodes):
        return members
    kinds = _first_visible(np.frombuffer(text, np.uint8), members.starts)
    order = np.argsort(members.nodes.astype(np.min_scalar_type(len(paths.nodes))), kind="stable")
    places = np.array([members.records, members.starts, members.ends], np.int32).take(order, axis=1)
    counts, sorted_kinds = np.bincount(members.nodes), kinds[order].tobytes()
    stops, entered = np.cumsum(counts), np.zeros(len(counts), bool)
    for number in np.flatnonzero(counts).tolist():
        node, own = paths.nodes[number], slice(stops[number] - counts[number], stops[number])
        found[number] = places[:, own].copy()
        node.count += int(counts[number])
        node.kinds.update(sorted_kinds[own].translate(None, bytes(node.kinds)))
        entered[number] = OBJECT in node.kinds and paths.is_worth_entering(node)
    return members.take(np.flatnonzero((kinds == OBJECT) & entered[members.nodes]))


def _first_visible(data: arrays.Bytes, starts: Numbers) -> arrays.Bytes:
    kinds = data.take(starts + (data.take(starts) <= ord(" ")))  # at most one space is by far the commonest
    if len(padded := np.flatnonzero(kinds <= ord(" "))):
        visible = np.flatnonzero(data > ord(" "))
        kinds[padded] = data[visible[np.searchsorted(visible, starts[padded])]]
    return kinds


def _encoded(values: pa.Array) -> tuple[Places, list[Any]]:
    """Dictionary-encode values: return a code for each, and the distinct values in the order of their codes."""
    encoded = pc.dictionary_encode(values)
    return np.frombuffer(encoded.indices.buffers()[1], np.int32)[: len(values)], encoded.dictionary.to_pylist()
