"""Groups small deliveries into batches, which share their queries and their transaction."""

from collections.abc import Iterable, Iterator

from tallybook.model.timeline import Delivery

MAX_DELIVERIES = 250
MAX_BYTES = 16_000_000
SMALL_BYTES = 1_000_000  # a larger delivery's rows take longer than its queries and its transaction do
MIN_ROW_BYTES = 20  # a row counts for at least this much, so that a well compressed file does not pass for a small one


def batches(deliveries: Iterable[Delivery]) -> Iterator[list[Delivery]]:
    """Split deliveries into batches, in their order. A large delivery or an import is a batch by itself."""
    batch: list[Delivery] = []
    room = 0
    for delivery in deliveries:
        manifest = delivery.manifest
        row_bytes = max(MIN_ROW_BYTES, delivery.columns)  # an absent column takes no room in a file, but does in memory
        size = max([manifest.size, *(row_bytes * staged.rows for staged in manifest.staged.values())])
        is_alone = size > SMALL_BYTES or delivery.is_import
        if batch and (is_alone or size > room or len(batch) == MAX_DELIVERIES):
            yield batch
            batch = []
        room = -1 if is_alone else (room if batch else MAX_BYTES) - size
        batch.append(delivery)
    if batch:
        yield batch


def first_batch(deliveries: Iterable[Delivery]) -> list[Delivery]:
    """Return the first of the `batches`, and read no further than that takes."""
    return next(batches(deliveries), [])
