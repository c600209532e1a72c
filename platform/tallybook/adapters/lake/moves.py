"""Records each rename or removal of a source while it is under way, so that nothing loads a half-moved source."""

import re

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.store import Store
from tallybook.errors import StoreError
from tallybook.model.manifest import Record

FOLDER = "tallybook-moves"  # in the lake; no source can have this name
UNFINISHED = f"{FOLDER}/unfinished"


class Move(Record):
    """The rename of a source or, with no new name, its removal."""

    old: str
    new: str | None = None

    @property
    def names(self) -> list[str]:
        return [self.old, self.new] if self.new else [self.old]

    @property
    def advice(self) -> str:
        command = f"rename {self.old} {self.new}" if self.new else f"remove {self.old} --confirm"
        return f"`tallybook {command}` has not finished. Run it again."

    def involves(self, name: str) -> bool:
        return name.lower() in map(str.lower, self.names)

    def begin(self, store: Store) -> None:
        store.write({f"{UNFINISHED}/{self.old}.json": self.model_dump_json().encode()})

    def end(self, store: Store) -> None:
        store.remove(f"{UNFINISHED}/{self.old}.json")


def unfinished(store: Store) -> list[Move]:
    return [Move.model_validate_json(data) for key in store.versions(UNFINISHED) if (data := store.read(key))]


def refuse_half_moved(store: Store, name: str) -> None:
    for move in unfinished(store):
        if move.involves(name):
            raise StoreError(f"{move.advice} Until then, {name} cannot be used.")


def source_folders(store: Store) -> set[str]:
    """Return the lake's folders that have a source's name. Those that Tallybook keeps for itself have a dash."""
    return {folder for folder in store.folders() if re.fullmatch(r"\w+", folder, re.ASCII)}


def has_deliveries(store: Store, name: str) -> bool:
    return bool(SourceLake(store, name).manifests.versions())
