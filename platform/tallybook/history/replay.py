"""Works out how to take the warehouse from one set of loaded deliveries to another.

A new file, a late one, a correction, a retraction, a restore and a rebuild are all a replay. It writes nothing to the
warehouse: its result is a Revision, to be committed in one transaction.
"""

from collections.abc import Iterator
from contextlib import closing
from dataclasses import dataclass

from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.history.comparison import StagedTables
from tallybook.history.sequential import SequentialReplay
from tallybook.history.statements import StatementReplay
from tallybook.model.kinds import applies_in_turn
from tallybook.model.milestones import Milestone, milestones
from tallybook.model.timeline import Delivery, Timeline
from tallybook.warehouse import open_scratch_warehouse, views
from tallybook.warehouse.base import Warehouse
from tallybook.warehouse.revision import Revision


@dataclass(frozen=True)
class Replayer:
    source: Source
    engine: Engine
    warehouse: Warehouse
    tables: StagedTables

    def start(self, committed: list[Delivery] | None) -> SequentialReplay | StatementReplay:
        """Begin a replay from the deliveries that the warehouse holds; or, with None, from nothing."""
        replay = SequentialReplay if applies_in_turn(self.source) else StatementReplay
        return replay(self.source, self.engine, self.warehouse, self.tables, committed)

    def revision(self, committed: list[Delivery] | None, milestone: Milestone, progress: Progress) -> Revision:
        replay = self.start(committed)
        for comparison in replay.walk(milestone.loaded):
            progress(f"comparing {comparison.delivery.name}")
        replay.revision.decided_at, replay.revision.known_from = milestone.at, milestone.known_from
        return replay.revision

    def outstanding(self, timeline: Timeline, committed: list[Delivery]) -> Iterator[Milestone]:
        """Yield the states that the warehouse has yet to go through, as after a crash or from an older backup."""
        through = self.warehouse.known_through(self.source.name)
        decisions = (m.decision for m in timeline.manifests if m.has_been("admitted"))
        if (
            any(not through or event.at > through for event in filter(None, decisions))
            or committed != timeline.admitted()
        ):
            for milestone in milestones(self.source, timeline, self._is_loadable, through):
                if milestone.loaded != committed:
                    yield milestone
                committed = milestone.loaded

    def whole_history(self, timeline: Timeline, progress: Progress) -> Revision:
        """Return the revision that makes the source's tables anew, with all that was known in the past.

        If late files or corrections have revised the history, its states are played through in a scratch warehouse.
        """
        states, name = milestones(self.source, timeline, self._is_loadable), self.source.name
        if len(states) == 1:
            return self.revision(None, states[0], progress)
        file = self.engine.file(".duckdb")
        with closing(open_scratch_warehouse(file, self.engine)) as scratch:
            replayer, committed = Replayer(self.source, self.engine, scratch, self.tables), None
            for state in states:
                with self.engine.scope():
                    scratch.commit(self.source, replayer.revision(committed, state, progress))
                committed = state.loaded
            tables = views.history(name), views.silent(name), views.revised(name), views.SPANS
            history, silent, revised, spans = (scratch.select(f"SELECT * FROM {table}") for table in tables)
            added = list(scratch.loaded(name).values())
        file.unlink()
        return Revision(
            None, added=added, rows=[f"FROM {history}"], silent_rows=[f"FROM {silent}"], past=(revised, spans)
        )

    def _is_loadable(self, delivery: Delivery) -> bool:
        """Whether a delivery that was once admitted can be part of a history under today's config."""
        staged = delivery.manifest.staged.get(self.source.fingerprint)
        if delivery.error or staged is None or staged.problem:
            return False
        return not staged.rejected or staged.rejected < staged.rows or delivery.manifest.has_been("accepted")
