"""Turns Arrow's columns into those of Iceberg's format 2, and back."""

from collections.abc import Iterator
from itertools import count

import pyarrow as pa
from pyiceberg import types
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata

from tallybook.adapters.outputs.base import InexactError

ARROW_TYPES: dict[types.IcebergType, pa.DataType] = {
    types.BooleanType(): pa.bool_(),
    types.IntegerType(): pa.int32(),
    types.LongType(): pa.int64(),
    types.FloatType(): pa.float32(),
    types.DoubleType(): pa.float64(),
    types.DateType(): pa.date32(),
    types.TimeType(): pa.time64("us"),
    types.TimestampType(): pa.timestamp("us"),
    types.TimestamptzType(): pa.timestamp("us", "UTC"),
    types.StringType(): pa.string(),
    types.BinaryType(): pa.binary(),
}
ICEBERG_TYPES: dict[pa.DataType, types.IcebergType] = {
    **{arrow: iceberg for iceberg, arrow in ARROW_TYPES.items()},
    **dict.fromkeys((pa.int8(), pa.int16(), pa.uint8(), pa.uint16()), types.IntegerType()),
    **dict.fromkeys((pa.large_string(), pa.null()), types.StringType()),
    pa.uint32(): types.LongType(),
    pa.uint64(): types.DecimalType(20, 0),
    pa.large_binary(): types.BinaryType(),
}
MOST_DIGITS = 38
FIELD_ID = b"PARQUET:field_id"


class _UnheldError(Exception):
    """A type that format 2 lacks. The message completes a sentence about the column."""


def iceberg_schema(table: str, columns: pa.Schema, metadata: TableMetadata | None = None) -> Schema:
    """Return a schema for the columns, or raise InexactError. It follows on from the schemas of a table, if given.

    A column keeps its id while it keeps its name and its type. With another type, it is a new column to Iceberg.
    """
    ids = count(metadata.last_column_id + 1 if metadata else 1)
    present = {field.name: field for field in metadata.schema().fields} if metadata else {}
    fields = []
    for column in columns:
        try:
            field = _field(column, ids)
        except _UnheldError as error:
            raise InexactError(table, column.name, str(error)) from None
        old = present.get(column.name)
        is_kept = old and old.optional and _arrow_type(old.field_type) == _arrow_type(field.field_type)
        fields.append(old if old and is_kept else field)
    earlier = metadata.schemas if metadata else []
    schema = Schema(*fields, schema_id=max((other.schema_id for other in earlier), default=-1) + 1)
    return next((other for other in earlier if other == schema), schema)


def arrow_schema(schema: Schema) -> pa.Schema:
    """Return the columns of a table's Parquet files. Readers find each by the id that it carries."""
    return pa.schema(map(_arrow_field, schema.fields))


def _field(column: pa.Field, ids: Iterator[int]) -> types.NestedField:
    return types.NestedField(next(ids), column.name, _iceberg_type(column.type, ids), required=False)


def _iceberg_type(kind: pa.DataType, ids: Iterator[int]) -> types.IcebergType:
    if pa.types.is_dictionary(kind):
        return _iceberg_type(kind.value_type, ids)
    if pa.types.is_struct(kind):
        return types.StructType(*(_field(field, ids) for field in kind))
    if pa.types.is_map(kind):
        key, value = _iceberg_type(kind.key_type, ids), _iceberg_type(kind.item_type, ids)
        return types.MapType(next(ids), key, next(ids), value, value_required=False)
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return types.ListType(next(ids), _iceberg_type(kind.value_type, ids), element_required=False)
    if pa.types.is_decimal(kind) and 0 <= kind.scale <= kind.precision <= MOST_DIGITS:
        return types.DecimalType(kind.precision, kind.scale)
    if pa.types.is_timestamp(kind) or pa.types.is_time(kind):
        if kind.unit == "ns":
            raise _UnheldError("it has nanoseconds, and Iceberg's format 2 has only microseconds")
        if pa.types.is_time(kind):
            return types.TimeType()
        return types.TimestamptzType() if kind.tz else types.TimestampType()
    if kind not in ICEBERG_TYPES:
        lacked = "intervals" if pa.types.is_interval(kind) or pa.types.is_duration(kind) else str(kind)
        raise _UnheldError(f"Iceberg has no type for {lacked}")
    return ICEBERG_TYPES[kind]


def _arrow_field(field: types.NestedField) -> pa.Field:
    return pa.field(field.name, _arrow_type(field.field_type), field.optional, {FIELD_ID: str(field.field_id)})


def _arrow_type(kind: types.IcebergType) -> pa.DataType:
    if isinstance(kind, types.StructType):
        return pa.struct(map(_arrow_field, kind.fields))
    if isinstance(kind, types.MapType):
        return pa.map_(_arrow_field(kind.key_field), _arrow_field(kind.value_field))
    if isinstance(kind, types.ListType):
        return pa.list_(_arrow_field(kind.element_field))
    if isinstance(kind, types.DecimalType):
        return pa.decimal128(kind.precision, kind.scale)
    return ARROW_TYPES.get(kind, pa.null())  # only someone else's column has another type
