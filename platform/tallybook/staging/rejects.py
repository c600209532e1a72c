"""Gives rejected rows their line, text and faults, in a second pass that a clean file never needs."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tallybook.adapters.formats.base import Batch, Table
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.faults import reason
from tallybook.model.kinds import kind_of
from tallybook.model.manifest import Breach, Cause, Staged
from tallybook.staging.cells import MISSHAPEN, Cells
from tallybook.staging.conventions import ConventionSurvey
from tallybook.staging.expressions import case, let
from tallybook.staging.marks import MIXED_UNITS, STRIP_THE_UNIT, unit_in
from tallybook.staging.row_checks import QUOTED_CELL, Rule, is_shortened

CONFLICT, UNDECIDED = -1, -2  # in place of a rule's index, for a row that is rejected because of another row
KEY_CONFLICTS = {
    CONFLICT: "is the key of rows that differ; to keep one of them, set `winner`",
    UNDECIDED: "may also be the key of a rejected row that would win over this one",
}
MAX_QUOTED = 200
MAX_CAUSES = 50  # that a manifest names
FIRST_PLACE = 3  # a rule's index plus this is its place in a SQL list that starts with UNDECIDED and CONFLICT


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

    `refused` is a table of `_tb_row` and `_tb_broken`, the index of the first rule that the row broke.
    """
    numbers = engine.execute(f"SELECT _tb_row FROM {refused} ORDER BY ALL").fetchnumpy()["_tb_row"]
    batches = survey.watching_numbers(table.batches_with(np.asarray(numbers), cells.wanted))
    rejects = _Rejects(engine, source, cells, refused, batches)
    file, rows = rejects.write()
    keys, line = rejects.keys() if kind_of(source).is_snapshot else (None, None)
    return file, keys, RejectCounts(rows, _causes(engine, file), rejects.breaches(), line)


def record_rejects(staged: Staged, slices: Sequence[RejectCounts]) -> None:
    """Add up the rejects of a file's slices, which are in the file's order, and record the totals in its summary."""
    causes: dict[tuple[str | None, str], Cause] = {}
    for cause in sorted((cause for counts in slices for cause in counts.causes), key=_place_in_file):
        total = causes.setdefault((cause.column, cause.rule), cause.model_copy(update={"rows": 0, "further": 0}))
        total.rows += cause.rows
        total.further += cause.further
    breaches: dict[str, Breach] = {}
    for check, breach in (item for counts in slices for item in counts.breaches.items()):
        breaches.setdefault(check, breach.model_copy(update={"rows": 0})).rows += breach.rows
    staged.rejected = sum(counts.rows for counts in slices)
    staged.further_faults = sum(cause.further for cause in causes.values())
    ranked, rarer = sorted(causes.values(), key=lambda cause: -cause.faults), Counter[str]()
    for cause in ranked[MAX_CAUSES:]:
        rarer[cause.column or ""] += cause.rows
    staged.causes, staged.rarer_causes = ranked[:MAX_CAUSES], dict(+rarer)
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


def _place_in_file(cause: Cause) -> tuple[int, bool, str, str]:
    return cause.first_line, not cause.rows, cause.column or "", cause.rule


def _causes(engine: Engine, rejects: Path) -> list[Cause]:
    counted = engine.execute(f"""
        SELECT fault."column", fault.rule, count(*) FILTER (place = 1), count(*) FILTER (place > 1), min(line)
        FROM (SELECT line, unnest(faults) AS fault, generate_subscripts(faults, 1) AS place FROM {sql.parquet(rejects)})
        GROUP BY ALL
    """).fetchall()
    return [
        Cause(column=column, rule=rule, rows=rows, further=further, first_line=line)
        for column, rule, rows, further, line in counted
    ]


def _broken_rules(rules: Sequence[Rule]) -> str:
    """Return SQL for the indexes of the rules that a refused row breaks, with only the first of each column's.

    A row that the reader has refused has no further faults, as its cells may be shifted.
    """
    by_column = defaultdict(list)
    for index, rule in enumerate(rules):
        by_column[rule.column or index].append((rule.broken, str(index)))
    firsts = ", ".join(case(*branches) for branches in by_column.values())
    every = f"list_sort(list_distinct([_tb_broken, {firsts}]))"
    return case((f"_tb_broken = {MISSHAPEN}", "[_tb_broken]"), otherwise=every)


def _of_broken_rule(expressions: Mapping[int, str]) -> str:
    """Return SQL for the expression of the rule in `_tb_each`. One that many rules share is planned only once."""
    numbers = {expression: number for number, expression in enumerate(dict.fromkeys(expressions.values()))}
    by_rule = (numbers.get(expressions.get(index, "")) for index in range(UNDECIDED, max(expressions) + 1))
    chosen = case(*((f"_tb_number = {number}", expression) for expression, number in numbers.items()))
    return let("_tb_number", f"[{sql.literals(by_rule)}][_tb_each.rule + {FIRST_PLACE}]", chosen)


class _Rejects:
    """A table of the rejected rows, each with its line, its text, and the rules that it broke with their cells."""

    def __init__(self, engine: Engine, source: TableSpec, cells: Cells, refused: str, batches: Iterable[Batch]) -> None:
        self._engine, self._source, self._cells = engine, source, cells
        self._rules = {i: self._key_conflict(i) for i in (UNDECIDED, CONFLICT)} | dict(enumerate(cells.rules))
        columns = ", ".join(sql.literal(rule.column) for rule in self._rules.values())
        quoted = ", ".join(rule.cell or "NULL" for rule in self._rules.values())
        places = f"list_transform(_tb_rules, lambda _tb_index: _tb_index + {FIRST_PLACE})"
        found = f"list_zip(_tb_rules, list_select([{columns}], {places}), list_select([{quoted}], {places}))"
        computed = "".join(f", {cells.of[name]}_failed" for name, column in source.columns.items() if column.sql)
        key_cells = "".join(f", {cells.of[name]}, {cells.from_end[name]}" for name in source.key)
        # Whether the key's own cells were read, and whether it could be computed from them, from either end.
        for side, cell_of in ("start", cells.of), ("end", cells.from_end):
            failures = [f"{cell_of[name]}_failed" for name in source.key if source.columns[name].sql]
            key_cells += f", {' OR '.join(failures) or 'FALSE'} AS _tb_failed_at_{side}"
            key_cells += f", {cells.lacks_key_cells(cell_of)} AS _tb_blank_at_{side}"
        checks = [(rule.check, rule.broken) for rule in cells.rules if rule.check]
        breaches = ", ".join(f"CASE WHEN {broken} THEN {sql.literal(check)} END" for check, broken in checks)
        with cells.stream(engine, batches) as stream:
            rows = cells.typed(f"{stream} JOIN {refused} USING (_tb_row)")
            self._table = engine.table(f"""
                SELECT _tb_row, _tb_line, _tb_text, _tb_fault, _tb_remark {key_cells} {computed},
                       CAST({found} AS STRUCT(rule INTEGER, "column" VARCHAR, cell VARCHAR)[]) AS _tb_found,
                       CAST(list_distinct([{breaches}]) AS VARCHAR[]) AS _tb_breaches
                FROM (SELECT *, {_broken_rules(cells.rules)} AS _tb_rules FROM ({rows}))
            """)

    def _key_conflict(self, index: int) -> Rule:
        key = self._source.key
        cell = f"concat_ws(', ', {', '.join(self._cells.of[name] for name in key)})" if key else None
        return Rule(next(iter(key), None), cell, "TRUE", sql.literal(KEY_CONFLICTS[index]))

    def _wordings(self) -> dict[int, str]:
        """Return SQL for the wording of each rule that some row broke.

        It does not advise `strip` for a column whose rejects have several units. $5 and €5 would both be 5.
        """
        broken = self._engine.rows(f"""
            SELECT rule, count(DISTINCT {case(("regexp_matches(cell, '[0-9]')", unit_in("cell")))}) > 1
            FROM (SELECT unnest(_tb_found, recursive := true) FROM {self._table}) GROUP BY ALL
        """)
        strip, mixed = sql.literal(STRIP_THE_UNIT), sql.literal(MIXED_UNITS)
        return {i: self._rules[i].wording.replace(strip, mixed if is_mixed else strip) for i, is_mixed in broken}

    def write(self) -> tuple[Path, int]:
        """Write a row for each reject. `column` and `reason` are those of the first of its `faults`."""
        wording = let(QUOTED_CELL, "_tb_each.cell", _of_broken_rule(self._wordings()))
        value = f"if(length(_tb_each.cell) > {MAX_QUOTED}, left(_tb_each.cell, {MAX_QUOTED}) || '…', _tb_each.cell)"
        fault = f"""{{'column': _tb_each."column", 'value': {value}, 'rule': {wording}, 'remark': _tb_remark}}"""
        return self._engine.write(f"""
            SELECT _tb_row AS "row", _tb_line AS line, faults[1]."column" AS "column", {reason("faults[1]")} AS reason,
                   rtrim(_tb_text, chr(13) || chr(10)) AS text, faults
            FROM (SELECT *, list_transform(_tb_found, lambda _tb_each: {fault}) AS faults FROM {self._table})
        """)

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
