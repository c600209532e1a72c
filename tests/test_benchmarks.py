"""The benchmark's data, checks and verdicts. Nothing here is about speed."""

import json
import re
from dataclasses import asdict
from xml.etree import ElementTree

import pytest
from benchmarks import chart, data, reads, report, tools
from benchmarks.bench import LATER, Bench, Comparison, Result
from benchmarks.data import Deltas, Rewritten, Snapshots
from benchmarks.processes import Failed
from benchmarks.races import against_fastest

from support.example import REPOSITORY


def runs(*seconds):
    return [{"seconds": each, "peak_mb": 100, "raw_mb": 1, "staged_mb": 1} for each in seconds]


def test_a_snapshot_changes_as_stated():
    assert Snapshots(1000).expected([0, 1]) == (1000 + 10 + 20, 1000 + 10, 1000 + 10 - 5)
    assert Snapshots(1000, has_rejects=True).expected([0]) == (950, 950, 950)
    assert [Rewritten(1000).expected(range(days)).versions for days in (2, 3)] == [1000, 2000]


@pytest.mark.parametrize(
    "series", [Snapshots(1000), Rewritten(200), Deltas(400, changed=4), Snapshots(1000, grows=False, has_rejects=True)]
)
def test_the_files_give_the_expected_counts_with_a_day_missing_and_once_it_has_come(series, tmp_path):
    data.write(series, 3, tmp_path)
    with tools.site("Tallybook", "DuckDB", tmp_path) as site:
        feed = tools.Feed(site, series)
        feed.deliver(0, 2)
        sample = feed.deliver(1)
    assert sample["raw_mb"] == pytest.approx(sample["file_mb"], abs=0.001)


def test_a_wrong_history_is_noticed(tmp_path):
    series = Snapshots(200)
    data.write(series, 1, tmp_path)
    file = series.file(0, tmp_path)
    file.write_bytes(b"".join(file.read_bytes().splitlines(keepends=True)[:-1]))
    with pytest.raises(Failed, match="wrong history"):
        Bench(200, tmp_path).load(series, 1)


def test_a_peer_that_fails_is_reported_and_the_rest_kept(tmp_path):
    data.write(Snapshots(200), 1, tmp_path)
    race = Bench(200, tmp_path).race(Snapshots(200), 1, ("dlt",), "DuckDB")  # it is not installed
    assert (list(race.samples), race.problems) == (["Tallybook"], ["dlt on DuckDB failed: FileNotFoundError"])


@pytest.mark.parametrize(
    ("rivals", "judged"),
    [
        ({"dlt": 5, "dbt": 3.1, "SQLMesh": 4}, ["3.10 times as fast", "at least 3", "met"]),
        ({"dlt": 5, "dbt": 2.9, "SQLMesh": 4}, ["2.90 times as fast", "at least 3", "**missed**"]),
        ({"dlt": 5, "pandas": 1}, ["5.00 times as fast", "at least 3", "undecided"]),
    ],
)
def test_the_verdict_is_against_the_fastest_rival(rivals, judged):
    race = Result(samples={tool: runs(9, seconds) for tool, seconds in {"Tallybook": 1, **rivals}.items()})
    assert [report.judged(each) for each in against_fastest("work", race, LATER, 3)] == [judged]


def test_reads_are_judged_against_the_faster_peer_and_only_if_the_sums_agree():
    def reading(ms, as_of_sum):
        return {"current": {"ms": ms, "sums": [1]}, "as of": {"ms": ms, "sums": [as_of_sum]}}

    readings = {"Tallybook": reading(9, 2), "dlt": reading(5, 2), "dbt": reading(4, 3)}
    reads.compare(result := Result(), "DuckDB", readings)
    assert list(map(report.judged, result.comparisons)) == [["2.25 times as much", "at most 2", "**missed**"]]
    assert result.problems == ["`as of` on DuckDB failed: other sums than those of dbt"]


def test_the_page_keeps_its_prose_and_the_chart_is_to_scale():
    samples = {"Tallybook, DuckDB": runs(9, 1, 1, 4), "dlt, DuckDB": runs(9, 8, 8, 8)}
    figures = {"current, DuckDB": {"Tallybook": 5, "dlt": 10}}
    result = Result([Comparison("work", 13, "less", 1, 12)], samples, figures=figures)
    records = {"twelve": asdict(result) | {"rows": 1000, "date": "2024-01-01", "machine": "made up", "pins": {}}}
    markers = "".join(f"<!-- bench: {name} -->\n<!-- /bench -->\n" for name in report.SECTIONS)
    page = report.filled(f"Before.\n{markers}After.\n", records)
    assert page.startswith("Before.\n") and page.endswith("After.\n") and report.filled(page, records) == page
    assert "| 13 s | less: 1 s | 13.00 times as much | at most 12 | **missed** |" in page
    assert "| DuckDB | 2.00 s | 4.0 times as fast as dlt | 0.50 times dlt's time | not measured |" in page
    assert "| DuckDB | Tallybook | 2 to 4 | 2.00 s | 1.00 s | 4.00 s | 9.00 s | 100 MB |" in page
    widths = [float(bar.get("width")) for bar in ElementTree.fromstring(chart.svg(records)).findall("{*}rect")]
    assert [chart.BAR / width for width in widths] == [4, 1, 2, 1]


def test_the_pages_show_each_table_of_the_stored_results_once():
    records = json.loads((REPOSITORY / "benchmarks/results.json").read_text())
    pages = "".join((REPOSITORY / page).read_text() for page in report.PAGES)
    assert sorted(found[2] for found in report.MARKED.finditer(pages)) == sorted(report.SECTIONS)
    assert report.filled(pages, records) == pages, "run `make bench ONLY=--render`"
    leads = re.compile(r"[\d.]+ times as fast")
    assert leads.findall((REPOSITORY / "README.md").read_text()) == leads.findall(report.headline(records))
