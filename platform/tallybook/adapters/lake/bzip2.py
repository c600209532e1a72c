"""Writes and reads bzip2 on several cores, in bounded memory.

A file is a series of streams, one for each piece of the original. That is standard bzip2, which `bunzip2` opens, and
each stream can be decoded alone. On CSV, bzip2 gives about 0.23 of the size where Zstandard gives 0.30 at its speed.
"""

import bz2
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import IO

LEVEL = 4  # level 9 makes a CSV 4% smaller, and takes over twice as long to read
PIECE_BYTES = 780_000  # two blocks of that level
STREAM_START = b"BZh%d1AY&SY" % LEVEL  # a stream's signature, and its first block's


class DamagedError(Exception):
    """The file is not valid bzip2."""


def compress(original: IO[bytes], threads: int) -> Iterator[bytes]:
    pieces = iter(partial(original.read, PIECE_BYTES), b"")
    return _in_order(partial(bz2.compress, compresslevel=LEVEL), pieces, threads)


def decompress(file: IO[bytes], threads: int) -> Iterator[bytes]:
    """Yield a file's content in pieces. The caller checks it against its checksum."""
    has_short_streams = file.read(2 * PIECE_BYTES).count(STREAM_START) > 1
    file.seek(0)
    try:
        if has_short_streams:
            yield from _in_order(bz2.decompress, _streams(file), threads)
        else:  # a small file, or one that another program has written as one long stream
            with bz2.open(file) as content:
                yield from iter(partial(content.read, PIECE_BYTES), b"")
    except (OSError, EOFError, ValueError) as error:
        if isinstance(error, OSError) and error.errno:  # the disk has failed, and the file may be intact
            raise
        raise DamagedError from None


def _streams(file: IO[bytes]) -> Iterator[bytes]:
    pending = b""
    while more := file.read(PIECE_BYTES):
        pending += more
        while (end := pending.find(STREAM_START, 1)) > 0:
            yield pending[:end]
            pending = pending[end:]
    yield pending


def _in_order(convert: Callable[[bytes], bytes], pieces: Iterator[bytes], threads: int) -> Iterator[bytes]:
    """Convert pieces in threads. Unlike `Executor.map`, this reads only a few pieces ahead."""
    with ThreadPoolExecutor(threads) as pool:
        running: deque[Future[bytes]] = deque()
        for piece in pieces:
            running.append(pool.submit(convert, piece))
            if len(running) > 2 * threads:
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
