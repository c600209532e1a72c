"""APIs: periods, paging, and walks that must not pass for a delivery."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.example import contents
from support.web import DROP, Reply
from tallybook.adapters.origins.base import PERIOD, Known, ListingRequest, OriginError

ROWS = [{"id": n, "v": f"v{n}"} for n in range(5)]
DAY = {"every": "day", "start": "2024-01-01", "end": "2024-01-01", "params": {"from": "{start}"}}


def paged(request):
    """Two records a page, with every way to get at the next."""
    query = request.query
    at = 2 * (int(query["page"]) - 1) if "page" in query else int(query.get("offset") or query.get("cursor") or 0)
    link = f"/api?offset={at + 2}" if at + 2 < len(ROWS) else None
    body = {"data": ROWS[at : at + 2], "meta": {"link": link, "cursor": link and at + 2, "n": len(ROWS)}}
    return Reply(body, headers={"Link": f'<{link}>; rel="next"'} if link else {})


@pytest.fixture
def walk(origin, web):
    def walked(**api):
        opened = origin(api={"url": f"{web.url}/api"} | DAY | api, format={"records": "data"})
        [listed] = opened.listing()
        return [row for page in opened.fetch(listed) for row in json.loads(page)["data"]]

    return walked


@pytest.mark.parametrize(
    ("api", "requests"),
    [
        ({"paging": "link"}, 3),
        ({"paging": {"by": "link", "next": "meta.link"}}, 3),
        ({"paging": {"by": "cursor", "next": "meta.cursor"}}, 3),
        ({"paging": "page"}, 4),
        ({"paging": "offset"}, 4),
        ({"paging": "offset", "total": "meta.n"}, 3),
    ],
)
def test_paging(walk, web, api, requests):
    web.routes["/api"] = paged
    assert walk(**api) == ROWS
    assert len(web.asked()) == requests


@pytest.mark.parametrize(
    ("second", "message"),
    [
        (Reply(status=500), "answered 500"),
        (Reply(status=429), "answered 429"),
        (DROP, "was lost"),
        (Reply('{"data": []}', headers={"Content-Length": 99}), "broke off"),
        ('{"data": [{"id"', "not whole JSON"),
        ({"data": [], "error": "quota"}, "reports an error"),
        ({"message": "try later"}, "no list of records"),
        ({"data": []}, "Only 2 records came, of 5"),
        ({"data": ROWS[:2]}, "repeats an earlier one"),
        ({"data": ROWS[2:], "next": "/api"}, "repeats an earlier one"),
        ({"data": [], "next": "/second"}, "in a circle"),
        ({"data": ROWS[2:], "has_more": True}, "leads nowhere"),
    ],
)
def test_a_walk_that_goes_wrong_raises(walk, web, second, message):
    web.routes = {"/api": {"data": ROWS[:2], "next": "/second", "total": 5}, "/second": second}
    with pytest.raises(OriginError, match=message):
        walk(paging="link")


@pytest.mark.parametrize(
    ("api", "message"),
    [
        ({}, "Set `paging`"),
        ({"paging": {"by": "page", "max_pages": 2}}, "more than 2 pages"),
        ({"paging": {"by": "page", "param": "ignored"}}, "repeats"),
        ({"paging": "page", "total": "meta.typo"}, "states no number"),
    ],
)
def test_a_config_that_would_give_a_part_raises(walk, web, api, message):
    web.routes["/api"] = paged
    with pytest.raises(OriginError, match=message):
        walk(**api)


def test_a_page_has_a_largest_size(walk, web):
    web.routes["/api"] = {"data": ["x" * (1 << 20)]}
    with pytest.raises(OriginError, match="larger than 1 MB"):
        walk(max_page_mb=1)


def test_a_range_over_the_cap_is_halved(walk, web):
    midnight = 1_704_067_200
    times = [midnight + n for n in (0, 1, 2, 3, 43_199, 43_200, 86_399, 86_400)]

    def search(request):
        start, end = map(int, request.query["range"].split(","))
        hits, at = [[n, t] for n, t in enumerate(times) if start <= t < end], 2 * int(request.query["page"])
        return {"data": hits[:3][at : at + 2], "nbHits": len(hits)}

    web.routes["/api"] = search
    api = {"params": {"range": "{start:epoch},{end:epoch}"}, "paging": {"by": "page", "first": 0}, "total": "nbHits"}
    assert [time for _, time in walk(**api, cap=3)] == times[:-1]
    times += [midnight] * 3
    with pytest.raises(OriginError, match="shortest time range"):
        walk(**api, cap=3)


@pytest.mark.parametrize(
    ("every", "name", "bounds"),
    [
        ("hour", "2024-02-29T05.json", "2024-02-29T05:00:00Z 1709186400000 02-29"),
        ("day", "2024-02-29.json", "2024-02-29T00:00:00Z 1709251200000 02-29"),
        ("week", "2024-02-26.json", "2024-02-26T00:00:00Z 1709510400000 03-03"),
        ("month", "2024-02.json", "2024-02-01T00:00:00Z 1709251200000 02-29"),
    ],
)
def test_periods_and_their_bounds(origin, web, every, name, bounds):
    web.routes["/"], moment = [], "2024-02-29T05:30"
    params = {"q": "{start} {end:epoch_ms} {last:%m-%d}"}
    opened = origin(api={"url": web.url, "every": every, "start": moment, "end": moment, "params": params})
    [listed] = opened.listing()
    list(opened.fetch(listed))
    assert (listed.name, web.requests[0].query["q"]) == (name, bounds)


def test_which_periods_are_due(origin, web):
    def due(url, had=(), **api):
        request = ListingRequest({f"{today - timedelta(days)}.json": loaded for days in had})
        listing = origin(request, api={"url": web.url + url, "every": "day"} | api).listing()
        return [(today - listed.modified.date()).days for listed in listing]

    now = datetime.now(UTC)
    today, loaded = now.date(), Known(PERIOD, "", 1, checked_at=now, since=now)
    assert due("/") == [0]
    assert due("/", had=[0]) == []
    assert due("/{start}") == [1]
    assert due("/{start}", had=[4, 2]) == [3, 1]
    assert due("/{start}", start=str(today - timedelta(3)), delay=86_400) == [3, 2]
    assert web.asked() == []


@pytest.mark.parametrize(("status", "requests", "says"), [(503, 20, "failing or busy"), (401, 5, "keeps answering")])
def test_a_backfill_leaves_a_failing_site_alone(site, web, status, requests, says):
    site.config(api={"url": web.url} | DAY | {"end": "2024-12-31"})
    web.routes["/"] = Reply(status=status)
    assert site.run(code=1).count(says) == 1
    assert len(web.asked()) == requests


def test_a_local_file_can_be_previewed(site, web):
    site.config(api={"url": web.url, "every": "day"})
    site.put("sample.json", json.dumps(ROWS))
    assert "v4" in site.cli("preview", "t", "inbox/sample.json").output
    assert web.asked() == []


def test_a_short_walk_is_no_delivery_and_is_walked_again(site, web):
    site.config(api={"url": f"{web.url}/api", "paging": "page"} | DAY, format={"records": "data"})
    web.routes["/api"] = paged
    web.faults["/api"] = [Reply({"data": ROWS[:2]}, headers={"X-Total-Count": 5}), Reply({"data": []})]
    assert "Only 2 records" in site.run(code=1)
    assert site.read("status", "t") == []
    site.run()
    assert site.history() == [("2024-01-01", "I", row["id"], row["v"]) for row in ROWS]


@pytest.mark.parametrize(
    ("answer", "api", "format"),
    [
        (lambda request: ROWS[int(request.query["offset"]) :][:2], {"paging": "offset"}, None),
        ({"result": {"items": ROWS}, "total": 5}, {}, None),
        ("id,v\n" + "".join(f"{n},v{n}\n" for n in range(5)), {}, {"type": "csv"}),
    ],
)
def test_other_shapes_of_answer_load(site, web, answer, api, format):
    web.routes["/"] = answer
    site.config(api={"url": web.url, "every": "month"} | api, format=format)
    site.run()
    assert len(site.show()) == 5


SIGNS_OF_MORE = [
    {"next_cursor": "abc"},
    {"nextPageToken": "abc"},
    {"meta": {"next_cursor": "abc"}},
    {"paging": {"next": {"after": "2"}}},
    {"_links": {"next": {"href": "/api?page=2"}}},
    {"response_metadata": {"next_cursor": "abc"}},
    {"pageInfo": {"hasNextPage": True}},
    {"page": 1, "total_pages": 3},
    {"meta": {"pagination": {"total": 5}}},
    {"totalSize": 5},
    {"success": False},
]


@pytest.mark.parametrize("paging", [None, "link", {"by": "cursor", "next": "misspelt"}])
@pytest.mark.parametrize("envelope", SIGNS_OF_MORE, ids=str)
def test_a_first_page_is_not_taken_for_the_whole(walk, web, envelope, paging):
    web.routes["/api"] = {"data": ROWS[:2]} | envelope
    with pytest.raises(OriginError, match=r"there is more|Only 2 records|reports an error"):
        walk(paging=paging)


@pytest.mark.parametrize("paging", [None, "link"])
def test_a_last_page_and_data_beside_the_records_are_no_sign_of_more(walk, web, paging):
    last = {"meta": {"next_cursor": "", "total_pages": 1, "total": 5}, "_links": {"next": {"href": None}}}
    web.routes["/api"] = {"data": ROWS, "invoice": {"total": 99, "next": "May"}, "next_update": "soon"} | last
    assert walk(paging=paging) == ROWS


@pytest.mark.parametrize(
    ("answer", "format", "says"),
    [
        ({"result": {"records": ROWS[:2], "total": 5}}, None, "Only 2 records"),
        (Reply("id,v\n1,a\n", headers={"Link": '</2>; rel="next"'}), {"type": "csv"}, "further pages"),
    ],
)
def test_a_part_in_another_shape_is_no_delivery(site, web, answer, format, says):
    web.routes["/"] = answer
    site.config(api={"url": web.url, "every": "month"}, format=format)
    assert says in site.run(code=1)
    assert site.read("status", "t") == []


def test_a_key_that_the_pages_links_repeat_is_not_stored(site, web, monkeypatch):
    monkeypatch.setenv("KEY", "made-up-key")
    web.routes = {"/": {"data": ROWS[:2], "next": "/2?api_key=made-up-key"}, "/2": {"data": ROWS[2:]}}
    api = {"url": web.url, "every": "month", "paging": "link", "params": {"api_key": "${KEY}"}}
    site.config(api=api, format={"records": "data"})
    site.run()
    assert len(site.show()) == 5 and web.requests[-1].query == {"api_key": "made-up-key"}
    assert not [file for file, data in contents(site.root / "data").items() if b"made-up-key" in data]
