"""Stages one raw file."""

import hashlib
from collections import deque
from collections.abc import Callable, Iterable
from pathlib import Path

from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.base import Batch, Table
from tallybook.adapters.formats.header import Match
from tallybook.adapters.lake.layout import Part
from tallybook.adapters.lake.staged import StagedTable
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Staged
from tallybook.staging import conventions, patches, steps
from tallybook.staging.cells import Cells, name_cells, too_late
from tallybook.staging.first_pass import FirstPass
from tallybook.staging.rejects import keys_to_protect, passed_over_keys, record_rejects, write_rejects

Files = dict[Part, Path]
Reader = Callable[[Path, Source, Engine], Table]


def stage_file(
    engine: Engine,
    source: Source,
    raw: Path,
    sqn: int,
    base: StagedTable | None = None,
    reader: Reader = open_table,
) -> tuple[Staged, Files]:
    """Stage a file. Return its summary, and the Parquet files written to the engine's scratch folder.

    With a `base`, the result may be a patch on it, which reads as the same table.
    """
    table, first_pass = Table(), FirstPass()
    try:
        with steps.blaming_sql_rules(source):
            table = steps.shaped(source, reader(raw, source, engine))
            staged, match = steps.match_header(source, table)
            first_pass = FirstPass.over(engine, source, table, match)
            if first_pass.needs_second_look(source, match):
                return stage_file(engine, first_pass.dated(source), raw, sqn, base, reader)
            staged.as_of = first_pass.as_of
            if staged.problem:
                return staged, {}
            source, match = first_pass.dated(source), first_pass.applied(match)
            if table.dialect and kind_of(source).is_snapshot and raw.stat().st_size >= patches.MIN_BYTES:
                dialect = table.dialect + (repr(from_name) if (from_name := name_cells(source)) else "")
                dialect += "".join(map(repr, sorted(source.retired_on(source.file_as_of))))
                staged.dialect = hashlib.sha256(dialect.encode()).hexdigest()
            with engine.scope():
                files = FileStaging(engine, source, table, match, sqn, staged).run(base)
    except UnreadableError as error:
        return steps.unreadable(error, first_pass.as_of), {}
    finally:
        table.close()
    steps.note_ending(staged, table)
    return staged, files


class FileStaging:
    """Sorts the rows into kept, filtered, duplicate and rejected ones, and counts each kind where it ends up."""

    def __init__(self, engine: Engine, source: Source, table: Table, match: Match, sqn: int, staged: Staged) -> None:
        self._engine, self._source, self._table = engine, source, table
        self._cells, self._survey = Cells(source, table, match), conventions.ConventionSurvey(source, match.positions)
        self._sqn, self._staged = sqn, staged
        self._files: Files = {}

    def run(self, base: StagedTable | None) -> Files:
        staged = self._staged
        if base and self._may_build_on(base) and (overlap := patches.Overlap.find(self._engine, self._table, base)):
            staged.base = base.sqn
            kept, refused = self._as_patch(overlap)
            # The rows that carry over were not looked at. They agree among themselves unless the base is suspect.
            needs_survey = bool(self._survey.found or base.summary.suspicion)
        else:
            kept, refused = self._whole()
            needs_survey = False
        return self._finish(kept, refused, needs_survey=needs_survey)

    def finish_sorted(self, batches: Iterable[Batch], found: steps.Sorted) -> Files:
        """Finish staging a file whose batches the caller has counted, typed and sorted among other files' rows."""
        deque(self._survey.watching_dates(batches), maxlen=0)
        return self._finish(sql.parquet(found.file), self._record("rows", found), needs_survey=False)

    def _finish(self, kept: str, refused: str | None, *, needs_survey: bool) -> Files:
        staged = self._staged
        passed_over = passed_over_keys(self._engine, self._source, self._cells, self._table)
        rejected = self._write_rejects(refused) if refused else None
        if keys := " UNION ALL ".join(f"FROM {found}" for found in (passed_over, rejected) if found):
            self._files["protected_keys"], staged.protected_keys = self._engine.write(
                keys_to_protect(self._source, f"({keys})", kept)
            )
        if needs_survey or "comma" in self._survey.found:
            self._survey.read_all(self._table.batches(self._cells.wanted))
        staged.suspicion = staged.suspicion or conventions.suspicion(self._survey.found)
        steps.require_all_counted(staged)
        return self._files

    def _may_build_on(self, base: StagedTable) -> bool:
        """Return whether each of the base's rows would be the same row, and as good, in this file."""
        if not self._staged.dialect or self._staged.dialect != base.summary.dialect:
            return False
        is_too_late = too_late(self._source)
        return not (is_too_late and self._engine.count(f"{base.scan()} WHERE {is_too_late}"))

    def _whole(self) -> tuple[str, str | None]:
        typed = self._type(self._table.batches(self._cells.wanted))
        self._staged.rows = self._cells.rows_read
        refused = self._keep_good("rows", typed)
        return sql.parquet(self._files["rows"]), refused

    def _as_patch(self, overlap: patches.Overlap) -> tuple[str, str | None]:
        engine, files, staged, carried = self._engine, self._files, self._staged, overlap.paired
        typed = self._type(overlap.unpaired_batches(self._table, self._cells.wanted))
        staged.rows = overlap.rows
        with engine.joining_as_written():
            files["dropped"], staged.dropped = engine.write(
                overlap.dropped(self._source, sql.parquet(typed), self._sqn)
            )
        dropped = sql.parquet(files["dropped"])
        if staged.dropped > overlap.gone:
            contested = engine.table(overlap.contested(dropped))
            typed, _ = engine.write(f"FROM {sql.parquet(typed)} UNION ALL FROM {contested}")
            carried -= engine.count(contested)
        refused = self._keep_good("added", typed)
        staged.kept += carried
        carried_rows = f"FROM {overlap.base.scan()} AS base ANTI JOIN {dropped} AS dropped USING (_tb_digest)"
        return f"({carried_rows} UNION ALL FROM {sql.parquet(files['added'])})", refused

    def _type(self, batches: Iterable[Batch]) -> Path:
        batches, with_digest = self._survey.watching_dates(batches), bool(self._staged.dialect)
        return steps.type_rows(self._engine, self._source, self._cells, self._sqn, batches, with_digest=with_digest)

    def _keep_good(self, part: Part, typed_file: Path) -> str | None:
        if self._cells.events:
            from tallybook.staging.events import sort_events

            found = sort_events(self._engine, self._source, self._cells.rules, typed_file, self._staged)
            return self._record(part, found)
        return self._record(part, steps.sort_rows(self._engine, self._source, self._cells.rules, typed_file))

    def _record(self, part: Part, found: steps.Sorted) -> str | None:
        staged = self._staged
        self._files[part], staged.kept, staged.duplicates = found.file, found.kept, found.duplicates
        staged.filtered, staged.filtered_deletes = found.filtered, found.filtered_deletes
        if found.key_updates:
            self._files["key_updates"] = found.key_updates
        if found.filtered_scope:
            self._files["filtered_scope"] = found.filtered_scope
        return found.refused

    def _write_rejects(self, refused: str) -> str | None:
        """Write the rejects. In a snapshot, return their keys as a FROM item."""
        self._files["rejects"], keys, counts = write_rejects(
            self._engine, self._source, self._table, self._cells, self._survey, refused
        )
        record_rejects(self._staged, [counts])
        return keys
