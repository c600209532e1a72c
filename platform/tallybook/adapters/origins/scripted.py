"""The origin made of a source's `list_files` and `extract` hooks, alone or on top of the configured origin."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from functools import partial
from os import PathLike, fspath
from pathlib import Path

from tallybook.adapters.hooks.running import Hooks
from tallybook.adapters.origins.base import CHUNK_BYTES, ListedFile, Origin, OriginError
from tallybook.config.script import Script


class HookOrigin:
    def __init__(self, script: Script, configured: Origin | None, root: Path) -> None:
        self._defined, self._configured, self._root = script.hooks, configured, root
        self._hooks = Hooks(script, partial(OriginError, permanent=True))

    def listing(self) -> list[ListedFile]:
        if self._configured:
            files = self._configured.listing()
            names = self._versions() if "list_files" in self._defined else None
            return [listed for listed in files if names is None or listed.name in names]
        now = datetime.now(UTC)
        return [ListedFile(name, name, now, version) for name, version in self._versions().items()]

    def _versions(self) -> dict[str, str]:
        listed = self._hooks.call("list_files")
        if isinstance(listed, str | bytes) or not isinstance(listed, Iterable):
            raise self._hooks.mistake("list_files", f"returned a {type(listed).__name__}, not a list or dict of names")
        versions = {}
        for name in self._hooks.each("list_files", listed):
            if not isinstance(name, str | PathLike) or not fspath(name).isprintable() or not fspath(name):
                raise self._hooks.mistake("list_files", "gave a name that is not a line of text")
            versions[fspath(name)] = str(listed[name]) if isinstance(listed, Mapping) else "listed"
        return versions

    def fetch(self, listed: ListedFile) -> Iterator[bytes]:
        if self._configured and "extract" not in self._defined:
            yield from self._configured.fetch(listed)
            return
        content = self._hooks.call("extract", listed.name) if "extract" in self._defined else Path(listed.name)
        for piece in self._hooks.each("extract", self._pieces(content)):
            if not isinstance(piece, bytes | bytearray | str):
                raise self._hooks.mistake("extract", f"gave a {type(piece).__name__}, not bytes, a Path or a file")
            yield piece.encode(errors="surrogatepass") if isinstance(piece, str) else bytes(piece)

    def _pieces(self, content: object) -> Iterator[object]:
        if isinstance(content, Path):
            with (self._root / content).open("rb") as file:
                yield from self._pieces(file)
        elif hasattr(content, "read"):
            while piece := content.read(CHUNK_BYTES):
                yield piece
        elif isinstance(content, Iterator | list | tuple):
            yield from content
        else:
            yield content
