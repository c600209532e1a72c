"""Stages many small files with the queries that one would take.

Planning the query that types a file takes far longer than typing a few hundred rows. So the rows of files that are read
alike go through `steps` as one table, in which `delivery_sqn` is part of the key, and are then split up again. Each
file gets the summary and the tables that `stage_file` would give it.
"""

import logging
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np
import pyarrow as pa

from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.base import Batch, Table, first_filled
from tallybook.adapters.formats.header import CHANGE, Match, cell_columns
from tallybook.config.coverage import DeliveryFacts
from tallybook.config.source import Source
from tallybook.core import arrays, sql
from tallybook.core.engine import PARQUET_OPTIONS, Engine
from tallybook.errors import TallybookError
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Staged
from tallybook.staging import patches, steps
from tallybook.staging.cells import Cells, name_cells, too_late
from tallybook.staging.expressions import case
from tallybook.staging.first_pass import FirstPass
from tallybook.staging.whole_file import Files, FileStaging

MAX_FILES = 128  # that are open at once
MAX_BYTES = 16 << 20  # of their rows, as they are held in memory
BYTES_PER_VALUE = 16  # in the engine, once a cell is typed
MAX_OPEN_COLUMNS = 1_000  # over the Parquet files that one query writes; the engine has buffers for each
ROWS_PER_FILE = 1 << 40  # among other files' rows, a row's number is its delivery's times this, plus its own


class RawFile(NamedTuple):
    sqn: int
    path: Path
    source: Source  # the config by which this delivery is read


def stage_together(engine: Engine, raw_files: Iterable[RawFile]) -> Iterator[dict[int, tuple[Staged, Files]]]:
    """Stage files of one source, and yield the results by delivery number, a memory's worth at a time.

    A file that is left out needs `stage_file`: it may be unreadable, for example, or large once it is unpacked.
    """
    remaining = iter(raw_files)
    while True:
        with ExitStack() as open_tables, engine.scope():
            if not (files := _read_next(engine, remaining, open_tables)):
                return
            alike = defaultdict(list)
            for file in files:
                alike[file.way_of_typing].append(file)
            results: dict[int, tuple[Staged, Files]] = {}
            for group in alike.values():
                try:
                    for file, found in _Group(engine, group).sort():
                        results[file.sqn] = file.finish(engine, found)
                except (TallybookError, duckdb.Error, OSError) as error:  # `stage_file` then finds the file at fault
                    _note_fallback([file.sqn for file in group if file.sqn not in results], group[0].source, error)
        if results:
            yield results


def _note_fallback(sqns: list[int], source: Source, error: Exception) -> None:
    """Log why files are staged one by one, which is slower. The error's text is left out, as it may quote a cell."""
    logging.getLogger(__name__).info(
        "The deliveries %s of %s cannot be staged with others: %s.", sqns, source.name, type(error).__name__
    )


@dataclass(frozen=True)
class _File:
    """A file whose rows have all been read into memory."""

    sqn: int
    source: Source
    table: Table
    match: Match
    staged: Staged
    batches: list[Batch]
    size: int

    @property
    def way_of_typing(self) -> tuple[object, ...]:
        """All that the file itself decides about the SQL which types and checks its cells."""
        has_change_column, has_time_limit = CHANGE in self.match.positions, bool(too_late(self.source))
        spelling = self.table.point_may_group, self.table.empty_is_null, self.table.has_two_readings
        retired = self.source.retired_on(self.source.file_as_of)
        return self.source.load, *spelling, has_change_column, has_time_limit, retired

    def finish(self, engine: Engine, found: steps.Sorted) -> tuple[Staged, Files]:
        """Take the steps that are left once the file's rows are sorted. A clean file needs no query for them."""
        staging = FileStaging(engine, self.source, self.table, self.match, self.sqn, self.staged)
        files = staging.finish_sorted(self.batches, found)
        steps.note_ending(self.staged, self.table)
        return self.staged, files

    def among_others(self, batch: Batch, names: Sequence[str]) -> Batch:
        """Return a batch whose row numbers no other file has, with these columns' cells at positions 0, 1 and so on."""
        stated, size, cells = name_cells(self.source), len(batch.rows), {}
        for position, name in enumerate(names):
            text, places = stated.get(name), self.match.places(name)
            found = arrays.repeated(text, size) if text else first_filled(batch.cells, places)
            cells[position] = pa.nulls(size, pa.string()) if found is None else found
        return Batch(self.sqn * ROWS_PER_FILE + batch.rows, batch.lines, batch.texts, cells, batch.fault)


def _read_next(engine: Engine, raw_files: Iterator[RawFile], open_tables: ExitStack) -> list[_File]:
    """Read files until there are enough to stage together."""
    files: list[_File] = []
    size = 0
    for raw in raw_files:
        if kind_of(raw.source).is_snapshot and raw.path.stat().st_size >= patches.MIN_BYTES:
            continue  # it may be a patch, or the base of one
        try:
            with ExitStack() as own:
                table = own.enter_context(closing(steps.shaped(raw.source, open_table(raw.path, raw.source, engine))))
                if file := _read(engine, raw, table):
                    open_tables.push(own.pop_all())
                    files.append(file)
                    size += file.size
        except TallybookError as error:
            _note_fallback([raw.sqn], raw.source, error)
        if len(files) == MAX_FILES or size >= MAX_BYTES:
            break
    return files


def _read(engine: Engine, raw: RawFile, table: Table) -> _File | None:
    """Read a file's rows, or return None if it has to be staged by itself."""
    staged, match = steps.match_header(raw.source, table)
    if staged.problem:
        return None
    batches, size = [], 0
    for batch in table.batches(match.wanted):
        batches.append(batch)
        staged.rows += len(batch.rows)
        size += sum(cells.get_total_buffer_size() for cells in (batch.texts, *batch.cells.values()))
        size += BYTES_PER_VALUE * len(batch.rows) * len(raw.source.columns)
        has_uncertain_keys = batch.cells_from_end and steps.rows_compete(raw.source)  # that depends on its header
        if has_uncertain_keys or batch.events or size > MAX_BYTES or batch.rows.max(initial=0) >= ROWS_PER_FILE:
            return None
    table.has_events = False  # so that the file's rejects are worded by the rules that the group has checked
    # In nested data, which rows have a fault depends on the columns that are read, and a first pass changes those.
    has_faults = any(batch.fault for batch in batches)
    first_pass = FirstPass.over(engine, raw.source, table, match, () if has_faults else batches)
    if (has_faults and first_pass.is_all_upserts) or first_pass.needs_second_look(raw.source, match):
        return None
    staged.as_of, source, match = first_pass.as_of, first_pass.dated(raw.source), first_pass.applied(match)
    return _File(raw.sqn, source, table, match, staged, batches, size)


class _Group:
    """Types and sorts, as one table, the rows of files that are typed alike."""

    def __init__(self, engine: Engine, files: list[_File]) -> None:
        self._engine, self._files = engine, files
        # No file's rows are held to a stricter limit on their times than its own. `_too_late` then applies that.
        dates = [facts.as_of for file in files if (facts := file.source.delivery) and facts.as_of]
        self._source = source = files[0].source.but(delivery=DeliveryFacts({}, max(dates, default=None)))
        has_change_column = CHANGE in files[0].match.positions
        self._names = [name for name in source.columns | cell_columns(source) if name != CHANGE or has_change_column]
        match = Match(positions={name: position for position, name in enumerate(self._names)})
        self._cells = Cells(source, files[0].table, match)

    def sort(self) -> Iterator[tuple[_File, steps.Sorted]]:
        """Yield what `steps.sort_rows` would find in each file, for those files in which that is certain."""
        engine, source = self._engine, self._source
        typed = steps.type_rows(engine, source, self._cells, f"_tb_row // {ROWS_PER_FILE}", self._joined())
        filtered = self._count(f"{sql.parquet(typed)} WHERE {steps.is_left_out(source)}")
        too_late = self._too_late(sql.parquet(typed))
        keyed_by_file = source.but(key=(*source.key, "delivery_sqn")) if source.key else source
        found = steps.sort_rows(engine, keyed_by_file, self._cells.rules, typed)
        rows = sql.parquet(found.file)
        kept, rejected, duplicates = map(self._count, (rows, found.refused, found.duplicate_rows))
        deletes = self._count(f"{rows} WHERE _tb_filtered" if found.filtered_deletes else None)
        # The scope of filtered rows has been found only for all files together.
        unsettled = too_late | (filtered.keys() if found.filtered_scope else set())
        files = [file for file in self._files if file.sqn not in unsettled]
        paths = self._split(rows, [file.sqn for file in files])
        found.file.unlink()
        for file in files:
            sqn = file.sqn
            refused = engine.table(_own_rows(found.refused, sqn)) if found.refused and sqn in rejected else None
            yield file, steps.Sorted(paths[sqn], kept[sqn], duplicates[sqn], filtered[sqn], deletes[sqn], refused)

    def _joined(self) -> Iterator[Batch]:
        """Yield the rows of all files: one batch for the rows without a fault, and one for each fault."""
        by_fault = defaultdict(list)
        for file in self._files:
            for batch in file.batches:
                by_fault[batch.fault].append(file.among_others(batch, self._names))
        for fault, batches in by_fault.items():
            rows, lines = np.concatenate([b.rows for b in batches]), np.concatenate([b.lines for b in batches])
            cells = {position: pa.concat_arrays([b.cells[position] for b in batches]) for position in batches[0].cells}
            yield Batch(rows, lines, pa.concat_arrays([b.texts for b in batches]), cells, fault)

    def _count(self, rows: str | None) -> Counter[int]:
        """Count the rows of a FROM item, if there is one, by the number of their delivery."""
        query = f"SELECT _tb_row // {ROWS_PER_FILE}, count(*) FROM {rows} GROUP BY ALL"
        return Counter(dict(self._engine.rows(query)) if rows else {})

    def _too_late(self, typed: str) -> set[int]:
        """Return the numbers of the deliveries that have a row whose time is too long after their own as_of."""
        tests = [(f"delivery_sqn = {file.sqn}", test) for file in self._files if (test := too_late(file.source))]
        return set(self._count(f"{typed} WHERE {case(*tests)}")) if tests else set()

    def _split(self, rows: str, sqns: Sequence[int]) -> dict[int, Path]:
        """Write each delivery's rows to a Parquet file, under their own numbers."""
        engine, paths, step = self._engine, {}, max(MAX_OPEN_COLUMNS // len(self._source.columns), 1)
        for start in range(0, len(sqns), step):
            some, folder = sqns[start : start + step], engine.file(".split")
            engine.execute(f"""
                COPY (SELECT * REPLACE (_tb_row % {ROWS_PER_FILE} AS _tb_row), delivery_sqn AS _tb_file
                      FROM {rows} WHERE {sql.among("delivery_sqn", some)})
                TO {sql.literal(str(folder))} ({PARQUET_OPTIONS}, PARTITION_BY _tb_file)
            """)
            for sqn in some:
                written = list(folder.glob(f"_tb_file={sqn}/*"))  # none if it has no rows
                paths[sqn] = written[0] if len(written) == 1 else engine.write(_own_rows(rows, sqn))[0]
        return paths


def _own_rows(rows: str, sqn: int) -> str:
    """Return a query for one delivery's rows, under their own numbers."""
    return f"""
        SELECT * REPLACE (_tb_row % {ROWS_PER_FILE} AS _tb_row)
        FROM (FROM {rows} WHERE _tb_row // {ROWS_PER_FILE} = {sqn})
    """
