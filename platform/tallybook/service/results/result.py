"""The result of a query, kept in the engine until it is written out."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from tallybook.core import sql
from tallybook.core.engine import Engine


@dataclass(frozen=True)
class Result:
    engine: Engine
    query: str
    brief: tuple[str, ...] = ()  # the columns to show on a terminal, if not all of them
    key: tuple[str, ...] = ()  # the columns that identify a row, if they are known
    sections: tuple[tuple[str, "Result"], ...] = ()  # the headings and tables that a terminal shows in its place

    @cached_property
    def types(self) -> dict[str, str]:
        return self.engine.types(self.query)

    def count(self) -> int:
        return self.engine.count(f"({self.query})")

    def rows(self, expressions: Iterable[str]) -> Iterator[tuple[Any, ...]]:
        cursor = self.engine.execute(f"SELECT {', '.join(expressions)} FROM ({self.query})")
        while rows := cursor.fetchmany(10_000):
            yield from rows


def as_text(value: str, kind: str) -> str:
    """Return SQL for a value's exact text. Times are in ISO 8601, and instants in UTC."""
    if re.fullmatch(r"DECIMAL\((\d+),\1\)", kind):  # with no whole digits, the engine writes .5
        return f"replace(CAST({value} AS VARCHAR), '.', '0.')"
    if kind in ("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ"):
        return f"replace(replace(CAST({value} AS VARCHAR), ' ', 'T'), '+00', 'Z')"
    if kind.startswith("TIMESTAMP"):
        return f"replace(CAST({value} AS VARCHAR), ' ', 'T')"
    return f"CAST({value} AS VARCHAR)"


def is_number(kind: str) -> bool:
    return (
        kind.endswith(("INT", "INTEGER"))
        or kind in ("FLOAT", "DOUBLE")
        or (kind.startswith("DECIMAL") and kind.endswith(")"))
    )


def table_of(engine: Engine, types: Mapping[str, str], records: Iterable[Mapping[str, object]]) -> str:
    """Load Python records into an engine table, and return its name."""
    file = engine.file(".jsonl")
    with file.open("w") as lines:
        lines.writelines(json.dumps({name: record[name] for name in types}, default=str) + "\n" for record in records)
    columns = ", ".join(f"{sql.literal(name)}: {sql.literal(kind)}" for name, kind in types.items())
    options = f"columns = {{{columns}}}, format = 'newline_delimited', hive_partitioning = false"
    return engine.table(f"FROM read_json({sql.files(file)}, {options})")
