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
from tallybook.config.base import EntryError, Many, Model, Place, Secret, from_environment
from tallybook.config.format_plugins import FormatContext, FormatPlugin
from tallybook.config.origin_plugins import FilesPlugin, OriginPlugin, WrapperPlugin
from tallybook.errors import ConfigError, UnreadableError

if TYPE_CHECKING:
    from tallybook.adapters.formats.base import Batch, Table
    from tallybook.adapters.formats.plugin_tables import RowTable

__all__ = [
    "Batch",
    "ChangingError",
    "ConfigError",
    "EntryError",
    "FilesPlugin",
    "FormatContext",
    "FormatPlugin",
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
    "Pattern",
    "Place",
    "RowTable",
    "Secret",
    "Table",
    "UnreadableError",
    "WrapperPlugin",
    "from_environment",
]


def __getattr__(name: str) -> Any:
    """Import the tables on demand. They need Arrow, which an origin's plugin should not add to every command."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return resolve_name(f"tallybook.adapters.formats.plugin_tables:{name}")
