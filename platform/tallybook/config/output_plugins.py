"""How a kind of output is declared. Ours are declared in the same way as any other."""

from abc import abstractmethod
from collections.abc import Collection
from inspect import isabstract
from pathlib import Path
from typing import Any

from tallybook.config.base import Model
from tallybook.core.plugins import Plugins


class OutputPlugin(Model):
    """The entries of one output, as the fields of a model. The field that is named like the plugin chooses it."""

    @abstractmethod
    def address(self) -> str:
        """Say where the tables are. The text is stored and shown, so it holds no secret and keeps each `${NAME}`."""

    @abstractmethod
    def open(self, context: Any) -> Any:
        """Return the `Output`, given an `OutputContext`. Import the library that writes the tables only here."""

    def local_path(self, root: Path) -> Path | None:
        """Return the folder or the file that holds the tables, if they are on this machine."""
        return None

    def out_of_reach(self) -> list[str]:
        """Name the places where erased rows may outlast `Output.forget_past`, each as a phrase for a list."""
        return []


def _misfit(found: Any, names: Collection[str]) -> str | None:
    if not (isinstance(found, type) and issubclass(found, OutputPlugin)):
        return "is no subclass of OutputPlugin"
    if isabstract(found):
        return f"does not define {' or '.join(sorted(found.__abstractmethods__))}"
    found.model_rebuild()
    if not set(names) <= {field.alias or name for name, field in found.model_fields.items()}:
        return "needs a field that is named like its entry point"
    return None


OURS = "tallybook.adapters.outputs"
OUTPUTS: Plugins[type[OutputPlugin]] = Plugins(
    "output",
    {
        "delta": f"{OURS}.delta.entries:DeltaPlugin",
        "iceberg": f"{OURS}.iceberg.entries:IcebergPlugin",
        "dlt": f"{OURS}.dlt.entries:DltPlugin",
    },
    _misfit,
    reserved=("only", "schema"),
)
