"""How real services behave: TLS, rate limits, empty answers, OAuth2 logins and approximate totals."""

import json
from base64 import b64decode
from urllib.parse import unquote_plus

import pytest
import trustme

from support.site import ids
from support.web import Reply, Web
from tallybook.adapters.origins.base import OriginError

DAY = {"every": "day", "start": "2024-01-01", "end": "2024-01-01", "params": {"range": "{start:epoch},{end:epoch}"}}
MIDNIGHT = 1_704_067_200


@pytest.fixture
def walk(origin, web):
    def walked(**api):
        opened = origin(api={"url": web.url} | DAY | api, format={"records": "hits"})
        [listed] = opened.listing()
        return [row for page in opened.fetch(listed) for row in json.loads(page)["hits"]]

    return walked


@pytest.mark.parametrize("fault", [None, "another authority", "another host"])
def test_only_a_trusted_certificate_gets_the_token(site, monkeypatch, fault):
    trusted = trustme.CA()
    trusted.cert_pem.write_to_path(bundle := site.root / "authority.pem")
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(bundle))
    monkeypatch.setenv("TOKEN", "made-up-token")
    authority = trustme.CA() if fault == "another authority" else trusted
    with Web(authority.issue_cert("example.test" if fault == "another host" else "127.0.0.1")) as web:
        web.routes["/t.csv"] = ids(1, 2)
        site.config(files=f"{web.url}/t.csv", http={"auth": {"bearer": "${TOKEN}"}})
        if fault:
            assert "no verified TLS connection" in site.run(code=1)
            assert not web.requests
        else:
            site.run()
            assert site.show() == [(1, "v1"), (2, "v2")]
            assert web.requests[-1].headers["Authorization"] == "Bearer made-up-token"


@pytest.mark.parametrize("status", [403, 429])
@pytest.mark.parametrize("headers", [{"Retry-After": 30}, {"x-ratelimit-remaining": 0, "x-ratelimit-reset": 30}])
def test_a_rate_limit_is_waited_for(walk, web, waits, status, headers):
    web.routes["/"], web.faults["/"] = {"hits": [1]}, [Reply(status=status, headers=headers)]
    assert (walk(), waits) == ([1], [30])


def test_a_reset_time_is_read_by_the_servers_clock(walk, web, monkeypatch):
    monkeypatch.setattr("support.web._Handler.date_time_string", lambda _: "Mon, 01 Jan 2024 00:00:00 GMT")
    web.routes["/"] = Reply(status=403, headers={"x-ratelimit-remaining": 0, "x-ratelimit-reset": MIDNIGHT + 900})
    with pytest.raises(OriginError, match="asks for a pause") as caught:
        walk()
    assert (caught.value.pause, len(web.requests)) == (900, 1)


def test_a_403_within_the_rate_limit_is_a_refusal(walk, web):
    web.routes["/"] = Reply(status=403, headers={"x-ratelimit-remaining": 59, "x-ratelimit-reset": 30})
    with pytest.raises(OriginError, match="Check `auth`") as caught:
        walk()
    assert (caught.value.permanent, len(web.requests)) == (True, 1)


@pytest.mark.parametrize("records", [None, "result.hits"])
def test_a_204_is_a_period_without_records(site, web, records):
    web.routes["/"] = Reply(status=204)
    site.config(api={"url": web.url, "total": "n"} | DAY, format=records and {"records": records}, load="delta")
    site.run()
    assert site.status("2024-01-01.json", "status", "rows") == ("loaded", 0)


def test_a_204_ends_paging_but_does_not_excuse_a_shortfall(walk, web):
    first = {"hits": [1, 2]}
    web.routes["/"] = lambda request: first if request.query["page"] == "1" else Reply(status=204)
    assert walk(paging="page") == [1, 2]
    first["total"] = 3
    with pytest.raises(OriginError, match="Only 2 records came"):
        walk(paging="page")


def test_a_204_for_a_dated_url_is_a_file_not_yet_published(origin, web):
    web.routes = {"/2024-01-01.csv": Reply(status=204), "/2024-01-02.csv": ids(1, 2)}
    opened = origin(files=f"{web.url}/%Y-%m-%d.csv", start="2024-01-01", end="2024-01-02")
    assert [file.name for file in opened.listing()] == ["2024-01-02.csv"]


@pytest.mark.parametrize(("decode", "tries"), [(unquote_plus, 1), (str, 2)])
def test_an_oauth2_secret_may_hold_any_character(walk, web, elsewhere, monkeypatch, decode, tries):
    def grant(request):
        login = b64decode(request.headers["Authorization"].split()[1]).decode().split(":", 1)
        return {"access_token": "t"} if list(map(decode, login)) == ["my app", "a+b/c%41:="] else Reply(status=401)

    monkeypatch.setenv("SECRET", "a+b/c%41:=")
    web.routes["/"], elsewhere.routes["/"] = {"hits": [1]}, grant
    oauth2 = {"token_url": elsewhere.url, "client_id": "my app", "client_secret": "${SECRET}"}
    assert (walk(auth={"oauth2": oauth2}), len(elsewhere.requests)) == ([1], tries)


@pytest.mark.parametrize(("records", "estimate"), [(13, 9), (13, 2), (6, 7), (6, 50), (10, 10)])
@pytest.mark.parametrize(
    "sign", [{"exhaustiveNbHits": False}, {"exhaustive": {"nbHits": False}}, {"total": {"relation": "gte"}}]
)
def test_an_approximate_total_neither_loses_records_nor_fails(walk, web, records, estimate, sign):
    times = [MIDNIGHT + 6000 * n for n in range(records)]

    def search(request):
        start, end = map(int, request.query["range"].split(","))
        hits, at = [t for t in times if start <= t < end][:10], 5 * int(request.query["page"])
        return {"hits": hits[at : at + 5], "nbHits": estimate} | sign

    web.routes["/"] = search
    assert walk(paging={"by": "page", "first": 0}, total="nbHits", cap=10) == times


def test_without_a_cap_a_shortfall_against_an_estimate_is_an_error(walk, web):
    web.routes["/"] = {"hits": [1], "nbHits": 5000, "exhaustiveNbHits": False}
    with pytest.raises(OriginError, match="of 5,000 that the API estimates"):
        walk()
