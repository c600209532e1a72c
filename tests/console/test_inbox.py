"""The inbox lists all that needs a person, and follows each change while the console runs."""

import shutil

import pytest

from support.inboxes import skip_ahead
from support.site import ids
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention

CALM = "Nothing needs attention"


def states(site):
    return [(concern.subject, concern.state) for concern in needs_attention(Project(site.root)).concerns]


@pytest.fixture
def loaded(embedded):
    embedded.day(1, ids(1, 100))
    embedded.run()
    return embedded


def test_a_held_file_is_listed_until_it_is_decided(site, console):
    assert "It has not been run" in console.text("/")
    site.day(1, ids(1, 100))
    site.run()
    assert CALM in console.text("/")
    name = site.day(2, ids(1, 10))
    site.run(code=1)
    assert 'href="/sources/t/deliveries/2">Review and decide' in console.get("/").text
    assert "healthy" not in console.text("/") + console.text("/sources")
    site.cli("accept", "t", name)
    assert CALM in console.text("/")


def test_the_worst_comes_first_and_names_stay_text(loaded, embedded_console):
    loaded.day(2, "id,v,<i>new\n" + "".join(f"{n},v{n},1\n" for n in [*range(1, 200), "x"]))
    loaded.day(3, ids(1, 10))
    loaded.day(4, "other\n1\n")
    loaded.run(code=1)
    assert [state for _, state in states(loaded)][-3:] == ["held", "rejects", "unknown columns"]
    page = embedded_console.get("/").text
    assert 'href="/sources/t/deliveries/2?show=rejects"' in page
    assert "&lt;i&gt;new" in page and "<i>new" not in page
    assert "is held" not in embedded_console.text("/?state=rejects")


def test_a_broken_config_is_listed_until_it_is_mended(loaded, embedded_console):
    assert CALM in embedded_console.text("/")
    loaded.config(key=["nope"])
    assert "configs/t.yaml, line" in embedded_console.text("/")
    loaded.config(key=["id"])
    assert CALM in embedded_console.text("/")


def test_a_config_that_has_gone(loaded):
    (loaded.root / "configs/t.yaml").unlink()
    assert states(loaded) == [("t", "no config")]


def test_a_pattern_that_matches_nothing(embedded, embedded_console):
    embedded.run()
    assert "No file matches inbox/**" in embedded_console.text("/")


def test_an_origin_that_failed_is_listed_until_a_run_works(site, monkeypatch):
    site.day(1, ids(1, 100))
    site.config(files="${VENDOR_FOLDER}/*.csv")
    monkeypatch.setenv("VENDOR_FOLDER", "inbox")
    site.run()
    monkeypatch.delenv("VENDOR_FOLDER")
    assert site.cli("run", code=None).exit_code
    monkeypatch.setenv("VENDOR_FOLDER", "inbox")
    assert states(site) == [("t", "stopped")]
    site.run()
    assert states(site) == []


def test_a_refused_config_change(loaded, embedded_console):
    loaded.config(columns={"id": "integer", "v": "integer"})
    assert states(loaded) == [("t", "changed")]
    loaded.run(code=1)
    assert "tallybook rebuild t --confirm" in embedded_console.text("/")
    loaded.config(columns={"id": "integer", "v": "text"})
    assert CALM in embedded_console.text("/")


def test_a_source_becomes_overdue_although_nothing_has_changed(loaded, embedded_console, monkeypatch):
    loaded.config(expect="daily")
    assert CALM in embedded_console.text("/")
    skip_ahead(monkeypatch, 2 * 86_400)
    assert "A delivery is overdue" in embedded_console.text("/")


def test_a_lost_ledger_is_not_called_healthy(loaded):
    for file in loaded.root.glob("data/ledger.sqlite*"):
        file.unlink()
    assert states(loaded) == [("ledger", "unavailable")]


def test_a_mart_that_is_unbuilt_edited_or_failing(loaded, embedded_console):
    def mart(query):
        (loaded.root / "configs/marts").mkdir(exist_ok=True)
        (loaded.root / "configs/marts/m.yaml").write_text("start: 2024-01-01\nend: 2024-01-02\n")
        (loaded.root / "configs/marts/m.sql").write_text(query)

    mart("SELECT DATE '{{ ds }}' AS date, count(*) AS n FROM history.t_current")
    assert states(loaded) == [("marts.m", "not built")]
    loaded.run()
    assert states(loaded) == []
    mart("SELECT DATE '{{ ds }}' AS date, CAST(v AS INTEGER) AS n FROM history.t_current")
    assert states(loaded) == [("marts.m", "out of date")]
    loaded.run(code=1)
    assert 'href="/marts/m?from=2024-01-01&amp;to=2024-01-01">See why' in embedded_console.get("/").text


def test_many_sources_are_paged_and_found_by_name(embedded, embedded_console):
    for number in range(60):
        shutil.copy(embedded.root / "configs/t.yaml", embedded.root / f"configs/s{number:02}.yaml")
    assert "51–61 of 61" in embedded_console.text("/?page=2")
    page = embedded_console.get("/sources?q=S59").text
    assert "/sources/s59" in page and "/sources/s58" not in page
    assert "whole number" in embedded_console.text("/?page=0", 400)
