"""Files as people save them, and as transfers damage them."""

import csv
import io
import random

import pytest

from support.staging import stage
from tallybook.adapters.formats import text
from tallybook.adapters.formats.csv import records as csv_records

CLEAN = [("1", "é"), ("2", "b")]
TEXTS = {"load": "append", "key": None, "columns": {name: {"type": "text", "trim": False} for name in "abc"}}


@pytest.mark.parametrize(
    ("content", "lines"),
    [
        ("id,v\n1,é\n2,b", [2, 3]),
        ("\ufeffid,v\r\n1,é\r\n2,b\r\n", [2, 3]),
        ("id,v\r1,é\r2,b\r", [2, 3]),
        ("id,v\r\r\n1,é\r\r\n2,b\r\r\n", [3, 5]),
        ("id;v\n1;é\n2;b\n", [2, 3]),
        ("id|v\n1|é\n2|b\n", [2, 3]),
        ("sep=:\nid:v\n1:é\n2:b\n", [3, 4]),
        ('\ufeff"id", "v"\n"1", "é" \n 2 ,b\n', [2, 3]),
        ("V,other, I.D. \né,x,1\nb,y,2\n", [2, 3]),
        ("id,v,\n1,é,\n2,b,\n", [2, 3]),
        ('Report "A, by id\n\nid,v\n1,é\n2,b\n', [4, 5]),
        ('\nid,v\n\n1,é\n , \n"",""\n,,,\n2,b\n\x1a', [4, 8]),
        ("id,v\n1,é\n\ufeffid,v\n2,b\n", [2, 4]),
        ("id\tv\r\n1\té\r\n2\tb\r\n".encode("utf-16"), [2, 3]),
        ("\ufeffid,v\n1,é\n2,b\n".encode("utf-16-be"), [2, 3]),
    ],
)
def test_one_table_saved_in_many_ways(content, lines):
    outcome = stage(content)
    assert (outcome.rows, outcome.lines, outcome.summary.rows) == (CLEAN, lines, 2)


@pytest.mark.parametrize(
    "content",
    [
        'id,v,w\n1,a,b\n"id","v","w"\n',
        '"id","v","w"\n1,a,b\nid, v, w\n',
        "# id,v,w\nid,v,w\n1,a,b\n",
        "id,v,w\n--,-,-\n1,a,b\n\n(1 rows affected)\n",
        "ID,12345,\n\nid,v,w\n1,a,b\n",
        "ID\nid,v,w\n1,a,b\n",
    ],
)
def test_neither_a_header_nor_its_trimmings_become_a_row_of_text(content):
    optional = {"type": "text", "optional": True}
    outcome = stage(content, columns={"id": "text", "v": optional, "w": optional})
    assert (outcome.rows, outcome.rejects) == ([("1", "a", "b")], [])


def test_rows_above_the_header_are_not_dropped_as_a_title():
    content = "Ann,x,1\nBo,y,2\na,b,c\nzed,z,3\n"
    assert "header_row" in stage(content, **TEXTS).summary.problem.reason
    assert stage(content, **TEXTS, format={"header_row": 3}).rows == [("zed", "z", "3")]
    assert stage(content.replace("a,b,c", "\na,b,c"), **TEXTS).rows == [("zed", "z", "3")]


def test_dashes_further_down_are_values():
    assert stage("a,b,c\nx,y,z\n--,-,-\nx,y,z\n", **TEXTS).summary.kept == 3


@pytest.mark.parametrize("encoding", ["cp1252", "utf-8-sig", "utf-16"])
def test_a_configured_encoding_gives_way_to_a_byte_order_mark(encoding):
    assert stage("x,id,v\n,1,é\n,2,b\n".encode(encoding), format={"encoding": "cp1252"}).rows == CLEAN


@pytest.mark.parametrize(
    ("content", "words"),
    [
        ("", "empty"),
        ("\ufeff\n \n", "empty"),
        (b"id,v\n1,a\n2,secr\xe9t\n", "Line 3 is not UTF-8 text. Name its encoding"),
        (b"\xef\xbb\xbfid,v\n1,secr\xe9t\n", "Line 2 is not UTF-8"),
        ("id,v\n1,secret\n".encode("utf-16")[:-1], "not utf-16"),
        ('id,v\n1,a\n2,"secret\n3,c\n', "line 3 is not closed"),
        ('id,v\n1,"secret\n2,b\n3,"c"\n', "line 2 is not closed"),
        ('id,v,"note\n1,secret,x\n', "line 1 is not closed"),
        ('id,"v\n1,secret\n2,"b"\n', "line 1 is not closed"),
        pytest.param("id,v" + "," * 20_000 + "\n", "20,000 columns", id="wide header"),
        pytest.param("id,v\n1" + "," * 20_000 + "\n", "20,000 fields", id="wide row"),
    ],
)
def test_a_file_that_cannot_be_read_fails_without_showing_a_value(content, words):
    problem = stage(content).summary.problem
    assert problem.status == "failed" and words in problem.reason and "secr" not in problem.reason


@pytest.mark.parametrize("row", ["1," + "x" * 500, '1,"' + "x\n" * 250 + '"'], ids=["line", "record"])
def test_a_row_past_the_limit_is_refused(row, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 32)
    for module in text, csv_records:
        monkeypatch.setattr(module, "MAX_RECORD_BYTES", 100)
    assert "limit" in stage(f"id,v\n{row}\n").summary.problem.reason


def test_quotes_within_a_field_are_text_and_text_after_a_quoted_field_is_rejected():
    outcome = stage('id,v\n1,5" disk\n2,"big" disk\n3,"a ""b"""\n')
    assert outcome.rows == [("1", '5" disk'), ("3", 'a "b"')]
    [(line, _, reason, row)] = outcome.rejects
    assert (line, row, outcome.protected_keys) == (3, '2,"big" disk', [(2,)]) and "quoted: false" in reason


def test_quotes_can_be_plain_text():
    assert stage('id,v\n1,"a\n2,b"\n', format={"quoted": False}).rows == [("1", '"a'), ("2", 'b"')]
    assert stage('a,b,c\n"",,\n', **TEXTS, format={"quoted": False}).rows == [('""', None, None)]


def test_a_ragged_row_spares_its_key_from_either_end():
    outcome = stage("v,id,w\na,1,x\nb,b,2,x\nc,3,x,x\nd,4\n")
    assert [reason for _, _, reason, _ in outcome.rejects] == [
        f"the row has {n} fields where the header has 3" for n in (4, 4, 2)
    ]
    assert (outcome.protected_keys, outcome.summary.unreadable_key_line) == ([(2,), (3,), (4,)], None)


@pytest.mark.parametrize(("row", "line"), [("x2,b", 3), ("x2,b,c", 3), (",b", None), ("NULL,b", 3)])
def test_a_key_that_is_there_but_unreadable_is_noted(row, line):
    summary = stage(f"id,v\n1,a\n{row}\n").summary
    assert (summary.rejected, summary.unreadable_key_line) == (1, line)


@pytest.mark.parametrize(("ending", "cut"), [("2", True), ("2\n", False), ("2,b", False), (" ", False)])
def test_a_short_last_line_without_a_line_break_is_noted(ending, cut):
    assert stage(f"id,v\n1,a\n{ending}").summary.cut_short is cut


def test_the_header_row_and_the_delimiter_can_be_stated():
    assert stage("id~v\nid~x~v\n1~~é\n2~~b\n", format={"header_row": 2, "delimiter": "~"}).rows == CLEAN


@pytest.mark.parametrize("block_bytes", [16, 201, 1 << 20])
@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
def test_rows_and_lines_agree_with_the_csv_module(block_bytes, ending, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", block_bytes)
    rng = random.Random(block_bytes)

    def field():
        value = "".join(
            rng.choices(["x", "é", "😀", "\ufeff", " ", ",", '"', '"', "\n", "\r\n", "\r"], k=rng.randrange(5))
        )
        may_be_bare = not (set(value) & set(",\r\n") or value.lstrip().startswith('"'))
        return value if may_be_bare and rng.random() < 0.7 else '"' + value.replace('"', '""') + '"'

    records = [",".join([*(field() for _ in range(rng.choice([2, 2, 2, 1, 3]))), str(n)]) for n in range(150)]
    content = ending.join(["a,b,c", *records])
    reader, rows, ragged = csv.reader(io.StringIO(content, newline="")), {}, {}
    next(reader)
    for record in records:
        line, cells = reader.line_num + 1, next(reader)
        if len(cells) == 3:
            rows[line] = tuple(cell or None for cell in cells)
        else:
            ragged[line] = record
    outcome = stage(content, **TEXTS)
    assert dict(zip(outcome.lines, outcome.rows, strict=True)) == rows
    assert {line: row for line, _, _, row in outcome.rejects} == ragged


def test_any_bytes_give_counted_rows_or_a_plain_failure():
    rng = random.Random(5)
    pieces = ["x", "x", ",", ",", '"', '""', " ", "\n", "\r", "\0", "\ufeff", "\x1a", "\t"]
    problems = [stage("a,b,c\n" + "".join(rng.choices(pieces, k=25)), **TEXTS).summary.problem for _ in range(25)]
    assert None in problems
    assert all("is not closed" in problem.reason for problem in problems if problem)
