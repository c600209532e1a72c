"""A project's settings, from `tallybook.yaml` and from the environment variables that override it."""

import os
from pathlib import Path

from pydantic import Field, NonNegativeFloat

from tallybook.config import document
from tallybook.config.base import Model, from_environment
from tallybook.config.operations import Alerts, Retries
from tallybook.config.store_paths import URL_FORMS, refuse_connection_string
from tallybook.core.plugins import scheme_of

FILE_NAME = "tallybook.yaml"


class Settings(Model):
    lake: str = "data/lake"
    """Where raw files, staged tables and manifests are kept: a folder or s3://bucket/prefix."""
    warehouse: str = "data/warehouse.duckdb"
    """Where the history is: a DuckDB path, a postgresql:// URL or bigquery://PROJECT."""
    ledger: str | None = None
    """A SQLite path or a postgresql:// URL. By default, in a Postgres warehouse, or else data/ledger.sqlite."""
    broker: str | None = None
    """A redis:// URL. With one, Dagster's runs go to `tallybook serve worker`, on any number of machines."""
    spark: str = Field("local[*]", repr=False)
    """For sources with `engine: spark`: a Spark master, or a Spark Connect URL, which is never shown."""
    console_url: str | None = Field(None, pattern=r"^https?://[\w.:\[\]-]+/?$")
    """Where people open the console, such as https://tallybook.example.com. Dagster and alerts link to it."""
    wait: NonNegativeFloat = 15
    """Seconds to wait for another process to finish with a source or the warehouse."""
    retries: Retries = Field(default_factory=Retries)
    """How temporary errors are retried."""
    alerts: Alerts = Field(default_factory=Alerts)
    """Who is told of a failure, a hold or an overdue delivery."""

    def link(self, page: str) -> str | None:
        """Return the URL of one of the console's pages, or None if the console's address is not known."""
        return f"{self.console_url.rstrip('/')}/{page}" if self.console_url else None

    def location(self, store: str) -> str:
        """Return the path or URL of the lake, the warehouse, the ledger or the broker. It may hold a password."""
        if stated := getattr(self, store):
            location = from_environment(stated)
            if store in URL_FORMS:
                refuse_connection_string(store, location)
            return location
        warehouse = self.location("warehouse")
        return warehouse if scheme_of(warehouse) in ("postgresql", "postgres") else "data/ledger.sqlite"


def read_settings(root: Path) -> Settings:
    path = root / FILE_NAME
    settings = document.read(path, FILE_NAME, Settings) if path.exists() else Settings()
    overrides = {
        entry: value
        for entry in ("lake", "warehouse", "ledger", "spark", "broker", "console_url", "wait")
        if (value := os.environ.get(f"TALLYBOOK_{entry.upper()}"))
    }
    return document.validate({**settings.model_dump(exclude_unset=True), **overrides}, "the environment", Settings)
