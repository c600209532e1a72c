"""The steps that make and lift erasures."""

from dataclasses import dataclass

from machine.files import LABELS, OTHER_PERSON, PERSON, STRANGER


@dataclass(frozen=True)
class Erase:
    """A key is erased or, with `where`, the rows that have one value."""

    shop: str
    item: str
    where: tuple[str, str] | None = None
    doubtful: str | None = None  # how the person then settles doubtful lines, if at all
    repeats_key: bool = False  # whether they settle only this key's lines, or else those of all erasures

    @classmethod
    def draw(cls, dice, story, vendor):
        shop, item = dice.choice([PERSON] * 6 + [OTHER_PERSON, STRANGER]), dice.choice("aab")
        where = dice.choice([None, None, None, ("shop", shop), ("label", dice.choice(LABELS[PERSON, "a"]))])
        if story.model.config.load != "append" and dice.random() < 0.5:  # chance alone seldom leads to a refusal
            reviving = (label for label in LABELS[PERSON, "a"] if story.model.would_revive({"label": label}))
            where = next((("label", label) for label in reviving), where)
        return cls(shop, item, where, dice.choice([None, "erase", "erase", "keep", "keep"]), dice.random() < 0.5)

    def take(self, story):
        model = story.model
        if self.where or model.config.load == "append":
            column, value = self.where or ("shop", self.shop)
            values, chosen = {column: value}, ("--where", f"{column}={value}")
            if model.config.load != "append" and column not in model.config.key and model.would_revive(values):
                story.happened.add("erase: refused")
                yield story.command("erase", *chosen, "--confirm", codes=(2,), may_write=False)
                return
        else:
            values = {column: getattr(self, column) for column in model.config.key}
            chosen = "--key", ",".join(values.values())
        story.happened.add(f"erase: {chosen[0]}")
        yield self._erase(story, values, chosen, None)
        if self.doubtful and model.doubtful():
            story.happened.add(f"erase: --doubtful {self.doubtful}")
            values, chosen = (values, chosen) if self.repeats_key else ({}, ())
            yield self._erase(story, values, (*chosen, "--doubtful", self.doubtful), self.doubtful)
        yield story.run()

    def _erase(self, story, values, options, doubtful):
        story.model.erase(values, doubtful)
        story.clean_environment()
        is_unfinished = story.model.doubtful() or story.model.withheld()
        return story.command("erase", *options, "--confirm", codes=(int(bool(is_unfinished)),))


@dataclass(frozen=True)
class Lift:
    """The oldest erasure in force is lifted."""

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls() if story.model.in_force() else None

    def take(self, story):
        for erasure in story.model.in_force()[:1]:
            erasure.is_lifted = True
            yield story.command("erasures", "--lift", erasure.number)
            yield story.run()
