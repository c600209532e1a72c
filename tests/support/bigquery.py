"""BigQuery for the behavioural suite: the emulator, or a project that the developer names.

TEST_BIGQUERY is `emulator` or a bigquery:// URL. Each test has datasets under a random prefix, and touches no others.
"""

import os
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import parse_qsl, urlencode

import pytest

from support.servers import free_port, missing
from support.stores import Embedded

TARGET = os.environ.get("TEST_BIGQUERY")
EMULATOR_PYTHON = Path(__file__).parents[2] / ".venv-bigquery/bin/python"
SCHEMAS = ("history", "history_private", "marts", "metadata", "tallybook_staging")
METADATA = ("loaded", "meaning", "loaded_span")
HISTORY = ("t", "_t_revised", "_t_silent", "t_versions", "t_current", "t_known")

if TARGET in (None, "emulator"):
    # Google's client stops at a file that is not there, and so never asks a metadata server.
    os.environ["GOOGLE_APPLICATION_CREDENTIALS"] = "/no/such/credentials.json"


def choose_tests(config, items):
    """With a target, only BigQuery's own tests and those that run on every kind of stores."""
    if TARGET:
        chosen = {item for item in items if "make_stores" in item.fixturenames or item.path.parent.name == "bigquery"}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


def emulator_only():
    if TARGET != "emulator":
        pytest.skip("it would touch datasets that are not its own, or needs the emulator")


@contextmanager
def service():
    with _emulator() if TARGET == "emulator" else _named() as url, closing(Service(url)) as found:
        yield found


@contextmanager
def _named():
    yield TARGET


@contextmanager
def _emulator():
    if not EMULATOR_PYTHON.exists():
        missing("The BigQuery emulator")
    port = free_port()
    with tempfile.TemporaryDirectory(prefix="bigquery-") as folder:
        command = [EMULATOR_PYTHON, "-P", Path(__file__).with_name("bigquery_emulator.py"), str(port)]
        with subprocess.Popen(command, cwd=folder, env={"HOME": folder, "DATA_DIR": f"{folder}/data"}) as server:
            try:
                while not _listens(port):
                    assert server.poll() is None, "the emulator did not start"
                    time.sleep(0.1)
                yield f"bigquery://made-up-project?emulator=127.0.0.1:{port}"
            finally:
                server.kill()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Service:
    def __init__(self, url):
        self.url, self._made = url, []

    def stores(self, root, **options):
        """Without `prefix` among the options, under a new one."""
        address, _, given = self.url.partition("?")
        options = dict(parse_qsl(given)) | {"prefix": f"tallybook_test_{uuid.uuid4().hex[:12]}_"} | options
        self._made.append(stores := BigQuery(root, f"{address}?{urlencode(options, safe=':')}"))
        return stores

    def close(self):
        for stores in self._made:
            stores.close()


class BigQuery(Embedded):
    """The warehouse in BigQuery; lake and ledger in the project's folder."""

    ODD_NAME = "a 'b' %s # --"

    def __init__(self, root, url):
        from tallybook.adapters.warehouse.bigquery.client import Address, Jobs
        from tallybook.adapters.warehouse.bigquery.googlesql import Translator

        super().__init__(root)
        address = Address.of(url)
        self.settings, self.jobs = {"warehouse": url}, Jobs(address, wait=15)
        self.client, self.names = self.jobs._client, Translator(address.project, address.prefix)
        self._is_closed = False

    def close(self):
        if not self._is_closed:
            self._drop_datasets(*SCHEMAS, "backups")
        self._is_closed = True

    def _drop_datasets(self, *schemas):
        for schema in schemas:
            self.client.delete_dataset(self.names.dataset(schema), delete_contents=True, not_found_ok=True)

    def table(self, schema, name):
        from tallybook.adapters.warehouse.bigquery.googlesql import schema_of

        return self.jobs.table(self.names.dataset(schema_of((schema, name))), name)

    def query(self, statement):
        return [tuple(row) for row in self.jobs.run(self.names.portable(statement, {}))]

    alter_warehouse = query

    def drop(self, store):
        self._drop_datasets(*SCHEMAS) if store == "warehouse" else super().drop(store)

    def back_up(self, store):
        if store != "warehouse":
            return super().back_up(store)
        from tallybook.adapters.warehouse.bigquery.download import column_types

        self.jobs.ensure_dataset(self.names.dataset("backups"), 86_400)
        save, put_back = [], []
        for table in [*(("metadata", name) for name in METADATA), *(("history", name) for name in HISTORY)]:
            name, copy = self.names.table(table), self.names.table(("backups", f"copy_{uuid.uuid4().hex}"))
            if (found := self.table(*table)) and found.view_query:
                put_back.append(f"CREATE VIEW {name} AS {found.view_query}")
            elif found:
                columns = ", ".join(f"`{column}` {kind}" for column, kind in column_types(found.schema).items())
                clustered = ", ".join(f"`{column}`" for column in found.clustering_fields or ())
                by_month = f"PARTITION BY TIMESTAMP_TRUNC(valid_from, MONTH) CLUSTER BY {clustered}"
                layout = by_month if table[0] == "history" else ""
                save.append(f"CREATE TABLE {copy} AS SELECT * FROM {name}")
                put_back.append(f"CREATE TABLE {name} ({columns}) {layout} AS SELECT * FROM {copy}")
        if save:
            self.jobs.run(";\n".join(save))

        def restore():
            self.drop(store)
            for schema in "history", "history_private", "metadata":
                self.jobs.ensure_dataset(self.names.dataset(schema), None)
            if put_back:
                self.jobs.run(";\n".join(put_back))

        return restore
