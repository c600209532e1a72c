"""Chooses the raw files that compaction compresses. Every run imports this, so it is kept apart from the compressor."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tallybook.adapters.lake.raw_files import may_shrink
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.ledger.entry import Entry
from tallybook.errors import TallybookError

# Any run may read a pending, held or failed delivery again, and a purged one has no file.
SETTLED = ("loaded", "replaced", "retracted")


@dataclass(frozen=True)
class OldFile:
    sqn: int
    key: str
    size: int  # as it arrived

    @property
    def key_in_source(self) -> str:
        """The key below the source's folder, which stays the same if the source is renamed."""
        return self.key.partition("/")[2]


@dataclass
class Compacted:
    """What compaction did for one source."""

    source: str
    files: int = 0
    bytes_before: int = 0
    bytes_after: int = 0
    errors: list[TallybookError] = field(default_factory=list)


def old_entries(entries: Collection[Entry]) -> list[Entry]:
    """Return the deliveries whose files are old, and may shrink to judge by their names and sizes."""
    newest = max((entry.delivery_sqn for entry in entries), default=0)
    return [e for e in entries if e.delivery_sqn < newest and e.status in SETTLED and may_shrink(e.name, e.size)]


def waiting(lake: SourceLake, entries: Collection[Entry], *, retry_damaged: bool = False) -> list[OldFile]:
    """Return the old files that are not compressed, and that no compaction has decided to leave."""
    if not (sizes := {entry.delivery_sqn: entry.size for entry in old_entries(entries)}):
        return []
    plain = [OldFile(sqn, key, sizes[sqn]) for sqn, key in lake.raw.listing() if may_shrink(key, sizes.get(sqn, 0))]
    left = lake.read_uncompressed().files if plain else {}
    skipped = {key for key, why in left.items() if not (retry_damaged and why == "damaged")}
    return [file for file in plain if file.key_in_source not in skipped]
