"""Stages one raw file."""

import hashlib
from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np

from tallybook import sql
from tallybook.config.source import Source
from tallybook.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.formats import open_table
from tallybook.formats.base import Batch, Table
from tallybook.lake.layout import Part
from tallybook.lake.manifest import Staged
from tallybook.lake.staged import StagedTable, patched
from tallybook.staging import reuse, steps
from tallybook.staging.cells import Cells
from tallybook.staging.rejects import Rejects, commonest, spared_keys

Files = dict[Part, Path]


def stage_file(
    engine: Engine,
    source: Source,
    raw: Path,
    sqn: int,
    base: StagedTable | None = None,
    reader: Callable[[Path, Source, Engine], Table] = open_table,
) -> tuple[Staged, Files]:
    """What the file holds, and the Parquet files made of it in the engine's scratch folder.

    With a `base`, the result may be a patch on it, which reads as the same table.
    """
    table = Table()
    try:
        with steps.blaming_sql_rules(source):
            table = reader(raw, source, engine)
            staged, positions = steps.match_header(source, table)
            if staged.problem:
                return staged, {}
            if table.dialect and source.load == "snapshot" and raw.stat().st_size >= reuse.MIN_BYTES:
                staged.dialect = hashlib.sha256(table.dialect.encode()).hexdigest()
            with engine.scope():
                files = _Sorting(engine, source, table, Cells(source, table, positions), sqn, staged).run(base)
    except UnreadableError as error:
        return steps.unreadable(error), {}
    finally:
        table.close()
    staged.cut_short, staged.skipped_lines = table.cut_short, table.skipped_lines
    staged.ends_in_line_break = table.ends_in_line_break
    return staged, files


class _Sorting:
    """Puts each row among the kept, the duplicates or the rejects, and counts each kind where it ends up."""

    def __init__(self, engine: Engine, source: Source, table: Table, cells: Cells, sqn: int, staged: Staged) -> None:
        self._engine, self._source, self._table, self._cells = engine, source, table, cells
        self._sqn, self._staged = sqn, staged
        self._files: Files = {}

    def run(self, base: StagedTable | None) -> Files:
        staged = self._staged
        is_alike = base and staged.dialect and staged.dialect == base.summary.dialect
        if base and is_alike and (overlap := reuse.Overlap.find(self._engine, self._table, base)):
            staged.base = base.sqn
            kept, refused = self._as_patch(overlap)
        else:
            kept, refused = self._whole()
        if self._engine.count(refused):
            self._set_aside(refused, kept)
        steps.require_all_counted(staged)
        return self._files

    def _whole(self) -> tuple[str, str]:
        typed = self._type()
        self._staged.rows = self._cells.rows_read
        refused = self._keep_good("rows", typed)
        return sql.parquet(self._files["rows"]), refused

    def _as_patch(self, overlap: reuse.Overlap) -> tuple[str, str]:
        engine, files, carried = self._engine, self._files, overlap.paired
        typed = self._type(overlap.unpaired_batches(self._table, self._cells.wanted))
        self._staged.rows = overlap.rows
        if contested := overlap.contested(self._source, sql.parquet(typed)):
            typed, _ = engine.write(f"FROM {sql.parquet(typed)} UNION ALL {overlap.rows_of(contested, self._sqn)}")
            carried -= engine.count(contested)
        refused = self._keep_good("added", typed)
        self._staged.kept += carried
        files["dropped"], _ = engine.write(overlap.dropped(contested))
        return patched(overlap.base, sql.parquet(files["dropped"]), sql.parquet(files["added"]), self._sqn), refused

    def _type(self, batches: Iterable[Batch] | None = None) -> Path:
        with_digest = bool(self._staged.dialect)
        return steps.type_rows(self._engine, self._source, self._cells, self._sqn, batches, with_digest=with_digest)

    def _keep_good(self, part: Part, typed_file: Path) -> str:
        sifted = steps.sift(self._engine, self._source, self._cells.rules, typed_file)
        self._files[part], self._staged.kept, self._staged.duplicates = sifted.file, sifted.kept, sifted.duplicates
        return sifted.refused

    def _set_aside(self, refused: str, kept: str) -> None:
        numbers = self._engine.execute(f"SELECT _tb_row FROM {refused} ORDER BY ALL").fetchnumpy()["_tb_row"]
        batches = self._table.batches_with(np.asarray(numbers), self._cells.wanted)
        staged, rejects = self._staged, Rejects(self._engine, self._source, self._cells, refused, batches)
        self._files["rejects"], staged.rejected = rejects.write()
        staged.causes, staged.breaches = commonest(rejects.causes()), rejects.breaches()
        if self._source.load == "snapshot":
            keys, staged.unreadable_key_line = rejects.keys()
            self._files["spared"], staged.spared = self._engine.write(spared_keys(self._source, keys, kept))
