"""The types that a Delta table gives to Arrow's."""

import pyarrow as pa
from pyarrow import types

from tallybook.adapters.outputs.base import InexactError

HELD = (
    *(pa.bool_(), pa.int8(), pa.int16(), pa.int32(), pa.int64(), pa.float32(), pa.float64()),
    *(pa.string(), pa.binary(), pa.date32()),
)
WIDENED = {
    pa.uint8(): pa.int16(),
    pa.uint16(): pa.int32(),
    pa.uint32(): pa.int64(),
    pa.uint64(): pa.decimal128(20, 0),
    pa.null(): pa.string(),
    pa.large_string(): pa.string(),
    pa.large_binary(): pa.binary(),
}


def stored_schema(table: str, schema: pa.Schema) -> pa.Schema:
    """Return the schema in which a Delta table holds every value of another, or raise InexactError."""

    def stored(kind: pa.DataType, column: str) -> pa.DataType:
        if kind in HELD or (types.is_decimal128(kind) and 0 <= kind.scale <= kind.precision):
            return kind
        if kind in WIDENED:
            return WIDENED[kind]
        if types.is_timestamp(kind) and kind.unit != "ns":
            return pa.timestamp("us", kind.tz and "UTC")
        if types.is_dictionary(kind):
            return stored(kind.value_type, column)
        if types.is_map(kind):
            return pa.map_(stored(kind.key_type, column), stored(kind.item_type, column))
        if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
            return pa.list_(stored(kind.value_type, column))
        if types.is_struct(kind):
            return pa.struct([(field.name, stored(field.type, column)) for field in kind])
        raise InexactError(table, column, f"Delta has no type for {_in_words(kind)}")

    return pa.schema([(field.name, stored(field.type, field.name)) for field in schema])


def _in_words(kind: pa.DataType) -> str:
    if types.is_timestamp(kind):
        return "nanoseconds"
    if types.is_time(kind):
        return "a time of day"
    return "an interval" if types.is_interval(kind) or types.is_duration(kind) else str(kind)


def has_naive_timestamps(kind: pa.DataType) -> bool:
    """Return whether a type has timestamps without a zone, at any depth. They need a later protocol."""
    if types.is_timestamp(kind):
        return kind.tz is None
    return any(has_naive_timestamps(kind.field(number).type) for number in range(kind.num_fields))
