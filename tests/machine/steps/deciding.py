"""The steps in which a person decides about a delivery."""

from dataclasses import dataclass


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


@dataclass(frozen=True)
class DecideOnSeveral:
    """One `accept` or `retract` names several files, and so means the newest version of each."""

    verb: str
    names: tuple[str, ...]

    @classmethod
    def draw(cls, dice, story, vendor):
        entries = story.model.stuck() * 3 + story.model.entries
        names = tuple(dict.fromkeys(entry.name for entry in dice.sample(entries, min(4, len(entries)))))
        return cls(dice.choice(["accept", "retract"]), names) if len(names) > 1 else None

    def take(self, story):
        entries, code = [entry for entry in map(story.find, self.names) if entry and not entry.purged], 0
        if len(entries) < 2:
            return
        story.happened.add(f"{self.verb}: several")
        if self.verb == "accept":
            code = int(not story.model.accept_in_turn(entries))
        else:
            story.model.retract(*entries)
        yield story.command(self.verb, *(entry.name for entry in entries), codes=(code,))


class Purge(_OnDelivery):
    def act(self, story, model, entry, env):
        model.purge(entry)
        story.clean_environment()
        yield story.command("purge", entry.name, "--sqn", entry.sqn, "--confirm")
