"""Made-up deliveries, and the counts that loading them must give.

A row is a function of its ordinal and the day, so DuckDB writes any day's file alone, and the counts are arithmetic.
"""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

from benchmarks.peers.job import COLUMNS, VALUES

SEED = 1
CYCLE = 100  # which rows are updated or bad repeats after so many ordinals
UPDATE_EVERY, BAD_EVERY = 50, 20
FORMATS = {
    "csv": "FORMAT csv",
    "csv.gz": "FORMAT csv, COMPRESSION gzip",
    "jsonl": "FORMAT json",
    "parquet": "FORMAT parquet",
}


def _pick(number: str, words: str) -> str:
    choices = ["'" + word.replace("'", "''") + "'" if word else "NULL" for word in words.split("|")]
    return f"[{', '.join(choices)}][1 + ({number}) % {len(choices)}]"


def _values(salt: int, revision: str) -> dict[str, str]:
    """Consecutive revisions of a row differ in exactly one value."""
    a, b, c = (f"(hash(ordinal * 1000 + {salt * 3 + n}, {SEED}) >> 1)::BIGINT" for n in range(3))
    bump = [f"if({c} % 4 = {field}, {revision}, 0)" for field in range(4)]
    first = _pick(f"{a} >> 40", "Ada|Björn|Chloé|Dmitri|Emma|Farah|Grace|José|Łucja|美咲|Tom")
    last = _pick(f"{a} >> 48", "Smith|Müller|García|O'Brien|Nguyễn|Kowalski|Rossi|Jones|Patel")
    street = _pick(f"{a} >> 16", "High Street|Rue de l'Église|Station Road|Hauptstraße|Park Avenue")
    return {
        "name": f"{first} || ' ' || {last}",
        "email": f"if({b} % 21 > 0, 'user' || ordinal || '.' || lower(hex({b} & 65535)) || '@example.com', NULL)",
        "address": f"({a} % 997 + 1) || ' ' || {street} || if({a} % 5 = 0, ', Flat ' || {a} % 40, '')",
        "city": _pick(f"({a} >> 12) + {bump[0]}", "London|Zürich|São Paulo|Washington, D.C.|東京|Oslo|Lagos|"),
        "segment": _pick(f"{b} >> 48", "retail|business|public|partner|"),
        "birth_date": f"if({a} % 33 > 0, DATE '1950-01-01' + (({a} >> 24) % 20000)::INTEGER, NULL)",
        "last_seen_at": f"make_timestamp((1672531200 + ({c} >> 8) % 31536000 + 86400 * {bump[1]}) * 1000000)",
        "balance": f"(({b} % 10000000 - 500000 + {bump[2]})::DECIMAL(12,0) * 0.01)::DECIMAL(12,2)",
        "score": f"if({c} % 11 > 0, ((({c} >> 32) % 1000000)::DECIMAL(8,0) * 0.0001)::DECIMAL(8,4), NULL)",
        "orders": f"(({c} >> 20) % 500 + {bump[3]})::INTEGER",
        "active": f"({c} >> 56) % 7 > 0",
    }


def _count(ordinals: range, chosen: Callable[[int], bool]) -> int:
    return sum(len(ordinals[place::CYCLE]) for place, ordinal in enumerate(ordinals[:CYCLE]) if chosen(ordinal))


class Counts(NamedTuple):
    """Of a history table. Together they determine the inserts, updates and deletes."""

    versions: int
    keys: int
    current: int


@dataclass(frozen=True)
class Snapshots:
    """Daily files in shuffled order. Each updates 2% of the rows, deletes 0.5% and inserts 1%."""

    rows: int
    suffix: str = "csv"
    width: int = len(COLUMNS)
    grows: bool = True  # or else it inserts as many as it deletes
    has_rejects: bool = False  # 5% of the rows have a bad balance

    load = "snapshot"

    def ordinals(self, day: int) -> range:
        deleted = self.rows // 200 * day
        return range(deleted, self.rows + deleted * (2 if self.grows else 1))

    def revision(self, day: int) -> str:
        return f"(ordinal % {UPDATE_EVERY} + {day}) // {UPDATE_EVERY}" if day else "0"

    def is_good(self, ordinal: int) -> bool:
        return not self.has_rejects or ordinal % BAD_EVERY > 0

    def updates(self, before: int, day: int) -> int:
        def is_updated(ordinal: int) -> bool:
            return self.is_good(ordinal) and (ordinal + before) // UPDATE_EVERY != (ordinal + day) // UPDATE_EVERY

        return _count(range(self.ordinals(day).start, self.ordinals(before).stop), is_updated)

    def expected(self, days: Sequence[int]) -> Counts:
        """After these days, which include day 0, are loaded in any order."""
        days = sorted(days)
        last = self.ordinals(days[-1])
        keys = _count(range(last.stop), self.is_good)
        return Counts(keys + sum(map(self.updates, days, days[1:])), keys, _count(last, self.is_good))

    def _further_columns(self) -> dict[str, tuple[int, str]]:
        """Each one's salt, and the ordinary column that it is like."""
        likes = islice(cycle(VALUES), self.width - len(COLUMNS))
        return {f"{like}_{n}": (n // len(VALUES) + 1, like) for n, like in enumerate(likes)}

    def columns(self) -> dict[str, str]:
        return COLUMNS | {name: COLUMNS[like] for name, (_, like) in self._further_columns().items()}

    def cells(self, day: int) -> dict[str, str]:
        # Keys are scattered, so that no engine gains from deletes and inserts that lie side by side.
        cells = {"id": "ordinal * 61803399 % 100000007", **_values(0, self.revision(day))}
        if self.has_rejects:
            cells["balance"] = f"if(ordinal % {BAD_EVERY} = 0, 'unknown', ({cells['balance']})::TEXT)"
        return cells | {name: _values(salt, "0")[like] for name, (salt, like) in self._further_columns().items()}

    def in_file(self, day: int) -> range:
        return self.ordinals(day)

    def query(self, day: int) -> str:
        rows, cells = self.in_file(day), ", ".join(f"{sql} AS {name}" for name, sql in self.cells(day).items())
        shuffled = f"FROM range({rows.start}, {rows.stop}, {rows.step}) t(ordinal) ORDER BY hash(ordinal, {day})"
        return f"SELECT {cells} FROM ({shuffled})"

    def file(self, day: int, cache: Path) -> Path:
        """Named by its query, so that equal files are made once and an outdated one is never used."""
        return cache / "files" / f"{hashlib.sha256(self.query(day).encode()).hexdigest()[:20]}.{self.suffix}"


class Rewritten(Snapshots):
    """The same keys throughout. Day 1 respells every row (12.30 becomes 12.300), and day 2 changes every row."""

    def ordinals(self, day: int) -> range:
        return range(self.rows)

    def revision(self, day: int) -> str:
        return str(day // 2)

    def updates(self, before: int, day: int) -> int:
        return self.rows if before // 2 != day // 2 else 0

    def cells(self, day: int) -> dict[str, str]:
        cells = super().cells(day)
        return cells | {"balance": f"{cells['balance']} || '0'"} if day == 1 else cells


class Churning(Snapshots):
    """The same keys throughout, and every row changes every day."""

    def ordinals(self, day: int) -> range:
        return range(self.rows)

    def revision(self, day: int) -> str:
        return str(day)

    def updates(self, before: int, day: int) -> int:
        return self.rows


@dataclass(frozen=True)
class Deltas(Snapshots):
    """Day 0 brings every key, and each later day updates `changed` others, until all have had their turn."""

    changed: int = 1000

    load = "delta"

    def ordinals(self, day: int) -> range:
        return range(self.rows)

    def revision(self, day: int) -> str:
        return "1" if day else "0"

    def updates(self, before: int, day: int) -> int:
        return len(self.in_file(day))

    def in_file(self, day: int) -> range:
        return range(day, self.rows, self.rows // self.changed) if day else range(self.rows)


def date_of(day: int) -> str:
    return str(date(2024, 1, 1) + timedelta(day))


def write(series: Snapshots, days: int, cache: Path) -> None:
    """Make those of the first `days` files that the cache lacks."""
    import duckdb

    (cache / "files").mkdir(parents=True, exist_ok=True)
    with duckdb.connect(config={"autoinstall_known_extensions": False, "temp_directory": str(cache / "spill")}) as db:
        db.execute("SET enable_progress_bar = false")
        for day in range(days):
            if not (file := series.file(day, cache)).exists():
                partial = file.with_name(f"partial-{file.name}")
                db.execute(f"COPY ({series.query(day)}) TO ? ({FORMATS[series.suffix]})", [str(partial)])
                partial.rename(file)
