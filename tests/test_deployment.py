"""Production as docs/production.md sets it up: its roles, its webserver and daemon, and a restored backup."""

import os
import re
import subprocess
import sys
import uuid
from urllib.parse import quote

import psycopg
import pytest
import yaml

from support.browser import browser_page
from support.example import REPOSITORY, contents
from support.processes import PATIENCE, running, wait_until
from support.servers import NO_CLOUD, free_port
from support.site import ids
from tallybook.ui.cli import main

pytestmark = pytest.mark.slow

PASSWORD = "made up/%41@'swordfish"
SECRETS = re.compile(f"swordfish|{NO_CLOUD['AWS_SECRET_ACCESS_KEY']}")


@pytest.fixture
def deployed(production, postgres, monkeypatch):
    """A site that has only the rights of deploy/roles.sql, under names of its own, and its origin in S3."""
    stores, name = production.stores, f"loader{uuid.uuid4().hex[:8]}"
    script = (REPOSITORY / "deploy/roles.sql").read_text().replace("tallybook", name)
    psql = [postgres.programs / "psql", stores.url, "--no-psqlrc", "--quiet"]
    subprocess.run(
        psql, input=script, text=True, check=True, env=os.environ | {"POSTGRES_TALLYBOOK_PASSWORD": PASSWORD}
    )
    postgres.drop_database(stores.url)
    stores.url, production.role = postgres.url(name), name
    monkeypatch.setenv("TALLYBOOK_WAREHOUSE", postgres.url(name, name, quote(PASSWORD, safe="")))
    production.config(files=f"s3://{stores.bucket}/inbox/*.csv")
    return production


def upload(site, name, content):
    site.stores.s3.put(site.stores.bucket, f"inbox/{name}", content)


def runs(site):
    return [status for (status,) in site.stores.query("SELECT status FROM dagster.runs ORDER BY id")]


def test_an_uploaded_file_is_loaded_shown_and_backfilled(deployed):
    site, port = deployed, free_port()
    with (
        browser_page() as page,
        running(site, "serve", "webserver", "--port", port) as webserver,
        running(site, "serve", "daemon") as daemon,
    ):
        page.set_default_timeout(PATIENCE * 500)
        upload(site, "t_2024-01-01.csv", ids(1, 2))
        upload(site, "t_2024-01-02 [a|b], c.csv", ids(2, 3))
        wait_until(lambda: runs(site) == ["SUCCESS"], daemon)
        wait_until(lambda: "Serving dagster-webserver on http://127.0.0.1" in webserver.log.read_text(), webserver)
        history = site.history()
        assert [row[1:3] for row in history] == [("I", 1), ("I", 2), ("D", 1), ("I", 3)]

        page.goto(f"http://127.0.0.1:{port}/assets/history/t?view=partitions")
        page.get_by_text("Materialized (2)").wait_for()
        page.get_by_text("2024-01-01 t_2024-01-01.csv").first.wait_for(state="attached")  # drawn cut short
        page.get_by_role("tab", name="Checks").click()
        page.get_by_text(re.compile("It deletes [01] key")).first.wait_for()

        page.get_by_role("button", name="Materialize").first.click()
        page.get_by_text("All", exact=True).click()
        with page.expect_response(lambda response: "LaunchPartitionBackfill" in response.url):
            page.get_by_role("button", name="Launch backfill").click()

        page.goto(f"http://127.0.0.1:{port}/assets/history/t?view=lineage&lineageScope=upstream&lineageDepth=2")
        for stage in "raw", "staged", "history":
            page.locator(f'a[href="/assets/{stage}/t?view=checks"]', has_text="Passed").wait_for()
        settings = page.request.post(f"http://127.0.0.1:{port}/graphql", data={"query": "{ instance { info } }"}).text()

        wait_until(lambda: runs(site) == ["SUCCESS", "SUCCESS"], daemon)
        assert site.stores.query("SELECT count(*) FROM dagster.run_tags WHERE key = 'dagster/backfill'") == [(1,)]
        assert site.history() == history
        assert site.spawn("serve", "health").communicate()[0] == ""

    logs = [site.stores.read_lake(key).decode() for key in site.stores.lake_keys() if key.startswith("dagster-logs/")]
    assert "STEP_SUCCESS" in "".join(logs)
    assert site.stores.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public'") == []
    ahead = "SELECT count(*) FROM dagster.asset_check_executions WHERE create_timestamp > now() AT TIME ZONE 'UTC'"
    assert site.stores.query(ahead) == [(0,)], "the server's time zone, Tokyo's, must not show"
    assert not list(site.root.rglob("*.db"))
    database = subprocess.check_output([site.stores.postgres.programs / "pg_dump", site.stores.url], text=True)
    files = [data.decode(errors="replace") for data in contents(site.root).values()]
    assert "PostgresRunStorage" in settings  # the text of the UI's configuration page
    assert [text for text in (settings, database, *logs, *files) if SECRETS.search(text)] == []


def test_one_daemon_runs_at_a_time_and_the_next_fails_the_runs_that_it_left(deployed):
    site = deployed
    site.settings(wait=0.1)
    assert "no recent heartbeat" in site.spawn("serve", "health").communicate()[0]
    with running(site, "serve", "daemon", code=1) as daemon:
        assert "daemon is in use by another process" in site.spawn("serve", "daemon").communicate()[0]
        site.stores.query(f"SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = '{site.role}'")
        daemon.wait(PATIENCE)
    assert "The connection to Postgres was lost" in daemon.log.read_text()

    dying = "Instance(Project()).open().add_run(dg.DagsterRun('job', status=dg.DagsterRunStatus.STARTED))"
    imports = "import dagster as dg; from tallybook.orchestration.serving.instance import Instance, Project"
    subprocess.run([sys.executable, "-c", f"{imports}; {dying}"], cwd=site.root, check=True)
    with site.spawn("serve", "migrate") as migration:
        assert migration.wait() == 0, migration.stdout.read()
    assert runs(site) == ["STARTED"]
    with running(site, "serve", "daemon"):
        assert runs(site) == ["FAILURE"]


def test_a_reader_sees_new_and_rebuilt_tables_and_can_change_nothing(deployed, postgres):
    site, analyst = deployed, f"{deployed.role}_analyst"
    postgres.execute(f"CREATE ROLE {analyst} LOGIN PASSWORD '{postgres.PASSWORD}' IN ROLE {site.role}_reader")
    upload(site, "t_2024-01-01.csv", ids(1, 2))
    site.run()
    site.config(columns={"id": "text", "v": "text"})
    (site.root / "configs/marts").mkdir()
    mart = {"start": "2024-01-01", "end": "2024-01-01", "sql": "SELECT DATE '{{ ds }}' AS date, 7 AS n"}
    (site.root / "configs/marts/m.yaml").write_text(yaml.safe_dump(mart))
    site.run()
    with psycopg.connect(postgres.url(site.role, analyst), autocommit=True) as db:
        assert db.execute("SELECT n FROM marts.m").fetchall() == [(7,)]
        assert db.execute("SELECT id FROM history.t_current ORDER BY id").fetchall() == [("1",), ("2",)]
        assert db.execute("SELECT name FROM metadata.delivery").fetchall() == [("t_2024-01-01.csv",)]
        for statement in "DELETE FROM history.t", "DELETE FROM metadata.delivery", "CREATE TABLE history.x ()":
            with pytest.raises(psycopg.errors.InsufficientPrivilege):
                db.execute(statement)


def test_an_old_dump_catches_up_with_the_lake(deployed, postgres):
    site, dump = deployed, deployed.root / "backup.dump"
    upload(site, "t_2024-01-01.csv", ids(1, 2))
    site.run()
    subprocess.run([postgres.programs / "pg_dump", "--format=custom", f"--file={dump}", site.stores.url], check=True)
    upload(site, "t_2024-01-02.csv", ids(2, 3))
    site.run()
    history = site.history()
    site.stores.s3.client.delete_object(Bucket=site.stores.bucket, Key="inbox/t_2024-01-02.csv")

    restore = [postgres.programs / "pg_restore", "--clean", "--create", f"--dbname={postgres.url('postgres')}", dump]
    subprocess.run(restore, check=True)
    assert site.stores.query("SELECT count(*) FROM history.t") == [(2,)]
    site.run()
    site.cli("verify")
    assert site.history() == history


def test_compose_keeps_to_loopback_has_no_default_secret_and_runs_real_commands():
    text = (REPOSITORY / "compose.yaml").read_text()
    services = yaml.safe_load(text)["services"].values()
    assert all(port.startswith("127.0.0.1:") for service in services for port in service.get("ports", []))
    assert all("healthcheck" in service for service in services)
    secrets = [v for s in services for name, v in s["environment"].items() if re.search("PASSWORD|KEY", name)]
    required = {re.fullmatch(r"\$\{(\w+):\?.*\}", value)[1] for value in secrets}
    assert required == set(re.findall(r"^(\w+)=$", (REPOSITORY / ".env.example").read_text(), re.MULTILINE))
    for name, *arguments in (service["command"] for service in services if "build" in service):
        main.commands[name].make_context(name, arguments)
