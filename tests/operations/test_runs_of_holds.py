"""Files that are held behind one another are one matter, and can be decided on together."""

import pytest

import tallybook
from support.site import ids
from tallybook.errors import UsageError
from tallybook.load.asset_checks import checks_of
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention
from tallybook.service.orchestrated.stepwise import StepOutcome, open_stepwise
from tallybook.service.whatif import releases


def dropped(site, last_day=4):
    """Deliver a full file, and then files without 40% of its keys. Return the names of those."""
    site.day(1, ids(1, 100))
    return [site.day(day, ids(1, 60 + day)) for day in range(2, last_day + 1)]


def decided(site):
    return [(row["status"], row["note"]) for row in site.read("status", "t")]


def inbox(site):
    """Each item's title, and the last sentence of its reason."""
    return [(c.title, c.reason.rpartition(". ")[2]) for c in needs_attention(Project(site.root)).concerns]


@pytest.fixture
def tried(monkeypatch):
    """The names of the files that dry runs have accepted."""
    names, released_by = [], releases._released_by
    monkeypatch.setattr(releases, "_released_by", lambda run, d: names.append(d.name) or released_by(run, d))
    return names


def test_a_run_is_one_matter_whose_count_is_what_accepting_loads(embedded, hook, tried):
    embedded.settings(alerts={"webhook": "${HOOK}"})
    first, second = dropped(embedded, 3)
    output = " ".join(embedded.run(code=1).split())
    assert output.count("is held.") == 1 and f"tallybook retract t {first} {second}" in output
    assert "Accepting it also loads 1 later file." in output
    embedded.day(4, ids(1, 64))
    embedded.run(code=1)
    embedded.run(code=1)
    [alert] = hook.texts
    assert f"{first} is held" in alert and "also loads 1 later file." in alert and tried == [first, first]
    assert inbox(embedded) == [(f"{first} is held", "Accepting it also loads 2 later files.")]
    assert embedded.status(second, "status", "loads_with") == ("held", first)
    embedded.config(limits={"deletes": 25})
    assert inbox(embedded) == [(f"{first} is held", "The next run counts those that load once it is accepted.")]
    embedded.cli("accept", "t", first)
    assert decided(embedded) == [("loaded", None)] * 4 and inbox(embedded) == []
    assert not any('"release"' in path.read_text() for path in embedded.root.rglob("manifests/*.json"))


def test_a_file_with_a_cause_of_its_own_is_another_matter(embedded, tried):
    first, second = dropped(embedded, 3)
    smaller, _ = embedded.day(4, ids(1, 20)), embedded.day(5, ids(1, 21))
    embedded.run(code=1)
    assert inbox(embedded) == [
        (f"{name} is held", "Accepting it also loads 1 later file.") for name in (first, smaller)
    ]
    embedded.cli("retract", "t", first)
    assert inbox(embedded)[0][0] == f"{second} is held" and tried == [first, smaller, second, smaller]


def test_holds_that_free_nothing_are_not_all_tried_and_are_grouped_by_cause(embedded, tried):
    names = [embedded.day(day, ids(1, 20) + "x,y\n" * (20 + day)) for day in (1, 2, 3, 4)]
    assert "3 more are held for the same cause" in embedded.run(code=1) and tried == names[:2]


def test_an_orchestrated_step_tells_pending_deltas_with_the_held_one(embedded):
    embedded.config(load="delta")
    first, *_ = embedded.day(1, ids(1, 20) + "x,y\n" * 20), embedded.day(2, ids(1, 2)), embedded.day(3, ids(3, 4))
    project, outcome = Project(embedded.root), StepOutcome()
    with open_stepwise(project, source := project.source("t")) as run:
        run.advance(["raw", "history"], [arrival.name for arrival in run.arrivals()])
        outcome.add_deliveries(source, run.entries, run.check(list(run.entries), list(checks_of(source))))
    [hold] = outcome.holds
    assert hold.startswith(f"{first} is held") and "also loads 2 later files" in hold and "leave all" not in hold
    assert inbox(embedded) == [(f"{first} is held", "Accepting it also loads 2 later files.")]


@pytest.mark.slow
def test_a_run_is_counted_again_once_a_referenced_source_has_changed(embedded):
    (embedded.root / "configs/a.yaml").write_text("files: a/*\nkey: [id]\ncolumns: {id: integer, v: text}")
    (embedded.root / "a").mkdir()
    (embedded.root / "a/a_2024-01-01.csv").write_text(ids(1, 100))
    embedded.config(load="delta", rules={"known": {"column": "id", "references": "a"}})
    embedded.day(1, ids(1, 20) + "x,y\n" * 20), embedded.day(2, ids(1, 2)), embedded.day(3, ids(101, 101))
    assert "also loads 1 later file." in " ".join(embedded.run(code=1).split())
    (embedded.root / "a/a_2024-01-02.csv").write_text(ids(1, 101))
    assert "also loads 2 later files." in " ".join(embedded.run(code=1).split())


def test_a_fault_in_the_dry_run_fails_no_load(embedded, monkeypatch):
    monkeypatch.setattr(releases, "DryRun", lambda *_, **__: 1 / 0)
    dropped(embedded, 3)
    result = tallybook.open(embedded.root).run()
    assert not result.errors and len(inbox(embedded)) == 2


def test_several_files_are_accepted_in_order_of_time_and_only_if_they_need_it(embedded):
    second, third = dropped(embedded, 3)
    fourth, broken, last = embedded.day(4, ids(1, 30)), embedded.day(5, "other\n1\n"), embedded.day(6, ids(1, 5))
    embedded.run(code=1)
    before = decided(embedded)
    assert "no delivery 'typo'" in embedded.cli("accept", "t", second, "typo", code=2).output
    assert "one file" in embedded.cli("retract", "t", second, third, "--sqn", 2, code=2).output
    assert decided(embedded) == before
    names = last, broken, fourth, third, second, second, "t_2024-01-01.csv"
    output = embedded.cli("accept", "t", *names, "--note", "ok", code=1).output
    assert f"Accepted: {second}, {fourth}." in output and f"Not accepted: {broken}, {last}." in output
    assert decided(embedded)[1:] == [("loaded", "ok"), ("loaded", None), ("loaded", "ok"), *before[4:]]


@pytest.mark.slow
def test_several_files_are_retracted_in_one_step(embedded):
    embedded.day(1, ids(1, 50))
    names = [embedded.day(2, ids(1, 100)), embedded.day(3, ids(1, 101)), embedded.day(4, ids(1, 52))]
    embedded.run(code=1)  # the last would load if the others were retracted first
    book = tallybook.open(embedded.root)
    with pytest.raises(UsageError, match="at least one"):
        book.retract("t", [])
    assert book.retract("t", names, note="bad").ok
    assert decided(embedded)[1:] == [("retracted", "bad")] * 3
    ended = "SELECT count(*) AS n, count(DISTINCT known_to) AS times FROM history.t_known WHERE id > 50"
    assert embedded.read("sql", ended) == [{"n": 51, "times": 1}]
    assert book.verify().ok and book.rebuild("t").ok
    assert embedded.read("sql", ended) == [{"n": 51, "times": 1}]
