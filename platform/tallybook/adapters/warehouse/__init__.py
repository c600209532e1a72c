"""Warehouses: where the history is kept for people to query."""

from pathlib import Path

from tallybook.adapters.warehouse.base import Warehouse
from tallybook.adapters.warehouse.derived import NoDerivedTables
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.plugins import LOCAL, adapter_for, load, scheme_of

WAREHOUSES = {
    LOCAL: "tallybook.adapters.warehouse.duckdb:DuckDBWarehouse",
    **dict.fromkeys(("postgresql", "postgres"), "tallybook.adapters.warehouse.postgres.adapter:PostgresWarehouse"),
    "bigquery": "tallybook.adapters.warehouse.bigquery.adapter:BigQueryWarehouse",
}
# Each adapter's DIALECT, for `check`, which works without the warehouse and its driver.
DIALECTS = {LOCAL: "duckdb", "postgresql": "postgres", "postgres": "postgres", "bigquery": "bigquery"}
# A warehouse has a validator if it cannot store every source that a config can describe.
VALIDATORS = {"bigquery": "tallybook.adapters.warehouse.bigquery.restrictions:validate"}


def open_warehouse(location: str, root: Path, engine: Engine, wait: float) -> Warehouse:
    warehouse: Warehouse = adapter_for(location, WAREHOUSES, "The warehouse")(location, root, engine, wait)
    return warehouse


def open_scratch_warehouse(file: Path, engine: Engine) -> Warehouse:
    """Open a warehouse for one command's own use. It is hardly read, so it keeps no derived tables."""
    warehouse = open_warehouse(file.name, file.parent, engine, 0)
    warehouse.derived = NoDerivedTables(warehouse)
    return warehouse


def validate_for_warehouse(location: str, source: Source) -> None:
    """Raise EntryError if the warehouse at this location cannot store the source."""
    if validate := VALIDATORS.get(scheme_of(location)):
        load(validate, "The warehouse")(source)
