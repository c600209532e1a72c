"""Trouble in, messages out: each once."""

import json
import ssl
from datetime import UTC, datetime, timedelta

import pytest
import trustme
from aiosmtpd.smtp import AuthResult

from support.inboxes import TOKEN, skip_ahead, smtp
from support.servers import free_port
from support.site import ids
from tallybook.project import Project
from tallybook.service.attention.outbox import Journal
from tallybook.ui.report.contents import gather

WEBHOOK = {"webhook": "${HOOK}"}
BAD = "id,v\nprivate-cell,a\n"


def test_a_hold_is_sent_once_with_its_remedy_even_if_the_ledger_is_lost(site, hook):
    site.settings(alerts=WEBHOOK)
    site.day(1, ids(1, 2))
    site.run()
    assert hook.texts == []
    held = site.day(2, BAD)
    site.run(code=1)
    site.stores.drop("ledger")
    site.run(code=1)
    [text] = hook.texts
    assert f"t: {held} is held" in text and "are rejected" in text and f"tallybook accept t {held}" in text
    assert "private-cell" not in text
    site.day(3, 'id,v\n1,"a')
    site.run(code=1)
    assert "is failed" in hook.texts[1] and held not in hook.texts[1]


def test_a_decision_s_note_is_in_no_alert(embedded, hook):
    embedded.day(1, ids(1, 100))
    held = embedded.day(2, ids(1, 10))
    embedded.day(3, ids(1, 10))
    embedded.run(code=1)
    embedded.settings(alerts=WEBHOOK)
    embedded.cli("retract", "t", held, "--note", "private-note")
    assert hook.texts and "private-note" not in str(hook.texts)


def test_an_alert_links_to_its_page_in_the_console(embedded, hook):
    embedded.settings(alerts=WEBHOOK, console_url="https://tally.example/")
    embedded.day(1, BAD)
    embedded.run(code=1)
    assert "To look at it: https://tally.example/sources/t/deliveries/1\n" in hook.texts[0]


def test_many_holds_are_one_message(embedded, hook):
    embedded.settings(alerts=WEBHOOK)
    for day in range(1, 24):
        embedded.day(day, "other\n1\n")
    embedded.run(code=1)
    [text] = hook.texts
    assert "and 22 other alerts" in text and "22 more have the same cause" in text
    assert text.count("has no column for") == 1


@pytest.mark.parametrize("status", [500, 302])
def test_only_the_channel_that_failed_is_tried_again(embedded, hook, status):
    with smtp() as box:
        embedded.settings(alerts=WEBHOOK | {"email": box.settings | {"tls": "none"}})
        embedded.day(1, BAD)
        hook.status = status
        output = embedded.run(code=1)
        assert f"HTTP {status}" in output and TOKEN not in output
        hook.status = 200
        embedded.run(code=1)
        embedded.run(code=1)
    assert (len(box.mails), len(hook.texts)) == (1, 1)


def test_a_name_stays_text(embedded, hook):
    with smtp() as box:
        embedded.settings(alerts=WEBHOOK | {"email": box.settings | {"tls": "none"}})
        embedded.put("<!channel>```é\r\nBcc: c@example.com =?utf-8?q?=0AX-Added:_1?=.csv", BAD)
        embedded.run(code=1)
    [text], [mail] = hook.texts, box.mails
    assert "&lt;!channel&gt;" in text and "<" not in text and text.count("```") == 2
    assert "é  Bcc" in mail["Subject"] and not {"Bcc", "X-Added"} & set(mail)


@pytest.mark.parametrize(
    ("is_trusted", "password", "complaint"),
    [(True, "made-up-right", None), (True, "made-up-wrong", "refused the login"), (False, "made-up-right", "verified")],
)
@pytest.mark.filterwarnings("ignore:Session.login_data")
def test_mail_needs_a_verified_certificate_and_the_login(embedded, monkeypatch, is_trusted, password, complaint):
    authority, context = trustme.CA(), ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    (authority if is_trusted else trustme.CA()).cert_pem.write_to_path(pem := embedded.root / "authority.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(pem))
    monkeypatch.setenv("SMTP_PASSWORD", password)

    def check(server, session, envelope, mechanism, login):
        return AuthResult(success=login.password == b"made-up-right", handled=False)

    with smtp(tls_context=context, require_starttls=True, auth_required=True, authenticator=check) as box:
        embedded.settings(alerts={"email": box.settings | {"user": "u", "password": "${SMTP_PASSWORD}"}})
        embedded.day(1, BAD)
        output = embedded.run(code=1)
    assert len(box.mails) == (complaint is None)
    assert (complaint or "") in output and password not in output


def test_mail_does_not_fall_back_to_plain_text(embedded):
    with smtp() as box:
        embedded.settings(alerts={"email": box.settings})
        embedded.day(1, BAD)
        assert "does not offer STARTTLS" in embedded.run(code=1)
    assert box.mails == []


@pytest.mark.parametrize("store", ["lake", "ledger", "warehouse"])
def test_an_outage_is_sent_once_and_its_return_again(embedded, hook, store):
    (embedded.root / "file").touch()
    broken = "file/lake" if store == "lake" else f"postgresql://u:made-up-password@127.0.0.1:{free_port()}/d"
    embedded.day(1, ids(1, 2))
    for outages in 1, 2:
        embedded.settings(alerts=WEBHOOK, retries=0, **{store: broken})
        embedded.run(code=1)
        embedded.run(code=1)
        embedded.settings(alerts=WEBHOOK)
        embedded.run()
        assert len(hook.texts) == outages
    assert "tallybook doctor" in hook.texts[0] and "made-up-password" not in hook.texts[0]


def test_a_gap_is_overdue_once_whatever_is_rebuilt_or_touched(embedded, hook):
    embedded.settings(alerts=WEBHOOK)
    embedded.config(expect="daily")
    embedded.day(1, ids(1, 2))
    embedded.run()
    manifest = json.loads(embedded.stores.read_lake(key := "t/manifests/000001.json"))
    for hours, sent in (25, 0), (27, 1), (60, 1):
        manifest["events"][0]["at"] = (datetime.now(UTC) - timedelta(hours=hours)).isoformat()
        embedded.stores.write_lake(key, json.dumps(manifest).encode())
        embedded.day(1, ids(1, 2))
        embedded.cli("rebuild", "t")
        embedded.run()
        assert len(hook.texts) == sent
    assert "expected daily" in hook.texts[0]


def test_a_first_delivery_is_overdue_in_time_and_a_failed_alert_fails_no_run(embedded, hook, monkeypatch):
    embedded.settings(alerts=WEBHOOK)
    embedded.config(expect="hourly")
    embedded.run()
    assert hook.texts == []
    assert [notice.state for notice in gather(Project(embedded.root)).notices] == ["no files"]
    skip_ahead(monkeypatch, 7200)
    assert [notice.state for notice in gather(Project(embedded.root)).notices] == ["overdue", "no files"]
    hook.status = 503
    assert "could not be sent" in embedded.run(code=0)
    hook.status = 200
    embedded.run()
    assert "none has arrived yet" in hook.texts[0]


@pytest.mark.parametrize(
    ("entries", "says"),
    [
        ({"user": "u", "password": "made-up-password"}, "should name an environment variable"),
        ({"user": "u", "password": "${P}", "tls": "none"}, "never sent unencrypted"),
        ({"to": "b@example.com\nBcc: c@example.com"}, "plain address"),
    ],
)
def test_unsafe_mail_settings_are_refused(embedded, entries, says):
    embedded.settings(alerts={"email": {"host": "127.0.0.1", "from": "a@example.com", "to": "b@example.com"} | entries})
    output = embedded.run(code=2)
    assert says in output and "made-up-password" not in output


def test_a_journal_of_an_earlier_release_keeps_its_delays():
    alert = {"key": "k", "title": "", "reason": "", "advice": [], "is_fault": True, "patience": 60}
    journal = Journal.parse(json.dumps({"open": {"t": [alert]}}).encode())
    assert Journal.parse(journal.model_dump_json().encode()).alerts["k"].delay == 60
