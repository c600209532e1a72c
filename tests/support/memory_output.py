"""An output that keeps Arrow tables in memory, where a test can look at them and tamper with them."""

import pyarrow as pa
import pytest

from tallybook.config.output_plugins import OUTPUTS
from tallybook.plugins import ForeignTableError, Found, Keys, Output, OutputPlugin


class Memory(Output):
    replaces = Keys

    def __init__(self):
        self.tables, self.found = {}, {}  # a table that is not in `found` is foreign
        self.writes = []  # each table's name, with "whole" or "changes"
        self.on_open = self.on_read = lambda: None

    def find(self, table):
        if table in self.tables and table not in self.found:
            raise ForeignTableError(table)
        return self.found[table] if table in self.tables else None

    def write(self, table, change):
        rows = change.rows.read().read_all()
        if change.replaces:
            rows = pa.concat_tables([_without(self.tables[table], change), rows])
        self.tables[table], self.found[table] = rows, Found(change.position)
        self.writes.append((table, "changes" if change.replaces else "whole"))

    def mark(self, table, position, previous):
        self.found[table] = Found(position, self.found[table].is_intact)

    def read(self, table):
        self.on_read()
        return self.tables[table].to_reader()

    def drop(self, table):
        self.tables.pop(table, None)
        return []


def _without(table, change):
    if isinstance(change.replaces, Keys):
        keys = change.replaces.values.read().read_all().to_pylist()
        stays = [row not in keys for row in table.select(change.key).to_pylist()]
    else:
        stays = [at is not None and at < change.replaces.start for at in table[change.ordered_by].to_pylist()]
    return table.filter(pa.array(stays, pa.bool_()))


@pytest.fixture
def memory(monkeypatch):
    """The output that `{memory: PLACE}` opens, whatever the place."""
    output = Memory()

    class Plugin(OutputPlugin):
        memory: str

        def address(self):
            return self.memory

        def open(self, context):
            output.on_open()
            return output

    monkeypatch.setitem(OUTPUTS.ours, "memory", Plugin)
    return output
