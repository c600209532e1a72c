"""A lake for previews, and for projects that only read. It reads from the real lake, but writes to a scratch folder."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from tallybook.adapters.lake.folder import FolderStore
from tallybook.adapters.lake.store import Store


class Overlay(FolderStore):
    """A writable layer over the real lake. `delete` and `remove` affect only files that were written to it."""

    def __init__(self, real: Store, folder: Path) -> None:
        super().__init__(".", folder)
        self._real = real
        folder.mkdir()

    def versions(self, *prefixes: str) -> dict[str, str]:
        return self._real.versions(*prefixes) | super().versions(*prefixes)

    def folders(self) -> set[str]:
        return self._real.folders() | super().folders()

    def read(self, key: str) -> bytes | None:
        written = super().read(key)
        return self._real.read(key) if written is None else written

    def write(
        self, files: Mapping[str, bytes], expecting: Mapping[str, str] | None = None, *, in_order: bool = False
    ) -> dict[str, str]:
        """Store small files. No other process writes here, so there are no versions to check."""
        return super().write(files)

    def scope(self) -> AbstractContextManager[None]:
        return self._real.scope()

    def local(self, key: str) -> Path:
        try:
            return super().local(key)
        except FileNotFoundError:
            return self._real.local(key)
