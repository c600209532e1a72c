"""Origins are where a source's files come from. No step after the fetch knows which origin a file came from."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

from tallybook.adapters.origins.base import ListingRequest, Origin, OriginContext
from tallybook.adapters.origins.guarded import GuardedOrigin
from tallybook.config.origin_plugins import ORIGINS, OriginEntries, WrapperPlugin
from tallybook.config.source import Source


def open_origin(source: Source, root: Path, request: ListingRequest | None = None) -> Origin:
    """Return the source's origin, with the source's hooks, wrappers and `parts` applied to it."""
    context = OriginContext(root, source, request or ListingRequest())
    if not source.parts:
        return _wrapped(_hooked(_configured(source, context), context), context)
    from tallybook.adapters.origins.folder_deliveries import PartsOrigin

    def files_at(pattern: str) -> Origin:  # a wrapper works on each part, and not on the packed folder
        origin = _configured(source.but(files=pattern), context)
        assert origin
        return _wrapped(origin, context)

    return _hooked(PartsOrigin(source.files, source.parts.marker, files_at), context)


def _configured(source: Source, context: OriginContext) -> Origin | None:
    plugin = source.origin_plugin
    return _opened(plugin, partial(plugin.open, context)) if plugin else None


def _hooked(origin: Origin | None, context: OriginContext) -> Origin:
    if (script := context.source.script) and script.hooks & {"list_files", "extract"}:
        from tallybook.adapters.origins.scripted import HookOrigin

        return HookOrigin(script, origin, context.root)
    assert origin
    return origin


def _wrapped(origin: Origin, context: OriginContext) -> Origin:
    for entries in context.source.origin_entries:
        if isinstance(entries, WrapperPlugin):
            origin = _opened(entries, partial(entries.wrap, origin, context))
    return origin


def _opened(entries: OriginEntries, open: Callable[[], Origin]) -> Origin:
    return GuardedOrigin(type(entries), open) if ORIGINS.title_of(type(entries)) else open()
