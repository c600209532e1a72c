"""The steps that look after the stores, lose them or put back older ones."""

from dataclasses import dataclass

from machine.actions import Command, Lose, RestoreCopy, SaveCopy

STORES = ("warehouse", "ledger")


@dataclass(frozen=True)
class Rebuild:
    confirms: bool = False

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls()

    def take(self, story):
        if self.confirms:
            story.model.confirm_erasures()
        story.model.load()
        yield story.command("rebuild", *["--confirm"] * self.confirms)


@dataclass(frozen=True)
class _Plain:
    @classmethod
    def draw(cls, dice, story, vendor):
        return cls()


class Compact(_Plain):
    def take(self, story):
        yield story.command("compact", model=None)


class Verify(_Plain):
    def take(self, story):
        yield story.command("verify", model=None, may_write=False)


class Rename(_Plain):
    def take(self, story):
        old, story.source = story.source, story.source + "t"
        story.environment = None  # under the new name, it begins again
        yield Command(("rename", old, story.source), model=story.model)


class BackUp(_Plain):
    def take(self, story):
        story.backups |= set(STORES)
        yield from map(SaveCopy, STORES)


@dataclass(frozen=True)
class LoseStores:
    stores: tuple[str, ...] = STORES

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls(dice.choice([STORES[:1], STORES[1:], STORES]))

    def take(self, story):
        yield from map(Lose, self.stores)
        if "warehouse" in self.stores:
            story.outputs.unsettle()
        yield story.run()


class PutBackOlderStores(LoseStores):
    def take(self, story):
        yield from (RestoreCopy(store) for store in self.stores if store in story.backups)
        if "warehouse" in self.stores:
            story.outputs.unsettle()
        yield story.run()
