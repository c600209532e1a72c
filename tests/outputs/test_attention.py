"""An output that is behind shows in `status`, the inbox and one alert, until it has caught up."""

import pytest

from support.flaky_output import raising
from support.inboxes import skip_ahead
from support.site import ids
from tallybook.plugins import OutputError, TableError
from tallybook.project import Project
from tallybook.service.attention.inbox import needs_attention
from tallybook.service.attention.outbox import KEY, Journal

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
    assert "t_versions, u_versions" in text and "other alert" not in text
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


def test_a_mistake_in_the_entries_is_alerted_once_and_stops_no_load(site, hook):
    set_outputs(site, copy={"flaky": "there", "colour": "red"})
    for _ in range(2):
        assert "outputs.copy.colour" in site.run(code=2)
    assert inbox(site) == [("outputs.copy", "config error")] and len(hook.texts) == 1 and len(site.show()) == 2


def test_stores_that_cannot_be_opened_for_an_output_are_its_failure(site, hook):
    (work := site.root / "data/locks/outputs.copy.lock").mkdir(parents=True)
    site.run(code=1)
    assert inbox(site) == [("outputs.copy", "stopped")] and len(hook.texts) == 1
    work.rmdir()
    site.run()
    assert not inbox(site) and not open_alerts(site)
