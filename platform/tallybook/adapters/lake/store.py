"""The interface between the lake and the storage that holds its files."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple, Protocol

from tallybook.errors import UnavailableError


def write_conflict(key: str) -> UnavailableError:
    return UnavailableError(f"Another process wrote {key} in the lake meanwhile. Nothing is lost: run again.")


class Write(NamedTuple):
    """The arguments of one `Store.write`."""

    key: str
    data: bytes
    expecting: str | None = None


class Store(Protocol):
    """Stores files by key. A write is atomic, and is durable once its call returns."""

    def versions(self, *prefixes: str) -> dict[str, str]:
        """Return the keys below some folder-like prefixes, each with a token that changes when the file does."""

    def folders(self) -> set[str]:
        """Return the names of the lake's top-level folders, as they are spelled there."""

    def read(self, key: str) -> bytes | None: ...

    def write(self, key: str, data: bytes, expecting: str | None = None) -> str:
        """Store a small file, and return its version.

        With `expecting`, it refuses unless the file is at that version ("" for no file), whoever else is writing.
        """

    def write_many(self, writes: Sequence[Write], *, in_order: bool = False) -> list[str]:
        """Store several small files, and return their versions.

        A crash or an error may leave any of them stored; with `in_order`, never one without all those before it.
        """

    def put(self, key: str, file: Path) -> None:
        """Store a file from the scratch folder, which the store then owns."""

    def put_many(self, files: Mapping[str, Path]) -> None:
        """Store several files, by key. A crash or an error may leave any of them stored."""

    def local(self, key: str) -> Path:
        """Return a local path at which the file can be read, or raise FileNotFoundError."""

    def temporary_folder(self) -> Path:
        """Make an empty folder within the scratch folder."""

    def release(self) -> None:
        """Allow local copies to be removed. The caller no longer uses any path that `local` returned."""

    def delete(self, prefix: str) -> None:
        """Remove everything below a folder-like prefix."""

    def move(self, folder: str, to: str) -> None:
        """Rename a top-level folder, if it is there. After an interruption, calling this again finishes it."""

    def remove(self, key: str) -> None:
        """Remove one file, if it is there."""

    def remove_old_versions(self, prefix: str, before: datetime | None = None) -> list[str]:
        """Remove what the storage keeps of replaced and removed files below a prefix. Return what had to be left.

        With `before`, it leaves out what was surely written after that time.
        """

    def out_of_reach(self) -> list[str]:
        """Name the copies of the lake's files that Tallybook cannot delete, each as a phrase for a list."""

    def scratch(self, source: str | None) -> AbstractContextManager[Path]:
        """Provide a temporary folder for work in progress. Every `put` and `local` happens within one.

        A writer passes its source, which also removes the folders that killed writers of that source left behind.
        """
