"""The commands that resolve a held, failed or doubted delivery, and which deliveries share a cause."""

import re
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import TypeVar

from tallybook.adapters.ledger.entry import Entry

FEWEST_GROUPED = 3
NUMBER = re.compile(r"(?<![^\W_])\d[\d,.]*")  # a count, a line or part of a date, but not the 2 of address2

T = TypeVar("T")


def remedies(source: str, entry: Entry, entries: Iterable[Entry]) -> Iterator[tuple[str, list[str]]]:
    """Yield a purpose and a command line for each way to deal with `entry`. `entries` are all of its source's."""
    is_newest = not any(other.name == entry.name and other.delivery_sqn > entry.delivery_sqn for other in entries)
    sqn = ["--sqn", str(entry.delivery_sqn)]
    target = [source, f"./{entry.name}" if entry.name.startswith("-") else entry.name, *([] if is_newest else sqn)]
    problem = entry.read_manifest().problem
    if entry.rejected:
        yield "To see the rejects", ["tallybook", "rejects", source, *sqn]
    if entry.is_doubted:
        yield "To keep it loaded", ["tallybook", "accept", *target]
    elif problem and problem.can_be_accepted:
        yield "To load it as is", ["tallybook", "accept", *target]
    yield "To leave it out", ["tallybook", "retract", *target]


def cause_of(entry: Entry) -> str:
    """Return a text that is equal for deliveries whose status and reason differ only in numbers."""
    return f"{entry.condition}: {NUMBER.sub('#', entry.reason or '')}"


def by_cause(items: Iterable[T], cause: Callable[[T], Hashable]) -> list[list[T]]:
    """Return the items in groups that are each told as one message. Too few of one cause stay apart."""
    groups: dict[Hashable, list[T]] = {}
    for item in items:
        groups.setdefault(cause(item), []).append(item)
    return [
        part
        for group in groups.values()
        for part in ([group] if len(group) >= FEWEST_GROUPED else [[item] for item in group])
    ]
