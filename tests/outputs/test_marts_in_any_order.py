"""The tables of marts in an output stay equal to the warehouse's, whatever makes the marts be built again."""

import random

import duckdb
import pytest

from support.marts import mart
from support.output_folders import KINDS

pytestmark = pytest.mark.slow

# A day without rows has none in `daily`, so a rebuilt day may empty. `total` reads all the days before its own.
DAILY = "SELECT DATE '{{ ds }}' AS date, id, n * FACTOR AS n FROM history.t WHERE happened = '{{ ds }}' AND n > 0"
TOTAL = "SELECT DATE '{{ ds }}' AS date, CAST(sum(n) AS BIGINT) AS n FROM marts.daily WHERE date <= '{{ ds }}'"
MARTS = ("daily", "total", "whole")


class Life:
    """Each step changes something, and says which command follows."""

    def __init__(self, site, output, dice):
        self.site, self.output, self.dice, self.delivered, self.restore = site, output, dice, set(), None
        site.config(load="delta", columns={"id": "integer", "happened": "date", "n": "integer"})
        site.settings(outputs={"out": output.entries() | {"only": [f"marts.{name}" for name in MARTS]}})
        mart(site, "whole", "SELECT id, n FROM history.t_current", every="change")
        output.lose()
        self.factor, self.last_day = 1, 4
        self._define()

    def _define(self):
        for name, query in ("daily", DAILY.replace("FACTOR", str(self.factor))), ("total", TOTAL):
            mart(self.site, name, query, end=f"2024-01-0{self.last_day}")

    def deliver(self):
        """The file is new, late or a correction."""
        dice = self.dice
        lines = (f"{key},2024-01-0{dice.randint(1, 5)},{dice.randint(1, 99)}\n" for key in (1, dice.randint(2, 4)))
        self.delivered.add(self.site.day(dice.randint(1, 5), "id,happened,n\n" + "".join(lines)))

    def retract(self):
        return "retract", "t", self.dice.choice(sorted(self.delivered))

    def rebuild(self):
        return "rebuild", "t"

    def change_the_query(self):
        self.factor += 1
        self._define()

    def move_the_end(self):
        self.last_day = self.dice.choice([day for day in (3, 4, 5) if day != self.last_day])
        self._define()

    def lose_a_table(self):
        self.output.drop_table(f"marts_{self.dice.choice(MARTS)}")

    def put_back_the_output(self):
        self.output.restore()

    def put_back_the_warehouse(self):
        self.restore()

    def steps(self):
        self.deliver()
        yield "deliver", ["run"]
        self.restore = self.site.stores.back_up("warehouse")
        self.output.back_up()
        steps = [self.retract, self.rebuild, self.change_the_query, self.move_the_end, self.lose_a_table]
        steps += [self.put_back_the_output, self.put_back_the_warehouse, *[self.deliver] * 3]
        for step in self.deliver, *self.dice.sample(steps, len(steps)):
            yield step.__name__, step() or ["run"]


@pytest.mark.parametrize(
    ("kind", "seed"),
    [
        pytest.param(kind, seed, marks=[] if (kind, seed) == ("delta", 0) else pytest.mark.extended)
        for kind in KINDS
        for seed in range(4)
    ],
)
def test_each_marts_table_is_the_warehouses_after_every_command(embedded, tmp_path_factory, kind, seed, monkeypatch):
    monkeypatch.setattr("tallybook.core.engine.MAX_THREADS", 1)  # more only cost time on files this small
    output, taken, said = KINDS[kind](tmp_path_factory.mktemp("output") / kind), [], ""
    for step, command in Life(embedded, output, random.Random(seed)).steps():
        taken.append(step)
        said += embedded.cli(*command).output
        with duckdb.connect(embedded.root / "data/warehouse.duckdb", read_only=True) as db:
            for name in MARTS:
                built = db.sql(f"FROM marts.{name}").to_arrow_table().to_pylist()
                assert sorted(output.rows(f"marts_{name}"), key=str) == sorted(built, key=str), (name, taken)
    assert "marts_daily was sent" in said and "marts_total was sent" in said
    files = output.files()
    embedded.run()
    assert output.files() == files
