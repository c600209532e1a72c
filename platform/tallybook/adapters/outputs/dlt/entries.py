"""The entries of a dlt output. This module imports neither dlt nor a driver."""

import re
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import parse_qsl

from pydantic import Field, field_validator, model_validator

from tallybook.adapters.outputs.dlt.destinations import DESTINATIONS, WITHOUT_TABLES
from tallybook.config.base import EntryError, from_environment, one_of, with_defaults
from tallybook.config.output_plugins import OutputPlugin

if TYPE_CHECKING:
    from tallybook.adapters.outputs.base import Output, OutputContext

# The fields of credentials and options that say where a database is. Any other may be a secret.
PLACES = ("host", "server_hostname", "unix_socket", "port", "project_id", "catalog", "database")
URL = re.compile(r"[\w+]+://(?:[^?]*@|[^/]*@)?(?P<place>[^@?]*)(?:\?(?P<query>.*))?", re.DOTALL)
LOGIN = re.compile(r"(?<=://)[^:/]*:.*@", re.DOTALL)  # up to the last @, since a password may have any character


class DltPlugin(OutputPlugin):
    dlt: str
    """The destination: snowflake, databricks, bigquery, redshift, clickhouse, mssql, synapse, fabric, postgres,
    duckdb, motherduck, mysql, mariadb, or sqlalchemy for any other database that SQLAlchemy reaches."""
    credentials: str | dict[str, Any]
    """A URL such as `"${SNOWFLAKE_URL}"`, or a mapping of the fields that dlt has for the destination's credentials.
    For DuckDB, the path of a file."""
    schema_: str = Field("history", alias="schema")
    """The schema that gets the tables. It is a database in MySQL, and a prefix of the tables' names in ClickHouse."""
    options: dict[str, Any] = Field(default_factory=dict)
    """Further settings that dlt has for the destination, such as BigQuery's `location` or Snowflake's `stage_name`."""
    staging: dict[str, Any] | None = None
    """A bucket through which the rows are loaded: the `bucket_url` and `credentials` of dlt's filesystem destination.
    No destination needs one, but Redshift is slow without."""

    @field_validator("dlt")
    @classmethod
    def _holds_tables(cls, name: str) -> str:
        if name in WITHOUT_TABLES:
            raise ValueError(
                f"dlt cannot keep a history's table in {name}. For tables in a folder or a bucket, use an output "
                "with `delta` or `iceberg` in place of `dlt`."
            )
        return one_of(name, DESTINATIONS, "a destination that Tallybook writes to")

    @field_validator("schema_")
    @classmethod
    def _is_plain(cls, name: str) -> str:
        """dlt puts the name into connection options and paths without quoting it."""
        if not re.fullmatch(r"[\w-]{1,63}", name) or len(name.encode()) > 63:
            raise ValueError("a schema's name has letters, digits, _ and -, and at most 63 bytes.")
        return name

    @model_validator(mode="after")
    def _suit_the_destination(self) -> Self:
        if self.staging is not None and not DESTINATIONS[self.dlt].takes_staging:
            raise EntryError("staging", problem=f"is not for {self.dlt}, which is sent its rows directly.")
        if self.staging is not None and "bucket_url" not in self.staging:
            raise EntryError("staging", problem="needs a `bucket_url`.")
        stated = with_defaults(self.credentials)
        if self.dlt == "duckdb":
            if not isinstance(stated, str) or re.match(r"$|:|md:|motherduck:|(?!duckdb:///)\w+://", stated):
                raise EntryError("credentials", problem="should be the path of a DuckDB file.")
        elif isinstance(stated, str) and not re.fullmatch(r"\$\{\w+\}|[\w+]+://.*", stated, re.DOTALL):
            raise EntryError("credentials", problem='should be a URL, a mapping, or a variable as in "${NAME}".')
        return self

    def address(self) -> str:
        stated = with_defaults(self.credentials)
        parts, fields = [self.dlt], dict(self.options)
        if isinstance(stated, dict):
            fields |= stated
        elif url := URL.fullmatch(LOGIN.sub("", stated)):
            parts.append(url["place"])
            fields |= parse_qsl(url["query"] or "")
        else:
            parts.append(stated)
        places = [f"{name} {with_defaults(fields[name])}" for name in PLACES if name in fields]
        return ", ".join([" ".join(parts), *places, f"schema {self.schema_}"])

    def local_path(self, root: Path) -> Path | None:
        if self.dlt != "duckdb":
            return None
        return root / Path(filled_in(self.credentials).removeprefix("duckdb:///")).expanduser()

    def out_of_reach(self) -> list[str]:
        bucket = ["old versions of the files in the staging bucket, if it keeps them"] if self.staging else []
        return [*DESTINATIONS[self.dlt].out_of_reach, *bucket]

    def open(self, context: "OutputContext") -> "Output":
        from tallybook.adapters.outputs.dlt.output import open_output

        return open_output(self, context)


def filled_in(value: Any) -> Any:
    """Replace each `${NAME}` in an entry, at any depth."""
    if isinstance(value, dict):
        return {name: filled_in(inner) for name, inner in value.items()}
    if isinstance(value, list):
        return list(map(filled_in, value))
    return from_environment(with_defaults(value)) if isinstance(value, str) else value
