"""Lets a watcher learn that a mart's days have changed without opening the warehouse, which a reader would lock."""

from uuid import uuid4

from tallybook.lake.store import Store

FOLDER = "tallybook-marts"  # in the lake; no source can have this name


def write(store: Store, mart: str) -> None:
    """Give the mart's marker a new value. The caller must hold the mart's lock."""
    with store.scratch(f"{FOLDER}/{mart}"):
        store.write(f"{FOLDER}/{mart}/changed", uuid4().hex.encode())


def read(store: Store, mart: str) -> bytes | None:
    return store.read(f"{FOLDER}/{mart}/changed")
