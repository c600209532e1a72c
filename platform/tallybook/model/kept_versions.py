"""The versions of one name at an origin that keeps them all, as a mailbox keeps each day's `prices.csv`.

Neighbours in time that have the same bytes are one delivery, which is dated by the first of them. Of an undated
append, all versions with the same bytes are. A manifest's record of versions only grows. Where two manifests have
recorded one version, it belongs to the newer.
"""

from bisect import bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import groupby

from tallybook.config.table_spec import TableSpec
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.manifest import Manifest
from tallybook.model.timeline import Dating


def is_dated_by_origin(source: TableSpec, name: str) -> bool:
    return not (source.as_of.column or Dating.of(name, source).stated)


def order_matters(source: TableSpec, name: str) -> bool:
    """Return whether bytes that come back after others undo those. An undated append's would only repeat its rows."""
    return not (Kind.APPEND in kinds_of(source) and is_dated_by_origin(source, name))


class VersionTimes:
    """Gives each version of a name a time of its own, since one delivery would replace another of the same time."""

    def __init__(self, manifests: Iterable[Manifest]) -> None:
        in_order = sorted((m for m in manifests if m.kept_versions), key=lambda manifest: manifest.sqn)
        self.owners = {(m.name, version): m for m in in_order for version in m.kept_versions}
        # For each name and time that is taken: a time up to which all later ones are taken too.
        self._taken = {(m.name, time): time for m in in_order for time in m.kept_versions.values()}

    def claim(self, name: str, time: datetime) -> datetime:
        """Return the first free microsecond from this time on. So of two messages in one second, the later is newer."""
        free = time
        while (name, free) in self._taken:
            free = self._taken[name, free] + timedelta(microseconds=1)
        self._taken[name, time] = self._taken[name, free] = free
        return free


@dataclass(frozen=True)
class Stretch:
    """Versions that follow each other in time, and belong to one delivery."""

    manifest: Manifest
    times: dict[str, datetime]  # by version

    @property
    def start(self) -> datetime:
        return min(self.times.values())

    @property
    def has_its_date(self) -> bool:
        """Whether the delivery is dated within this stretch. If not, a late version with other bytes has cut it off."""
        return self.manifest.undated_as_of in self.times.values()


class KeptVersions:
    def __init__(self, manifests: Iterable[Manifest] = ()) -> None:
        """`manifests` are those of one name, in order of arrival."""
        self._owners = {version: manifest for manifest in manifests for version in _times(manifest)}
        self._in_time = sorted(self._owners, key=self._order)

    def _order(self, version: str) -> tuple[datetime, int]:
        owner = self._owners[version]
        return _times(owner)[version], owner.sqn

    def owner(self, version: str) -> Manifest | None:
        return self._owners.get(version)

    def neighbours(self, time: datetime) -> list[Manifest]:
        """Return the deliveries of the versions just before and just after a new one of this time."""
        place = bisect_right(self._in_time, time, key=lambda version: self._order(version)[0])
        return [self._owners[version] for version in self._in_time[max(place - 1, 0) : place + 1]]

    def record(self, manifest: Manifest, version: str, time: datetime) -> None:
        """Record a version in a manifest, which the caller saves."""
        if version in self._owners:
            self._in_time.remove(version)
        manifest.kept_versions = _times(manifest)
        manifest.kept_versions[version], self._owners[version] = time, manifest
        insort(self._in_time, version, key=self._order)

    def stretches(self, *, cut_by_others: bool) -> Iterator[Stretch]:
        def sqn(version: str) -> int:
            return self._owners[version].sqn

        for _, group in groupby(self._in_time if cut_by_others else sorted(self._in_time, key=sqn), sqn):
            times = {version: self._order(version)[0] for version in group}
            yield Stretch(self._owners[next(iter(times))], times)


def kept_versions_by_name(manifests: Iterable[Manifest]) -> dict[str, KeptVersions]:
    """Return a mapping that has an entry for any name. It starts with the names of these manifests."""
    by_name = defaultdict(list)
    for manifest in sorted(manifests, key=lambda manifest: manifest.sqn):
        if not manifest.imported:
            by_name[manifest.name].append(manifest)
    return defaultdict(KeptVersions, {name: KeptVersions(own) for name, own in by_name.items()})


def _times(manifest: Manifest) -> dict[str, datetime]:
    """A delivery from an earlier origin, which kept no versions, counts as one."""
    return manifest.kept_versions or {manifest.origin_version: manifest.undated_as_of}
