"""Keeps a file's identity when `files` changes.

A file's name is its path below the fixed part of `files`, so a wider or narrower pattern lists it under another name.
Its place, the whole path, stays. So a delivery keeps the name under which its place was first stored.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping
from functools import cache, partial

from tallybook.config.source import Source
from tallybook.model.manifest import Manifest
from tallybook.origins.base import ChangingError, ListedFile, Origin, OriginError
from tallybook.pipeline.delivery_log import DeliveryLog


def newest_by_name(manifests: Iterable[Manifest]) -> dict[str, Manifest]:
    return {manifest.name: manifest for manifest in sorted(manifests, key=lambda manifest: manifest.sqn)}


class Names:
    """Gives listed files the names of their deliveries."""

    def __init__(self, source: Source, newest: Mapping[str, Manifest]) -> None:
        self._source, self._newest = source, newest
        self._by_place = {manifest.place: name for name, manifest in newest.items() if manifest.place}

    def of(self, offer: ListedFile) -> str:
        if not offer.place:
            return offer.name
        if offer.place in self._by_place:
            return self._by_place[offer.place]
        name = offer.name
        while name in self._newest and _is_another_file(self._source, self._newest[name], offer):
            name = f"./{name}"
        return name


def record_places(log: DeliveryLog, source: Source, origin: Origin, listing: list[ListedFile]) -> None:
    """Find in the listing the deliveries whose place was never recorded, or whose folder has moved."""
    offers = {offer.place: offer for offer in listing if offer.place}
    if not offers:
        return
    newest = newest_by_name(log.timeline.manifests)
    taken = {manifest.place for manifest in newest.values()}
    sought = [manifest for manifest in newest.values() if not _is_within_reach(manifest, listing[0])]
    pairs = _candidates(sought, [offer for place, offer in offers.items() if place not in taken])
    found: dict[str, str] = {}

    def assign(name: str, place: str | None) -> None:
        if place and name not in found and place not in taken:
            found[name] = place
            taken.add(place)

    def assign_where(is_same_file: Callable[[Manifest, ListedFile], bool]) -> None:
        for manifest, offer in pairs:
            if manifest.name not in found and offer.place not in taken and is_same_file(manifest, offer):
                assign(manifest.name, offer.place)

    checksum_of = cache(partial(_checksum, origin))
    assign_where(lambda manifest, offer: (manifest.name, manifest.origin_version) == (offer.name, offer.version))
    assign_where(lambda manifest, offer: manifest.checksum == checksum_of(offer))
    # Files that have changed or gone since were in the same folder as those that were recognised.
    folders = {place.removesuffix(name) for name, place in found.items()}
    for manifest in sought if len(folders) == 1 else ():
        if manifest.place is None:
            assign(manifest.name, min(folders) + manifest.name)
    # Under the same pattern or a narrower one, only one listed file can end in a stored name.
    assign_where(lambda manifest, offer: len(manifest.name) >= len(offer.name))
    for place, offer in offers.items():  # and a folder may have moved up, to where the new pattern starts
        moved = newest.get(offer.name)
        if moved and moved.place not in offers and not _is_another_file(source, moved, offer):
            assign(offer.name, place)
    for name, place in found.items():
        newest[name].place = place
        log.save(newest[name])


def _is_another_file(source: Source, manifest: Manifest, offer: ListedFile) -> bool:
    """Say whether a delivery that has an offer's name is another file of the pattern, which takes a `**`."""
    return "**" in source.files and _is_within_reach(manifest, offer)


def _is_within_reach(manifest: Manifest, offer: ListedFile) -> bool:
    """Say whether a delivery's place is below the fixed part of the pattern that listed this offer."""
    return bool(manifest.place and offer.place and manifest.place.startswith(offer.place.removesuffix(offer.name)))


def _candidates(manifests: list[Manifest], offers: list[ListedFile]) -> list[tuple[Manifest, ListedFile]]:
    """Pair each delivery with the files whose place ends in its name, the likeliest pairs first."""
    by_name, pairs = {manifest.name: manifest for manifest in manifests}, []
    for offer in offers:
        steps = (offer.place or "").split("/")
        endings = ("/".join(steps[start:]) for start in range(len(steps)))
        pairs += [(by_name[name], offer) for name in endings if name in by_name]
    return sorted(pairs, key=lambda pair: (pair[0].origin_version != pair[1].version, -len(pair[0].name)))


def _checksum(origin: Origin, offer: ListedFile) -> str | None:
    digest = hashlib.sha256()
    try:
        for chunk in origin.fetch(offer):
            digest.update(chunk)
    except (ChangingError, OriginError):  # fetching it says what is wrong
        return None
    return digest.hexdigest()
