import os
import re
import subprocess

import click
import pytest

from tallybook.ui.cli.table_layout import lay_out

COUNTS = ["rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged"]
HEADER = ["source", "name", "status", *COUNTS, "reason"]
ROWS = [
    ["customers", "customers_2024-01-01.csv", "loaded", "1,000,000", "0", "0", "1,000,000", "0", "0", "0", ""],
    ["customers", "customers_2024-01-02.csv", "held", "12", "0", "0", "", "", "", "", "It would delete many. " * 6],
]


def laid_out(width, header=HEADER, rows=ROWS):
    return [click.unstyle(line) for line in lay_out(header, rows, COUNTS, width)]


@pytest.mark.parametrize("width", [80, 120, 300])
def test_a_table_fits_with_names_and_numbers_whole(width):
    lines = laid_out(width)
    assert max(map(len, lines)) <= width
    assert ROWS[0][1:-1] in [line.split()[-9:] for line in lines]
    assert " ".join(lines).split().count("many.") == 6


def test_long_text_is_folded_and_too_many_columns_become_records():
    assert laid_out(25, ["id", "v"], [["1", "界" * 15]])[2:] == ["1  " + "界" * 11, "   " + "界" * 4]
    assert laid_out(8, ["first", "second"], [["a", "b"]]) == ["── row 1 ──", "first   a", "second  b"]


def test_piped_output_has_no_padding_colour_or_control_character(embedded):
    embedded.day(1, "id,v\n1,\x1b[31mred\n2,\n")
    embedded.day(2, "id\n1\n")
    outputs = [embedded.run(code=1), *(embedded.cli(command, "t").output for command in ("status", "show"))]
    assert not re.search(r" $|\x1b", "".join(outputs), re.MULTILINE)
    assert r"\x1b[31mred" in outputs[2]


def test_a_closed_pipe_is_no_error_message(embedded):
    with embedded.spawn("sql", "FROM range(1000000)", "--format", "csv", stderr=subprocess.PIPE) as process:
        assert process.stdout.readline() == "range\n"
        process.stdout.close()
        assert process.stderr.read() == ""


def test_commands_import_neither_dagster_nor_pandas(embedded):
    embedded.day(1, "id,v\n1,a\n1,a\nx,b,c\n")
    for command in "run", "status", "history t --key 1":
        process = embedded.spawn(*command.split(), env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
        imported = set(re.findall(r"\| +(\w+)", process.communicate()[0]))
        assert process.returncode == 0
        assert imported & {"duckdb", "dagster", "pandas"} == {"duckdb"}, command
