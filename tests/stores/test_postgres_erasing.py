"""A destroyed row is in none of Postgres's files, and is not sent to subscribers again, whatever else is running."""

import hashlib
import time
from contextlib import contextmanager
from itertools import count

import psycopg
import pytest

from support.processes import PATIENCE
from support.site import Site, ids
from support.stores import Production

SECRET = "Quillfeather"
LONG_SECRET = SECRET + "".join(hashlib.sha256(bytes([n])).hexdigest() for n in range(100))  # it goes to TOAST
MART = "start: 2024-01-01\nend: 2024-01-01\nsql: SELECT DATE '{{ ds }}' AS date, v FROM {{ as_of('t') }}\n"
ERASE = ("erase", "t", "--key", "7", "--confirm")
NUMBERS = count(1)


@pytest.fixture
def site(tmp_path, postgres, s3):
    """A source and a mart with the secret in key 7's rows, which autovacuum does not analyze on its own."""
    site = Site(tmp_path, Production(postgres, s3))
    site.stores.settings.pop("lake")  # a folder is faster
    site.settings(wait=0.2)
    (site.root / "configs/marts").mkdir()
    (site.root / "configs/marts/m.yaml").write_text(MART)
    site.day(1, f"{ids(1, 3)}7,{SECRET}\n")
    site.day(2, f"{ids(1, 4)}7,{LONG_SECRET}\n")
    yield site
    site.stores.query(
        "SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()"
    )
    site.stores.close()


def holders(site):
    """Return the database's files that hold the secret."""
    site.stores.query("CHECKPOINT")
    [(oid,)] = site.stores.query("SELECT oid FROM pg_database WHERE datname = current_database()")
    return [file.name for file in site.stores.postgres.files_of(oid) if SECRET.encode() in file.read_bytes()]


@contextmanager
def old_snapshot(site):
    with psycopg.connect(site.stores.url) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        [(pid,)] = db.execute("SELECT pg_backend_pid()")
        yield f"process {pid}"


@contextmanager
def writer_in_another_database(site):
    with psycopg.connect(site.stores.postgres.url("postgres")) as db:
        [(pid, _)] = db.execute("SELECT pg_backend_pid(), txid_current()")
        yield f"process {pid}"


@contextmanager
def prepared_transaction(site):
    site.stores.query("BEGIN; SELECT txid_current(); PREPARE TRANSACTION 'forgotten'")
    try:
        yield "prepared transaction forgotten"
    finally:
        site.stores.query("ROLLBACK PREPARED 'forgotten'")


@contextmanager
def replication_slot(site):
    site.stores.query("SELECT pg_create_logical_replication_slot('behind', 'pgoutput')")
    yield "replication slot behind"
    site.stores.query("SELECT pg_drop_replication_slot('behind')")


def test_beside_an_old_snapshot_the_rows_go_at_once_and_its_reader_sees_whole_tables(site):
    site.run()
    site.stores.query("CREATE INDEX ON history.t (left(v, 20))")
    assert len(holders(site)) == 6  # the history, its index, its ended versions, the mart, and two of long values
    with psycopg.connect(site.stores.url) as db:
        db.isolation_level = psycopg.IsolationLevel.REPEATABLE_READ
        db.execute("SELECT 1")
        site.cli(*ERASE)
        assert not holders(site)
        for name in "t", "t_current", "t_versions", "t_known", "t_as_of('2024-01-02')":
            assert db.execute(f"SELECT id FROM history.{name} ORDER BY id").fetchall() == [(1,), (2,), (3,), (4,)]
    site.cli("verify")


@pytest.mark.parametrize("obstacle", [old_snapshot, writer_in_another_database, prepared_transaction, replication_slot])
def test_what_keeps_old_statistics_is_named_and_a_later_run_finishes(site, obstacle):
    site.run()
    site.stores.query("CREATE STATISTICS pairs (mcv) ON id, v FROM history.t; ANALYZE")
    with obstacle(site) as name:
        assert name in site.cli(*ERASE, code=1).output
        files = site.stores.query("SELECT pg_relation_filenode('history.t'), pg_relation_filenode('marts.m')")
        assert name in site.run(code=1)
        assert holders(site)
    site.run()
    assert not holders(site)
    assert site.stores.query("SELECT pg_relation_filenode('history.t'), pg_relation_filenode('marts.m')") == files


def as_plain_role(site):
    """Let the site log in as a role that may make schemas, but does not own the database. Return the role."""
    role, (server, _, database) = f"plain{next(NUMBERS)}", site.stores.url.rpartition("/")
    postgres = site.stores.postgres
    postgres.execute(f"CREATE ROLE {role} LOGIN PASSWORD '{postgres.PASSWORD}'")
    postgres.execute(f"GRANT CREATE ON DATABASE {database} TO {role}")
    site.settings(wait=0.2, warehouse=f"{server.replace('tallybook:', f'{role}:')}/{database}")
    return role


def test_a_role_that_may_not_rewrite_the_statistics_says_who_can(site):
    role = as_plain_role(site)
    site.run()
    site.cli("erase", "t", "--key", "1", "--confirm")  # tables that were never analyzed need no such right
    site.stores.query("ANALYZE")
    assert f"OWNER TO {role}" in site.cli(*ERASE, code=1).output
    site.run(code=1)
    site.stores.query("VACUUM FULL pg_statistic, pg_statistic_ext_data")
    site.run()
    assert not holders(site)


def test_the_databases_owner_clears_the_statistics_of_an_emptied_and_of_a_dropped_table(site):
    role = as_plain_role(site)
    site.stores.query(f"ALTER DATABASE {site.stores.url.rpartition('/')[2]} OWNER TO {role}")
    site.day(3, f"{ids(1, 4)}7,{SECRET}2\n")
    site.day(4, f"{ids(1, 4)}7,{SECRET}3\n")  # only this key has ended versions, so their table will be empty
    site.run()
    site.stores.query("ANALYZE")
    with old_snapshot(site) as name:  # the role sees little of other roles' sessions, but enough
        assert name in site.cli(*ERASE, code=1).output
    site.run()
    assert not holders(site)
    site.cli("verify")

    site.day(5, f"{ids(1, 4)}8,{SECRET}\n")
    (site.root / "configs/marts/m.yaml").unlink()
    site.run()
    site.stores.query("ANALYZE")
    site.cli("remove", "t", "--confirm")
    assert not holders(site)


def test_a_mart_of_another_owner_is_an_error_until_it_is_given_back(site):
    role = as_plain_role(site)
    site.stores.query(f"ALTER DATABASE {site.stores.url.rpartition('/')[2]} OWNER TO {role}")
    site.run()
    site.stores.query(f"ALTER TABLE marts.m OWNER TO tallybook; GRANT SELECT, INSERT, DELETE ON marts.m TO {role}")
    assert "lacks a right" in site.cli(*ERASE, code=1).output
    site.stores.query(f"ALTER TABLE marts.m OWNER TO {role}")
    site.run()
    assert not holders(site)


def test_the_stream_of_changes_has_no_deletes_and_no_erased_value(site):
    site.run()
    site.stores.query("CREATE PUBLICATION everything FOR TABLES IN SCHEMA history, marts")
    site.stores.query("SELECT pg_create_logical_replication_slot('stream', 'pgoutput')")
    for command in ERASE, ("rebuild", "t"):
        site.cli(*command)
        messages = site.stores.query("""
            SELECT data FROM pg_logical_slot_get_binary_changes(
                'stream', NULL, NULL, 'proto_version', '1', 'publication_names', 'everything')
        """)
        kinds = [data[:1] for (data,) in messages]
        assert b"D" not in kinds
        assert kinds.count(b"I") == 4 + 4 + (3 if command == ERASE else 0)  # the history, its live table, the mart
        assert not any(SECRET.encode() in data for (data,) in messages)


def wait_until(is_so):
    deadline = time.monotonic() + PATIENCE
    while not is_so():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.parametrize("publish", ["insert, update, delete, truncate", "insert, update, delete"])
def test_a_subscriber_ends_with_the_same_rows(site, postgres, publish):
    site.run()
    site.stores.query(f"CREATE PUBLICATION copied FOR TABLE history.t WITH (publish = '{publish}')")
    site.stores.query("SELECT pg_create_logical_replication_slot('copied', 'pgoutput')")
    rows = "SELECT id, v FROM history.t ORDER BY id, valid_from"
    with psycopg.connect(url := postgres.new_database(), autocommit=True) as subscriber:
        subscriber.execute("""
            CREATE SCHEMA history;
            CREATE TABLE history.t (id int8, v text, change_indicator text, valid_from timestamptz, delivery_sqn int8)
        """)
        subscriber.execute(
            f"CREATE SUBSCRIPTION copied CONNECTION '{site.stores.url}' PUBLICATION copied WITH (create_slot = false)"
        )
        try:
            wait_until(lambda: subscriber.execute(rows).fetchall() == site.stores.query(rows))
            site.cli(*ERASE)
            wait_until(lambda: subscriber.execute(rows).fetchall() == [(n, f"v{n}") for n in (1, 2, 3, 4)])
        finally:
            subscriber.execute("DROP SUBSCRIPTION copied")
    postgres.drop_database(url)
