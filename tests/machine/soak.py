"""Plays fresh lives for some minutes, and prints the shortest life that it can find for each kind of failure."""

import os
import random
import sys
import time
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache, partial

import click

from machine.lives import (
    COMBINATIONS,
    DATABASE_COMBINATIONS,
    FEED_COMBINATIONS,
    draw,
    draw_careless,
    draw_database,
    with_origin,
    with_outputs,
)
from machine.player import play
from machine.shrinking import shrink
from support.output_folders import KINDS
from support.servers import S3, Postgres
from support.stores import Embedded, Production, ignore_own_settings

STEPS = 16
ORIGINS = [None, "pgp", None, "mail", None, "ftps", None, "azure", None, "database", "mail"]  # by seed, in turn


def origin_of(seed):
    return ORIGINS[seed % len(ORIGINS)]


def life_of(seed):
    """Of the lives of files, two in five have a feed, and four in 13 a careless vendor. Four in seven have outputs."""
    dice, origin = random.Random(seed), origin_of(seed)
    if origin == "database":
        life = draw_database(dice.choice(DATABASE_COMBINATIONS), seed, STEPS)
    else:
        combination = dice.choice(list(FEED_COMBINATIONS if seed % 5 < 2 else COMBINATIONS))
        life = (draw_careless if seed % 13 < 4 else draw)(combination, seed, STEPS)
        life = with_origin(life, origin, seed) if origin else life
    return with_outputs(life, dice.sample(list(KINDS), dice.randint(1, 2)), seed) if seed % 7 < 4 else life


def is_on_servers(seed):
    """Return whether a seed's life is played on Postgres with S3, where it takes longer."""
    return seed % 6 == 0 and origin_of(seed) != "azure"


@contextmanager
def _stores():
    """Yield a function that gives a seed's `make_stores`. The servers start when a life first needs them."""
    with ExitStack() as stack:
        servers = cache(lambda: (stack.enter_context(Postgres()), stack.enter_context(S3())))
        yield lambda seed: (lambda root: Production(*servers())) if is_on_servers(seed) else Embedded


def _play_until(deadline, stride, first_seed):
    """Play at least one life, and return the outcomes by seed."""
    outcomes, seed = {}, first_seed
    with _stores() as stores_of:
        while not outcomes or time.monotonic() < deadline:
            outcomes[seed] = outcome = play(life_of(seed), stores_of(seed))
            if outcome.failure:
                click.echo(f"Seed {seed} fails: {outcome.failure.kind}")
            seed += stride
    return outcomes


def _shrunk(seconds, alike):
    """Return the report on some failures that are alike, which are given by seed."""
    seed = min(alike, key=lambda seed: (is_on_servers(seed), alike[seed].step))
    failure, where = alike[seed], ""
    with _stores() as stores_of:
        make_stores = Embedded
        if is_on_servers(seed) and getattr(play(failure.life, Embedded).failure, "kind", None) != failure.kind:
            make_stores, where = stores_of(seed), "# It fails only with the first project on Postgres and S3.\n"
        shortest = shrink(failure, make_stores, seconds)
    others = "".join(f", {other}" for other in sorted(alike) if other != seed)
    return f"\n# {failure.kind}. Seeds: {seed}{others}\n{where}{shortest}"


@click.command(help=__doc__)
@click.option("--minutes", default=3.0, help="For how long to begin new lives. With 0, each worker plays one.")
@click.option("--seed", type=int, help="The first life's seed. The others count up from it.")
@click.option("--workers", default=os.cpu_count(), help="How many lives to play at a time.")
@click.option("--shrink-seconds", default=120, help="For how long to shorten a life, for each kind of failure.")
def soak(minutes, seed, workers, shrink_seconds):
    ignore_own_settings()
    seed = random.getrandbits(24) if seed is None else seed
    click.echo(f"Playing lives from seed {seed} on, for {minutes:g} minutes.")
    outcomes, failures = {}, defaultdict(dict)
    with ProcessPoolExecutor(workers) as pool:
        deadline = time.monotonic() + minutes * 60
        for played in pool.map(partial(_play_until, deadline, workers), range(seed, seed + workers)):
            outcomes |= played
        for life_seed, outcome in outcomes.items():
            if outcome.failure:
                failures[outcome.failure.kind][life_seed] = outcome.failure
        for report in pool.map(partial(_shrunk, shrink_seconds), failures.values()):
            click.echo(report)
    steps, commands = (sum(getattr(outcome, name) for outcome in outcomes.values()) for name in ("steps", "commands"))
    click.echo(
        f"\nLives: {len(outcomes):,}, of which {sum(map(is_on_servers, outcomes)):,} on Postgres with S3. "
        f"Steps: {steps:,}. Commands: {commands:,}. "
        f"Lives that failed: {sum(map(len, failures.values())):,}. Kinds of failure: {len(failures)}."
    )
    sys.exit(bool(failures))


if __name__ == "__main__":
    soak()
