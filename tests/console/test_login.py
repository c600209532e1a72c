"""Signing in and out, wrong passwords, and several consoles behind one address."""

import re
from types import SimpleNamespace

import anyio
import pytest
from starlette.exceptions import HTTPException
from starlette.requests import Request

from support.console import serving
from support.site import ids
from tallybook.ui.console import login, throttle
from tallybook.ui.console.access import PASSWORD_VARIABLE, access_for

PASSWORD = "a long enough password"
BROWSER = {"Accept": "text/html"}


def with_password(password=PASSWORD, **options):
    return access_for("127.0.0.1", {PASSWORD_VARIABLE: password}, **options)


def sign_in(client, code=200, **fields):
    return client.request("POST", "/sign-in", code, data={"name": "analyst", "password": PASSWORD} | fields)


def test_a_session_lasts_until_its_sign_out_even_if_the_cookie_was_copied(embedded):
    with serving(embedded.root, with_password(read_only=True)) as client:
        page = client.get("/sources?q=t", 401, headers=BROWSER)
        assert 'name="next" value="/sources?q=t"' in page.text and "/sources/t" not in page.text
        assert not client.session.cookies  # not even the forms' token
        assert 'value="analyst"' in sign_in(client, 401, password="wrong").text
        sign_in(client, 400, name=" ")
        assert sign_in(client, next="/sources?q=t").url.endswith("/sources?q=t")
        cookie = client.session.cookies[login.COOKIE]
        client.request("POST", "/sign-out", 403, headers={"Origin": "http://other.example"})
        client.request("POST", "/sign-out", 200)
        client.get("/", 401)
        client.get("/", 401, cookies={login.COOKIE: cookie})


def test_signing_in_never_leads_to_another_site(embedded):
    with serving(embedded.root, with_password()) as client:
        for page in "//other.example", "/\\other.example", "https://other.example", "/\t/other.example":
            fields = {"name": "analyst", "password": PASSWORD, "next": page}
            answer = client.request("POST", "/sign-in", 303, data=fields, allow_redirects=False)
            assert answer.headers["Location"] == "/"


def test_a_session_ends_with_time_or_with_its_password(embedded, monkeypatch):
    with serving(embedded.root, with_password()) as one, serving(embedded.root, with_password(PASSWORD * 2)) as other:
        sign_in(one)
        other.get("/", 401, cookies=one.session.cookies.get_dict())
        monkeypatch.setattr(login, "SESSION_SECONDS", -1)
        one.get("/", 401)


@pytest.mark.parametrize("access", [with_password, lambda: None])
def test_one_consoles_form_is_good_at_another(embedded, access):
    with serving(embedded.root, access()) as one, serving(embedded.root, access()) as other:
        other.session = one.session  # a browser has the same cookies for both
        if one.access.password:
            sign_in(one)
        [token] = re.findall(r'name="token" value="([^"]*)"', one.get("/sources/t/try").text)
        upload = {"file": ("t_2024-01-01.csv", ids(1, 3))}
        other.post("/sources/t/try", {"token": token}, files=upload)
        other.post("/sources/t/try", {"token": token[::-1]}, 403, files=upload)


def test_a_guesser_waits_and_is_turned_away_while_others_get_in(monkeypatch):
    waits, gate = [], throttle.Throttle()

    async def sleep(seconds):
        waits.append(seconds)

    def wait_of(address, name):
        waits.clear()
        anyio.run(gate.wait_for_turn, address, name)
        return sum(waits)

    clock = SimpleNamespace(monotonic=lambda: 1000)
    monkeypatch.setattr(throttle, "time", clock)
    monkeypatch.setattr(throttle, "anyio", SimpleNamespace(sleep=sleep))
    for _ in range(3):
        assert wait_of("here", "guesser") == 0
        gate.note_mistake("here", "guesser")
    assert [wait_of("here", "guesser") for _ in range(4)] == [2 + 1, 4 + 2, 6 + 3, 8 + 4]
    with pytest.raises(HTTPException, match="429"):
        wait_of("here", "guesser")
    assert (wait_of("here", "colleague"), wait_of("elsewhere", "guesser")) == (5, 0)
    clock.monotonic = lambda: 1000 + throttle.FORGOTTEN_AFTER
    assert wait_of("here", "guesser") == 0


def test_both_ways_in_are_throttled_and_a_session_is_not(embedded, monkeypatch):
    monkeypatch.setattr(throttle, "LONGEST_QUEUE", 0)
    monkeypatch.setattr(throttle, "NAME_PAUSE", 600)
    with serving(embedded.root, with_password()) as client:
        sign_in(client)
        cookies = client.session.cookies.get_dict()
        client.session.cookies.clear()
        for _ in range(throttle.FREE_MISTAKES):
            client.get("/", 401, auth=("analyst", "wrong"))
        client.get("/", 429, auth=("analyst", PASSWORD))
        sign_in(client, 429)
        client.get("/", cookies=cookies)


@pytest.mark.parametrize(
    ("peer", "forwarded", "address"),
    [
        ("192.0.2.1", "198.51.100.1", "192.0.2.1"),
        ("10.0.0.5", "203.0.113.9, 198.51.100.1", "198.51.100.1"),
        ("10.0.0.5", "", "10.0.0.5"),
        ("2001:db8::7", "", "2001:db8::/64"),
        ("::ffff:192.0.2.1", "", "192.0.2.1"),
    ],
)
def test_only_a_trusted_proxy_names_a_guessers_address(peer, forwarded, address):
    request = Request({"type": "http", "client": (peer, 1), "headers": [(b"x-forwarded-for", forwarded.encode())]})
    assert with_password(proxies=("10.0.0.5",)).address_of(request) == address
