"""The rules of the history in plain Python, to compare Tallybook with. It shares no code with it.

Nothing here is incremental: every question is answered by applying all loaded files from the start.
Which files are loaded is for machine/decisions.py to say.
"""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

COLUMNS = ("shop", "item", "label", "stock", "seen", "zone", "rank", "at")
COUNTS = ("rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
FAR_AHEAD = "2026-01-01"  # more than a year after every file of the tests


def is_too_many(count, of, percent):
    return count > 10 and count * 100 > percent * of


class Row(NamedTuple):
    """Cells, as they are in the file."""

    shop: str
    item: str
    op: str
    label: str
    stock: str
    seen: str
    zone: str
    rank: str
    at: str
    account: str  # no config reads it, except one that takes it for the shop by mistake
    is_ragged: bool = False  # whether the line has one cell too many

    @property
    def cells(self):
        return (*self[:4], *["Jr"] * self.is_ragged, *self[4:-1])


class Version(NamedTuple):
    """The cells of a row in another tool's SCD2 table."""

    shop: str
    item: str
    label: str
    stock: str
    seen: str
    zone: str
    rank: str
    at: str
    valid_from: str
    valid_to: str

    is_ragged = False

    @property
    def cells(self):
        return tuple(self)


class File(NamedTuple):
    header: tuple[str, ...]
    rows: tuple[Row | Version, ...]
    erased: int = 0  # how many more rows it had
    erased_scopes: frozenset = frozenset()  # the scopes that it had with them, under the configs of the time

    def lines(self):
        return [",".join(cells) for cells in (self.header, *(row.cells for row in self.rows))]

    def text(self):
        return "".join(line + "\n" for line in self.lines())

    def place(self, headers):
        """Return the position of the first of these headers that it has, or None."""
        return next((self.header.index(header) for header in headers if header in self.header), None)


def vendor_file(rows, shop="shop", label="label"):
    return File((shop, "item", "op", label, *Row._fields[4:-1]), tuple(rows))


class Delivery(NamedTuple):
    sqn: int
    name: str
    file: File
    day: str

    @property
    def is_import(self):
        return self.file.header == Version._fields


class Config(NamedTuple):
    load: str  # snapshot, delta, append or both
    key: tuple[str, ...] = ("shop", "item")
    stock_type: str = "integer"
    track_all: bool = False  # whether `seen` and `at` are tracked
    shop_headers: tuple[str, ...] = ("shop",)
    label_headers: tuple[str, ...] = ("label",)
    scope: str | None = None  # columns, name or window
    scope_column: str = "zone"  # a scope in the name is always the zone
    timed: bool = False  # whether `at` is the valid_from
    ranked: bool = False  # whether the highest `rank` wins

    @property
    def is_valid(self):
        if self.load == "append":
            return not (self.scope or self.timed or self.ranked)
        return not (self.load == "delta" and self.scope_is_in_rows)

    @property
    def scope_is_in_rows(self):
        return self.scope in ("columns", "window")

    def entries(self):
        scope = "zone" if self.scope == "name" else self.scope_column
        return {
            "load": {"snapshot": "*_full_*", "delta": "*_changes_*"} if self.load == "both" else self.load,
            "key": None if self.load == "append" else list(self.key),
            "change_column": "op" if self.load in ("delta", "both") else None,
            "scope": {"between": scope} if self.scope == "window" else self.scope and [scope],
            "valid_from": "at" if self.timed else None,
            "winner": {"highest": "rank"} if self.ranked else None,
            "columns": {
                "shop": {"type": "integer", "from": list(self.shop_headers)},
                "item": "text",
                "label": {"type": "text", "from": list(self.label_headers)},
                "stock": self.stock_type,
                "seen": {"type": "text", "track": self.track_all},
                "zone": {"type": "integer", "from_name": r"_z(\d)"} if self.scope == "name" else "integer",
                "rank": "integer",
                "at": {"type": "date", "track": self.track_all},
            },
        }

    def headers(self, column):
        return {"shop": self.shop_headers, "label": self.label_headers}.get(column, (column,))

    def tracked(self, values):
        """Return the values that make a version, or None for a key that is gone."""
        return values and [values[name] for name in COLUMNS if name not in ("seen", "at") or self.track_all]

    def kind(self, delivery):
        if delivery.is_import:
            return "import"
        return self.load if self.load != "both" else "snapshot" if "_full_" in delivery.name else "delta"

    def named_zone(self, delivery):
        is_named = self.scope == "name" and not delivery.is_import
        return int(re.search(r"_z(\d)", delivery.name)[1]) if is_named else None

    def turn(self, delivery):
        return delivery.day, not delivery.is_import, self.kind(delivery) == "delta", name_order(delivery.name)


class Scope(NamedTuple):
    """The part of the table that a snapshot covers."""

    column: str
    values: frozenset
    is_window: bool = False

    @classmethod
    def window(cls, column, values):
        values = set(values) - {None}
        return cls(column, frozenset([min(values), max(values)] if values else []), is_window=True)

    def has(self, value):
        if self.is_window and self.values and value is not None:
            return min(self.values) <= value <= max(self.values)
        return value in self.values

    def overlaps(self, other):
        return any(map(self.has, other.values)) or any(map(other.has, self.values))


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
    scope: Scope | None = None  # None is the whole table

    @property
    def all_rejected(self):
        return 0 < self.rows == len(self.rejected)

    def covers(self, values):
        return self.scope is None or self.scope.has(values[self.scope.column])


def typed(config, row):
    """Return the row's values, and the columns in which it has a bad one."""
    values, bad = {name: getattr(row, name) or None for name in COLUMNS}, set()
    if "account" in config.shop_headers and isinstance(row, Row):
        values["shop"] = row.account or None
    for name in ["shop", "zone", "rank", *(["stock"] if config.stock_type == "integer" else [])]:
        if values[name] and values[name].isdigit():
            values[name] = int(values[name])
        elif values[name]:
            values[name] = None
            bad.add(name)
    return values, bad


@lru_cache(maxsize=1000)
def stage(config, delivery):
    """Return a delivery's table, or None if the config cannot read it."""
    file = delivery.file
    if delivery.is_import:
        return None if config.load == "append" else _stage_import(config, file)
    # A file of deletes needs only the key.
    only_deletes = config.kind(delivery) == "delta" and all(row.op == "D" for row in file.rows)
    if file.place(config.shop_headers) is None or (file.place(config.label_headers) is None and not only_deletes):
        return None
    return _stage_file(config, delivery)


def _stage_import(config, file):
    """Each version is kept, and so is the end of one that no other follows at once."""
    table, starts = Table(len(file.rows) + file.erased, erased=file.erased), {(v.shop, v.valid_from) for v in file.rows}
    for version in file.rows:
        values, _ = typed(config, version)
        key = tuple(values[name] for name in config.key)
        table.kept.append(Kept(key, version.valid_from, values))
        if version.valid_to and (version.shop, version.valid_to) not in starts:
            table.kept.append(Kept(key, version.valid_to, None))
    return table


def _stage_file(config, delivery):
    file, kind = delivery.file, config.kind(delivery)
    table, rivals, misread = Table(len(file.rows) + file.erased, erased=file.erased), defaultdict(dict), set()
    marked = []  # the filtered rows that count for the scope
    for number, row in enumerate(file.rows):
        values, bad = typed(config, row)
        values["zone"] = config.named_zone(delivery) or values["zone"]
        key = (delivery.sqn, number) if kind == "append" else tuple(values[name] for name in config.key)
        time = values["at"] if config.timed else None
        if row.is_ragged:  # in the tests' files, such a row shares its shop with no other
            table.rejected.add(number)
            if "account" not in config.shop_headers or config.key == ("shop",):  # else no end has the whole key
                table.rejected_keys.add(key)
            continue
        if config.load == "both" and kind == "snapshot" and row.op == "D":
            table.filtered += 1
            if None not in key and time != FAR_AHEAD and values[config.scope_column] is not None:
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
        table.scope = _scope(config, delivery, table.kept + marked)
    return table


def _scope(config, delivery, rows):
    if config.scope == "name":
        return Scope("zone", frozenset([config.named_zone(delivery)]))
    column, is_window = config.scope_column, config.scope == "window"
    kept = (s.values for s in delivery.file.erased_scopes if (s.column, s.is_window) == (column, is_window))
    values = frozenset(row.values[column] for row in rows).union(*kept)
    return Scope.window(column, values) if is_window else Scope(column, values)


class Statement(NamedTuple):
    """From this time, a key has these values; or it is gone, if they are None."""

    time: str
    values: dict | None
    delivery: Delivery


class History:
    """The statements that deliveries make, and the history that follows from them."""

    def __init__(self, config, deliveries):
        self.config, self.tables = config, {delivery: stage(config, delivery) for delivery in deliveries}
        self._said = defaultdict(list)  # for each key, in order of delivery and line
        add = {"snapshot": self._add_snapshot, "import": self._add_import}
        for delivery, table in self.tables.items():
            add.get(config.kind(delivery), self._add_changes)(delivery, table)

    def _statements(self, key):
        """Return a key's statements in order of time, without the deletes of another zone's row."""
        statements, owner = [], None
        for statement in sorted(self._said[key], key=lambda statement: statement.time):
            zone = self.config.named_zone(statement.delivery)
            if statement.values:
                owner = statement.values["zone"] if self.config.scope == "name" else None
            elif self.config.kind(statement.delivery) == "delta" and owner not in (None, zone):
                continue
            statements.append(statement)
        return statements

    def _latest(self, key):
        return [Statement("", None, None), *self._statements(key)][-1]

    def _add_import(self, delivery, table):
        for key, time, values in table.kept:
            self._said[key].append(Statement(time, values, delivery))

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
        return [
            key for key in self._said for did, s in self._changes(key) if did == "D" and s.delivery.sqn == delivery.sqn
        ]

    def counts(self):
        """Return the COUNTS of each delivery, by its delivery_sqn."""
        did, counts = Counter((sqn, indicator) for _, indicator, sqn, *_ in self.rows()), {}
        for delivery, table in self.tables.items():
            new, changed, gone = (did[delivery.sqn, indicator] for indicator in "IUD")
            kept, rejected = len(delivery.file.rows if delivery.is_import else table.kept), len(table.rejected)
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


@lru_cache(maxsize=200)
def history_of(config, deliveries):
    """Return the history that a tuple of deliveries makes."""
    return History(config, deliveries)


def name_order(name):
    """The names that the tests use start with their dates."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
