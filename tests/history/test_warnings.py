"""A delivery that repeats the one before it, or has a very unusual size, loads with a warning."""

import pytest

from support.console import serving
from support.inboxes import skip_ahead
from support.site import DEFAULT_SOURCE, ids
from tallybook.adapters.ledger.series import Series
from tallybook.load.asset_checks import checks_of
from tallybook.load.run import open_source
from tallybook.model.kinds import Kind
from tallybook.model.warnings import Load, find_warnings
from tallybook.orchestration.partitions import _state
from tallybook.project import Project
from tallybook.service.attention.inbox import SourceMemory, needs_attention
from tallybook.service.attention.sources import delivery_findings
from tallybook.service.orchestrated.stepwise import open_stepwise

DAY = 24 * 3600
SAME, DELTA, SOUTH = {"changed": 0}, {"kind": Kind.DELTA}, {"named_scope": "south"}
FIVE = [{}] * 5


def sized(*rows):
    return [{"rows": count} for count in rows]


# Each case has the loads, by how they differ from a snapshot of 100 rows with changes, and the numbers that warn.
CASES = {
    "a repeat": ([*FIVE, SAME], {6: "no_change"}),
    "a repeat after four": ([*FIVE[1:], SAME], {}),
    "only the first of two repeats": ([*FIVE, SAME, SAME], {6: "no_change"}),
    "a table that often rests": ([*FIVE[1:], SAME, *FIVE[1:], SAME], {}),
    "the same bytes under a name that changes rows": ([*FIVE, {"checksum": "5"}], {6: "no_change"}),
    "an idle delta": ([*[DELTA] * 5, DELTA | SAME], {}),
    "a snapshot that agrees with the deltas": ([*FIVE, DELTA, SAME], {}),
    "an old snapshot after a delta": ([*FIVE, DELTA, {"checksum": "5"}], {7: "no_change"}),
    "another scope between": ([*FIVE, SOUTH | SAME, SAME], {7: "no_change"}),
    "a repeat where each file has its own scope": (
        [*({"row_scope": day} for day in range(5)), SAME | {"row_scope": 4}],
        {6: "no_change"},
    ),
    "many scopes that rest": ([{"row_scope": n % 7, "changed": int(n < 7)} for n in range(14)], {}),
    "five times": ([*FIVE, *sized(500, 501)], {7: "unusual_size"}),
    "a fifth": ([*FIVE, *sized(20, 19)], {7: "unusual_size"}),
    "large after four": ([*FIVE[1:], *sized(900)], {}),
    "few rows": (sized(1, 1, 1, 1, 1, 11, 12), {7: "unusual_size"}),
    "a lasting change": ([*FIVE * 9, *sized(*[900] * 20)], dict.fromkeys(range(46, 51), "unusual_size")),
    "another kind or scope": ([*FIVE, *({"rows": 1} | other for other in (DELTA, SOUTH, {"row_scope": "x"}))], {}),
}


def test_which_loads_warn(embedded):
    source = Project(embedded.root).source("t")
    for case, (differences, expected) in CASES.items():
        loads = [
            Load(sqn, f"{sqn}.csv", Kind.SNAPSHOT, "", None, str(sqn), 100, 1)._replace(**different)
            for sqn, different in enumerate(differences, 1)
        ]
        assert {sqn: warning.rule for sqn, [warning] in find_warnings(source, loads).items()} == expected, case
        assert find_warnings(source.but(allow=("no_change", "unusual_size")), loads) == {}


def deliver(site, days=range(1, 7)):
    """Five files with changes, and on the sixth day the fifth again."""
    return [site.day(day, ids(1, 30 + min(day, 5))) for day in days][-1]


def opened(site):
    project = Project(site.root)
    return open_source(project, project.source("t"))


def test_a_warning_is_told_once_and_shown_for_seven_days(embedded, hook, monkeypatch):
    embedded.settings(alerts={"webhook": "${HOOK}"})
    deliver(embedded, range(1, 6))
    embedded.run()
    name, says = deliver(embedded, [6]), "It repeats t_2024-01-05.csv: it has the same bytes"
    assert says in embedded.cli("plan").output and says in embedded.cli("preview", "t", name).output
    assert f"Warning: {name}: {says}" in embedded.run()
    assert "`allow: no_change`" in embedded.status(name, "warning")[0]
    skip_ahead(monkeypatch, 6 * DAY)
    assert says not in embedded.cli("rebuild", "t").output
    project, memory = Project(embedded.root), SourceMemory()
    assert [(c.state, c.sqn) for c in needs_attention(project, memory).concerns] == [("warning", 6)]
    skip_ahead(monkeypatch, DAY)
    assert needs_attention(project, memory).concerns == [] and embedded.status(name, "warning") == (None,)
    assert [says in text for text in hook.texts] == [True]
    with serving(embedded.root) as console:
        page = console.get("/sources/t/deliveries/6").text
    assert says in page and '/sources/t/deliveries/5">Open the earlier' in page


def test_a_late_file_completes_a_warning_and_outdates_its_partition(embedded):
    def state():
        with opened(embedded) as run:
            [entry] = (entry for entry in run.entries.values() if entry.name == name)
            return _state(run.log.source, entry, Series(run.log.source, run.entries.values()))

    deliver(embedded, range(2, 6))
    name = embedded.day(6, ids(2, 35) + "1,v1\n")
    assert "Warning" not in embedded.run()
    before = state()
    deliver(embedded, [1])
    assert f"Warning: {name}: It repeats t_2024-01-05.csv: its bytes differ, but it changes no row" in embedded.run()
    assert state() != before


def test_each_named_scope_has_its_own_usual_size_and_many_warnings_are_one_line(embedded):
    columns = DEFAULT_SOURCE["columns"] | {"region": {"type": "text", "from_name": "^([a-z]+)_"}}
    embedded.config(columns=columns, key=["region", "id"], scope=["region"])
    for day in range(1, 8):
        embedded.put(f"north_2024-01-0{day}.csv", ids(1, 100 + day))
        embedded.put(f"south_2024-01-0{day}.csv", ids(1, day if day < 6 else 100 + day))
    [line] = [line for line in embedded.run().splitlines() if "Warning" in line]
    assert "south_2024-01-07.csv (and 1 earlier): It has 107 rows, and the 6 before it usually had 4." in line


def test_an_import_is_not_among_the_five(embedded):
    (embedded.root / "old.csv").write_text("id,v,valid_from,valid_to\n1,v1,2023-01-01,\n")
    embedded.cli("import", "t", "old.csv")
    deliver(embedded, range(2, 7))
    assert "Warning" not in embedded.run()


@pytest.mark.parametrize("by", ["run", "orchestrator"])
def test_the_config_s_own_warnings_are_recorded_and_send_no_alert(embedded, by):
    embedded.config(rules={"small": {"max_rows": 34, "warn": True}})
    deliver(embedded)
    project = Project(embedded.root)
    source = project.source("t")
    if by == "run":
        assert embedded.run().count("breaks the rule small") == 1
    with open_stepwise(project, source) as run:
        run.advance(["raw", "history"], [path.name for path in (embedded.root / "inbox").iterdir()])
        entries = list(run.entries)
        [checked] = run.check([max(entries, key=lambda entry: entry.as_of)], list(checks_of(source)))
    warned = {check.name: found.counts for check, found in checked.verdicts.items() if found.outcome != "pass"}
    assert warned == {"rule_small": {"rows": 35}, "no_change": {"changed": 0, "earlier_with_changes": 5}}
    [concerns] = delivery_findings(source, entries).values()
    assert [(c.sqn, bool(c.key)) for c in concerns] == [(6, False), (6, True), (5, False)]
    assert embedded.status("t_2024-01-05.csv", "warning") == ("It breaks the rule small (rows: 35).",)
    embedded.config(rules=None)
    assert embedded.status("t_2024-01-05.csv", "warning") == (None,)
