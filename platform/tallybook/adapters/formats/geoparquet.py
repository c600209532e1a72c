"""Finds the columns of shapes in a Parquet file, and their coordinate systems."""

import json
from typing import Any

from pyarrow.parquet import ParquetFile

from tallybook.config.crs import WGS84, crs_name
from tallybook.errors import UnreadableError


def shape_columns(file: ParquetFile) -> dict[str, str | None]:
    """Return the coordinate system of each WKB column, from GeoParquet's metadata or else Parquet's own types."""
    metadata, found = file.metadata.metadata or {}, {}
    try:
        for column in file.schema:
            if str(column.logical_type).startswith(("Geometry", "Geography")):
                crs = json.loads(column.logical_type.to_json()).get("crs") or WGS84
                if isinstance(crs, str) and crs.startswith("projjson:"):
                    crs = json.loads(metadata[crs.removeprefix("projjson:").encode()])
                found[column.path] = _name(crs)
        if b'"primary_column"' in metadata.get(b"geo", b""):
            columns = json.loads(metadata[b"geo"])["columns"].items()
            found |= {name: _name(about.get("crs", WGS84)) for name, about in columns if about["encoding"] == "WKB"}
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        raise UnreadableError("The file's GeoParquet metadata is damaged. Ask for it again.") from None
    return found


def _name(crs: Any) -> str | None:
    """Name a coordinate system that is given as a code or as PROJJSON."""
    if isinstance(crs, str) and crs.startswith("{"):
        crs = json.loads(crs)
    if isinstance(crs, dict):
        code = crs.get("id")
        return crs_name(f"{code['authority']}:{code['code']}" if code else json.dumps(crs, sort_keys=True))
    return crs_name(crs.replace("srid:", "EPSG:")) if crs and crs != "srid:0" else None
