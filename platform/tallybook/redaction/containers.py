"""Redacts the files within a raw file, which may be compressed, a zip or a delivery in parts, and packs them again."""

import bz2
import gzip
import lzma
import shutil
from collections.abc import Callable, Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

import pyarrow as pa

from tallybook.config.coverage import DeliveryFacts
from tallybook.config.format import Format
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.formats import archives
from tallybook.formats.detection import head_of
from tallybook.formats.joined import naming
from tallybook.formats.multipart import copies_of_parts, is_blank, is_in_parts
from tallybook.lake.layout import PARTS_LABEL
from tallybook.redaction import Selector
from tallybook.redaction.single_file import SingleFile

COMPRESSORS: dict[bytes | tuple[bytes, ...], Callable[[Path], Any]] = {
    archives.GZIP: lambda path: gzip.GzipFile(path, "wb", compresslevel=4, mtime=0),
    archives.BZIP2: lambda path: bz2.BZ2File(path, "wb"),
    archives.XZ: lambda path: lzma.LZMAFile(path, "wb", preset=1),  # noqa: SIM115
    archives.ZSTD: lambda path: pa.output_stream(str(path), compression="zstd"),
}
SHAPEFILE_PARTS = (".shp", ".shx", ".dbf", ".prj", ".cpg", ".sbn", ".sbx", ".qix", ".qmd", ".shp.xml")
Result = tuple[Path | None, int]  # the new file, or None if nothing matches, and the rows taken out


class Redactor:
    def __init__(self, engine: Engine, selectors: Sequence[Selector], *, keep_format: bool = False) -> None:
        """With `keep_format`, a file is only ever rewritten in its own format, and a zip keeps its other members."""
        self._engine, self._selectors, self._keep_format = engine, selectors, keep_format
        self._fits = False  # whether the table that was read last has the configured columns
        self.uncomputed: set[str] = set()  # the columns to search by whose inputs some table lacks

    def redact(self, source: TableSpec, raw: Path) -> Result:
        return self._parts(source, raw) if is_in_parts(raw) else self._file(source, raw, 0)

    def _parts(self, source: TableSpec, raw: Path) -> Result:
        parts, rows, is_changed = {}, 0, False
        facts = source.delivery or DeliveryFacts({}, None)
        with ExitStack() as scratch:
            for name, copy in copies_of_parts(raw, self._engine):
                scratch.callback(copy.unlink)
                with naming(name):
                    in_folders = source.model_copy(update={"delivery": replace(facts, name=f"{facts.name}/{name}")})
                    new, count = self._file(in_folders, copy, 0)
                if new:
                    scratch.callback(new.unlink)
                parts[name], rows, is_changed = new or copy, rows + count, is_changed or bool(new)
            return self._zip({PARTS_LABEL: None, **parts}, ZIP_STORED) if is_changed else None, rows

    def _file(self, source: TableSpec, path: Path, depth: int) -> Result:
        head = head_of(path)
        if depth > archives.MAX_LAYERS:
            raise UnreadableError(archives.TOO_DEEP)
        if is_blank(path):
            return None, 0
        if archives.is_plain_zip(path):
            return self._members(source, path, depth)
        for signature, compressor in COMPRESSORS.items():
            if head.startswith(signature):
                return self._compressed(source, path, depth, compressor)
        with ExitStack() as scratch:
            if (named := archives.unpacked(path, None, self._engine)) != path:  # its name alone says that it is packed
                scratch.callback(named.unlink)
            return self._table(source, named)

    def _table(self, source: TableSpec, path: Path) -> Result:
        file = SingleFile(self._engine, source, path, self._selectors)
        result = file.redact(keep_format=self._keep_format)
        self._fits = file.fits
        self.uncomputed = self.uncomputed.union(file.uncomputed)
        return result

    def _compressed(self, source: TableSpec, path: Path, depth: int, compressor: Callable[[Path], Any]) -> Result:
        new, rows = self._within(source, archives.unpacked_once(path, None, self._engine), depth)
        if not new:
            return None, 0
        with new.open("rb") as content, compressor(target := self._engine.file(".packed")) as packed:
            shutil.copyfileobj(content, packed)
        new.unlink()
        return target, rows

    def _within(self, source: TableSpec, copy: Path, depth: int) -> Result:
        try:
            return self._file(source, copy, depth + 1)
        finally:
            copy.unlink()

    def _members(self, source: TableSpec, path: Path, depth: int) -> Result:
        """Redact a zip. If its table has rows to erase, the other members go, as they may repeat those in any shape."""
        with archives.reading_archive(), ZipFile(path) as archive:
            names = [member.filename for member in archive.infolist() if not member.is_dir()]
        main, new, rows = None, None, 0
        with suppress(UnreadableError):  # if no one member is the table, all are searched alike
            main = archives.table_member(path, source.format.member)
        if main and main.lower().endswith(".shp"):
            new, rows = self._table(source, path)
            if new:
                return new, rows
            own = {main[:-4].lower() + ending for ending in SHAPEFILE_PARTS}
            others = [name for name in names if name.lower() not in own]
        else:
            others = [name for name in names if name != main]
            if main:
                new, rows = self._within(source, archives.unpacked_once(path, main, self._engine), depth)
            if main and new and self._fits and not self._keep_format:
                try:
                    return self._zip({main: new}, ZIP_DEFLATED), rows
                finally:
                    new.unlink()
        with ExitStack() as scratch:
            changed: dict[str, Path] = {main: new} if main and new else {}
            scratch.callback(_remove, changed.values())
            unreadable, of_table = {}, self.uncomputed
            for name in others:
                try:
                    if new := self._other_member(source, path, name, depth):
                        changed[name] = new
                except UnreadableError as error:
                    unreadable[name] = error
            if main:  # the other members are not meant to have the columns
                self.uncomputed = of_table
            if unreadable and not (changed and main and not self._keep_format):
                name, cause = next(iter(unreadable.items()))
                raise UnreadableError(f"The zip's member {name} cannot be searched. {cause}")
            if not changed:
                return None, 0
            for name in names:
                if name not in changed and name not in unreadable:
                    changed[name] = archives.unpacked_once(path, name, self._engine)
            return self._zip({name: changed[name] for name in names if name in changed}, ZIP_DEFLATED), rows

    def _other_member(self, source: TableSpec, path: Path, name: str, depth: int) -> Path | None:
        """Redact a member that is not the table. It need not be written as `format` says."""
        if any(map(archives.SYSTEM_FILES.match, PurePosixPath(name.lower()).parts)):
            return None
        plain = source.model_copy(update={"format": Format(encoding=source.format.encoding), "explode": None})
        with suppress(UnreadableError):
            if new := self._within(source, archives.unpacked_once(path, name, self._engine), depth)[0]:
                return new
        return self._within(plain, archives.unpacked_once(path, name, self._engine), depth)[0]

    def _zip(self, members: dict[str, Path | None], compression: int) -> Path:
        """Pack files under these names. None stands for an empty member."""
        with ZipFile(target := self._engine.file(".zip"), "w") as archive:
            for name, file in members.items():
                member = ZipInfo(name)
                member.compress_type = compression
                with archive.open(member, "w", force_zip64=bool(file)) as packed:
                    if file:
                        with file.open("rb") as content:
                            shutil.copyfileobj(content, packed)
        return target


def _remove(files: Iterable[Path]) -> None:
    for file in files:
        file.unlink()
