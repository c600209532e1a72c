"""Who may see the console, which requests may act, and its limits."""

import subprocess
import sys

import pytest
from starlette.responses import PlainTextResponse

from support.console import serving
from support.site import ids
from tallybook.errors import UsageError
from tallybook.ui.console import visit
from tallybook.ui.console.access import PASSWORD_VARIABLE, Access, access_for
from tallybook.ui.console.pages import inbox

PASSWORD = "a long enough password"


@pytest.fixture
def acted(monkeypatch):
    """Add pages that act, query and fail. The list gets the user of each action that was carried out."""
    users = []

    def act(request):
        users.append(request.user)
        return PlainTextResponse("done")

    def query(request):
        return PlainTextResponse(str(request.stores.warehouse.query(request.query["sql"])))

    def crash(request):
        raise KeyError(request.query["cell"])

    routes = [visit.action("/act", act), visit.action("/upload", act, upload=True)]
    routes += [visit.page("/query", query), visit.page("/crash", crash)]
    monkeypatch.setattr(inbox, "ROUTES", inbox.ROUTES + routes)
    return users


def test_a_foreign_host_is_refused(embedded_console):
    for host in "other.example", "localhost.other.example:80", "other.example@localhost", "[":
        assert "/sources" not in embedded_console.get("/", 421, headers={"Host": host}).text
    for host in "localhost:8080", "[::1]:1":
        embedded_console.get("/", headers={"Host": host})


def test_every_response_has_the_content_policy(embedded_console):
    for path in "/", "/nowhere", "/static/layout.css":
        policy = embedded_console.get(path, None).headers["Content-Security-Policy"]
        assert "default-src 'none'" in policy and "frame-ancestors 'none'" in policy and "unsafe" not in policy
    assert embedded_console.get("/").headers["Cache-Control"] == "no-store"


def test_only_our_own_pages_can_act(acted, embedded_console):
    client = embedded_console
    for headers in {"Sec-Fetch-Site": "same-site"}, {"Origin": "http://other.example"}, {"Origin": "null"}:
        client.post("/act", code=403, headers=headers)
    for token in "", "é", None:
        client.post("/act", {"token": token}, code=403)
    client.get("/act", 405)
    assert acted == []
    client.post("/act", headers={"Origin": client.url})
    assert acted == [None]


def test_a_read_only_console_takes_no_action(acted, embedded):
    with serving(embedded.root, Access(read_only=True)) as client:
        assert "read-only" in client.post("/act", code=403).text
        client.get("/")
    assert acted == []


@pytest.mark.parametrize(
    ("address", "environment", "options", "message"),
    [
        ("0.0.0.0", {}, {}, "needs a login"),
        ("", {PASSWORD_VARIABLE: ""}, {"read_only": True}, "needs a login"),
        ("::", {PASSWORD_VARIABLE: "short"}, {}, "too short"),
        ("::", {}, {"user_header": "X-User"}, "together"),
        ("::", {}, {"user_header": "X-User", "proxies": ("0.0.0.0/0",)}, "anyone"),
        ("::", {}, {"user_header": "X-User", "proxies": ("proxy",)}, "takes an address"),
    ],
)
def test_it_does_not_start_open_to_a_network(address, environment, options, message):
    with pytest.raises(UsageError, match=message):
        access_for(address, environment, **options)


def test_the_public_name_is_served_only_with_a_login():
    assert not access_for("127.0.0.1", {}, url="https://tally.example").hosts


def test_a_password_signs_in_under_ones_own_name(acted, embedded):
    access = access_for("127.0.0.1", {PASSWORD_VARIABLE: PASSWORD}, url="https://tally.example")
    with serving(embedded.root, access) as client:
        for login in None, ("analyst", "wrong"), ("", PASSWORD):
            assert "Basic" in client.get("/", 401, auth=login).headers["WWW-Authenticate"]
        client.get("/", 401, headers={"Authorization": "Basic é"})
        client.post("/act", auth=("analyst", PASSWORD), headers={"Host": "tally.example"})
    assert acted == ["analyst"]


def test_only_a_trusted_proxy_names_the_user(acted, embedded):
    for proxy, code in ("192.0.2.1", 403), ("127.0.0.0/8", 200):
        with serving(embedded.root, access_for("127.0.0.1", {}, user_header="X-User", proxies=(proxy,))) as client:
            client.get("/", 403)
            client.post("/act", code=code, headers={"X-User": "analyst", "X-Forwarded-For": "192.0.2.1"})
    assert acted == ["analyst"]


def test_forms_uploads_and_addresses_have_limits(acted, embedded_console, monkeypatch):
    monkeypatch.setattr(visit, "LARGEST_UPLOAD", 10_000)
    embedded_console.post("/act", {"note": "x" * visit.LARGEST_FORM}, code=413)
    embedded_console.post("/upload", code=413, files={"file": b"x" * 10_001})
    embedded_console.get("/?q=" + "x" * 9_000, 414)
    assert acted == []
    embedded_console.post("/upload", files={"file": b"x" * 1_000})


def test_a_query_that_takes_too_long_is_stopped(acted, console, monkeypatch):
    monkeypatch.setattr(visit, "LONGEST_QUERY", 0.3)
    endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n) SELECT count(*) FROM n"
    assert "took too long" in console.text("/query", 504, params={"sql": endless})


def test_a_page_says_that_it_waits_and_holds_nothing_afterwards(acted, embedded, embedded_console):
    embedded.day(1, ids(1, 3))
    embedded.run()
    embedded.settings(wait=0)
    count = "/query?sql=SELECT count(*) FROM history.t_current"
    writer = "import duckdb; db = duckdb.connect('data/warehouse.duckdb'); print(flush=True); input()"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", writer], cwd=embedded.root, **pipes) as process:
        process.stdout.readline()
        page = embedded_console.get(count, 503).text
        process.communicate(b"\n")
    assert "Waiting for a load" in page and 'http-equiv="refresh"' in page
    assert embedded_console.text(count) == "[(3,)]"
    embedded.day(2, ids(1, 4))
    embedded.run()
    assert embedded_console.text(count) == "[(4,)]"


def test_an_unexpected_error_keeps_values_out_of_the_log(acted, embedded_console, caplog):
    assert "KeyError" in embedded_console.text("/crash?cell=confidential", 500)
    assert "KeyError" in caplog.text and "confidential" not in caplog.text
