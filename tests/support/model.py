"""Configs, files and their staging in plain Python, to compare Tallybook with. It shares no code with it.

model_history.py makes a history of the staged files. Which files are loaded is for machine/decisions.py to say.
"""

import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, timedelta
from functools import lru_cache
from typing import NamedTuple

from support import feed_events
from support.feed_events import UNCHANGED, Event, Image

COLUMNS = ("shop", "item", "label", "stock", "seen", "zone", "rank", "at")
COUNTS = ("rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
FAR_AHEAD = "2026-01-01"  # more than a year after every file of the tests
# For each `where`, by the columns that it reads, the expression. It leaves out the rows that have all the cells below.
WHERE = {("label",): "label IS DISTINCT FROM 'y'", ("label", "seen"): "label IS DISTINCT FROM 'y' OR seen = 'mon'"}
LEFT_OUT = {"label": ["y"], "seen": ["tue", "wed", None]}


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
    note: str = ""  # only feeds have it
    has_new_key: bool = False  # whether an update has changed its key, so that the row above is the old key's delete

    @property
    def cells(self):
        return (*self[:4], *["Jr"] * self.is_ragged, *self[4:10])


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
    rows: tuple[Row | Version | Event, ...]
    erased: int = 0  # how many more rows it had
    erased_scopes: frozenset = frozenset()  # the scopes that it had with them, under the configs of the time
    feed: str | None = None  # the tool that wrote it, if it has events in JSON Lines

    def lines(self):
        if self.feed:
            return [feed_events.to_line(self.feed, event, number) for number, event in enumerate(self.rows)]
        return [",".join(cells) for cells in (self.header, *(row.cells for row in self.rows))]

    def text(self):
        return "".join(line + "\n" for line in self.lines())

    def place(self, headers):
        """Return the position of the first of these headers that it has, or None."""
        return next((self.header.index(header) for header in headers if header in self.header), None)


def vendor_file(rows, shop="shop", label="label"):
    return File((shop, "item", "op", label, *Row._fields[4:10]), tuple(rows))


def feed_file(feed, events):
    return File((*Image._fields, "account"), tuple(events), feed=feed)


def rows_of(config, file):
    """Return a file's rows. An event that changes the config's key is two."""
    return [row for event in file.rows for row in _event_rows(config, event)] if file.feed else file.rows


def _event_rows(config, event):
    def row(op, image):
        return Row(**image._asdict(), op=op, rank=event.rank, at=event.at, account=image.account)

    old_key = Image(*event.before[:2]) if event.before else Image("", "")
    if event.changes(config.key):
        return [row("D", old_key), row("U", event.after)._replace(has_new_key=True)]
    return [row(event.op, event.after or old_key)]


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
    feed: str | None = None  # the tool that writes the files, if they are not CSV
    where: tuple[str, ...] = ()  # a key of WHERE
    requires_seen: bool = False
    allow: tuple[str, ...] = ()  # the holds that are off: RULE for the source, and "COLUMN: RULE" for one column
    lag: int = 0  # in days

    @property
    def is_valid(self):
        if self.feed and self.load not in ("delta", "both"):
            return False
        if self.lag and self.timed:
            return False
        if self.where and (self.load != "delta" or self.ranked):  # the model has `where` only in such a delta
            return False
        if self.load == "append":
            return not (self.scope or self.timed or self.ranked)
        return not (self.load == "delta" and self.scope_is_in_rows)

    @property
    def scope_is_in_rows(self):
        return self.scope in ("columns", "window")

    def entries(self):
        scope = "zone" if self.scope == "name" else self.scope_column
        change_column = feed_events.CHANGE_COLUMN.get(self.feed, "op")
        return {
            "load": {"snapshot": "*_full_*", "delta": "*_changes_*"} if self.load == "both" else self.load,
            "key": None if self.load == "append" else list(self.key),
            "change_column": change_column if self.load in ("delta", "both") else None,
            "scope": {"between": scope} if self.scope == "window" else self.scope and [scope],
            "valid_from": "at" if self.timed else None,
            "winner": {"highest": "rank"} if self.ranked else None,
            "where": WHERE.get(self.where),
            "allow": [rule for rule in self.allow if ":" not in rule] or None,
            "as_of": {"lag": f"{self.lag}d"} if self.lag else None,
            "columns": {name: self._column(name) for name in COLUMNS},
        }

    def _column(self, name):
        types = {"shop": "integer", "stock": self.stock_type, "zone": "integer", "rank": "integer", "at": "date"}
        entries = {"type": types.get(name, "text")}
        if name == "zone" and self.scope == "name":
            entries["from_name"] = r"_z(\d)"
        elif self.feed:
            entries["from"] = [path for header in self.headers(name) for path in feed_events.paths(self.feed, header)]
        elif name in ("shop", "label"):
            entries["from"] = list(self.headers(name))
        if name in ("seen", "at"):
            entries["track"] = self.track_all
        if allowed := [rule.removeprefix(f"{name}: ") for rule in self.allow if rule.startswith(f"{name}: ")]:
            entries["allow"] = allowed
        return entries | ({"required": True} if name == "seen" and self.requires_seen else {})

    def headers(self, column):
        return {"shop": self.shop_headers, "label": self.label_headers}.get(column, (column,))

    def tracks(self, column):
        return column not in ("seen", "at") or self.track_all

    def tracked(self, values):
        """Return the values that make a version, or None for a key that is gone."""
        return values and [values[name] for name in COLUMNS if self.tracks(name)]

    def lagged(self, time, delivery):
        """Return from when a delivery's statement of this time is valid."""
        return time if delivery.is_import else str(date.fromisoformat(time) + timedelta(self.lag))

    def leaves_out(self, values):
        return bool(self.where) and all(values[name] in LEFT_OUT[name] for name in self.where)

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


class Good(NamedTuple):
    """A row that is not rejected. Its values are None if it deletes its key, and UNCHANGED where its cells are."""

    key: tuple
    time: str | None
    values: dict | None
    number: int = 0
    row: Row | Version | None = None
    is_kept: bool = True  # false for a duplicate, from which later rows of its file may still take unchanged cells
    is_filtered: bool = False  # whether it is a delete only because of `where`
    follows_key: bool = False  # whether `where` reads only unchanged cells, so that it is live if its key was


@dataclass
class Table:
    """A delivery under a config."""

    rows: int
    good: list = field(default_factory=list)  # in order of lines, without those that a truncate overtakes
    truncates: set = field(default_factory=set)  # their times, or None without row times
    rejected: set = field(default_factory=set)  # row numbers
    rejected_keys: set = field(default_factory=set)
    garbled_key: bool = False
    erased: int = 0
    filtered: int = 0  # truncates, a full file's rows that are marked as deletes, and keyless rows outside `where`
    scope: Scope | None = None  # None is the whole table

    @property
    def kept(self):
        return [row for row in self.good if row.is_kept]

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
    if "note" in config.label_headers and isinstance(row, Row):
        values["label"] = row.note or None
    for name in ["shop", "zone", "rank", *(["stock"] if config.stock_type == "integer" else [])]:
        if values[name] and values[name].removeprefix("-").isdigit():
            values[name] = int(values[name])
        elif values[name] not in (None, UNCHANGED):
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
        table.good.append(Good(key, version.valid_from, values, row=version))
        if version.valid_to and (version.shop, version.valid_to) not in starts:
            table.good.append(Good(key, version.valid_to, None))
    return table


def _stage_file(config, delivery):
    file, kind = delivery.file, config.kind(delivery)
    file_rows = rows_of(config, file)
    table, rivals, misread = Table(len(file_rows) + file.erased, erased=file.erased), defaultdict(dict), set()
    marked = []  # the filtered rows that count for the scope
    for number, row in enumerate(file_rows):
        values, bad = typed(config, row)
        values["zone"] = config.named_zone(delivery) or values["zone"]
        key = (delivery.sqn, number) if kind == "append" else tuple(values[name] for name in config.key)
        time = values["at"] if config.timed else None
        if row.op == "T":
            table.filtered += 1
            table.truncates.add(time)
            rivals = defaultdict(dict, {(key, at): rows for (key, at), rows in rivals.items() if at != time})
            continue
        if row.is_ragged:  # in the tests' files, such a row shares its shop with no other
            table.rejected.add(number)
            if "account" not in config.shop_headers or config.key == ("shop",):  # else no end has the whole key
                table.rejected_keys.add(key)
            continue
        if config.load == "both" and kind == "snapshot" and row.op == "D":
            table.filtered += 1
            if None not in key and time != FAR_AHEAD and values[config.scope_column] is not None:
                marked.append(Good(key, time, values))
            continue
        unread = [name for name in config.where if values[name] == UNCHANGED]
        is_filtered = row.op != "D" and not bad and config.leaves_out(values)
        if 0 < len(unread) < len(config.where):
            bad.update(unread)
        if config.requires_seen and not values["seen"]:
            bad.add("seen")
        if None in key and is_filtered:
            table.filtered += 1
            continue
        if None in key:
            table.rejected.add(number)
            table.garbled_key |= bool(bad.intersection(config.key))
            continue
        deletes = kind == "delta" and (row.op == "D" or is_filtered)
        has_bad_code = kind == "delta" and row.op not in "IUD"
        if bad and not has_bad_code:
            misread.add(number)
        if time == FAR_AHEAD or (bad and not deletes) or has_bad_code:
            table.rejected.add(number)
            table.rejected_keys.add(key)
        found = Good(key, time, None if deletes else values, number, row, False, is_filtered, bool(unread))
        rivals[key, time if kind == "delta" else None][number] = found
    for (key, _), rows in rivals.items():
        best = max(file_rows[number].rank for number in rows)
        tied = [number for number in rows if not config.ranked or file_rows[number].rank == best]
        if kind != "snapshot":
            tied = tied[-1:]
        elif len({(*config.tracked(rows[n].values), n in misread) for n in tied}) > 1:
            table.rejected.update(rows)
            table.rejected_keys.add(key)
        if good := set(tied) - table.rejected:  # where a rejected row would win, the key keeps its version
            rows[max(good)] = rows[max(good)]._replace(is_kept=True)
        table.good += [row for number, row in rows.items() if number not in table.rejected]
    table.good.sort(key=lambda row: row.number)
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


def name_order(name):
    """The names that the tests use start with their dates."""
    return [int(part) if part.isdigit() else part for part in re.split(r"(\d+)", name)]
