"""One URL, dated URLs and download pages."""

import gzip
import threading
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from support.site import ids
from support.web import DROP, Reply
from tallybook.adapters.origins.base import ListingRequest, OriginError

JANUARY, FEBRUARY = "Mon, 01 Jan 2024 00:00:00 GMT", "Thu, 01 Feb 2024 00:00:00 GMT"


def links(*hrefs):
    return "".join(f'<a href="{href}">file</a>' for href in hrefs)


def fetched(origin):
    return {listed.name: b"".join(origin.fetch(listed)).decode() for listed in origin.listing()}


@pytest.mark.parametrize(
    ("first", "second", "takes_head", "look"),
    [
        ({"ETag": '"a"'}, {"ETag": '"b"'}, True, [("HEAD", 304)]),
        ({"Last-Modified": JANUARY}, {"Last-Modified": FEBRUARY}, True, [("HEAD", 304)]),
        ({"ETag": '"a"'}, {"ETag": '"b"'}, False, [("HEAD", 405), ("GET", 304)]),
        ({}, {}, True, [("HEAD", 200), ("GET", 200)]),
    ],
)
def test_each_version_of_a_url_is_one_delivery(site, web, first, second, takes_head, look):
    site.config(files=f"{web.url}/t.csv")
    web.routes["/t.csv"], web.takes_head = Reply(ids(1, 1), headers=first), takes_head
    site.run()
    web.asked()
    site.run()
    assert [(method, status) for method, _, status in web.asked()] == look
    web.routes["/t.csv"] = Reply(ids(1, 2), headers=second)
    site.run()
    assert [(d["name"], d["inserted"]) for d in site.read("status", "t")] == [("t.csv", 1), ("t.csv", 1)]


@pytest.mark.parametrize("fault", [Reply(status=429), Reply(status=500), DROP])
def test_a_passing_fault_is_tried_again(origin, web, fault):
    web.routes["/t.csv"], web.faults["/t.csv"] = Reply("x", headers={"ETag": "1"}), [fault] * 3
    assert fetched(origin(files=f"{web.url}/t.csv")) == {"t.csv": "x"}


def test_retry_after_is_waited_for_or_left_to_a_later_run(origin, web, waits):
    soon = format_datetime(datetime.now(UTC) + timedelta(seconds=100), usegmt=True)
    web.routes["/t.csv"] = Reply("x", headers={"ETag": "1"})
    web.faults["/t.csv"] = [Reply(status=429, headers={"Retry-After": after}) for after in (7, soon, 3600)]
    opened = origin(files=f"{web.url}/t.csv")
    with pytest.raises(OriginError, match="pause of 3,600 s"):
        fetched(opened)
    assert waits[0] == 7 and 7 < waits[1] <= 100 and len(waits) == 2
    web.asked()
    with pytest.raises(OriginError, match="left to a later run"):
        opened.listing()
    assert web.asked() == []


def test_a_download_that_breaks_off_is_no_delivery(site, web):
    site.config(files=f"{web.url}/t.csv")
    web.routes["/t.csv"] = Reply(ids(1, 2), headers={"ETag": "1"})
    web.faults["/t.csv"] = [Reply(ids(1, 1), headers={"Content-Length": 999})] * 2
    assert "broke off" in site.run(code=1)
    assert site.read("status", "t") == []
    site.config(retries={"count": 1, "delay": 0})
    site.run()
    assert len(site.show()) == 2


def test_the_stated_length_is_that_of_the_compressed_bytes(origin, web):
    web.routes["/t.csv"] = Reply(gzip.compress(b"x" * 999), headers={"Content-Encoding": "gzip"})
    assert fetched(origin(files=f"{web.url}/t.csv")) == {"t.csv": "x" * 999}


def test_a_silent_server_and_a_circle_of_redirects(origin, web):
    web.routes["/slow.csv"] = lambda request: threading.Event().wait(1) or DROP
    web.routes["/round.csv"] = Reply(status=302, headers={"Location": "round.csv"})
    with pytest.raises(OriginError, match="redirects more than"):
        origin(files=f"{web.url}/round.csv").listing()
    with pytest.raises(OriginError, match="in time"):
        origin(files=f"{web.url}/slow.csv", http={"timeout": 0.02}).listing()


def test_dated_urls_are_dated_and_fetched_once(site, web):
    site.config(files=f"{web.url}/%Y-%m-%d-%-H.csv.gz", start="2015-01-01T09:00", end="2015-01-01T11:00")
    web.routes = {f"/2015-01-01-{hour}.csv.gz": gzip.compress(ids(1, hour).encode()) for hour in (9, 11)}
    site.run()
    web.asked()
    site.run()
    assert {path for _, path, _ in web.asked()} == {"/2015-01-01-10.csv.gz"}
    web.routes["/2015-01-01-10.csv.gz"] = gzip.compress(ids(1, 10).encode())
    site.run()
    assert [(d["name"], d["as_of"]) for d in site.read("status", "t")] == [
        (f"2015-01-01T{hour:02}.csv.gz", f"2015-01-01T{hour:02}:00:00Z") for hour in (9, 10, 11)
    ]


@pytest.mark.parametrize(
    ("pattern", "path", "name"),
    [
        ("/a%20b_%d-%m-%Y.csv", "/a%20b_01-02-2024.csv", "a b_2024-02-01.csv"),
        ("/%Y/%b/data.csv", "/2024/Feb/data.csv", "2024-02_data.csv"),
        ("/get?day=%Y%m%d", "/get", "2024-02-01_get"),
        ("/v2%y%j.csv", "/v224032.csv", "2024-02-01.csv"),
    ],
)
def test_names_of_dated_urls(origin, web, pattern, path, name):
    web.routes[path] = "x"
    assert fetched(origin(files=web.url + pattern, start="2024-02-01", end="2024-02-01")) == {name: "x"}


def test_a_server_that_fails_on_head_is_read_with_get(origin, web):
    web.routes["/t.csv"] = lambda request: Reply(status=500) if request.method == "HEAD" else "x"
    assert fetched(origin(files=f"{web.url}/t.csv")) == {"t.csv": "x"}


def test_a_name_holds_nothing_of_a_query_from_the_environment(origin, web, monkeypatch):
    monkeypatch.setenv("PRICES", f"{web.url}/t.csv?k=open-sesame")
    web.routes["/t.csv"] = "x"
    assert fetched(origin(files="${PRICES}")) == {"t.csv": "x"}


def test_an_old_gap_is_not_asked_for_on_every_look(origin, web):
    opened = origin(ListingRequest(), files=f"{web.url}/%Y-%m-%d.csv", start="2024-01-01", end="2024-01-02")
    web.routes["/2024-01-01.csv"] = "x"
    assert len(opened.listing()) == 1 and web.asked()
    assert len(opened.listing()) == 1 and not web.asked()


@pytest.mark.parametrize(
    ("href", "name"),
    [
        ("2024/01/sales.csv", "2024/01/sales.csv"),
        ("/uploads/2024/02/sales_2024-01-31.csv", "sales_2024-01-31.csv"),
        ("sales.csv?Expires=1700000000&amp;Signature=abc#top", "sales.csv"),
        ("sales.csv?h=9f86d081884c7d659a2f&amp;key=abc", "sales.csv"),
        ("sales.csv;jsessionid=A1?day=2024-01-31", "sales_day=2024-01-31.csv"),
        ("download?id=7", "download_id=7"),
        ("get?file=sales.CSV&amp;token=abc", "get_file=sales.CSV"),
        ("caf%C3%A9%20list.csv", "café list.csv"),
        ("..%2F..%2F..%2Fx%00.csv", "x_.csv"),
    ],
)
def test_names_of_links(origin, web, href, name):
    web.reply_to = lambda request: Reply(links(href, "mailto:a@example.com", "about.html", "http://[x.csv"))
    page = {"url": f"{web.url}/data/", "links": ["*.csv", "*.csv;*", "download?id=*"]}
    assert [listed.name for listed in origin(page=page).listing()] == [name]


def test_links_that_a_name_cannot_tell_apart_are_all_fetched(origin, web):
    web.routes = {
        "/": links("a.csv?key=1&sig=x", "a.csv?key=1&sig=y", "a.csv?key=2"),
        "/a.csv": lambda request: request.query["key"],
    }
    assert sorted(fetched(origin(page={"url": web.url, "links": "*.csv"})).values()) == ["1", "2"]


def test_links_are_relative_to_the_base_after_redirects(origin, web):
    web.routes = {
        "/": Reply(status=301, headers={"Location": "/new/page"}),
        "/new/page": '<base href="files/">' + links("a.csv", "dead.csv"),
        "/new/files/a.csv": Reply(status=302, headers={"Location": "/blob"}),
        "/blob": "x",
    }
    assert fetched(origin(page={"url": web.url, "links": "*.csv"})) == {"new/files/a.csv": "x"}


def test_an_empty_page_and_a_failing_link_stop_nothing(site, web):
    site.config(page={"url": web.url, "links": "*.csv"})
    web.routes = {"/": "", "/a.csv": Reply(status=500), "/b.csv": ids(1, 2)}
    assert "No file matches" in site.run()
    web.routes["/"] = links("a.csv", "b.csv")
    assert "answered 500" in site.run(code=1)
    assert len(site.show()) == 2


def test_a_source_that_is_switched_off_runs_only_by_name(site, web):
    site.config(files=f"{web.url}/t.csv", enabled=False)
    web.routes["/t.csv"] = ids(1, 1)
    site.run()
    assert "switched off" in site.cli("doctor").output
    assert web.asked() == []
    site.cli("run", "t")
    assert site.show() == [(1, "v1")]


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({}, "files: is missing"),
        ({"files": "a", "page": {"url": "https://h", "links": "*"}}, "one origin"),
        ({"files": "https://h/%Y-%m-%d.csv"}, "start: is missing"),
        ({"files": "https://h/a.csv", "start": "2024-01-01"}, "needs a date pattern"),
        ({"files": "https://h/*.csv"}, "Use `page`"),
        ({"files": "https://h/a.csv", "http": {"auth": {"bearer": "hunter22"}}}, "environment variable"),
        ({"files": "https://h/a.csv", "http": {"headers": {"X-Api-Key": "hunter22"}}}, "in the environment"),
        ({"api": {"url": "https://h", "every": "day", "start": "2024-01-01"}}, "needs {start}"),
        ({"api": {"url": "https://h", "every": "day", "paging": "cursor"}}, "next: is missing"),
        ({"api": {"url": "https://h?a={start:unix}", "every": "day"}}, "epoch"),
    ],
)
def test_mistakes_in_config(site, entries, message):
    site.config(**entries)
    output = " ".join(site.cli("check", code=2).output.split())
    assert message in output and "hunter22" not in output
