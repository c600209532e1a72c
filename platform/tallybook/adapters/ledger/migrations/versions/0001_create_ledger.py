"""Create the ledger."""

import sqlalchemy as sa
from alembic import context, op

revision = "0001"
down_revision = None


def _counts() -> list[sa.Column[int]]:
    names = ("rows", "rejected", "duplicates", "inserted", "updated", "deleted", "unchanged")
    return [sa.Column(name, sa.BigInteger) for name in names]


def upgrade() -> None:
    schema, instant = context.config.attributes["schema"], sa.DateTime(timezone=True)
    op.create_table(
        "source",
        sa.Column("name", sa.Text, primary_key=True),
        sa.Column("description", sa.Text),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("origin", "load", "fingerprint", "digest")),
        schema=schema,
    )
    op.create_table(
        "attribute", *(sa.Column(name, sa.Text, primary_key=True) for name in ("name", "type")), schema=schema
    )
    op.create_table(
        "source_attribute",
        *(sa.Column(name, sa.Text, primary_key=True) for name in ("source", "attribute")),
        sa.Column("type", sa.Text, nullable=False),
        sa.Column("position", sa.Integer, nullable=False),
        *(sa.Column(name, sa.Boolean, nullable=False) for name in ("is_key", "tracked", "optional", "required")),
        sa.Column("source_names", sa.Text, nullable=False),
        sa.Column("description", sa.Text),
        schema=schema,
    )
    op.create_table(
        "delivery",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("delivery_sqn", sa.BigInteger, primary_key=True),
        sa.Column("name", sa.Text, nullable=False),
        sa.Column("as_of", instant),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reason", sa.Text),
        *_counts(),
        sa.Column("replaced_by", sa.BigInteger),
        sa.Column("replaced_at", instant),
        sa.Column("found_at", instant, nullable=False),
        sa.Column("size", sa.BigInteger, nullable=False),
        *(sa.Column(name, sa.Text, nullable=False) for name in ("checksum", "manifest", "manifest_version")),
        schema=schema,
    )
    op.create_table(
        "delivery_status",
        sa.Column("source", sa.Text, primary_key=True),
        sa.Column("delivery_sqn", sa.BigInteger, primary_key=True),
        sa.Column("step", sa.Integer, primary_key=True),
        sa.Column("status", sa.Text, nullable=False),
        sa.Column("reached_at", instant, nullable=False),
        sa.Column("seconds", sa.Float),
        sa.Column("reason", sa.Text),
        *_counts(),
        schema=schema,
    )
