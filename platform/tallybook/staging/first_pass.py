"""Finds what must be known of a whole file before any row is typed: its date, and whether it marks its changes."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from zoneinfo import ZoneInfo

from tallybook.adapters.formats.base import Batch, Table, texts_in
from tallybook.adapters.formats.change_codes import has_codes
from tallybook.adapters.formats.header import CHANGE, Match
from tallybook.config.column import Column
from tallybook.config.coverage import DeliveryFacts
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError
from tallybook.model.dating import date_in
from tallybook.staging.moments import date_or_timestamp

MAX_SPELLINGS = 20  # a column with more distinct texts than this does not hold one date


@dataclass(frozen=True)
class FirstPass:
    """What a first pass found in a file, or in one slice of it."""

    moments: frozenset[datetime | None] = frozenset()  # under `as_of.column`; None stands for an unreadable value
    is_all_upserts: bool = False  # whether the change column is empty throughout

    @staticmethod
    def is_needed(source: TableSpec) -> bool:
        return bool(source.as_of.column) or has_codes(source)

    @classmethod
    def over(
        cls, engine: Engine, source: TableSpec, table: Table, match: Match, batches: Sequence[Batch] = ()
    ) -> "FirstPass":
        """Make the first pass over a table. A caller that has read all of its batches already passes them."""
        texts: set[str] = set()
        for text in table.as_of_texts(source) if source.as_of.column else ():
            texts.add(text)
            if len(texts) > MAX_SPELLINGS:
                break
        moments = frozenset(_moment(engine, source, match, text) for text in texts if text)
        changes = texts_in(batches, match.places(CHANGE)) if batches else table.texts_of(CHANGE, match)
        is_empty = has_codes(source) and not match.problem() and not any(changes)
        return cls(moments | {None} if len(texts) > MAX_SPELLINGS else moments, is_empty)

    @classmethod
    def joined(cls, slices: Sequence["FirstPass"]) -> "FirstPass":
        moments = frozenset(moment for found in slices for moment in found.moments)
        return cls(moments, all(found.is_all_upserts for found in slices))

    @property
    def as_of(self) -> datetime | None:
        return next(iter(self.moments)) if len(self.moments) == 1 else None

    def dated(self, source: Source) -> Source:
        """Return the config with the file's own date as the delivery's as_of. Fail if it needs one and has none."""
        if not (header := source.as_of.column):
            return source
        if self.as_of:
            return source.but(delivery=replace(source.delivery or DeliveryFacts({}, None), as_of=self.as_of))
        if len(self.moments - {None}) > 1:
            fault = "has several dates there. If each row has its own time, use `valid_from` instead"
        elif self.moments:
            fault = 'has a value there that cannot be read as a date. Give as_of a `format`, such as "%d/%m/%Y"'
        else:
            fault = "has no value there. Ask for it again, or mend as_of.column"
        raise UnreadableError(f"A file is dated by its one value under {header}, but this file {fault}.")

    def needs_second_look(self, source: Source, match: Match) -> bool:
        """Return whether to match the header again, because what it may lack depends on the date that is now known."""
        if source.file_as_of or not self.as_of:
            return False
        is_before_a_retirement = source.retired_on(source.as_of.lagged(self.as_of)) != source.retired_on(None)
        may_lack_a_column = match.absent or source.parts  # the match does not show what a single part lacks
        return bool(match.missing or (may_lack_a_column and is_before_a_retirement))

    def applied(self, match: Match) -> Match:
        """Return the match without a change column that says nothing, so that every row is an upsert."""
        if not self.is_all_upserts:
            return match
        return replace(match, positions={name: at for name, at in match.positions.items() if name != CHANGE})


def _moment(engine: Engine, source: TableSpec, match: Match, text: str) -> datetime | None:
    """Read a cell as a moment in UTC. A date with no time of day stands for midnight UTC, as it does in a name."""
    if source.as_of.format:
        return _by_format(text, source.as_of.format, source.format.timezone)
    alike = (column for name, column in source.columns.items() if match.positions.get(name) in match.as_of)
    kind = "timestamp" if re.search(r":|\dT\d", text) else "date"
    column = next((c for c in alike if c.traits.family == "time"), None) or Column.model_validate(kind)
    zone = (column.timezone or source.format.timezone) if column.kind == "timestamp" else None
    value = date_or_timestamp("_tb_cell", column, None if zone == "UTC" else zone)
    [micros] = engine.row(f"SELECT epoch_us({value}) FROM (SELECT {sql.literal(text)} AS _tb_cell)")
    if micros is None:
        return None
    return datetime.fromtimestamp(micros // 10**6, UTC).replace(microsecond=micros % 10**6)


def _by_format(text: str, format: str, zone: str | None) -> datetime | None:
    try:
        moment = date_in(text, format)
    except UnreadableError:
        return None
    if not (moment and zone and re.search("%[HI]", format)) or re.search("%[zs]", format):
        return moment
    local = moment.replace(tzinfo=ZoneInfo(zone))
    is_at_clock_change = local.utcoffset() != local.replace(fold=1).utcoffset()
    return None if is_at_clock_change else local.astimezone(UTC)
