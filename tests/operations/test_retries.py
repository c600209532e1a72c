"""Which faults `run` tries again, and after how long."""

import sqlite3
from contextlib import closing
from types import SimpleNamespace

import psycopg
import pytest

from support.servers import free_port
from support.site import ids
from tallybook.core.locks import file_lock
from tallybook.project import Project
from tallybook.service.attention.faults import FOLDER


@pytest.fixture
def waits(monkeypatch):
    monkeypatch.setattr("tallybook.service.retries.time", SimpleNamespace(sleep=(slept := []).append))
    return slept


@pytest.mark.parametrize(
    ("project", "source", "expected"),
    [(None, None, [0.5, 1.5]), ({"count": 3, "delay": 2}, None, [2, 6, 14]), ({"delay": 2}, 1, [2]), (3, 0, [])],
)
def test_a_lost_connection_is_tried_again_as_configured(embedded, waits, project, source, expected):
    embedded.settings(warehouse=f"postgresql://127.0.0.1:{free_port()}/d", retries=project)
    embedded.config(retries=source)
    assert "cannot be used now" in embedded.run(code=1)
    assert waits == expected


def test_a_server_that_comes_back_costs_only_a_wait(production, postgres, monkeypatch):
    production.day(1, ids(1, 2))
    postgres.stop()
    monkeypatch.setattr("tallybook.service.retries.time", SimpleNamespace(sleep=lambda _: postgres.start()))
    assert "worked on another try" in production.run()
    assert production.show() == [(1, "v1"), (2, "v2")]


def test_bad_data_a_busy_lock_and_a_bad_disk_are_not(embedded, waits):
    embedded.day(1, 'id,v\n1,"a')
    embedded.run(code=1)
    embedded.settings(wait=0)
    with file_lock(embedded.root / "data/locks/t.lock", "", 0):
        assert "in use" in embedded.run(code=1)
    embedded.settings(lake="tallybook.yaml/lake")
    assert "Not a directory" in embedded.run(code=1)
    assert waits == []


def test_another_programs_lock_on_the_ledger_is_a_fault_at_once(embedded, waits):
    embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.day(2, ids(1, 3))
    embedded.settings(wait=0)
    with closing(sqlite3.connect(embedded.root / "data/ledger.sqlite")) as other:
        other.execute("BEGIN IMMEDIATE")
        assert "locked by another program" in embedded.run(code=1)
    assert Project(embedded.root).store().versions(FOLDER) and waits == []


def test_another_programs_lock_on_a_postgres_table_is_a_fault_at_once(production, waits):
    production.day(1, ids(1, 2))
    production.run()
    production.day(2, ids(1, 3))
    production.settings(wait=0.1)
    with psycopg.connect(production.stores.url) as other:
        other.execute("LOCK TABLE history.t")
        assert "lock timeout" in production.run(code=1)
    assert Project(production.root).store().versions(FOLDER) and waits == []


def test_a_refused_login_and_a_missing_bucket_are_not(embedded, waits, postgres, s3):
    embedded.settings(warehouse=postgres.url("postgres", password="made-up-wrong"))
    assert "authentication failed" in embedded.run(code=1)
    embedded.settings(lake="s3://no-such-bucket")
    assert "NoSuchBucket" in embedded.run(code=1)
    assert waits == []


def test_these_entries_rebuild_nothing(embedded):
    embedded.day(1, ids(1, 2))
    embedded.run()
    embedded.config(retries=1, expect="weekly", schedule="0 6 * * MON")
    assert embedded.cli("check").output == "t: ok\n"


@pytest.mark.parametrize("cron", ["daily", "61 * * * *", "0 0 30 2 *", "0 0 6 * * *"])
def test_a_bad_schedule_is_a_mistake(embedded, cron):
    embedded.config(schedule=cron)
    assert "schedule.cron: " in embedded.cli("check", code=2).output
