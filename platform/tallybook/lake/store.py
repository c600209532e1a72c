"""What the lake needs of the place where its files are kept."""

from contextlib import AbstractContextManager
from pathlib import Path
from typing import Protocol

from tallybook.errors import UnavailableError


def overtaken(key: str) -> UnavailableError:
    return UnavailableError(f"Another process wrote {key} in the lake meanwhile. Nothing is lost: run again.")


class Store(Protocol):
    """Files by key. Each appears whole or not at all, and is durable once its call returns."""

    def versions(self, prefix: str) -> dict[str, str]:
        """The keys below a folder-like prefix, each with a token that changes when the file does."""

    def folders(self) -> set[str]:
        """Return the names of the lake's top-level folders, as they are spelled there."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes, expecting: str | None = None) -> str:
        """Store a small file, and return its version.

        With `expecting`, it refuses unless the file is at that version ("" for no file), whoever else is writing.
        """

    def put(self, key: str, file: Path) -> None:
        """Store a file from the scratch folder, which the store then owns."""

    def local(self, key: str) -> Path:
        """A path on this machine at which the file can be read, or FileNotFoundError."""

    def release(self) -> None:
        """No path that `local` gave is in use any more, so copies may be let go."""

    def delete(self, prefix: str) -> None:
        """Remove everything below a folder-like prefix."""

    def remove(self, key: str) -> None:
        """Remove one file, if it is there."""

    def scratch(self, source: str | None) -> AbstractContextManager[Path]:
        """A folder for work in progress, emptied afterwards. Every `put` and `local` happens within one.

        A writer names its source, and what killed writers of that source have left is cleared away.
        """
