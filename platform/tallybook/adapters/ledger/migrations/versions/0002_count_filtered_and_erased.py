"""Add the counts of filtered and erased rows."""

import sqlalchemy as sa
from alembic import context, op

revision = "0002"
down_revision = "0001"


def upgrade() -> None:
    schema = context.config.attributes["schema"]
    for name in "delivery", "delivery_status":
        for count in "filtered", "erased":
            op.add_column(name, sa.Column(count, sa.BigInteger), schema=schema)
        table = sa.table(name, *map(sa.column, ("rows", "filtered", "erased")), schema=schema)
        op.execute(table.update().where(table.c["rows"].is_not(None)).values(filtered=0, erased=0))
