"""Finds what BigQuery would refuse in a config that other warehouses accept. It needs no client library."""

import unicodedata

from tallybook.config.base import EntryError
from tallybook.config.source import Source

RESERVED_PREFIXES = ("_TABLE_", "_FILE_", "_PARTITION", "_ROW_TIMESTAMP", "__ROOT__", "_COLIDENTIFIER")
CATEGORIES = ("L", "N", "M", "Pc", "Pd")  # letters, digits, accents, underscores and dashes
SIGNS = " &%=+:'<>#|"


def validate(source: Source) -> None:
    for name, column in source.columns.items():
        odd = [c for c in name if c not in SIGNS and not unicodedata.category(c).startswith(CATEGORIES)]
        reserved = [prefix for prefix in RESERVED_PREFIXES if name.upper().startswith(prefix)]
        if odd or reserved:
            fault = f"holds {odd[0]!r}" if odd else f"starts with {reserved[0]}"
            problem = f"BigQuery takes no name that {fault}. Rename the column, and give the file's name in `from`."
            raise EntryError("columns", name, problem=problem)
        if name in source.key and column.kind == "float":
            raise EntryError("key", problem=f"BigQuery cannot tell versions apart by a float. Make {name} a decimal.")
