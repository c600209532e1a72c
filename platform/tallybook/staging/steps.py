"""The steps of staging. One machine runs them on a whole file, and each Spark task on its part of one."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path

from tallybook.config.headers import unit_of
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError, some
from tallybook.formats.base import Batch, Table
from tallybook.formats.header import Match
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Problem, Staged
from tallybook.staging import patches
from tallybook.staging.cells import Cells
from tallybook.staging.duplicates import losing_rows
from tallybook.staging.expressions import case
from tallybook.staging.row_checks import RULE_ERRORS, Rule


@dataclass(frozen=True)
class Filtered:
    file: Path  # the rows that are kept
    kept: int
    duplicates: int
    refused: str  # a table of the rejected rows' numbers, with the rule that each broke


def match_header(source: TableSpec, table: Table) -> tuple[Staged, Match]:
    """Match the header to the columns. Return a summary, which may hold a problem, and the match."""
    match = table.match(source)
    staged = Staged(unknown_columns=match.unknown, absent_columns=match.absent)
    if reason := match.problem() or _other_crs(source, table, match):
        staged.problem = Problem(status="held", rule="columns", reason=table.header_place + reason)
    headers = {name: table.header[position] for name, position in match.positions.items() if name in source.columns}
    staged.units = {name: signs for name, header in headers.items() if (signs := unit_of(header))}
    return staged, match


def _other_crs(source: TableSpec, table: Table, match: Match) -> str | None:
    """Return why the file is held, if it states another coordinate system than a geometry column has."""
    for name, column in source.columns.items():
        for stated in map(table.crs_of, match.places(name) if column.kind == "geometry" else ()):
            if stated not in (None, column.crs):
                return (
                    f"The file's coordinate system is {stated}, but the `crs` of {name} is {column.crs}. Ask for the "
                    f"file in {column.crs}; or, if all of the source's files are like this one, set crs: {stated}."
                )
    return None


def note_ending(staged: Staged, table: Table) -> None:
    """Copy into the summary what a reader knows only once it has read the whole file."""
    staged.cut_short, staged.skipped_lines = table.cut_short, table.skipped_lines
    staged.ends_in_line_break = table.ends_in_line_break


def type_rows(
    engine: Engine, source: TableSpec, cells: Cells, sqn: int, batches: Iterable[Batch], *, with_digest: bool = False
) -> Path:
    """Write every row, typed, to a Parquet file. `_tb_broken` is the index of the first rule that a row breaks.

    Where rows compete for a key, a ragged row is there once for each key that it may have.
    """
    competes = kind_of(source).is_delta or source.winner is not None
    broken = case(*((rule.broken, str(index)) for index, rule in enumerate(cells.rules)))
    digest = f", {patches.DIGEST} AS _tb_digest" if with_digest else ""
    with cells.stream(engine, batches, under_each_key=competes) as stream:
        return engine.write(f"""
            SELECT {sql.names(source.columns)}, CAST({sqn} AS BIGINT) AS delivery_sqn,
                   _tb_row, _tb_deletes, {broken} AS _tb_broken {digest}
            FROM ({cells.typed(stream)})
        """)[0]


def filter_rows(engine: Engine, source: TableSpec, rules: list[Rule], typed_file: Path) -> Filtered:
    """Separate the rows to keep from duplicates and rejects.

    `typed_file` must hold all the rows of each of its keys. It is either returned or deleted.
    """
    typed, duplicates = sql.parquet(typed_file), 0
    refusing = f"SELECT DISTINCT _tb_row, _tb_broken FROM {typed} WHERE _tb_broken IS NOT NULL"
    keeping = f"SELECT * FROM {typed} WHERE _tb_broken IS NULL"
    if losers := losing_rows(engine, source, typed, rules):
        duplicates = engine.count(f"{losers} WHERE _tb_broken IS NULL")
        refusing += f" UNION ALL SELECT _tb_row, _tb_broken FROM {losers} WHERE _tb_broken IS NOT NULL"
        keeping += f" AND _tb_row NOT IN (SELECT _tb_row FROM {losers})"
    refused = engine.table(refusing)
    if not losers and not engine.count(refused):
        return Filtered(typed_file, engine.count(typed), duplicates, refused)
    file, kept = engine.write(keeping)
    typed_file.unlink()
    return Filtered(file, kept, duplicates, refused)


def require_all_counted(staged: Staged) -> None:
    if staged.rows != staged.rejected + staged.duplicates + staged.kept:
        raise UnreadableError(
            f"Its {staged.rows:,} rows do not add up to {staged.rejected:,} rejected, {staged.duplicates:,} "
            f"duplicates and {staged.kept:,} staged. This is a fault in Tallybook: please report it."
        )


@contextmanager
def blaming_sql_rules(source: TableSpec) -> Iterator[None]:
    """Report an engine error as the failure of a user's SQL rule. Tallybook's own SQL fails on no value."""
    try:
        yield
    except RULE_ERRORS as error:
        if not (suspects := [name for name, rule in source.rules.items() if rule.sql and rule.rejects]):
            raise
        raise UnreadableError(
            f"A SQL rule ({some(suspects)}) cannot be worked out for some row ({type(error).__name__}). Mend it."
        ) from None


def unreadable(error: UnreadableError, as_of: datetime | None) -> Staged:
    return Staged(as_of=as_of, problem=Problem(status="failed", rule="unreadable", reason=str(error)))
