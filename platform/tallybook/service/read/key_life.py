"""One key's versions, each with the cells that it changed and the delivery that brought it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from itertools import zip_longest

from tallybook.adapters.warehouse import metadata, relations, views
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.project import Project, Stores
from tallybook.service.read.cell_diff import CHANGES
from tallybook.service.read.history_reader import Cells, Heading, HistoryReader, offset_of

VERSIONS_PER_PAGE = 500


@dataclass(frozen=True)
class Version:
    change: str  # inserted, updated or deleted
    valid_from: datetime
    delivery_sqn: int
    file: str
    cells: Cells
    before: Cells | None  # the cells that an update replaced


@dataclass(frozen=True)
class Withdrawn:
    """A version that a late, corrected or retracted file took out of the history."""

    change: str
    valid_from: datetime
    delivery_sqn: int
    known_to: datetime
    cells: Cells


@dataclass(frozen=True)
class Life:
    headings: list[Heading]
    versions: list[Version]  # the newest first
    total: int
    withdrawn: list[Withdrawn]


def life_of(project: Project, stores: Stores, name: str, key: Mapping[str, str], page: int = 1) -> Life:
    """Return a key's life. If `key` lacks a value for one of the key's columns, the life is empty."""
    with stores.warehouse.connected():
        reader, offset = HistoryReader(project, stores, name), offset_of(page, VERSIONS_PER_PAGE)
        source = reader.source
        if not source.key:
            raise UsageError(f"{source.name} has no key, so its rows have no versions to follow.")
        if not (reader.has_table and key.keys() >= set(source.key)):
            return Life(reader.headings, [], 0, [])
        is_ours = " AND ".join(f"{sql.name('h', c)} = {reader.literal(c, key[c])}" for c in source.key)
        found = reader.fetch(
            f"""SELECT h.*, count(*) OVER () AS _tb_total, (
                    SELECT d.name FROM {metadata.LOADED} AS d
                    WHERE d.source = {sql.literal(source.name)} AND d.delivery_sqn = h.delivery_sqn
                ) AS _tb_file
                FROM {reader.rows} WHERE {is_ours}
                ORDER BY {reader.newest_first} LIMIT {VERSIONS_PER_PAGE + 1} OFFSET {offset}""",
            f"_tb_total, change_indicator, valid_from, delivery_sqn, _tb_file, {reader.texts()}",
        )
        withdrawn = _withdrawn(reader, is_ours) if stores.warehouse.contents(source)[1] else []
    versions = [
        Version(CHANGES[row[1]], row[2], row[3], row[4], row[5:], older[5:] if older and row[1] == "U" else None)
        for row, older in zip_longest(found, found[1:])
    ]
    return Life(reader.headings, versions[:VERSIONS_PER_PAGE], found[0][0] if found else 0, withdrawn)


def _withdrawn(reader: HistoryReader, is_ours: str) -> list[Withdrawn]:
    """Return the key's rows that have left the history, except those that were written again just as they were."""
    source = reader.source
    columns = ", ".join(
        f"{sql.name(shown)} AS {sql.name(name)}" for shown, name in relations.known.columns(source).items()
    )
    same = [f"{heading.comparable('s')} IS NOT DISTINCT FROM {heading.comparable('h')}" for heading in reader.headings]
    found = reader.fetch(
        f"""SELECT * FROM (SELECT {columns} FROM {relations.known(source.name)}) AS h
            WHERE {is_ours} AND _tb_known_to IS NOT NULL AND NOT EXISTS (
                SELECT 1 FROM {relations.history(source.name)} AS s
                WHERE {sql.equal(views.row_identity(source), "s", "h")} AND {" AND ".join(same)}
            )
            ORDER BY _tb_known_to DESC, valid_from DESC LIMIT {VERSIONS_PER_PAGE}""",
        f"change_indicator, valid_from, delivery_sqn, _tb_known_to, {reader.texts()}",
    )
    return [Withdrawn(CHANGES[row[0]], row[1], row[2], row[3], row[4:]) for row in found]
