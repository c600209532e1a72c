"""A life is a config and a list of steps. It is drawn from a seed, and can be shown as shell commands."""

import random
from dataclasses import dataclass
from itertools import product

from machine import steps
from machine.actions import FIRST, SECOND, Write
from machine.files import Vendor
from machine.steps.configuring import CHOICES
from machine.story import ENVIRONMENT, Story
from support.model import Config

FEATURES = ("load", "scope", "timed", "ranked")
COMBINATIONS = {
    "-".join([load, *([scope] if scope else []), *["timed"] * timed, *["ranked"] * ranked]): config
    for load, scope, timed, ranked in product(*map(CHOICES.get, FEATURES))
    if (config := Config(load, scope=scope, timed=timed, ranked=ranked)).is_valid
}
ENDING = (steps.Verify(), steps.LoseStores())  # the second restores the warehouse and the ledger from the lake alone
FOLDERS = [f"{project}/{folder}" for project in (FIRST, SECOND) for folder in ("configs", "inbox")]
ENVIRONMENTS = {"environments": {ENVIRONMENT: {"based_on": "default"}}}


@dataclass(frozen=True)
class Life:
    config: Config
    steps: tuple
    has_small_limits: bool = False  # whether tiny files are stored as patches and compressed, as large ones are

    def actions(self, story):
        """Yield each action with the number of its step. The story is told only as far as the actions are taken."""
        yield 0, story.write_config(self.config)
        for number, step in enumerate(self.steps):
            yield from ((number, action) for action in step.take(story))
            story.happened.add(type(step).__name__)

    def turns(self):
        """Return the kinds of step that the life takes, and the notable things that happen in them."""
        list(self.actions(story := Story(self.config)))
        return story.happened

    def script(self, length=None):
        """Return the first so many actions as shell commands for the embedded stores."""
        setup = [
            f'cd "$(mktemp -d)"; mkdir -p {" ".join(FOLDERS)}',
            Write(f"{FIRST}/tallybook.yaml", f"environments: {{{ENVIRONMENT}: {{based_on: default}}}}\n"),
            Write(f"{SECOND}/tallybook.yaml", f"lake: ../{FIRST}/data/lake\n"),
        ]
        actions = [action for _, action in self.actions(Story(self.config))][:length]
        return "\n".join(map(str, [*setup, *actions]))


def draw(combination, seed, length):
    """Draw a life with so many steps before its ending."""
    dice = random.Random(f"{combination} {seed}")
    details = {name: dice.choice(choices) for name, choices in CHOICES.items() if name not in FEATURES}
    config = COMBINATIONS[combination]._replace(**details)
    bulk = dice.choice([(0,), (0,), (0, 11, 12, 12), (20, 40, 50, 50, 50)])
    story, vendor, taken = Story(config), Vendor(bulk, mess=dice.choice([0, 0.15, 0.3])), []
    # Other steps meet an import or an erasure only if that comes early.
    chances = {steps.Import: 0.2, steps.Deliver: 1, steps.BackUp: 1, steps.Backfill: 0.8, steps.Erase: 0.4}
    opening = [kind for kind, chance in chances.items() if dice.random() < chance]
    while len(taken) < length:
        [kind] = [opening.pop(0)] if opening else dice.choices(list(steps.WEIGHTS), steps.WEIGHTS.values())
        if step := kind.draw(dice, story, vendor):
            list(step.take(story))
            taken.append(step)
    return Life(config, (*taken, *ENDING), has_small_limits=min(bulk) > 0 or dice.random() < 0.3)
