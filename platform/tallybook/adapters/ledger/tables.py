"""The ledger's tables. A change here needs a migration, and REVISION set to it."""

from dataclasses import dataclass
from datetime import datetime

REVISION = "0002"  # the ledger's format version
SCHEMA = "metadata"
COUNTS = ("rows", "rejected", "duplicates", "filtered", "erased", "inserted", "updated", "deleted", "unchanged")
RARE_COUNTS = ("filtered", "erased")  # tables for people show these only where some delivery has any


class Ordinal(int):
    """The type of a column of small numbers, which are stored in 32 bits."""


@dataclass(frozen=True)
class LedgerTable:
    name: str
    columns: dict[str, type]
    key: tuple[str, ...]
    nullable: tuple[str, ...] = ()


_FIRST_COUNTS = dict.fromkeys((count for count in COUNTS if count not in RARE_COUNTS), int)
_ADDED_COUNTS = dict.fromkeys(RARE_COUNTS, int)  # these come last, where their migration adds them

# Alembic keeps the current revision in this table.
version = LedgerTable("ledger_version", {"version_num": str}, key=("version_num",))

source = LedgerTable(
    "source",
    {
        "name": str,
        "description": str,
        "origin": str,
        "load": str,
        "fingerprint": str,  # of the config's TableSpec
        "digest": str,  # of the whole config
    },
    key=("name",),
    nullable=("description",),
)

attribute = LedgerTable("attribute", {"name": str, "type": str}, key=("name", "type"))

source_attribute = LedgerTable(
    "source_attribute",
    {
        "source": str,
        "attribute": str,
        "type": str,
        "position": Ordinal,
        "is_key": bool,
        "tracked": bool,
        "optional": bool,
        "required": bool,
        "source_names": str,  # a JSON list
        "description": str,
    },
    key=("source", "attribute"),
    nullable=("description",),
)

delivery = LedgerTable(
    "delivery",
    {
        "source": str,
        "delivery_sqn": int,
        "name": str,
        "as_of": datetime,
        "status": str,
        "reason": str,
        **_FIRST_COUNTS,
        "replaced_by": int,
        "replaced_at": datetime,
        "found_at": datetime,
        "size": int,
        "checksum": str,
        "manifest": str,  # a copy, so that a run reads from the lake only the manifests that have changed
        "manifest_version": str,
        **_ADDED_COUNTS,
    },
    key=("source", "delivery_sqn"),
    nullable=("as_of", "reason", "replaced_by", "replaced_at", *COUNTS),
)

delivery_status = LedgerTable(
    "delivery_status",
    {
        "source": str,
        "delivery_sqn": int,
        "step": Ordinal,
        "status": str,
        "reached_at": datetime,
        "seconds": float,
        "reason": str,
        **_FIRST_COUNTS,
        **_ADDED_COUNTS,
    },
    key=("source", "delivery_sqn", "step"),
    nullable=("seconds", "reason", *COUNTS),
)

ALL = source, attribute, source_attribute, delivery, delivery_status
