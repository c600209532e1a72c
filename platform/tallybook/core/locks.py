"""File locks between processes on one machine. The operating system frees a lock when its holder dies."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from tallybook.errors import BusyError


def busy(what: str, wait: float) -> BusyError:
    return BusyError(
        f"{what} is in use by another process, and still was after {wait:g} s. "
        "Nothing is lost: run again when it has finished."
    )


@contextmanager
def file_lock(path: Path, what: str, wait: float) -> Iterator[None]:
    lock = FileLock(path)
    try:
        lock.acquire(timeout=wait, poll_interval=0.01)
    except Timeout:
        raise busy(what, wait) from None
    try:
        yield
    finally:
        lock.release()
