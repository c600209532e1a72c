"""A lake in a folder on this machine."""

import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class FolderStore:
    def __init__(self, location: str, root: Path) -> None:
        self._root = root / Path(location).expanduser()
        self._scratch = self._root

    def versions(self, prefix: str) -> dict[str, str]:
        found = {}
        for folder, _, names in os.walk(self._root / prefix):
            keys = Path(folder).relative_to(self._root).as_posix()
            found.update({f"{keys}/{name}": _version(f"{folder}/{name}") for name in names if name[0] != "."})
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
        self.put(key, file)
        return _version(str(self._root / key))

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
        """It makes no copies."""

    def delete(self, prefix: str) -> None:
        if (self._root / prefix).exists():
            shutil.rmtree(self._root / prefix)

    @contextmanager
    def scratch(self, source: str | None) -> Iterator[Path]:
        if source:  # inside the lake, so that putting a file in place is a rename
            self.delete(f"{source}/tmp")
            self._scratch = self._root / source / "tmp"
            self._scratch.mkdir(parents=True)
        else:
            self._scratch = Path(tempfile.mkdtemp(prefix="tallybook-"))
        try:
            yield self._scratch
        finally:
            shutil.rmtree(self._scratch, ignore_errors=True)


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
