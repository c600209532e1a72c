"""The steps of a life: every operation that a user has.

A step is data. `draw` makes one up that suits the story so far, or returns None. `take` changes the story, and yields
the actions that do the same in Tallybook. A step does nothing if it no longer applies, as when a shorter life
lacks its file.
"""

from dataclasses import dataclass

from machine.actions import FIRST, SECOND, Command, Delete, Lose, RestoreCopy, SaveCopy, Write
from machine.decisions import Model
from machine.files import LABELS, NAMES, OTHER_PERSON, PERSON, STRANGER
from machine.story import ENVIRONMENT
from support.model import File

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
STORES = ("warehouse", "ledger")
REFUSED = (2,)  # the exit code of a command that only the writer may give


@dataclass(frozen=True)
class Deliver:
    """Files arrive, in any order of their dates."""

    files: tuple[tuple[str, File], ...]

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls(tuple({name: vendor.file(dice) for name in cls.names(dice, story)}.items()))

    @staticmethod
    def names(dice, story):
        return dice.sample(NAMES, dice.randint(1, 2))

    def take(self, story):
        yield from (story.put(name, file) for name, file in self.files)
        yield story.run()


class Backfill(Deliver):
    """Files arrive that come after all others, so that they are compared and committed in batches."""

    @staticmethod
    def names(dice, story):
        start = max([6, *(int(name[8:10]) for name in story.inboxes[FIRST])]) + 1
        days, kinds = range(start, min(start + 3, 32)), ("full", "changes")
        names = [f"2024-01-{day:02}_{kind}_z{zone}.csv" for day in days for kind in kinds for zone in "12"]
        return dice.sample(names, min(4, len(names)))


class DeliverArchive(Deliver):
    """A large old file arrives, beside which the snapshot after it may look like a stump."""

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls((("2024-01-01_full_z2.csv", vendor._replace(bulk=(max(vendor.bulk) + 15,)).file(dice)),))


class Correct(Deliver):
    @staticmethod
    def names(dice, story):
        return [dice.choice(sorted(story.inboxes[FIRST]) or NAMES)]


@dataclass(frozen=True)
class _OnDelivery:
    name: str
    age: int  # 0 for the file's newest version, 1 for the one before, and so on

    @classmethod
    def draw(cls, dice, story, vendor):
        if not (entries := cls.candidates(story.model)):
            return None
        entry = dice.choice(entries)
        return cls(entry.name, sum(newer.name == entry.name for newer in story.model.entries[entry.sqn :]))

    @staticmethod
    def candidates(model):
        return model.loaded() + model.entries

    def take(self, story, env=None):
        if found := story.find(self.name, self.age):
            model = story.environment if env else story.model
            yield from self.act(story, model, model.entries[found.sqn - 1], env)


class Accept(_OnDelivery):
    @staticmethod
    def candidates(model):
        left_out = [entry for entry in model.entries if model.status(entry) != "loaded"]
        return left_out + model.doubted() * (len(left_out) + 1) or model.entries

    def act(self, story, model, entry, env):
        story.happened.add(f"accept: {'doubted' if entry in model.doubted() else model.status(entry)}")
        code = 2 if entry.purged else int(not model.accept(entry))
        yield story.command("accept", entry.name, "--sqn", entry.sqn, env=env, codes=(code,))


class Retract(_OnDelivery):
    def act(self, story, model, entry, env):
        model.retract(entry)
        yield story.command("retract", entry.name, "--sqn", entry.sqn, env=env)


class RetractAndAccept(_OnDelivery):
    @staticmethod
    def candidates(model):
        return model.loaded() + model.loaded()[-1:] * len(model.loaded())  # the newest one half of the time

    def act(self, story, model, entry, env):
        if model.status(entry) != "loaded":
            return
        story.happened.add(f"retract and accept: {'the newest' if entry is model.loaded()[-1] else 'an older one'}")
        decisions = len(model.decisions)
        model.retract(entry)
        yield story.command("retract", entry.name, "--sqn", entry.sqn)
        code = int(not model.accept(entry))
        has_let_others_load = any(decision.sqn != entry.sqn for decision in model.decisions[decisions:])
        yield story.command("accept", entry.name, "--sqn", entry.sqn, codes=(code,), undoes=not has_let_others_load)


class Purge(_OnDelivery):
    def act(self, story, model, entry, env):
        model.purge(entry)
        story.clean_environment()
        yield story.command("purge", entry.name, "--sqn", entry.sqn, "--confirm")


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


@dataclass(frozen=True)
class Import:
    files: tuple[tuple[str, File], ...]

    @classmethod
    def draw(cls, dice, story, vendor):
        return cls(((f"export{len(story.model.entries)}.csv", vendor.export(dice)),))

    def take(self, story):
        for name, export in self.files:
            yield Write(f"{FIRST}/{name}", export.text())
            if story.model.config.load == "append" or not export.rows:
                yield story.command("import", name, codes=(2,), model=None)
            else:
                is_loaded = story.model.take_over(name, export)
                story.happened.add(f"import: {'loaded' if is_loaded else 'not loaded'}")
                yield story.command("import", name, codes=(int(not is_loaded),))


@dataclass(frozen=True)
class ChangeConfig:
    entry: str
    value: object
    confirms: bool  # whether the person confirms a change that would lose data, or else puts the config back

    @classmethod
    def draw(cls, dice, story, vendor):
        old = story.model.config
        edits = [(entry, value) for entry, values in CHOICES.items() for value in values]
        if any("store" in entry.stored.file.header for entry in story.model.stored()):
            edits += [("shop_headers", ("shop", "store"))] * 8
        edits = [
            (e, v) for e, v in edits if (new := old._replace(**{e: v})).is_valid and new.entries() != old.entries()
        ]
        return cls(*dice.choice(edits), confirms=dice.random() < 0.7)

    def take(self, story):
        if (new := story.model.config._replace(**{self.entry: self.value})).is_valid:
            yield from _change_config(story, new, self.confirms)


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
        yield story.run()


class PutBackOlderStores(LoseStores):
    def take(self, story):
        yield from (RestoreCopy(store) for store in self.stores if store in story.backups)
        yield story.run()


@dataclass(frozen=True)
class InEnvironment:
    """An environment that is based on the lake is run, and perhaps a person decides about a delivery there."""

    decision: Accept | Retract | None = None

    @classmethod
    def draw(cls, dice, story, vendor):
        kind = dice.choice([None, Accept, Retract])
        return cls(kind and kind.draw(dice, story, vendor))

    def take(self, story):
        environment = story.environment = story.environment or Model(story.model.config)
        environment.follow(story.model)
        if environment.config != story.model.config:
            environment.adopt(story.model.config)
            environment.load()
            yield story.command("rebuild", "--confirm", env=ENVIRONMENT)
        yield story.run(env=ENVIRONMENT)
        if self.decision:
            yield from self.decision.take(story, ENVIRONMENT)


@dataclass(frozen=True)
class FromSecondProject:
    """A project that is not the source's writer tries some commands, and restores a warehouse of its own."""

    attempts: tuple[str, ...]
    shares_origin: bool
    files: tuple[tuple[str, File], ...]

    ATTEMPTS = (
        *("accept", "retract", "purge", "erase", "lift", "import", "compact", "rename", "remove"),
        *("rebuild", "config", "deliver"),
    )

    @classmethod
    def draw(cls, dice, story, vendor):
        files = ("2024-01-01_full_z1.csv", vendor.file(dice)), ("export.csv", vendor.export(dice))
        return cls(tuple(dice.sample(cls.ATTEMPTS, 6)), dice.random() < 0.5, files)

    def take(self, story):
        model, inbox = story.model, f"../{FIRST}/inbox" if self.shares_origin else "inbox"
        if not model.entries:  # any project may begin a source
            return
        yield story.write_config(model.config, SECOND, inbox)
        for attempt in self.attempts:
            story.happened.add(f"second project: {attempt}")
            yield from self._try(story, attempt, inbox)
        yield story.command("run", project=SECOND, may_write=False, **story.verdict(model))
        yield Delete(story.config_path(SECOND))

    def _try(self, story, attempt, inbox):
        model, files = story.model, dict(self.files)

        def refused(*arguments):
            return story.command(*arguments, project=SECOND, codes=REFUSED, model=None, may_write=False)

        match attempt:
            case "accept" | "retract" | "purge":
                entry = ([*model.stuck(), *model.entries] if attempt == "accept" else model.entries[::-1])[0]
                yield refused(attempt, entry.name, "--sqn", entry.sqn, *["--confirm"] * (attempt == "purge"))
            case "erase":
                yield refused("erase", "--where", f"shop={PERSON}", "--confirm")
            case "lift":
                yield from (refused("erasures", "--lift", erasure.number) for erasure in model.in_force()[:1])
            case "import" if "export.csv" in files:
                yield Write(f"{SECOND}/export.csv", files["export.csv"].text())
                yield refused("import", "export.csv")
            case "compact":
                yield refused("compact")
            case "rename":
                yield refused("rename", "other")
            case "remove":
                yield refused("remove", "--confirm")
            case "rebuild":  # this makes only the project's own warehouse again
                yield story.command("rebuild", project=SECOND, may_write=False)
            case "config":
                yield story.write_config(model.config._replace(track_all=not model.config.track_all), SECOND, inbox)
                yield refused("run")
                yield story.write_config(model.config, SECOND, inbox)
            case "deliver":
                folder = f"{FIRST if self.shares_origin else SECOND}/inbox"
                for name in files.keys() - {"export.csv"}:
                    yield Write(f"{folder}/{name}", files[name].text())
                    yield refused("run")
                    yield Delete(f"{folder}/{name}")


class Claim(Deliver):
    """The second project takes the source over and loads files, and the first one then takes it back."""

    def take(self, story):
        if not story.model.entries:
            return
        yield story.write_config(story.model.config, SECOND)
        yield story.command("claim", project=SECOND, model=None)
        yield story.command("retract", story.model.entries[-1].name, codes=REFUSED, model=None, may_write=False)
        yield from (story.put(name, file, SECOND) for name, file in self.files)
        yield story.run(SECOND)
        yield from (Delete(f"{SECOND}/inbox/{name}") for name in story.inboxes[SECOND])
        story.inboxes[SECOND].clear()
        yield Delete(story.config_path(SECOND))
        yield story.command("claim", model=None)
        yield story.run()


# How often each kind of step is drawn, where it applies.
WEIGHTS = {
    Deliver: 6,
    Backfill: 2,
    DeliverArchive: 2,
    Correct: 4,
    Accept: 5,
    Retract: 3,
    RetractAndAccept: 3,
    Purge: 2,
    Erase: 4,
    Lift: 2,
    Import: 1,
    ChangeConfig: 4,
    Slip: 5,
    Rebuild: 1,
    Compact: 2,
    Verify: 1,
    Rename: 1,
    BackUp: 1,
    LoseStores: 1,
    PutBackOlderStores: 2,
    InEnvironment: 3,
    FromSecondProject: 2,
    Claim: 2,
}
