"""How long a lakehouse table keeps its old snapshots. Delta and Iceberg outputs share the entry."""

from datetime import timedelta

from pydantic import Field

from tallybook.config.output_plugins import OutputPlugin


class LakehousePlugin(OutputPlugin):
    keep_days: float = Field(7, ge=0, le=36_500)
    """For how many days a replaced snapshot can still be read. An erasure or a purge removes all at once."""

    @property
    def retention(self) -> timedelta:
        return timedelta(days=self.keep_days)
