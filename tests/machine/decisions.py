"""The model of one source's lake: its deliveries, and what is decided about each. It shares no code with Tallybook."""

from copy import deepcopy
from dataclasses import dataclass, replace
from typing import NamedTuple

from machine import holds
from machine.erasures import Erasure, without
from support.model import Delivery, File, is_too_many, name_order, rows_of, stage
from support.model_history import history_of


@dataclass(eq=False)
class Entry:
    """A delivery, and what has been decided about it."""

    stored: Delivery  # as the lake has it, without the erased rows
    arrived: File
    let_in: int = 0  # when it was last loaded, by the model's clock
    accepted: bool = False
    retracted: bool = False
    purged: bool = False
    waits_as: str = "pending"
    held_for: frozenset = frozenset()  # the holds of wrong_values.py, if nothing else held it when it was last judged
    overruled: frozenset = frozenset()  # those of them that it has been accepted in spite of
    displaced: frozenset = frozenset()  # the delivery_sqns of the overlapping snapshots that it was accepted over
    beside: frozenset = frozenset()  # while it is retracted, the delivery_sqns that were loaded along with it
    overrules_base: bool = False  # in an environment, whether a person has decided about it there
    is_delayed: bool = False  # whether it came by mail, and was sent before all messages that had arrived by then

    recency = property(lambda self: -self.sqn if self.is_delayed else self.sqn)  # among the versions of its name
    sqn = property(lambda self: self.stored.sqn)
    name = property(lambda self: self.stored.name)
    day = property(lambda self: self.stored.day)
    is_import = property(lambda self: self.stored.is_import)


class Decision(NamedTuple):
    sqn: int
    admits: bool
    displaced: frozenset = frozenset()


class Model:
    def __init__(self, config):
        self.config, self.entries, self.erasures = config, [], []
        self.decisions = []  # every admission and retraction, in order; their number is the model's clock
        self._followed = 0  # in an environment, how many of the base's decisions it has taken over

    def under(self, config):
        """Return a copy that has the decisions made so far, and another config."""
        other = Model(config)
        other.entries, other.erasures = [replace(entry) for entry in self.entries], deepcopy(self.erasures)
        other._keep_erased_rows_out()
        return other

    def recalling(self, earlier):
        """Return today's files and config, with the decisions of an earlier copy."""
        then = Model(self.config)
        then.erasures = self.erasures
        then.entries = [
            replace(old, stored=now.stored, accepted=now.accepted, retracted=old.retracted or now.purged)
            for old, now in zip(earlier.entries, self.entries, strict=False)
        ]
        then.drop_unfit()
        return then

    def facts(self):
        """Return all that the history and its past depend on."""
        return self.config, [(self._readable(e), e.let_in, e.accepted, e.retracted, e.purged) for e in self.entries]

    # What the decisions amount to

    def loaded(self):
        """Return the loaded entries in order. Of rivals for one place, the last to be let in has it."""
        standing = sorted((e for e in self.entries if e.let_in and not e.retracted), key=lambda e: e.let_in)
        placed = {self._place(entry): entry for entry in standing}.values()
        if self.config.scope_is_in_rows:
            placed = [e for e in placed if not any(e.sqn in o.displaced and o.let_in > e.let_in for o in standing)]
        return sorted(placed, key=self.config.turn)

    def history(self, entries=None):
        return history_of(self.config, tuple(map(self._readable, self.loaded() if entries is None else entries)))

    def status(self, entry):
        if entry.retracted:
            return "purged" if entry.purged else "retracted"
        if entry.let_in:
            return "loaded" if entry in self.loaded() else "replaced"
        newer = [e for e in self.entries if e.name == entry.name and e.recency > entry.recency and not e.retracted]
        return "replaced" if newer else entry.waits_as

    def stuck(self):
        return [entry for entry in self.entries if self.status(entry) in ("held", "failed")]

    def doubted(self):
        """Return the loaded snapshots that delete too much of what was loaded before them later on."""
        loaded = self.loaded()
        return [
            entry
            for place, entry in enumerate(loaded)
            if self.config.kind(entry) == "snapshot" and not entry.accepted
            if any(other.let_in > entry.let_in for other in loaded[:place])
            if holds.deletes_too_much(self, entry, [*loaded[:place], *loaded[place + 1 :]])
        ]

    def table(self, entry):
        return stage(self.config, self._readable(entry))

    def shown_scope(self, entry):
        """Return the scope values that a snapshot's rows still show, without those that only erased rows had."""
        delivery = self._readable(entry)
        table = stage(self.config, delivery._replace(file=delivery.file._replace(erased_scopes=frozenset())))
        return table.scope.values if table and table.scope else frozenset()

    def _readable(self, entry):
        return without(entry.stored, self._withheld_rows(entry), self.config)

    def _place(self, entry):
        if entry.is_import:
            return "import"
        if self.config.kind(entry) == "snapshot" and not self.config.scope_is_in_rows:
            return entry.day, self.config.named_zone(entry)
        return entry.name

    def occupant(self, entry):
        return next((e for e in self.loaded() if self._place(e) == self._place(entry)), None)

    def overlapped(self, entry):
        """Return the loaded snapshots of its day, under other names, whose rows cover some of its scope."""
        if not (self.config.scope_is_in_rows and (scope := self.table(entry).scope)):
            return []
        others = [e for e in self.loaded() if e.day == entry.day and e.name != entry.name]
        others = [e for e in others if not (entry.retracted and e.sqn in entry.beside)]
        return [e for e in others if (theirs := self.table(e).scope) and scope.overlaps(theirs)]

    # Loading

    def fetch(self, inbox, *, is_delayed=False):
        """Store each file that differs from the version next to it in time, and return their names."""
        in_time = sorted(self.entries, key=lambda entry: entry.recency, reverse=is_delayed)
        neighbours = {entry.name: entry.arrived for entry in in_time}
        names = [name for name in sorted(inbox, key=name_order) if neighbours.get(name) != inbox[name]]
        for name in names:
            twins = [entry.purged for entry in self.entries if entry.arrived == inbox[name]]
            entry = self._store(name, inbox[name], name[: len("2024-01-01")])
            entry.purged = entry.retracted = bool(twins) and all(twins)
            entry.is_delayed = is_delayed
        return names

    def _store(self, name, file, day):
        self.entries.append(Entry(Delivery(len(self.entries) + 1, name, file, day), file))
        self._keep_erased_rows_out()
        return self.entries[-1]

    def load(self):
        self.drop_unfit()
        waiting = [entry for entry in self.entries if self.status(entry) in ("pending", "held", "failed")]
        for entry in sorted(waiting, key=self.config.turn):
            self._judge(entry)

    def _judge(self, entry):
        entry.held_for = frozenset()
        if holds.waits(self, entry):
            entry.waits_as = "pending"
        elif holds.clashes_with_import(self, entry) or (entry.is_import and not self.table(entry)):
            entry.waits_as = "failed"
        elif holds.is_held(self, entry):
            entry.waits_as = "held"
        elif wrong := holds.for_wrong_values(self, entry):
            entry.waits_as, entry.held_for = "held", wrong
        else:
            self._let_in(entry)

    def _let_in(self, entry, displaced=None):
        if displaced is None:
            displaced = frozenset(other.sqn for other in self.overlapped(entry))
        self.decisions.append(Decision(entry.sqn, True, displaced))
        entry.let_in, entry.retracted, entry.displaced = len(self.decisions), False, displaced

    def drop_unfit(self):
        """Take out the loaded deliveries that give no row under the config."""
        while unfit := [entry for entry in self.loaded() if self._is_unfit(entry)]:
            for entry in unfit:
                entry.let_in, entry.waits_as = 0, "failed" if entry.is_import else "held"

    def _is_unfit(self, entry):
        table = self.table(entry)
        return table is None or (table.all_rejected and not entry.accepted)

    # A person's decisions

    def accept(self, entry):
        """Return whether it can be accepted."""
        self.drop_unfit()
        if self.status(entry) != "loaded":
            if self.table(entry) is None or holds.clashes_with_import(self, entry):
                return False
            self._let_in(entry)
            entry.overruled |= entry.held_for
            entry.accepted = entry.overrules_base = True
        elif entry in self.doubted():
            entry.accepted = entry.overrules_base = True
        self.load()
        return True

    def accept_in_turn(self, entries):
        """Return whether all can be accepted. One that an earlier one frees does not count as accepted."""
        self.load()
        doubted = self.doubted()
        in_turn = sorted(entries, key=lambda entry: (self.config.turn(entry), entry.sqn))
        return all(self.accept(entry) for entry in in_turn if entry in doubted or entry not in self.loaded())

    def freed_by(self, entry):
        """Return the waiting entries that would load if this one were accepted."""
        other = self.under(self.config)
        other.decisions = list(self.decisions)
        other.accept(other.entries[entry.sqn - 1])
        waiting = [e for e in self.entries if e is not entry and self.status(e) in ("pending", "held", "failed")]
        return [e for e in waiting if other.entries[e.sqn - 1] in other.loaded()]

    def retract(self, *entries, config=None):
        """A new `config` comes into force after the retraction, and before anything else is loaded."""
        for entry in (entry for entry in entries if not entry.retracted):
            loaded = self.loaded() if self.config.scope_is_in_rows else []
            entry.beside = frozenset(other.sqn for other in loaded if entry in loaded)
            entry.retracted = entry.overrules_base = True
            self.decisions.append(Decision(entry.sqn, False))
        if config:
            self.adopt(config)
        self.load()

    def purge(self, entry):
        entry.purged = entry.retracted = True
        self.load()

    def take_over(self, name, export):
        """Import another tool's table. Return whether it is loaded."""
        same = (e for e in self.entries if e.arrived == export and self.status(e) in ("loaded", "held", "failed"))
        last_change = max(time for version in export.rows for time in (version.valid_from, version.valid_to))
        entry = next(same, None) or self._store(name, export, last_change)
        if self.status(entry) != "loaded":
            self._judge(entry)
        if is_loaded := self.status(entry) == "loaded":
            self.load()
        return is_loaded

    # Configs

    def adopt(self, config):
        self.config = config
        self._keep_erased_rows_out()

    def would_lose(self, config):
        """Return the loaded deliveries that another config would take out, or reject loaded rows of."""
        other = Model(config)
        other.entries, other.erasures = self.entries, self.erasures

        def rejected(model, entry):
            rows = [
                row._replace(has_new_key=False) if entry.stored.file.feed else row
                for row in rows_of(model.config, model._readable(entry).file)
            ]
            return {(rows[number], rows[:number].count(rows[number])) for number in model.table(entry).rejected}

        def suffers(entry):
            return (
                entry not in other.loaded() or not other.table(entry) or rejected(other, entry) - rejected(self, entry)
            )

        return list(filter(suffers, self.loaded()))

    def would_empty(self, config):
        """Return whether too many live rows would go under another config."""
        other = self.under(config)
        other.drop_unfit()
        had, left = len(self.history().live()), len(other.history().live())
        return left * 2 < had or is_too_many(had - left, had, 20)

    # Erasures

    def stored(self):
        return [entry for entry in self.entries if not entry.purged]

    def in_force(self):
        return [erasure for erasure in self.erasures if not erasure.is_lifted]

    def erase(self, values, doubtful=None):
        """Erase the rows with these values. `doubtful` settles the lines that only may be such rows."""
        new = Erasure(len(self.erasures) + 1, values, self.config, doubtful, len(self.entries))
        for entry, stored in [(e, new.halved(e.stored, self._carrier(e))) for e in self.stored()]:
            entry.stored = stored
        self.erasures.append(new)
        for entry in self.stored():
            settled = [e for e in self.in_force() if doubtful == "erase" and new.settles(e, entry.sqn)]
            rows = new.certain_rows(entry.stored).union(*(e.doubtful_rows(entry.stored) for e in settled))
            entry.stored = without(entry.stored, rows, self.config)
        self.drop_unfit()

    def _carrier(self, entry):
        """Return a function from an event's place in the file to the cells that it takes from its old key.

        A file that is not loaded is read as it would be if it were.
        """

        def carried(place):
            others = (other for other in self.loaded() if other is not self.occupant(entry))
            return self.history(sorted([*others, entry], key=self.config.turn)).carried(entry.stored, place)

        return carried

    def would_revive(self, values):
        """Return whether an erasure would make an older version of a key its current one."""
        (after := self.under(self.config)).erase(values)
        tracked, before = self.config.tracked, self.history().live()
        return any(tracked(row) != tracked(before.get(key)) for key, row in after.history().live().items())

    def confirm_erasures(self):
        """Let the erasures read their columns from where the config does."""
        self._keep_erased_rows_out(confirmed=True)

    def _keep_erased_rows_out(self, *, confirmed=False):
        for erasure in self.in_force():
            erasure.follow(self.config, confirmed=confirmed)
        for entry in self.stored():
            for erasure in self.in_force():
                entry.stored = erasure.halved(entry.stored, lambda place: {})
            rows = {row for erasure in self.in_force() for row in erasure.certain_rows(entry.stored)}
            entry.stored = without(entry.stored, rows, self.config)

    def read_elsewhere(self):
        """Return the erasures whose columns the config reads from other headers than they do."""
        return [erasure for erasure in self.in_force() if not erasure.is_read_by(self.config)]

    def _withheld_rows(self, entry):
        """Return the rows that stay in the raw file but out of the history, since only the config's reading matches."""
        as_configured = (replace(erasure, made_under=self.config) for erasure in self.read_elsewhere())
        return {row for erasure in as_configured for row in erasure.certain_rows(entry.stored)}

    def withheld(self):
        return [entry for entry in self.stored() if self._withheld_rows(entry)]

    def doubtful(self):
        """Return the deliveries that have doubtful lines, except those whose lines a person has last said to keep."""

        def is_kept(erasure, entry):
            return [e.doubtful for e in self.in_force() if e.settles(erasure, entry.sqn)][-1:] == ["keep"]

        return [
            entry
            for entry in self.stored()
            if any(erasure.doubtful_rows(entry.stored) and not is_kept(erasure, entry) for erasure in self.in_force())
        ]

    # Environments

    def follow(self, base):
        """Take over a base's deliveries, erasures and purges, and its decisions to load or retract."""
        self.entries += [Entry(e.stored, e.arrived, is_delayed=e.is_delayed) for e in base.entries[len(self.entries) :]]
        self.erasures = deepcopy(base.erasures)
        for ours, theirs in zip(self.entries, base.entries, strict=True):
            ours.stored, ours.purged, ours.retracted = theirs.stored, theirs.purged, ours.retracted or theirs.purged
            ours.accepted |= theirs.accepted and not ours.overrules_base
        for sqn, admits, displaced in base.decisions[self._followed :]:
            if not ((ours := self.entries[sqn - 1]).overrules_base or ours.purged):
                if admits:
                    self._let_in(ours, displaced)
                ours.retracted, ours.beside = not admits, base.entries[sqn - 1].beside
        self._followed = len(base.decisions)
