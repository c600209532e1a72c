"""Compares the rows that an output gives back with those that it should have, exactly, and as multisets.

Each row is reduced to a 128-bit digest of its cells, so that the memory needed does not grow with a table's width.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import duckdb
import pyarrow as pa

from tallybook.core import sql
from tallybook.core.engine import Engine

BYTES_AT_A_TIME = 32_000_000
MOST_DIGITS = 38  # of the engine's decimals

# Each kind of value, with the engine's types for it. A list, a struct or a map is of the kind "nested".
KINDS = {
    "boolean": ("BOOLEAN",),
    "exact": ("DECIMAL", *(f"{u}{size}" for u in ("", "U") for size in ("TINYINT", "SMALLINT", "INTEGER", "BIGINT"))),
    "float": ("FLOAT", "DOUBLE"),
    "date": ("DATE",),
    "instant": (
        *("TIMESTAMP", "TIMESTAMP_S", "TIMESTAMP_MS", "TIMESTAMP_NS"),
        *("TIMESTAMP WITH TIME ZONE", "TIMESTAMPTZ_NS"),
    ),
    "time": ("TIME", "TIME_NS"),
    "interval": ("INTERVAL",),
    "text": ("VARCHAR", "JSON", "UUID"),
    "bytes": ("BLOB",),
}
# The other kind in which a target that lacks a kind may give back its values. Any other is a retyped column.
STAND_INS = {"boolean": "exact", "date": "instant", "time": "text", "interval": "text", "nested": "text"}


@dataclass(frozen=True)
class Difference:
    """How an output's table differs from the warehouse's. A changed cell makes one missing and one extra row."""

    missing_rows: int = 0
    extra_rows: int = 0
    # The rows are compared without the values of these columns.
    missing_columns: list[str] = field(default_factory=list)
    extra_columns: list[str] = field(default_factory=list)
    retyped_columns: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


class Comparison:
    """Reads both tables when it is made. It can be asked for as long as the engine's scope lasts."""

    def __init__(self, engine: Engine, expected: str, found: pa.RecordBatchReader, kept: Sequence[str] = ()) -> None:
        """`expected` is an engine query. `kept` names the columns that `difference` can choose rows by."""
        self._engine, self._wanted = engine, engine.types(expected)
        self._places = _places(list(self._wanted), found.schema.names)
        self._extra = [name for place, name in enumerate(found.schema.names) if place not in self._places.values()]
        self._kept, self._retyped = list(dict.fromkeys(kept)), set[str]()
        with engine.stream(self._shared(found.schema.empty_table()).schema, []) as view:
            self._given = engine.types(f"FROM {view}")
        self._misfits = {name for name in self._places if not self._fits(name)}

        self._digests = engine.table(f"SELECT {self._digest(self._wanted, 1)} FROM ({expected}) AS h")
        for rows in map(self._shared, _in_pieces(found)):
            # A driver may take a column's type from its values, so the type of one that has none says nothing.
            self._retyped |= {name for name in self._misfits if rows[name].null_count < len(rows)}
            with engine.stream(rows.schema, rows.to_batches()) as view:
                engine.execute(f"INSERT INTO {self._digests} SELECT {self._digest(self._given, -1)} FROM {view} AS h")

    def difference(self, condition: str = "TRUE") -> Difference:
        """Return the difference in the columns, and in the rows that meet a condition on the kept columns of `h`."""
        missing, extra = self._engine.row(f"""
            SELECT coalesce(sum(greatest(surplus, 0)), 0), coalesce(sum(greatest(-surplus, 0)), 0)
            FROM (SELECT sum(_tb_sign) AS surplus FROM {self._digests} AS h WHERE {condition} GROUP BY _tb_digest)
        """)
        absent = [name for name in self._wanted if name not in self._places]
        return Difference(missing, extra, absent, self._extra, [n for n in self._wanted if n in self._retyped])

    def _shared(self, rows: pa.Table) -> pa.Table:
        """Return the columns that both tables have, under the warehouse's names, in types that the engine reads."""
        columns = {name: rows[place] for name, place in self._places.items()}
        for name, column in columns.items():
            if pa.types.is_decimal256(column.type):
                scale = re.fullmatch(r"DECIMAL\(\d+,(\d+)\)", self._wanted[name])
                narrow = pa.decimal128(MOST_DIGITS, int(scale[1]) if scale else 0)
                try:
                    columns[name] = column.cast(narrow)
                except pa.ArrowInvalid:  # it has digits that the warehouse's type has no room for
                    columns[name] = column.cast(narrow, safe=False)
                    self._retyped.add(name)
        return pa.table(columns or {"_tb_nothing": pa.nulls(len(rows), pa.bool_())})

    def _fits(self, name: str) -> bool:
        """Return whether the type that a column is found in stands for the warehouse's."""
        wanted, given = self._wanted[name], self._given[name]
        if _kind(given) not in (_kind(wanted), STAND_INS.get(_kind(wanted))):
            return False
        try:
            self._engine.types(f"SELECT {_framed(f'CAST(NULL AS {given})', given, wanted)}")
        except duckdb.BinderException:  # such as two structs with no field in common
            return False
        return True

    def _digest(self, types: Mapping[str, str], sign: int) -> str:
        """Return the select list that makes a row of `_digests` from a row of `h`, which has these types."""
        cells = {name: f"h.{sql.name(name)}" for name in self._places}
        texts = [
            f"{cell} IS NULL" if name in self._misfits else _framed(cell, types[name], self._wanted[name])
            for name, cell in cells.items()
        ]
        kept = [
            f"TRY_CAST({cells.get(name, 'NULL')} AS {self._wanted[name]}) AS {sql.name(name)}" for name in self._kept
        ]
        digest = f"md5_number(concat({', '.join([sql.literal(''), *texts])}))"
        return ", ".join([*kept, f"{digest} AS _tb_digest", f"CAST({sign} AS TINYINT) AS _tb_sign"])


def _framed(cell: str, given: str, wanted: str) -> str:
    """Return SQL for a cell's text in the wanted type, with its length, so that no two rows have one text.

    A value that would lose anything in that type gets a text which equals no other cell's.
    """
    converted = cell if given == wanted else f"TRY_CAST({cell} AS {wanted})"
    text = _text(converted, wanted)
    framed = f"coalesce(strlen({text}) || ':' || {text}, '-')"
    if given == wanted:
        return framed
    is_exact = f"{_text(f'TRY_CAST({converted} AS {given})', given)} IS NOT DISTINCT FROM {_text(cell, given)}"
    return f"CASE WHEN {is_exact} THEN {framed} ELSE '!' END"


def _places(wanted: Sequence[str], found: Sequence[str]) -> dict[str, int]:
    """Return where the found columns have each wanted one, in any letter case."""
    places: dict[str, int] = {}
    for name in wanted:
        alike = [place for place, other in enumerate(found) if other.upper() == name.upper()]
        if free := [place for place in alike if place not in places.values()]:
            places[name] = min(free, key=lambda place: found[place] != name)
    return places


def _kind(engine_type: str) -> str:
    family = "" if engine_type.endswith("]") else engine_type.partition("(")[0]
    return next((kind for kind, families in KINDS.items() if family in families), "nested")


def _text(cell: str, engine_type: str) -> str:
    """Return SQL for a text that differs whenever the values do. Zero keeps its sign, but NaN does not."""
    text = f"CAST({cell} AS VARCHAR)"
    return f"replace({text}, '-nan', 'nan')" if _kind(engine_type) == "float" else text


def _in_pieces(reader: pa.RecordBatchReader) -> Iterator[pa.Table]:
    """Gather small batches, so that each needs no query of its own. The output's code stays on this thread."""
    batches, size = [], 0
    for batch in reader:
        batches.append(batch)
        if (size := size + batch.nbytes) >= BYTES_AT_A_TIME:
            yield pa.Table.from_batches(batches)
            batches, size = [], 0
    yield pa.Table.from_batches(batches, reader.schema)
