"""examples/dbt, built by dbt itself. `make test-dbt` installs dbt into .venv-dbt."""

import json
import os
import shutil
import subprocess

import duckdb
import pytest
import yaml
from psycopg.conninfo import conninfo_to_dict

from support.example import REPOSITORY

BIN = REPOSITORY / ".venv-dbt/bin"
VARIABLES = {"host": "PGHOST", "port": "PGPORT", "user": "PGUSER", "password": "PGPASSWORD", "dbname": "PGDATABASE"}
DESCRIPTION = "In {{ euros }} {% or not"

# Runs in dbt's environment, where history/customers stands for the asset of Tallybook's code location.
FOLLOW = """
import json, dagster as dg, definitions
deliveries = dg.DynamicPartitionsDefinition(name="deliveries")
history = dg.asset(key=["history", "customers"], partitions_def=deliveries)(lambda: None)
defs, instance = dg.Definitions.merge(definitions.defs, dg.Definitions([history])), dg.DagsterInstance.ephemeral()
instance.add_dynamic_partitions("deliveries", ["loaded", "held"])
before = dg.evaluate_automation_conditions(defs, instance)
dg.materialize([history], instance=instance, partition_key="loaded")
after = dg.evaluate_automation_conditions(defs, instance, cursor=before.cursor)
built = dg.materialize([definitions.models], resources=definitions.defs.resources).success
parents = [key.path for key in definitions.models.dependency_keys]
print(json.dumps([parents, before.total_requested, after.total_requested, built]))
"""


class Example:
    def __init__(self, site):
        self.site, self.folder = site, site.root / "examples/dbt"
        shutil.copytree(REPOSITORY / "examples/dbt", self.folder, ignore=shutil.ignore_patterns("target", "logs"))
        columns = {"id": "integer", "credit_limit": {"type": "integer", "description": DESCRIPTION}}
        site.config(columns=columns, key=["id", "credit_limit"])
        customers = site.source | {"key": ["id"], "expect": {"by": "0 7 * * 1-5", "holidays": "XNYS"}}
        (site.root / "configs/customers.yaml").write_text(yaml.safe_dump(customers))
        site.cli("dbt", "-o", self.folder / "models/tallybook.yml")
        self.url = site.stores.settings.get("warehouse")
        self.environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        if self.url:
            login = {VARIABLES[name]: value for name, value in conninfo_to_dict(self.url).items() if name in VARIABLES}
            self.environment |= login | {"DBT_TARGET": "postgres"}

    def call(self, program, *arguments):
        done = subprocess.run(
            [BIN / program, *arguments], cwd=self.folder, env=self.environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stdout + done.stderr
        return done.stdout

    def query(self, statement):
        if self.url:
            return self.site.stores.query(statement)
        with duckdb.connect(self.site.root / "data/warehouse.duckdb") as db:
            return db.execute(statement).fetchall()

    def deliver(self, day, rows):
        self.site.day(day, f"id,credit_limit\n{rows}")
        self.site.run()

    def limits(self):
        """Return the model's customers and limits, having compared the model with the history."""
        query = "SELECT id, credit_limit, CAST(valid_from AS TEXT), CAST(valid_to AS TEXT) FROM {} ORDER BY 1, 3"
        rows = self.query(query.format("analytics.credit_limits"))
        assert rows == self.query(query.format("history.customers_versions"))
        return [row[:2] for row in rows]


@pytest.fixture
def example(site):
    return Example(site)


def test_the_model_follows_a_late_file_a_correction_and_an_erasure(example):
    example.deliver(1, "1,10\n2,20\n3,30\n")
    example.deliver(3, "1,11\n2,20\n3,30\n4,40\n")
    assert "PASS=6 " in example.call("dbt", "build")  # the model, and the tests of a key of one column and one of two

    example.deliver(2, "1,11\n2,21\n3,30\n")
    example.deliver(3, "1,11\n2,20\n3,30\n")
    example.call("dbt", "run")
    assert example.limits() == [(1, 10), (1, 11), (2, 20), (2, 21), (2, 20), (3, 30)]
    assert example.query("SELECT id FROM analytics.credit_limits ORDER BY change_sqn LIMIT 1") == [(3,)]

    example.site.cli("erase", "customers", "--key", "2", "--confirm")
    example.call("dbt", "run")
    assert example.limits() == [(1, 10), (1, 11), (3, 30)]

    example.call("dbt", "source", "freshness")
    [freshness] = json.loads((example.folder / "target/sources.json").read_text())["results"]
    assert freshness["status"] == "pass"
    sources = json.loads((example.folder / "target/manifest.json").read_text())["sources"]
    assert sources["source.example.history.customers"]["columns"]["credit_limit"]["description"] == DESCRIPTION


def test_dagster_runs_the_model_after_a_delivery(embedded):
    example = Example(embedded)
    example.deliver(1, "1,10\n")
    example.call("dbt", "parse")
    answer = example.call("python", "-c", FOLLOW).splitlines()[-1]
    assert json.loads(answer) == [[["history", "customers"]], 0, 1, True]
    assert example.limits() == [(1, 10)]
