"""The Delta output in a folder."""

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tallybook.testing import OutputSuite


class TestDeltaInAFolder(OutputSuite):
    @pytest.fixture
    def entries(self):
        return {"delta": "tables é #1?"}

    @pytest.fixture
    def make_foreign_table(self, project, entries):
        return lambda name: write_deltalake((project / entries["delta"] / name).as_uri(), pa.table({"id": [1]}))
