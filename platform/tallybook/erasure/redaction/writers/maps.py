"""Deletes features from a GeoPackage or a zipped Shapefile, and from the indexes and extents that describe them."""

import shutil
import sqlite3
import struct
from contextlib import ExitStack, closing
from pathlib import Path
from typing import BinaryIO
from zipfile import ZipFile

from tallybook.adapters.formats import archives
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.erasure.redaction.cuts import Cuts
from tallybook.erasure.redaction.writers.zips import write_zip
from tallybook.errors import UnreadableError

ONLY_WHOLE = "A map can lose whole features, but not single cells."
SHAPEFILE_DATA = (".shp", ".shx", ".dbf", ".prj", ".cpg")
SHAPEFILE_SUMMARIES = (".sbn", ".sbx", ".qix", ".fbn", ".fbx", ".ain", ".aih", ".idm", ".ind", ".qmd", ".shp.xml")
HEADER_BYTES, POINTS, DELETED = 100, (1, 11, 21), b"*"


def main_layer(path: Path) -> str:
    """Return the layer that is read when the config names none: the GeoPackage's only one with shapes."""
    try:
        with closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)) as db:
            return str(db.execute("SELECT min(table_name) FROM gpkg_geometry_columns").fetchone()[0])
    except sqlite3.Error:
        raise UnreadableError("The GeoPackage is damaged.") from None


def write_geopackage(path: Path, layer: str | None, cuts: Cuts, target: Path) -> None:
    if cuts.pieces:
        raise UnreadableError(ONLY_WHOLE)
    shutil.copyfile(path, target)
    try:
        with closing(sqlite3.connect(target, isolation_level=None)) as db:
            db.execute("PRAGMA journal_mode = OFF")
            db.execute("BEGIN")
            _delete_features(db, layer or main_layer(path), set(cuts.records.tolist()))
            db.execute("COMMIT")
            db.execute("VACUUM")  # free pages, and the gaps in others, keep what was deleted
    except sqlite3.Error as error:
        if error.sqlite_errorcode in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR):
            raise OSError(str(error)) from None  # the disk is at fault, not the file
        raise UnreadableError("The GeoPackage's layer is a view, or is damaged.") from None


def _delete_features(db: sqlite3.Connection, layer: str, numbers: set[int]) -> None:
    """Delete a layer's rows with these numbers, and their traces in its indexes and summaries.

    Triggers are dropped meanwhile, since one might copy a deleted row or delete others.
    """
    table = sql.name(layer)
    tables = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))
    triggers = dict(db.execute("SELECT name, sql FROM sqlite_master WHERE type = 'trigger'"))
    for name in triggers:
        db.execute(f"DROP TRIGGER {sql.name(name)}")
    ids = [row for n, row in enumerate(db.execute(f"SELECT rowid FROM {table} ORDER BY 1"), 1) if n in numbers]
    db.executemany(f"DELETE FROM {table} WHERE rowid = ?", ids)
    for name in (f"rtree_{layer}_{column}" for _, column, *_ in db.execute(f"PRAGMA table_info({table})").fetchall()):
        if name in tables:  # an index's nodes keep the boxes of deleted entries, so it is made anew
            index = sql.name(name)
            db.execute(f"CREATE TEMP TABLE boxes AS SELECT * FROM {index} WHERE id IN (SELECT rowid FROM {table})")
            for step in f"DROP TABLE {index}", tables[name], f"INSERT INTO {index} SELECT * FROM temp.boxes":
                db.execute(step)
            db.execute("DROP TABLE temp.boxes")
    summaries = {
        "gpkg_contents": "SET min_x = NULL, min_y = NULL, max_x = NULL, max_y = NULL WHERE table_name = ?",
        "gpkg_ogr_contents": f"SET feature_count = (SELECT count(*) FROM {table}) WHERE table_name = ?",
        "sqlite_sequence": f"SET seq = (SELECT coalesce(max(rowid), 0) FROM {table}) WHERE name = ?",
    }
    for name in summaries.keys() & tables.keys():
        db.execute(f"UPDATE {name} {summaries[name]}", [layer])
    db.execute("DROP TABLE IF EXISTS sqlite_stat4")  # it has samples of indexed values
    for trigger in triggers.values():
        db.execute(trigger)


def write_shapefile(path: Path, member: str | None, cuts: Cuts, target: Path, engine: Engine) -> None:
    """Rewrite a zipped Shapefile without the cuts.

    Its optional indexes and metadata, which hold extents, are dropped.
    """
    if cuts.pieces:
        raise UnreadableError(ONLY_WHOLE)
    stem = archives.table_member(path, member).lower().removesuffix(".shp")
    with archives.reading_archive(), ZipFile(path) as archive:
        names = {name.lower().removeprefix(stem): name for name in archive.namelist() if name.lower().startswith(stem)}
    with ExitStack() as scratch:
        shp = scratch.enter_context(archives.unpack_shapefile(path, member, engine))
        new = {ending: engine.file(ending) for ending in (".shp", ".shx", ".dbf")}
        for file in new.values():
            scratch.callback(file.unlink, missing_ok=True)
        with shp.with_suffix(".dbf").open("rb") as old, new[".dbf"].open("wb") as table:
            kept = _copy_attributes(old, set(cuts.records.tolist()), table)
        with shp.open("rb") as old, new[".shp"].open("wb") as shapes, new[".shx"].open("wb") as index:
            _copy_shapes(old, shp.with_suffix(".shx").read_bytes(), kept, shapes, index)
        dropped = {names[ending]: None for ending in SHAPEFILE_SUMMARIES if ending in names}
        write_zip(path, {names[ending]: file for ending, file in new.items()} | dropped, target)


def _copy_attributes(old: BinaryIO, gone: set[int], new: BinaryIO) -> list[int]:
    """Copy a dBASE table without the rows that have these numbers. Return the places of the records that it keeps."""
    count, start, width = struct.unpack("<4xIHH", old.read(12))
    old.seek(0)
    new.write(old.read(start))
    kept, number = [], 0
    for place in range(count):
        if not (record := old.read(width)).startswith(DELETED) and (number := number + 1) not in gone:
            new.write(record)
            kept.append(place)
    new.write(b"\x1a")
    new.seek(4)
    new.write(struct.pack("<I", len(kept)))
    return kept


def _copy_shapes(old: BinaryIO, offsets: bytes, kept: list[int], shapes: BinaryIO, index: BinaryIO) -> None:
    """Copy the shapes at these places, and give both files the box around them. The format counts in 16-bit words."""
    header, box = old.read(HEADER_BYTES), None
    for file in shapes, index:
        file.write(header)
    for number, place in enumerate(kept, 1):
        offset, words = struct.unpack_from(">II", offsets, HEADER_BYTES + 8 * place)
        old.seek(2 * offset + 8)
        shape = old.read(2 * words)
        index.write(struct.pack(">II", shapes.tell() // 2, words))
        shapes.write(struct.pack(">II", number, words) + shape)
        if (kind := int.from_bytes(shape[:4], "little")) and len(shape) >= (20 if kind in POINTS else 36):
            own = struct.unpack_from("<2d", shape, 4) * 2 if kind in POINTS else struct.unpack_from("<4d", shape, 4)
            box = (*map(min, own[:2], box[:2]), *map(max, own[2:], box[2:])) if box else own
    for file in shapes, index:
        size = file.tell()
        file.seek(24)
        file.write(struct.pack(">I", size // 2) + header[28:36] + struct.pack("<4d32x", *box or [0] * 4))
