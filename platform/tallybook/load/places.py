"""Keeps a file's identity when `files` changes.

A file's name is its path below the fixed part of `files`, so a wider or narrower pattern lists it under another name.
Its place, the whole path, stays. So a delivery keeps the name under which its place was first stored.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

from tallybook.adapters.origins.base import ChangingError, ListedFile, Origin, OriginError
from tallybook.config.source import Source
from tallybook.model.manifest import Manifest
from tallybook.project.delivery_log import DeliveryLog


def newest_by_name(manifests: Iterable[Manifest]) -> dict[str, Manifest]:
    fetched = (manifest for manifest in manifests if not manifest.imported)
    return {manifest.name: manifest for manifest in sorted(fetched, key=lambda manifest: manifest.sqn)}


class Names:
    """Gives listed files the names of their deliveries."""

    def __init__(self, source: Source, newest: Mapping[str, Manifest]) -> None:
        self._source, self._newest = source, newest
        self._by_place = {manifest.place: name for name, manifest in newest.items() if manifest.place}

    def of(self, listed: ListedFile) -> str:
        if not listed.place:
            return listed.name
        if listed.place in self._by_place:
            return self._by_place[listed.place]
        name = listed.name
        while name in self._newest and _is_another_file(self._source, self._newest[name], listed):
            name = f"./{name}"
        return name


def record_places(log: DeliveryLog, source: Source, origin: Origin, listing: list[ListedFile]) -> None:
    """Record the place of each delivery that has none, or whose folder has moved, if the listing has its file."""
    files = {listed.place: listed for listed in listing if listed.place}
    if not files:
        return
    newest = newest_by_name(log.timeline.manifests)
    taken = {manifest.place for manifest in newest.values()}
    unplaced = [manifest for manifest in newest.values() if not _is_under_pattern(manifest, listing[0])]
    pairs = _candidates(unplaced, [listed for place, listed in files.items() if place not in taken])
    found: dict[str, str] = {}

    def assign(name: str, place: str | None) -> None:
        if place and name not in found and place not in taken:
            found[name] = place
            taken.add(place)

    def assign_where(is_same_file: Callable[[Manifest, ListedFile], bool]) -> None:
        for manifest, listed in pairs:
            if manifest.name not in found and listed.place not in taken and is_same_file(manifest, listed):
                assign(manifest.name, listed.place)

    checksum_of = cache(partial(_checksum, origin))
    assign_where(lambda manifest, listed: (manifest.name, manifest.origin_version) == (listed.name, listed.version))
    assign_where(lambda manifest, listed: manifest.checksum == checksum_of(listed))
    # Files that have changed or gone since were in the same folder as those that were recognised.
    folders = {place.removesuffix(name) for name, place in found.items()}
    for manifest in unplaced if len(folders) == 1 else ():
        if manifest.place is None:
            assign(manifest.name, min(folders) + manifest.name)
    # Under the same pattern or a narrower one, only one listed file can end in a stored name.
    assign_where(lambda manifest, listed: len(manifest.name) >= len(listed.name))
    for place, listed in files.items():  # and a folder may have moved up, to where the new pattern starts
        moved = newest.get(listed.name)
        if moved and moved.place not in files and not _is_another_file(source, moved, listed):
            assign(listed.name, place)
    for name, place in found.items():
        newest[name].place = place
        log.save(newest[name])


def _is_another_file(source: Source, manifest: Manifest, listed: ListedFile) -> bool:
    """Return whether a delivery with a listed file's name is a different file, which needs a `**` pattern."""
    return "**" in source.files and _is_under_pattern(manifest, listed)


def _is_under_pattern(manifest: Manifest, listed: ListedFile) -> bool:
    """Return whether a delivery's place is below the fixed part of the pattern that listed this file."""
    return bool(manifest.place and listed.place and manifest.place.startswith(listed.place.removesuffix(listed.name)))


def _candidates(manifests: list[Manifest], files: list[ListedFile]) -> list[tuple[Manifest, ListedFile]]:
    """Pair each delivery with the files whose place ends in its name, the likeliest pairs first."""
    by_name, pairs = {manifest.name: manifest for manifest in manifests}, []
    for listed in files:
        segments = (listed.place or "").split("/")
        endings = ("/".join(segments[start:]) for start in range(len(segments)))
        pairs += [(by_name[name], listed) for name in endings if name in by_name]
    return sorted(pairs, key=lambda pair: (pair[0].origin_version != pair[1].version, -len(pair[0].name)))


def _checksum(origin: Origin, listed: ListedFile) -> str | None:
    digest = hashlib.sha256()
    try:
        for chunk in origin.fetch(listed):
            digest.update(chunk)
    except (ChangingError, OriginError):  # fetching it says what is wrong
        return None
    return digest.hexdigest()
