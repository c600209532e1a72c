"""Whatever happens, in whatever order, Tallybook agrees with the model in support/model.py."""

import os
import random

import pytest
from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from support.model import COLUMNS, COUNTS, Config, File, Model, Row
from support.site import Site

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 2))
IS_SEEDED = "MODEL_EXAMPLES" not in os.environ
NAMES = [f"2024-01-0{day}{part}.csv" for day in range(1, 6) for part in ("", "", "", "_p2", "_p10")]
CHOICES = {
    "load": ["snapshot", "delta", "append"],
    "key": [("shop", "item"), ("shop",)],
    "stock_type": ["integer", "text"],
    "track_seen": [False, True],
    "label_headers": [("label",), ("label", "title")],
}
CELLS = Row(
    op=["I", "U"] * 4 + ["D"] * 3 + ["?"],
    shop=["1", "2", "3", "01"] * 6 + ["", "1O"],
    item=["a", "b"] * 10 + [""],
    label=["x", "x", "y", ""],
    stock=["5"] * 4 + ["05", "", "many"],
    seen=["mon", "tue"],
)


def made_up_file(dice, bulk):
    """Few keys and values, so that files often agree, differ and collide."""
    rows = [Row(*map(dice.choice, CELLS)) for _ in range(dice.choice([0, 1, 2, 3, 3, 4, 4, 5, 6]))]
    rows += [row._replace(seen="wed") for row in rows if dice.random() < 0.1]
    stock = "many" if dice.random() < 0.1 else "5"  # enough of these rows reach the limits on rejects and deletes
    rows += [Row("U", str(shop), "a", "x", stock, "mon") for shop in range(10, 10 + dice.choice(bulk))]
    return File(tuple(rows), "title" if dice.random() < 0.07 else "label")


def assert_agrees(site, model):
    live, history, counts = model.replay(model.loaded())
    in_order = (lambda rows: sorted(rows, key=str)) if model.config.load == "append" else list  # it has no key
    assert in_order(
        (row["valid_from"][:10], row["change_indicator"], row["delivery_sqn"], *(row[name] for name in COLUMNS))
        for row in site.read("history", "t")
    ) == in_order(history)
    assert in_order(site.show()) == in_order(tuple(live[key].values()) for key in sorted(live))
    listed = {entry["delivery_sqn"]: entry for entry in site.read("status", "t")}
    assert {n: (e["name"], e["status"]) for n, e in listed.items()} == {
        d.sqn: (d.name, model.status(d)) for d in model.deliveries
    }
    assert {sqn: tuple(listed[sqn][name] for name in COUNTS) for sqn in counts} == counts


class Life(RuleBasedStateMachine):
    """Hypothesis picks the steps and their seeds. Its own small values would make nearly every file empty."""

    seeds = st.integers(0, 2**32)

    def __init__(self, site, load):
        super().__init__()
        self.site, self.load, self.backups = site, load, []

    def teardown(self):
        self.site.stores.close()

    @initialize(seed=seeds)
    def start(self, seed):
        dice = random.Random(seed)
        self.model = Model(Config(**{name: dice.choice(CHOICES[name]) for name in CHOICES})._replace(load=self.load))
        self.bulk = dice.choice([[0], [0, 10, 11, 12], [40, 50, 60, 60, 60]])
        self.site.config(**self.model.config.entries())
        self.deliver(seed, 4)

    def run(self):
        self.model.run()
        self.site.run(code=int(any(self.model.status(d) == "held" for d in self.model.deliveries)))

    def dice(self, seed):
        return random.Random(f"{seed} {len(self.model.deliveries)} {len(self.backups)}")

    @rule(seed=seeds, files=st.integers(1, 3))
    def deliver(self, seed, files):
        dice = self.dice(seed)
        batch = {dice.choice(NAMES): made_up_file(dice, self.bulk) for _ in range(files)}
        for name, file in batch.items():
            self.site.put(name, file.text())
        self.model.arrive(batch)
        self.run()

    @rule(seed=seeds)
    def correct(self, seed):
        dice = self.dice(seed)
        name, file = dice.choice(self.model.deliveries).name, made_up_file(dice, self.bulk)
        self.site.put(name, file.text())
        self.model.arrive({name: file})
        self.run()

    @rule(seed=seeds)
    def retract(self, seed):
        delivery = self.dice(seed).choice(self.model.loaded() + self.model.deliveries)
        self.model.retract(delivery)
        self.site.cli("retract", "t", delivery.name, "--sqn", delivery.sqn)

    @rule(seed=seeds)
    def accept(self, seed):
        left_out = [d for d in self.model.deliveries if self.model.status(d) != "loaded"]
        delivery = self.dice(seed).choice(left_out or self.model.deliveries)
        self.site.cli("accept", "t", delivery.name, "--sqn", delivery.sqn, code=int(not self.model.accept(delivery)))

    @rule(entry=st.sampled_from(list(CHOICES)), confirm=st.booleans(), seed=seeds)
    def change_config(self, entry, confirm, seed):
        old = self.model.config
        other = self.dice(seed).choice([choice for choice in CHOICES[entry] if choice != getattr(old, entry)])
        new = old._replace(**{entry: other})
        self.site.config(**new.entries())
        if (losses := self.model.would_lose(new)) or self.model.would_empty(new):
            refusal = self.site.run(code=1)
            assert all(f"  {delivery.name}: " in refusal for delivery in losses), refusal
            if confirm:
                self.site.cli("rebuild", "t", "--confirm")
            else:
                self.site.config(**(new := old).entries())
        self.model.config = new
        self.run()

    @rule(stores=st.sampled_from([["warehouse"], ["ledger"], ["warehouse", "ledger"]]))
    def drop(self, stores):
        for store in stores:
            self.site.stores.drop(store)
        self.run()

    @precondition(lambda self: self.backups)
    @rule(seed=seeds)
    def put_back_an_older_store(self, seed):
        self.dice(seed).choice(self.backups)()
        self.run()

    @rule()
    def verify(self):
        self.site.cli("verify")

    @invariant()
    def agrees(self):
        assert_agrees(self.site, self.model)
        self.backups += map(self.site.stores.back_up, ["warehouse", "ledger"])


@pytest.mark.parametrize("load", CHOICES["load"])
def test_every_life_agrees_with_the_model(load, make_stores, tmp_path_factory, monkeypatch):
    monkeypatch.setattr("tallybook.staging.patches.MIN_BYTES", 0)  # so that similar snapshots are stored as patches

    def life():
        root = tmp_path_factory.mktemp("life")
        return Life(Site(root, make_stores(root)), load)

    # Shrinking would take many minutes, and a life is short enough to read as it is.
    chosen = settings(max_examples=EXAMPLES, stateful_step_count=12, phases=[Phase.generate], derandomize=IS_SEEDED)
    run_state_machine_as_test(life, settings=chosen)


@pytest.mark.parametrize("load", ["snapshot", "delta"])
def test_a_shuffled_series_gives_the_history_of_the_series_in_order(site, load):
    dice, config = random.Random(7), Config(load, ("shop", "item"), "integer", False, ("label",))
    anchor, cells = Row("U", "9", "z", "x", "5", "mon"), CELLS._replace(shop=["1", "2", "3"])
    series = {
        f"2024-01-{day:02}.csv": File((anchor, *(Row(*map(dice.choice, cells)) for _ in range(5))))
        for day in range(1, 16)
    }
    in_order = Model(config)
    in_order.arrive(series)
    in_order.run()

    site.config(**config.entries())
    names = dice.sample(sorted(series), len(series))
    for start in range(0, len(names), 3):
        for name in names[start : start + 3]:
            site.put(name, series[name].text())
        site.run()

    assert site.history() == [(day, change, *rest) for day, change, _, *rest in in_order.replay(in_order.loaded())[1]]
    site.cli("verify")
