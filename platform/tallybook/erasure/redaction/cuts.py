"""Works out what a file has to lose, so that it no longer gives some rows."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tallybook.adapters.formats.amended import NO_ROWS
from tallybook.adapters.formats.base import ROWS_PER_RECORD
from tallybook.config.table_spec import TableSpec
from tallybook.core.arrays import Numbers
from tallybook.erasure.redaction.search import Places, Search

STAND_IN = "***"  # takes a footer line's place, since `format.footer` counts the lines that are not blank


@dataclass(frozen=True)
class Cuts:
    rows: Numbers  # all rows that go, numbered as they are after unpivoting
    records: Numbers  # the records that go whole, numbered as they are before exploding or unpivoting
    pieces: dict[int, set[int]]  # by record that stays, the items of its list, or the positions of its cells, that go
    lines: dict[int, Sequence[str]]  # the cells of each line that goes and is no row
    footer: set[int]  # those of `lines` that get a stand-in

    @classmethod
    def of(cls, places: Places, source: TableSpec, search: Search) -> "Cuts":
        table = search.table
        others = table.other_lines(with_header=True) if places.lines else ()
        lines = {line: cells for line, cells in others if line in places.lines}
        passed_over = ["".join(cells) for cells in table.passed_over]  # the values of folders may follow the cells
        footer = {line for line, cells in lines.items() if any(t.startswith("".join(cells)) for t in passed_over)}
        if not (source.unpivot or (source.explode and table.is_exploded)):
            return cls(places.rows, places.rows, {}, lines, footer)
        touched, rows, staying = np.unique(places.rows // ROWS_PER_RECORD), [places.rows], [NO_ROWS]
        for batch in search.long.batches([]):
            own = batch.rows[np.isin(batch.rows // ROWS_PER_RECORD, touched)]
            if batch.fault and source.unpivot and not table.is_nested:  # a ragged line's cells cannot be told apart
                rows.append(own)
            else:
                staying.append(own[~np.isin(own, places.rows)] // ROWS_PER_RECORD)
        partly, pieces = np.unique(np.concatenate(staying)), defaultdict(set)
        for row in places.rows[np.isin(places.rows // ROWS_PER_RECORD, partly)].tolist():
            record, number = divmod(row, ROWS_PER_RECORD)
            pieces[record].add(search.match.unpivoted[number] if source.unpivot else number)
        return cls(np.unique(np.concatenate(rows)), np.setdiff1d(touched, partly), dict(pieces), lines, footer)

    def by_place(self) -> dict[int, Numbers]:
        """Return, by the position of a cell that goes, the records that lose it."""
        records = defaultdict(list)
        for record, places in sorted(self.pieces.items()):
            for place in places:
                records[place].append(record)
        return {place: np.array(numbers, np.int64) for place, numbers in records.items()}
