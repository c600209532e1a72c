"""The steps of staging. One machine takes them for a whole file, and a cluster's tasks each for a share of it."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tallybook.config.headers import unit_of
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError, some
from tallybook.formats.base import Batch, Table
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Problem, Staged
from tallybook.staging import patches
from tallybook.staging.cells import Cells
from tallybook.staging.duplicates import losing_rows
from tallybook.staging.expressions import case
from tallybook.staging.row_checks import UNWORKABLE, Rule


@dataclass(frozen=True)
class Sifted:
    file: Path  # the rows that are kept
    kept: int
    duplicates: int
    refused: str  # a table of the rejected rows' numbers, with the rule that each broke


def match_header(source: TableSpec, table: Table) -> tuple[Staged, dict[str, int]]:
    """What the header tells, which may be a problem; and the position of each column."""
    match = table.match(source)
    staged = Staged(unknown_columns=match.unknown, absent_columns=match.absent)
    if reason := match.problem():
        staged.problem = Problem(status="held", rule="columns", reason=table.header_place + reason)
    headers = {name: table.header[position] for name, position in match.positions.items() if name in source.columns}
    staged.units = {name: signs for name, header in headers.items() if (signs := unit_of(header))}
    return staged, match.positions


def note_ending(staged: Staged, table: Table) -> None:
    """Copy into the summary what a reader knows only once it has read the whole file."""
    staged.cut_short, staged.skipped_lines = table.cut_short, table.skipped_lines
    staged.ends_in_line_break = table.ends_in_line_break


def type_rows(
    engine: Engine,
    source: TableSpec,
    cells: Cells,
    sqn: int,
    batches: Iterable[Batch] | None = None,
    *,
    with_digest: bool = False,
) -> Path:
    """Every row, typed. `_tb_broken` is the index of the first rule that it breaks by itself.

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


def sift(engine: Engine, source: TableSpec, rules: list[Rule], typed_file: Path) -> Sifted:
    """The file must hold all the rows of each key that it has, and is used up."""
    typed, duplicates = sql.parquet(typed_file), 0
    refusing = f"SELECT DISTINCT _tb_row, _tb_broken FROM {typed} WHERE _tb_broken IS NOT NULL"
    keeping = f"SELECT * FROM {typed} WHERE _tb_broken IS NULL"
    if losers := losing_rows(engine, source, typed, rules):
        duplicates = engine.count(f"{losers} WHERE _tb_broken IS NULL")
        refusing += f" UNION ALL SELECT _tb_row, _tb_broken FROM {losers} WHERE _tb_broken IS NOT NULL"
        keeping += f" AND _tb_row NOT IN (SELECT _tb_row FROM {losers})"
    refused = engine.table(refusing)
    if not losers and not engine.count(refused):
        return Sifted(typed_file, engine.count(typed), duplicates, refused)
    file, kept = engine.write(keeping)
    typed_file.unlink()
    return Sifted(file, kept, duplicates, refused)


def require_all_counted(staged: Staged) -> None:
    if staged.rows != staged.rejected + staged.duplicates + staged.kept:
        raise UnreadableError(
            f"Its {staged.rows:,} rows do not add up to {staged.rejected:,} rejected, {staged.duplicates:,} "
            f"duplicates and {staged.kept:,} staged. This is a fault in Tallybook: please report it."
        )


@contextmanager
def blaming_sql_rules(source: TableSpec) -> Iterator[None]:
    """Tallybook's own SQL fails on no value, but a user's may."""
    try:
        yield
    except UNWORKABLE as error:
        if not (suspects := [name for name, rule in source.rules.items() if rule.sql and rule.rejects]):
            raise
        raise UnreadableError(
            f"A SQL rule ({some(suspects)}) cannot be worked out for some row ({type(error).__name__}). Mend it."
        ) from None


def unreadable(error: UnreadableError) -> Staged:
    return Staged(problem=Problem(status="failed", rule="unreadable", reason=str(error)))
