"""The three kinds of delivery (snapshot, delta and append), and how a config assigns one to a file."""

from collections.abc import Mapping
from enum import StrEnum
from fnmatch import fnmatchcase

from tallybook.config.table_spec import TableSpec
from tallybook.errors import UnreadableError


class Kind(StrEnum):
    SNAPSHOT = "snapshot"  # the whole table: a key that it leaves out is deleted
    DELTA = "delta"  # changed rows: a key that it leaves out stays as it is
    APPEND = "append"  # more rows, with no key

    @property
    def is_snapshot(self) -> bool:
        return self is Kind.SNAPSHOT

    @property
    def is_delta(self) -> bool:
        return self is Kind.DELTA

    def row_outcomes(self, counts: Mapping[str, int | None]) -> dict[str, int]:
        """Return those of a delivery's counts that must add up to its rows.

        A snapshot deletes by leaving a row out, so only a delta's deletes are rows of the file.
        """
        outcomes = [
            "rejected",
            "duplicates",
            "filtered",
            "erased",
            "inserted",
            "updated",
            *(["deleted"] if self.is_delta else []),
            "unchanged",
        ]
        return {outcome: counts.get(outcome) or 0 for outcome in outcomes}


def kinds_of(source: TableSpec) -> set[Kind]:
    """Return the kinds that a source's deliveries can have."""
    return {Kind(source.load)} if isinstance(source.load, str) else {Kind.SNAPSHOT, Kind.DELTA}


def kind_of(source: TableSpec, name: str = "") -> Kind:
    """Return the kind of the delivery with this name. Only a source with two kinds needs the name."""
    if isinstance(source.load, str):
        return Kind(source.load)
    patterns = {Kind.SNAPSHOT: source.load.snapshot, Kind.DELTA: source.load.delta}
    spellings = {name.lower(), name.lower().rpartition("/")[2]}
    fitting = [k for k in patterns if any(fnmatchcase(s, p.lower()) for s in spellings for p in patterns[k])]
    if len(fitting) != 1:
        stated = "; ".join(f"{kind}: {', '.join(patterns[kind])}" for kind in patterns)
        raise UnreadableError(f"Its name fits {'both kinds' if fitting else 'neither kind'} of `load` ({stated}).")
    return fitting[0]


def applies_in_turn(source: TableSpec) -> bool:
    """Return whether each of a source's deliveries simply applies on top of the table that the one before it left.

    Such a source can take the shortcut of `history/sequential.py`. Any other needs the general rules of
    `history/statements.py`.
    """
    ranks_across_files = source.ranked_by and Kind.DELTA in kinds_of(source)
    return len(kinds_of(source)) == 1 and not (source.scope or source.valid_from or ranks_across_files)
