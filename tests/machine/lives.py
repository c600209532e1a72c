"""A life is a config and a list of steps. It is drawn from a seed, and can be shown as shell commands."""

import random
from dataclasses import dataclass, replace
from itertools import cycle, product

from machine import steps
from machine.actions import ENVIRONMENT, FIRST, SECOND, AtOrigin, NameOutputs
from machine.feeds import BusyFeedVendor, FeedVendor
from machine.files import NAMES, PERSON, Vendor
from machine.steps.configuring import CHOICES, choices_for
from machine.steps.mishaps import MISHAPS, DeliverWithMishap
from machine.steps.outputs import TROUBLES, AddOutput, RunAgain
from machine.story import Story, begin
from support.feed_events import FEEDS
from support.model import Config

FEATURES = ("load", "scope", "timed", "ranked")
COMBINATIONS = {
    "-".join([load, *([scope] if scope else []), *["timed"] * timed, *["ranked"] * ranked]): config
    for load, scope, timed, ranked in product(*map(CHOICES.get, FEATURES))
    if (config := Config(load, scope=scope, timed=timed, ranked=ranked)).is_valid
}
FEED_COMBINATIONS = {
    f"{feed}-{name}": config._replace(feed=feed)
    for feed, (name, config) in product(FEEDS, COMBINATIONS.items())
    if config._replace(feed=feed).is_valid and not config.scope_is_in_rows  # a change of config may lead to those
}
DATABASE_COMBINATIONS = [name for name, c in COMBINATIONS.items() if c.load == "snapshot" and c.scope != "name"]
ENDING = (steps.Verify(), steps.LoseStores())  # the second restores the warehouse and the ledger from the lake alone
FOLDERS = [f"{project}/{folder}" for project in (FIRST, SECOND) for folder in ("configs", "inbox")]


@dataclass(frozen=True)
class Life:
    config: Config
    steps: tuple
    has_small_limits: bool = False  # whether tiny files are stored as patches and compressed, as large ones are
    origin: str | None = None  # a key of origins.ORIGINS, or None for a plain folder

    def actions(self, story):
        """Yield each action with the number of its step. The story is told only as far as the actions are taken."""
        yield 0, story.write_config(self.config)
        for number, step in enumerate(self.steps):
            for own in step.take(story):
                yield from ((number, action) for action in story.outputs.around(own, story))
            story.happened.add(type(step).__name__)

    def turns(self):
        """Return the kinds of step that the life takes, and the notable things that happen in them."""
        list(self.actions(story := begin(self.config, self.origin)))
        return story.happened

    def script(self, length=None):
        """Return the first so many actions as shell commands for the embedded stores."""
        start = f'TESTS=$PWD/tests; cd "$(mktemp -d)"; mkdir -p {" ".join(FOLDERS)}'
        setup = [start, NameOutputs(FIRST), NameOutputs(SECOND), *(AtOrigin.setup(self.origin) if self.origin else ())]
        actions = [action for _, action in self.actions(begin(self.config, self.origin))][:length]
        return "\n".join(map(str, [*setup, *actions]))


def draw_config(dice, combination):
    config = (COMBINATIONS | FEED_COMBINATIONS)[combination]
    for name, choices in choices_for(config).items():
        if name not in FEATURES and (chosen := config._replace(**{name: dice.choice(choices)})).is_valid:
            config = chosen
    return config


def draw(combination, seed, length):
    """Draw a life with so many steps before its ending."""
    dice = random.Random(f"{combination} {seed}")
    config = draw_config(dice, combination)
    bulk = dice.choice([(0,), (0,), (0, 11, 12, 12), (20, 40, 50, 50, 50)])
    vendor = (FeedVendor if config.feed else Vendor)(bulk, dice.choice([0, 0.15, 0.3]), config.feed)
    # Other steps meet an import or an erasure only if that comes early.
    chances = {steps.Import: 0.2, steps.Deliver: 1, steps.BackUp: 1, steps.Backfill: 0.8, steps.Erase: 0.4}
    opening = [kind for kind, chance in chances.items() if dice.random() < chance]
    taken = _draw_steps(dice, Story(config), vendor, opening, steps.WEIGHTS, length)
    return Life(config, (*taken, *ENDING), has_small_limits=min(bulk) > 0 or dice.random() < 0.3)


def draw_careless(combination, seed, length):
    """Draw a life whose vendor sends files that are well formed and wrong, or nearly so."""
    dice = random.Random(f"careless {combination} {seed}")
    config, bulk = draw_config(dice, combination), dice.choice([(12,), (20,), (20, 20, 24), (60,)])
    vendor = (FeedVendor if config.feed else Vendor)(
        bulk, 0.05, config.feed, dice.choice([1, 10, 11, 11, 60, 60, 60, 60])
    )
    opening = [steps.Deliver, steps.BackUp, steps.Backfill]
    taken = _draw_steps(dice, Story(config), vendor, opening, steps.CARELESS_WEIGHTS, length)
    return Life(config, (*taken, *ENDING), has_small_limits=dice.random() < 0.5)


def draw_database(combination, seed, length):
    """Draw a life of a database's table, for one of DATABASE_COMBINATIONS."""
    dice = random.Random(f"database {combination} {seed}")
    config, vendor = draw_config(dice, combination), Vendor(dice.choice([(0,), (20, 40, 50, 50, 50)]), mess=0)
    opening = [steps.ChangeTable, steps.BackUp, steps.ChangeTable]
    taken = _draw_steps(dice, begin(config, "database"), vendor, opening, steps.DATABASE_WEIGHTS, length)
    return Life(config, (*taken, *ENDING), has_small_limits=min(vendor.bulk) > 0, origin="database")


def _draw_steps(dice, story, vendor, opening, weights, length):
    taken = []
    while len(taken) < length:
        [kind] = [opening.pop(0)] if opening else dice.choices(list(weights), weights.values())
        if step := kind.draw(dice, story, vendor):
            list(step.take(story))
            taken.append(step)
    return taken


def _seed_of(life):
    """Return a life's config as text, up to `allow`, so that a further entry leaves the fixed lives as they are."""
    return str(life.config).partition(", allow=")[0] + ")"


def with_origin(life, origin, seed):
    """Return a life whose files come from this origin. Its deliveries meet the origin's mishaps in turn, or none."""
    mishaps = [*MISHAPS.get(origin, ()), None]
    turns = cycle(random.Random(f"{_seed_of(life)} {origin} {seed}").sample(mishaps, len(mishaps)))

    def troubled(step):
        is_delivery = isinstance(step, steps.Deliver) and not isinstance(step, steps.Claim)
        return DeliverWithMishap(step.files, mishap) if is_delivery and (mishap := next(turns)) else step

    return replace(life, steps=tuple(map(troubled, life.steps)), origin=origin)


def with_outputs(life, kinds, seed):
    """Return a life with outputs of these kinds, whose troubles come between its steps. The first is in `dev` too."""
    dice, length = random.Random(f"{_seed_of(life)} {tuple(kinds)} {seed}"), len(life.steps) - len(ENDING)
    added = [(0, AddOutput(kinds[0], ENVIRONMENT))]  # each step with the number of the one before which it comes
    for kind in kinds:
        place = dice.choice([0, 0, dice.randrange(length // 2)])
        added.append((place, AddOutput(kind)))
        for trouble in dice.sample(TROUBLES, len(TROUBLES)):
            if (place := place + dice.randint(1, 3)) > length:
                break
            added.append((place, trouble[0](kind)))
            for step in trouble[1:]:
                added.append((place := min(place + dice.randint(1, 3), length), step(kind)))
    merged = sorted([*added, *enumerate(life.steps)], key=lambda placed: placed[0])
    return replace(life, steps=(*(step for _, step in merged), RunAgain()))


def draw_busy_feed(combination, seed):
    """Draw a short life that tries only the rules of the history, on many keys at once. All held files are accepted."""
    dice = random.Random(f"{combination} {seed}")
    config = draw_config(dice, combination)
    story, vendor, taken = Story(config), BusyFeedVendor(bulk=(0,), mess=0, feed=config.feed), []

    def take(step):
        list(step.take(story))
        taken.append(step)

    names = dice.sample(sorted({name for name in NAMES if "_changes_" in name}), 4)
    names.insert(dice.randint(0, 4), dice.choice([name for name in NAMES if "_full_" in name]))
    for arriving in names[:3], [*names[3:], names[0]]:  # the last one is a correction
        take(steps.Deliver(tuple(vendor.delivery(dice, name) for name in arriving)))
        while stuck := story.model.stuck():
            take(steps.Accept(stuck[0].name, age=0))
    take(steps.Retract(vendor.named(dice.choice(names)), age=0))
    take(steps.Erase(PERSON, "a"))
    return Life(config, (*taken, steps.Verify()))
