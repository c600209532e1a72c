"""An unknown column stays visible until the config reads or ignores it."""

import pytest

from tallybook.config.headers import not_ignored
from tallybook.load.asset_checks import Inspector
from tallybook.load.run import open_source
from tallybook.project import Project

FILE = "id,v,Export Time,colour\n1,a,noon,red\n"


@pytest.mark.parametrize(
    ("pattern", "ignored", "kept"),
    [
        ("export_time", "Export Time", "Export Time 2"),
        ("Note *", "note_12", "footnote"),
        ("*.raw", "Price (RAW)", "raw price"),
        ("_*", "_etl_id", "etl_id"),
        ("#", "#", "%"),
        ("a[1]?", "A 1", "a1x"),
    ],
)
def test_patterns_match_as_loosely_as_columns(pattern, ignored, kept):
    assert not_ignored([ignored, kept, kept], (pattern,)) == [kept]


def shown_in(site, header):
    """Return the places that name a header."""
    site.cli("report", "-o", "report.html")
    project = Project(site.root)
    with open_source(project, project.source("t")) as run:
        check = Inspector(project, project.source("t"), run).no_schema_drift(run.log.timeline.by_sqn[1])
    places = {
        "status": site.cli("status").stdout,
        "json": site.read("status", "t")[0]["unknown_columns"],
        "report": (site.root / "report.html").read_text().partition('id="attention"')[2].partition("</section>")[0],
        "preview": site.cli("preview", "t", "t_2024-01-01.csv").stderr,
        "check": check.says,
    }
    return {place for place, text in places.items() if header in text}


def test_it_is_shown_until_the_config_reads_or_ignores_it(embedded):
    everywhere = {"status", "json", "report", "preview", "check"}
    embedded.day(1, FILE)
    embedded.day(2, "id,v\n1,a\n")
    assert "Export Time, colour" in embedded.run()
    embedded.run()
    assert shown_in(embedded, "Export Time") == everywhere

    embedded.config(ignore="export*")
    assert (shown_in(embedded, "Export Time"), shown_in(embedded, "colour")) == (set(), everywhere)
    embedded.day(3, FILE)
    output = embedded.run()
    assert "raw files: colour." in output
    assert "made again" not in output

    embedded.config(columns={"id": "integer", "v": "text", "colour": {"type": "text", "optional": True}})
    embedded.run()
    assert [row["unknown_columns"] for row in embedded.read("status")] == [[], [], []]
    assert "unknown" not in embedded.cli("status").stdout


def test_a_retracted_deliverys_columns_are_not_shown(embedded):
    name = embedded.day(1, FILE)
    embedded.run()
    embedded.cli("retract", "t", name)
    assert embedded.status(name, "unknown_columns") == ([],)
