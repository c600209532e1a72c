"""Streams a file's cells into the engine, and builds the SQL that types and validates them."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.formats.base import Batch, Table, first_filled
from tallybook.adapters.formats.change_codes import CHANGE_WORDS, delete_words, has_codes
from tallybook.adapters.formats.events import Role
from tallybook.adapters.formats.expansion import metered
from tallybook.adapters.formats.header import CHANGE, INPUT, Match, cell_columns, file_columns
from tallybook.adapters.formats.percentages import as_shown, as_stored, reads_as_shown
from tallybook.config import rule_sql
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays, sql
from tallybook.core.engine import Engine
from tallybook.model.kinds import kind_of
from tallybook.staging.computed import with_computed
from tallybook.staging.event_cells import EventCells, has_role
from tallybook.staging.expressions import case
from tallybook.staging.geometry import define_functions
from tallybook.staging.numbers import Notation
from tallybook.staging.row_checks import Rule, column_rules, named_rules
from tallybook.staging.values import Reading
from tallybook.staging.wide_tables import typed_values

MAX_KEY_BYTES = 2_000  # what a Postgres index can hold, and so the limit on every warehouse
MISSHAPEN = 0  # the index of the rule that the reader itself reports


def row_time(source: TableSpec) -> str | None:
    """Return the column that tells one key's rows apart: `valid_from`, in a delta. A snapshot has one row a key."""
    return source.valid_from if kind_of(source).is_delta else None


def too_late(source: TableSpec) -> str | None:
    """Return SQL that is true in a row whose time is over a year after the delivery's as_of, if rows have times."""
    if not (source.valid_from and source.delivery and source.delivery.as_of):
        return None
    return f"{sql.name(source.valid_from)} > {sql.literal(source.delivery.as_of)} + INTERVAL 1 YEAR"


def name_cells(source: TableSpec) -> dict[str, str]:
    """Return the cell that the delivery's name gives each column with `from_name`."""
    stated = source.delivery.name_values if source.delivery else {}
    return {name: text.strip() if source.columns[name].trim else text for name, text in stated.items()}


def name_row(source: TableSpec) -> str:
    """Return a FROM item for one row with the typed values that the delivery's name gives."""
    reading = Reading(Notation(source.format.decimal, False), source.format.timezone, True, source.format.nulls)
    stated = name_cells(source)
    cells = ", ".join(f"{sql.literal(text)} AS _tb_cell{n}" for n, text in enumerate(stated.values()))
    values = (
        f"{reading.value(f'_tb_cell{n}', source.columns[name])} AS {sql.name(name)}" for n, name in enumerate(stated)
    )
    return f"(SELECT {', '.join(values)} FROM (SELECT {cells}))"


class Cells:
    """One file's cells and row rules. Internal columns start with `_tb_`, which no configured column may."""

    def __init__(self, source: TableSpec, table: Table, match: Match, *, with_events: bool = True) -> None:
        self._source, self._match, self._from_name = source, match, name_cells(source)
        notation = Notation(source.format.decimal, table.point_may_group)
        self.reading = Reading(notation, source.format.timezone, table.empty_is_null, source.format.nulls)
        self.of = {name: f"_tb_cell{n}" for n, name in enumerate([*source.columns, CHANGE])}
        self.from_end = {name: f"_tb_from_end{n}" for n, name in enumerate(source.key)}
        self._columns_read = source.columns | cell_columns(source)
        inputs = [name for name in self._columns_read if name.startswith(INPUT)]
        self._inputs = {name: f"_tb_input{n}" for n, name in enumerate(inputs)}
        self._inputs_from_end = {name: f"{cell}_from_end" for name, cell in self._inputs.items()}
        self.wanted, self._allowance = match.wanted, table.allowance
        self.events = EventCells(source, match) if table.has_events and with_events else None
        self._has_two_readings = table.has_two_readings
        self.rows_read = 0

    @cached_property
    def rules(self) -> list[Rule]:
        if not self.events:
            return list(self._rules())
        misshapen, *others = self._rules()
        # A truncate needs only its time, and a before-image nothing.
        return [misshapen] + [
            rule.unless(has_role(Role.BEFORE_IMAGE, *[] if self._is_about_time(rule) else [Role.TRUNCATE]))
            for rule in others
        ]

    def _is_about_time(self, rule: Rule) -> bool:
        return bool(rule.column) and rule.column == self._source.valid_from and not rule.check

    def _unless_unchanged(self, rule: Rule, names: Iterable[str]) -> Rule:
        return rule.unless(self.events.any_unchanged(names)) if self.events else rule

    @contextmanager
    def stream(self, engine: Engine, batches: Iterable[Batch], *, under_each_key: bool = False) -> Iterator[str]:
        """Open the file as a table for one query: `_tb_row`, `_tb_line`, `_tb_text`, `_tb_fault` and the cells.

        With `under_each_key`, a ragged row whose key may have been shifted comes a second time, aligned to its end.
        """
        define_functions(engine, self._source.columns.values())
        numbers = [("_tb_row", pa.int64()), ("_tb_line", pa.int64())]
        texts = ["_tb_text", "_tb_fault", "_tb_remark", *self.of.values(), *self.from_end.values()]
        texts += [*self._inputs.values(), *self._inputs_from_end.values()]
        schema = pa.schema(
            numbers + [(name, pa.string()) for name in texts] + (self.events.fields if self.events else [])
        )
        identity = {*self._source.key, row_time(self._source)}
        places = [position for name, position in self._match.positions.items() if name in identity]
        key_leads = all(position < len(places) for position in places)
        key_leads &= not any(self._source.columns[name].sql for name in identity if name)
        with engine.stream(schema, self._batches(schema, batches, twice=under_each_key and not key_leads)) as rows:
            yield self._computed(self._computed(rows, self.of, self._inputs), self.from_end, self._inputs_from_end)

    def _computed(self, rows: str, cells: dict[str, str], inputs: dict[str, str]) -> str:
        columns = {cells[name]: column for name, column in self._source.columns.items() if column.sql and name in cells}
        named = {name.removeprefix(INPUT): cell for name, cell in inputs.items()}
        return with_computed(rows, columns, named, self.reading) if columns else rows

    def lacks_key_cells(self, cell_of: dict[str, str]) -> str:
        """Return SQL that is true if a row's own line gave none of its key. `cell_of` is `of` or `from_end`."""
        cells = cell_of | (self._inputs if cell_of is self.of else self._inputs_from_end)
        key, in_line = self._source.key, file_columns(self._source)
        names = [*key, *(INPUT + read for name in key for read in self._source.columns[name].inputs)]
        return " AND ".join(f"{cells[name]} IS NULL" for name in names if name in in_line) or "FALSE"

    def is_filtered(self) -> str:
        """Return SQL over `typed` that is true in a row which could be typed, and for which `where` is not true.

        Such a row is not wanted, so it need not have a key or meet the config's limits and rules. Nor is a snapshot's
        row that is marked as a delete, whatever its other cells are: the table that the snapshot describes lacks it.
        """
        is_gone = "_tb_fault IS NULL" if kind_of(self._source).is_snapshot else "FALSE"
        if not self._source.where:
            return f"_tb_deletes AND {is_gone}"
        untyped = " OR ".join(f"({rule.broken})" for rule in self.rules if not (rule.check or rule.asks_for_key))
        if self.events:
            untyped += f" OR {self.events.keeps_verdict} OR {has_role(Role.BEFORE_IMAGE, Role.TRUNCATE)}"
        return case(("_tb_deletes", is_gone), (untyped, "FALSE"), otherwise="_tb_where[1] IS NOT TRUE")

    def typed(self, cells: str) -> str:
        """Return a query that adds to `cells` each column's value, and whether the row is a delta's delete."""
        rows, values = typed_values(cells, {self.of[n]: c for n, c in self._source.columns.items()}, self.reading)
        named = ", ".join(f"{values[self.of[name]]} AS {sql.name(name)}" for name in self._source.columns)
        deletes = f"coalesce({sql.among(f'upper({self.of[CHANGE]})', delete_words(self._source))}, FALSE)"
        if self.events:
            deletes = f"({deletes} OR {has_role(Role.ENDS_KEY)})"
        typed = f"SELECT *, {named}, {deletes} AS _tb_deletes FROM {rows}"
        where = self._source.where
        return f"SELECT *, {rule_sql.attempted(where)} AS _tb_where FROM ({typed})" if where else typed

    def _rules(self) -> Iterator[Rule]:
        source = self._source
        retired = source.retired_on(source.file_as_of)
        columns = source.columns | {n: source.columns[n].model_copy(update={"required": False}) for n in retired}
        yield Rule(None, None, "_tb_fault IS NOT NULL", "_tb_fault")
        if source.change_column and kind_of(source).is_delta:
            yield self._change_rule()
        yield from (rule.unless("_tb_deletes") for rule in (self.events.rules() if self.events else ()))
        if texts := [name for name in source.key if source.columns[name].kind == "text"]:
            size = " + ".join(f"strlen({sql.name(name)})" for name in texts)
            too_long = sql.literal(f"makes a key of over {MAX_KEY_BYTES:,} bytes")
            yield Rule(texts[0], self.of[texts[0]], f"{size} > {MAX_KEY_BYTES}", too_long)
        # The ranking column is judged before the other values, so that a row's first fault tells if its rank is known.
        for name in (*source.key, *sorted(source.values, key=lambda name: name != source.ranked_by)):
            for rule in column_rules(name, columns[name], self.of[name], self.reading, source.key_columns):
                binds_deletes = name in source.key or (name == source.valid_from and not rule.check)
                rule = self._unless_unchanged(rule, [name])
                yield rule.unless("_tb_deletes") if source.change_column and not binds_deletes else rule
        if source.valid_from and (is_too_late := too_late(source)):
            wording = sql.literal("is more than a year after the delivery's as_of")
            yield Rule(source.valid_from, self.of[source.valid_from], is_too_late, wording)
        if source.where:
            wording = sql.literal("makes the expression in `where` fail")
            yield Rule(None, None, "_tb_where IS NULL AND NOT _tb_deletes", wording).unless(
                self.events.keeps_verdict if self.events else "FALSE"
            )
        for name, stated in sorted(source.rules.items()):  # their order in the config has no meaning
            skips_deletes = source.change_column and not set(stated.reads(source.columns)) <= set(source.key)
            for rule in (
                named_rules(name, stated.sparing(retired), columns, self.of, self.reading) if stated.rejects else ()
            ):
                rule = self._unless_unchanged(rule, stated.reads(source.columns))
                yield rule.unless("_tb_deletes") if skips_deletes else rule

    def _change_rule(self) -> Rule:
        header, cell = self._source.change_headers[0], self.of[CHANGE]
        known = sql.among(f"upper(coalesce({cell}, ''))", CHANGE_WORDS)
        is_checked = has_codes(self._source) and CHANGE in self._match.positions
        reason = "is not I, U or D: for other codes, list those that delete as `change_column.delete`"
        return Rule(header, cell, f"NOT {known}" if is_checked else "FALSE", sql.literal(reason))

    def _batches(self, schema: pa.Schema, batches: Iterable[Batch], *, twice: bool) -> Iterator[pa.RecordBatch]:
        self.rows_read = 0
        for batch in metered(batches, self._allowance):
            self.rows_read += len(batch.rows)
            yield pa.RecordBatch.from_arrays(self._columns(batch), schema=schema)
            if twice and batch.cells_from_end:
                from_end = replace(batch, cells=batch.cells_from_end)
                yield pa.RecordBatch.from_arrays(self._columns(from_end), schema=schema)

    def _columns(self, batch: Batch) -> list[pa.Array]:
        nothing = pa.nulls(len(batch.rows), pa.string())

        def cell(name: str, cells: dict[int, pa.Array]) -> pa.Array:
            if text := self._from_name.get(name):
                return arrays.repeated(text, len(batch.rows))
            if (found := first_filled(cells, self._match.places(name))) is None:
                return nothing
            if self._has_two_readings:
                found = as_shown(found) if reads_as_shown(name, self._columns_read[name]) else as_stored(found)
            return pc.utf8_trim_whitespace(found) if name == CHANGE or self._columns_read[name].trim else found

        return [
            arrays.integers(batch.rows),
            arrays.integers(batch.lines),
            batch.texts,
            arrays.repeated(batch.fault, len(batch.rows)) if batch.fault else nothing,
            nothing if batch.remarks is None else batch.remarks,
            *(cell(name, batch.cells) for name in self.of),
            *(cell(name, batch.cells_from_end) for name in self.from_end),
            *(cell(name, batch.cells) for name in self._inputs),
            *(cell(name, batch.cells_from_end) for name in self._inputs),
            *(self.events.columns(batch) if self.events else ()),
        ]
