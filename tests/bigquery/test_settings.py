"""What is said before BigQuery is reached."""

import sys

import pytest
from google.api_core.exceptions import Forbidden

from support.servers import free_port
from tallybook.adapters.warehouse.bigquery.client import explained
from tallybook.adapters.warehouse.bigquery.googlesql import stored_type
from tallybook.errors import UnavailableError


@pytest.fixture
def at(embedded):
    """Points the project at a port of ours on which nothing listens."""

    def point(project="made-up", options=""):
        url = f"bigquery://{project}?emulator=127.0.0.1:{free_port()}{options}"
        embedded.settings(warehouse=url, wait=0, retries={"count": 0})
        return embedded

    return point


@pytest.mark.parametrize(
    ("column", "kind", "said"),
    [("price ($)", "text", "holds '('"), ("_file_name", "text", "starts with _FILE_"), ("x", "float", "by a float")],
)
def test_what_bigquery_cannot_hold_is_a_mistake_in_the_config(at, column, kind, said):
    (site := at()).config(key=[column], columns={column: kind})
    assert said in (output := site.run(code=2))
    assert "configs/t.yaml" in output


@pytest.mark.parametrize(("project", "options"), [("me:made-up-secret@p", ""), ("p", "&key=made-up-secret")])
def test_credentials_in_the_url_are_refused_and_not_repeated(at, project, options):
    output = at(project, options).run(code=2)
    assert "takes no credentials" in output
    assert "made-up-secret" not in output


def test_an_outage_is_said_plainly(at):
    assert "BigQuery cannot be reached" in at().run(code=1)


def test_a_missing_client_names_the_extra(at, monkeypatch):
    for name in [name for name in sys.modules if name.startswith("tallybook.adapters.warehouse.bigquery.")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, "google.api_core", None)
    assert "pip install 'tallybook[bigquery]'" in at().run(code=2)


@pytest.mark.parametrize(
    ("kind", "stored"),
    [
        ("DECIMAL(38,9)", "numeric(38, 9)"),
        ("DECIMAL(30,0)", "bignumeric(30, 0)"),
        ("DECIMAL(11,10)", "bignumeric(11, 10)"),
    ],
)
def test_a_decimal_gets_a_type_that_holds_it(kind, stored):
    assert stored_type(kind) == stored


def test_a_job_that_met_a_rate_limit_is_worth_a_retry():
    with pytest.raises(UnavailableError) as raised, explained():
        raise Forbidden("Too many.", errors=[{"reason": "jobRateLimitExceeded", "message": "Too many."}])
    assert not raised.value.permanent
