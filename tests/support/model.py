"""The rules of the history in plain Python, to compare Tallybook with. It shares no code with it.

Nothing here is incremental: every question is answered by applying all loaded files from the start.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from itertools import count
from typing import NamedTuple

COLUMNS = ("shop", "item", "label", "stock", "seen")
COUNTS = ("rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")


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


class File(NamedTuple):
    rows: tuple[Row, ...]
    label_header: str = "label"

    def text(self):
        header = ("op", "shop", "item", self.label_header, "stock", "seen")
        return "".join(",".join(cells) + "\n" for cells in (header, *self.rows))


class Config(NamedTuple):
    load: str
    key: tuple[str, ...]
    stock_type: str
    track_seen: bool
    label_headers: tuple[str, ...]

    def entries(self):
        columns = {
            "shop": "integer",
            "item": "text",
            "label": {"type": "text", "from": list(self.label_headers)},
            "stock": self.stock_type,
            "seen": {"type": "text", "track": self.track_seen},
        }
        change_column = "op" if self.load == "delta" else None
        key = None if self.load == "append" else list(self.key)
        return {"load": self.load, "key": key, "change_column": change_column, "columns": columns}

    def tracked(self, values):
        return [values[name] for name in COLUMNS if name != "seen" or self.track_seen]


@dataclass
class Table:
    """A file under a config. A kept key's values are None if its row deletes it."""

    rows: int
    kept: dict = field(default_factory=dict)
    rejected: set = field(default_factory=set)  # row numbers
    rejected_keys: set = field(default_factory=set)
    garbled_key: bool = False

    @property
    def all_rejected(self):
        return 0 < self.rows == len(self.rejected)


def typed(config, row):
    """The row's values, and the columns in which it has a bad one."""
    values, bad = {name: getattr(row, name) or None for name in COLUMNS}, set()
    for name in ["shop", "stock"] if config.stock_type == "integer" else ["shop"]:
        if values[name] and values[name].isdigit():
            values[name] = int(values[name])
        elif values[name]:
            values[name] = None
            bad.add(name)
    return values, bad


def stage(config, file):
    """None if a column is absent."""
    if file.label_header not in config.label_headers:
        return None
    table, by_key, last_rejected = Table(len(file.rows)), defaultdict(dict), {}
    for number, row in enumerate(file.rows):
        values, bad = typed(config, row)
        key = (number,) if config.load == "append" else tuple(values[name] for name in config.key)
        if None in key:
            table.rejected.add(number)
            table.garbled_key |= bool(bad.intersection(config.key))
        elif config.load == "delta" and row.op == "D":
            by_key[key][number] = None
        elif bad or (config.load == "delta" and row.op not in "IU"):
            table.rejected.add(number)
            table.rejected_keys.add(key)
            last_rejected[key] = number
        else:
            by_key[key][number] = values
    for key, rows in by_key.items():
        last = rows[max(rows)]
        if config.load == "snapshot" and (
            key in table.rejected_keys or any(config.tracked(row) != config.tracked(last) for row in rows.values())
        ):
            table.rejected.update(rows)
            table.rejected_keys.add(key)
        elif max(rows) > last_rejected.get(key, -1):  # where a rejected row would win, the key keeps its version
            table.kept[key] = last
    return table


def apply(config, live, table):
    """Changes `live`, and returns the history rows, as indicator and values, and the counts."""
    stated, changes = dict(table.kept), []
    if config.load == "append":
        stated = {(len(live), *key): values for key, values in stated.items()}
    if config.load == "snapshot":
        stated |= {key: None for key in live if key not in table.kept and key not in table.rejected_keys}
    for key, values in sorted(stated.items(), key=lambda item: item[0]):
        if values is None:
            if live.pop(key, None):
                changes.append(("D", dict.fromkeys(COLUMNS) | dict(zip(config.key, key, strict=True))))
        elif key not in live or config.tracked(live[key]) != config.tracked(values):
            changes.append(("U" if key in live else "I", values))
            live[key] = values
    did = Counter(indicator for indicator, _ in changes)
    unchanged = len(table.kept) - did["I"] - did["U"] - (did["D"] if config.load == "delta" else 0)
    duplicates = table.rows - len(table.rejected) - len(table.kept)
    return changes, (table.rows, len(table.rejected), duplicates, did["I"], did["U"], did["D"], unchanged)


@dataclass(eq=False)
class Delivery:
    sqn: int
    name: str
    file: File
    let_in: int = 0  # when it was last loaded, by the model's clock
    accepted: bool = False
    retracted: bool = False
    waits_as: str = "pending"

    @property
    def day(self):
        return re.search(r"\d{4}-\d\d-\d\d", self.name)[0]


def turn(name):
    """The names that the tests use start with their dates."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]


class Model:
    def __init__(self, config):
        self.config, self.deliveries, self._clock = config, [], count(1)

    def loaded(self, config=None):
        """In order of time. Of rivals for one place, the last to be let in has it."""
        standing = sorted((d for d in self.deliveries if d.let_in and not d.retracted), key=lambda d: d.let_in)
        return sorted({self._place(d, config): d for d in standing}.values(), key=lambda d: turn(d.name))

    def _place(self, delivery, config=None):
        return delivery.day if (config or self.config).load == "snapshot" else delivery.name

    def replay(self, deliveries):
        live, history, counts = {}, [], {}
        for delivery in deliveries:
            changes, counts[delivery.sqn] = apply(self.config, live, stage(self.config, delivery.file))
            history += [(delivery.day, change, delivery.sqn, *values.values()) for change, values in changes]
        return live, history, counts

    def status(self, delivery):
        if delivery.retracted:
            return "retracted"
        if delivery.let_in:
            return "loaded" if delivery in self.loaded() else "replaced"
        newer = [d for d in self.deliveries[delivery.sqn :] if d.name == delivery.name and not d.retracted]
        return "replaced" if newer else delivery.waits_as

    def arrive(self, files):
        for name in sorted(files, key=turn):
            if [d.file for d in self.deliveries if d.name == name][-1:] != [files[name]]:
                self.deliveries.append(Delivery(len(self.deliveries) + 1, name, files[name]))

    def run(self):
        while unfit := [d for d in self.loaded() if self._is_unfit(d)]:
            for delivery in unfit:
                delivery.let_in = 0
        blocked = False
        waiting = [d for d in self.deliveries if self.status(d) in ("pending", "held")]
        for delivery in sorted(waiting, key=lambda d: turn(d.name)):
            if blocked:
                delivery.waits_as = "pending"
            elif self._is_held(delivery):
                is_correction = any(d.name == delivery.name for d in self.loaded())
                delivery.waits_as, blocked = "held", self.config.load == "delta" and not is_correction
            else:
                delivery.let_in = next(self._clock)

    def _is_unfit(self, delivery):
        table = stage(self.config, delivery.file)
        return table is None or (table.all_rejected and not delivery.accepted)

    def _is_held(self, delivery):
        table = stage(self.config, delivery.file)
        if table is None or table.all_rejected or is_too_many(len(table.rejected), table.rows, 5):
            return True
        rival = next((d for d in self.loaded() if self._place(d) == self._place(delivery)), None)
        if rival and (rival.name != delivery.name or self._is_stunted(table, stage(self.config, rival.file))):
            return True
        if self.config.load == "append":
            same_day = [d for d in self.loaded() if d.day == delivery.day and d is not rival]
            return any(self._repeats(table, stage(self.config, other.file)) for other in same_day)
        if self.config.load == "delta":
            return False
        live = self.replay([d for d in self.loaded() if d.day < delivery.day])[0]
        deleted = sum(change == "D" for change, _ in apply(self.config, dict(live), table)[0])
        return is_too_many(deleted, len(live), 20) or (deleted and (not table.rows or table.garbled_key))

    def _is_stunted(self, table, corrected):
        had = len(corrected.kept)
        if self.config.load == "append":
            return had and (not table.rows or is_too_many(had - len(table.kept), had, 20))
        has = {*table.kept, *(table.rejected_keys if self.config.load == "snapshot" else ())}
        lacking = len(corrected.kept.keys() - has)
        return had and (lacking == had or is_too_many(lacking, had, 20))

    def _repeats(self, table, other):
        new, old = (Counter(tuple(self.config.tracked(row)) for row in t.kept.values()) for t in (table, other))
        again = (new & old).total()
        return (again * 2 > old.total() and (again > 1 or new.total() == 1)) or is_too_many(again, new.total(), 50)

    def accept(self, delivery):
        """Returns whether it can be."""
        if stage(self.config, delivery.file) is None:
            return False
        if self.status(delivery) != "loaded":
            delivery.let_in, delivery.accepted, delivery.retracted = next(self._clock), True, False
        self.run()
        return True

    def retract(self, delivery):
        delivery.retracted = True
        self.run()

    def would_lose(self, config):
        """The loaded deliveries that another config would take out, or reject loaded rows of."""

        def suffers(delivery):
            old, new = stage(self.config, delivery.file), stage(config, delivery.file)
            return delivery not in self.loaded(config) or new is None or new.rejected - old.rejected

        return list(filter(suffers, self.loaded()))

    def would_empty(self, config):
        """Whether too many live rows would go under another config."""
        had, left = len(self.replay(self.loaded())[0]), len(Model(config).replay(self.loaded(config))[0])
        return left * 2 < had or is_too_many(had - left, had, 20)
