"""Recognises what Debezium and Kafka Connect write around change events."""

import pyarrow.compute as pc

from tallybook.adapters.formats.json.records import JsonRecords
from tallybook.config.table_spec import TableSpec
from tallybook.core import arrays

PAYLOAD, SCHEMA = "payload", "schema"
TOMBSTONE = r'^(?:null|\{\s*"schema"\s*:\s*null\s*,\s*"payload"\s*:\s*null\s*\})$'


def reads_events(source: TableSpec) -> bool:
    """Return whether the config reads change events: it has a change column, and a path below `after`."""
    paths = (path for column in source.columns.values() for path in column.from_)
    return bool(source.change_column) and any(path.startswith("after.") for path in paths)


def without_tombstones(records: JsonRecords) -> JsonRecords:
    """Drop tombstones, the empty messages that follow deletes. Like blank lines, they do not count as rows."""
    is_event = ~arrays.flags(pc.match_substring_regex(records.texts, TOMBSTONE))
    if is_event.all() or records.originals is not None:
        return records
    return records.only(is_event)
