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
from tallybook.service.read.changes import ChangedRow
from tallybook.service.read.history_reader import Cells, Heading, HistoryReader, offset_of

VERSIONS_PER_PAGE = 500


@dataclass(frozen=True)
class Version:
    row: ChangedRow
    valid_from: datetime
    delivery_sqn: int
    file: str


@dataclass(frozen=True)
class Withdrawn:
    """A version that a late, corrected or retracted file took out of the history."""

    row: ChangedRow
    valid_from: datetime
    delivery_sqn: int
    known_to: datetime


@dataclass(frozen=True)
class Life:
    headings: list[Heading]  # those that the page's updates change come first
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
        Version(_changed(reader, row[1], row[5:], older and older[5:]), *row[2:5])
        for row, older in zip_longest(found, found[1:])
    ][:VERSIONS_PER_PAGE]
    updated = {name for version in versions for name in version.row.replaced}
    headings = sorted(reader.headings, key=lambda heading: heading.name not in updated)
    return Life(headings, versions, found[0][0] if found else 0, withdrawn)


def _changed(reader: HistoryReader, indicator: str, cells: Cells, before: Cells | None = None) -> ChangedRow:
    named = dict(zip(reader.source.columns, cells, strict=True))
    olds = zip(named, before if before and indicator == "U" else cells, strict=True)
    return ChangedRow(CHANGES[indicator], named, {name: old for name, old in olds if old != named[name]})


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
    return [Withdrawn(_changed(reader, row[0], row[4:]), *row[1:4]) for row in found]
