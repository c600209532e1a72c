"""Works out how to erase one half of an update that changes a key, so that the other half reads as it did.

In an envelope, the erased key's image becomes null, and the other image gains what it had taken from that one. Where an
update is two rows, a before-image that outlives its after-image is noted as a delete.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from tallybook.adapters.formats.amended import NO_ROWS
from tallybook.adapters.formats.feeds.table import FeedTable
from tallybook.adapters.formats.feeds.unchanged import IS_MISSING
from tallybook.config.headers import plain
from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.erasure.redaction import CarriedCells, EventId
from tallybook.errors import UnreadableError

NO_HALVES = "It has an update that changes an erased key, and one half of that cannot be taken out of such a file."
Image = dict[str, Any]  # a row's members; a writer chooses the form of the values, but null is None


@dataclass(frozen=True)
class HalfCut:
    """What to do to one event. Both images are dotted paths in its record."""

    gone: str
    kept: str
    shared: frozenset[str]  # the plain names of the members that `kept` takes from `gone`, if it has no value for them
    moved: frozenset[str] = frozenset()  # those that it takes in any case
    values: Mapping[str, str] = field(default_factory=dict)  # by member, the JSON for its unchanged cells

    @property
    def gone_steps(self) -> tuple[str, ...]:
        return tuple(self.gone.split("."))

    @property
    def kept_steps(self) -> tuple[str, ...]:
        return tuple(self.kept.split("."))

    def apply(self, gone: Image | None, kept: Image | None, parse: Callable[[str], Any]) -> Image:
        """Return the image that stays. `parse` turns JSON into the form that the images' values have."""
        image = dict(kept or {})
        spelled = {plain(name): name for name in image}
        for name, value in (gone or {}).items():
            is_lacking = image.get(spelled.get(plain(name), name)) is None
            if value is not None and (plain(name) in self.moved or (plain(name) in self.shared and is_lacking)):
                _put(image, spelled.get(plain(name), name), value)
        for name, text in self.values.items():
            name, value = spelled.get(plain(name), name), parse(text)
            if value is not None and isinstance(image.get(name), bytes):  # these bytes are read as the same text
                value = (value if isinstance(value, str) else text).encode()
            _put(image, name, value)
        return image


def _put(image: Image, name: str, value: Any) -> None:
    image[name] = value
    if image.get(name + IS_MISSING) is True:
        image[name + IS_MISSING] = False


def event_ids(feed: FeedTable, source: TableSpec, rows: Numbers) -> dict[int, EventId]:
    """Identify those of these rows that the table has, in a way that holds in a file and in any part of it."""
    key, found = feed.match(source).key_positions(source), dict[int, EventId]()
    for batch in feed.batches(key) if len(rows) else ():
        batch = batch.take(np.flatnonzero(np.isin(batch.rows, rows)))
        cells = (batch.cells[position].to_pylist() for position in key if position in batch.cells)
        found |= dict(zip(batch.rows.tolist(), zip(batch.lines.tolist(), *cells, strict=True), strict=True))
    return found


def split(
    feed: FeedTable, source: TableSpec, rows: Numbers, carried: Sequence[CarriedCells]
) -> tuple[Numbers, dict[int, HalfCut], set[int]]:
    """Sort out the erased `rows` of a feed with an envelope.

    Return the wrapped table's rows that go whole, the cuts for those that lose a half, and the lines of the events
    whose unchanged cells are filled in.
    """
    layout, (events, _) = feed.layout, feed.records_of(rows)
    halves = np.concatenate([feed.rows_of(events, is_old=True), feed.rows_of(events, is_old=False)])
    staying = event_ids(feed, source, np.setdiff1d(halves, rows))
    if staying and source.explode:
        raise UnreadableError(NO_HALVES)
    [new], [old] = layout.at(layout.feed.new_image), layout.at(layout.feed.old_image)
    key, times = feed.members(lambda reading: reading.is_key), feed.members(lambda reading: reading.is_time)
    cuts, filled_lines = {}, set()
    records, are_old = feed.records_of(np.array(list(staying), np.int64))
    for event, record, is_old in zip(staying.values(), records.tolist(), are_old.tolist(), strict=True):
        values = {} if is_old else next((cells[event] for cells in carried if event in cells), {})
        cuts[record] = HalfCut(new, old, key, times - key) if is_old else HalfCut(old, new, key, values=values)
        filled_lines |= {event[0]} if values else set()
    return np.setdiff1d(events, np.array(list(cuts), np.int64) if cuts else NO_ROWS), cuts, filled_lines
