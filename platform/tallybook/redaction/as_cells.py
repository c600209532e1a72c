"""Saves what is left of a table as its cells, for a file whose own format cannot keep the other rows as they are."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.arrays import Numbers
from tallybook.formats.base import ROWS_PER_RECORD, Batch
from tallybook.formats.saved_cells import Description, save_cells
from tallybook.formats.unpivoted import ERASED
from tallybook.redaction.search import NONE, Found, Search


def whole_rows(source: TableSpec, search: Search, found: Found) -> tuple[Numbers, bool]:
    """Return the table's rows that go entirely, and whether no record has to keep some of its cells or items."""
    if not (source.unpivot or source.explode):
        return found.rows, True
    touched, shared = np.unique(found.rows // ROWS_PER_RECORD), [NONE]
    for batch in search.long.batches([]):
        shared.append(np.intersect1d(batch.rows[~np.isin(batch.rows, found.rows)] // ROWS_PER_RECORD, touched))
    partly = np.concatenate(shared)
    return np.setdiff1d(touched, partly) if source.unpivot else found.rows, not len(partly)


def write_cells(source: TableSpec, search: Search, found: Found, gone: Numbers, target: Path) -> None:
    """`gone` has the numbers, before unpivoting, of the rows of which nothing is left."""
    table, match = search.table, search.match
    positions, filled = range(len(table.header)), set[int]()
    # A row's fault, and a Parquet row's text, depend on which columns are read.
    wanted = sorted({*(p for p in match.wanted if p in positions), *match.unpivoted})
    faults = {row: b.fault for b in table.batches(wanted) if b.fault for row in b.rows.tolist()}

    def batches() -> Iterator[Batch]:
        for batch in table.batches(positions):
            batch = batch.take(np.flatnonzero(~np.isin(batch.rows, gone)))
            if source.unpivot:
                batch = _without_cells(batch, match.unpivoted, found.rows)
            filled.update(p for p, cells in batch.cells.items() if cells.null_count < len(cells))
            own = [faults.get(row) for row in batch.rows.tolist()] if batch.fault else []
            for fault in set(own):
                yield replace(batch.take(np.flatnonzero([each == fault for each in own])), fault=fault)
            if len(batch.rows) and not own:
                yield batch

    def describe() -> Description:
        erased = [[cell.replace('"', "").strip() for cell in cells] for cells in found.lines.values()]
        notes = [n for n in table.notes if not any(all(c in n.replace('"', "") for c in cells) for cells in erased)]
        # In nested data, a key that only the erased records had may itself be a value of theirs.
        unused = set(match.unread) - filled if table.is_nested else set()
        return Description(
            header=["" if position in unused else name for position, name in enumerate(table.header)],
            empty_is_null=table.empty_is_null,
            is_nested=table.is_nested,
            is_exploded=table.is_exploded,
            point_may_group=table.point_may_group,
            passed_over=[list(cells) for cells in table.passed_over if cells not in found.lines.values()],
            notes=notes,
            skipped_lines=table.skipped_lines - len(table.notes) + len(notes),
            ends_in_line_break=table.ends_in_line_break,
            cut_short=table.cut_short,
            records=table.count_records(),
            stated={rule.count_at: table.stated(rule.count_at) for rule in source.rules.values() if rule.count_at},
            as_of=sorted(set(table.as_of_texts(source))) if source.as_of.column else [],
            crs={position: crs for position in positions if (crs := table.crs_of(position))},
        )

    save_cells(target, len(positions), batches(), describe)


def _without_cells(batch: Batch, unpivoted: list[int], rows: Numbers) -> Batch:
    """Mark the cells of these unpivoted rows as erased, and make their lines' texts anew."""
    is_touched = np.isin(batch.rows, rows // ROWS_PER_RECORD)
    if not is_touched.any():
        return batch
    cells = dict(batch.cells)
    for number, position in enumerate(unpivoted):
        if position in cells:
            is_erased = pa.array(np.isin(batch.rows * ROWS_PER_RECORD + number, rows))
            cells[position] = pc.if_else(is_erased, ERASED, cells[position])
    shown = (pc.replace_substring(column, ERASED, "") for column in cells.values())
    texts = pc.binary_join_element_wise(*shown, arrays.repeated(",", len(is_touched)), null_handling="replace")
    return replace(batch, cells=cells, texts=pc.if_else(pa.array(is_touched), texts, batch.texts))
