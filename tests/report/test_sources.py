from dataclasses import replace
from datetime import timedelta

from support.site import ids
from tallybook.project import Project
from tallybook.ui.report import contents, source_charts


def test_every_row_is_shown_and_no_value(site, report):
    site.day(1, ids(1, 30))
    site.day(2, ids(2, 29) + "30,changed\n31,new\n31,new\n32,secret-value,more\n")
    held = site.day(3, ids(1, 5))
    site.run(code=1)
    page = report(site)
    assert page.series("Where every row went") == {
        "inserted": [30, 1, 0],
        "updated": [0, 1, 0],
        "unchanged": [0, 28, 0],
        "duplicates": [0, 1, 0],
        "rejected": [0, 1, 0],
        "not loaded": [0, 0, 5],
    }
    assert page.series("Changes to the history") == {"inserted": [30, 1], "updated": [0, 1], "deleted": [0, 1]}
    assert page.series("Live rows") == {"live rows": [30, len(site.show())]}
    assert [seconds is None for seconds in page.series("Time in each stage")["load"]] == [False, False, True]
    assert "The row has 3 fields where the header has 2 1 1" in page.text
    assert "Rejected Warnings 2024-01 3 1 0 0 0 67 1 0 Rejected rows by column: (whole row) 1" in page.text
    assert "secret-value" not in page.html
    assert page.attention.startswith("2 problems need attention")
    assert f"tallybook accept t {held}" in page.attention

    site.cli("accept", "t", held)
    attention = report(site).attention
    assert attention.startswith("1 problem needs attention")
    assert "1 row rejected from t_2024-01-02.csv" in attention


def test_a_delta_behind_a_held_one_is_not_advised_a_run(embedded, report):
    embedded.config(load="delta")
    embedded.day(1, "id,v\n1,a\n")
    embedded.day(2, "id,v\nbad,a\n")
    embedded.day(3, "id,v\n3,a\n")
    embedded.run(code=1)
    attention = report(embedded).attention
    assert "Accepting it also loads 1 later file." in attention
    assert "tallybook run" not in attention


def test_a_deltas_deletes_are_rows_of_its_file(embedded, report):
    embedded.config(load="delta", change_column="op")
    embedded.day(1, "id,v,op\n1,a,I\n2,b,I\n")
    embedded.day(2, "id,v,op\n1,,D\n")
    embedded.run()
    assert report(embedded).series("Where every row went") == {"inserted": [2, 0], "deleted": [0, 1]}


def test_before_any_load(site, report):
    page = report(site)
    assert "Nothing has been delivered yet It has not been run. To load tallybook run t" in page.attention
    assert page.path.stat().st_size < 50_000  # with no chart, no library


def test_a_broken_config_is_named_but_not_quoted(embedded, report):
    embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.config(load="hunter2")
    page = report(embedded)
    assert "configs/t.yaml, line" in page.attention
    assert "tallybook check t" in page.attention
    assert "hunter2" not in page.html
    assert page.series("Live rows") == {"live rows": [2]}


def test_a_ledger_that_cannot_be_read(embedded, report):
    embedded.day(1, ids(1, 2))
    embedded.run()
    (embedded.root / "data/ledger.sqlite").write_text("damaged" * 1000)
    assert "tallybook doctor" in report(embedded).attention


def test_5000_deliveries_make_few_points_with_the_same_totals(embedded, report):
    embedded.day(1, ids(1, 2))
    embedded.run()
    with Project(embedded.root).ledger() as ledger:
        [first] = ledger.entries("t")
        later = [replace(first, delivery_sqn=n + 1, as_of=first.as_of + timedelta(hours=n)) for n in range(1, 5000)]
        ledger.publish(
            "t", [replace(e, manifest=e.manifest.replace('"sqn":1,', f'"sqn":{e.delivery_sqn},')) for e in later]
        )
    page = report(embedded)
    assert max(len(plot["labels"]) for plot in page.plots.values()) <= source_charts.MOST_POINTS
    assert sum(page.series("Changes to the history")["inserted"]) == 10_000
    assert "The latest 160 of 5,000" in page.text
    assert page.html.count(f"<tr><td>{first.name}<td>") == 5000
    assert len(page.html) < 1_000_000


def test_of_many_sources_those_in_trouble_get_the_sections(embedded, report, monkeypatch):
    monkeypatch.setattr(contents, "MOST_DETAILED", 1)
    (embedded.root / "configs/z.yaml").write_text("files: inbox/**\nkey: [code]\ncolumns: {code: text}")
    embedded.day(1, ids(1, 2))
    embedded.run(code=1)
    page = report(embedded)
    assert ('id="source-z"' in page.html, 'id="source-t"' in page.html) == (True, False)
    assert "The first 1 have a section" in page.text
