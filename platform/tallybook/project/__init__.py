"""A project: a folder with `configs/`, and the stores that its settings name."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from tallybook.adapters.lake import open_store
from tallybook.adapters.lake.based import BasedStore
from tallybook.adapters.lake.layout import OUTPUTS_FOLDER, check_format
from tallybook.adapters.lake.moves import refuse_half_moved
from tallybook.adapters.lake.overlay import Overlay
from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.store import Store
from tallybook.adapters.warehouse import open_warehouse, validate_for_warehouse
from tallybook.adapters.warehouse.base import Warehouse
from tallybook.config.configs import Configs
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.errors import ConfigError, StoreError, TallybookError, plain_system_errors

if TYPE_CHECKING:
    from tallybook.adapters.ledger.base import Ledger


@dataclass(frozen=True)
class Stores:
    """An open engine, with the lake and the warehouse that it works on."""

    lake: Store
    engine: Engine
    warehouse: Warehouse
    # In a plan, the scratch warehouses that hold other sources as the run would leave them, by the source's name.
    stand_ins: Mapping[str, Warehouse] = field(default_factory=dict)

    def refuse_respelled(self, name: str, also_stored: Iterable[str] = ()) -> None:
        """Raise if the source's deliveries are stored only under its name in another letter case.

        DuckDB, and some file systems, take the two names for one. Other stores would start a second history.
        """
        refuse_half_moved(self.lake, name)
        alike = (folder for folder in self.lake.folders() if folder.lower() == name.lower())
        stored = {*also_stored, *(folder for folder in alike if SourceLake(self.lake, folder).manifests.versions())}
        if stored and name not in stored:
            raise ConfigError(
                f"The source {name} is stored as {min(stored)}, and two sources cannot differ only in letter case. "
                f"Nothing was changed. Name its config {min(stored)} again, or keep the history under the new "
                f"spelling with `tallybook rename {min(stored)} {name}`."
            )


class Project(Configs):
    def _validate(self, source: Source) -> None:
        super()._validate(source)
        try:
            warehouse = self.settings.location("warehouse")
        except ConfigError:
            return  # an unset variable, which whatever opens the warehouse reports
        validate_for_warehouse(warehouse, source)

    def reread(self) -> "Project":
        """Return the project with the same settings, and the configs as they are now."""
        fresh = Project(self.root)
        fresh.settings = self.settings
        return fresh

    def waiting_at_most(self, seconds: float) -> "Project":
        """Return the project for a caller that cannot wait long for a lock."""
        hasty = copy(self)
        hasty.settings = self.settings.model_copy(update={"wait": min(self.settings.wait, seconds)})
        return hasty

    def store(self) -> Store:
        own = open_store(self.settings.location("lake"), self.root)
        return BasedStore(own, self.base_store) if self.settings.base else own

    def has_had_outputs(self) -> bool:
        """Return whether it has outputs, or has written to any. If not, nothing of theirs need be imported."""
        return bool(self.settings.outputs) or OUTPUTS_FOLDER in self.store().folders()

    def base_store(self) -> Store:
        """Open the lake of the environment that this one is based on. Callers only read it."""
        base = self.settings.base
        assert base
        try:
            with plain_system_errors():
                store = open_store(base.location("lake"), self.root)
                if not check_format(store):
                    where = base.address("lake", self.root)
                    raise StoreError(f"There is no lake at {where}. Check its `lake` setting, or run it first.")
        except TallybookError as error:
            error.args = (f"The environment {self.settings.env} cannot read its base, {base.env}. {error}",)
            raise
        return store

    @contextmanager
    def ledger(self) -> Iterator["Ledger"]:
        from tallybook.adapters.ledger import open_ledger  # SQLAlchemy is slow to import, and `show` needs none

        with closing(open_ledger(self.settings.location("ledger"), self.root, self.settings.wait)) as ledger:
            yield ledger

    @contextmanager
    def open_stores(self, locked_source: str | None = None, *, read_only_lake: bool = False) -> Iterator[Stores]:
        """Open the stores for loading `locked_source`, whose lock the caller holds, or for reading if it is None.

        With `read_only_lake`, whatever is written to the lake goes to a scratch folder, and is gone afterwards.
        """
        store, settings = self.store(), self.settings
        with (
            store.scratch(None if read_only_lake else locked_source) as scratch,
            closing(Engine(scratch, keep_order=locked_source is None)) as engine,
            closing(open_warehouse(settings.location("warehouse"), self.root, engine, settings.wait)) as warehouse,
        ):
            yield Stores(Overlay(store, engine.file(".lake")) if read_only_lake else store, engine, warehouse)
