"""Finds the structure of JSON text without a loop over it, and cuts values out as they are written.

A streaming parser would be slower and would lose information. On 200,000 records of 8 fields (29 MB), reading into
Arrow text columns took 0.6 s of CPU time with this lexer, and 1.0 s with ijson 3.6 and its C backend (0.5 s of that
to parse). ijson also rewrites numbers (1e3 as 1E+3, 0.0000001 as 1E-7), and gives neither the line nor the original
text of a record, which a reject needs.
"""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json as arrow_json

from tallybook.core import arrays
from tallybook.core.arrays import Bytes, Flags, Numbers
from tallybook.errors import UnreadableError

MAX_DEPTH = 200
QUOTE, COMMA, COLON, OBJECT, OBJECT_END, LIST, LIST_END, NULL = b'",:{}[]n'
IS_MARK = bytes(byte in b'",:{}[]' for byte in range(256))
STEPS = np.array([(byte in b"{[") - (byte in b"}]") for byte in range(256)], np.int8)


class Marks:
    """The positions and nesting levels of the brackets, commas and colons that lie outside strings.

    A bracket has the same level as the commas directly within it.
    """

    def __init__(self, text: bytes, depth: int = 0) -> None:
        if b"\\" in text:
            text = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        places = np.flatnonzero(np.frombuffer(text.translate(IS_MARK), bool))
        kinds = np.frombuffer(text, np.uint8).take(places)
        quotes = kinds == QUOTE
        outside = np.flatnonzero(~(np.logical_xor.accumulate(quotes) | quotes))
        self.places, self.kinds = places.take(outside), kinds.take(outside)
        self.steps = STEPS.take(self.kinds)
        self.levels = depth + np.cumsum(self.steps, dtype=np.int32) + (self.steps < 0)
        if self.levels.max(initial=0) > MAX_DEPTH:
            raise too_deep()


def too_deep() -> UnreadableError:
    return UnreadableError(f"The file is nested deeper than the limit of {MAX_DEPTH} levels.")


def slices(text: bytes | pa.Buffer, starts: Numbers, ends: Numbers) -> pa.Array:
    """Cut ascending, non-overlapping ranges out of a text, and trim the white space around each."""
    with_gaps = arrays.strings(text, np.column_stack((starts, ends)).ravel())
    return pc.ascii_trim_whitespace(with_gaps.take(arrays.integers(np.arange(1, len(with_gaps), 2))))


def offsets(texts: pa.Array) -> Numbers:
    return np.frombuffer(texts.buffers()[1], np.int32)[: len(texts) + 1].astype(np.int64)


def first_bytes(texts: pa.Array) -> Bytes:
    """Return the first byte of each text. No text may be empty."""
    return np.frombuffer(arrays.joined(texts), np.uint8).take(offsets(texts)[:-1])


def chosen(texts: pa.Array, flags: Flags) -> pa.Array:
    return texts if flags.all() else texts.take(arrays.integers(np.flatnonzero(flags)))


def spread(pieces: list[tuple[Numbers, pa.Array]], length: int) -> pa.Array:
    """Return an array of this length with each piece's texts at its positions, and null elsewhere.

    A later piece wins.
    """
    places = np.concatenate([places for places, _ in pieces])
    sources = np.full(length, len(places))
    sources[places] = np.arange(len(places))
    return pa.concat_arrays([*(texts for _, texts in pieces), pa.nulls(1, pa.string())]).take(arrays.integers(sources))


def unquoted(strings: pa.Array) -> pa.Array:
    """Decode JSON strings into the text that they stand for."""
    bare = pc.binary_replace_slice(pc.binary_replace_slice(strings, 0, 1, ""), -1, 1 << 30, "")
    if b"\\" not in arrays.joined(bare).to_pybytes():
        return bare
    opened = pc.binary_replace_slice(strings, 0, 0, '{"text":')
    lines = arrays.joined(pc.binary_replace_slice(opened, -1, 1 << 30, '"}\n'))
    table = arrow_json.read_json(
        pa.BufferReader(lines),
        arrow_json.ReadOptions(use_threads=False, block_size=lines.size + 1),
        arrow_json.ParseOptions(explicit_schema=pa.schema({"text": pa.string()})),
    )
    return pa.concat_arrays(table["text"].chunks)
