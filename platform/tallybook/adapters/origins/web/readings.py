"""Sums up what a source's reader finds in an answer, so that the answer can be compared with its masked copy."""

from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.expansion import metered
from tallybook.adapters.formats.header import numbered
from tallybook.config.headers import plain
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays
from tallybook.core.engine import Engine
from tallybook.core.signatures import columnar_format
from tallybook.errors import UnreadableError

CELLS = pa.schema([("position", pa.int64()), ("row", pa.int64()), ("cell", pa.string())])
ROWS = -1  # in place of a position, for the rows themselves and their faults


@dataclass(frozen=True)
class ColumnDigest:
    """The cells under one header."""

    digest: int
    only_value: str | None  # the start of the one value that all of them have, if they do


@dataclass(frozen=True)
class AnswerDigest:
    columns: dict[str, ColumnDigest]  # all that the file has, by header
    loaded: dict[str, object]  # all that the source takes from the file, by the config's name for it
    is_of_source: bool  # whether it has any configured column, as an error in JSON has not

    def loaded_changes(self, other: "AnswerDigest | None") -> list[str]:
        """Name what the source would load differently from the other reading."""
        if other is None:
            return ["the rows"]
        return [name for name in self.loaded | other.loaded if self.loaded.get(name) != other.loaded.get(name)]

    def varies(self, names: Iterable[str]) -> bool:
        """Return whether a column with one of these names has different values."""
        return any(cells.only_value is None for cells in self._named(names))

    def has_only(self, text: str, names: Iterable[str]) -> bool:
        """Return whether a column with one of these names has this text in all of its filled cells."""
        return any(cells.only_value == text for cells in self._named(names))

    def _named(self, names: Iterable[str]) -> list[ColumnDigest]:
        wanted = set(map(plain, names))
        return [cells for header, cells in self.columns.items() if plain(header.rpartition(".")[2]) in wanted]


def read(file: Path, source: Source, engine: Engine) -> AnswerDigest | None:
    """Return None if the file is no table, as an error page is not."""
    source = source.but(format=source.format.on(datetime.now(UTC)))  # the answer has just come, and has no date yet
    try:
        with closing(open_table(file, source, engine)) as table:
            match, cells = table.match(source), _summed_up(table, engine)
            loaded: dict[str, object] = {"the rows": cells.get(ROWS)}
            for name in match.positions:
                label = f"the column {name}" if name in source.columns else "an input of a column"
                loaded[label] = (loaded.get(label), [cells.get(place) for place in match.places(name)])
            if match.found and match.missing:  # a header may have been renamed, and `from` can then name any other
                loaded["a column that it lacks by name"] = [cells.get(place) for place in match.unread]
            loaded["`unpivot`"] = [(table.header[place], cells.get(place)) for place in match.unpivoted]
            loaded["`as_of`"] = set(table.as_of_texts(source)) if source.as_of.column else None
            for name, rule in source.rules.items():
                notes = list(table.notes) if rule.count_pattern else None
                loaded[f"the rule {name}"] = table.stated(rule.count_at) if rule.count_at else notes
            headers = enumerate(numbered(table.header))
            columns = {header: cells[place] for place, header in headers if place in cells}
            return AnswerDigest(columns, loaded, bool(match.found or not source.columns))
    except UnreadableError:
        return None


def columnar_texts(file: Path, engine: Engine) -> Iterator[bytes]:
    """Yield the text of the rows of Parquet, Avro or ORC, which compression hides. Any other file yields none."""
    if columnar_format(file):
        with closing(open_table(file, TableSpec.model_construct(columns={}), engine)) as table:
            for batch in table.batches(range(len(table.header))):
                ends = arrays.repeated("\n", len(batch.rows))
                yield arrays.joined(pc.binary_join_element_wise(batch.texts, ends, ends)).to_pybytes()


def _summed_up(table: Table, engine: Engine) -> dict[int, ColumnDigest]:
    """Sum up the cells at each position. The sums do not depend on how the rows were cut into batches."""
    batches = metered(table.batches(range(len(table.header))), table.allowance)
    with engine.stream(CELLS, (column for batch in batches for column in _columns(batch))) as cells:
        sums = engine.rows(f"""
            SELECT position, sum(hash(CAST("row" AS VARCHAR) || ':' || cell)),
                   if(min(start) = max(start), min(start), NULL)
            FROM (SELECT *, nullif(left(cell, 100), '') AS start FROM {cells})
            WHERE cell IS NOT NULL
            GROUP BY position
        """)
    return {position: ColumnDigest(digest, only_value) for position, digest, only_value in sums}


def _columns(batch: Batch) -> Iterator[pa.RecordBatch]:
    size = len(batch.rows)
    for position, cells in (batch.cells | {ROWS: arrays.repeated(batch.fault or "", size)}).items():
        columns = [arrays.integers(np.full(size, position)), arrays.integers(batch.rows), cells]
        yield pa.RecordBatch.from_arrays(columns, schema=CELLS)
