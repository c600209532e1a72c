"""A scenario for tiny files that are very wide, whose cost must follow their cells."""

from pathlib import Path

from benchmarks.bench import Bench, Comparison, Result
from benchmarks.data import Counts, date_of
from benchmarks.processes import Sample
from benchmarks.tools import check, site

ROWS = 3
LIMIT_SECONDS, LIMIT_MB = 3, 500
STRAY_CELL = "XFD3000"  # the sheet then spans 49 million cells; one of over 50 million is refused


def _many_columns(bench: Bench, width: int) -> Sample:
    names = [f"c{number}" for number in range(width - 1)]
    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure(key=["id"], columns=dict.fromkeys(["id", *names], "decimal(12,2)"))
        lines = [["id", *names], *([str(row), *(f"{row + n}.25" for n in range(len(names)))] for row in range(ROWS))]
        (file := Path(place.folder, "wide.csv")).write_text("".join(",".join(line) + "\n" for line in lines))
        sample, _ = place.run({date_of(0): file})
        is_right = f"{names[-1]} = id + {len(names) - 1}.25"
        found = place.counts(f"SELECT id, {is_right} AS is_current FROM history.customers_current")
        check("history", found, Counts(ROWS, ROWS, ROWS))
    return sample


def _stray_cell(bench: Bench) -> Sample:
    import xlsxwriter

    with site("Tallybook", "DuckDB", bench.cache) as place:
        place.configure(key=["id"], columns={"id": "integer", "name": "text"})
        with xlsxwriter.Workbook(file := Path(place.folder, "stray.xlsx")) as book:
            sheet = book.add_worksheet()
            for number, cells in enumerate([["id", "name"], *([row, f"name {row}"] for row in range(ROWS))]):
                sheet.write_row(number, 0, cells)
            sheet.write(STRAY_CELL, "x")
        sample, _ = place.run({date_of(0): file})
        check("history", place.counts(), Counts(ROWS, ROWS, ROWS))
    return sample


def wide(bench: Bench, _: object) -> Result:
    width = bench.scaled(1500, 50)
    columns, stray = _many_columns(bench, width), _stray_cell(bench)
    work, sheet = f"{width:,} decimal columns of {ROWS} rows", f"a sheet with a stray cell at {STRAY_CELL}"
    comparisons = [
        Comparison(work, columns["seconds"], "the limit", LIMIT_SECONDS, 1),
        Comparison(f"{work}, peak memory", columns["peak_mb"], "the limit", LIMIT_MB, 1, "MB"),
        Comparison(f"{sheet}, peak memory", stray["peak_mb"], "the limit", LIMIT_MB, 1, "MB"),
    ]
    return Result(comparisons, {f"{width:,} columns": [columns], "a stray cell": [stray]})
