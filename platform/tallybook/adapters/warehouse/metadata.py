"""The tables of the `metadata` schema in which a warehouse describes its sources. Each has the column `source`."""

from dataclasses import fields
from datetime import datetime

from tallybook.adapters.warehouse.revision import Loaded
from tallybook.core import sql

_TYPES: dict[object, str] = {int: "BIGINT", str: "VARCHAR", datetime: "TIMESTAMPTZ"}

COLUMNS = {
    # The deliveries whose rows the history has.
    "loaded": {"source": "VARCHAR"} | {column.name: _TYPES[column.type] for column in fields(Loaded)},
    # The TableSpec that each history was built with.
    "meaning": {"source": "VARCHAR", "config": "VARCHAR"},
    # Each time that a delivery's rows were written, and until when they stood.
    "loaded_span": {"source": "VARCHAR", "delivery_sqn": "BIGINT", "as_of": "TIMESTAMPTZ", "sort_name": "VARCHAR"}
    | dict.fromkeys(("known_from", "known_to"), "TIMESTAMPTZ"),
    # The parts of an erasure's clean-up that are done.
    "scrubbed": dict.fromkeys(("source", "part", "token"), "VARCHAR"),
    # The numbers of the change feed. The one row without a time is the latest reload, and stands for unlisted times.
    "change_log": {"source": "VARCHAR", "change_sqn": "BIGINT", "decided_at": "TIMESTAMPTZ"},
    # The descriptions that were last written as comments, and whether the views have been replaced since.
    "published": {"source": "VARCHAR", "descriptions": "VARCHAR", "is_current": "BOOLEAN"},
}
LOADED, SPECS, SPANS, SCRUBBED, CHANGE_LOG, REFRESHED = (sql.name("metadata", table) for table in COLUMNS)
SPAN_COLUMNS, SCRUBBED_COLUMNS = COLUMNS["loaded_span"], COLUMNS["scrubbed"]
