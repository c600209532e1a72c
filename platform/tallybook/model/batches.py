"""Groups small deliveries into batches, which share their queries and their transaction."""

import math
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from tallybook.model.timeline import Delivery

MAX_DELIVERIES = 250
MAX_BYTES = 16_000_000
SMALL_BYTES = 1_000_000  # a larger delivery's rows take longer than its queries and its transaction do
MIN_ROW_BYTES = 20  # a row counts for at least this much, so that a well compressed file does not pass for a small one

Item = TypeVar("Item")


def grouped(items: Iterable[Item], size_of: Callable[[Item], float], most: int, max_bytes: int) -> Iterator[list[Item]]:
    """Split items, in their order, into groups of at most `most` and `max_bytes`. A larger item stays alone."""
    group: list[Item] = []
    total = 0.0
    for item in items:
        size = size_of(item)
        if group and (len(group) == most or total + size > max_bytes):
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group


def batches(deliveries: Iterable[Delivery]) -> Iterator[list[Delivery]]:
    """Split deliveries into batches, in their order. A large delivery or an import is a batch by itself."""
    return grouped(deliveries, _room_taken, MAX_DELIVERIES, MAX_BYTES)


def _room_taken(delivery: Delivery) -> float:
    manifest = delivery.manifest
    row_bytes = max(MIN_ROW_BYTES, delivery.columns)  # an absent column takes no room in a file, but does in memory
    size = max([manifest.size, *(row_bytes * staged.rows for staged in manifest.staged.values())])
    return math.inf if size > SMALL_BYTES or delivery.is_import else size


def first_batch(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Return the first of the `batches`, and read no further than that takes."""
    return next(batches(deliveries), [])
