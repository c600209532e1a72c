"""The warehouse's tables in publications, for logical replication.

Postgres refuses to update or delete from a published table that has no replica identity.
"""

from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.postgres.copy import Connection
from tallybook.adapters.warehouse.postgres.privileges import oid_of

PUBLISHED_WITHOUT_IDENTITY = """
    SELECT DISTINCT format('%I.%I', p.schemaname, p.tablename)
    FROM pg_publication_tables AS p
    JOIN pg_namespace AS n ON n.nspname = p.schemaname
    JOIN pg_class AS c ON c.relnamespace = n.oid AND c.relname = p.tablename
    WHERE p.schemaname IN ('history', 'marts', 'metadata') AND c.relreplident = 'd' AND pg_has_role(c.relowner, 'USAGE')
        AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisprimary)
"""


def identify_rows(connection: Connection, table: str) -> None:
    """Make the whole row a table's replica identity, since the warehouse's tables have no primary key."""
    connection.execute(f"ALTER TABLE {table} REPLICA IDENTITY FULL".encode())


def identify_published_rows(connection: Connection) -> None:
    """Give a replica identity to the published tables that were made without one. Each is locked for a moment."""
    for (table,) in connection.execute(PUBLISHED_WITHOUT_IDENTITY).fetchall():
        identify_rows(connection, table)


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
