"""Whatever happens, in whatever order, Tallybook agrees with the model in support/model.py."""

import os
import random
from datetime import UTC, datetime
from itertools import count, product

import pytest

from support.derived import assert_views_show_the_history
from support.model import COLUMNS, COUNTS, FAR_AHEAD, Config, File, Model, Row
from tallybook.history.forecast import Forecast
from tallybook.lake.staged import StagedTable
from tallybook.staging import patches, small_files

CHOICES = {
    "load": ["snapshot", "delta", "both", "append"],
    "scope": [None, "columns", "name", "window"],
    "timed": [False, True],
    "ranked": [False, True],
    "key": [("shop", "item"), ("shop",)],
    "stock_type": ["integer", "text"],
    "track_all": [False, True],
    "label_headers": [("label",), ("label", "title")],
}
FEATURES = ("load", "scope", "timed", "ranked")
EVERY_COMBINATION = {
    "-".join([load, *([scope] if scope else []), *["timed"] * timed, *["ranked"] * ranked]): config
    for load, scope, timed, ranked in product(*map(CHOICES.get, FEATURES))
    if (config := Config(load, scope=scope, timed=timed, ranked=ranked)).is_valid
}
# Lives are slow on Postgres, so these run on the embedded stores alone.
MORE = ["append", "snapshot-window", "both-columns-timed", "both-name-timed-ranked"]
if lives := int(os.environ.get("MODEL_EXAMPLES", 0)):  # MODEL_SEED repeats a run: see the seeds in the tests' names
    # The workers of one run share its id, and so collect the same tests.
    start = int(
        os.environ.get("MODEL_SEED") or random.Random(os.environ.get("PYTEST_XDIST_TESTRUNUID")).getrandbits(24)
    )
    LIVES = list(product(EVERY_COMBINATION, range(start, start + lives)))
else:
    LIVES = [("snapshot", 1), ("delta-name-timed", 1), ("both-ranked", 1)]

NAMES = [
    f"2024-01-0{day}_{kind}_z{zone}.csv" for day in range(2, 7) for kind in ("full", "changes") for zone in "1112"
] + ["2024-01-03_changes_z1_p2.csv", "2024-01-03_changes_z1_p10.csv", "2024-01-04_full_z2_p2.csv"]
CELLS = Row(
    op=["I", "U"] * 4 + ["D"] * 3 + ["?"],
    shop=["1", "2", "3", "01"] * 6 + ["", "1O"],
    item=["a", "b"] * 10 + [""],
    label=["x", "x", "y", ""],
    stock=["5"] * 8 + ["05", "", "many"],
    seen=["mon", "tue"],
    zone=["1", "1", "2", "2", "3", "4", ""],
    rank=["1", "1", "1", "2"],
    at=[f"2024-01-0{day}" for day in range(1, 9)] * 2 + [""] * 5 + [FAR_AHEAD],
)


def steady_row(shop, stock="5"):
    return Row("U", str(shop), "a", "x", stock, "mon", "2", "1", "2024-01-01")


def made_up_file(dice, bulk):
    """Few keys and values, so that files often agree, differ and collide."""
    rows = [Row(*map(dice.choice, CELLS)) for _ in range(dice.choice([0, 1, 2, 3, 3, 4, 4, 5, 6]))]
    rows += [row._replace(seen="wed") for row in rows if dice.random() < 0.1]
    stock = "many" if dice.random() < 0.1 else "5"  # enough of these rows reach the limits on rejects and deletes
    rows += [steady_row(shop, stock) for shop in range(10, 10 + dice.choice(bulk))]
    # A delta of nothing but deletes, perhaps after an erasure, needs no label. The model does not know that.
    needs_label = any(row.op != "D" and row.shop != "3" for row in rows)
    return File(tuple(rows), "title" if dice.random() < 0.07 and needs_label else "label")


def assert_same_history(site, model, *options):
    in_order = (lambda rows: sorted(rows, key=str)) if model.config.load == "append" else list  # it has no key
    assert in_order(
        (row["valid_from"][:10], row["change_indicator"], row["delivery_sqn"], *(row[name] for name in COLUMNS))
        for row in site.read("history", "t", *options)
    ) == in_order(model.history().rows())


def assert_agrees(site, model):
    listed = {entry["delivery_sqn"]: entry for entry in site.read("status", "t")}
    assert {n: (e["name"], e["status"]) for n, e in listed.items()} == {
        d.sqn: (d.name, model.status(d)) for d in model.deliveries
    }
    assert_same_history(site, model)
    live, counts = model.history().live(), model.history().counts()
    assert sorted(site.show(), key=str) == sorted((tuple(values.values()) for values in live.values()), key=str)
    assert {sqn: tuple(listed[sqn][name] for name in COUNTS) for sqn in counts} == counts


class Life:
    """A state machine that takes random steps in a project and in the model, and compares the two after each."""

    def __init__(self, site, config, dice):
        self.site, self.dice, self.backups, self.moments = site, dice, [], []
        self.later_days = count(7)
        details = {name: dice.choice(choices) for name, choices in CHOICES.items() if name not in FEATURES}
        self.model = Model(config._replace(**details))
        self.bulk = dice.choice([[0], [0], [0, 10, 11, 12], [40, 50, 60, 60, 60]])
        site.config(**self.model.config.entries())

    def live(self, length):
        steps = [self.deliver] * 4 + [self.correct, self.accept, self.change_config] * 2
        steps += [self.retract, self.retract, self.drop, self.put_back_an_older_store, self.verify]
        ending = [self.erase, self.backfill, self.deliver, self.put_back_an_older_store, self.verify]
        for step in [self.deliver, self.deliver, self.backfill, *self.dice.sample(steps, length), *ending]:
            print(step.__name__, self.model.config)  # pytest shows the story of a life that fails
            step()
            assert_agrees(self.site, self.model)
            assert_views_show_the_history(self.site)
            self.recall()
            self.backups += map(self.site.stores.back_up, ["warehouse", "ledger"])

    def recall(self):
        """Check what was known after an earlier step, under today's config."""
        self.moments.append((datetime.now(UTC), self.model.under(self.model.config)))
        moment, then = self.dice.choice(self.moments)
        (then := then.under(self.model.config)).drop_unfit()
        assert_same_history(self.site, then, "--known-at", moment.isoformat())

    def run(self):
        self.model.run()
        self.site.run(code=int(any(self.model.status(d) == "held" for d in self.model.deliveries)))

    def send(self, names):
        batch = {name: made_up_file(self.dice, self.bulk) for name in names}
        for name, file in batch.items():
            print(name, file.text(), sep="\n")
            self.site.put(name, file.text())
        self.model.arrive(batch)
        self.run()

    def deliver(self):
        self.send(self.dice.sample(NAMES, self.dice.randint(1, 3)))

    def backfill(self):
        """Send files that come after all others, so that they are compared and committed in batches."""
        days = [next(self.later_days) for _ in range(4)]
        names = [
            f"2024-01-{day:02}_{kind}_z{zone}.csv" for day in days for kind in ("full", "changes") for zone in "12"
        ]
        self.send(self.dice.sample(names, 7))

    def correct(self):
        self.send([self.dice.choice(self.model.deliveries).name])

    def retract(self):
        delivery = self.dice.choice(self.model.loaded() + self.model.deliveries)
        self.model.retract(delivery)
        self.site.cli("retract", "t", delivery.name, "--sqn", delivery.sqn)

    def accept(self):
        left_out = [d for d in self.model.deliveries if self.model.status(d) != "loaded"]
        delivery = self.dice.choice(left_out or self.model.deliveries)
        self.site.cli("accept", "t", delivery.name, "--sqn", delivery.sqn, code=int(not self.model.accept(delivery)))

    def change_config(self):
        old = self.model.config
        edits = (old._replace(**{entry: choice}) for entry in CHOICES for choice in CHOICES[entry])
        new = self.dice.choice([config for config in edits if config != old and config.is_valid])
        print("to", new)
        self.site.config(**new.entries())
        if (losses := self.model.would_lose(new)) or self.model.would_empty(new):
            refusal = self.site.run(code=1)
            assert all(f"  {delivery.name}: " in refusal for delivery in losses), refusal
            if self.dice.random() < 0.7:
                self.site.cli("rebuild", "t", "--confirm")
            else:
                self.site.config(**(new := old).entries())
        self.model.config = new
        self.run()

    def erase(self):
        self.model.config = self.model.config._replace(erased_shop="3")
        done = self.site.cli("erase", "t", "--where", "shop=3", "--confirm", code=None)
        assert done.exit_code == 0 or "could not be searched" in done.output or "statistics" in done.output
        self.run()

    def drop(self):
        for store in self.dice.choice([["warehouse"], ["ledger"], ["warehouse", "ledger"]]):
            self.site.stores.drop(store)
        self.run()

    def put_back_an_older_store(self):
        self.dice.choice(self.backups)()
        self.run()

    def verify(self):
        self.site.cli("compact")  # so that the later steps read compressed raw files
        self.site.cli("verify")


def play(site, combination, seed, monkeypatch, bulk=None):
    """Play one life, and return the shortcuts that Tallybook took in it."""
    taken = set()

    def watch(owner, name, shortcut, counts):
        def watched(*arguments):
            result = original(*arguments)
            taken.update([shortcut] if counts(result, *arguments) else [])
            return result

        original = getattr(owner, name)
        monkeypatch.setattr(owner, name, watched)

    watch(small_files._Group, "_split", "staged together", lambda files, *_: len(files) > 1)
    watch(Forecast, "revision", "committed together", lambda _, forecast, times: len(times) > 1)
    watch(StagedTable, "chain", "chain of patches", lambda chain, _: len(chain) > 2)
    watch(patches, "has_outgrown", "fold", lambda has_outgrown, _: has_outgrown)
    life = Life(site, EVERY_COMBINATION[combination], random.Random(f"{combination} {seed}"))
    life.bulk = bulk or life.bulk
    if min(life.bulk):  # snapshots with many steady rows are stored as patches; others are staged together
        monkeypatch.setattr(patches, "MIN_BYTES", 0)
        monkeypatch.setattr(patches, "MAX_CHAIN", 3)
    monkeypatch.setattr("tallybook.lake.raw_files.MIN_BYTES", 0)  # so that tiny raw files are compressed
    monkeypatch.setattr("tallybook.pipeline.compaction.MAX_RATIO", 100)
    life.live(9)
    return taken


@pytest.mark.slow
@pytest.mark.parametrize(("combination", "seed"), LIVES)
def test_every_life_agrees_with_the_model(combination, seed, site, monkeypatch):
    play(site, combination, seed, monkeypatch)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("combination", "bulk", "shortcuts"),
    [
        ("snapshot", [50, 52], {"chain of patches", "fold", "committed together"}),
        ("delta", [0], {"staged together", "committed together"}),
    ],
    ids=["patches", "batches"],
)
def test_each_shortcut_agrees_with_the_model(combination, bulk, shortcuts, embedded, monkeypatch):
    assert play(embedded, combination, 1, monkeypatch, bulk) >= shortcuts


@pytest.mark.slow
@pytest.mark.parametrize("combination", MORE)
def test_more_lives_agree_on_the_embedded_stores(combination, embedded, monkeypatch):
    assert "committed together" in play(embedded, combination, 1, monkeypatch)


@pytest.mark.parametrize("load", ["snapshot", "delta"])
def test_a_shuffled_series_gives_the_history_of_the_series_in_order(site, load):
    dice, config = random.Random(7), Config(load)
    anchor, cells = steady_row(9), CELLS._replace(shop=["1", "2", "3"])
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

    assert site.history() == [(day, change, *rest) for day, change, _, *rest in in_order.history().rows()]
    site.cli("verify")
