"""A namespace in a SQL catalog, such as one in SQLite or Postgres."""

from pyiceberg.catalog.sql import IcebergNamespaceProperties, IcebergTables, SqlCatalog
from pyiceberg.table import Table
from sqlalchemy import inspect, make_url

from tallybook.adapters.outputs.folders import LocalFolder
from tallybook.adapters.outputs.iceberg.locations import is_same, path_of
from tallybook.adapters.outputs.iceberg.namespace import Namespace
from tallybook.adapters.outputs.iceberg.properties import sqlite_file

# A property of the namespace for each table that Tallybook has made. It is the only proof once the files are lost.
MADE = "tallybook.made."
CONNECT_SECONDS = "10"


class SqlNamespace(Namespace):
    """The catalog's own file and tables are made with the first Iceberg table, so that looking writes nothing."""

    catalog: SqlCatalog

    def default_location(self, table: str) -> str:
        return self._below_namespace(table, self.name)

    def remove(self, name: str) -> None:
        super().remove(name)
        if self._has_made(name):
            self.catalog.update_namespace_properties(self.name, removals={MADE + name})

    def probe(self) -> None:
        super().probe()
        if file := sqlite_file(self.properties):
            LocalFolder(file.parent).probe()

    def _connect(self) -> SqlCatalog:
        url = make_url(self.properties["uri"])
        if url.get_backend_name() == "postgresql":
            url = url.update_query_dict({"connect_timeout": CONNECT_SECONDS} | dict(url.query))
        own = {"uri": url.render_as_string(hide_password=False), "init_catalog_tables": "false"}
        return SqlCatalog(self._catalog_name, **self.properties | own)

    def _is_set_up(self) -> bool:
        if (file := sqlite_file(self.properties)) and not file.exists():
            return False
        schema = inspect(self.catalog.engine)  # a kill may have come between the making of the two tables
        return all(schema.has_table(table.__tablename__) for table in (IcebergTables, IcebergNamespaceProperties))

    def _has_made(self, table: str) -> bool:
        return self.exists() and MADE + table in self.catalog.load_namespace_properties(self.name)

    def _location_of(self, table: Table) -> str:
        """A catalog that was copied with a project's folder still has the paths of the original's tables."""
        if path_of(table.location()) and "warehouse" in self.properties:
            expected = self.default_location(table.name()[-1])
            return table.location() if is_same(table.location(), expected) else expected
        return table.location()

    def _prepare(self, table: str) -> None:
        if file := sqlite_file(self.properties):
            file.parent.mkdir(parents=True, exist_ok=True)
        if not self._is_set_up() and self.properties.get("init_catalog_tables", "true").lower() != "false":
            self.catalog.create_tables()
        super()._prepare(table)
        self.catalog.update_namespace_properties(self.name, updates={MADE + table: "true"})
