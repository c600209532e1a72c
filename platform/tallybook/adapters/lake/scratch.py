"""Folders for work in progress. Each is locked while its process lives, so only abandoned ones are cleared away."""

import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

LOCK = ".in-use"


def clear_abandoned(parent: Path, prefix: str) -> None:
    """Remove what killed processes have left in `parent` under names that start with `prefix`."""
    for entry in parent.glob(f"{prefix}*"):
        with suppress(OSError):  # a lock that is held raises a TimeoutError, which is one
            if entry.is_dir():
                with FileLock(entry / LOCK, timeout=0):
                    shutil.rmtree(entry)
            else:
                entry.unlink()


@contextmanager
def own_folder(parent: Path, prefix: str) -> Iterator[Path]:
    """Make a new folder in `parent`, and remove it afterwards."""
    parent.mkdir(parents=True, exist_ok=True)
    with (
        tempfile.TemporaryDirectory(prefix=prefix, dir=parent, ignore_cleanup_errors=True) as folder,
        FileLock(Path(folder, LOCK)),
    ):
        yield Path(folder)
