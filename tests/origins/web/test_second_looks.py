"""Dates and periods that the lake has are asked for again while the origin may have something better."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from support.site import ids
from support.web import Reply
from tallybook.adapters.origins.base import Known, ListingRequest

BACK_SOON = "<!doctype html><html><body>Back soon</body></html>"
OLD = "2024-01-01"


def days_ago(days):
    return str(datetime.now(UTC).date() - timedelta(days))


def dated(site, web, day):
    site.config(files=f"{web.url}/%Y-%m-%d.csv", start=day, end=day)
    return f"/{day}.csv"


def periodic(site, web, day, **entries):
    site.config(api={"url": web.url + "/?day={start}", "every": "day", "start": day, "end": day}, **entries)


def checked_at(site, moment):
    for file in site.root.glob("data/lake/t/manifests/*.json"):
        file.write_text(json.dumps(json.loads(file.read_text()) | {"checked_at": moment}))


def statuses(site):
    return [delivery["status"] for delivery in site.read("status", "t")]


@pytest.mark.parametrize("first", [BACK_SOON, "other,columns\n1,2\n"])
@pytest.mark.parametrize("headers", [{}, {"ETag": '"the same"'}])
def test_a_date_that_failed_or_is_held_is_asked_for_until_it_loads(site, web, first, headers):
    path = dated(site, web, OLD)
    web.routes[path] = Reply(first, headers=headers)
    site.run(code=1)
    site.run(code=1)
    web.routes[path] = Reply(ids(1, 3), headers=headers)
    site.run()
    assert statuses(site) == ["replaced", "loaded"]
    web.asked()
    site.run()
    assert web.asked() == []


def test_a_retracted_date_comes_back_only_with_other_bytes(site, web):
    path = dated(site, web, OLD)
    web.routes[path] = ids(1, 1)
    site.run()
    site.cli("retract", "t", f"{OLD}.csv")
    site.run()
    assert statuses(site) == ["retracted"]
    web.routes[path] = ids(1, 2)
    site.run()
    assert statuses(site) == ["retracted", "loaded"]


@pytest.mark.parametrize("age", [0, 3])
def test_a_recent_date_costs_one_conditional_request(site, web, age):
    path = dated(site, web, days_ago(age))
    web.routes[path] = Reply(ids(1, 1), headers={"ETag": "1"})
    site.run()
    web.asked()
    site.run()
    assert web.asked() == [("HEAD", path, 304)]
    web.routes[path] = Reply(ids(1, 3), headers={"ETag": "2"})
    site.run()
    assert len(site.show()) == 3


@pytest.mark.parametrize(
    ("later", "rows"),
    [
        (Reply(ids(1, 3), headers={"ETag": "2"}), 3),
        (Reply(ids(1, 1), headers={"ETag": "1"}), 1),
        (Reply(status=403), 1),
    ],
)
def test_a_date_that_was_last_seen_while_recent_gets_a_last_look(site, web, later, rows):
    path = dated(site, web, OLD)
    web.routes[path] = Reply(ids(1, 1), headers={"ETag": "1"})
    site.run()
    checked_at(site, f"{OLD}T12:00:00Z")
    web.routes[path] = later
    web.asked()
    site.run()
    assert web.asked() and len(site.show()) == rows
    site.run()
    assert web.asked() == []


def test_polling_asks_less_often_the_longer_nothing_comes(origin, web):
    now = datetime.now(UTC)
    failed = Known("ETag: 1", "", 1, checked_at=now - timedelta(days=1), since=now - timedelta(days=1), may_be_bad=True)
    web.routes[f"/{OLD}.csv"] = Reply("x", headers={"ETag": "1"})
    request = ListingRequest({f"{OLD}.csv": failed}, is_polling=True)
    opened = origin(request, files=f"{web.url}/%Y-%m-%d.csv", start=OLD, end=OLD)
    assert opened.listing() == [] and len(web.asked()) == 1
    assert opened.listing() == [] and web.asked() == []


def test_a_link_that_gave_an_error_page_under_the_file_s_version_is_fetched_again(site, web):
    site.config(page={"url": web.url, "links": "*.csv"})
    web.routes = {"/": '<a href="t.csv"></a>', "/t.csv": Reply(ids(1, 3), headers={"ETag": "1"})}
    web.faults["/t.csv"] = [Reply(BACK_SOON)]
    site.run(code=1)
    site.run(code=None)
    assert len(site.show()) == 3


@pytest.mark.parametrize(("day", "first"), [(OLD, [{"message": "not ready"}]), (days_ago(1), [])])
def test_a_period_that_is_held_or_recent_and_empty_is_fetched_again(site, web, day, first):
    periodic(site, web, day)
    web.routes["/"] = first
    site.run(code=None)
    site.run(code=None)
    web.routes["/"] = [{"id": 1, "v": "a"}]
    site.run()
    assert statuses(site) == ["replaced", "loaded"]
    web.asked()
    site.run()
    assert web.asked() == []


@pytest.mark.parametrize(("entries", "rows"), [({"load": "append", "key": None}, 2), ({"load": "delta"}, 1)])
def test_only_an_append_s_period_is_fetched_again_for_late_records(site, web, entries, rows):
    periodic(site, web, OLD, **entries)
    web.routes["/"] = [{"id": 1, "v": "a"}]
    site.run()
    checked_at(site, "2024-01-02T00:01:00Z")
    web.routes["/"].append({"id": 2, "v": "b"})
    site.run()
    assert len(site.show()) == rows
    web.asked()
    site.run()
    assert web.asked() == []
