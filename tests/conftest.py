import gc
import os
import re
import signal

import pytest
from hypothesis import HealthCheck, settings

from support import bigquery as bq
from support import dovecot as imap
from support import pgp
from support.azurite import Azurite
from support.servers import S3, Postgres
from support.site import Site
from support.stores import Embedded, Production, ignore_own_settings
from support.vsftpd import Vsftpd

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")
gc.set_threshold(200_000)  # as the `tallybook` command does

collect_ignore = [] if bq.TARGET else ["bigquery"]  # they need the extra, which `make test-bigquery` installs

# `make test` leaves the tests with these fixtures, and those in these files, to `make test-slow`.
SERVERS = {"gpg", "dovecot", "postgres", "mariadb", "s3", "azurite", "bigquery", "web", "dagster", "vsftpd"}
LONG_FILES = (
    "tests/console/",
    "tests/drafting/test_change_feeds",
    "tests/drafting/test_dialogue",
    "tests/drafting/test_kinds",
    "tests/drafting/test_shapes",
    "tests/history/test_any_order",
    "tests/history/test_batches",
    "tests/history/test_change_events",
    "tests/history/test_content_holds",
    "tests/history/test_erasing_surely",
    "tests/history/test_lag",
    "tests/history/test_purge",
    "tests/history/test_retired",
    "tests/history/test_stores",
    "tests/importing/",
    "tests/machine/test_close_calls",
    "tests/marts/test_fresh_builds",
    "tests/marts/test_in_dagster",
    "tests/operations/test_advice.py::test_a_refused_change",
    "tests/operations/test_advice.py::test_every_place",
    "tests/operations/test_advice.py::test_the_shown_lines",
    "tests/origins/database/",
    "tests/origins/test_kept_versions",
    "tests/outputs/test_attention",
    "tests/plugins/test_example",
    "tests/plugins/test_other_packages",
    "tests/redaction/test_other_keys",
    "tests/redaction/test_redact",
    "tests/staging/test_small_files",
    "tests/stores/test_compaction",
    "tests/stores/test_known_at",
    "tests/stores/test_shared_lake",
    "tests/test_benchmarks",
    "tests/upgrade/",
)
# Further variants of tests that `make test-slow` also has in another form. `make test-extended` runs these.
EXTENDED = re.compile(
    r"""test_a_shuffled_series\w+\[production
    | test_the_next_run_finishes\w+\[production-(first_load|correction|retraction|late_region|backfill)
    | test_a_life_keeps_the_invariants_on_postgres_and_s3\[both-ranked
    | test_stored_project\.py::\w+\[format-1-production
    | test_its_lake_alone_restores\w+\[format-2-production
    | test_(holds|config_changes|patches|trends)\.py::\w+\[production
    | test_every_place_shows\w+\[production
    | test_a_decision_waits_in_its_form\w+\[production
    | TestInRest::test_it_follows_a_history
    | Test(Delta|Iceberg)InAzure::test_(?!a_table_keeps|an_erasure)
    | test_verify_finds_a_damaged\w+\[production
    | test_fresh_builds\.py::\w+\[(2|2-append)\]""",
    re.VERBOSE,
)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    bq.choose_tests(config, items)
    for item in items:
        is_repeat = hasattr(item, "callspec") and item.callspec.params.get("make_stores") == "production"
        if is_repeat or SERVERS.intersection(item.fixturenames) or item.nodeid.startswith(LONG_FILES):
            item.add_marker("slow")
        if EXTENDED.search(item.nodeid):
            item.add_marker("extended")


@pytest.fixture(autouse=True, scope="session")
def _own_environment():
    ignore_own_settings()
    os.environ.pop("LD_PRELOAD", None)  # the Makefile's allocator is not for the servers and commands that tests start
    # A shell's background job ignores SIGINT, and Dagster copies that to SIGTERM. No test could then stop its server.
    signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _one_thread_if_quick(request):
    """On a few rows, the engine's threads only cost time. Slow tests, and commands in a process, have them all."""
    with pytest.MonkeyPatch.context() as patch:
        if not request.node.get_closest_marker("slow"):
            patch.setattr("tallybook.core.engine.MAX_THREADS", 1)
        yield


@pytest.fixture(autouse=True, scope="session")
def _no_wait_for_uploads():
    """A file that a test has just put on a server is complete."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("tallybook.adapters.origins.server_folders.QUIET_SECONDS", 0)
        yield


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def vsftpd():
    with Vsftpd() as server:
        yield server


@pytest.fixture(scope="session")
def dovecot():
    with imap.dovecot() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    from support.mariadb import MariaDb

    with MariaDb() as server:
        yield server


@pytest.fixture(scope="session")
def gpg():
    with pgp.sender() as sender:
        yield sender


@pytest.fixture(scope="session")
def s3():
    with S3() as server:
        yield server


@pytest.fixture(scope="session")
def azurite():
    with Azurite() as server:
        yield server


@pytest.fixture(scope="session")
def bigquery():
    with bq.service() as service:
        yield service


@pytest.fixture(params=["bigquery"] if bq.TARGET else ["embedded", "production"])
def make_stores(request):
    """From a project's folder to new, empty stores. Tests that use it run once on each kind of stores."""
    if request.param == "embedded":
        return Embedded
    if request.param == "bigquery":
        return request.getfixturevalue("bigquery").stores
    return lambda root: Production(request.getfixturevalue("postgres"), request.getfixturevalue("s3"))


@pytest.fixture
def site(tmp_path, make_stores):
    """For behaviour that has to be the same on every lake, warehouse and ledger."""
    stores = make_stores(tmp_path)
    yield Site(tmp_path, stores)
    stores.close()


@pytest.fixture
def embedded(tmp_path):
    """For behaviour that does not depend on the stores, or that belongs to the embedded ones."""
    return Site(tmp_path, Embedded(tmp_path))


@pytest.fixture
def production(tmp_path, postgres, s3):
    """For behaviour that belongs to Postgres and S3."""
    stores = Production(postgres, s3)
    yield Site(tmp_path, stores)
    stores.close()
