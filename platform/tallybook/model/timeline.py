"""Puts a source's deliveries in order of time, and derives each one's status from the manifests."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from itertools import pairwise
from operator import attrgetter
from typing import Protocol, TypeVar

from tallybook.config.table_spec import TableSpec
from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in, digits_after_date, sort_name
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Manifest, Status

NEVER = datetime.max.replace(tzinfo=UTC)

Position = tuple[datetime, str]


@dataclass(frozen=True)
class Dating:
    """What a name says of its file's moment, under one config."""

    stated: datetime | None = None
    error: str | None = None
    digits_after_date: tuple[date, bool] | None = None  # the day, and whether the digits were taken for a time

    @classmethod
    def of(cls, name: str, source: TableSpec) -> "Dating":
        try:
            if source.as_of.modified:
                return cls()
            stated = date_in(name, source.as_of.format)
            return cls(stated, digits_after_date=None if source.as_of.format else digits_after_date(name))
        except UnreadableError as error:
            return cls(error=str(error))

    def as_of(self, undated: datetime) -> datetime | None:
        return None if self.error else self.stated or undated


def position_of(name: str, as_of: datetime | None) -> Position:
    return as_of or NEVER, sort_name(name)


class Delivery:
    """A manifest, with what one config makes of it: its kind and its place in time."""

    def __init__(self, manifest: Manifest, source: TableSpec) -> None:
        self.manifest, self.sqn, self.name = manifest, manifest.sqn, manifest.name
        self.kind = kind_of(source)
        self.dating = Dating.of(self.name, source)
        self.as_of = self.dating.as_of(manifest.undated_as_of)
        self.position = position_of(self.name, self.as_of)
        # One delivery can be loaded in each slot: one snapshot for a moment, or one version of a file.
        self.slot = (self.position[0], "") if self.kind.is_snapshot and self.as_of else self.position


class Positioned(Protocol):
    """A delivery, or the warehouse's record of one."""

    @property
    def position(self) -> Position: ...

    @property
    def sqn(self) -> int: ...


P = TypeVar("P", bound=Positioned)


def in_order(deliveries: Iterable[P]) -> list[P]:
    """Sort deliveries into the order in which they apply. `warehouse/views.py` has this order as SQL."""
    return sorted(deliveries, key=attrgetter("position", "sqn"))


class Timeline:
    def __init__(self, source: TableSpec, manifests: Iterable[Manifest]) -> None:
        self._source = source
        self.by_sqn: dict[int, Delivery] = {}
        self._slots: dict[Position, list[Delivery]] = defaultdict(list)
        for manifest in sorted(manifests, key=attrgetter("sqn")):
            self.add(manifest)

    @property
    def manifests(self) -> list[Manifest]:
        """Every delivery's manifest, in order of arrival."""
        return [delivery.manifest for delivery in self.by_sqn.values()]

    def add(self, manifest: Manifest) -> Delivery:
        delivery = self.by_sqn[manifest.sqn] = Delivery(manifest, self._source)
        if manifest.completes and (slot := self.by_sqn[manifest.completes].slot) != delivery.slot:
            for half_written in [other for other in self._slots[slot] if other.name == delivery.name]:
                self._slots[slot].remove(half_written)
                self._slots[delivery.slot].append(half_written)
                half_written.slot = delivery.slot
        self._slots[delivery.slot].append(delivery)
        return delivery

    def sharing_slot(self, delivery: Delivery) -> list[Delivery]:
        """Return the deliveries whose status can depend on this one, itself included."""
        return self._slots[delivery.slot]

    def occupant(self, slot: Position) -> Delivery | None:
        """Return the delivery that the history should have in this slot."""
        admitted = self._admitted(slot)
        return admitted[-1] if admitted else None

    def admitted(self) -> list[Delivery]:
        """Return the deliveries that the history should be made of, in the order in which they apply."""
        return in_order(filter(None, map(self.occupant, self._slots)))

    def waiting(self) -> list[Delivery]:
        """Return the deliveries that have yet to be judged, or to be judged again."""
        undecided = (d for d in self.by_sqn.values() if not d.manifest.admission and not d.manifest.is_retracted)
        return in_order(d for d in undecided if not self.replacement(d))

    def blocker(self, delivery: Delivery) -> Delivery | None:
        """Return the held or failed delivery that a delta waits behind, since loading it would leave a gap.

        A held correction leaves no gap, because the version that it would replace is loaded.
        """
        if not delivery.kind.is_delta or not delivery.as_of:
            return None
        stuck = (d for d in self.by_sqn.values() if d.position < delivery.position and d.manifest.is_stuck)
        return next(iter(in_order(d for d in stuck if not self.replacement(d) and not self.occupant(d.slot))), None)

    def next_admission(self) -> int:
        """Admissions are numbered over the whole source, since another config may put any two in one slot."""
        return 1 + max(event.admission or 0 for manifest in self.manifests for event in manifest.events)

    def replacement(self, delivery: Delivery) -> Delivery | None:
        """An admitted delivery gives way when its successor is admitted; any other, when its successor arrives."""
        if delivery.manifest.is_retracted:
            return None
        if delivery.manifest.admission:
            return dict(pairwise(self._admitted(delivery.slot))).get(delivery)
        versions = (d for d in self.sharing_slot(delivery) if d.name == delivery.name and not d.manifest.is_retracted)
        return next((d for d in versions if d.sqn > delivery.sqn), None)

    def status(self, delivery: Delivery) -> Status:
        manifest = delivery.manifest
        if manifest.is_retracted:
            return "retracted"
        if self.replacement(delivery):
            return "replaced"
        if manifest.admission:
            return "loaded" if manifest.changes else "pending"
        return manifest.problem.status if manifest.problem else "pending"

    def _admitted(self, slot: Position) -> list[Delivery]:
        """Return a slot's admitted deliveries, the one that was admitted last at the end."""
        ranks = {d: (event.admission or 0, d.sqn) for d in self._slots[slot] if (event := d.manifest.admission)}
        return sorted(ranks, key=ranks.__getitem__)
