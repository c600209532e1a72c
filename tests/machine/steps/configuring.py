"""The steps that change the config."""

from dataclasses import dataclass

from machine.steps.deciding import Accept, Retract
from machine.steps.upkeep import Rebuild
from support.model import WHERE

CHOICES = {
    "load": ["snapshot", "delta", "both", "append"],
    "scope": [None, "columns", "name", "window"],
    "timed": [False, True],
    "ranked": [False, True],
    "key": [("shop", "item"), ("shop",)],
    "scope_column": ["zone", "shop"],
    "stock_type": ["integer", "text"],
    "track_all": [False, True],
    "shop_headers": [("shop",), ("shop", "store")],
    "label_headers": [("label",), ("label", "title")],
}
FEED_CHOICES = CHOICES | {
    "shop_headers": [("shop",)],
    "label_headers": [("label",), ("note",)],
    "where": [(), (), *WHERE],
    "requires_seen": [False, True],
}
ALLOWANCES = [
    ("rescaled", "reencoded"),
    ("one_value", "respelled"),
    ("stock: rescaled", "label: one_value", "item: reencoded", "label: respelled"),
    ("zone: rescaled", "stock: one_value", "label: reencoded", "item: respelled"),
]


def choices_for(config):
    return FEED_CHOICES if config.feed else CHOICES


@dataclass(frozen=True)
class ChangeConfig:
    entry: str
    value: object
    confirms: bool  # whether the person confirms a change that would lose data, or else puts the config back

    @classmethod
    def draw(cls, dice, story, vendor):
        old = story.model.config
        edits = [(entry, value) for entry, values in choices_for(old).items() for value in values]
        if any("store" in entry.stored.file.header for entry in story.model.stored()):
            edits += [("shop_headers", ("shop", "store"))] * 8
        edits = [
            (e, v) for e, v in edits if (new := old._replace(**{e: v})).is_valid and new.entries() != old.entries()
        ]
        return cls(*dice.choice(edits), confirms=dice.random() < 0.7)

    def take(self, story):
        if (new := story.model.config._replace(**{self.entry: self.value})).is_valid:
            yield from _change_config(story, new, self.confirms)


class ChangeAllow(ChangeConfig):
    @classmethod
    def draw(cls, dice, story, vendor):
        return cls("allow", () if story.model.config.allow else dice.choice(ALLOWANCES), confirms=True)


class ChangeLag(ChangeConfig):
    @classmethod
    def draw(cls, dice, story, vendor):
        config = story.model.config
        return None if config.timed else cls("lag", 0 if config.lag else dice.choice([1, 45]), confirms=True)


@dataclass(frozen=True)
class DecideUnderNewConfig:
    """A person accepts or retracts a delivery before any run has put a harmless change of the config into force."""

    change: ChangeConfig
    choice: Accept | Retract

    @classmethod
    def draw(cls, dice, story, vendor):
        choice = dice.choice([Accept, Retract]).draw(dice, story, vendor)
        return choice and cls(ChangeConfig.draw(dice, story, vendor), choice)

    def take(self, story):
        model, entry = story.model, story.find(self.choice.name, self.choice.age)
        new = model.config._replace(**{self.change.entry: self.change.value})
        if not entry or entry.purged or not new.is_valid or new.entries() == model.config.entries():
            return
        verb, without = type(self.choice).__name__.lower(), model.under(model.config)
        without.entries[entry.sqn - 1].retracted |= verb == "retract"
        if any(state.would_lose(new) or state.would_empty(new) for state in (model, without)):
            return
        story.happened.add(f"config: put into force by {verb}")
        yield story.write_config(new)
        reconfigured = model.under(new).history(model.loaded())
        if verb == "accept":
            model.adopt(new)
            code = int(not model.accept(entry))
        else:
            model.retract(entry, config=new)
            code = 0
        yield story.command(verb, entry.name, "--sqn", entry.sqn, codes=(code,), reconfigured=reconfigured)
        if code:  # it has stopped before it loaded what the new config lets in
            yield story.run()


@dataclass(frozen=True)
class Slip:
    """The config reads the key from another header while an erasure is in force, and is then put back."""

    confirms: bool

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls(dice.random() < 0.3) if story.model.in_force() else None

    def take(self, story):
        right = story.model.config
        yield from _change_config(story, right._replace(shop_headers=("account",)), self.confirms)
        if self.confirms and story.model.read_elsewhere():
            yield from Rebuild(confirms=True).take(story)
        yield from _change_config(story, right, confirms=True)
        if story.model.read_elsewhere():
            yield from Rebuild(confirms=True).take(story)


def _change_config(story, new, confirms):
    model = story.model
    if new.entries() == model.config.entries():
        return
    yield story.write_config(new)
    if (losses := model.would_lose(new)) or model.would_empty(new):
        story.happened.add(f"config: {'confirmed' if confirms else 'put back'}")
        yield story.command("run", codes=(1,), names=tuple(f"  {entry.name}: " for entry in losses))
        if confirms:
            model.adopt(new)
            yield from Rebuild(confirms=True).take(story)
        else:
            yield story.write_config(model.config)
    else:
        model.adopt(new)
    yield story.run()
