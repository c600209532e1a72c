"""Reads an object whose members are the records, keyed by their ids: {"A1": {...}, "B2": {...}}."""

import pyarrow.compute as pc

from tallybook.config.table_spec import TableSpec
from tallybook.formats.json.records import Records

KEY, VALUE = "#key", "#value"
MEMBER = r'(?s)^("(?:[^"\\]|\\.)*")\s*:\s*'


def members_as_objects(records: Records, source: TableSpec) -> Records:
    """Turn each `"id": {...}` into an object, with the id as its field #key if a column reads that.

    If a column reads #value, the whole of each member's value is that field.
    """
    paths = {path for column in source.columns.values() for path in column.from_}
    if VALUE in paths:
        rewrites = {"(.*)": rf'{{"{KEY}":\1,"{VALUE}":\2}}'}
    elif KEY in paths or not source.columns:
        rewrites = {r"\{\s*\}$": rf'{{"{KEY}":\1}}', r"\{": rf'{{"{KEY}":\1,', "": ""}
    else:
        rewrites = {"": ""}
    texts = records.texts
    for value, replacement in rewrites.items():
        texts = pc.replace_substring_regex(texts, MEMBER + value, replacement)
    return Records(records.lines, texts, records.texts, records.starts)
