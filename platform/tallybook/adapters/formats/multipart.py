"""Reads a delivery that came in several parts. The lake keeps it as one zip, whose first entry marks it as such."""

import re
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from zipfile import ZIP_STORED, ZipFile

from tallybook.adapters.formats.archives import reading_archive, unpacked
from tallybook.adapters.formats.base import Table
from tallybook.adapters.formats.folders import folder_values, open_in_folders
from tallybook.adapters.formats.joined import JoinedTable, naming
from tallybook.adapters.lake.layout import PARTS_LABEL, safe_file_name
from tallybook.config.table_spec import TableSpec
from tallybook.core.engine import Engine
from tallybook.core.signatures import HEAD_BYTES, ZIP, head_of
from tallybook.errors import UnreadableError

FIRST_NAME_AT = 30
EXTENSIONS = re.compile(r"(\.[a-z][a-z\d]*)+$")
STAMP = re.compile(r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}|(?<![a-z\d])(?=[a-f]*\d)[\da-f]{6,}(?![a-z\d])|\d+")


def is_in_parts(raw: Path) -> bool:
    return starts_as_parts(head_of(raw))


def starts_as_parts(head: bytes) -> bool:
    """Return whether a raw file with these first bytes is the zip of a delivery's parts."""
    return head.startswith(ZIP) and head.startswith(PARTS_LABEL.encode(), FIRST_NAME_AT)


def part_names(raw: Path) -> list[str]:
    """Return the names of a delivery's parts. A single file has none."""
    if not is_in_parts(raw):
        return []
    with reading_archive(), ZipFile(raw) as bundle:
        return bundle.namelist()[1:]


def copies_of_parts(raw: Path, engine: Engine) -> Iterator[tuple[str, Path]]:
    """Yield each part's name and a scratch copy of it, which the caller removes."""
    with reading_archive(), ZipFile(raw) as bundle:
        members = bundle.infolist()[1:]
        is_plain = all(member.compress_type == ZIP_STORED and not member.flag_bits & 1 for member in members)
        if not members or not is_plain or sum(member.compress_size for member in members) > raw.stat().st_size:
            raise UnreadableError("The file is labelled as a delivery in parts, but Tallybook did not pack it.")
        for member in members:
            copy = engine.file(f"-{safe_file_name(member.filename)}")
            with bundle.open(member) as part, copy.open("wb") as file:
                shutil.copyfileobj(part, file)
            yield member.filename, copy


def open_parts(
    raw: Path, source: TableSpec, engine: Engine, open_file: Callable[[Path, TableSpec, Engine], Table]
) -> Table:
    def open_part(name: str, file: Path) -> Table:
        return open_in_folders(folder_values(source, name), source, lambda spec: open_file(file, spec, engine))

    pieces: list[tuple[str | None, Table]] = []
    files = []
    with ExitStack() as on_failure:
        for name, copy in copies_of_parts(raw, engine):
            on_failure.callback(copy.unlink, missing_ok=True)
            with naming(name):
                file = unpacked(copy, source.format.member, engine)
                on_failure.callback(file.unlink, missing_ok=True)
                files += [copy, file]
                if not is_blank(file):
                    pieces.append((name, open_part(name, file)))
                    on_failure.callback(pieces[-1][1].close)
        table = JoinedTable(pieces, source) if pieces else open_file(files[-1], source, engine)
        on_failure.pop_all()
    table.temporary += tuple(files)
    return table


def is_blank(file: Path) -> bool:
    """Tell whether a file has nothing but white space. Spark and its like write such parts for tasks with no rows."""
    head = head_of(file)
    return len(head) < HEAD_BYTES and not head.removeprefix(b"\xef\xbb\xbf").strip()


def by_stem(names: Iterable[str]) -> dict[str, str]:
    """Return one name for each stem. A stem is a name without its numbers, random ids, punctuation and extensions."""
    return {_stem(name): name for name in sorted(names, reverse=True)}


def _stem(name: str) -> str:
    return " ".join(re.findall(r"[^\W_]+", STAMP.sub(" ", EXTENSIONS.sub("", name.lower()))))
