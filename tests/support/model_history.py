"""The rules of the history in plain Python, to compare Tallybook with. It shares no code with it.

Nothing here is incremental: every question is answered by applying all loaded files from the start.
"""

from collections import Counter, defaultdict
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from support.feed_events import CARRIED, UNCHANGED
from support.model import COLUMNS, Delivery, Good, rows_of, stage


class Place(NamedTuple):
    """Where a row takes effect among all others."""

    time: str
    turn: int  # its delivery's position among the loaded ones
    number: int  # its number in the file, or -1 for a truncate, which has overtaken the rows above it

    moment = property(lambda self: self[:2])


class Step(NamedTuple):
    """What a delivery says, before unchanged cells are filled in."""

    place: Place
    delivery: Delivery
    good: Good | None  # None for a truncate
    is_repeat: bool = False  # whether it is a snapshot's row that changes no tracked value


class State(NamedTuple):
    """A key's typed values, and the cells that the files last gave it."""

    values: dict
    cells: dict
    is_live: bool = True
    is_deleted: bool = False  # whether a delete of the same delivery and time is why it is not live


ABSENT = State({}, {}, is_live=False)
DELETED = State({}, {}, is_live=False, is_deleted=True)


class Statement(NamedTuple):
    """From this time, a key has these values; or it is gone, if they are None."""

    time: str
    values: dict | None
    delivery: Delivery


class History:
    """The statements that deliveries make, and the history that follows from them."""

    def __init__(self, config, deliveries):
        self.config, self.tables = config, {delivery: stage(config, delivery) for delivery in deliveries}
        self._steps, self._truncates = defaultdict(list), []  # the first by key
        self._turns = {delivery.sqn: turn for turn, delivery in enumerate(deliveries)}
        add = {"snapshot": self._add_snapshot, "import": self._add_import}
        for delivery, table in self.tables.items():
            add.get(config.kind(delivery), self._add_changes)(delivery, table)
        self._changes = {key: list(self._changes_of(key)) for key in sorted(self._steps)}

    # What the deliveries say

    def _place(self, delivery, time, number):
        return Place(time or delivery.day, self._turns[delivery.sqn], number)

    def _add(self, delivery, good, **options):
        self._steps[good.key].append(Step(self._place(delivery, good.time, good.number), delivery, good, **options))

    def _add_import(self, delivery, table):
        """A version that changes no tracked value is no statement, like a snapshot's row that changes none."""
        for good in sorted(table.good, key=lambda good: good.time):
            is_repeat = self.config.tracked(good.values) == self.config.tracked(self._latest(good.key).values)
            self._add(delivery, good, is_repeat=is_repeat)

    def _add_changes(self, delivery, table):
        dated, last = [], {}
        for good in table.good:
            above = [time for key, time in last if key == good.key]
            has_no_time = self.config.timed and not good.time
            time = max(delivery.day, self._latest(good.key).time, *above) if has_no_time else good.time
            dated.append(good._replace(time=time))
            if good.is_kept:
                last[good.key, time] = good.number
        for good in dated:
            self._add(delivery, good._replace(is_kept=last.get((good.key, good.time)) == good.number))
        self._truncates += [Step(self._place(delivery, time, -1), delivery, None) for time in table.truncates]

    def _add_snapshot(self, delivery, table):
        config, rows = self.config, {row.key: row for row in table.kept}
        lacking = {key: Good(key, None, None) for key in self._steps if key not in table.rejected_keys}
        for good in (lacking | rows).values():
            latest, time, values = self._latest(good.key), good.time, good.values
            if latest.time > max(delivery.day, time or "") and config.kind(latest.delivery) == "delta":
                continue
            start = time if time and time > latest.time else max(delivery.day, latest.time)
            is_repeat = config.tracked(values) == config.tracked(latest.values)
            if values or (not is_repeat and table.covers(latest.values)):
                self._add(delivery, good._replace(time=start), is_repeat=is_repeat)

    # What that amounts to

    def _follow(self, key, until=None):
        """Return a key's statements before a place, and the state that a row at that place would find.

        The rows of one delivery and time pass their cells on to each other, but only a kept one makes a statement.
        """
        statements, stated, passed_on, moment, owner = [], ABSENT, ABSENT, None, None
        for step in sorted([*self._steps.get(key, ()), *self._truncates], key=lambda step: step.place):
            if until and step.place >= until:
                break
            if step.place.moment != moment:
                passed_on, moment, truncated = stated, step.place.moment, None
            zone, time = self.config.named_zone(step.delivery), step.place.time
            if not step.good:
                if stated.is_live and zone in (None, stated.values["zone"]):
                    passed_on = ABSENT
                    if not self._outlives(statements[-1], step):
                        statements.append(Statement(time, None, step.delivery))
                        truncated, stated = stated, ABSENT
                continue
            passed_on = self._filled_in(step, passed_on)
            values = passed_on.values if passed_on.is_live else None
            is_foreign = not values and self.config.kind(step.delivery) == "delta" and owner not in (None, zone)
            if not step.good.is_kept or is_foreign:
                continue
            if self._is_outranked(step, values, statements):
                continue
            if truncated:  # a key has one statement for each delivery and time
                stated, _ = truncated, statements.pop()
            if self._changes_nothing(step, values, stated.values or None):
                stated = stated._replace(cells=passed_on.cells) if stated.is_live else stated
            else:
                statements.append(Statement(time, values, step.delivery))
                stated = passed_on if values else ABSENT
                owner = values["zone"] if values and self.config.scope == "name" else owner
        return statements, passed_on if until and until.moment == moment else stated

    def _outlives(self, live, truncate):
        """A later snapshot that was taken after a truncate shows what is live since, whatever its rows' times."""
        is_later = self._turns[live.delivery.sqn] > truncate.place.turn and live.delivery.day >= truncate.place.time
        return is_later and self.config.kind(live.delivery) == "snapshot"

    def _filled_in(self, step, before):
        """Return the state that a row gives its key, which has the state `before`."""
        good = step.good
        if good.values and getattr(good.row, "has_new_key", False):
            before = self._state_of_old_key(step.delivery, good.number)
        if not good.values:
            return DELETED

        def filled_in(new, old):
            return {name: old.get(name) if value == UNCHANGED else value for name, value in new.items()}

        cells = {name: getattr(good.row, name, "") for name in CARRIED}
        state = State(filled_in(good.values, before.values), filled_in(cells, before.cells))
        # A row that is not live only because its key was not still folds into the next row of its delivery and time.
        return state._replace(is_live=before.is_live, is_deleted=before.is_deleted) if good.follows_key else state

    def _state_of_old_key(self, delivery, number):
        """Return the state before the delete above the row with this number, or None if a truncate overtakes it."""
        delete = next((good for good in self.tables[delivery].good if good.number == number - 1), None)
        return self._follow(delete.key, self._place(delivery, delete.time, delete.number))[1] if delete else None

    def _changes_nothing(self, step, values, before):
        """With row times, each row of a delta is a statement, since a late one may come before it."""
        if self.config.timed or self.config.kind(step.delivery) != "delta":
            return step.is_repeat
        return self.config.tracked(values) == self.config.tracked(before)

    def _is_outranked(self, step, values, statements):
        if not (self.config.ranked and values and self.config.kind(step.delivery) == "delta"):
            return False
        rivals = [s for s in statements if s.time == step.place.time] if self.config.timed else statements[-1:]
        return any(rival.values and values["rank"] < rival.values["rank"] for rival in rivals)

    def _latest(self, key):
        return [Statement("", None, None), *self._follow(key)[0]][-1]

    def _changes_of(self, key):
        """Yield the statements that change something, each with its indicator."""
        live = None
        for statement in self._follow(key)[0]:
            if self.config.tracked(statement.values) != self.config.tracked(live):
                yield "D" if not statement.values else "U" if live else "I", statement
                live = statement.values

    # Answers

    def carried(self, delivery, place):
        """Return the cells that the event at this place in a file takes from its old key, whoever reads them."""
        up_to_it = delivery.file._replace(rows=delivery.file.rows[: place + 1])
        old = self._state_of_old_key(delivery, len(rows_of(self.config, up_to_it)) - 1)
        if not old:
            return {}
        # A row that changes only `seen` may be no statement, while any other cell counts under some config.
        cells = old.cells | {"seen": old.values.get("seen")}
        stays_unchanged = ["seen"] if self.config.requires_seen and not cells["seen"] else []  # or it would be rejected
        return {name: cells.get(name) or "" for name in CARRIED if name not in stays_unchanged}

    def live(self):
        last = {key: changes[-1][1].values for key, changes in self._changes.items() if changes}
        return {key: values for key, values in last.items() if values}

    def rows(self):
        """Return tuples of valid_from, change_indicator, delivery_sqn and the columns, in the history's order."""
        changes = [(key, *change) for key, changes in self._changes.items() for change in changes]
        changes.sort(key=lambda change: (change[2].time, self.config.turn(change[2].delivery)))
        return [
            (self.config.lagged(time, delivery), indicator, delivery.sqn, *(values or self._tombstone(key)).values())
            for key, indicator, (time, values, delivery) in changes
        ]

    def versions(self):
        """Return tuples of valid_from, valid_to, is_current, change_indicator, delivery_sqn and the columns."""
        return [
            (start, end, end is None, indicator, delivery.sqn, *values.values())
            for changes in self._changes.values()
            for starts in [[self.config.lagged(s.time, s.delivery) for _, s in changes]]
            for (indicator, (_, values, delivery)), start, end in zip_longest(changes, starts, starts[1:])
            if values
        ]

    def _tombstone(self, key):
        return dict.fromkeys(COLUMNS) | dict(zip(self.config.key, key, strict=True))

    def _made_by(self, delivery, key):
        return [(indicator, s.time) for indicator, s in self._changes[key] if s.delivery.sqn == delivery.sqn]

    def deleted_by(self, delivery):
        return [key for key in self._changes for indicator, _ in self._made_by(delivery, key) if indicator == "D"]

    def counts(self):
        """Return the COUNTS of each delivery, by its delivery_sqn."""
        did, counts = Counter((sqn, indicator) for _, indicator, sqn, *_ in self.rows()), {}
        for delivery, table in self.tables.items():
            new, changed, gone = (did[delivery.sqn, indicator] for indicator in "IUD")
            kept, rejected = len(delivery.file.rows if delivery.is_import else table.kept), len(table.rejected)
            deletes = self._deleting_rows(delivery) if self.config.kind(delivery) == "delta" else 0
            duplicates = table.rows - table.erased - table.filtered - rejected - kept
            unchanged = kept - new - changed - deletes
            counts[delivery.sqn] = (table.rows, rejected, duplicates, new, changed, gone, unchanged)
        return counts

    def _deleting_rows(self, delivery):
        """Return how many of a delta's kept rows count as deleted or as filtered."""
        table = self.tables[delivery]

        def is_delete(good):
            below = self._place(delivery, good.time, good.number + 1)
            return not good.values or self._follow(good.key, below)[1].is_deleted

        def has_deleted(good):
            return ("D", good.time or delivery.day) in self._made_by(delivery, good.key)

        if table.truncates:
            return sum(map(is_delete, table.kept))
        return len(self.deleted_by(delivery)) + sum(good.is_filtered and not has_deleted(good) for good in table.kept)


@lru_cache(maxsize=200)
def history_of(config, deliveries):
    """Return the history that a tuple of deliveries makes."""
    return History(config, deliveries)
