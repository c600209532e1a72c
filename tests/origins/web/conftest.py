from types import SimpleNamespace

import pytest

from support.web import Web
from tallybook.adapters.origins import open_origin
from tallybook.adapters.origins.web import http
from tallybook.project import Project


@pytest.fixture
def web():
    with Web() as server:
        yield server


@pytest.fixture
def elsewhere():
    with Web() as server:
        yield server


@pytest.fixture(autouse=True)
def waits(monkeypatch):
    """The pauses between tries, noted and not taken."""
    noted = []
    monkeypatch.setattr(http, "time", SimpleNamespace(sleep=noted.append, monotonic=http.time.monotonic))
    return noted


@pytest.fixture
def site(embedded):
    embedded.config(files=None, retries={"count": 0, "delay": 0})
    return embedded


@pytest.fixture
def origin(site):
    """Opens an origin with these entries, for tests that need no load."""

    def opened(request=None, **entries):
        site.config(**entries)
        return open_origin(Project(site.root).source("t"), site.root, request)

    return opened
