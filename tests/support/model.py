"""The rules of the history in plain Python, to compare Tallybook with. It shares no code with it.

Nothing here is incremental: every question is answered by applying all loaded files from the start.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from itertools import count
from typing import NamedTuple

COLUMNS = ("shop", "item", "label", "stock", "seen", "zone", "rank", "at")
COUNTS = ("rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
FAR_AHEAD = "2026-01-01"  # more than a year after every file of the tests


def is_too_many(count, of, percent):
    return count > 10 and count * 100 > percent * of


class Row(NamedTuple):
    """Cells, as they are in the file."""

    op: str
    shop: str
    item: str
    label: str
    stock: str
    seen: str
    zone: str
    rank: str
    at: str


class File(NamedTuple):
    rows: tuple[Row, ...]
    label_header: str = "label"

    def text(self):
        header = ("op", "shop", "item", self.label_header, *COLUMNS[3:])
        return "".join(",".join(cells) + "\n" for cells in (header, *self.rows))


class Config(NamedTuple):
    load: str  # snapshot, delta, append or both
    key: tuple[str, ...] = ("shop", "item")
    stock_type: str = "integer"
    track_all: bool = False  # whether `seen` and `at` are tracked
    label_headers: tuple[str, ...] = ("label",)
    scope: str | None = None  # how `zone` makes the scope: columns, name or window
    timed: bool = False  # whether `at` is the valid_from
    ranked: bool = False  # whether the highest `rank` wins
    erased_shop: str | None = None  # no entry of a config, but like one it changes what every file says

    @property
    def is_valid(self):
        if self.load == "append":
            return not (self.scope or self.timed or self.ranked)
        return not (self.load == "delta" and self.scope_is_in_rows)

    @property
    def scope_is_in_rows(self):
        return self.scope in ("columns", "window")

    def entries(self):
        return {
            "load": {"snapshot": "*_full_*", "delta": "*_changes_*"} if self.load == "both" else self.load,
            "key": None if self.load == "append" else list(self.key),
            "change_column": "op" if self.load in ("delta", "both") else None,
            "scope": {"between": "zone"} if self.scope == "window" else self.scope and ["zone"],
            "valid_from": "at" if self.timed else None,
            "winner": {"highest": "rank"} if self.ranked else None,
            "columns": {
                "shop": "integer",
                "item": "text",
                "label": {"type": "text", "from": list(self.label_headers)},
                "stock": self.stock_type,
                "seen": {"type": "text", "track": self.track_all},
                "zone": {"type": "integer", "from_name": r"_z(\d)"} if self.scope == "name" else "integer",
                "rank": "integer",
                "at": {"type": "date", "track": self.track_all},
            },
        }

    def tracked(self, values):
        """Return the values that make a version, or None for a key that is gone."""
        return values and [values[name] for name in COLUMNS if name not in ("seen", "at") or self.track_all]

    def kind(self, delivery):
        return self.load if self.load != "both" else "snapshot" if "_full_" in delivery.name else "delta"

    def named_zone(self, delivery):
        return int(re.search(r"_z(\d)", delivery.name)[1]) if self.scope == "name" else None

    def turn(self, delivery):
        return delivery.day, self.kind(delivery) == "delta", name_order(delivery.name)


class Kept(NamedTuple):
    """A good row that is no duplicate. Its values are None if it deletes its key."""

    key: tuple
    time: str | None
    values: dict | None


@dataclass
class Table:
    """A delivery under a config."""

    rows: int
    kept: list = field(default_factory=list)  # in order of lines
    rejected: set = field(default_factory=set)  # row numbers
    rejected_keys: set = field(default_factory=set)
    garbled_key: bool = False
    erased: int = 0
    filtered: int = 0  # a full file's rows that are marked as deletes
    zones: set | None = None  # a snapshot's scope; None is the whole table

    @property
    def all_rejected(self):
        return 0 < self.rows == len(self.rejected)

    def covers(self, values):
        return self.zones is None or values["zone"] in self.zones


def typed(config, row):
    """The row's values, and the columns in which it has a bad one."""
    values, bad = {name: getattr(row, name) or None for name in COLUMNS}, set()
    for name in ["shop", "zone", "rank", *(["stock"] if config.stock_type == "integer" else [])]:
        if values[name] and values[name].isdigit():
            values[name] = int(values[name])
        elif values[name]:
            values[name] = None
            bad.add(name)
    return values, bad


def stage(config, delivery):
    """Return a delivery's table, or None if a column is absent."""
    file, kind = delivery.file, config.kind(delivery)
    if file.label_header not in config.label_headers:
        return None
    if config.erased_shop:  # the file keeps its count of rows and its scope
        before = config._replace(erased_shop=None)
        others = file._replace(rows=tuple(row for row in file.rows if row.shop != config.erased_shop))
        whole = stage(before, delivery)
        rest = stage(before, replace(delivery, file=others))
        return replace(rest, rows=whole.rows, erased=whole.rows - rest.rows, zones=whole.zones)
    table, rivals, misread = Table(len(file.rows)), defaultdict(dict), set()
    marked = []  # the filtered rows that count for the scope
    for number, row in enumerate(file.rows):
        values, bad = typed(config, row)
        values["zone"] = config.named_zone(delivery) or values["zone"]
        key = (delivery.sqn, number) if kind == "append" else tuple(values[name] for name in config.key)
        time = values["at"] if config.timed else None
        if config.load == "both" and kind == "snapshot" and row.op == "D":
            table.filtered += 1
            if None not in key and time != FAR_AHEAD and values["zone"] is not None:
                marked.append(Kept(key, time, values))
            continue
        if None in key:
            table.rejected.add(number)
            table.garbled_key |= bool(bad.intersection(config.key))
            continue
        deletes = kind == "delta" and row.op == "D"
        has_bad_code = kind == "delta" and row.op not in "IUD"
        if bad and not has_bad_code:
            misread.add(number)
        if time == FAR_AHEAD or (bad and not deletes) or has_bad_code:
            table.rejected.add(number)
            table.rejected_keys.add(key)
        rivals[key, time if kind == "delta" else None][number] = Kept(key, time, None if deletes else values)
    winners = {}
    for (key, _), rows in rivals.items():
        best = max(file.rows[number].rank for number in rows)
        tied = [number for number in rows if not config.ranked or file.rows[number].rank == best]
        if kind != "snapshot":
            tied = tied[-1:]
        elif len({(*config.tracked(rows[n].values), n in misread) for n in tied}) > 1:
            table.rejected.update(rows)
            table.rejected_keys.add(key)
        if good := set(tied) - table.rejected:  # where a rejected row would win, the key keeps its version
            winners[max(good)] = rows[max(good)]
    table.kept = [winners[number] for number in sorted(winners)]
    if kind == "snapshot" and config.scope:
        table.zones = {config.named_zone(delivery)} if config.scope == "name" else zones_of(config, table.kept + marked)
    return table


def zones_of(config, rows):
    zones = {row.values["zone"] for row in rows}
    if config.scope == "window" and (zones := zones - {None}):
        return set(range(min(zones), max(zones) + 1))
    return zones


class Statement(NamedTuple):
    """From this time, a key has these values; or it is gone, if they are None."""

    time: str
    values: dict | None
    delivery: "Delivery"


class History:
    """The statements that deliveries make, and the history that follows from them."""

    def __init__(self, config, deliveries):
        self.config, self.tables = config, {delivery: stage(config, delivery) for delivery in deliveries}
        self._said = defaultdict(list)  # for each key, in order of delivery and line
        for delivery, table in self.tables.items():
            (self._add_snapshot if config.kind(delivery) == "snapshot" else self._add_changes)(delivery, table)

    def _statements(self, key):
        """Return a key's statements in order of time, without the deletes of another zone's row."""
        statements, owner = [], None
        for statement in sorted(self._said[key], key=lambda statement: statement.time):
            zone = self.config.named_zone(statement.delivery)
            if statement.values:
                owner = zone
            elif self.config.kind(statement.delivery) == "delta" and owner not in (None, zone):
                continue
            statements.append(statement)
        return statements

    def _latest(self, key):
        return [Statement("", None, None), *self._statements(key)][-1]

    def _add_changes(self, delivery, table):
        config, stated = self.config, {}
        for key, time, values in table.kept:
            above = [earlier for other, earlier in stated if other == key]
            stated[key, time or max(delivery.day, self._latest(key).time, *above)] = values
        for (key, time), values in stated.items():
            if config.timed:
                rivals = [statement.values for statement in self._said[key] if statement.time == time]
            else:
                rivals = [self._latest(key).values]
                if config.tracked(rivals[0]) == config.tracked(values):
                    continue
            if not (config.ranked and values and any(rival and values["rank"] < rival["rank"] for rival in rivals)):
                self._said[key].append(Statement(time, values, delivery))

    def _add_snapshot(self, delivery, table):
        config, rows = self.config, {row.key: row for row in table.kept}
        lacking = {key: Kept(key, None, None) for key in self._said if key not in table.rejected_keys}
        for key, time, values in (lacking | rows).values():
            latest = self._latest(key)
            if latest.time > max(delivery.day, time or "") and config.kind(latest.delivery) == "delta":
                continue
            if config.tracked(values) != config.tracked(latest.values) and (values or table.covers(latest.values)):
                start = time if time and time > latest.time else max(delivery.day, latest.time)
                self._said[key].append(Statement(start, values, delivery))

    def _changes(self, key):
        """Yield the statements that change something, each with its indicator."""
        live = None
        for statement in self._statements(key):
            if self.config.tracked(statement.values) != self.config.tracked(live):
                yield "D" if not statement.values else "U" if live else "I", statement
                live = statement.values

    def live(self):
        last = {key: statement.values for key in sorted(self._said) for _, statement in self._changes(key)}
        return {key: values for key, values in last.items() if values}

    def rows(self):
        """Return tuples of valid_from, change_indicator, delivery_sqn and the columns, in the history's order."""
        changes = [(key, *change) for key in sorted(self._said) for change in self._changes(key)]
        changes.sort(key=lambda change: (change[2].time, self.config.turn(change[2].delivery)))
        return [
            (time, indicator, delivery.sqn, *(values or self._tombstone(key)).values())
            for key, indicator, (time, values, delivery) in changes
        ]

    def _tombstone(self, key):
        return dict.fromkeys(COLUMNS) | dict(zip(self.config.key, key, strict=True))

    def deleted_by(self, delivery):
        return [key for key in self._said for did, s in self._changes(key) if did == "D" and s.delivery is delivery]

    def counts(self):
        """Return the COUNTS of each delivery, by its delivery_sqn."""
        did, counts = Counter((sqn, indicator) for _, indicator, sqn, *_ in self.rows()), {}
        for delivery, table in self.tables.items():
            new, changed, gone = (did[delivery.sqn, indicator] for indicator in "IUD")
            kept, rejected = len(table.kept), len(table.rejected)
            unchanged = kept - new - changed - (gone if self.config.kind(delivery) == "delta" else 0)
            counts[delivery.sqn] = (
                table.rows,
                rejected,
                table.rows - table.erased - table.filtered - rejected - kept,
                new,
                changed,
                gone,
                unchanged,
            )
        return counts


@dataclass(eq=False)
class Delivery:
    sqn: int
    name: str
    file: File
    let_in: int = 0  # when it was last loaded, by the model's clock
    accepted: bool = False
    retracted: bool = False
    waits_as: str = "pending"
    displaced: frozenset = frozenset()  # the delivery_sqns of the overlapping snapshots that it was accepted over

    @property
    def day(self):
        return re.search(r"\d{4}-\d\d-\d\d", self.name)[0]


def name_order(name):
    """The names that the tests use start with their dates."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


class Model:
    def __init__(self, config):
        self.config, self.deliveries, self._clock = config, [], count(1)

    def under(self, config):
        """Return a copy that has the decisions made so far, and another config."""
        other = Model(config)
        other.deliveries = [replace(delivery) for delivery in self.deliveries]
        return other

    def loaded(self):
        """Return the loaded deliveries in order. Of rivals for one place, the last to be let in has it."""
        standing = sorted((d for d in self.deliveries if d.let_in and not d.retracted), key=lambda d: d.let_in)
        placed = {self._place(delivery): delivery for delivery in standing}.values()
        if self.config.scope_is_in_rows:
            placed = [d for d in placed if not any(d.sqn in o.displaced and o.let_in > d.let_in for o in standing)]
        return sorted(placed, key=self.config.turn)

    def _place(self, delivery):
        if self.config.kind(delivery) == "snapshot" and not self.config.scope_is_in_rows:
            return delivery.day, self.config.named_zone(delivery)
        return delivery.name

    def _occupant(self, delivery):
        return next((d for d in self.loaded() if self._place(d) == self._place(delivery)), None)

    def _overlapped(self, delivery):
        """Return the loaded snapshots of its day, under other names, whose rows cover some of its scope."""
        if not self.config.scope_is_in_rows:
            return []
        zones = stage(self.config, delivery).zones or set()
        others = [d for d in self.loaded() if d.day == delivery.day and d.name != delivery.name]
        return [d for d in others if zones & (stage(self.config, d).zones or set())]

    def history(self):
        return History(self.config, self.loaded())

    def status(self, delivery):
        if delivery.retracted:
            return "retracted"
        if delivery.let_in:
            return "loaded" if delivery in self.loaded() else "replaced"
        newer = [d for d in self.deliveries[delivery.sqn :] if d.name == delivery.name and not d.retracted]
        return "replaced" if newer else delivery.waits_as

    def arrive(self, files):
        for name in sorted(files, key=name_order):
            if [d.file for d in self.deliveries if d.name == name][-1:] != [files[name]]:
                self.deliveries.append(Delivery(len(self.deliveries) + 1, name, files[name]))

    def run(self):
        self.drop_unfit()
        waiting = [d for d in self.deliveries if self.status(d) in ("pending", "held")]
        for delivery in sorted(waiting, key=self.config.turn):
            if self._waits(delivery):
                delivery.waits_as = "pending"
            elif self._is_held(delivery):
                delivery.waits_as = "held"
            else:
                self._let_in(delivery)

    def _let_in(self, delivery):
        delivery.displaced = frozenset(other.sqn for other in self._overlapped(delivery))
        delivery.let_in, delivery.retracted = next(self._clock), False

    def drop_unfit(self):
        """Take out the loaded deliveries that give no row under the config."""
        while unfit := [d for d in self.loaded() if self._is_unfit(d)]:
            for delivery in unfit:
                delivery.let_in = 0

    def _is_unfit(self, delivery):
        table = stage(self.config, delivery)
        return table is None or (table.all_rejected and not delivery.accepted)

    def _waits(self, delivery):
        turn = self.config.turn
        gaps = [d for d in self.deliveries if self.status(d) == "held" and not self._occupant(d)]
        return self.config.kind(delivery) == "delta" and any(
            not any(turn(gap) < turn(d) < turn(delivery) and self._covers(d, gap) for d in self.loaded())
            for gap in gaps
            if turn(gap) < turn(delivery)
        )

    def _covers(self, snapshot, gap):
        config = self.config
        if config.kind(snapshot) != "snapshot" or not config.scope_is_in_rows:
            return config.kind(snapshot) == "snapshot" and config.named_zone(snapshot) == config.named_zone(gap)
        table = config.scope == "columns" and stage(config, gap)  # a window ends no wait
        return bool(table and table.zones and table.zones <= stage(config, snapshot).zones)

    def _is_held(self, delivery):
        config, table = self.config, stage(self.config, delivery)
        if table is None or table.all_rejected or is_too_many(len(table.rejected), table.rows, 5):
            return True
        rival = self._occupant(delivery)
        if rival and (rival.name != delivery.name or self._is_stunted(table, stage(config, rival), delivery)):
            return True
        others = [d for d in self.loaded() if d is not rival]
        if config.load == "append":
            return any(self._repeats(table, stage(config, other)) for other in others if other.day == delivery.day)
        if config.kind(delivery) == "delta":
            return False
        earlier = [other for other in others if config.turn(other) < config.turn(delivery)]
        return bool(self._overlapped(delivery)) or self._deletes_too_much(delivery, table, earlier)

    def _deletes_too_much(self, delivery, table, earlier):
        live = History(self.config, earlier).live()
        deleted = History(self.config, [*earlier, delivery]).deleted_by(delivery)
        if is_too_many(len(deleted), sum(map(table.covers, live.values())), 20):
            return True
        windows = [stage(self.config, d).zones for d in earlier if self.config.kind(d) == "snapshot"]
        start = min(windows[-1], default=0) if self.config.scope == "window" and windows else None
        reaches_back = start and any(live[key]["zone"] < start for key in deleted)
        return bool(deleted) and (not table.rows or table.garbled_key or reaches_back)

    def _is_stunted(self, table, corrected, delivery):
        had = len(corrected.kept)
        if self.config.load == "append":
            return had and (not table.rows or is_too_many(had - len(table.kept), had, 20))
        has = {row.key for row in table.kept}
        has |= table.rejected_keys if self.config.kind(delivery) == "snapshot" else set()
        lacking = sum(row.key not in has for row in corrected.kept)
        return had and (lacking == had or is_too_many(lacking, had, 20))

    def _repeats(self, table, other):
        new, old = (Counter(tuple(self.config.tracked(row.values)) for row in t.kept) for t in (table, other))
        again = (new & old).total()
        return (again * 2 > old.total() and (again > 1 or new.total() == 1)) or is_too_many(again, new.total(), 50)

    def accept(self, delivery):
        """Returns whether it can be."""
        if stage(self.config, delivery) is None:
            return False
        if self.status(delivery) != "loaded":
            self._let_in(delivery)
            delivery.accepted = True
        self.run()
        return True

    def retract(self, delivery):
        delivery.retracted = True
        self.run()

    def would_lose(self, config):
        """Return the loaded deliveries that another config would take out, or reject loaded rows of."""
        staying = {delivery.sqn for delivery in self.under(config).loaded()}

        def suffers(delivery):
            old, new = stage(self.config, delivery), stage(config, delivery)
            return delivery.sqn not in staying or new is None or new.rejected - old.rejected

        return list(filter(suffers, self.loaded()))

    def would_empty(self, config):
        """Return whether too many live rows would go under another config."""
        other = self.under(config)
        other.drop_unfit()
        had, left = len(self.history().live()), len(other.history().live())
        return left * 2 < had or is_too_many(had - left, had, 20)
