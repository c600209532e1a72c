"""The warehouse's tables in publications, for logical replication.

Postgres refuses to update or delete from a published table that has no replica identity.
"""

from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.postgres.copy import Connection
from tallybook.adapters.warehouse.postgres.privileges import oid_of


def identify_rows(connection: Connection, table: str) -> None:
    """Make the whole row a table's replica identity, since the warehouse's tables have no primary key."""
    connection.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL".encode())


def publications(connection: Connection) -> list[str]:
    """Return the names of the publications that send the rows of a source or of a mart."""
    query = "SELECT DISTINCT pubname FROM pg_publication_tables WHERE schemaname IN ('history', 'marts') ORDER BY 1"
    return [name for (name,) in connection.execute(query)]


def is_published(db: Database, table: str, condition: str = "TRUE") -> bool:
    """Return whether a table is in a publication whose row in pg_publication meets a condition."""
    found = db.execute(f"""
        SELECT 1 FROM pg_class AS c JOIN pg_namespace AS n ON n.oid = relnamespace
        JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname) JOIN pg_publication USING (pubname)
        WHERE c.oid = {oid_of(table)} AND {condition}
    """)
    return bool(found)
