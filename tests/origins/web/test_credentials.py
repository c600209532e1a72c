"""Credentials reach the source's own site, and nothing else."""

import logging
from base64 import b64encode

import pytest

from support.site import ids
from support.web import DROP, Reply
from tallybook.adapters.origins.base import OriginError

SECRET = "s3cr3t-Value"
BASIC = "Basic " + b64encode(f"ann:{SECRET}".encode()).decode()
LOGINS = [
    ({"auth": {"bearer": "${KEY}"}}, f"Bearer {SECRET}"),
    ({"auth": {"basic": {"user": "ann", "password": "${KEY}"}}}, BASIC),
    ({"headers": {"X-Own": "${KEY}"}}, SECRET),
    ({"params": {"k": "${KEY}"}}, SECRET),
]


@pytest.fixture(autouse=True)
def _secrets(monkeypatch, tmp_path):
    (tmp_path / "netrc").write_text("default login netrc password netrc")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("KEY", SECRET)


def sent(request):
    return [request.headers.get(name) for name in ("Authorization", "X-Own", "Cookie")] + [request.query.get("k")]


def fetch_all(origin):
    return [b"".join(origin.fetch(listed)) for listed in origin.listing()]


@pytest.mark.parametrize(("login", "expected"), LOGINS)
def test_credentials_follow_no_link_or_redirect_elsewhere(origin, web, elsewhere, login, expected):
    away = {"Location": f"{elsewhere.url}/b.csv?k={SECRET}", "Set-Cookie": "session=1"}
    web.routes = {
        "/": f'<a href="{elsewhere.url}/a.csv"></a><a href="b.csv"></a>',
        "/b.csv": Reply(status=302, headers=away),
        "/api": {"data": [1], "next": "/api2"},
        "/api2": {"data": [2], "next": f"{elsewhere.url}/api3?k={SECRET}"},
    }
    elsewhere.routes = {"/a.csv": "a", "/b.csv": "b", "/api3": {"data": [3]}}
    assert fetch_all(origin(page={"url": web.url, "links": "*.csv"} | login)) == [b"a", b"b"]
    api = {"url": f"{web.url}/api", "every": "month", "paging": "link"} | login
    assert b"[3]" in fetch_all(origin(page=None, api=api, format={"records": "data"}))[0]
    assert all(expected in sent(request) for request in web.requests)
    assert not any(value for request in elsewhere.requests for value in sent(request))


def test_a_login_in_the_url_is_used(origin, web):
    web.routes["/a.csv"] = "a"
    fetch_all(origin(files=web.url.replace("//", "//ann:${KEY}@") + "/a.csv"))
    assert {request.headers["Authorization"] for request in web.requests} == {BASIC}


def test_a_secret_is_neither_shown_nor_stored(site, web, caplog):
    caplog.set_level(logging.DEBUG)
    site.config(page={"url": f"{web.url}/?k=${{KEY}}&token=literal-token", "links": "*.csv"})
    web.routes = {
        "/": "".join(f'<a href="/{SECRET}/{name}.csv?x={SECRET}"></a>' for name in "abc"),
        f"/{SECRET}/a.csv": ids(1, 1),
        f"/{SECRET}/b.csv": DROP,
        f"/{SECRET}/c.csv": Reply(SECRET, status=403),
    }
    shown = site.run(code=1) + site.cli("doctor", code=None).output + caplog.text
    assert site.status("a.csv") == "loaded"
    stored = b"".join(bytes(f) + f.read_bytes() for f in (site.root / "data").rglob("*") if f.is_file())
    for secret in SECRET, "literal-token":
        assert secret not in shown and secret.encode() not in stored


@pytest.mark.parametrize(("lifetime", "uses", "tokens"), [(3600, 9, 1), (3600, 2, 2), (1e-9, 9, 3)])
def test_oauth2_tokens_are_renewed_when_expired_or_refused(origin, web, elsewhere, lifetime, uses, tokens):
    def api(request):
        token = request.headers["Authorization"]
        if sum(earlier.headers["Authorization"] == token for earlier in web.requests) > uses:
            return Reply(status=401)
        return [request.query] if int(request.query["page"]) < 3 else []

    web.routes["/"] = api
    elsewhere.routes["/"] = lambda request: {"access_token": f"t{len(elsewhere.requests)}", "expires_in": lifetime}
    auth = {"oauth2": {"token_url": elsewhere.url, "client_id": "ann", "client_secret": "${KEY}"}}
    entries = {"url": web.url, "every": "month", "paging": "page", "auth": auth}
    assert fetch_all(origin(api=entries))[0].count(b"page") == 2
    grants = [(request.headers["Authorization"], request.body) for request in elsewhere.requests]
    assert grants == [(BASIC, "grant_type=client_credentials")] * tokens
    elsewhere.routes["/"] = Reply({"error": "invalid_client"}, status=401)
    with pytest.raises(OriginError, match="gave no OAuth2 token"):
        fetch_all(origin(api=entries))
