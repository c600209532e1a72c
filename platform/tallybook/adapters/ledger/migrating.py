"""Brings an older ledger up to date, with Alembic."""

from pathlib import Path

import sqlalchemy as sa
from alembic import command, config

from tallybook.adapters.ledger.database import LedgerDatabase


def migrate(database: LedgerDatabase) -> None:
    """Run the migrations that the ledger lacks, in one transaction."""
    engine = sa.create_engine(f"{database.DIALECT}://", creator=database.connect, poolclass=sa.NullPool)
    sa.event.listen(engine, "begin", lambda connection: connection.exec_driver_sql("BEGIN"))
    try:
        with engine.begin() as connection:
            settings = config.Config(attributes={"connection": connection, "schema": database.SCHEMA})
            settings.set_main_option("script_location", str(Path(__file__).parent / "migrations").replace("%", "%%"))
            command.upgrade(settings, "head")
    except sa.exc.DBAPIError as error:
        raise database.explain(error.orig) from error
