"""Text and values as databases, mainframes and spreadsheets export them."""

import bz2
import csv
import io
import lzma
import random

import pytest

from support.staging import Rejected, read_cells, stage
from tallybook.adapters.formats import text
from tallybook.adapters.formats.csv.dialect import Dialect
from tallybook.adapters.formats.csv.records import breaks_in_quotes
from tallybook.model.dating import ENDING

TEXTS = {"id": "text", "v": "text"}
ALPHABET = ',"\\\n\r\t#nNé '
CLEAN = [("1", "a"), ("2", "b")]
ESCAPED, COMMENTED, NAMED = {"escape": "\\"}, {"comment": "#"}, {"names": ["id", "v"]}


@pytest.mark.parametrize(
    ("content", "format", "rows", "lines"),
    [
        ("id~|~v\n1~|~a\n2~|~b|c\n", {}, [("1", "a"), ("2", "b|c")], [2, 3]),
        (
            'id||v\n1||"a||\n""b"""\n||\n2||\x1fé\x1fx|\n',
            {"delimiter": "||"},
            [("1", 'a||\n"b"'), ("2", "é\x1fx|")],
            [2, 5],
        ),
        ("id¦v\n1¦a\nid¦v\n2¦b\n", {"delimiter": "¦"}, CLEAN, [2, 4]),
        ("id,v\n1,a,\nid,v\n2,b,\n", {"trailing_delimiter": True}, CLEAN, [2, 4]),
        ("id,v\r\n1,a,\r\n2,b,\r\nTRL,2\r\n", {}, CLEAN, [2, 3]),
        ("id,v,\n1,a\nid,v,\n2,b\n", {}, CLEAN, [2, 4]),
        ("1|a|\n2|b|\n", NAMED, CLEAN, [1, 2]),
        ("id,v\r\n1,a\r\n2,b\x1a", {}, CLEAN, [2, 3]),
        ('id,v\n1,"a \\"b\\" \\\\"\n2,c\\,d\\te\n', ESCAPED, [("1", 'a "b" \\'), ("2", "c,d\te")], [2, 3]),
        ("id\tv\n1\ta\\\nb\\tc\n2\t\\N\n", ESCAPED | {"nulls": "\\N"}, [("1", "a\nb\tc"), ("2", None)], [2, 4]),
        ('# id,v\nid,v\n#0,"x\n1,"a\n#b"\n# "\n2,#\n', COMMENTED, [("1", "a\n#b"), ("2", "#")], [4, 7]),
        ("# note\n" * 300 + "id,v\n# C:\\\n1,a\n2,b\n", COMMENTED | ESCAPED, CLEAN, [303, 304]),
        ("#id,v\n1,a\n#x\n2,b\n", COMMENTED | {"header_row": 1}, CLEAN, [2, 4]),
        ("HDR20240131\n1   a\n# 3 c\n2   b\nTRL0000002\n", NAMED | COMMENTED | {"widths": [4, 8]}, CLEAN, [2, 4]),
        ("id,v\n" + "".join(f"{n},\0\n" for n in range(9)), {}, [(str(n), None) for n in range(9)], [*range(2, 11)]),
    ],
)
def test_dialects(content, format, rows, lines):
    outcome = stage(content, columns=TEXTS, format=format)
    assert (outcome.rows, outcome.lines, outcome.rejects) == (rows, lines, [])


@pytest.mark.parametrize(
    ("content", "line", "reason"),
    [
        ("id,v\n1,a,\n", 2, "trailing_delimiter: true"),
        ("id,v\n1,a\n2,b,\n3,c\n", 3, "has 3 fields where the header has 2"),
        ("id,v\n1,a,\n2,b,\n3,c,d\n", 4, "does not end in a separator"),
        ("id,v\n1,a,\n2,b,c,\n3,c,\n", 3, "has 3 fields where the header has 2"),
        ('id,v\n1,"a \\"b\\" c"\n', 2, "escape"),
    ],
)
def test_a_row_that_may_be_shifted_is_rejected(content, line, reason):
    [reject] = stage(content, columns=TEXTS).rejects
    assert reject[0] == line
    assert reason in reject[2]


@pytest.mark.parametrize("quoting", [csv.QUOTE_NONE, csv.QUOTE_ALL])
def test_escaped_text_is_read_back_across_blocks(quoting, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 256)
    choices = random.Random(1).choices
    rows = [(str(n), f"<{''.join(choices(ALPHABET, k=8))}>") for n in range(200)]
    file = io.StringIO()
    csv.writer(file, quoting=quoting, escapechar="\\", doublequote=False).writerows([("id", "v"), *rows])
    assert stage(file.getvalue(), columns=TEXTS, format=ESCAPED | COMMENTED).rows == rows


def test_a_file_that_ends_in_an_escape_is_cut_off():
    assert "line 3 ends in an escape" in stage("id,v\n1,a\n2,b\\", format=ESCAPED).summary.problem.reason


def test_slicing_sees_the_quotes_beside_a_long_separator():
    covered = breaks_in_quotes(b'1||"a\nb"||c\n2||d|"e\n', Dialect("||", quoted=True), starts_in_quotes=False)
    assert covered.tolist() == [True, False, False]


@pytest.mark.parametrize("encoding", ["utf-8", "cp932"])
def test_widths_in_bytes(encoding):
    content = b"".join(name.encode(encoding).ljust(8) + b"%d" % n for n, name in enumerate(["Sato", "山田", "Ito"]))
    content = b"".join(content[start : start + 9] + b"\n" for start in (0, 9, 18))
    format = {"widths": [8, 1], "names": ["v", "id"], "encoding": encoding}
    [(line, _, reason, _)] = stage(content, "raw.txt", columns=TEXTS, format=format).rejects
    assert (line, "widths_in: bytes" in reason) == (2, True)
    content += "1234567山\n".encode(encoding)[: None if encoding == "cp932" else 0]
    outcome = stage(content, "raw.txt", columns=TEXTS, format=format | {"widths_in": "bytes"})
    assert outcome.rows == [("0", "Sato"), ("1", "山田"), ("2", "Ito")]
    assert ["cuts in two" in reason for _, _, reason, _ in outcome.rejects] == [True] * (encoding == "cp932")


@pytest.mark.parametrize(("ending", "pack"), [("bz2", bz2.compress), ("xz", lzma.compress)])
def test_bz2_and_xz(ending, pack):
    packed = pack(b"id,v\n1,a\n") + pack(b"2,b\n")
    assert stage(packed, f"raw.csv.{ending}", columns=TEXTS).rows == CLEAN
    assert "cut-off" in stage(packed[:-5], f"raw.csv.{ending}", columns=TEXTS).summary.problem.reason
    assert ENDING.search(f"raw.csv.{ending}")[0] == f".csv.{ending}"


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        ({"type": "text", "nulls": "-"}, {'="007"': "007", '=""': None, "-": None, "'-1": "'-1", "=A1": "=A1"}),
        ({"type": "integer", "nulls": "-999"}, {"-999": None, '="007"': "7", "\0": None, "?": Rejected("nulls")}),
        ("decimal(8,2)", {"'-12.50": "-12.50", "$5": Rejected("strip"), '="1,234"': Rejected("ambiguous")}),
        (
            {"type": "decimal(8,2)", "strip": ["$", "US$", "%"]},
            {"-$5": "-5.00", "($1,200.50)": "-1200.50", "US$ -5": "-5.00", "12.5 %": "12.50"}
            | {"1$2": Rejected("not a number"), "$": Rejected("not a number"), "$1,234": Rejected("ambiguous")},
        ),
        (
            "date",
            {"0000-00-00": None, "00000000": None, "99991231": "9999-12-31", "45322": Rejected("excel")}
            | {"/Date(1706655600000+0100)/": "2024-01-31", '="2024-01-31"': "2024-01-31", "0": Rejected("not a")},
        ),
        ({"type": "date", "format": "excel"}, {"45322": "2024-01-31", "59": "1900-02-28", "60": Rejected("format")}),
        ({"type": "date", "format": "excel_1904"}, {"43860": "2024-01-31"}),
        (
            {"type": "timestamp", "format": "excel", "timezone": "Europe/Paris"},
            {"45322.3958333333": "2024-01-31T08:30:00Z"},
        ),
        (
            "timestamp",
            {"/Date(1706693400000-0500)/": "2024-01-31T09:30:00Z", "0000-00-00 00:00:00": None}
            | {"2024-01-31 09:30:00.1234567": Rejected("truncate: true")},
        ),
        (
            {"type": "timestamp", "truncate": True, "format": "epoch_seconds"},
            dict.fromkeys(["2024-01-31 09:30:00.9999999", "1706693400.9999999"], "2024-01-31T09:30:00.999999Z"),
        ),
    ],
)
def test_values(column, expected):
    for (cell, wanted), found in zip(expected.items(), read_cells(list(expected), column), strict=True):
        assert wanted.reason in found.reason if isinstance(wanted, Rejected) else found == wanted, cell


def test_units_do_not_hide_two_decimal_marks():
    columns = {"id": "integer", "v": {"type": "decimal(9,3)", "strip": "€"}}
    assert stage('id,v\n1,12.000 €\n2,"3,50 €"\n', columns=columns).summary.suspicion.rule == "conventions"
