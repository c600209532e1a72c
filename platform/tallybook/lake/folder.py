"""A lake in a folder on this machine."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from tallybook.core.locks import file_lock
from tallybook.lake.scratch import clear_abandoned, own_folder
from tallybook.lake.store import write_conflict

WRITE_LOCK = ".tallybook-lock"  # held for the moment between checking a file's version and replacing the file
WRITE_WAIT = 60  # seconds


class FolderStore:
    def __init__(self, location: str, root: Path) -> None:
        self._root = root / Path(location).expanduser()
        self._scratch = self._root

    def versions(self, prefix: str) -> dict[str, str]:
        found = {}
        for folder, _, names in os.walk(self._root / prefix):
            keys = Path(folder).relative_to(self._root).as_posix()
            for name in names:
                if name[0] != ".":
                    with suppress(FileNotFoundError):  # another process has removed it meanwhile
                        found[f"{keys}/{name}"] = _version(f"{folder}/{name}")
        return found

    def folders(self) -> set[str]:
        return {entry.name for entry in self._root.iterdir() if entry.is_dir()} if self._root.is_dir() else set()

    def read(self, key: str) -> bytes | None:
        try:
            return (self._root / key).read_bytes()
        except FileNotFoundError:
            return None

    def write(self, key: str, data: bytes, expecting: str | None = None) -> str:
        file = self._scratch / f".{uuid.uuid4().hex}"
        file.write_bytes(data)
        target = self._root / key
        if expecting is None:
            self.put(key, file)
            return _version(str(target))
        with file_lock(self._root / WRITE_LOCK, "The lake", WRITE_WAIT):
            if expecting != (_version(str(target)) if target.exists() else ""):
                file.unlink()
                raise write_conflict(key)
            self.put(key, file)
            return _version(str(target))

    def put(self, key: str, file: Path) -> None:
        target = self._root / key
        new_folders = [folder for folder in target.parents if not folder.exists()]
        target.parent.mkdir(parents=True, exist_ok=True)
        _flush(file)
        file.replace(target)
        for entry in target, *new_folders:
            _flush(entry.parent)

    def local(self, key: str) -> Path:
        return (self._root / key).resolve(strict=True)

    def release(self) -> None:
        """Do nothing, since this store makes no local copies."""

    def delete(self, prefix: str) -> None:
        if (self._root / prefix).exists():
            shutil.rmtree(self._root / prefix)

    def move(self, folder: str, to: str) -> None:
        if folder in self.folders():  # unlike `exists`, this tells letter cases apart on every file system
            (self._root / folder).rename(self._root / to)
            _flush(self._root)

    def remove(self, key: str) -> None:
        (self._root / key).unlink(missing_ok=True)
        _remove_if_empty((self._root / key).parent)

    def remove_old_versions(self, prefix: str) -> list[str]:
        """Do nothing, since a folder keeps no versions."""
        return []

    @contextmanager
    def scratch(self, source: str | None) -> Iterator[Path]:
        if not source:
            with own_folder(Path(tempfile.gettempdir()), "tallybook-") as self._scratch:
                yield self._scratch
            return
        parent = self._root / source / "tmp"  # inside the lake, so that putting a file in place is a rename
        clear_abandoned(parent, "")
        try:
            with own_folder(parent, "") as self._scratch:
                yield self._scratch
        finally:
            _remove_if_empty(parent)


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()


def _version(path: str) -> str:
    stat = os.stat(path)  # noqa: PTH116 (a Path per file would double the cost of a listing)
    return f"{stat.st_ino}:{stat.st_size}:{stat.st_ctime_ns}"


def _flush(path: Path) -> None:
    """Make a file's bytes, or a folder's entries, survive a power cut."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
