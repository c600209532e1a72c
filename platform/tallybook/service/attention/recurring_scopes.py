"""Finds the scopes, such as regions, that arrive again and again beside the others, and when each last did."""

import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.model.kinds import Kind, kinds_of
from tallybook.model.scope import recurring_scope, scope_is_in_rows
from tallybook.model.timeline import Delivery

Scope = tuple[str, str]  # the part that the name gives, and the digest of the values in the rows; either may be ""


@dataclass(frozen=True)
class LastArrival:
    """The scopes that have not arrived since one delivery."""

    delivery: Delivery
    name: str  # "" unless the file's name gives it, since a value from the rows must not be shown
    scopes: int


def last_arrivals(source: Source, entries: Collection[Entry]) -> list[LastArrival]:
    """Return the newest delivery of each scope that is expected to recur."""
    if not source.scope or not source.scope.columns:
        return []
    placed = (
        Delivery(entry.read_manifest(), source) for entry in entries if entry.status not in ("retracted", "purged")
    )
    arrivals: dict[Scope, list[Delivery]] = defaultdict(list)
    for scope, delivery in _scopes(source, [d for d in placed if not d.error and d.as_of]):
        arrivals[scope].append(delivery)
    spans = {
        scope: (min(d.position[0] for d in found), max(d.position[0] for d in found))
        for scope, found in arrivals.items()
    }
    recurring = sum(first < last for first, last in spans.values())
    closed_names = {name.lower() for name in source.closed}
    closed_digests = {_digest(name.split("/", len(source.scope.columns) - 1)) for name in source.closed}

    def is_expected(scope: Scope) -> bool:
        """Regions run side by side and come again. Periods and batches follow each other, or come only once."""
        first, last = spans[scope]
        if scope[0].lower() in closed_names or scope[1] in closed_digests:
            return False
        is_beside_another = any(s != scope and start <= last and first <= end for s, (start, end) in spans.items())
        return is_beside_another and (first < last or 2 * recurring >= len(spans))

    latest = {scope: max(found, key=lambda d: d.sqn) for scope, found in arrivals.items()}
    counts = Counter((d, scope[0]) for scope, d in latest.items() if is_expected(scope))
    return [LastArrival(delivery, name, count) for (delivery, name), count in counts.items()]


def _scopes(source: Source, deliveries: list[Delivery]) -> Iterator[tuple[Scope, Delivery]]:
    """Yield each scope of each delivery, leaving out the columns and the values that are dates."""
    columns = source.scope.columns if source.scope else ()
    dates = {name for name in columns if source.columns[name].type in ("date", "timestamp")}
    staged = [d.staged for d in deliveries if d.staged and not d.staged.problem]
    # Deltas do not say which scopes they cover, and a snapshot with very many scopes has no digests.
    has_digests = kinds_of(source) == {Kind.SNAPSHOT} and all(summary.scope is not None for summary in staged)
    by_rows = has_digests and scope_is_in_rows(source) and not dates
    for delivery in deliveries:
        name = recurring_scope(source, delivery.name_values)
        if by_rows and name == delivery.named_scope:
            yield from (((name, digest), delivery) for digest in (delivery.staged and delivery.staged.scope) or ())
        elif name:
            yield (name, ""), delivery


def _digest(values: list[str]) -> str:
    """Return the digest that `history/scopes.py` computes in SQL for these values."""
    text = json.dumps(values, separators=(",", ":"), ensure_ascii=False)
    return hashlib.md5(text.encode(), usedforsecurity=False).hexdigest()[:16]
