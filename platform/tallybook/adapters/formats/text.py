"""Decodes a text file to UTF-8, in blocks of whole lines."""

import json
from codecs import BOM_UTF8
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from tallybook.adapters.formats.base import MAX_RECORD_BYTES
from tallybook.core import arrays
from tallybook.core.arrays import Bytes, Numbers
from tallybook.errors import UnreadableError

BLOCK_BYTES = 2 << 20
LF, CR = b"\n\r"
CTRL_Z = b"\x1a"  # DOS programs end a file with it
WITH_BYTE_ORDER_MARK = ("utf-8-sig", "utf-16", "utf-32")
ENCODING_ADVICE = (
    "Name its encoding in the config, such as format: {encoding: cp1252}, or as `encoding_from` if it has changed."
)


class TextFile:
    def __init__(self, path: Path, encoding: str | None) -> None:
        """`encoding` is the config's, if it names one. A byte order mark overrules it."""
        with path.open("rb") as file:
            detected = json.detect_encoding(file.read(4))
        is_detected = encoding == "utf-8" or detected in WITH_BYTE_ORDER_MARK
        self.encoding = encoding if encoding and not is_detected else detected
        self._path = path
        self.ends_in_line_break = True

    def blocks(self) -> Iterator[bytes]:
        """Yield blocks of whole lines. The last line gets a line break if it has none, and loses a Ctrl-Z."""
        rest = b""
        for chunk in self.chunks():
            data = rest + chunk
            end = data.rfind(b"\n") + 1
            end = data.rfind(b"\r", end, -1) + 1 or end  # a last CR may be half a CRLF
            rest = data[end:]
            if len(rest) > MAX_RECORD_BYTES:
                raise UnreadableError(f"A line is longer than the limit of {MAX_RECORD_BYTES >> 20} MB.")
            if end:
                yield data[:end]
        if rest := rest.rstrip(CTRL_Z):
            self.ends_in_line_break = rest.endswith(b"\r")
            yield rest + b"\n"

    def blocks_after(self, size: int) -> Iterator[bytes]:
        """Yield the blocks after the first `size` bytes. A short block joins the one before, to keep a footer whole."""
        blocks = self.blocks()
        held = next(blocks)[size:]
        for block in blocks:
            if held and len(block) > BLOCK_BYTES // 8:
                yield held
                held = b""
            held += block
        if held:
            yield held

    def chunks(self) -> Iterator[bytes]:
        """Yield the file's text as UTF-8, without its byte order mark."""
        # Arrow passes UTF-8 through undecoded. That is faster, and lets `require_utf8` name the line of a bad byte.
        file, encoding = pa.OSFile(str(self._path)), self.encoding.removesuffix("-sig")
        file.seek(len(BOM_UTF8) if self.encoding == "utf-8-sig" else 0)
        try:
            with pa.transcoding_input_stream(file, encoding, "utf-8") as stream:
                while chunk := stream.read(BLOCK_BYTES):
                    yield chunk
        except UnicodeError:
            raise UnreadableError(f"The file is not {self.encoding} text. {ENCODING_ADVICE}") from None


def line_ends(data: Bytes) -> Numbers:
    """Return the position of the last byte of each LF, CRLF or lone CR."""
    controls = np.flatnonzero(data <= CR)
    found, following = data[controls], data.take(controls + 1, mode="clip")
    return np.extract((found == LF) | ((found == CR) & (following != LF)), controls)


def require_utf8(block: bytes, first_line: int) -> None:
    """Fail the file, and name the line, if a block is not valid UTF-8."""
    try:
        arrays.strings(block, np.array([len(block)])).validate(full=True)
    except pa.ArrowInvalid:
        valid = block.decode(errors="surrogateescape").encode(errors="replace")
        data = np.frombuffer(block, np.uint8)
        line = first_line + np.searchsorted(line_ends(data), np.argmax(data != np.frombuffer(valid, np.uint8)))
        raise UnreadableError(f"Line {line} is not UTF-8 text. {ENCODING_ADVICE}") from None
