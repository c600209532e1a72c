"""SQL that reads a geometry from WKT, GeoJSON or hex WKB. The engine parses it, and `shapes.py` does the rest."""

from collections.abc import Iterable

from tallybook.config.column import Column
from tallybook.config.crs import WGS84, srid
from tallybook.core.engine import Engine
from tallybook.core.sql import literal
from tallybook.staging.expressions import case, matches

BYTEA_PREFIX = r"\x"  # Postgres writes it before binary values
HEX = r"(?:\\x)?0[01][0-9A-Fa-f]+"
LOOKS_LIKE_A_SHAPE = (
    r"(?is)(?:srid=\d+;)?(?:(?:multi)?(?:point|linestring|polygon)|geometrycollection)[ zm]*(?:\(.*|empty)"
    r'|\{.*"coordinates".*\}|010[1-7]0000[028a]0[0-9a-f]{32,}'
)


def define_functions(engine: Engine, columns: Iterable[Column]) -> None:
    """Give the engine the functions that this module's SQL calls, if any of the columns is a geometry."""
    if any(column.kind == "geometry" for column in columns):
        from tallybook.staging import shapes

        engine.define("_tb_shape", shapes.canonical, ["BLOB", "BOOLEAN", "BOOLEAN"], "BLOB")
        engine.define("_tb_shape_fault", shapes.faults, ["BLOB", "BOOLEAN", "BOOLEAN"], "VARCHAR")


def value(cell: str, column: Column) -> str:
    return (
        f"ST_GeomFromWKB({case((_has_other_srid(cell, column), 'NULL'), otherwise=_call('_tb_shape', cell, column))})"
    )


def why_not(cell: str, column: Column) -> str:
    other = literal(f"states another coordinate system than the column's `crs`, {column.crs}")
    return case((_has_other_srid(cell, column), other), otherwise=_call("_tb_shape_fault", cell, column))


def _call(function: str, cell: str, column: Column) -> str:
    parsed = case(
        (f"starts_with({cell}, '{{')", f"try(ST_AsWKB(ST_GeomFromGeoJSON({cell})))"),
        (matches(cell, HEX), f"try(ST_AsWKB(ST_GeomFromWKB(unhex({_digits(cell)}))))"),
        otherwise=f"try(ST_AsWKB(CAST({cell} AS GEOMETRY)))",
    )
    return f"{function}({parsed}, {literal(column.crs == WGS84)}, {literal(column.keep_invalid)})"


def _digits(cell: str) -> str:
    return f"ltrim({cell}, {literal(BYTEA_PREFIX)})"


def _has_other_srid(cell: str, column: Column) -> str:
    """Return SQL that is true if the cell is PostGIS's extended WKT or WKB, with an SRID that is not the column's."""
    number = srid(column.crs)
    little, big = number.to_bytes(4, "little").hex(), number.to_bytes(4, "big").hex()
    states_one = "(?i)srid|01.{6}[26ae]0|00[26ae]0"
    states_ours = rf"(?i)srid\s*=\s*(?:0|{number})\s*;|01.{{8}}{little}|00.{{8}}{big}"
    start = _digits(f"left({cell}, 30)")
    return f"({matches(start, f'(?s)(?:{states_one}).*')} AND NOT {matches(start, f'(?s)(?:{states_ours}).*')})"
