"""All that a plugin imports from Tallybook. docs/plugins.md is the manual, and `tallybook.testing` has the suites."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from tallybook.adapters.origins.base import (
    ChangingError,
    Known,
    ListedFile,
    ListingRequest,
    LoginError,
    Origin,
    OriginContext,
    OriginError,
)
from tallybook.adapters.origins.pattern import Pattern
from tallybook.adapters.outputs.base import (
    Change,
    ForeignTableError,
    Found,
    InexactError,
    Keys,
    Output,
    OutputContext,
    OutputError,
    Rows,
    TableError,
    Tail,
)
from tallybook.config.base import EntryError, Many, Model, Place, Secret, from_environment
from tallybook.config.format_plugins import FormatContext, FormatPlugin
from tallybook.config.origin_plugins import FilesPlugin, OriginPlugin, WrapperPlugin
from tallybook.config.output_plugins import OutputPlugin
from tallybook.errors import ConfigError, UnreadableError

if TYPE_CHECKING:
    from tallybook.adapters.formats.base import Batch, Table
    from tallybook.adapters.formats.plugin_tables import RowTable

__all__ = [
    "Batch",
    "Change",
    "ChangingError",
    "ConfigError",
    "EntryError",
    "FilesPlugin",
    "ForeignTableError",
    "FormatContext",
    "FormatPlugin",
    "Found",
    "InexactError",
    "Keys",
    "Known",
    "ListedFile",
    "ListingRequest",
    "LoginError",
    "Many",
    "Model",
    "Origin",
    "OriginContext",
    "OriginError",
    "OriginPlugin",
    "Output",
    "OutputContext",
    "OutputError",
    "OutputPlugin",
    "Pattern",
    "Place",
    "RowTable",
    "Rows",
    "Secret",
    "Table",
    "TableError",
    "Tail",
    "UnreadableError",
    "WrapperPlugin",
    "from_environment",
]


def __getattr__(name: str) -> Any:
    """Import the tables on demand. They need Arrow, which an origin's plugin should not add to every command."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"tallybook.adapters.formats.plugin_tables:{name}")
