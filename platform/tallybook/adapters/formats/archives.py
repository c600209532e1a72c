"""Unpacks gz, bz2, xz, zst and zip. The first bytes decide, since a download may be unpacked but keep its name."""

import bz2
import copy
import gzip
import lzma
import re
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from functools import partial
from io import BufferedIOBase
from pathlib import Path, PurePosixPath
from typing import IO
from zipfile import ZIP_BZIP2, ZIP_LZMA, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

import pyarrow as pa

from tallybook.adapters.formats.expansion import Allowance, out_of_memory
from tallybook.config.format_plugins import ENDINGS, PACKED_ENDINGS, TEXT_ENDINGS, is_foreign
from tallybook.core.engine import Engine
from tallybook.core.signatures import BZIP2, COMPRESSED, EMPTY_ZIP, GZIP, PACKED, XZ, ZIP, ZSTD, head_of
from tallybook.errors import UnreadableError, some

MAX_LAYERS = 3
CHUNK_BYTES = 1 << 20
LZMA_READ_BYTES = 1 << 13
PACKED_EXTENSIONS = tuple(f".{ending}" for ending in PACKED_ENDINGS)
SYSTEM_FILES = re.compile(r"__macosx|thumbs\.db|desktop\.ini|\.[^.]|~\$")
CUT_OFF = "The file is a cut-off or damaged archive. Ask for it again."
ENCRYPTED = "The zip is encrypted with a password. Ask for it without one."
TOO_DEEP = f"The file is packed more than the limit of {MAX_LAYERS} times over."
WORKBOOK_PARTS = {"[Content_Types].xml", "xl/workbook.xml", "META-INF/manifest.xml"}
DOCUMENTATION = ("readme", "license", "licence")


def seems_packed(path: Path) -> bool:
    return head_of(path).startswith(PACKED) or path.name.lower().endswith(PACKED_EXTENSIONS)


def unpacked(path: Path, member: str | None, engine: Engine) -> Path:
    """Return the file itself if it is not packed, or else a scratch file with the extension of its content."""
    file, name = path, _inner_name(path.name)
    for _ in range(MAX_LAYERS + 1):
        with ExitStack() as stack:
            with reading_archive():
                stream, name = _open(file, name, member, stack)
            if stream is None:
                break
            if file != path:
                stack.callback(file.unlink)
            file = engine.file(_extension(name))
            _copy(stream, file, path.stat().st_size)
    else:
        file.unlink()
        raise UnreadableError(TOO_DEEP)
    if file == path and name != path.name:
        if any(signature.startswith(head_of(path)) for signature in PACKED):
            raise UnreadableError(CUT_OFF)  # it ends before its signature does
        file = engine.file(_extension(name))
        file.symlink_to(path.resolve())
    return file


def unpacked_once(path: Path, name: str | None, engine: Engine) -> Path:
    """Return a scratch copy of a compressed file's content, or of the zip's member with exactly this name."""
    with ExitStack() as stack:
        with reading_archive():
            if name is None:
                stream, _ = _open(path, "", None, stack)
            elif (archive := stack.enter_context(ZipFile(path))).getinfo(name).flag_bits & 1:
                raise UnreadableError(ENCRYPTED)
            else:
                stream = _open_member(archive, archive.getinfo(name), stack)
        assert stream
        _copy(stream, file := engine.file(_extension(_inner_name(name or path.name))), path.stat().st_size)
    return file


def is_compressed(path: Path) -> bool:
    """Tell whether the file is gz, bz2, xz or zst."""
    return head_of(path).startswith(COMPRESSED)


def is_plain_zip(path: Path) -> bool:
    """Tell whether the file is a zip other than a workbook."""
    if not head_of(path).startswith((ZIP, EMPTY_ZIP)):
        return False
    with reading_archive(), ZipFile(path) as archive:
        return not WORKBOOK_PARTS & set(archive.namelist())


def is_system_file(name: str) -> bool:
    """Tell whether a zip's member is hidden, or was put there by an operating system."""
    return any(map(SYSTEM_FILES.match, PurePosixPath(name.lower()).parts))


def table_member(path: Path, member: str | None) -> str:
    """Return the name of the zip's member that is read as the table."""
    pattern = member or ("*.shp" if is_zipped_shapefile(path, member) else None)
    with reading_archive(), ZipFile(path) as archive:
        return _member(archive, pattern).filename


def is_zipped_shapefile(path: Path, member: str | None) -> bool:
    """Return whether the file is a zip whose table is a Shapefile, which is several files."""
    if not head_of(path).startswith((ZIP, EMPTY_ZIP)):
        return False
    with reading_archive(), ZipFile(path) as archive:
        has_one = any(name.lower().endswith(".shp") for name in archive.namelist())
        return has_one and _member(archive, member or "*.shp").filename.lower().endswith(".shp")


@contextmanager
def unpack_shapefile(path: Path, member: str | None, engine: Engine) -> Iterator[Path]:
    """Yield a scratch copy of a zip's .shp file, with the files that belong to it beside it."""
    shp = engine.file(".shp")
    with ExitStack() as copies:
        with reading_archive(), ZipFile(path) as archive:
            stem = _member(archive, member or "*.shp").filename.lower().removesuffix(".shp")
            names = {name.lower(): name for name in archive.namelist()}
            for ending in ".shp", ".shx", ".dbf", ".prj", ".cpg":
                if stem + ending in names:
                    with ExitStack() as stack:
                        stream = _open_member(archive, archive.getinfo(names[stem + ending]), stack)
                        _copy(stream, shp.with_suffix(ending), path.stat().st_size)
                    copies.callback(shp.with_suffix(ending).unlink)
                elif ending in (".shx", ".dbf"):
                    raise UnreadableError(f"The Shapefile in the zip lacks its {ending} file. Ask for it again.")
        yield shp


@contextmanager
def reading_archive() -> Iterator[None]:
    """Turn the errors of unpacking into UnreadableError, unless the disk is at fault."""
    try:
        yield
    except MemoryError:  # xz and zstd state how much memory unpacking them needs
        raise out_of_memory() from None
    except NotImplementedError:
        raise UnreadableError("The zip uses a rare compression method. Pack it with plain Deflate, or gzip.") from None
    except (BadZipFile, EOFError, OSError, ValueError, zlib.error, lzma.LZMAError) as error:
        if isinstance(error, OSError) and error.errno not in (None, 22):  # 22: a seek to a damaged offset
            raise  # the disk is at fault, not the file
        raise UnreadableError(CUT_OFF) from None


def _open(file: Path, name: str, member: str | None, stack: ExitStack) -> tuple[IO[bytes] | BufferedIOBase | None, str]:
    """Open one layer of packing. Return a stream of the content and its name, or None if the file is not packed."""
    head = head_of(file)
    if head.startswith(GZIP):
        return stack.enter_context(gzip.GzipFile(file)), name
    if head.startswith(BZIP2):
        return stack.enter_context(bz2.BZ2File(file)), name
    if head.startswith(XZ):
        return stack.enter_context(lzma.LZMAFile(file)), name
    if head.startswith(ZSTD):
        return stack.enter_context(pa.input_stream(str(file), compression="zstd")), name
    if head.startswith((ZIP, EMPTY_ZIP)):
        archive = stack.enter_context(ZipFile(file))
        if not WORKBOOK_PARTS & set(archive.namelist()):
            chosen = _member(archive, member)
            return _open_member(archive, chosen, stack), _inner_name(chosen.filename)
    return None, name


def _open_member(archive: ZipFile, member: ZipInfo, stack: ExitStack) -> IO[bytes] | BufferedIOBase:
    """Open a zip's member so that one read unpacks a bounded amount, which `zipfile` ensures only for Deflate."""
    if member.compress_type == ZIP_BZIP2:
        as_stored = copy.copy(member)
        as_stored.compress_type, as_stored.file_size = ZIP_STORED, member.compress_size
        del as_stored.CRC  # it is that of the unpacked bytes, and bzip2 checks those itself
        return stack.enter_context(bz2.BZ2File(stack.enter_context(archive.open(as_stored))))
    stream = stack.enter_context(archive.open(member))
    return _InSmallReads(stream) if member.compress_type == ZIP_LZMA else stream


class _InSmallReads(BufferedIOBase):
    """Reads an LZMA member a little at a time, since each byte that `zipfile` reads may unpack to 7,000."""

    def __init__(self, stream: IO[bytes]) -> None:
        self._stream = stream

    def read(self, size: int | None = -1) -> bytes:
        return self._stream.read(LZMA_READ_BYTES)


def _member(archive: ZipFile, pattern: str | None) -> ZipInfo:
    """Return the zip's member that matches `format.member` or, with no pattern, its only file of data."""
    files = {PurePosixPath(info.filename.lower()): info for info in archive.infolist() if not info.is_dir()}
    names = [name for name in files if not is_system_file(str(name))]
    if pattern:
        wanted = pattern.lower()
        found = [n for n in names if any(s == wanted or fnmatchcase(s, wanted) for s in (str(n), n.name))]
    else:
        data = [name for name in names if not name.stem.startswith(DOCUMENTATION)]
        endings = {name: _extension(_inner_name(name.name))[1:] for name in data}
        ours = [name for name in data if endings[name] in (*ENDINGS, *TEXT_ENDINGS)]
        found = ours or [name for name in data if is_foreign(endings[name])] or data
    if len(found) != 1:
        listed = some(files[name].filename for name in found or names) or "nothing"
        which = "matches format.member" if pattern else "is plainly the table"
        raise UnreadableError(f"No one file in the zip {which}: it holds {listed}. Name one as format.member.")
    if files[found[0]].flag_bits & 1:
        raise UnreadableError(ENCRYPTED)
    return files[found[0]]


def _copy(stream: IO[bytes] | BufferedIOBase, target: Path, packed_size: int) -> None:
    allowance = Allowance(min(packed_size, Allowance.current(packed_size).delivered_bytes))
    try:
        with target.open("wb") as file, reading_archive():
            while chunk := stream.read(CHUNK_BYTES):
                allowance.require_bytes(file.tell() + len(chunk))
                file.write(chunk)
        require_within(allowance, target)
    except BaseException:
        target.unlink(missing_ok=True)
        raise


def require_within(allowance: Allowance, content: Path) -> None:
    """Fail if this unpacked file is larger, or has more lines and tags, than the archive's allowance permits."""
    allowance.require_bytes(size := content.stat().st_size)
    with content.open("rb") as file:
        allowance.require_few_pieces(size, iter(partial(file.read, CHUNK_BYTES), b""))


def _inner_name(name: str) -> str:
    while name.lower().endswith(PACKED_EXTENSIONS):
        name = name.rpartition(".")[0]
    return name


def _extension(name: str) -> str:
    """Return a name's extension if it is safe in a path. The name comes from outside, so the rest is never used."""
    extension = PurePosixPath(name).suffix.lower()
    return extension if extension.isascii() and extension[1:].isalnum() and len(extension) < 10 else ""
