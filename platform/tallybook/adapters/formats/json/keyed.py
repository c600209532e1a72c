"""Reads an object whose members are the records, keyed by their ids: {"A1": {...}, "B2": {...}}."""

from collections.abc import Iterator
from itertools import islice

import pyarrow.compute as pc

from tallybook.adapters.formats.header import LOOKS_LIKE_A_VALUE, Matcher
from tallybook.adapters.formats.json.records import JsonRecords
from tallybook.config.table_spec import TableSpec

KEY, VALUE = "#key", "#value"
SAMPLE = 20  # how many of an object's members are looked at to tell whether it holds records
MEMBER = r'(?s)^("(?:[^"\\]|\\.)*")\s*:\s*'


def members_as_objects(records: JsonRecords, source: TableSpec) -> JsonRecords:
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
    return JsonRecords(records.lines, texts, records.texts, records.starts)


def keyed_objects(envelope: object, source: TableSpec, prefix: str = "") -> Iterator[str]:
    """Yield, as `format.records` would name them, the objects within an envelope that hold records by their ids."""
    matcher = Matcher(source)
    for name, value in envelope.items() if isinstance(envelope, dict) else ():
        members = islice(value.items(), SAMPLE) if isinstance(value, dict) else ()
        matches = {key: matcher.match(list(member)) for key, member in members if isinstance(member, dict)}
        ids = [key for key, match in matches.items() if match.found and match.missing == match.missing_keys]
        if len(ids) > 1 or any(map(LOOKS_LIKE_A_VALUE.search, ids)):
            yield f"{prefix}{name}.*"
        else:
            yield from keyed_objects(value, source, f"{prefix}{name}.")
