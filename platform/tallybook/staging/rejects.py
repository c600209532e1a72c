"""Gives rejected rows their line, text and reason, in a second pass that a clean file never needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tallybook.adapters.formats.base import Batch, Table
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Breach, Cause, Staged
from tallybook.staging.cells import Cells
from tallybook.staging.conventions import ConventionSurvey
from tallybook.staging.expressions import case
from tallybook.staging.marks import MIXED_UNITS, STRIP_THE_UNIT, unit_in
from tallybook.staging.row_checks import QUOTED_CELL, Rule, is_shortened

CONFLICT, UNDECIDED = -1, -2  # in place of a rule's index, for a row that is rejected because of another row
KEY_CONFLICTS = {
    CONFLICT: "is the key of rows that differ; to keep one of them, set `winner`",
    UNDECIDED: "may also be the key of a rejected row that would win over this one",
}
MAX_QUOTED = 200
MAX_CAUSES = 5


@dataclass(frozen=True)
class RejectCounts:
    """What was rejected in a file, or in one slice of it."""

    rows: int
    causes: list[Cause]
    breaches: dict[str, Breach]
    unreadable_key_line: int | None


def write_rejects(
    engine: Engine, source: TableSpec, table: Table, cells: Cells, survey: ConventionSurvey, refused: str
) -> tuple[Path, str | None, RejectCounts]:
    """Read the refused rows again. Return the file of rejects, a snapshot's rejected keys as a FROM item, and counts.

    `refused` is a table of `_tb_row` and `_tb_broken`, the index of the rule that the row broke.
    """
    numbers = engine.execute(f"SELECT _tb_row FROM {refused} ORDER BY ALL").fetchnumpy()["_tb_row"]
    batches = survey.watching_numbers(table.batches_with(np.asarray(numbers), cells.wanted))
    rejects = _Rejects(engine, source, cells, refused, batches)
    file, rows = rejects.write()
    keys, line = rejects.keys() if kind_of(source).is_snapshot else (None, None)
    return file, keys, RejectCounts(rows, rejects.causes(), rejects.breaches(), line)


def record_rejects(staged: Staged, slices: Sequence[RejectCounts]) -> None:
    """Add up the rejects of a file's slices, which are in the file's order, and record the totals in its summary."""
    causes: dict[tuple[str | None, str], Cause] = {}
    for cause in sorted((cause for counts in slices for cause in counts.causes), key=lambda cause: cause.first_line):
        causes.setdefault((cause.column, cause.rule), cause.model_copy(update={"rows": 0})).rows += cause.rows
    breaches: dict[str, Breach] = {}
    for check, breach in (item for counts in slices for item in counts.breaches.items()):
        breaches.setdefault(check, breach.model_copy(update={"rows": 0})).rows += breach.rows
    staged.rejected = sum(counts.rows for counts in slices)
    ranked, rarer = sorted(causes.values(), key=lambda cause: -cause.rows), Counter[str]()
    for cause in ranked[MAX_CAUSES:]:
        rarer[cause.column or ""] += cause.rows
    staged.causes, staged.rarer_causes = ranked[:MAX_CAUSES], dict(rarer)
    staged.breaches = dict(sorted(breaches.items()))
    staged.unreadable_key_line = next(filter(None, (counts.unreadable_key_line for counts in slices)), None)


def keys_to_protect(source: TableSpec, keys: str, kept: str) -> str:
    """Return a query for the keys that only rejected rows, titles or footers have."""
    key = sql.names(source.key)
    return f"SELECT DISTINCT {key} FROM {keys} ANTI JOIN {kept} USING ({key})"


def passed_over_keys(engine: Engine, source: TableSpec, cells: Cells, table: Table) -> str | None:
    """Return a table of the keys that a snapshot's title and footer lines would have as rows, if there are any."""
    if not kind_of(source).is_snapshot or not table.passed_over:
        return None
    values = [f"{cells.reading.value(cells.of[name], source.columns[name])} AS {sql.name(name)}" for name in source.key]
    with cells.stream(engine, table.passed_over_batches(cells.wanted)) as stream:
        keys = engine.table(f"FROM (SELECT {', '.join(values)} FROM {stream}) WHERE {_has_full_key(source)}")
    return keys if engine.count(keys) else None


def _has_full_key(source: TableSpec) -> str:
    return " AND ".join(f"{sql.name(name)} IS NOT NULL" for name in source.key)


def _of_broken_rule(expressions: Mapping[int, str]) -> str:
    """Return SQL for the expression of the rule that a row broke. One that many rules share is planned only once."""
    sharing = defaultdict(list)
    for index, expression in expressions.items():
        sharing[expression].append(index)
    return case(*((sql.among("_tb_broken", indexes), expression) for expression, indexes in sharing.items()))


class _Rejects:
    """A table of the rejected rows, each with its line, its text and the rule that it broke."""

    def __init__(self, engine: Engine, source: TableSpec, cells: Cells, refused: str, batches: Iterable[Batch]) -> None:
        self._engine, self._source, self._cells = engine, source, cells
        indexes = [index for (index,) in engine.rows(f"SELECT DISTINCT _tb_broken FROM {refused}")]
        rules = {i: self._key_conflict(i) if i in KEY_CONFLICTS else cells.rules[i] for i in indexes}
        column = _of_broken_rule({index: sql.literal(rule.column) for index, rule in rules.items()})
        wording = _of_broken_rule({index: rule.wording for index, rule in rules.items()})
        cell = _of_broken_rule({index: rule.cell or "NULL" for index, rule in rules.items()})
        key_cells = "".join(f", {cells.of[name]}, {cells.from_end[name]}" for name in source.key)
        # Whether the key's own cells were read, and whether it could be computed from them, from either end.
        for side, cell_of in ("start", cells.of), ("end", cells.from_end):
            failures = [f"{cell_of[name]}_failed" for name in source.key if source.columns[name].sql]
            key_cells += f", {' OR '.join(failures) or 'FALSE'} AS _tb_failed_at_{side}"
            key_cells += f", {cells.lacks_key_cells(cell_of)} AS _tb_blank_at_{side}"
        checks = [(rule.check, rule.broken) for rule in cells.rules if rule.check]
        breaches = ", ".join(f"CASE WHEN {broken} THEN {sql.literal(check)} END" for check, broken in checks)
        with cells.stream(engine, batches) as stream:
            rows = f"{stream} JOIN {refused} USING (_tb_row)"
            rows = f"({cells.typed(rows)})" if checks else rows
            self._table = engine.table(f"""
                SELECT _tb_row, _tb_line, _tb_text, _tb_fault, _tb_remark, CAST({column} AS VARCHAR) AS _tb_column,
                       {wording} AS _tb_rule, {QUOTED_CELL} {key_cells},
                       CAST(list_distinct([{breaches}]) AS VARCHAR[]) AS _tb_breaches
                FROM (SELECT *, CAST({cell} AS VARCHAR) AS {QUOTED_CELL} FROM {rows})
            """)
        if any(sql.literal(STRIP_THE_UNIT) in rule.wording for rule in rules.values()):
            self._withdraw_advice_for_mixed_units()

    def _withdraw_advice_for_mixed_units(self) -> None:
        """Do not advise `strip` for a column whose rejects have several units. $5 and €5 would both be 5."""
        self._engine.execute(f"""
            UPDATE {self._table} SET _tb_rule = {sql.literal(MIXED_UNITS)}
            WHERE _tb_rule = {sql.literal(STRIP_THE_UNIT)} AND _tb_column IN (
                SELECT _tb_column FROM {self._table} WHERE regexp_matches({QUOTED_CELL}, '[0-9]')
                GROUP BY _tb_column HAVING count(DISTINCT {unit_in(QUOTED_CELL)}) > 1
            )
        """)

    def _key_conflict(self, index: int) -> Rule:
        key = self._source.key
        cell = f"concat_ws(', ', {', '.join(self._cells.of[name] for name in key)})"
        return Rule(key[0], cell, "TRUE", sql.literal(KEY_CONFLICTS[index]))

    def write(self) -> tuple[Path, int]:
        value = f"if(length({QUOTED_CELL}) > {MAX_QUOTED}, left({QUOTED_CELL}, {MAX_QUOTED}) || '…', {QUOTED_CELL})"
        subject = case(
            (f"{QUOTED_CELL} <> ''", f"'''' || {value} || ''''"), otherwise="coalesce(_tb_column, 'the row')"
        )
        return self._engine.write(f"""
            SELECT _tb_row AS "row", _tb_line AS line, _tb_column AS "column",
                   {subject} || ' ' || _tb_rule || coalesce(_tb_remark, '') AS reason,
                   rtrim(_tb_text, chr(13) || chr(10)) AS text
            FROM {self._table}
        """)

    def causes(self) -> list[Cause]:
        counted = self._engine.rows(f"""
            SELECT _tb_column, _tb_rule, count(*), min(_tb_line) FROM {self._table}
            GROUP BY ALL
        """)
        return [Cause(column=column, rule=rule, rows=rows, first_line=line) for column, rule, rows, line in counted]

    def breaches(self) -> dict[str, Breach]:
        """Count the rows that break each configured rule. Ragged rows are left out, as their cells may be shifted."""
        counted = self._engine.rows(f"""
            SELECT name, count(*), min(_tb_line)
            FROM (SELECT unnest(_tb_breaches) AS name, _tb_line FROM {self._table} WHERE _tb_fault IS NULL)
            GROUP BY ALL ORDER BY name
        """)
        return {check: Breach(rows=rows, first_line=line) for check, rows, line in counted}

    def keys(self) -> tuple[str, int | None]:
        """Return the rejected rows' keys as a FROM item, and the first line whose key is unreadable.

        A ragged row's key is looked for from either end, since the fault may lie before or after it.
        """
        source, cells = self._source, self._cells
        key, columns = sql.names(source.key), [(name, source.columns[name]) for name in source.key]

        def read(cell_of: dict[str, str], side: str) -> str:
            values = [
                f"CASE WHEN NOT {is_shortened(cell_of[n], column)} THEN {cells.reading.value(cell_of[n], column)} END "
                f"AS {sql.name(n)}"
                for n, column in columns
            ]
            # A word such as #N/A counts as filled: it stands where a key was lost.
            filled = [f"coalesce({cell_of[name]} <> '', FALSE)" for name in source.key]
            garbled = " OR ".join(f"({f} AND {sql.name(n)} IS NULL)" for f, n in zip(filled, source.key, strict=True))
            return f"""
                SELECT _tb_row, _tb_line, {key}, {garbled} OR _tb_failed_at_{side} AS _tb_garbled,
                       _tb_fault IS NOT NULL AND _tb_blank_at_{side} AS _tb_unseen
                FROM (SELECT *, {", ".join(values)} FROM {self._table})
                WHERE {"TRUE" if side == "start" else "_tb_fault IS NOT NULL AND NOT _tb_blank_at_end"}
            """

        found = self._engine.table(f"{read(cells.of, 'start')} UNION ALL {read(cells.from_end, 'end')}")
        whole = _has_full_key(source)
        [unreadable] = self._engine.row(f"""
            SELECT min(_tb_line) FROM (
                SELECT _tb_line FROM {found} GROUP BY _tb_row, _tb_line
                HAVING NOT bool_or({whole} AND NOT _tb_unseen) AND (bool_or(_tb_garbled) OR bool_and(_tb_unseen))
            )
        """)
        return f"(SELECT {key} FROM {found} WHERE {whole})", unreadable
