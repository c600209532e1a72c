"""A secret that a server repeats is masked by its value, and real data is left as it is."""

import gzip
import html
import json
from urllib.parse import quote, quote_plus

import pytest

from tallybook.origins.web.secrets import Secrets

SECRET = "k3Y/x9+Zq&w 7=é"
SPELLINGS = [
    SECRET,
    quote(SECRET),
    quote_plus(SECRET),
    quote(quote(SECRET, safe=""), safe=""),
    quote(SECRET, safe="").replace("%2F", "%2f"),
    json.dumps(SECRET)[1:-1].replace("/", "\\/").replace("&", "\\u0026"),
    html.escape(SECRET),
]


def stored(opened):
    [listed] = opened.listing()
    return b"".join(opened.fetch(listed))


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_each_spelling_is_masked_wherever_the_chunks_end(spelling):
    secrets = Secrets()
    secrets.add(SECRET, "q")
    data = f"{'x' * 1500}{spelling},".encode() * 3
    for size in 1, 7, 1000, len(data):
        chunks = (data[n : n + size] for n in range(0, len(data), size))
        assert b"".join(secrets.masked_stream(chunks)) == (b"x" * 1500 + b"***,") * 3


@pytest.mark.parametrize("value", ["SEKRITkey123", "0b9e4c1a-77aa-4f0e-9d55-3c2f0a1b6e7d"])
@pytest.mark.parametrize(
    "login",
    [
        {"params": {"appid": "${V}"}},
        {"params": {"q": "v2:${V}"}},
        {"headers": {"X-Own": "${V}"}},
        {"auth": {"bearer": "${V}"}},
    ],
)
def test_a_secret_is_masked_whatever_it_was_sent_as(origin, web, monkeypatch, login, value):
    monkeypatch.setenv("V", value)
    web.routes["/"] = {"self": f"/?a={value}", "data": [{"id": 1, "by": value}]}
    page = stored(origin(api={"url": web.url, "every": "month"} | login, format={"records": "data"}))
    assert json.loads(page) == {"self": "/?a=***", "data": [{"id": 1, "by": "***"}]}


def test_a_value_of_plain_words_is_masked_around_the_records(origin, web, monkeypatch):
    monkeypatch.setenv("V", "open-sesame")
    web.routes["/"] = {"self": "/?a=open-sesame", "asked": {"a": "open-sesame"}, "data": [{"id": 1}]}
    page = stored(origin(api={"url": web.url, "every": "month", "params": {"a": "${V}"}}, format={"records": "data"}))
    assert json.loads(page) == {"self": "/?a=***", "asked": {"a": "***"}, "data": [{"id": 1}]}


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("region", "eu-west-1"),
        ("since", "2024-01-31"),
        ("since", "2024-01-31T09:00:00Z"),
        ("since", "20240131T090000Z"),
        ("isin", "US0378331005"),
        ("account", "12345678"),
        ("token", "bitcoin"),
        ("org_id", "0b9e4c1a-77aa-4f0e-9d55-3c2f0a1b6e7d"),
    ],
)
def test_a_harmless_variable_stays_in_the_data(origin, web, monkeypatch, name, value):
    monkeypatch.setenv("V", value)
    records, params = [{"v": value, "link": f"/?{name}={value}"}], {name: "${V}"}
    web.routes = {"/": {"data": records}, "/t.csv": f"v\n{value}\n"}
    page = stored(origin(api={"url": web.url, "every": "month", "params": params}, format={"records": "data"}))
    assert json.loads(page) == {"data": records}
    assert stored(origin(api=None, files=f"{web.url}/t.csv", http={"params": params})) == f"v\n{value}\n".encode()


def test_a_download_is_masked_unless_it_is_binary(origin, web, monkeypatch):
    monkeypatch.setenv("V", "SEKRITkey123")
    opened = origin(files=web.url + "/t.csv?appid=${V}")
    web.routes["/t.csv"] = "<html>No access for SEKRITkey123</html>"
    assert stored(opened) == b"<html>No access for ***</html>"
    web.routes["/t.csv"] = packed = gzip.compress(b"SEKRITkey123", compresslevel=0)
    assert stored(opened) == packed
