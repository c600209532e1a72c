"""Writes a result in full, in a format for programs or spreadsheets."""

import csv
import io
import json
import math
import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import date, datetime
from decimal import Decimal
from pathlib import Path
from typing import Any, TextIO

from tallybook.core import sql
from tallybook.errors import UsageError, plural
from tallybook.service.results.result import Result, as_text, is_number

STARTS_A_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
SHEET_ROWS, CELL_CHARACTERS, CELL_DIGITS = 1_048_576, 32_767, 15  # what Excel can hold
Notes = list[str]  # what the user should know about a written file


def write_json(result: Result, out: TextIO) -> None:
    """Write a JSON array. The engine formats each row, so that no value passes through a float."""
    members = [
        f"{sql.literal(json.dumps(name) + ': ')} || coalesce({_as_json(sql.name(name), kind)}, 'null')"
        for name, kind in result.types.items()
    ]
    separator = "["
    for (row,) in result.rows([f"concat_ws(', ', {', '.join(members)})"]):
        out.write(f"{separator}\n{{{row}}}")
        separator = ","
    out.write("[]\n" if separator == "[" else "\n]\n")


def _as_json(value: str, kind: str) -> str:
    if kind.startswith("GEOMETRY"):
        return f"CAST(to_json({as_text(value, kind)}) AS VARCHAR)"
    if kind == "JSON":
        return f"CAST({value} AS VARCHAR)"
    if kind in ("FLOAT", "DOUBLE"):
        return f"CAST(if(isfinite({value}), to_json({value}), to_json(CAST({value} AS VARCHAR))) AS VARCHAR)"
    is_text = kind.startswith(("DECIMAL", "TIMESTAMP")) and not kind.endswith("]")
    return f"CAST(to_json({as_text(value, kind) if is_text else value}) AS VARCHAR)"


def write_csv(result: Result, out: TextIO) -> None:
    def escape_formula(text: str | None) -> str | None:
        return f"'{text}" if text and STARTS_A_FORMULA.match(text) else text

    numeric = [is_number(kind) for kind in result.types.values()]
    writer = csv.writer(out)
    writer.writerow(map(escape_formula, result.types))
    for row in result.rows(as_text(sql.name(name), kind) for name, kind in result.types.items()):
        writer.writerow(cell if number else escape_formula(cell) for cell, number in zip(row, numeric, strict=True))


def write_parquet(result: Result, path: Path) -> Notes:
    """Write Parquet. Shapes are plain WKB, since the engine's GeoParquet would call every coordinate system WGS 84."""
    options = "FORMAT parquet, GEOPARQUET_VERSION 'NONE'"
    result.engine.execute(f"COPY ({result.query}) TO {sql.literal(str(path))} ({options})")
    return []


def write_xlsx(result: Result, path: Path) -> Notes:
    """Write a workbook, in which text never becomes a formula or a link.

    A number is a number, unless Excel would change a digit of a key or an integer. That value is text, with a note.
    """
    exact = {name for name, kind in result.types.items() if is_number(kind) and (name in result.key or _is_whole(kind))}
    too_long: Counter[str] = Counter()
    if result.count() >= SHEET_ROWS:
        raise UsageError(f"{result.count():,} rows are more than a sheet holds. Use --format parquet or csv.")
    with _workbook(path, result.engine.scratch) as workbook:
        sheet, bold = workbook.add_worksheet(), workbook.add_format({"bold": True})
        styles = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(result.types) - 1, 20)
        for column, name in enumerate(result.types):
            sheet.write_string(0, column, name, bold)
        kinds = list(result.types.items())
        for row, texts in enumerate(result.rows(as_text(sql.name(name), kind) for name, kind in kinds), 1):
            for column, text in enumerate(texts):
                name, kind = kinds[column]
                value = None if text is None else _cell(text, kind)
                if name in exact and isinstance(value, float) and _significant_digits(text) > CELL_DIGITS:
                    value = text
                    too_long[name] += 1
                if isinstance(value, str) and len(value) > CELL_CHARACTERS:
                    raise UsageError(f"A value of {name} is too long for a cell. Use --format parquet or csv.")
                if isinstance(value, str) and value.startswith("<r>") and value.endswith("</r>"):
                    # In one piece, xlsxwriter would take this for its own markup.
                    sheet.write_rich_string(row, column, value[0], value[1], value[2:])
                elif isinstance(value, str):
                    sheet.write_string(row, column, value)
                elif value is not None:
                    sheet.write(row, column, value, styles.get(type(value)))
    return [
        f"{name}: {plural(count, 'value')} written as text, since Excel keeps only {CELL_DIGITS} digits of a number."
        for name, count in too_long.items()
    ]


def _is_whole(kind: str) -> bool:
    return kind.endswith(("INT", "INTEGER", ",0)"))


def _significant_digits(number: str) -> int:
    return len("".join(map(str, Decimal(number).as_tuple().digits)).strip("0"))


@contextmanager
def _workbook(path: Path, scratch: Path) -> Iterator[Any]:
    """Yield an xlsxwriter workbook, and save it afterwards. A full disk raises OSError, as in other formats."""
    from xlsxwriter import Workbook
    from xlsxwriter.exceptions import FileCreateError

    packed = _Buffer()
    workbook = Workbook(packed, {"constant_memory": True, "tmpdir": str(scratch), "use_zip64": True})
    yield workbook
    try:
        workbook.close()
    except FileCreateError as error:
        raise error.args[0] from None
    path.write_bytes(packed.getbuffer())


class _Buffer(io.BytesIO):
    def close(self) -> None:
        """Stay open: after a fault, xlsxwriter leaves a zip file that writes here when it is garbage collected."""


def _cell(text: str, kind: str) -> Any:
    if kind == "BOOLEAN":
        return text == "true"
    if is_number(kind) and math.isfinite(float(text)):
        return float(text)
    if kind == "DATE" and re.fullmatch(r"\d{4}-\d\d-\d\d", text) and text >= "1900-03":
        return date.fromisoformat(text)
    if kind.startswith("TIMESTAMP") and re.fullmatch(r"\d{4}-.{14}Z?", text) and text >= "1900-03":
        return datetime.fromisoformat(text.removesuffix("Z"))
    return text


TEXT_WRITERS: dict[str, Callable[[Result, TextIO], None]] = {"json": write_json, "csv": write_csv}
FILE_WRITERS: dict[str, Callable[[Result, Path], Notes]] = {"parquet": write_parquet, "xlsx": write_xlsx}
