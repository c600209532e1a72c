"""What a source's deliveries show when they are taken together: their kinds, gaps, corrections and warnings."""

import time
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from datetime import datetime
from functools import cached_property

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.errors import UnreadableError
from tallybook.model.due import Due, due_periods
from tallybook.model.gaps import Gap, find_gaps
from tallybook.model.kinds import Kind, kind_of, kinds_of
from tallybook.model.scope import name_values, named_scope, scope_is_in_rows
from tallybook.model.timeline import Delivery, Timeline
from tallybook.model.warnings import RECENT_FOR, DeliveryWarning, Load, find_warnings, rule_warnings


class Series:
    """All of one source's entries. Each answer is by delivery_sqn, and manifests are read only if it needs them."""

    def __init__(self, source: Source, entries: Iterable[Entry]) -> None:
        self._source, self._entries = source, list(entries)
        self._has_both_kinds = len(kinds_of(source)) > 1

    @cached_property
    def timeline(self) -> Timeline:
        return Timeline(self._source, (entry.read_manifest() for entry in self._entries))

    def in_order(self) -> list[Entry]:
        """Return the entries in the order in which they apply. At one as_of, snapshots come before deltas."""
        deltas = {sqn for sqn, kind in self.kinds.items() if kind.is_delta}
        return sorted(
            self._entries, key=lambda e: (e.position[0], e.delivery_sqn in deltas, e.position, e.delivery_sqn)
        )

    @cached_property
    def kinds(self) -> dict[int, Kind]:
        """Each delivery's kind, in a source that has both."""
        return {sqn: d.kind for sqn, d in self.timeline.by_sqn.items() if not d.error} if self._has_both_kinds else {}

    @cached_property
    def gaps(self) -> dict[int, Gap]:
        """The open gaps, each under the delta that follows it."""
        return find_gaps(self._source, self.timeline) if Kind.DELTA in kinds_of(self._source) else {}

    def due(self, now: datetime) -> list[Due]:
        """Return each period for which a file was due, and whether it came on time."""
        return due_periods(self._source, self.timeline, now)

    @cached_property
    def corrected(self) -> dict[int, int]:
        """The number of keys that each snapshot among deltas changed. A scope's first load corrects nothing."""
        corrected: dict[int, int] = {}
        earlier: dict[str, list[Delivery]] = defaultdict(list)
        for delivery in self.timeline.admitted() if self._has_both_kinds else ():
            changes, before = delivery.manifest.changes, earlier[delivery.named_scope]
            if changes and delivery.kind.is_snapshot and any(self._share_rows(delivery, other) for other in before):
                corrected[delivery.sqn] = changes.inserted + changes.updated + changes.deleted
            before.append(delivery)
        return corrected

    @cached_property
    def warnings(self) -> dict[int, list[DeliveryWarning]]:
        """The warnings of each loaded delivery that has any, however old it is."""
        found = find_warnings(self._source, (self._load(entry) for entry in self._loaded if not entry.is_import))
        for entry in self._loaded if any(rule.warn for rule in self._source.rules.values()) else ():
            for warning in rule_warnings(self._source, entry.warned_rules):
                found.setdefault(entry.delivery_sqn, []).append(warning)
        return found

    @cached_property
    def recent_warnings(self) -> list[tuple[Entry, DeliveryWarning]]:
        """The warnings of the deliveries that were first loaded in the last seven days, in order."""
        since = time.time() - RECENT_FOR.total_seconds()
        recent = {e.delivery_sqn for e in self._entries if (at := e.first_loaded_at) and at.timestamp() > since}
        entries = (entry for entry in self._loaded if entry.delivery_sqn in recent) if recent else ()
        return [(entry, warning) for entry in entries for warning in self.warnings.get(entry.delivery_sqn, ())]

    @cached_property
    def _loaded(self) -> list[Entry]:
        return [entry for entry in self.in_order() if entry.status == "loaded"]

    def _load(self, entry: Entry) -> Load:
        source, sqn, named, in_rows = self._source, entry.delivery_sqn, "", None
        if source.scope:
            with suppress(UnreadableError):  # the name may not fit a config that has been edited since
                named = named_scope(source, name_values(source, entry.name))
        if scope_is_in_rows(source) and (staged := entry.read_manifest().staged.get(source.fingerprint)):
            in_rows = frozenset(staged.scope or ())
        kind = self.timeline.by_sqn[sqn].kind if self._has_both_kinds else kind_of(source)
        changed = (entry.inserted or 0) + (entry.updated or 0) + (entry.deleted or 0)
        return Load(sqn, entry.name, kind, named, in_rows, entry.checksum, entry.rows or 0, changed)

    def _share_rows(self, snapshot: Delivery, other: Delivery) -> bool:
        if not scope_is_in_rows(self._source):
            return True
        ours, theirs = (d.staged and d.staged.scope for d in (snapshot, other))
        return other.kind.is_snapshot and not (ours and theirs and set(ours).isdisjoint(theirs))
