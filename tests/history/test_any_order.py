"""Whatever happens, in whatever order, Tallybook agrees with the state machine's model: see machine/__init__.py."""

import random
from itertools import cycle

import pytest

from machine import steps
from machine.decisions import Model
from machine.files import PERSON, Vendor, made_up_row, steady_row
from machine.lives import (
    COMBINATIONS,
    ENDING,
    FEATURES,
    FEED_COMBINATIONS,
    Life,
    draw,
    draw_careless,
    draw_database,
    with_origin,
    with_outputs,
)
from machine.player import SHORTCUTS, play
from machine.steps.configuring import CHOICES
from machine.steps.mishaps import MISHAPS
from support.model import Config, vendor_file
from support.output_folders import KINDS
from support.stores import Embedded, Production

SEED, STEPS = 14, 12
# Predictions are checked in about half of the combinations, which are chosen like the black squares of a chessboard.
# `make test-extended` checks them in the others.
CHOSEN = [
    name
    for name, config in COMBINATIONS.items()
    if sum(CHOICES[feature].index(getattr(config, feature)) for feature in FEATURES) % 2 == 0
] + ["append", "both-timed"]  # the last one has a turn that the others lack
# In CI, a change feed stands in for the CSV files of these combinations, which `make test-extended` plays with CSV.
AS_FEEDS = {
    "delta": "debezium-delta",
    "delta-name": "goldengate-delta-name",
    "both-name-timed": "goldengate-both-name-timed",
}
# CI has no time for these, so `make test-extended` plays them.
LEFT_OUT = ["both-name", "both-columns-ranked", "both-timed-ranked", "both-columns-timed"]
LEFT_OUT += ["both-name-ranked", "both-columns-timed-ranked", "snapshot-window-timed", "snapshot-name-timed-ranked"]
IN_CI = [AS_FEEDS.get(name, name) for name in COMBINATIONS if name not in LEFT_OUT]
FORETOLD = [*CHOSEN, "debezium-delta"]
# In CI, these lives have a careless vendor. `make test-extended` gives one to every combination.
CARELESS = ["snapshot-name-timed", "snapshot-window-timed-ranked", "both-window"]
ON_SERVERS = ["snapshot", "delta-name-timed", "both-ranked"]
# The lives that have an output in CI. In `make test-extended`, each of those that CI has not foretold has one.
OUTPUTS = {
    "append": "delta",
    "snapshot-timed": "delta",  # in this one and the next, a version ends just where a tail starts
    "delta-name-ranked": "delta",
    "snapshot-name": "iceberg",
    "both": "dlt",
}
# The lives whose files do not lie in a plain folder, in CI and in `make test-extended`.
ORIGINS = {"snapshot-columns": "pgp", "snapshot-timed-ranked": "mail", "delta-timed-ranked": "ftps"}
FURTHER_ORIGINS = [
    ("both-window-timed-ranked", "mail"),  # this life has both projects
    ("both-window-timed-ranked", "pgp"),
    ("both-columns", "mail"),
    ("debezium-delta", "azure"),
]
# The shortcuts that some lives are known to take on the embedded stores. Another seed needs other lives here.
TAKEN = {
    "delta-ranked": {"staged together", "committed together", "foretold uncommitted"},
    "snapshot-columns-timed": {"chain of patches", "fold", "read compressed", "foretold in a copy"},
    "snapshot-window-ranked": {"chain of patches", "read compressed"},
    "both-timed": {"staged together", "committed together", "foretold uncommitted", "foretold in a copy"},
    **{name: {"sent keys" if kind == "dlt" else "sent a tail"} for name, kind in OUTPUTS.items()},
}
# What has to happen in some life, besides every kind of step.
TURNS = {
    *(f"accept: {status}" for status in ("held", "pending", "replaced", "retracted", "doubted")),
    *(f"retract and accept: {which}" for which in ("the newest", "an older one")),
    *(f"erase: {how}" for how in ("--key", "--where", "refused", "--doubtful erase", "--doubtful keep")),
    *(f"run: {concern}" for concern in ("held or failed", "doubted", "doubtful lines", "withheld rows")),
    *(f"second project: {attempt}" for attempt in steps.FromSecondProject.ATTEMPTS),
    *(f"config: put into force by {verb}" for verb in ("accept", "retract")),
    *("import: loaded", "import: not loaded", "config: confirmed", "config: put back", "environment: cleaned"),
}
TURNS_OF_CARELESS_LIVES = {
    *(f"held: {rule}" for rule in ("rescaled", "one_value", "reencoded", "respelled")),
    *("accept: several", "retract: several", "ChangeAllow", "ChangeLag"),
}
TURNS_OF_OUTPUTS = {
    *("LoseOutput", "LoseTable", "DeleteRows", "PutBackOlderOutput", "GoDown", "LeaveOut"),
    *(f"followed by {verb}" for verb in ("run", "retract", "purge")),
    *("down in run", "down in erase", "cleaned by erase"),
}


def life_in_ci(combination):
    life = (draw_careless if combination in CARELESS else draw)(combination, SEED, STEPS)
    life = with_origin(life, ORIGINS[combination], SEED) if combination in ORIGINS else life
    return with_outputs(life, [OUTPUTS[combination]], SEED) if combination in OUTPUTS else life


def shortcuts_in(life, make_stores, **options):
    """Play a life, and return the shortcuts that Tallybook took in it."""
    outcome = play(life, make_stores, **options)
    if outcome.failure:
        pytest.fail(str(outcome.failure), pytrace=False)
    return outcome.shortcuts


@pytest.mark.parametrize(
    "combination", [*IN_CI, *(pytest.param(name, marks=pytest.mark.extended) for name in LEFT_OUT)]
)
def test_a_life_keeps_the_invariants(combination):
    taken = shortcuts_in(life_in_ci(combination), Embedded, foretelling=combination in FORETOLD, thrifty=True)
    assert taken >= TAKEN.get(combination, set())


@pytest.mark.extended
@pytest.mark.parametrize(
    ("combination", "kind"), list(zip((n for n in COMBINATIONS | FEED_COMBINATIONS if n not in FORETOLD), cycle(KINDS)))
)
def test_the_other_lives_are_foretold_too_and_have_an_output(combination, kind):
    shortcuts_in(with_outputs(draw(combination, SEED, STEPS), [kind], SEED), Embedded)


@pytest.mark.extended
@pytest.mark.parametrize("combination", [*COMBINATIONS, *AS_FEEDS.values()])
def test_a_life_with_a_careless_vendor_keeps_the_invariants(combination):
    shortcuts_in(draw_careless(combination, SEED, STEPS), Embedded, foretelling=combination in FORETOLD, thrifty=True)


@pytest.mark.extended
@pytest.mark.parametrize("kind", KINDS)
def test_an_output_follows_postgres_and_s3(kind, postgres, s3):
    shortcuts_in(with_outputs(draw("both-timed", SEED, STEPS), [kind], SEED), lambda root: Production(postgres, s3))


@pytest.mark.parametrize("combination", ON_SERVERS)
def test_a_life_keeps_the_invariants_on_postgres_and_s3(combination, postgres, s3):
    shortcuts_in(draw(combination, SEED + 1, STEPS), lambda root: Production(postgres, s3), thrifty=True)


@pytest.mark.extended
@pytest.mark.parametrize(("combination", "origin"), FURTHER_ORIGINS)
def test_a_life_keeps_the_invariants_at_another_origin(combination, origin):
    shortcuts_in(with_origin(draw(combination, SEED, STEPS), origin, SEED), Embedded)


def test_a_short_life_of_a_database_keeps_the_invariants():
    dice, vendor = random.Random(SEED), Vendor(bulk=(0,), mess=0)

    def change(days, *, breaks_off=False):
        rows = [*vendor.file(dice, "shops").rows, made_up_row(dice, shop=[PERSON], item="a")]
        return steps.ChangeTable(days, (("shops", vendor_file(rows)),), breaks_off)

    read_once = change(days=0), change(days=0)
    read_again = change(days=3, breaks_off=True), steps.Retract("2024-01-05.parquet", age=0), change(days=0)
    destroyed = steps.Erase(PERSON, "a"), change(days=1), steps.Purge("2024-01-02.parquet", age=0), steps.Rebuild()
    life = Life(Config("snapshot"), (*read_once, *read_again, *destroyed, *ENDING), origin="database")
    shortcuts_in(life, Embedded, foretelling=False, thrifty=True)


@pytest.mark.extended
@pytest.mark.parametrize("combination", ["snapshot-columns", "snapshot-timed-ranked"])
def test_a_life_of_a_database_keeps_the_invariants(combination):
    shortcuts_in(draw_database(combination, SEED, STEPS), Embedded)


def test_the_lives_take_every_kind_of_step_and_every_shortcut():
    turns = set().union(*(draw(name, SEED, STEPS).turns() for name in CHOSEN if name not in CARELESS + LEFT_OUT))
    assert turns >= TURNS | {kind.__name__ for kind in steps.WEIGHTS}
    assert set().union(*(life_in_ci(combination).turns() for combination in CARELESS)) >= TURNS_OF_CARELESS_LIVES
    turns = set().union(*(life_in_ci(combination).turns() for combination in OUTPUTS))
    assert turns >= {f"output: {turn}" for turn in TURNS_OF_OUTPUTS}
    lives = [*map(life_in_ci, ORIGINS), *(with_origin(draw(c, SEED, STEPS), o, SEED) for c, o in FURTHER_ORIGINS)]
    turns = set().union(*(life.turns() for life in lives))
    assert turns >= {f"mishap: {mishap}" for mishaps in MISHAPS.values() for mishap in mishaps}
    assert set().union(*TAKEN.values()) == SHORTCUTS.keys()


@pytest.mark.parametrize("load", ["snapshot", "delta"])
def test_a_shuffled_series_gives_the_history_of_the_series_in_order(site, load):
    dice, config = random.Random(7), Config(load)
    rows = [[steady_row(9), *(made_up_row(dice, shop="123") for _ in range(5))] for _ in range(15)]
    series = {f"2024-01-{day:02}.csv": vendor_file(of_day) for day, of_day in enumerate(rows, 1)}
    in_order = Model(config)
    in_order.fetch(series)
    in_order.load()

    site.config(**config.entries())
    names = dice.sample(sorted(series), len(series))
    for start in range(0, len(names), 3):
        for name in names[start : start + 3]:
            site.put(name, series[name].text())
        site.run()

    assert site.history() == [(day, change, *rest) for day, change, _, *rest in in_order.history().rows()]
    site.cli("verify")
