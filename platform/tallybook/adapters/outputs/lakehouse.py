"""What Delta and Iceberg outputs share: the entry `keep_days`, and the error for a commit that comes second."""

from datetime import timedelta

from pydantic import Field

from tallybook.adapters.outputs.base import TableError
from tallybook.config.output_plugins import OutputPlugin


class MovedOnError(TableError):
    def __init__(self, table: str) -> None:
        super().__init__(f"Someone else has changed {table} meanwhile, so nothing was written. Run again.")


class LakehousePlugin(OutputPlugin):
    keep_days: float = Field(7, ge=0, le=36_500)
    """For how many days a replaced snapshot can still be read. An erasure or a purge removes all at once."""

    @property
    def retention(self) -> timedelta:
        return timedelta(days=self.keep_days)
