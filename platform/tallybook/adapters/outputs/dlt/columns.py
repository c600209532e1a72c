"""Says which type a column is sent in, and refuses the names and values that a destination cannot hold exactly."""

import re
from collections.abc import Collection, Iterator
from datetime import date

import pyarrow as pa
import pyarrow.compute as pc

from tallybook.adapters.outputs.base import InexactError, Rows
from tallybook.adapters.outputs.dlt.destinations import Limits

OWN_PREFIX = "_tallybook_"  # starts the names of our own tables, and of the columns of a table of keys
# dlt would rename a column with one of these, split a statement at it, or take it for a placeholder.
NOT_FOR_DLT = re.compile(r"""[\0\n\r'"▶;{}]|^\s|\s$""")
# A column's kind is stored with its table's position. A decimal's is `decimal(PRECISION,SCALE)`.
TYPES = {
    "text": pa.string(),
    "binary": pa.binary(),
    "boolean": pa.bool_(),
    "integer": pa.int32(),
    "bigint": pa.int64(),
    "float": pa.float64(),
    "date": pa.date32(),
    "time": pa.time64("us"),
    "timestamp": pa.timestamp("us"),
    "instant": pa.timestamp("us", "UTC"),
}
Kinds = dict[str, str]  # a table's columns in order, each with its kind


def kind_of(arrow: pa.DataType) -> str | None:
    if pa.types.is_decimal(arrow):
        return f"decimal({arrow.precision},{arrow.scale})" if arrow.precision <= 38 else None
    if pa.types.is_timestamp(arrow):
        return "instant" if arrow.tz else "timestamp"
    wider = {pa.large_string(): "text", pa.large_binary(): "binary", pa.float32(): "float", pa.time64("ns"): "time"}
    return (wider | {held: kind for kind, held in TYPES.items()}).get(arrow)


def type_of(kind: str) -> pa.DataType:
    return TYPES.get(kind) or pa.decimal128(*map(int, re.findall(r"\d+", kind)))


def schema_of(kinds: Kinds) -> pa.Schema:
    return pa.schema({name: type_of(kind) for name, kind in kinds.items()})


def batches_as(rows: Rows, kinds: Kinds) -> Iterator[pa.RecordBatch]:
    schema = schema_of(kinds)
    return (batch.rename_columns(schema.names).cast(schema) for batch in rows.read() if batch.num_rows)


def exact_kinds(table: str, rows: Rows, key: Collection[str], limits: Limits) -> Kinds:
    """Return the kinds of some rows' columns, after reading them all. Raise InexactError if a value would change."""
    kinds: Kinds = {}
    seen: dict[str, str] = {}
    for field in rows.schema:
        name, kind = field.name, kind_of(field.type)
        if not kind or kind.partition("(")[0] in limits.lacks:
            raise InexactError(table, name, f"dlt has no exact type there for {field.type}")
        if len(name.encode()) > limits.name_bytes or NOT_FOR_DLT.search(name) or not re.fullmatch(limits.name, name):
            raise InexactError(table, name, "its name is too long, is reserved, or has a character that is not allowed")
        if name.lower().startswith((OWN_PREFIX, "_dlt_")):
            raise InexactError(table, name, f"names that start with {OWN_PREFIX} or _dlt_ are reserved")
        if (other := seen.setdefault(name if limits.tells_case else name.casefold(), name)) != name:
            raise InexactError(table, name, f"its name differs only in letter case from {other}")
        kinds[name] = kind
    for batch in rows.read():
        for (name, kind), values in zip(kinds.items(), batch.columns, strict=True):
            for why in _faults(values, kind, limits, is_key=name in key):
                raise InexactError(table, name, why)
    return kinds


def _faults(values: pa.Array, kind: str, limits: Limits, *, is_key: bool) -> Iterator[str]:
    def has(found: pa.Array) -> bool:
        return bool(pc.any(found).as_py())

    try:
        values = values.cast(type_of(kind))
    except pa.ArrowInvalid:
        yield "it has fractions of a microsecond"
        return
    if kind in ("text", "binary") and has(pc.greater(pc.binary_length(values), limits.value_bytes)):
        yield f"it has a value of more than {limits.value_bytes:,} bytes"
    if kind == "text" and not limits.has_nul and has(pc.match_substring(values, "\0")):
        yield "it has a NUL character"
    if kind == "float" and not limits.has_nan and has(pc.invert(pc.is_finite(values))):
        yield "it has NaN or infinity"
    if kind == "float" and is_key and not limits.matches_nan and has(pc.is_nan(values)):
        yield "it is a key, and has NaN"
    if kind in ("date", "timestamp", "instant") and limits.years:
        first, last = limits.years
        days = values if kind == "date" else values.cast(TYPES["timestamp"]).cast(pa.date32())
        if has(pc.less(days, date(first, 1, 1))) or has(pc.greater(days, date(last, 12, 31))):
            yield f"it has a year outside {first} to {last}"
