"""Footers, headers found by shape, and fixed-width text."""

from contextlib import closing

import pytest

from support.site import DEFAULT_SOURCE
from support.staging import stage
from tallybook.adapters.formats import open_table, text
from tallybook.adapters.formats.footer import DOUBT
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine

BODY = "name,land,amount\nAcme,NL,100.00\nBolt,DE,23.40\n"
FIRMS = {"columns": {"name": "text", "land": "text", "amount": "decimal(8,2)"}, "key": ["name"]}
ROWS = [("Acme", "NL", "100.00"), ("Bolt", "DE", "23.40")]


@pytest.fixture
def opened(tmp_path):
    def open_text(content, source):
        (tmp_path / "t.csv").write_text(content)
        with closing(Engine(tmp_path)) as engine:
            return open_table(tmp_path / "t.csv", source, engine)

    return open_text


@pytest.mark.parametrize(
    "footer",
    [
        "Total,,123.40",
        "\nGrand total:,,999\n",
        ",Total,999\n",
        "2 rows",
        "(2 rows affected)\n\n",
        "Row count,2\n",
        "Total: 2\n",
        "Count: 2",
        "EOF\n",
        ",,\nGenerated on 2024-01-31,,\n",
        "Total,,123.40\n2 records\nGenerated on Jan 31, 2024\n",
    ],
)
def test_a_footer_gives_the_result_of_the_clean_file(footer):
    outcome = stage(BODY + footer, **FIRMS)
    assert (outcome.rows, outcome.rejects, outcome.summary.cut_short) == (ROWS, [], False)


def test_words_in_a_column_of_numbers_are_evidence_enough():
    outcome = stage("id,v\n1,5\nTotal,9\nFor internal use\n")
    assert (outcome.rows, outcome.rejects, outcome.summary.skipped_lines) == ([("1", "5")], [], 2)


@pytest.mark.parametrize("footer", ["Total,1 row\n", "\nConfidential\n"])
def test_a_footer_under_a_column_of_numbers(footer):
    outcome = stage("id,v\n1,a\n" + footer)
    assert (outcome.rows, outcome.rejects) == ([("1", "a")], [])


@pytest.mark.parametrize("last", ["Total,FR,123.40", "Total Energies,,5.40", "Generated Inc,,", "Two Words,,"])
def test_a_real_last_row_loads(last):
    assert stage(BODY + last, **FIRMS).summary.kept == 3


@pytest.mark.parametrize("last", ["Total,,5.00", "Yhteensä,,123.40", "Total", "2 rows,,", "\nTwo Words,,"])
def test_a_line_that_may_be_either_is_rejected(last):
    outcome = stage(BODY + last, **FIRMS)
    assert (outcome.rows, [reason for _, _, reason, _ in outcome.rejects]) == (ROWS, [f"the row {DOUBT}"])
    assert outcome.summary.cut_short == (last == "Total")


@pytest.mark.parametrize("value", ["items", "rows", "Created by user 12", "Total", "Source: web"])
def test_a_footers_words_in_a_later_cell_are_values(value):
    assert stage(f"id,v\n1,a\n12,{value}\n").rows == [("1", "a"), ("12", value)]


def test_run_says_how_many_lines_it_passed_over(site):
    site.day(1, "Made-up list\nid,v\n1,a\n1 row\n")
    assert "a title or a footer: 2." in site.run()


def test_the_config_settles_it():
    assert stage(BODY + "Total,,123.40\n", format={"footer": 0}, **FIRMS).summary.kept == 3
    assert stage(BODY + "a,b,1\n\nc\n", format={"footer": 2}, **FIRMS).summary.rows == 2


def test_notes_are_kept_and_a_sum_spans_blocks(opened, monkeypatch):
    monkeypatch.setattr(text, "BLOCK_BYTES", 1024)
    rows = "".join(f"n{n},NL,1.50\n" for n in range(1000))
    source = Source.model_validate(DEFAULT_SOURCE | FIRMS | {"name": "t"})
    table = opened(f"Firms,,\nname,land,amount\n{rows}Total,,1500\n1000 rows", source)
    assert sum(len(batch.rows) for batch in table.batches([])) == 1000
    assert table.notes == ["Firms", "Total 1500", "1000 rows"]


def test_a_doubtful_line_stays_so_when_read_again(opened):
    table = opened(BODY + "Total,,5\n", Source.model_validate(DEFAULT_SOURCE | FIRMS | {"name": "t"}))
    again = [b for batch in table.batches([]) for b in table.read_again(batch.rows, batch.texts, [0])]
    assert [(b.cells[0].to_pylist(), b.fault) for b in again] == [(["Total"], DOUBT), (["Acme", "Bolt"], None)]


@pytest.mark.parametrize(
    ("content", "header"),
    [
        ("Sales, January\n\na;b;c\n1;1,5;x\n2;2,5;y\n", ["a", "b", "c"]),
        ("Sales,,\nPrinted:,2024-01-31,\na,b,c\n1,2,3\n", ["a", "b", "c"]),
        ("Sales\na,b\n1,2\n", ["a", "b"]),
        (",a,b\n0,x,y\n1,x,y\n", ["", "a", "b"]),
        ("land,2023,2024\nNL,1,2\n", ["land", "2023", "2024"]),
        ("a,b\n1,2,3\n1,2,3\n", ["a", "b"]),
        ("name\nAnn\nBo, Jr\nCy\n", ["name"]),
        ("name\nAnn\nCy\nBo, Jr\n", ["name"]),
    ],
)
def test_without_columns_the_header_is_found_by_shape(content, header, opened):
    assert opened(content, TableSpec.model_construct(columns={})).header == header


def test_names_stand_in_for_a_header():
    outcome = stage("1;a\n2;b\n", format={"names": ["id", "v"]})
    assert (outcome.rows, outcome.lines) == ([("1", "a"), ("2", "b")], [1, 2])


def test_fixed_width_counts_characters():
    content = "Made-up list\r\nid  v\r\n--- -----\r\n  1 Åsa B\r\n\r\n  2\r\n  3 too long\r\n\r\n3 rows\r\n"
    outcome = stage(content, "t.txt", format={"widths": [4, 5]})
    assert (outcome.rows, outcome.lines) == ([("1", "Åsa B"), ("2", None)], [4, 6])
    assert [(line, "format.widths" in reason) for line, _, reason, _ in outcome.rejects] == [(7, True)]


def test_a_cut_off_fixed_width_line_is_rejected():
    outcome = stage("01abc\n02def\n03g", "t.dat", format={"widths": [2, 3], "names": ["id", "v"]})
    assert (outcome.rows, outcome.summary.cut_short) == ([("1", "abc"), ("2", "def")], True)
    assert outcome.protected_keys == [(3,)]


@pytest.mark.parametrize("second", ["city,name", '"City","Name"', "NAME,CITY"])
def test_joined_files_with_their_columns_in_another_order_fail(embedded, second):
    embedded.config(key="name", columns={"name": "text", "city": "text"})
    name = embedded.day(1, f"name,city\nname,Rome\n{second}\nOslo,Bo\n")
    assert "Line 3 is a second header" in embedded.run(code=1)
    assert embedded.status(name) == "failed"
