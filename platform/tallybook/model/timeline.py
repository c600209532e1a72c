"""Puts a source's deliveries in order of time, and derives each one's status from the manifests.

A delivery is "admitted" once it has passed the holds or been accepted. Deliveries that would replace each other, such
as a file and its correction, share a "slot". The one admitted last is the slot's "occupant", and the history is made of
the occupants.
"""

import re
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from datetime import UTC, date, datetime
from functools import cached_property, reduce
from itertools import pairwise
from operator import attrgetter
from typing import TYPE_CHECKING, Protocol, TypeVar

from tallybook.config.coverage import DeliveryFacts
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in, digits_after_date, sort_name
from tallybook.model.kinds import Kind, kind_of, kinds_of
from tallybook.model.manifest import Manifest, Staged, Status
from tallybook.model.name_order import Named, NameOrder
from tallybook.model.scope import name_values, named_scope, scope_is_in_rows

if TYPE_CHECKING:
    from tallybook.model.gaps import Gap

NEVER = datetime.max.replace(tzinfo=UTC)

Position = tuple[datetime, str]

DIGITS = re.compile(r"\d+")

IMPORT_ORDER = ""  # in place of a name, so that an import sorts first among the deliveries of its as_of
IMPORT_SLOT = NEVER, IMPORT_ORDER  # all imports share one slot, since a source can have only one


@dataclass(frozen=True)
class Dating:
    """The date that a file's name states under one config, or the reason why it cannot be read."""

    stated: datetime | None = None
    error: str | None = None
    digits_after_date: tuple[date, bool] | None = None  # the day, and whether the digits were taken for a time

    @classmethod
    def of(cls, name: str, source: TableSpec) -> "Dating":
        try:
            if source.as_of.modified or source.as_of.column:
                return cls()
            stated = date_in(name, source.as_of.format)
            return cls(stated, digits_after_date=None if source.as_of.format else digits_after_date(name))
        except UnreadableError as error:
            return cls(error=str(error))

    def own_date(self, undated: datetime) -> datetime | None:
        return None if self.error else self.stated or undated


def position_of(name: str, as_of: datetime | None) -> Position:
    return as_of or NEVER, sort_name(name)


class Delivery:
    """A delivery as one config sees it: its manifest, with its kind, its scope and its place in time."""

    def __init__(self, manifest: Manifest, source: TableSpec) -> None:
        self.manifest, self.sqn, self.name = manifest, manifest.sqn, manifest.name
        self.is_import, self.columns = manifest.imported is not None, len(source.columns)
        self.pattern = tuple(DIGITS.split(self.name))  # names that differ only in their digits have the same one
        self.dating = Dating(manifest.undated_as_of) if self.is_import else Dating.of(self.name, source)
        self.error = self.dating.error  # why its name cannot be read
        self.kind, self.name_values = Kind.DELTA, {}  # if the name gives no kind, later deltas must wait
        try:
            if self.is_import:  # a snapshot of the whole table, whatever its name
                self.kind = Kind.SNAPSHOT
            else:
                self.kind, self.name_values = kind_of(source, self.name), name_values(source, self.name)
        except UnreadableError as error:
            self.error = self.error or str(error)
        self.named_scope = named_scope(source, self.name_values)
        self.place(source)

    def place(self, source: TableSpec) -> None:
        """Set the delivery's `own_date`, `as_of`, `position` and `slot`.

        Its as_of is its own date plus `as_of.lag`. A date in a column is known only once the file is staged.
        """
        self.staged = self.manifest.staged.get(source.fingerprint)
        if self.is_import:
            self.own_date: datetime | None = self.manifest.undated_as_of
            self.as_of: datetime | None = self.own_date
            self.position: Position = self.manifest.undated_as_of, IMPORT_ORDER
            self.slot: Position = IMPORT_SLOT
            return
        if source.as_of.column:
            self.dating = Dating(self.staged.as_of if self.staged else None)
        self.own_date = self.dating.stated if source.as_of.column else self.dating.own_date(self.manifest.undated_as_of)
        self.as_of = source.as_of.lagged(self.own_date)
        as_of, order = position_of(self.name, self.as_of)
        if len(kinds_of(source)) > 1:  # at one as_of, snapshots apply before deltas
            order = f"{int(self.kind.is_delta)}{order}"
        self.position = self.slot = as_of, order
        # One delivery can be loaded in each slot: one version of a file, or one snapshot of a scope for a moment.
        if self.kind.is_snapshot and self.as_of and not self.error and not scope_is_in_rows(source):
            self.slot = as_of, f"\0{self.named_scope}"

    def truncate_times(self, staged: Staged) -> list[datetime]:
        """Return the times of the truncates in its staged table. One that has no time takes effect at the as_of."""
        return [at or self.position[0] for at in staged.truncates]

    @property
    def label(self) -> str:
        """Its name in a message, with the number that tells it from other versions of the file."""
        return f"{self.name} (delivery {self.sqn})"

    @cached_property
    def named(self) -> Named:
        return Named(self.name, (self.own_date or NEVER, self.position[1]), is_dated=bool(self.dating.stated))

    def covers(self, other: "Delivery") -> bool:
        """Whether this is a snapshot whose scope is known to include every row that the other delivery may change."""
        if self.is_import:
            return True
        if not self.kind.is_snapshot or self.named_scope != other.named_scope:
            return False
        ours, theirs = self.staged and self.staged.scope, other.staged and other.staged.scope
        return self.slot != self.position or bool(ours and theirs and set(theirs) <= set(ours))


def for_delivery(source: Source, delivery: Delivery) -> Source:
    """Return the source's config narrowed to one delivery: its kind of `load`, its encoding and its name's values."""
    delivery = Delivery(delivery.manifest, source)  # it may have been made under another config
    facts = DeliveryFacts(delivery.name_values, None if source.as_of.column else delivery.own_date, delivery.name)
    return source.but(load=delivery.kind.value, format=source.format.on(facts.as_of), delivery=facts)


class Positioned(Protocol):
    """A delivery, or the warehouse's record of one."""

    @property
    def position(self) -> Position: ...

    @property
    def sqn(self) -> int: ...


P = TypeVar("P", bound=Positioned)
ORDER = attrgetter("position", "sqn")


def in_order(deliveries: Iterable[P]) -> list[P]:
    """Sort deliveries into the order in which they apply. `adapters/warehouse/views.py` has this order as SQL."""
    return sorted(deliveries, key=ORDER)


def newest_version(versions: Iterable[Delivery]) -> Delivery:
    """Return the newest of one name's deliveries."""
    return reduce(lambda newest, other: other if other.manifest.is_newer_than(newest.manifest) else newest, versions)


class Timeline:
    """All of a source's deliveries, indexed so that judging one need not scan the others and a backfill is linear.

    Call `update` after every change to a manifest, to keep the indexes right.
    """

    def __init__(self, source: TableSpec, manifests: Iterable[Manifest]) -> None:
        self._source = source
        self.by_sqn: dict[int, Delivery] = {}
        self._slots: dict[Position, list[Delivery]] = defaultdict(list)
        self._overlapped_by: dict[int, set[Delivery]] = defaultdict(set)  # from the admissions' `replaces`
        self._by_pattern: dict[tuple[tuple[str, ...], bool], list[Delivery]] = defaultdict(list)
        self._by_digits: dict[tuple[date, bool] | None, list[Delivery]] = defaultdict(list)
        self._stuck: set[Delivery] = set()
        self._occupants: list[Delivery] | None = None  # in order; None if the list must be rebuilt
        self._name_orders: dict[str, NameOrder] = {}  # of the occupants, by named scope; each is made when asked for
        self._last_admission = 0
        # The cache of `find_gaps`, which reads every name. Loading or holding a delta moves no gap, and so keeps it.
        self.known_gaps: dict[int, Gap] | None = None
        for manifest in sorted(manifests, key=attrgetter("sqn")):
            self.add(manifest)

    @property
    def manifests(self) -> list[Manifest]:
        """Every delivery's manifest, in order of arrival."""
        return [delivery.manifest for delivery in self.by_sqn.values()]

    def add(self, manifest: Manifest) -> Delivery:
        delivery = self.by_sqn[manifest.sqn] = Delivery(manifest, self._source)
        self._slots[delivery.slot].append(delivery)
        self._by_pattern[delivery.pattern, bool(delivery.dating.stated)].append(delivery)
        self._by_digits[delivery.dating.digits_after_date].append(delivery)
        self.known_gaps = None
        self._link(delivery)
        self._index(delivery)
        return delivery

    def update(self, delivery: Delivery) -> list[Delivery]:
        """Update the indexes after a delivery's manifest has changed.

        Return those whose status may have changed too.
        """
        related, delivery.staged = self.related(delivery), delivery.manifest.staged.get(self._source.fingerprint)
        if self._source.as_of.column and delivery.staged and delivery.staged.as_of != delivery.own_date:
            self._slots[delivery.slot].remove(delivery)
            delivery.place(self._source)
            insort(self._slots[delivery.slot], delivery, key=attrgetter("sqn"))
            self._occupants = self.known_gaps = None
        elif not delivery.kind.is_delta:
            self.known_gaps = None
        self._link(delivery)
        self._index(delivery)
        return related + self.related(delivery)

    def _index(self, delivery: Delivery) -> None:
        """Bring the indexes up to date with a delivery's decisions."""
        manifest = delivery.manifest
        self._last_admission = max(self._last_admission, *(event.admission or 0 for event in manifest.events), 0)
        (self._stuck.add if manifest.is_stuck else self._stuck.discard)(delivery)
        # While the timeline is being built, a delivery that this one replaces may not have been added yet.
        has_rivals = len(self._slots[delivery.slot]) > 1 or any(event.replaces for event in manifest.events)
        if manifest.completes or has_rivals:
            self._occupants = None
        elif self._occupants is not None:  # no other delivery's status depends on this one
            place = bisect_left(self._occupants, ORDER(delivery), key=ORDER)
            was_listed = delivery in self._occupants[place : place + 1]
            is_listed = self.occupant(delivery.slot) is not None
            self._occupants[place : place + was_listed] = [delivery] if is_listed else []
            if was_listed and not is_listed:
                self._name_orders.pop(delivery.named_scope, None)
            elif is_listed and not was_listed and delivery.named_scope in self._name_orders:
                self._name_orders[delivery.named_scope].add(delivery.named)

    def _link(self, delivery: Delivery) -> None:
        """Record what a delivery replaces in other slots: half-written versions, and overlapping snapshots."""
        manifest = delivery.manifest
        if manifest.completes and (slot := self.by_sqn[manifest.completes].slot) != delivery.slot:
            for half_written in [other for other in self._slots[slot] if other.name == delivery.name]:
                self._slots[slot].remove(half_written)
                insort(self._slots[delivery.slot], half_written, key=attrgetter("sqn"))
                half_written.slot = delivery.slot
        for sqn in manifest.admission.replaces if manifest.admission and scope_is_in_rows(self._source) else ():
            self._overlapped_by[sqn].add(delivery)

    def related(self, delivery: Delivery) -> list[Delivery]:
        """Return the deliveries whose status can depend on this one, itself included."""
        overlapped = (sqn for event in delivery.manifest.events for sqn in event.replaces)
        return [*self._slots[delivery.slot], *(self.by_sqn[sqn] for sqn in overlapped)]

    def occupant(self, slot: Position) -> Delivery | None:
        """Return the delivery that the history should have in this slot."""
        admitted = self._admitted(slot)
        return admitted[-1] if admitted and not self._overlapping_successor(admitted[-1]) else None

    def _overlapping_successor(self, delivery: Delivery) -> Delivery | None:
        """Return the snapshot in another slot that has replaced this one, as it has the same as_of and overlaps it."""
        for other in self._overlapped_by.get(delivery.sqn, ()):
            theirs, ours = other.manifest.admission, delivery.manifest.admission
            is_later = theirs and ours and (theirs.admission or 0) > (ours.admission or 0)
            if theirs and is_later and delivery.sqn in theirs.replaces and other.as_of == delivery.as_of:
                return other
        return None

    def admitted(self) -> list[Delivery]:
        """Return the deliveries that the history should be made of, in the order in which they apply."""
        return list(self._in_history())

    def _in_history(self) -> list[Delivery]:
        if self._occupants is None:
            self._occupants, self._name_orders = in_order(filter(None, map(self.occupant, self._slots))), {}
        return self._occupants

    def admitted_at(self, as_of: datetime) -> list[Delivery]:
        """Return the admitted deliveries that have this as_of, in order."""
        return self._admitted_between(as_of, as_of)

    def _admitted_between(self, first: datetime, last: datetime) -> list[Delivery]:
        admitted = self._in_history()
        start = bisect_left(admitted, first, key=lambda delivery: delivery.position[0])
        return admitted[start : bisect_right(admitted, last, key=lambda delivery: delivery.position[0])]

    def named_like(self, delivery: Delivery, *, dated: bool) -> list[Delivery]:
        """Return the deliveries whose names differ from this one's only in digits, and do or do not give a date."""
        return self._by_pattern.get((delivery.pattern, dated), [])

    def numbered_on(self, day: date, *, as_time: bool) -> list[Delivery]:
        """Return the deliveries whose names have this date and then more digits, which do or do not read as a time."""
        return self._by_digits.get((day, as_time), [])

    def name_order(self, named_scope: str) -> NameOrder:
        """Return the admitted deliveries of a scope, ranked by what their names may say of their dates."""
        admitted = self._in_history()
        if named_scope not in self._name_orders:
            order = self._name_orders[named_scope] = NameOrder()
            for delivery in admitted:
                if delivery.named_scope == named_scope:
                    order.add(delivery.named)
        return self._name_orders[named_scope]

    def imported(self) -> Delivery | None:
        """Return the admitted import, if the source has one."""
        return self.occupant(IMPORT_SLOT) if IMPORT_SLOT in self._slots else None

    def waiting(self) -> list[Delivery]:
        """Return the deliveries that have yet to be judged, or to be judged again."""
        undecided = (d for d in self.by_sqn.values() if not d.manifest.admission and not d.manifest.is_retracted)
        return in_order(d for d in undecided if not self.replacement(d))

    def blocker(self, delivery: Delivery) -> Delivery | None:
        """Return the held or failed delivery that a delta waits behind, since loading it would leave a gap.

        A held correction leaves no gap, because the version that it would replace is loaded. Nor does a delivery
        that a later snapshot has covered.
        """
        if not delivery.kind.is_delta or not delivery.as_of:
            return None
        stuck = (d for d in self._stuck if d.position < delivery.position)
        for gap in in_order(d for d in stuck if not self.replacement(d) and not self.occupant(d.slot)):
            near = self._admitted_between(gap.position[0], delivery.position[0])
            if not any(gap.position < d.position < delivery.position and d.covers(gap) for d in near):
                return gap
        return None

    def next_admission(self) -> int:
        """Return the next admission's number.

        They count across all slots, since another config may merge any two slots.
        """
        return self._last_admission + 1

    def replacement(self, delivery: Delivery) -> Delivery | None:
        """Return the delivery that has replaced this one, if any.

        An admitted delivery is replaced only once its successor is admitted. Any other is replaced as soon as the lake
        has a newer version of its file.
        """
        if delivery.manifest.is_retracted:
            return None
        if delivery.manifest.admission:
            return dict(pairwise(self._admitted(delivery.slot))).get(delivery) or self._overlapping_successor(delivery)
        versions = (d for d in self._slots[delivery.slot] if d.name == delivery.name and not d.manifest.is_retracted)
        if delivery.dating.stated:
            return next((d for d in versions if d.manifest.is_newer_than(delivery.manifest)), None)
        return next((d for d in versions if d.sqn > delivery.sqn), None)  # which has its time, or `completes` it

    def status(self, delivery: Delivery) -> Status:
        manifest = delivery.manifest
        if manifest.is_retracted:
            return "purged" if manifest.is_purged else "retracted"
        if self.replacement(delivery):
            return "replaced"
        if manifest.admission:
            return "loaded" if manifest.changes else "pending"
        return manifest.problem.status if manifest.problem else "pending"

    def _admitted(self, slot: Position) -> list[Delivery]:
        """Return a slot's admitted deliveries, the one that was admitted last at the end."""
        ranks = {d: (event.admission or 0, d.sqn) for d in self._slots[slot] if (event := d.manifest.admission)}
        return sorted(ranks, key=ranks.__getitem__)
