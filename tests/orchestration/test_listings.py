"""When a file counts as complete, and origins that are slow or refuse the login."""

import time

import pytest

from support.inboxes import skip_ahead
from support.site import ids
from tallybook.adapters.origins.base import LoginError
from tallybook.adapters.origins.writers import has_writer
from tallybook.orchestration import listings
from tallybook.orchestration.memory import CURSOR


@pytest.fixture
def file(embedded, monkeypatch):
    monkeypatch.setattr("tallybook.orchestration.memory.QUIET_IF_CLOSED", 0.05)
    path = embedded.root / "inbox" / embedded.day(1, ids(1, 2))
    if has_writer(str(path)) is None:
        pytest.skip("this file system does not tell who writes")
    return path


def test_a_closed_file_is_requested_by_the_tick_that_finds_it(file, dagster):
    assert len(dagster.tick_by_the_clock()) == 1


def test_an_open_file_waits_a_minute(file, dagster, monkeypatch):
    with file.open("a"):
        for seconds, runs in (0, 0), (30, 0), (31, 1):
            skip_ahead(monkeypatch, seconds)
            assert len(dagster.tick_by_the_clock()) == runs


def test_a_file_that_was_seen_to_grow_gets_the_whole_wait(file, dagster, monkeypatch):
    with file.open("a") as writer:
        assert dagster.tick_by_the_clock() == []
        writer.write("3,v3\n")
    for seconds, runs in (0, 0), (5, 0), (6, 1):
        skip_ahead(monkeypatch, seconds)
        assert len(dagster.tick_by_the_clock()) == runs


def test_a_listing_ends_although_each_tick_has_a_new_code_server(embedded, dagster, monkeypatch):
    monkeypatch.setattr(listings.ThreadListing, "has_ended", False)
    monkeypatch.setattr("tallybook.orchestration.lister.QUICK", -1)
    embedded.day(1, ids(1, 2))
    for _ in range(300):
        dagster.reload()
        if requests := dagster.tick():
            break
        time.sleep(0.3)
    assert CURSOR.validate_json(dagster.cursor)["t"].is_slow
    assert dagster.launch(*requests).success
    assert embedded.show() == [(1, "v1"), (2, "v2")]


def test_a_refused_login_is_tried_less_and_less_until_the_password_changes(embedded, dagster, monkeypatch):
    tries = []

    def refuse(*_):
        tries.append(1)
        raise LoginError("The server refused the login.")

    monkeypatch.setattr(listings, "list_origin", refuse)
    monkeypatch.setenv("FEED_PASSWORD", "wrong")
    embedded.config(files="sftp://feed@127.0.0.1/*.csv", sftp={"password": "${FEED_PASSWORD}"})
    for seconds, count in (0, 1), (200, 1), (110, 2), (500, 2), (110, 3), (10, 3):
        skip_ahead(monkeypatch, seconds)
        dagster.tick()
        assert len(tries) == count
        assert "refused the login" in dagster.last_tick.skip_message
    monkeypatch.setenv("FEED_PASSWORD", "another")
    dagster.tick()
    assert len(tries) == 4
