"""Files in a folder on this machine."""

import errno
import os
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tallybook.adapters.origins.base import ChangingError, ListedFile, OriginError
from tallybook.adapters.origins.own_folders import is_own
from tallybook.adapters.origins.pattern import Pattern

EPOCH = datetime.fromtimestamp(0, UTC)
READ_BYTES = 8 << 20  # large, so that the threads that copy and hash seldom wait for the interpreter


class FolderOrigin:
    def __init__(self, files: str, root: Path) -> None:
        files = os.path.expanduser(files)  # noqa: PTH111 (Path would drop a closing slash)
        self._pattern = Pattern.parse(f"{files}/" if (root / files).is_dir() else files)
        self._folder = root / self._pattern.folder
        # A place within the project is relative to it, so that the project can be moved.
        folder, project = Path(os.path.abspath(self._folder)), os.path.abspath(root)  # noqa: PTH100 (links are kept)
        place = "/".join([".", *folder.relative_to(project).parts]) if folder.is_relative_to(project) else folder
        self._place = os.fsencode(place).decode(errors="backslashreplace").rstrip("/")

    def listing(self) -> list[ListedFile]:
        try:
            return list(self._walk(self._folder, "", frozenset()))
        except OSError as error:
            raise OriginError(f"Cannot list {error.filename}: {error.strerror}.") from error

    def _walk(self, folder: Path, prefix: str, above: frozenset[Path]) -> Iterator[ListedFile]:
        if not folder.is_dir() or folder.resolve() in above:  # the second is a symlink loop
            return
        entries = list(os.scandir(folder))
        if prefix and is_own(folder, (entry.name for entry in entries)):
            return
        for entry in entries:
            name = prefix + os.fsencode(entry.name).decode(errors="backslashreplace")
            try:
                if entry.is_dir() and self._pattern.may_match_below(name):
                    yield from self._walk(Path(entry.path), f"{name}/", above | {folder.resolve()})
                elif entry.is_file() and self._pattern.matches(name):
                    modified = EPOCH + timedelta(microseconds=entry.stat().st_mtime_ns // 1000)
                    yield ListedFile(name, entry.path, modified, _version(entry.stat()), place=f"{self._place}/{name}")
            except OSError as error:
                if error.errno not in (errno.ENOENT, errno.ELOOP):  # moved away meanwhile, or a link to itself
                    raise

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        try:
            with Path(listed.address).open("rb", buffering=0) as file:
                while chunk := file.read(READ_BYTES):
                    yield chunk
                if _version(os.fstat(file.fileno())) != listed.version:
                    raise ChangingError(f"{listed.name} is still being written.")
        except FileNotFoundError:
            raise ChangingError(f"{listed.name} went away before it could be copied.") from None
        except OSError as error:
            raise OriginError(f"Cannot read {listed.name}: {error.strerror}.") from error


def _version(stat: os.stat_result) -> str:
    """Return a file's version. It includes ctime, because `cp -p` and rsync keep the size and the mtime."""
    return f"{stat.st_size}:{stat.st_mtime_ns}:{stat.st_ctime_ns}"
