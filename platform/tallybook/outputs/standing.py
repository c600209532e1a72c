"""How a table of an output stands to the warehouse's, and so what it is sent. `verify` and `plan` ask here too."""

from dataclasses import dataclass
from typing import Literal

from tallybook.adapters.outputs.base import Keys, Tail
from tallybook.outputs.position import Position
from tallybook.outputs.records import TableRecord
from tallybook.outputs.subjects import Changed, Subject

Tokens = dict[str, str | None]  # each source's latest destruction
# Why a table is written whole. It is "remade" if the warehouse cannot tell what has changed since its position.
WhyWhole = Literal["new", "lost", "destroyed", "altered", "remade", "takes no changes"]
# What a planned run would first do to the warehouse's table. None says that it would leave it as it is.
Coming = Literal["changes", "remade"] | None


@dataclass(frozen=True)
class Standing:
    subject: Subject
    before: Position | None  # None if there is no table
    is_intact: bool
    record: TableRecord
    tokens: Tokens  # of each source whose rows the table has held or will hold
    uncleaned: list[str]  # the sources whose destroyed rows the warehouse may still hold, as after a restored backup

    @property
    def has_destroyed_rows(self) -> bool:
        """Whether a destruction has come after the table's rows were written. Without a table, whether any has."""
        return self._are_behind(self.before.destructions) if self.before else any(self.tokens.values())

    @property
    def may_hold_destroyed_rows(self) -> bool:
        """Whether the table, its old files, or what a killed write has left are known to be in need of cleaning."""
        is_due = self.before is not None and (self.before.has_traces or self.has_destroyed_rows)
        return is_due or self._are_behind(self.record.destructions)

    @property
    def has_traces(self) -> bool:
        """Whether an update has to remove the table's past. A lost table may have left files that no record knows."""
        return self.may_hold_destroyed_rows or self.has_destroyed_rows

    def _are_behind(self, followed: Tokens) -> bool:
        return any(token != self.tokens[source] for source, token in followed.items())

    def to_send(self, part: type[Keys] | type[Tail] | None, coming: Coming = None) -> Changed | WhyWhole | None:
        """Return the changes that the table needs, or why it needs all rows, or None if it needs none.

        `part` is the output's `replaces`. The warehouse has to be connected. The changes that are returned do not
        include those that are `coming`.
        """
        if self.subject.state is None and not coming:
            return None
        if not self.before:
            return "lost" if self.record.state and not self.record.is_obsolete else "new"
        if self.has_destroyed_rows:
            return "destroyed"
        if not self.is_intact:
            return "altered"
        if self.before.state == self.subject.state and not coming:
            return None
        if coming == "remade" or self.subject.state is None:
            return "remade"
        if not (changed := self.subject.changed_since(self.before.state, self.record.periods)):
            return "remade"
        if changed.start is None and not coming:
            return None
        return changed if part else "takes no changes"
