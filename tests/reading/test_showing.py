"""`show`, `diff` and shell completion."""

from contextlib import chdir

from click.shell_completion import ShellComplete

from support.marts import DAILY, EVENTS, events, mart
from tallybook.ui.cli import main


def completed(folder, *words):
    with chdir(folder):
        return [item.value for item in ShellComplete(main, {}, "", "").get_completions(list(words[:-1]), words[-1])]


def test_a_source_that_has_not_been_loaded_says_what_to_run(embedded):
    embedded.day(1, "id,v\n1,a\n")
    for command in ["show", "t"], ["diff", "t", "2024-01-01", "2024-01-02"]:
        result = embedded.cli(*command, code=1)
        assert not result.stdout and "`tallybook run t`" in result.stderr
    assert not (embedded.root / "data").exists()
    embedded.run()
    embedded.settings(warehouse="another.duckdb")
    assert "has not been loaded" in embedded.cli("show", "t", code=1).stderr


def test_a_source_whose_deliveries_are_all_held_shows_no_rows(embedded):
    embedded.day(1, "other,columns\n1,a\n")
    embedded.run(code=1)
    assert embedded.read("show", "t") == []


def test_diff_takes_a_key(embedded):
    embedded.day(1, "id,v\n1,a\n2,b\n")
    embedded.day(2, "id,v\n1,c\n2,d\n")
    embedded.run()
    for options in [], ["--known-at", "2999-01-01"]:
        rows = embedded.read("diff", "t", "2024-01-01", "2024-01-02", "--key", "2", *options)
        assert [(row["id"], row["old"], row["new"]) for row in rows] == [(2, "b", "d")]


def test_marts_are_shown_and_names_are_completed(embedded):
    embedded.config(**EVENTS)
    name = embedded.day(1, events(1))
    mart(embedded, "daily", sql=DAILY, end="2024-01-01")
    assert "has not been built" in embedded.cli("show", "marts.daily", code=1).stderr
    assert completed(embedded.root, "accept", "t", "") == []
    embedded.run()
    rows = embedded.read("show", "marts.daily")
    assert rows and rows == embedded.read("sql", "SELECT * FROM marts.daily ORDER BY ALL")
    assert "marts.daily" in embedded.cli("show", "marts.dialy", code=2).stderr
    assert "no history" in embedded.cli("show", "daily", "--as-of", "2024-01-01", code=2).stderr

    assert completed(embedded.root, "show", "") == ["marts.daily", "t"]
    assert completed(embedded.root, "backfill", "d") == ["daily"]
    assert completed(embedded.root, "retract", "t", "t_") == [name]
    assert completed(embedded.root, "retract", "unknown", "") == completed(embedded.root / "inbox", "show", "") == []
