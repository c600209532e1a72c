"""A database in the AWS Glue Data Catalog."""

from pyiceberg.catalog.glue import GlueCatalog
from pyiceberg.exceptions import NoSuchIcebergTableError, NoSuchPropertyException
from pyiceberg.table import Table

from tallybook.adapters.outputs.base import ForeignTableError
from tallybook.adapters.outputs.iceberg.namespace import Namespace
from tallybook.adapters.outputs.iceberg.properties import Properties
from tallybook.adapters.outputs.iceberg.table import POSITION

RETRIES = 2  # pyiceberg's ten would keep a run waiting for minutes


class GlueNamespace(Namespace):
    """Glue has the names of databases and tables in lower case."""

    catalog: GlueCatalog

    def __init__(self, properties: Properties, name: str) -> None:
        super().__init__(properties, name.lower())

    def identifier(self, table: str) -> tuple[str, ...]:
        return self.name, table.lower()

    def default_location(self, table: str) -> str:
        return self._below_namespace(table.lower(), f"{self.name}.db")

    def _connect(self) -> GlueCatalog:
        retries = {"glue.max-retries": int(self.properties.get("glue.max-retries", RETRIES))}
        return GlueCatalog(self._catalog_name, **self.properties | retries)

    def _load(self, name: str) -> Table:
        try:
            return super()._load(name)
        except (NoSuchIcebergTableError, NoSuchPropertyException):  # it is a view, or has another format
            raise ForeignTableError(name) from None

    def _has_made(self, table: str) -> bool:
        """pyiceberg copies a table's properties to Glue, and other writers leave them there."""
        found = self.catalog.glue.get_table(DatabaseName=self.name, Name=table.lower())["Table"]
        return POSITION in found.get("Parameters", ())
