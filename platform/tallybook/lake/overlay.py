"""A lake for previews. It reads from the real lake, but writes to a scratch folder."""

from pathlib import Path

from tallybook.lake.folder import FolderStore
from tallybook.lake.store import Store


class Overlay(FolderStore):
    """A writable layer over the real lake. `delete` and `remove` affect only files that were written to it."""

    def __init__(self, real: Store, folder: Path) -> None:
        super().__init__(".", folder)
        self._real = real
        folder.mkdir()

    def versions(self, prefix: str) -> dict[str, str]:
        return self._real.versions(prefix) | super().versions(prefix)

    def folders(self) -> set[str]:
        return self._real.folders() | super().folders()

    def read(self, key: str) -> bytes | None:
        written = super().read(key)
        return self._real.read(key) if written is None else written

    def write(self, key: str, data: bytes, expecting: str | None = None) -> str:
        """Store a small file. No other process writes here, so there is no version to check."""
        return super().write(key, data)

    def local(self, key: str) -> Path:
        try:
            return super().local(key)
        except FileNotFoundError:
            return self._real.local(key)
