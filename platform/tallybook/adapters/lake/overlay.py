"""A lake for previews, and for projects that only read. It reads from the real lake, but writes to a scratch folder."""

from collections.abc import Sequence
from pathlib import Path

from tallybook.adapters.lake.folder import FolderStore
from tallybook.adapters.lake.store import Store, Write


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

    def write_many(self, writes: Sequence[Write], *, in_order: bool = False) -> list[str]:
        """Store small files. No other process writes here, so there are no versions to check."""
        return super().write_many([Write(key, data) for key, data, _ in writes])

    def release(self) -> None:
        self._real.release()

    def local(self, key: str) -> Path:
        try:
            return super().local(key)
        except FileNotFoundError:
            return self._real.local(key)
