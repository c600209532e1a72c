"""An output that is behind shows in `status`, the inbox and one alert, until it has caught up."""

import re
import subprocess
import sys
import threading

import pytest

import tallybook
from support.console import serving, words
from support.example import contents
from support.flaky_output import raising
from support.inboxes import skip_ahead
from support.marts import mart
from support.site import Site, ids
from support.stores import Embedded
from tallybook.plugins import OutputError, TableError
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention
from tallybook.service.attention.outbox import KEY, Journal
from tallybook.ui.console import visit

DOWN = raising(OutputError("It cannot be reached.", permanent=True))


@pytest.fixture
def site(embedded, hook, flaky):
    """A project with the sources t and u, an output, and alerts."""
    (embedded.root / "configs/u.yaml").write_text((embedded.root / "configs/t.yaml").read_text())
    embedded.day(1, ids(1, 2))
    set_outputs(embedded, copy={"flaky": "there"})
    return embedded


def set_outputs(site, **outputs):
    site.settings(alerts={"webhook": "${HOOK}"}, wait=0, outputs=outputs)


def inbox(site):
    return [(concern.subject, concern.state) for concern in needs_attention(Project(site.root)).concerns]


def open_alerts(site):
    return Journal.parse(Project(site.root).store().read(KEY)).alerts


def test_an_outage_is_one_matter_until_every_table_has_caught_up(site, flaky, hook):
    site.run()
    site.day(2, ids(1, 3))
    flaky.on_open = DOWN
    site.run(code=1)
    site.cli("run", "u", code=1)
    [text] = hook.texts
    assert "outputs.copy: it is behind" in text and "cannot be reached" in text and "run outputs.copy" in text
    assert "t_versions, u_versions. It cannot be reached.\n" in text and "other alert" not in text
    assert inbox(site) == [("outputs.copy", "stopped")]

    flaky.on_open = lambda: None
    site.cli("run", "t")
    assert inbox(site) == [("outputs.copy", "behind")] and open_alerts(site)
    site.cli("run", "u")
    assert not inbox(site) and not open_alerts(site) and len(hook.texts) == 1

    flaky.on_open = DOWN
    site.cli("run", "outputs.copy", code=1)
    flaky.on_open = lambda: None
    site.cli("run", "u")  # the warehouse has not changed, so one table shows that all is well
    assert not inbox(site) and not open_alerts(site) and len(hook.texts) == 2


def test_resending_ends_the_matter(site, flaky):
    flaky.on_open = DOWN
    site.run(code=1)
    flaky.on_open = lambda: None
    site.cli("resend", "copy")
    assert not inbox(site) and not open_alerts(site)


@pytest.mark.parametrize("outputs", [{}, {"copy": {"flaky": "there", "only": ["u"]}}])
def test_the_matter_ends_when_the_output_or_the_table_is_taken_out(site, flaky, hook, outputs):
    flaky.on_write = lambda table: table == "t_versions" and raising(TableError("It is refused."))()
    site.run(code=1)
    site.cli("run", "u")
    assert flaky.written == ["u_versions"] and len(hook.texts) == 1 and open_alerts(site)
    set_outputs(site, **outputs)
    site.cli("run", "u")
    assert not inbox(site) and not open_alerts(site)


def test_a_table_that_another_process_is_writing_alerts_only_after_an_hour(site, hook, monkeypatch):
    with Project(site.root).ledger() as ledger:
        ledger.prepare()
        with ledger.lock("outputs.copy"):
            assert "The output copy is in use" in site.run(code=1)
            assert inbox(site) == [("outputs.copy", "behind")] and not hook.texts
            skip_ahead(monkeypatch, 3601)
            site.run(code=1)
    assert len(hook.texts) == 1 and "it is behind the warehouse" in hook.texts[0]


def test_a_run_that_catches_up_sends_no_alert_however_late_it_comes(site, hook, monkeypatch):
    set_outputs(site)
    site.run()
    set_outputs(site, copy={"flaky": "there"})
    site.cli("run", "t")
    assert inbox(site) == [("outputs.copy", "behind")]
    skip_ahead(monkeypatch, 86_400)
    site.run()
    assert not inbox(site) and not hook.texts


@pytest.mark.parametrize(
    ("entries", "says"), [({"flaky": "there", "colour": "red"}, ".colour: unknown"), (None, ": an output is a name")]
)
def test_a_mistake_in_the_entries_is_alerted_once_and_stops_no_load(site, hook, entries, says):
    set_outputs(site, copy=entries)
    for _ in range(2):
        assert re.search(rf"tallybook.yaml, line \d: outputs.copy{says}", site.run(code=2))
    assert inbox(site) == [("outputs.copy", "config error")] and len(hook.texts) == 1 and len(site.show()) == 2


def test_stores_that_cannot_be_opened_for_an_output_are_its_failure(site, hook):
    (work := site.root / "data/locks/outputs.copy.lock").mkdir(parents=True)
    site.run(code=1)
    assert inbox(site) == [("outputs.copy", "stopped")] and len(hook.texts) == 1
    work.rmdir()
    site.run()
    assert not inbox(site) and not open_alerts(site)


def test_status_and_the_pages_say_which_tables_are_behind_and_why(site, flaky):
    mart(site, "total", "SELECT count(*) AS n FROM history.t", every="change")
    site.run()
    site.day(2, ids(1, 3))
    flaky.on_write = lambda table: table != "u_versions" and raising(TableError("It is refused."))()
    site.run(code=1)
    tables = site.read("status", "outputs.copy")
    assert [(t["table"], t["status"], t["reason"], bool(t["behind_since"])) for t in tables] == [
        ("t_versions", "behind", "It is refused.", True),
        ("u_versions", "up to date", None, False),
        ("marts_total", "behind", "It is refused.", True),
    ]
    assert "t_versions" in (text := site.cli("status", "t").stdout) and "marts_total" not in text
    assert "outputs.copy is behind" in site.cli("status", "--format", "csv").stderr
    assert [row["source"] for row in site.read("status")] == ["t", "t", "u", "u"]
    with serving(site.root) as console:
        assert "outputs.copy · It is behind" in console.text("/") and "sources/outputs" not in console.get("/").text
        for page in "/sources/t", "/marts/total":
            assert "The output copy is behind It is refused." in console.text(page)
        assert "copy u_versions up to date" in console.text("/sources/u")


def test_each_request_updates_the_tables_that_it_concerns(site, flaky):
    mart(site, "total", "SELECT count(*) AS n FROM history.t", every="change")
    project = tallybook.open(site.root)

    def written(result):
        return list(result.outputs["table"])

    assert written(project.run("outputs.copy")) == [] and site.show() == []
    assert written(project.run("t")) == ["t_versions", "marts_total"]
    assert written(project.backfill("total")) == ["marts_total"]
    flaky.positions.clear()
    assert written(project.run("marts.total")) == ["marts_total"]
    site.config(enabled=False)
    assert written(project.run()) == ["t_versions", "u_versions"]
    flaky.on_open = DOWN
    result = project.rebuild("t")
    assert (result.exit_code, list(map(str, result.errors))) == (1, ["It cannot be reached."])
    assert set(project.outputs()["status"]) == {"behind"}
    assert "Did you mean 'copy'?" in site.cli("run", "outputs.cpy", code=2).output


def test_a_project_that_only_reads_the_lake_alerts_once_and_writes_nothing_there(site, flaky, hook, tmp_path_factory):
    set_outputs(site)
    site.run()
    reader = Site(root := tmp_path_factory.mktemp("reader"), Embedded(root))
    lake = site.root / "data/lake"
    reader.settings(lake=str(lake), alerts={"webhook": "${HOOK}"}, outputs={"copy": {"flaky": "there"}})
    before, flaky.on_open = contents(lake), DOWN
    for _ in range(2):
        reader.run(code=1)
    assert len(hook.texts) == 1 and contents(lake) == before
    assert [table["status"] for table in reader.read("status", "--outputs")] == ["unknown"]


def test_a_project_without_outputs_imports_nothing_of_them(embedded):
    embedded.settings(alerts={"webhook": "${HOOK}"})
    embedded.day(1, ids(1, 2))
    script = """
import sys
from tallybook.ui.cli import main
for command in "run", "status":
    try:
        main([command])
    except SystemExit as ended:
        assert not ended.code
print(*sys.modules, file=sys.stderr)
"""
    done = subprocess.run([sys.executable, "-c", script], cwd=embedded.root, capture_output=True, text=True, check=True)
    ours = r"tallybook\.(?!ui\.cli\.output$).*output"  # that module prints results
    assert "tallybook.load.run" in (modules := done.stderr.split())
    assert [name for name in modules if re.match(rf"{ours}|(deltalake|pyiceberg|dlt)\b", name)] == []


def test_a_secret_reaches_no_message_file_alert_or_page(site, flaky, hook, monkeypatch):
    monkeypatch.setenv("LOGIN", "hush-variable")
    monkeypatch.setenv("PLACE", "db://me:hush-url-variable@host/db")
    options = {"password": "hush-literal", "login": "${LOGIN}", "url": "${PLACE}", "odbc": "UID=me;PWD={hush;odbc}"}
    url = "db://me:hush%2Furl@host/db?token=hush-query"
    set_outputs(site, copy={"flaky": url, "options": options}, wrong={"flaky": url, "password": "hush-misplaced"})
    quoted = f"{url} hush-literal hush-variable hush-url-variable hush/url hush-query hush;odbc"
    flaky.on_open = raising(RuntimeError(f"refused {quoted}"))  # as a library does
    shown = [site.cli("run", "u", code=2).output]
    flaky.on_open = raising(OutputError(f"refused {quoted}", permanent=True))  # as a plugin does that quotes it
    commands = [["run"], ["status"], ["status", "--outputs", "--format", "json"], ["doctor"], ["check"], ["report"]]
    shown += [site.cli(*command, code=None).output for command in commands]
    with serving(site.root) as console:
        shown += [console.get(page).text for page in ("/", "/sources/t")]
    files = [path.read_bytes().decode("latin-1") for path in (site.root / "data").rglob("*") if path.is_file()]
    assert "refused" in shown[0] and any("outputs.copy" in text for text in hook.texts)
    assert re.findall(r"hush\S*", " ".join([*shown, *files, *hook.texts])) == []


def test_a_slow_output_keeps_neither_a_decision_nor_a_page_waiting(embedded, monkeypatch):
    monkeypatch.setattr(visit, "LONGEST_FOLLOW_UP", 0)
    file = embedded.day(1, ids(1, 2))
    embedded.day(2, ids(1, 3))
    embedded.run()
    embedded.settings(outputs={"Misnamed": {"delta": "others"}, "copy": {"delta": "tables"}}, wait=600)
    with serving(embedded.root) as console, Project(embedded.root).ledger() as ledger:
        with ledger.lock("outputs.copy"):
            form = console.get(path := "/sources/t/deliveries/1/retract").text
            seen = re.search(r'name="seen" value="(\w+)"', form)[1]
            assert "Retracted by" in words(console.post(path, {"file": file, "seen": seen}))
            assert "The output copy is behind" in console.text("/sources/t")
        for thread in (thread for thread in threading.enumerate() if thread.name == "output update"):
            thread.join()
        assert "copy t_versions up to date" in console.text("/sources/t")
