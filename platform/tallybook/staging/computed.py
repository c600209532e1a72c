"""SQL that computes the cells of the columns that have `sql`."""

from collections.abc import Mapping

from tallybook.config import rule_sql
from tallybook.config.column import Column
from tallybook.core import sql
from tallybook.staging.expressions import replace
from tallybook.staging.values import Reading

FRACTIONAL_TYPES = ("DECIMAL", "DOUBLE", "FLOAT")
WHITE_SPACE_AT_ENDS = r"^[\s\pZ]+|[\s\pZ]+$"


def with_computed(rows: str, columns: Mapping[str, Column], inputs: Mapping[str, str], reading: Reading) -> str:
    """Return a FROM item that fills in computed cells, and adds `CELL_failed`, which is true after an error.

    `columns` are keyed by the cell to fill. `inputs` has the cell for each name that their expressions use.
    """
    texts = {name: f"nullif({cell}, '')" if reading.empty_is_null else cell for name, cell in inputs.items()}
    named = "".join(f", {text} AS {sql.name(name)}" for name, text in texts.items())
    attempts = ", ".join(f"{_attempt(column, reading)} AS {cell}_tried" for cell, column in columns.items())
    without_names = f"EXCLUDE ({sql.names(inputs)})" if inputs else ""
    return f"""(
        SELECT * REPLACE ({", ".join(f"{cell}_tried[1] AS {cell}" for cell in columns)}),
               {", ".join(f"{cell}_tried IS NULL AS {cell}_failed" for cell in columns)}
        FROM (SELECT * {without_names}, {attempts} FROM (SELECT * {named} FROM {rows}))
    )"""


def _attempt(column: Column, reading: Reading) -> str:
    """Return SQL for the result as a cell of this file would spell it, in a list that is NULL after an error."""
    assert column.sql
    kind, text = rule_sql.type_over_cells(column.sql), "CAST({} AS VARCHAR)"
    if column.kind == "json" and kind != "VARCHAR":
        text = "CAST(to_json({}) AS VARCHAR)"
    elif column.traits.is_number and kind.startswith(FRACTIONAL_TYPES):
        # A fourth decimal keeps 1.234 from being taken for a number with grouped thousands.
        padded = replace(text, r"(\.\d\d\d)$", r"\10")
        text = f"replace({padded}, '.', {sql.literal(reading.notation.mark)})"
    elif column.trim and kind == "VARCHAR":
        text = replace(text, WHITE_SPACE_AT_ENDS, "")
    return rule_sql.attempted(column.sql, text)
