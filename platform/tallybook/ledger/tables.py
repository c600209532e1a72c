"""The ledger's tables. A change here needs a migration, and REVISION set to it."""

from datetime import UTC, datetime

from sqlalchemy import (
    BigInteger,
    Boolean,
    Column,
    DateTime,
    Dialect,
    Float,
    Integer,
    MetaData,
    String,
    Table,
    Text,
    TypeDecorator,
)

REVISION = "0002"  # the ledger's format version
SCHEMA = "metadata"
VERSION_TABLE = "ledger_version"
COUNTS = ("rows", "rejected", "duplicates", "filtered", "erased", "inserted", "updated", "deleted", "unchanged")
RARE_COUNTS = ("filtered", "erased")  # tables for people show these only where some delivery has any


class Instant(TypeDecorator[datetime]):
    """A timestamp that is written and read in UTC, because SQLite stores no time zone."""

    impl = DateTime(timezone=True)
    cache_ok = True

    def process_bind_param(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and value.astimezone(UTC)

    def process_result_value(self, value: datetime | None, dialect: Dialect) -> datetime | None:
        return value and (value.astimezone(UTC) if value.tzinfo else value.replace(tzinfo=UTC))


metadata = MetaData(schema=SCHEMA)

# Alembic keeps the current revision in this table.
version = Table(VERSION_TABLE, MetaData(schema=SCHEMA), Column("version_num", String(32), primary_key=True))

source = Table(
    "source",
    metadata,
    Column("name", Text, primary_key=True),
    Column("description", Text),
    Column("origin", Text, nullable=False),
    Column("load", Text, nullable=False),
    Column("fingerprint", Text, nullable=False),  # of the config's TableSpec
    Column("digest", Text, nullable=False),  # of the whole config
)

attribute = Table(
    "attribute",
    metadata,
    Column("name", Text, primary_key=True),
    Column("type", Text, primary_key=True),
)

source_attribute = Table(
    "source_attribute",
    metadata,
    Column("source", Text, primary_key=True),
    Column("attribute", Text, primary_key=True),
    Column("type", Text, nullable=False),
    Column("position", Integer, nullable=False),
    Column("is_key", Boolean, nullable=False),
    Column("tracked", Boolean, nullable=False),
    Column("optional", Boolean, nullable=False),
    Column("required", Boolean, nullable=False),
    Column("source_names", Text, nullable=False),  # a JSON list
    Column("description", Text),
)

delivery = Table(
    "delivery",
    metadata,
    Column("source", Text, primary_key=True),
    Column("delivery_sqn", BigInteger, primary_key=True),
    Column("name", Text, nullable=False),
    Column("as_of", Instant),
    Column("status", Text, nullable=False),
    Column("reason", Text),
    *(Column(count, BigInteger) for count in COUNTS if count not in RARE_COUNTS),
    Column("replaced_by", BigInteger),
    Column("replaced_at", Instant),
    Column("found_at", Instant, nullable=False),
    Column("size", BigInteger, nullable=False),
    Column("checksum", Text, nullable=False),
    # A copy, so that a run reads from the lake only the manifests that have changed.
    Column("manifest", Text, nullable=False),
    Column("manifest_version", Text, nullable=False),
    *(Column(count, BigInteger) for count in RARE_COUNTS),  # last, where the migration adds them
)

delivery_status = Table(
    "delivery_status",
    metadata,
    Column("source", Text, primary_key=True),
    Column("delivery_sqn", BigInteger, primary_key=True),
    Column("step", Integer, primary_key=True),
    Column("status", Text, nullable=False),
    Column("reached_at", Instant, nullable=False),
    Column("seconds", Float),
    Column("reason", Text),
    *(Column(count, BigInteger) for count in COUNTS if count not in RARE_COUNTS),
    *(Column(count, BigInteger) for count in RARE_COUNTS),
)
