"""One file that a user has handed over. Its name is only a label, and is never used to find it."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import BinaryIO

from tallybook.adapters.origins.base import CHUNK_BYTES, ListedFile


@dataclass(frozen=True)
class Upload:
    name: str
    content: BinaryIO

    def listing(self) -> list[ListedFile]:
        now = datetime.now(UTC)
        return [ListedFile(self.name, "", now, f"uploaded {now.isoformat()}")]

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        while chunk := self.content.read(CHUNK_BYTES):
            yield chunk
