"""What a delivery's rows say about the table."""

from collections.abc import Mapping
from enum import StrEnum

from tallybook.config.table_spec import TableSpec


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
            "inserted",
            "updated",
            *(["deleted"] if self.is_delta else []),
            "unchanged",
        ]
        return {outcome: counts.get(outcome) or 0 for outcome in outcomes}


def kind_of(source: TableSpec) -> Kind:
    return Kind(source.load)
