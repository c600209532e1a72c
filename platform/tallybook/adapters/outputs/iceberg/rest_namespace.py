"""A namespace in a REST catalog, which chooses where its tables lie, and may hand out the credentials for that."""

import uuid
from functools import partial

from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import RESTError, ServerError
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema
from pyiceberg.table import Table
from pyiceberg.types import LongType, NestedField
from requests import Session

from tallybook.adapters.outputs.base import OutputError
from tallybook.adapters.outputs.iceberg.failures import cause_of
from tallybook.adapters.outputs.iceberg.file_io import FolderIO
from tallybook.adapters.outputs.iceberg.namespace import Namespace
from tallybook.adapters.outputs.iceberg.table import OurTable
from tallybook.adapters.outputs.lakehouse import MovedOnError
from tallybook.core.foreign_code import show_error

TIMEOUT = 10, 120  # the seconds to connect, and to wait for an answer


class _Catalog(RestCatalog):
    """pyiceberg's requests would wait for ever."""

    def _config_headers(self, session: Session) -> None:
        super()._config_headers(session)
        session.request = partial(session.request, timeout=TIMEOUT)  # type: ignore[method-assign]


class RestNamespace(Namespace):
    def identifier(self, table: str) -> tuple[str, ...]:
        return *self.name.split("."), table

    def default_location(self, table: str) -> None:
        return None

    def stage(self, name: str, schema: Schema, spec: PartitionSpec) -> OurTable:
        """Not every catalog can stage a table. In such a one, the table is there, and empty, until its first commit."""
        self._prepare(name)
        if not (staged := self._try_staging(name, schema, spec)):
            properties = self._first_properties(name)
            self.catalog.create_table(self.identifier(name), schema, partition_spec=spec, properties=properties)
        table = self.load(name) or staged
        if not table or table.position:
            raise MovedOnError(name)
        return table

    def probe(self) -> None:
        """A table that is staged and never committed shows the right to make one, and gives a folder to try."""
        name, schema = f"tallybook_probe_{uuid.uuid4().hex}", Schema(NestedField(1, "id", LongType()))
        if self.exists() and (staged := self._try_staging(name, schema, PartitionSpec())):
            if made := self.load(name):  # the catalog has made it at once
                self.catalog.purge_table(self.identifier(made.name))
            staged.folder.probe()

    def _try_staging(self, name: str, schema: Schema, spec: PartitionSpec) -> OurTable | None:
        try:
            return self._stage(name, schema, spec)
        except (RESTError, NotImplementedError) as error:
            if cause_of(error):
                raise
            return None

    def _connect(self) -> RestCatalog:
        # pyiceberg has the same default, but prints a warning with it.
        login = {"oauth2-server-uri": f"{self.properties['uri'].rstrip('/')}/v1/oauth/tokens"}
        try:
            return _Catalog(self._catalog_name, **login | self.properties)
        except (RESTError, ValueError) as error:
            if cause_of(error):
                raise
            show_error("The catalog", error)
            problem = f"Cannot use {self.title}. It gave no configuration. Check its `uri` and `warehouse`."
            raise OutputError(problem, permanent=not isinstance(error, ServerError)) from None

    def _load(self, name: str) -> Table:
        """The server reads the metadata. So what cannot be read here is its answer, which says nothing of the table."""
        try:
            return super()._load(name)
        except ValueError as error:
            raise RESTError("The answer does not describe a table.") from error

    def _io_of(self, table: Table) -> FolderIO:
        return FolderIO(table.io.properties)
