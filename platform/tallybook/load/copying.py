"""Copies a file from its origin into the scratch folder, and takes its checksum on the way."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from tallybook.adapters.lake.store import Store
from tallybook.core.overlap import importing

MAX_BYTES_IN_TURN = 4 << 20  # a smaller file is not worth starting threads for
MAX_UNHASHED_CHUNKS = 4
FLUSH_BYTES = 8 << 20
STAGING_MODULES = "tallybook.staging.whole_file", "tallybook.adapters.formats.csv.reader"  # with NumPy and Arrow


def copy_and_hash(chunks: Iterable[bytes], copy: Path, store: Store) -> str:
    """Write the chunks to a file that may later be put into the store, and return their SHA-256."""
    digest, remaining = hashlib.sha256(), iter(chunks)
    with copy.open("wb") as file:
        for chunk in remaining:
            digest.update(chunk)
            file.write(chunk)
            if file.tell() > MAX_BYTES_IN_TURN:
                with importing(*STAGING_MODULES):
                    _copy_overlapped(remaining, file, digest.update, lambda: store.prepare_put(copy))
    return digest.hexdigest()


def _copy_overlapped(
    chunks: Iterator[bytes], file: BinaryIO, hash_chunk: Callable[[bytes], None], prepare_put: Callable[[], None]
) -> None:
    """Write the chunks, while one thread hashes them in order and another flushes what has been written."""
    from concurrent.futures import Future, ThreadPoolExecutor

    with ThreadPoolExecutor(1) as hasher, ThreadPoolExecutor(1) as flusher:
        hashing, flushing = deque[Future[None]](), flusher.submit(prepare_put)
        flushed = file.tell()
        for chunk in chunks:
            hashing.append(hasher.submit(hash_chunk, chunk))
            file.write(chunk)
            if len(hashing) > MAX_UNHASHED_CHUNKS:
                hashing.popleft().result()
            if flushing.done() and file.tell() > flushed + FLUSH_BYTES:
                flushing.result()  # the system reports a failed write only once, so no result may be dropped
                flushing, flushed = flusher.submit(prepare_put), file.tell()
        for task in *hashing, flushing:
            task.result()
