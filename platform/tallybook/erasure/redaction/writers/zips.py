"""Writes a zip again with some members replaced."""

import shutil
from collections.abc import Mapping
from copy import copy
from itertools import pairwise
from pathlib import Path
from zipfile import ZIP_DEFLATED, ZIP_STORED, ZipFile, ZipInfo

from tallybook.adapters.formats.archives import CHUNK_BYTES, reading_archive


def write_zip(path: Path, changes: Mapping[str, Path | None], target: Path, *, compress: bool = True) -> None:
    """Copy a zip with some members changed. `changes` has each one's new content, or None to leave it out.

    The members keep their order. Unchanged ones are copied without unpacking, so an encrypted or damaged one survives
    too.
    """
    with reading_archive(), ZipFile(path) as old, path.open("rb") as packed, target.open("wb") as file:
        places = [*sorted({member.header_offset for member in old.infolist()}), old.start_dir]
        ends, members = dict(pairwise(places)), {}
        for member in old.infolist():
            if member.filename not in changes or member is not old.getinfo(member.filename):
                members[member] = copy(member)
                members[member].header_offset = file.tell()
                packed.seek(member.header_offset)
                for at in range(member.header_offset, end := ends[member.header_offset], CHUNK_BYTES):
                    file.write(packed.read(min(CHUNK_BYTES, end - at)))
        with ZipFile(file, "w") as new:
            for name, content in changes.items():
                if content:
                    member = old.getinfo(name)
                    members[member] = entry = ZipInfo(name)
                    entry.compress_type = (
                        ZIP_DEFLATED if compress and member.compress_type != ZIP_STORED else ZIP_STORED
                    )
                    with content.open("rb") as plain, new.open(entry, "w", force_zip64=True) as written:
                        shutil.copyfileobj(plain, written)
            new.filelist[:] = [members[member] for member in old.infolist() if member in members]
