"""The rows that a delivery is held for, when its hold has compared cells with the live ones."""

import unicodedata
from dataclasses import dataclass

from tallybook.core import sql
from tallybook.history import holds
from tallybook.history.forecast import Forecast
from tallybook.history.holds.anomaly import RULES
from tallybook.history.holds.candidate import Candidate
from tallybook.model.timeline import Delivery
from tallybook.service.read.cell_diff import PAGE_ROWS, page_within, shortened
from tallybook.service.results.result import as_text
from tallybook.service.whatif.dry_run import DryRun


@dataclass(frozen=True)
class ConcernedRow:
    key: list[str]
    was: str | None
    now: str | None


@dataclass(frozen=True)
class ConcernedRows:
    key: tuple[str, ...]
    column: str
    total: int
    page: int
    pages: int
    rows: list[ConcernedRow]


def has_concerned_rows(delivery: Delivery) -> bool:
    return bool((problem := delivery.manifest.problem) and problem.rule in RULES)


def concerned_rows(run: DryRun, delivery: Delivery, page: int) -> ConcernedRows | None:
    """Try the delivery's hold again, since no cell is on record. Return None if today's config would not hold it."""
    run.catch_up()
    source, engine, problem = run.log.source, run.stores.engine, delivery.manifest.problem
    candidate = Candidate(source, engine, run.log.timeline, run.stager, delivery)
    forecast = Forecast(run.committer.replayer, run.committer.committed, [delivery])
    comparison = forecast.comparison(delivery, candidate.loaded)
    found = filter(None, (find(candidate, comparison) for find in holds.ANOMALIES))
    if not (problem and (anomaly := next((a for a in found if a.rule == problem.rule), None))):
        return None
    rows = engine.table(anomaly.rows)
    page, pages = page_within(page, total := engine.count(rows))
    key = ", ".join(as_text(sql.name(name), column.sql_type) for name, column in source.key_columns.items())
    listed = engine.rows(f"""
        SELECT [{key}], {shortened("_tb_was")}, {shortened("_tb_now")} FROM {rows}
        ORDER BY {sql.names(source.key)} LIMIT {PAGE_ROWS} OFFSET {(page - 1) * PAGE_ROWS}
    """)
    shown = [ConcernedRow(key, was and _revealed(was), now and _revealed(now)) for key, was, now in listed]
    return ConcernedRows(source.key, anomaly.column, total, page, pages, shown)


def _revealed(text: str) -> str:
    """Spell out the characters that a screen hides, or else two different texts could look the same."""
    return "".join(
        character
        if character.isprintable() and unicodedata.category(character) != "Mn"
        else f"<U+{ord(character):04X}>"
        for character in text
    )
