"""A daemon and two workers, which share only Postgres, S3 and Redis. `make test-workers` runs these."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager

import psycopg
import pytest
import yaml
from deltalake import DeltaTable

from support.example import contents
from support.processes import running, wait_until
from support.site import DEFAULT_SOURCE, ids

SOURCES = int(os.environ.get("SOURCES", "20"))
DAYS = {1: ids(1, 2), 2: ids(2, 3)}
HISTORY = [(1, "I", 1), (1, "I", 2), (2, "D", 1), (2, "I", 3)]


def add_source(site, name, days=DAYS):
    config = DEFAULT_SOURCE | {"files": f"s3://{site.stores.bucket}/{name}/*.csv"}
    (site.root / f"configs/{name}.yaml").write_text(yaml.safe_dump(config))
    for day in days:
        site.stores.s3.put(site.stores.bucket, f"{name}/2024-01-0{day}.csv", DAYS[day])


@contextmanager
def worker(site, folder):
    """With a copy of the project, as on a machine of its own."""
    shutil.copytree(site.root / "configs", folder / "configs")
    shutil.copy(site.root / "tallybook.yaml", folder)
    command = [sys.executable, "-m", "tallybook", "serve", "worker", "--runs", "1"]
    with (
        (folder / "log").open("w") as log,
        subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, env=os.environ | {"TMPDIR": str(folder)}) as it,
    ):
        it.log = folder / "log"
        try:
            yield it
        finally:
            it.kill()


@contextmanager
def stalled(site, source):
    """Meanwhile, a load of the source stops as it writes its history. Gives a function that says if one has."""
    with psycopg.connect(site.stores.url) as database:
        database.execute(f"LOCK history.{source} IN EXCLUSIVE MODE")
        yield lambda: site.stores.query(
            f"SELECT 1 FROM pg_locks WHERE relation = 'history.{source}'::regclass AND NOT granted"
        )


def runs(site, source=""):
    """Each one's status and its worker's process id."""
    return site.stores.query(f"""
        SELECT status, split_part(value, '@', 1)::int
        FROM dagster.runs JOIN dagster.run_tags USING (run_id)
        WHERE key = 'tallybook/worker' AND run_body LIKE '%"tallybook_{source}%' ORDER BY runs.id
    """)


def history(site, source):
    return site.stores.query(f"SELECT delivery_sqn, change_indicator, id FROM history.{source} ORDER BY 1, 3")


@pytest.fixture
def site(production, broker):
    """The source t has its empty table, and its files wait."""
    add_source(production, "t", days=[])
    production.run()
    add_source(production, "t")
    return production


def test_a_worker_is_killed_in_mid_load_and_each_delivery_is_loaded_once(site, tmp_path_factory):
    names = ["t", *(f"u{number:02}" for number in range(1, SOURCES))]
    for name in names[1:]:
        add_source(site, name)
    folders = [tmp_path_factory.mktemp("worker") for _ in range(2)]

    def succeeded():
        return [pid for status, pid in runs(site) if status == "SUCCESS"]

    with (
        worker(site, folders[0]) as one,
        worker(site, folders[1]) as other,
        running(site, "serve", "daemon") as daemon,
    ):
        workers = {one.pid: one, other.pid: other}
        with stalled(site, "t") as has_stalled:
            wait_until(has_stalled, daemon)
            [(_, killed)] = runs(site, 't"')
            workers.pop(killed).kill()
        [survivor] = workers.values()
        with worker(site, tmp_path_factory.mktemp("worker")) as replacement:
            for count in range(len(names)):
                wait_until(lambda count=count: len(succeeded()) > count, daemon)
        survivor.terminate()
        assert survivor.wait() == 0

    assert set(succeeded()) <= {killed, survivor.pid, replacement.pid}
    assert len(set(succeeded())) >= (2 if SOURCES >= 10 else 1), "one worker can be quick enough for a few"
    assert [status for status, _ in runs(site, 't"')] == ["FAILURE", "SUCCESS"]
    assert [status for status, _ in runs(site)].count("FAILURE") == 1
    assert {name: history(site, name) for name in names} == dict.fromkeys(names, HISTORY)
    assert site.stores.query("SELECT count(*) FROM metadata.loaded") == [(len(names) * len(DAYS),)]
    site.cli("verify")

    database = subprocess.check_output([site.stores.postgres.programs / "pg_dump", site.stores.url])
    assert f"on the worker {killed}@".encode() in database
    lake = [site.stores.read_lake(key) for key in site.stores.lake_keys()]
    files = [data for folder in (site.root, *folders) for data in contents(folder).values()]
    assert not [data for data in (database, *lake, *files) if b"swordfish" in data]


def test_a_worker_updates_an_output(site, tmp_path_factory):
    tables = tmp_path_factory.mktemp("tables")
    site.settings(outputs={"lake": {"delta": str(tables)}})
    with worker(site, tmp_path_factory.mktemp("worker")) as one, running(site, "serve", "daemon") as daemon:
        wait_until(lambda: ("SUCCESS", one.pid) in runs(site, "outputs__lake"), daemon)
        wait_until(
            lambda: DeltaTable(tables / "t_versions").to_pyarrow_table(engine="datafusion").num_rows == 3, daemon
        )


def test_a_run_outlives_the_daemon_and_can_be_terminated(site, broker, tmp_path_factory):
    terminate = """if True:
        from tallybook.orchestration.serving.instance import Instance, Project
        dagster = Instance(Project()).open()
        print(dagster.info_str())
        assert dagster.run_launcher.terminate(dagster.get_runs()[0].run_id)
    """
    with stalled(site, "t") as has_stalled:
        with running(site, "serve", "daemon") as daemon:
            wait_until(lambda: broker.llen("dagster"), daemon)
        assert b"swordfish" not in broker.lindex("dagster", 0)
        with worker(site, tmp_path_factory.mktemp("worker")) as one:
            wait_until(has_stalled, one)
            with running(site, "serve", "daemon") as daemon:
                wait_until(lambda: "Checking run" in daemon.log.read_text(), daemon)
                assert runs(site) == [("STARTED", one.pid)]
                settings = subprocess.check_output([sys.executable, "-c", terminate], cwd=site.root, text=True)
                wait_until(lambda: runs(site)[0] == ("CANCELED", one.pid), daemon)
    assert "DAGSTER_BROKER_URL" in settings  # the text of the UI's configuration page
    assert "swordfish" not in settings


def test_only_a_claimed_run_without_its_lock_is_lost_and_a_scheduled_one_is_retried(production, broker):
    program = """if True:
        import dagster as dg
        from tallybook.orchestration.serving.claims import WorkerMonitor, claimed
        from tallybook.orchestration.serving.instance import Instance, Project
        dagster = (instance := Instance(Project())).open()
        def run(tags={}):
            return dagster.add_run(dg.DagsterRun("job", status=dg.DagsterRunStatus.STARTING, tags=tags)).run_id
        lost, scheduled, alive = run(), run({"dagster/schedule_name": "daily"}), run()
        with claimed(instance, lost, "one"), claimed(instance, scheduled, "one"):
            waiting = run(dagster.get_run_by_id(lost).tags)  # as a re-execution does
        with claimed(instance, alive, "other"):
            WorkerMonitor(instance, dagster).check()
        for found in map(dagster.get_run_by_id, (lost, scheduled, alive, waiting)):
            print(found.status.name, found.tags.get("dagster/will_retry"))
    """
    output = subprocess.check_output([sys.executable, "-c", program], cwd=production.root, text=True)
    assert output.splitlines() == ["FAILURE false", "FAILURE true", "STARTING None", "STARTING None"]


@pytest.mark.parametrize(
    ("old", "new", "says"),
    [
        ("made", "wrong", "The broker refused the login."),
        ("%2F", "/", "The broker's URL is not valid."),
        ("%2F", "#", "The broker's URL is not valid."),
        ("/0", "/99", "The broker cannot be used now"),
        ("redis:", "amqp:", "Give one of: redis://…, rediss://…"),
    ],
)
def test_doctor_names_a_mistake_in_the_broker_and_not_its_password(production, broker, monkeypatch, old, new, says):
    assert "answers" in production.cli("doctor").output
    monkeypatch.setenv("TALLYBOOK_BROKER", os.environ["TALLYBOOK_BROKER"].replace(old, new))
    output = " ".join(production.cli("doctor", code=1).output.split())
    assert says in output
    assert "swordfish" not in output and "made" not in output


def test_a_worker_needs_a_broker_and_shared_stores(embedded):
    assert "A worker needs a broker" in embedded.spawn("serve", "worker").communicate()[0]
    embedded.settings(broker="redis://127.0.0.1:9")
    assert "on one machine: lake, warehouse, ledger" in embedded.cli("serve", "worker", code=2).output
