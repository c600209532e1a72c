"""Brings an environment up to date with its base: deliveries, decisions, erasures and purges.

Each delivery of the base gets a manifest in the environment's lake, under the environment's next number, so its own
files and the base's can arrive in any order. That manifest points to the base's raw file. Each step can be repeated.
"""

from datetime import UTC, datetime

from tallybook.adapters.lake import moves
from tallybook.adapters.lake.based import BASE
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.store import Store
from tallybook.erasure.environments import follow_erasures
from tallybook.erasure.eraser import require_erased_columns
from tallybook.erasure.purge import purge_delivery
from tallybook.erasure.scrub import note_destruction
from tallybook.errors import plural
from tallybook.load.stage import Stager
from tallybook.model.manifest import DECISIONS, REFUSED, Event, Inherited, Manifest
from tallybook.project.delivery_log import DeliveryLog

FOLLOWED = ("accepted", "admitted", "retracted")  # what the base holds is judged again, under the environment's config


def unfollowed(own: SourceLake, base: Store, name: str) -> tuple[str, str] | None:
    """Return the source's name and state in the base, if that has changed since it was last followed."""
    earlier_name, followed = own.read_followed()
    if earlier_name != name and not moves.has_deliveries(base, name):  # it was renamed in the environment only
        name = earlier_name
    moves.refuse_half_moved(base, name)
    state = SourceLake(base, name).state()
    return None if (name, state) == (earlier_name, followed) else (name, state)


def follow_base(log: DeliveryLog, base: Store, stager: Stager) -> list[str]:
    """Take over what is new in the base, and return notes. The caller then redacts the lake."""
    if not (found := unfollowed(log.lake, base, log.source.name)):
        return []
    name, state = found
    notes = _Follower(log, base, name).follow(stager)
    log.lake.write_followed(name, state)
    return notes


class _Follower:
    def __init__(self, log: DeliveryLog, base: Store, name: str) -> None:
        self._log, self._name, self._base = log, name, SourceLake(base, name)
        self._theirs = {sqn: self._base.manifests.read(sqn) for sqn in sorted(self._base.manifests.versions())}
        self._ours: dict[int, Manifest] = {}  # by the base's number
        self._erasure_numbers: dict[int, int] = {}  # the environment's number for each of the base's

    def follow(self, stager: Stager) -> list[str]:
        if any(manifest.redaction and manifest.redaction.withheld for manifest in self._theirs.values()):
            require_erased_columns(self._log.source, self._base.read_erasures())  # their raw files still have the rows
        self._erasure_numbers = follow_erasures(self._log, self._base.read_erasures())
        gone, notes = [], []
        for ours in (m for m in self._log.timeline.manifests if m.inherited):
            assert ours.inherited
            theirs = self._theirs.get(ours.inherited.sqn)
            if theirs and (theirs.name, theirs.checksum) == (ours.name, ours.checksum):
                self._ours[theirs.sqn] = ours
            elif not ours.is_purged:
                gone.append(ours)
        for theirs in self._theirs.values():
            self._follow_file(theirs)
        purged = [ours for sqn, ours in self._ours.items() if self._theirs[sqn].is_purged and not ours.is_purged]
        for ours in stager.in_detaching_order(gone + purged):
            if ours in gone:
                ours.inherited = None  # so that it is taken over anew if the base gets it back
            purge_delivery(self._log, self._log.timeline.by_sqn[ours.sqn], stager.detach)
        if gone:
            notes.append(
                f"The base no longer has {plural(len(gone), 'file')} of {self._name}. The rows have gone here too."
            )
        self._follow_decisions()
        return notes

    def _follow_file(self, theirs: Manifest) -> None:
        """Give a delivery of the base a manifest here, and keep that pointed at the base's raw file."""
        ours = self._ours.get(theirs.sqn) or self._fetched_here(theirs)
        if ours is None:
            ours = self._new_manifest(theirs)
            self._log.add(ours)
        elif not self._points_at(ours, theirs):
            if theirs.redaction and not ours.is_purged:
                note_destruction(self._log.lake)
            has_same_rows = ours.inherited and ours.inherited.raw == self._base.raw.key(theirs)
            self._point_at(ours, theirs, is_staged=bool(has_same_rows and ours.redaction and ours.redaction.is_staged))
            self._log.save(ours)
            self._log.lake.raw.discard_strays(ours)
        self._ours[theirs.sqn] = ours

    def _points_at(self, ours: Manifest, theirs: Manifest) -> bool:
        """Return whether the base still has the files that a manifest here names."""
        # When the base leaves format 2, it replaces the file with a snapshot's kept scope.
        has_lost_scope = ours.redaction and ours.redaction.scope and theirs.redaction and not theirs.redaction.scope
        return bool(ours.inherited and ours.inherited.raw == self._base.raw.key(theirs) and not has_lost_scope)

    def _fetched_here(self, theirs: Manifest) -> Manifest | None:
        """Return the same delivery, if the environment fetched it from the origin before the base did."""
        own = (m for m in self._log.timeline.manifests if not m.inherited and not m.is_purged)
        same = [m for m in own if (m.name, m.checksum, m.imported) == (theirs.name, theirs.checksum, theirs.imported)]
        if theirs.kept_versions:  # the same bytes may be several deliveries
            same = [m for m in same if not m.kept_versions.keys().isdisjoint(theirs.kept_versions)]
            same.sort(key=lambda manifest: manifest.undated_as_of != theirs.undated_as_of)
        return next(iter(same), None)

    def _new_manifest(self, theirs: Manifest) -> Manifest:
        completed = self._ours.get(theirs.completes or 0)
        events = [theirs.events[0], theirs.decision] if theirs.is_purged else theirs.events[:1]
        own = {"sqn": len(self._log.timeline.by_sqn) + 1, "completes": completed and completed.sqn}
        ours = theirs.model_copy(
            update=own | {"staged": {}, "changes": None, "doubt": None, "inherited": None, "events": events}
        )
        ours.kept_versions, ours.release = dict(theirs.kept_versions), None
        self._point_at(ours, theirs, is_staged=True)
        return ours

    def _point_at(self, ours: Manifest, theirs: Manifest, *, is_staged: bool) -> None:
        key, followed = self._base.raw.key(theirs), ours.inherited.events if ours.inherited else 0
        ours.inherited = Inherited(sqn=theirs.sqn, raw=key, events=followed)
        ours.raw, ours.redaction = f"{BASE}/{key}", None
        ours.forget_search()
        if (redaction := theirs.redaction) and not ours.is_purged:
            rows = {self._erasure_numbers.get(number, number): count for number, count in redaction.rows.items()}
            folder = f"{BASE}/{self._name}"
            ours.redaction = redaction.model_copy(update={"rows": rows, "is_staged": is_staged})
            ours.redaction.scopes = [f"{folder}/{scope}" for scope in redaction.scopes]
            ours.redaction.scope = redaction.scope and f"{folder}/{redaction.scope}"
            ours.redaction.withheld, ours.redaction.withheld_scope = 0, None  # the search here goes by this config
        self._log.checked_raw_files.discard(ours.sqn)

    def _follow_decisions(self) -> None:
        """Repeat the base's new decisions in their order. They keep their times, unless a later one was made here."""
        timeline = self._log.timeline
        loaded = (manifest for manifest in timeline.manifests if manifest.has_been("admitted"))
        times = (event.at for manifest in loaded for event in manifest.events if event.step in DECISIONS)
        latest = max(times, default=datetime.min.replace(tzinfo=UTC))
        for at, sqn, index, event in sorted(self._new_decisions(), key=lambda new: new[:3]):
            ours = self._ours[sqn]
            assert ours.inherited
            latest = at if at >= latest else datetime.now(UTC)
            others = {"replaces": self._our_numbers(event.replaces), "beside": self._our_numbers(event.beside)}
            admission = timeline.next_admission() if event.step == "admitted" else None
            copy = event.model_copy(update={"at": latest, "admission": admission, **others})
            if copy.rule == REFUSED and not ours.awaits_load:  # this warehouse has loaded what the base's refused
                copy.rule = None
            ours.events.append(copy)
            ours.inherited.events = index + 1
            self._log.save(ours)

    def _our_numbers(self, theirs: list[int]) -> list[int]:
        return [self._ours[sqn].sqn for sqn in theirs if sqn in self._ours]

    def _new_decisions(self) -> list[tuple[datetime, int, int, Event]]:
        """Return each decision to repeat, after its time, its delivery's number in the base and its index there."""
        found = []
        for sqn, ours in self._ours.items():
            assert ours.inherited
            events, followed = self._theirs[sqn].events, ours.inherited.events
            is_overruled = _signed(ours.events) > _signed(events[:followed])  # a person has decided here
            at = events[0].at
            for index, event in enumerate([] if is_overruled or ours.is_purged else events[followed:], followed):
                if event.step in FOLLOWED or event.rule == REFUSED:
                    at = max(at, event.at)  # the clocks of two workers may differ
                    found.append((at, sqn, index, event))
        return found


def _signed(events: list[Event]) -> int:
    return sum(event.signature is not None for event in events)
