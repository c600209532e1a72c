"""An output that keeps only positions, in memory, and that a test can make fail."""

import pytest
from pydantic import Field

from tallybook.config.output_plugins import OUTPUTS
from tallybook.plugins import Found, Output, OutputPlugin, from_environment


class Flaky(Output):
    def __init__(self):
        self.positions, self.written = {}, []
        self.on_open = self.on_write = lambda *_: None  # a test puts a function here that raises or waits

    def find(self, table):
        return Found(self.positions[table]) if table in self.positions else None

    def write(self, table, change):
        self.on_write(table)
        self.positions[table] = change.position
        self.written.append(table)

    def mark(self, table, position, previous):
        self.positions[table] = position

    def read(self, table):
        raise NotImplementedError

    def drop(self, table):
        del self.positions[table]
        return []


def raising(error):
    def fail(*_):
        raise error

    return fail


@pytest.fixture
def flaky(monkeypatch):
    """The output that `{flaky: PLACE}` opens, whatever the place."""
    output = Flaky()

    class Plugin(OutputPlugin):
        flaky: str
        options: dict[str, str] = Field(default_factory=dict)

        def address(self):
            return self.flaky

        def open(self, context):
            output.on_open(*map(from_environment, self.options.values()))
            return output

    monkeypatch.setitem(OUTPUTS.ours, "flaky", Plugin)
    return output
