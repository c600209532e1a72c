"""Makes dlt's client from an output's entries, connects it, and says why if that fails."""

import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, ClassVar

import dlt
from dlt.common.configuration.exceptions import ConfigFieldMissingException, LookupTraces
from dlt.common.exceptions import MissingDependencyException
from sqlalchemy import make_url

from tallybook.adapters.outputs.base import OutputContext, OutputError
from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS
from tallybook.adapters.outputs.dlt.entries import DltPlugin, filled_in
from tallybook.core.foreign_code import show_error
from tallybook.errors import TallybookError, suggest

REFUSED_LOGIN = re.compile(
    r"authenticat|password|access denied|permission denied|login failed|unauthori[sz]ed|forbidden|invalid.(grant|token)"
    r"|access token|JWT|pg_hba|not permitted|locked|unknown database|(database|role) .* does not exist",
    re.IGNORECASE,
)


class Connection:
    destination: ClassVar[str]  # dlt's name for it
    fixed_options: ClassVar[Mapping[str, Any]] = {}  # those that the user may not choose

    def __init__(self, entries: DltPlugin, context: OutputContext, *, writes: bool) -> None:
        """Connect, or raise an OutputError that quotes no credential."""
        self.entries, self.context, self.writes = entries, context, writes
        self.client: Any = None
        try:
            self.client = self._client()
            self.sql = self.client.sql_client
            self._connect()
        except BaseException as error:
            self.close()
            if isinstance(error, TallybookError) or not isinstance(error, Exception):
                raise
            raise self._explained(error) from None

    def _client(self) -> Any:
        factory = getattr(dlt.destinations, self.destination)
        options = filled_in(self.entries.options)
        known = factory.spec.get_resolvable_fields().keys() - {"credentials", *self.fixed_options}
        for option in options.keys() - known:
            raise OutputError(f"`options` cannot have {option}. {suggest(option, sorted(known))}", permanent=True)
        self.staging = self._staging()
        if self.staging:
            options["staging_config"] = self.staging.config
        return self._client_of(factory(credentials=self._credentials(), **options, **self.fixed_options))

    def _staging(self) -> Any:
        if not self.entries.staging:
            return None
        return self._client_of(
            dlt.destinations.filesystem(**filled_in(self.entries.staging), as_staging_destination=True)
        )

    def _client_of(self, destination: Any) -> Any:
        destination.config_params["enable_dataset_name_normalization"] = False
        return destination.client(dlt.Schema("tallybook"), destination.spec()._bind_dataset_name(self.entries.schema_))

    def _credentials(self) -> Any:
        credentials = filled_in(self.entries.credentials)
        if isinstance(credentials, str) and re.match(r"[\w+]+://", credentials):
            url = make_url(credentials)
            if "@" in f"{url.host}{url.database}":  # a driver's error would quote that part of the password
                raise OutputError("Its URL has a stray @. Within a password, write that as %40.", permanent=True)
        return credentials

    def _connect(self) -> None:
        self.sql.open_connection()

    def _explained(self, error: Exception) -> OutputError:
        name = self.entries.dlt
        if isinstance(error, ImportError | MissingDependencyException):
            bucket = " and dlt's extra for the staging bucket (s3, gs or az)" if self.entries.staging else ""
            return OutputError(
                f"{name} needs a driver: pip install {DESTINATIONS[name].install}{bucket}", permanent=True
            )
        if isinstance(error, ConfigFieldMissingException):
            return OutputError(f"The entries for {name} lack {', '.join(_missing(error.traces))}.", permanent=True)
        if self.client is None:
            if "ODBC driver" in str(error):
                return OutputError(f"{name} needs Microsoft's ODBC Driver 18 for SQL Server.", permanent=True)
            return OutputError(  # dlt's message may quote the credentials
                f"dlt cannot use the `credentials`, `options` or `staging` for {name} ({type(error).__name__}). "
                "Compare them with dlt's page on that destination.",
                permanent=True,
            )
        show_error(f"Connecting to {name}", error)
        if REFUSED_LOGIN.search(str(error)):
            return OutputError(
                f"{name} refused the login, or has no such database. Check `credentials`.", permanent=True
            )
        return OutputError(f"{name} cannot be reached. Check that it is running, and the address in `credentials`.")

    def close(self) -> None:
        """Close the connection, which takes back an open transaction."""
        with suppress(Exception):
            self.sql.close_connection()


def _missing(traces: Mapping[str, Any]) -> list[str]:
    """Name the fields that dlt has not found, also those within `credentials`."""
    fields = []
    for field, tried in traces.items():
        inner = next((trace.traces for trace in tried if isinstance(trace, LookupTraces)), None)
        fields += _missing(inner) if inner else [field]
    return fields
