"""Redacts the files within a raw file, which may be compressed, a zip or a delivery in parts, and packs them again."""

import bz2
import gzip
import lzma
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pyarrow as pa

from tallybook.adapters.formats import archives
from tallybook.adapters.formats.expansion import Allowance, opening
from tallybook.adapters.formats.multipart import copies_of_parts, is_in_parts
from tallybook.config.coverage import DeliveryFacts
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.core.signatures import BZIP2, GZIP, XZ, ZSTD, head_of
from tallybook.erasure.redaction import Selector
from tallybook.erasure.redaction.single_file import SingleFile
from tallybook.erasure.redaction.tally import Tally
from tallybook.erasure.redaction.writers.maps import SHAPEFILE_DATA, SHAPEFILE_SUMMARIES
from tallybook.erasure.redaction.writers.zips import write_zip
from tallybook.errors import UnreadableError

COMPRESSORS: dict[bytes | tuple[bytes, ...], Callable[[Path], Any]] = {
    GZIP: lambda path: gzip.GzipFile(path, "wb", compresslevel=4, mtime=0),
    BZIP2: lambda path: bz2.BZ2File(path, "wb"),
    XZ: lambda path: lzma.LZMAFile(path, "wb", preset=1),  # noqa: SIM115
    ZSTD: lambda path: pa.output_stream(str(path), compression="zstd"),
}


class Redactor:
    """Redacts a raw file layer by layer.

    Methods return a new file for the caller to remove, or None if none is needed.
    """

    def __init__(self, engine: Engine, selectors: Sequence[Selector], *, for_hook: bool = False) -> None:
        """`for_hook` says that a `wrangle` hook reads the file, which must therefore keep its own format."""
        self._engine, self.tally = engine, Tally()
        self._unpacked = 0  # the bytes of all members other than the table, which share one allowance
        self._single = SingleFile(engine, selectors, self.tally, for_hook=for_hook)

    def redact(self, source: TableSpec, raw: Path) -> Path | None:
        with self.tally.within(None), opening(raw):
            return self._parts(source, raw) if is_in_parts(raw) else self._file(source, raw, 0, is_main=True)
        return None

    def _parts(self, source: TableSpec, raw: Path) -> Path | None:
        changed, facts = {}, source.delivery or DeliveryFacts({}, None)
        for name, copy in copies_of_parts(raw, self._engine):
            in_folders = source.model_copy(update={"delivery": replace(facts, name=f"{facts.name}/{name}")})
            with self.tally.within(name):
                if new := self._within(in_folders, copy, 0, is_main=True):
                    changed[name] = new
        return self._zip(raw, changed)

    def _file(self, source: TableSpec, path: Path, depth: int, *, is_main: bool) -> Path | None:
        if depth > archives.MAX_LAYERS:
            raise UnreadableError(archives.TOO_DEEP)
        if archives.is_plain_zip(path):
            return self._members(source, path, depth, is_main=is_main)
        head = head_of(path)
        for signature, compressor in COMPRESSORS.items():
            if head.startswith(signature):
                content = archives.unpacked_once(path, None, self._engine)
                return self._compressed(self._within(source, content, depth + 1, is_main=is_main), compressor)
        with ExitStack() as scratch:
            if (named := archives.unpacked(path, None, self._engine)) != path:  # its name alone says that it is packed
                scratch.callback(named.unlink)
            return self._single.redact(source, named, is_main=is_main)

    def _within(self, source: TableSpec, copy: Path, depth: int, *, is_main: bool) -> Path | None:
        try:
            return self._file(source, copy, depth, is_main=is_main)
        finally:
            copy.unlink()

    def _compressed(self, new: Path | None, compressor: Callable[[Path], Any]) -> Path | None:
        if not new:
            return None
        with new.open("rb") as content, compressor(target := self._engine.file(".packed")) as packed:
            shutil.copyfileobj(content, packed)
        if _is_too_tight(target, [new]):
            with new.open("rb") as content, gzip.GzipFile(target, "wb", compresslevel=0, mtime=0) as packed:
                shutil.copyfileobj(content, packed)
        new.unlink()
        return target

    def _members(self, source: TableSpec, path: Path, depth: int, *, is_main: bool) -> Path | None:
        with archives.reading_archive(), ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
        if len(set(names)) < len(names):
            self.tally.add_problem("The zip has two members of one name, and only the last can be searched.")
        main = None
        with suppress(UnreadableError):  # if no one member is the table, all are searched as other tables
            main = archives.table_member(path, source.format.member) if is_main else None
        shapefiles = [name for name in names if name.lower().endswith(".shp") and not archives.is_system_file(name)]
        theirs = {name[:-4].lower() + end for name in shapefiles for end in (*SHAPEFILE_DATA, *SHAPEFILE_SUMMARIES)}
        changed = {}
        for name in dict.fromkeys(name for name in names if name.lower() not in theirs):
            # What an operating system has left in the zip is searched only if it can be read.
            with self.tally.within(name), suppress(UnreadableError) if archives.is_system_file(name) else nullcontext():
                Allowance.current().require_bytes(self._unpacked if name != main else 0)
                copy = archives.unpacked_once(path, name, self._engine)
                self._unpacked += copy.stat().st_size if name != main else 0
                if new := self._within(source, copy, depth + 1, is_main=name == main):
                    changed[name] = new
        result = self._zip(path, changed)
        for name in shapefiles:  # a Shapefile is several members, and so is read from the zip itself
            chosen = source.model_copy(update={"format": source.format.model_copy(update={"member": name})})
            with self.tally.within(name):
                if new := self._single.redact(chosen, result or path, is_main=name == main):
                    result = new.replace(result) if result else new
        return result

    def _zip(self, path: Path, changed: dict[str, Path]) -> Path | None:
        if not changed:
            return None
        write_zip(path, changed, target := self._engine.file(".zip"))
        if _is_too_tight(target, changed.values()):
            write_zip(path, changed, target, compress=False)
        for file in changed.values():
            file.unlink()
        return target


def _is_too_tight(packed: Path, contents: Iterable[Path]) -> bool:
    """Tell whether the rewritten files compress so well that the readers would refuse the archive as a zip bomb."""
    try:
        for content in contents:
            archives.require_within(Allowance(packed.stat().st_size), content)
    except UnreadableError:
        return True
    return False
