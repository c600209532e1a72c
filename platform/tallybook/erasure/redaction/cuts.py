"""Works out what to cut from a file to erase some rows: whole records or, if they are unpivoted or exploded, pieces."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from tallybook.adapters.formats.amended import NO_ROWS
from tallybook.adapters.formats.base import ROWS_PER_RECORD, Table
from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.erasure.redaction import CarriedCells
from tallybook.erasure.redaction.halves import HalfCut, split
from tallybook.erasure.redaction.search import Places, Search

STAND_IN = "***"  # takes a footer line's place, since `format.footer` counts the lines that are not blank


@dataclass(frozen=True)
class Cuts:
    """What to remove from one table of a file."""

    erased: Numbers  # all rows to erase, numbered as staging numbers them
    rows: Numbers  # the same, but in a change feed only the events that go whole, under their numbers in the file
    records: Numbers  # the records to remove whole, numbered as before exploding or unpivoting
    pieces: dict[int, set[int]]  # for each record that stays, the list items or cell positions to remove
    lines: dict[int, Sequence[str]]  # by number, the cells of each line to remove that is no row, such as a comment
    footer: set[int]  # those of `lines` that get a stand-in
    halves: dict[int, HalfCut] = field(default_factory=dict)  # the change events that lose one of their two keys
    filled: Collection[int] = ()  # the lines of those events that gain cells

    @classmethod
    def of(cls, places: Places, source: TableSpec, search: Search, carried: Sequence[CarriedCells] = ()) -> "Cuts":
        if not (search.feed and search.feed.has_halves):
            return cls._of_rows(places, source, search, search.long)
        whole, halves, filled = split(search.feed, source, places.rows, carried)
        cuts = cls._of_rows(replace(places, rows=whole), source, search, search.table)
        return replace(cuts, erased=places.rows, halves=halves, filled=filled)

    @classmethod
    def _of_rows(cls, places: Places, source: TableSpec, search: Search, long: Table) -> "Cuts":
        table = search.table
        others = table.other_lines(with_header=True) if places.lines else ()
        lines = {line: cells for line, cells in others if line in places.lines}
        passed_over = ["".join(cells) for cells in table.passed_over]  # the values of folders may follow the cells
        footer = {line for line, cells in lines.items() if any(t.startswith("".join(cells)) for t in passed_over)}
        if not (source.unpivot or (source.explode and table.is_exploded)):
            return cls(places.rows, places.rows, places.rows, {}, lines, footer)
        touched, rows, staying = np.unique(places.rows // ROWS_PER_RECORD), [places.rows], [NO_ROWS]
        for batch in long.batches([]):
            own = batch.rows[np.isin(batch.rows // ROWS_PER_RECORD, touched)]
            if batch.fault and source.unpivot and not table.is_nested:  # a ragged line's cells cannot be told apart
                rows.append(own)
            else:
                staying.append(own[~np.isin(own, places.rows)] // ROWS_PER_RECORD)
        partly, pieces = np.unique(np.concatenate(staying)), defaultdict(set)
        for row in places.rows[np.isin(places.rows // ROWS_PER_RECORD, partly)].tolist():
            record, number = divmod(row, ROWS_PER_RECORD)
            pieces[record].add(search.match.unpivoted[number] if source.unpivot else number)
        erased = np.unique(np.concatenate(rows))
        return cls(erased, erased, np.setdiff1d(touched, partly), dict(pieces), lines, footer)

    def by_place(self) -> dict[int, Numbers]:
        """Map each column's position to the records that lose their cell in it."""
        records = defaultdict(list)
        for record, places in sorted(self.pieces.items()):
            for place in places:
                records[place].append(record)
        return {place: np.array(numbers, np.int64) for place, numbers in records.items()}
