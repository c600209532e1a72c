"""A decision is made or plainly is not, its note is never lost, and nobody else waits for it."""

import csv
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

from support.browser import browser_page
from support.console import form_of, hidden_fields, serving, words
from support.site import ids
from tallybook.core.locks import busy
from tallybook.errors import BusyError
from tallybook.load.commit import Committer
from tallybook.project import Project
from tallybook.service.decisions import login_name
from tallybook.ui.console.access import Access
from tallybook.ui.console.listening import in_background, listen

PAGE = "/sources/t/deliveries/2"
ACCEPT, NOTE = f"{PAGE}/accept", "The vendor confirmed it"


def hold(site):
    site.day(1, ids(1, 100))
    name = site.day(2, ids(1, 30))
    site.run(code=1)
    return name


@contextmanager
def source_locked(site):
    with Project(site.root).ledger() as ledger, ledger.lock("t"):
        yield


@contextmanager
def warehouse_in_use(site):
    with Project(site.root).open_stores() as stores, stores.warehouse.connected():
        yield


def test_a_decision_waits_in_its_form_and_any_console_can_make_it(site, console):
    name = hold(site)
    form = form_of(console, ACCEPT) | {"note": NOTE}
    with source_locked(site):
        waiting = console.post(ACCEPT, form, 503)
        assert "waits for up to 60 minutes" in words(waiting) and NOTE in words(waiting)
        assert waiting.headers["Retry-After"] and "With JavaScript off" in words(waiting)
        given_up = console.post(ACCEPT, form | {"until": "1"}, 409)
        assert "was not made" in words(given_up) and f"{NOTE} Send it again" in words(given_up)
        assert "until" not in hidden_fields(given_up)
    assert site.status(name) == "held"
    with serving(site.root) as other:
        other.session.cookies = console.session.cookies
        for _ in "a click", "a second click":
            assert other.post(ACCEPT, hidden_fields(waiting) | {"note": NOTE}).url == other.url + PAGE
        assert other.text(PAGE).count(NOTE) == 2  # in the notice, and in one event
    assert len(site.show()) == 30


def test_only_what_needs_the_warehouse_waits_for_it(embedded, embedded_console):
    name, console = hold(embedded), embedded_console
    form = form_of(console, ACCEPT)
    with warehouse_in_use(embedded):
        for path in "/", "/sources/t", "/scorecard", "/decisions":
            console.get(path)
        assert str(embedded.root) not in console.post(ACCEPT, form, 503).text
        assert "your download will start" in console.text("/sources/t/table?format=csv", 503)
    assert embedded.status(name) == "held"
    assert "Review and decide" in console.text("/")
    with serving(embedded.root, Access(read_only=True)) as reader:
        assert "Review and decide" not in reader.text("/")


def test_a_message_names_a_file_from_the_projects_folder(embedded, embedded_console):
    hold(embedded)
    (embedded.root / "data/warehouse.duckdb").write_bytes(b"x" * 20_000)
    embedded.run(code=1)
    for path in "/", "/sources/t/table":
        text = embedded_console.text(path, None)
        assert "data/warehouse.duckdb" in text and str(embedded.root) not in text


def test_threads_take_turns_with_a_duckdb_file(embedded):
    """Otherwise the first to close it would unlock it while the other still reads."""

    def read():
        with warehouse_in_use(embedded):
            pass

    embedded.settings(wait=0)
    with ThreadPoolExecutor(1) as thread:
        with warehouse_in_use(embedded):
            assert isinstance(thread.submit(read).exception(), BusyError)
        thread.submit(read).result()


def test_a_decision_that_is_cut_off_says_so_and_its_next_try_finishes_it(embedded, embedded_console, monkeypatch):
    def commit(*_):
        raise busy("The warehouse", 0)

    hold(embedded)
    form = form_of(embedded_console, ACCEPT)
    with monkeypatch.context() as patch:
        patch.setattr(Committer, "commit", commit)
        assert "saved, but not yet carried out" in words(embedded_console.post(ACCEPT, form, 503))
    assert "Accepted by" in words(embedded_console.post(ACCEPT, form))
    assert len(embedded.show()) == 30


def test_a_refused_or_stale_decision_keeps_its_note(embedded, embedded_console):
    name, console = hold(embedded), embedded_console
    form = form_of(console, ACCEPT) | {"note": NOTE}
    refused = words(console.post(ACCEPT, form | {"note": "x" * 2001}, 400))
    assert "x" * 2001 + " The note has 2,001 characters" in refused and "not made" not in refused
    later = embedded.day(3, ids(1, 28))
    embedded.run(code=1)
    stale = console.post(ACCEPT, form)
    for text in "was not made", "72 rows deleted", f"counted above: {later}", NOTE:
        assert text in words(stale)
    assert embedded.status(name) == "held"
    console.post(ACCEPT, hidden_fields(stale))
    assert f"Your note, which was not saved {NOTE}" in words(console.post(ACCEPT, form))
    assert len(embedded.show()) == 28


def test_a_retraction_names_the_held_file_that_it_frees_and_can_be_restored(embedded, embedded_console):
    embedded.day(1, ids(1, 10))
    embedded.day(2, ids(1, 100))
    freed, console = embedded.day(3, ids(1, 11)), embedded_console
    embedded.run(code=1)
    effect = console.get(f"{PAGE}/retract")
    assert "89 rows deleted" in words(effect) and f"counted above: {freed}" in words(effect)
    assert "Restore…" in words(console.post(f"{PAGE}/retract", hidden_fields(effect)))
    assert len(embedded.show()) == 11
    assert "Restore this delivery" in words(effect := console.get(ACCEPT))
    assert "Restored by" in words(console.post(ACCEPT, hidden_fields(effect)))


def test_all_decisions_are_listed_newest_first(site, console):
    assert "Nobody has had to decide" in console.text("/decisions")
    name, me = hold(site), login_name()
    site.cli("accept", "t", name, "--note", "<b>Checked</b>")
    site.cli("retract", "t", name)
    site.cli("accept", "t", name)
    site.cli("purge", "t", name, "--confirm")
    site.cli("erase", "t", "--key", "id=77", "--reason", "A request", "--confirm")
    _, *rows = csv.reader(console.get("/decisions?format=csv").text.splitlines())
    assert [row[1:] for row in rows] == [
        [me, "erased", "t", "", "A request"],
        *([me, word, "t", name, ""] for word in ("purged", "restored", "retracted")),
        [me, "accepted", "t", name, "<b>Checked</b>"],
    ]
    found = console.get("/decisions?q=checked").text
    assert found.count(f'href="{PAGE}"') == 1 and "<b>Checked" not in found
    site.stores.drop("ledger")
    assert "no ledger" in console.text("/decisions", 500)


def test_a_note_and_a_waiting_decision_outlast_paging_and_a_restart_but_no_draft_outlasts_a_sign_out(site):
    name, password = hold(site), "a long enough password"

    def console(port=0):
        return in_background(Project(site.root), Access(password=password), listen("127.0.0.1", port))

    def sign_in():
        page.get_by_label("Your name").fill("ops")
        page.get_by_label("password").fill(password)
        page.get_by_role("button", name="Sign in").click()

    with browser_page() as page:
        with source_locked(site), console() as url:
            page.goto(url + ACCEPT)
            sign_in()
            page.locator("#note").fill(NOTE)
            page.get_by_role("link", name="Next").click()
            page.wait_for_url("**page=2*")
            page.context.clear_cookies(name="tallybook_session")
            page.get_by_role("button", name="Accept this delivery").click()
            sign_in()
            page.wait_for_url("**page=2*")
            page.get_by_role("button", name="Accept this delivery").dblclick()
            page.get_by_text("Keep it open").wait_for()
        with console(int(url.rpartition(":")[2])):
            page.wait_for_url(url + PAGE)
            assert page.evaluate("localStorage.length") == 0
            page.goto(f"{url}{PAGE}/retract")
            page.locator("#note").fill("A draft")
            page.get_by_role("button", name="Sign out").click()
            page.wait_for_url(f"{url}/sign-in")
            assert page.evaluate("localStorage.length") == 0 and page.goto(url).status == 401
    assert site.status(name, "status", "decided_by", "note") == ("loaded", "ops", NOTE)
