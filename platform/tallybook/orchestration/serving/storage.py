"""Dagster's storage in Postgres, in a schema of its own.

Dagster takes only a URL, and PgBouncer refuses a URL that sets the search path. So the URL names a SQLAlchemy
dialect that sets it after connecting. Each of Dagster's processes imports this module for its storage class.
"""

from typing import Any

from dagster_postgres import DagsterPostgresStorage
from sqlalchemy import URL
from sqlalchemy.dialects import registry
from sqlalchemy.dialects.postgresql.psycopg2 import PGDialect_psycopg2

from tallybook.core import postgres_connection

__all__ = ["SCHEMA", "DagsterPostgresStorage", "storage_url"]

SCHEMA = "dagster"


class DagsterDialect(PGDialect_psycopg2):
    """This dialect uses psycopg2, as dagster-postgres cannot write events with psycopg 3."""

    supports_statement_cache = True

    def connect(self, *arguments: Any, **options: Any) -> Any:
        connection = super().connect(*arguments, **options)
        # Dagster stores the server's local time in some columns, and reads them all as UTC.
        connection.cursor().execute(f"SET search_path = {SCHEMA}; SET TimeZone = 'UTC'; SET DateStyle = 'ISO'")
        connection.commit()
        return connection


registry.register("postgresql.tallybook", __name__, DagsterDialect.__name__)


def storage_url(database: str) -> str:
    """Return the URL by which Dagster reaches its schema in a database."""
    stated = postgres_connection.parameters(database, "database")
    login = {"username": stated.pop("user", None), "password": stated.pop("password", None)}
    return URL.create("postgresql+tallybook", **login, query=stated).render_as_string(hide_password=False)
