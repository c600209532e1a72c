"""What `plan` foretells of an output's tables is what the next run does."""

import pyarrow as pa
import pytest

import tallybook
from support.flaky_output import raising
from support.marts import mart
from tallybook.plugins import Found, OutputError
from tallybook.testing.outputs import files_in

pytestmark = pytest.mark.slow
TABLE, COPY = "t_versions", {"copy": {"memory": "there"}}
WRITES = {"creates": "whole", "writes whole": "whole", "sends changes": "changes"}
COUNTS = "SELECT DATE '{{ ds }}' AS date, count(*) AS n FROM history.t"


@pytest.fixture
def foretold(embedded, memory):
    """A function that plans and then runs. It returns the effect on each table, or why it is written whole."""
    embedded.settings(outputs=COPY, retries=0)
    embedded.day(1, "id,v,w\n1,a,x\n2,b,y\n")

    def plan_and_run(*names):
        book, before = tallybook.open(embedded.root), (files_in(embedded.root / "data/lake"), dict(memory.found))
        memory.writes.clear()
        plan = book.plan(*names)
        assert (files_in(embedded.root / "data/lake"), memory.found) == before and not memory.writes
        assert book.run(*names).exit_code == plan.exit_code
        assert memory.writes == [
            (table.table, WRITES[table.effect]) for table in plan.outputs if table.effect in WRITES
        ]
        return [table.why_whole or table.effect for table in plan.outputs]

    return plan_and_run


def test_a_source(embedded, memory, foretold):
    assert foretold() == ["creates"]
    embedded.day(2, "id,v,w\n1,a,x\n2,b,y\n")
    assert foretold() == ["nothing"]
    embedded.day(3, "id,v,w\n1,a,x\n2,c,y\n")
    assert foretold("outputs.copy") == ["nothing"]
    assert foretold("t") == ["sends changes"]
    embedded.config(columns={"id": "integer", "v": "integer"})  # the run refuses this
    assert foretold() == ["nothing"]
    embedded.config(columns={"id": "integer", "v": "text", "w": "text"})
    assert foretold() == ["columns"]
    (embedded.root / "data/warehouse.duckdb").unlink()
    assert foretold() == ["remade"]
    memory.found[TABLE] = Found(memory.found[TABLE].position, is_intact=False)
    assert foretold() == ["altered"]
    del memory.tables[TABLE]
    assert foretold() == ["lost"]
    embedded.settings()
    embedded.cli("erase", "t", "--key", "1", "--confirm")
    assert foretold() == ["leaves"]
    embedded.settings(outputs=COPY)
    assert foretold() == ["destroyed"]


def test_a_mart(embedded, foretold):
    mart(embedded, "n", COUNTS, end="2024-01-01")
    assert foretold() == ["creates", "creates"]
    mart(embedded, "n", COUNTS, end="2024-01-02")
    assert foretold() == ["nothing", "sends changes"]
    mart(embedded, "n", COUNTS, end="2024-01-01")
    assert foretold() == ["nothing", "sends changes"]
    mart(embedded, "n", COUNTS.replace("count(*)", "avg(id)"), end="2024-01-02")
    assert foretold("marts.n") == ["columns"]
    embedded.settings(outputs={"copy": {"memory": "there", "only": "t"}})
    assert foretold() == ["nothing", "leaves"]


def test_an_output_or_a_table_that_would_fail(embedded, memory, foretold):
    memory.tables[TABLE] = pa.table({"foreign": [1]})
    assert foretold() == ["fails"]
    memory.on_open = raising(OutputError("It cannot be reached."))
    mart(embedded, "span", "SELECT TIME '09:00' AS opens FROM history.t", every="change")
    embedded.settings(outputs=COPY | {"delta": {"delta": "tables"}})
    shown = embedded.cli("plan", code=1).output
    assert "outputs.copy: fails\n  It cannot be reached.\n" in shown and "\n  t_versions would be created.\n" in shown
    assert "marts_span would fail. It cannot hold the column opens" in shown
    assert not (embedded.root / "tables").exists()
