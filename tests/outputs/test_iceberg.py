"""The Iceberg output passes the suite of outputs in each type of catalog."""

import pyarrow as pa
import pytest
from pyiceberg.catalog.sql import SqlCatalog

from tallybook.testing import OutputSuite


class TestInSqlite(OutputSuite):
    @pytest.fixture
    def entries(self):
        return {"iceberg": "open"}

    @pytest.fixture
    def make_foreign_table(self, project):
        def make(name):
            (project / "open").mkdir()
            catalog = SqlCatalog("default", uri=f"sqlite:///{project}/open/catalog.db", warehouse=f"{project}/open")
            catalog.create_namespace("history")
            catalog.create_table(("history", name), pa.schema({"id": pa.int64()}))

        return make
