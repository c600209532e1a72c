"""Titles, trailers and envelopes are not rows, rows are never taken for them, and a cut-off file has no rows."""

import gzip
from contextlib import closing
from functools import partial

import pyarrow as pa
import pytest

from support.files import xlsx, zipped
from support.site import DEFAULT_SOURCE
from support.staging import stage
from tallybook.adapters.formats import open_table
from tallybook.adapters.formats.csv.sniffing import find_header
from tallybook.adapters.formats.footer import DOUBT
from tallybook.adapters.formats.joined import JoinedTable
from tallybook.adapters.formats.slices import ByteRange, CsvSlice, JsonLinesSlice, Outline
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError

LOTS = {"id": "text", "v": "text", "n": "integer"}
BODY = "id,v,n\nA1,a,5\nA2,b,6\nA3,c,7\n"
TEXTS = {"id": "text", "v": "text"}


@pytest.fixture
def read(tmp_path):
    source = Source.model_validate(DEFAULT_SOURCE | {"name": "t"})

    def read_whole(*files):
        tables = []
        for name, content in files:
            (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
            tables.append((name, open_table(tmp_path / name, source, engine)))
        table = JoinedTable(tables, source) if len(tables) > 1 else tables[0][1]
        list(table.batches([]))
        return table

    with closing(Engine(tmp_path)) as engine:
        yield read_whole


@pytest.mark.parametrize(
    "last",
    [
        "TRL,3,18",
        "TRAILER,0000005,",
        "TRL,ACME,3",
        "TRL0000003",
        "T,3",
        "Anzahl: 3,,",
        "File Creation Time: 0131202418:01,,",
        "Stand: 31.01.2024,,",
        "As of,2024-01-31 10:00 UTC,",
        "Generated on 2024-01-31,,",
    ],
)
def test_a_trailer_or_a_labelled_time_is_a_footer(last):
    outcome = stage(f"HDR,20240101,1\n{BODY}{last}\n", columns=LOTS)
    assert (outcome.summary.rows, outcome.rejects, outcome.summary.skipped_lines) == (3, [], 2)


@pytest.mark.parametrize("last", ["TRL,Lira,792", "T,Telecom,3", "T,4,9", "T3,,", "Date Palms,,", "Lunch: 12:30,,"])
def test_a_last_row_that_resembles_a_trailer_loads(last):
    assert stage(f"{BODY}{last}\n", columns=LOTS).summary.kept == 4


@pytest.mark.parametrize("kind", ["timestamp", "text"])
@pytest.mark.parametrize(
    ("last", "more", "kept", "rejected"),
    [
        ("exported", "", 2, 0),
        ("order printed", "", 2, 0),
        ("exported", ",", 2, 0),
        ("Exported on", "", 1, 1),
        ("\nexported", "", 1, 0),
    ],
)
def test_a_last_event_with_its_time_is_a_row(last, more, kept, rejected, kind):
    content = f"event,at{more and ',note'}\npaid,2024-01-03 10:00:00{more}\n{last},2024-01-03 11:00:00{more}\n"
    outcome = stage(content, columns={"event": "text", "at": kind}, load="append", key=None)
    assert (outcome.summary.kept, len(outcome.rejects)) == (kept, rejected)


def test_keys_that_start_with_a_trailers_word_load():
    assert stage("id,v\nTRL1,\nTRL2,\nTRL3,\n", columns=TEXTS).summary.kept == 3


@pytest.mark.parametrize("config", [{}, {"load": "delta"}, {"load": "append", "key": None}])
@pytest.mark.parametrize("last", ["SUM,3", "Total,3", "T,2", "TRL,70", "Trailer,3", "Trailer,4", "FTR,4"])
def test_a_last_line_that_fits_the_columns_is_rejected_and_not_dropped(last, config):
    outcome = stage(f"id,n\nA,1\nB,2\n{last}\n", columns={"id": "text", "n": "integer"}, **config)
    assert (outcome.summary.rows, [reason for _, _, reason, _ in outcome.rejects]) == (3, [f"the row {DOUBT}"])


@pytest.mark.parametrize(
    ("content", "columns", "line"),
    [
        ("at,Alpha\nid,v\nnl,Nu\n", TEXTS, 2),
        ("Firms\n\nA0,z,4\nid,v,n\nA1,a,5\n", LOTS, 4),
        ("1,,4\nid,v,n\n2,a,5\n", LOTS | {"id": "integer"}, 2),
    ],
)
def test_one_row_above_the_header_fails_the_file_until_the_header_is_stated(content, columns, line):
    assert f"header_row: {line}" in stage(content, columns=columns).summary.problem.reason
    assert stage(content, columns=columns, format={"header_row": line}).summary.kept == 1


@pytest.mark.parametrize("title", ["Account,12345,", "Firm,Kind,Lot size", "Sales,,", "Printed:,today,1", "a,1"])
def test_a_title_that_could_be_no_row_is_passed_over(title):
    assert stage(f"{title}\n{BODY}", columns=LOTS).summary.kept == 3


@pytest.mark.parametrize("first", ["ID,V", "HDR,20240131"])
def test_a_header_is_no_row_where_the_config_gives_the_names(first):
    assert stage(f"{first}\n1,a\n", columns=TEXTS, format={"names": ["id", "v"]}).rows == [("1", "a")]


def test_a_fixed_width_line_that_is_padded_in_bytes_is_rejected():
    columns, format = {"id": "text", "v": "text", "w": "text"}, {"widths": [2, 4, 2], "names": ["id", "v", "w"]}
    outcome = stage("01abc xy\n02Åsaxy\n03abc é\n", "t.txt", columns=columns, format=format)
    assert (outcome.lines, [line for line, *_ in outcome.rejects]) == ([1, 3], [2])


def test_passed_over_lines_keep_their_cells_in_the_headers_positions(read):
    sheet = xlsx([["List"], ["v", "id"], ["a", 1], [None, "Total"]])
    text = "7;seven\n\nid;v\n1;a\nTotal;9\n"
    assert read(("a.csv", text)).passed_over == [["7", "seven"], ["Total", "9"]]
    joined = read(("a.csv", text), ("b.xlsx", sheet))
    assert [dict(zip(joined.header, cells, strict=True)) for cells in joined.passed_over] == [
        {"id": "7", "v": "seven"},
        {"id": "Total", "v": "9"},
        {"id": "", "v": "List"},
        {"id": "Total", "v": ""},
    ]


@pytest.mark.parametrize(
    ("file", "content", "expected"),
    [
        ("t.csv", "id,v\n1,a\n", True),
        ("t.csv", "id,v\n1,a", False),
        ("t.csv", "id,v", False),
        ("t.jsonl", '{"id": 1, "v": "a"}\n', True),
        ("t.jsonl", '{"id": 1, "v": "a"}', False),
        ("t.json", '[{"id": 1, "v": "a"}]', None),
        ("t.xlsx", xlsx([["id", "v"], [1, "a"]]), None),
    ],
    ids=range(7),
)
def test_a_file_of_lines_tells_whether_it_ends_in_a_line_break(read, file, content, expected):
    assert read((file, content)).ends_in_line_break is expected


LINES = b'{"id": 1, "v": "a"}\n{"id": 2, "v": "b"}\n'


@pytest.mark.parametrize(
    ("file", "content"),
    [
        ("t.json", b'{"items": [{"id": 1, "v": "a"},\n{"id": 2, "v": "b"}]}'),
        ("t.json", b'[\n{"id": 1, "v": "a"},\n{"id": 2, "v": "b"}\n]'),
        ("t.xml", b"<rows><row id='1' v='a'/>\n<row id='2' v='b'/></rows>"),
        ("t.jsonl.gz", gzip.compress(LINES)),
        ("t.jsonl.zst", pa.compress(LINES, "zstd", asbytes=True)),
        ("t.zip", zipped({"t.jsonl": LINES})),
    ],
    ids=range(6),
)
def test_a_file_fails_wherever_it_is_cut_off(read, file, content):
    assert read((file, content)).header == (["@id", "@v"] if file == "t.xml" else ["id", "v"])
    for length in range(len(content)):
        with pytest.raises(UnreadableError):
            read((file, content[:length]))


ITEMS = '[{"id": "3", "v": "c"}]'


@pytest.mark.parametrize(
    ("file", "content", "records", "outer"),
    [
        ("t.json", f'{{"id": "e", "v": "x", "firms": {ITEMS}}}', "firms", "."),
        ("t.json", f'{{"id": "e", "v": "x", "body": {{"items": {ITEMS}}}}}', "body.items", "."),
        ("t.jsonl", f'{{"id": "e", "v": "x", "items": {ITEMS}}}\n{{"id": "e", "v": "x", "items": []}}', "items", "."),
        ("t.xml", "<r><export id='e' v='x'><firm id='3' v='c'/></export></r>", "firm", "export"),
        ("t.xml", "<r><export id='e' v='x'><items><item id='3' v='c'/></items></export></r>", "item", "export"),
        ("t.xml", "<order id='e' v='x'><buyer id='3' v='c'/></order>", "buyer", "order"),
    ],
    ids=range(6),
)
def test_an_envelope_with_the_columns_is_never_taken_for_the_record(file, content, records, outer):
    outcome = stage(content, file, columns=TEXTS)
    assert outcome.rows == [("3", "c")] or "format.records" in outcome.summary.problem.reason
    assert stage(content, file, columns=TEXTS, format={"records": records}).rows == [("3", "c")]
    assert stage(content, file, columns=TEXTS, format={"records": outer}).rows == [("e", "x")]


@pytest.mark.parametrize(
    ("file", "content"),
    [("t.json", '{"id": "e", "v": "x", "items": []}'), ("t.xml", "<export id='e' v='x'><items/></export>")],
)
def test_an_envelope_with_no_records_is_not_a_record(file, content):
    assert "format.records" in stage(content, file, columns=TEXTS).summary.problem.reason


@pytest.mark.parametrize(
    ("file", "content", "rows"),
    [
        ("t.json", '{"id": "1", "v": "a", "items": [{"id": "3", "sku": "c"}]}', 1),
        ("t.jsonl", f'{{"id": "1", "v": "a", "tags": {ITEMS}}}\n{{"id": "2", "v": "a"}}', 2),
        ("t.xml", "<orders><order id='1' v='a'><buyer id='3' v='c'/></order></orders>", 1),
        ("t.xml", "<r><o id='1' v='a'><tag id='3' v='c'/><tag id='4' v='c'/></o><o id='2' v='a'/></r>", 2),
    ],
)
def test_a_record_may_have_others_within_it(file, content, rows):
    assert [v for _, v in stage(content, file, columns=TEXTS).rows] == ["a"] * rows


def test_the_last_slice_checks_a_trailer_against_the_whole_file():
    source = Source.model_validate(DEFAULT_SOURCE | {"name": "t", "columns": LOTS})
    content = f"List\n{BODY}TRL,3,18".encode()
    header, opener = find_header(content + b"\n", source), partial(pa.BufferReader, content)
    body, last = ByteRange(header.size, len(content), 3), ByteRange(content.index(b"A3"), len(content), 5)
    table = CsvSlice(opener, source, header, last, body)
    assert [list(batch.lines) for batch in table.batches([0])] == [[5]]
    assert (table.passed_over, table.ends_in_line_break) == ([["List"], ["TRL", "3", "18"]], False)


def test_a_slice_of_json_lines_tells_whether_it_ends_in_a_line_break(tmp_path):
    source, content = Source.model_validate(DEFAULT_SOURCE | {"name": "t"}), LINES.strip()
    with closing(Engine(tmp_path)) as engine:
        table = JsonLinesSlice(partial(pa.BufferReader, content), source, engine, ByteRange(0, len(content)), Outline())
        assert (table.outline().records, table.ends_in_line_break) == (2, False)
