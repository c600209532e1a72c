"""From a sensor tick to history, and back to it from the lake alone."""

import json
import time
from types import SimpleNamespace

import dagster as dg
import pytest

from support.dagster import Orchestrator
from support.site import ids
from support.web import Reply
from tallybook.orchestration import pauses


@pytest.fixture
def dagster(site):
    site.config(files="inbox/*")
    with dg.DagsterInstance.ephemeral(settings={"telemetry": {"enabled": False}}) as instance:
        yield Orchestrator(site, instance)


def skip_to(dagster, moment):
    """Make the next tick the early look after a run (`list_at`), or the next poll (`listed_at`)."""
    memory = json.loads(dagster.cursor)["t"]
    dagster.cursor = json.dumps({"t": memory | {"list_at": 0, "retry_at": 0} | {moment: 1}})


def drop_ledger_and_warehouse(site):
    dropped = [*site.root.glob("data/ledger.sqlite*"), *site.root.glob("data/warehouse.duckdb*")]
    assert dropped
    for file in dropped:
        file.unlink()


def test_a_page(site, dagster, web):
    site.config(files=None, page={"url": web.url, "links": "*.csv"})
    web.routes = {f"/t_2024-01-0{n}.csv": Reply(ids(1, n), headers={"ETag": f'"{n}"'}) for n in (1, 2)}
    files = list(web.routes)
    web.routes["/"] = lambda request: "".join(f'<a href="{file}?sig={len(web.requests)}"></a>' for file in files)
    assert [result.success for result in dagster.settle()] == [True]
    history = [("2024-01-01", "I", 1, "v1"), ("2024-01-02", "I", 2, "v2")]
    assert site.history() == history
    web.asked()
    assert dagster.settle() == [] and web.asked() == []

    drop_ledger_and_warehouse(site)
    site.run()
    assert site.history() == history
    assert web.asked() == [("GET", "/", 200), *(("HEAD", file, 304) for file in files)]


def test_an_api(site, dagster, web):
    api = {"url": web.url + "/?day={start:%d}", "every": "day", "start": "2024-01-01", "end": "2024-01-02"}
    site.config(files=None, api=api)
    web.routes["/"] = lambda request: [{"id": 1, "v": request.query["day"]}]
    assert [result.success for result in dagster.settle()] == [True]
    history = [("2024-01-01", "I", 1, "01"), ("2024-01-02", "U", 1, "02")]
    assert site.history() == history
    assert len(web.asked()) == 2

    drop_ledger_and_warehouse(site)
    skip_to(dagster, "listed_at")
    dagster.settle()
    site.run()
    assert site.history() == history
    assert web.asked() == []


def test_a_file_that_differs_on_every_request_is_fetched_once_a_poll(site, dagster, web):
    site.config(files=f"{web.url}/t.csv")
    web.routes["/t.csv"] = lambda request: f"id,v\n1,{len(web.requests)}\n"
    assert len(dagster.settle()) == 1
    skip_to(dagster, "list_at")
    dagster.settle()
    assert len(site.history()) == 1
    skip_to(dagster, "listed_at")
    dagster.settle()
    assert len(site.history()) == 2


def test_a_failed_walk_is_launched_again_after_a_pause(site, dagster, web):
    site.config(files=None, api={"url": web.url, "every": "month"})
    web.routes["/"], web.faults["/"] = [{"id": 1, "v": "a"}], [Reply({"error": "busy"})]
    assert [result.success for result in dagster.settle()] == [False]
    skip_to(dagster, "list_at")
    assert [result.success for result in dagster.settle()] == [True]


def test_a_source_that_is_switched_off_is_left_alone(site, dagster, web):
    site.config(files=f"{web.url}/t.csv", enabled=False)
    assert dagster.settle() == [] and web.asked() == []


@pytest.mark.parametrize("kind", ["api", "page", "files"])
def test_a_long_retry_after_is_kept_to(site, dagster, web, monkeypatch, kind):
    origins = {"api": {"url": f"{web.url}/t.json", "every": "month"}, "page": {"url": web.url, "links": "*.json"}}
    site.config(**{"files": None, kind: origins.get(kind, f"{web.url}/t.json")})
    web.routes = {"/": '<a href="t.json"></a>', "/t.json": Reply(status=429, headers={"Retry-After": 1800})}
    dagster.settle()
    assert [path for _, path, _ in web.asked()].count("/t.json") == 1
    web.routes["/t.json"] = [{"id": 1, "v": "a"}]
    skip_to(dagster, "listed_at")
    assert dagster.settle() == [] and web.asked() == []

    monkeypatch.setattr(pauses, "time", SimpleNamespace(time=lambda: time.time() + 1800))
    skip_to(dagster, "listed_at")
    dagster.settle()
    assert site.show() == [(1, "a")]


@pytest.mark.parametrize("kind", ["api", "page", "dates", "oauth2"])
def test_a_refused_login_is_tried_less_and_less(site, dagster, web, monkeypatch, kind):
    api = {"url": f"{web.url}/t.json", "every": "month"}
    oauth2 = {"token_url": f"{web.url}/token", "client_id": "ann", "client_secret": "${KEY}"}
    origins = {
        "api": {"api": api},
        "page": {"page": {"url": web.url, "links": "*.json"}},
        "dates": {"files": f"{web.url}/%Y-%m-%d.json", "start": "2024-01-01", "end": "2024-01-09"},
        "oauth2": {"api": api | {"auth": {"oauth2": oauth2}}},
    }
    monkeypatch.setenv("KEY", "wrong-secret")
    site.config(**{"files": None} | origins[kind])
    web.routes = {f"/2024-01-0{day}.json": Reply(status=401) for day in range(1, 10)}
    web.routes |= {"/": '<a href="t.json"></a>', "/t.json": Reply(status=401), "/token": Reply(status=400)}
    dagster.settle()
    assert "Check `auth`" in dagster.problem("raw", "source_running")
    web.asked()
    for seconds, is_tried in (200, False), (400, True), (900, False):
        monkeypatch.setattr(pauses, "time", SimpleNamespace(time=lambda seconds=seconds: time.time() + seconds))
        skip_to(dagster, "listed_at")
        dagster.settle()
        assert bool(web.asked()) == is_tried


@pytest.mark.parametrize("kind", ["files", "api"])
def test_a_date_that_did_not_load_is_looked_at_again(site, dagster, web, kind):
    day = {"start": "2024-01-01", "end": "2024-01-01"}
    api = {"files": None, "api": {"url": web.url + "/{start:%Y-%m-%d}.json", "every": "day"} | day}
    site.config(**api if kind == "api" else {"files": f"{web.url}/%Y-%m-%d.json"} | day)
    web.routes["/2024-01-01.json"] = [{"message": "not ready"}]
    assert [result.success for result in dagster.settle()] == [False]
    web.routes["/2024-01-01.json"] = [{"id": 1, "v": "a"}]
    skip_to(dagster, "listed_at")
    dagster.settle()
    assert site.show() == [(1, "a")]
    web.asked()
    skip_to(dagster, "listed_at")
    assert dagster.settle() == [] and web.asked() == []
