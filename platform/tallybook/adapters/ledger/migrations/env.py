"""Alembic's entry point. The ledger passes in its own connection."""

from alembic import context

from tallybook.adapters.ledger import tables

context.configure(
    connection=context.config.attributes["connection"],
    version_table=tables.version.name,
    version_table_schema=context.config.attributes["schema"],
)
context.run_migrations()
