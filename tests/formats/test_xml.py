from unittest.mock import patch

import pytest

from support.nested import opened, rows_of
from support.staging import stage
from tallybook.adapters.formats import text

PLAIN = "<rows><row id='1'><v>é &amp; b</v></row><row id='2'><v/></row></rows>"


def read(content, columns=None, records="row"):
    columns = columns or {"id": "integer", "v": "text"}
    return stage(content, columns=columns, format={"type": "xml", "records": records})


@pytest.mark.parametrize("records", ["row", "rows.Row", None])
@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        ("<?xml version='1.0' encoding='UTF-16'?>" + PLAIN).encode("utf-16"),
        ("<?xml version='1.0' encoding='windows-1252'?>" + PLAIN).encode("cp1252"),
        "\n<?xml version='1.0' encoding='UTF-16'?><!DOCTYPE rows SYSTEM 'rows.dtd'>" + PLAIN,
        "<n:rows xmlns:n='urn:x'><n:row n:id='1'><n:v><![CDATA[é & b]]></n:v></n:row><n:row n:id='2'/></n:rows>",
        "<rows><row><id>1</id><v l='fr'>é<!-- c --> &#38; b</v></row><row><id>2</id><v xsi:nil='true'/></row></rows>",
    ],
)
def test_one_table_written_in_many_ways(content, records):
    assert read(content, records=records).rows == [("1", "é & b"), ("2", None)]


def test_paths_attributes_and_lists():
    content = "<r><row id='1'><a><price unit='EUR'>1.10</price></a><tag k='x'>p</tag><tag>q</tag></row></r>"
    columns = {"price": {"type": "text", "from": "a.price"}, "unit": {"type": "text", "from": "a.price.@unit"}}
    assert read(content, {"id": "integer", "tag": "json"} | columns).rows == [
        ("1", '[{"#text":"p","@k":"x"},"q"]', "1.10", "EUR")
    ]


def test_a_repeated_element_is_one_reject():
    bad = "<row id='2'>\n<v>a</v><v>b</v></row>"
    outcome = read(f"<rows>\n<row id='1'><v>a</v></row>\n{bad}</rows>")
    [(line, _, reason, written)] = outcome.rejects
    assert (outcome.rows, line, written, outcome.protected_keys) == ([("1", "a")], 3, bad, [(2,)])
    assert "repeated element at v" in reason


@pytest.mark.parametrize("content", ["<export/>", "<export><made>today</made><rows>\n</rows></export>"])
def test_a_list_with_no_records_is_an_empty_delivery(content):
    summary = read(content).summary
    assert (summary.problem, summary.rows) == (None, 0)


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (PLAIN[:-7], "ends before"),
        ("<Error><Code>AccessDenied</Code></Error>", "no element 'row'"),
        ("<error code='5'/>", "no element 'row'"),
        ("<!DOCTYPE r [<!ENTITY a 'aaa'>]><r><row id='&a;'/></r>", "entity"),
        ("<!DOCTYPE r [<!ENTITY a SYSTEM 'other.txt'>]><r><row>&a;</row></r>", "entity"),
        ("<!DOCTYPE r SYSTEM 'r.dtd'><r><row id='1&a;'/></r>", "entity"),
        ("<!DOCTYPE r SYSTEM 'r.dtd'><r><row><v>&a;</v></row></r>", "entity"),
        ("<r>\n<row><v>a & b</v></row></r>", "Line 2 is not valid XML"),
        (PLAIN.encode("cp1252"), "encoding"),
        ("<row>" + "<a>" * 1_000, "deeper than the limit"),
    ],
    ids=range(10),
)
def test_a_file_that_fails(content, reason):
    problem = read(content).summary.problem
    assert problem.status == "failed"
    assert reason in problem.reason


@pytest.mark.parametrize("block_bytes", [5, 10_000])
def test_a_file_tells_its_records_paths_and_count(block_bytes):
    items = "<item id='1'><t>a</t><t>b</t></item>\n<item id='2'><t k='x'/><p><q>é</q></p></item>"
    content = f"<feed total='2'><head><count>2</count></head>\n<items>{items}</items></feed>"
    with patch.object(text, "BLOCK_BYTES", block_bytes), opened(content, "xml") as table:
        assert (table.records, table.json_paths) == ("item", {"t"})
        assert rows_of(table) == [(2, {"@id": "1", "t": '["a", "b"]'}), (3, {"@id": "2", "p.q": "é"})]
        assert [table.stated(path) for path in ("@total", "feed.head.count", "x")] == ["2", "2", None]
