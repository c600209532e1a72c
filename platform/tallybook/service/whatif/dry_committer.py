"""The committer of a dry run, which writes nothing to the real warehouse.

A replay can go from the deliveries that a warehouse holds to any other set. So a few revisions need not be committed at
all: each later replay starts from the real warehouse again. Where that would be slow, or the real table is of no use,
the revisions go to a scratch warehouse.
"""

import time
from collections.abc import Mapping
from pathlib import Path

from tallybook.adapters.warehouse import open_scratch_warehouse, relations
from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.core.progress import Progress
from tallybook.errors import StoreError
from tallybook.history.comparison import StagedTables
from tallybook.load.commit import Committer
from tallybook.project import Stores
from tallybook.project.delivery_log import DeliveryLog

MAX_UNCOMMITTED = 4  # the deliveries that each replay may have to work out again


class DryCommitter(Committer):
    def __init__(self, log: DeliveryLog, stores: Stores, scratch_file: Path, at_start: Mapping[int, Loaded]) -> None:
        """`at_start` are the deliveries that the real warehouse held just before `log` was read."""
        super().__init__(log, stores)
        self._scratch_file, self._at_start = scratch_file, at_start
        self._was_in_step = at_start.keys() == {delivery.sqn for delivery in log.timeline.admitted()}
        self._cleaned_of: str | None = None  # the last destruction that the scratch warehouse has been through
        self.has_remade = False  # whether the history was made anew, and so owes nothing to the real warehouse
        self.would_remake = False  # whether a real run would do so too. It catches up with a table that is behind
        self.has_revised_rows = False  # whether a history row has come or gone, other than by making the table anew
        self.refusal: StoreError | None = None  # why the real warehouse would not let its table be made anew

    @property
    def _is_real(self) -> bool:
        return self.warehouse is self._stores.warehouse

    def close(self) -> None:
        """Close the scratch warehouse, if one was needed."""
        if not self._is_real:
            self.warehouse.close()

    def has_destroyed_rows(self) -> bool:
        return self._log.lake.read_destruction() != self._cleaned_of and super().has_destroyed_rows()

    def note_destroyed_rows_gone(self) -> None:
        self._cleaned_of = self._log.lake.read_destruction()

    def _start_from(self, tables: StagedTables, loaded: dict[int, Loaded], *, is_usable: bool) -> None:
        """Go by the lake alone if the real warehouse is behind it, or if a run has written to it since the start."""
        if not is_usable:  # a real run would make the table anew, whereas it catches up with one that is only behind
            self.would_remake = True
            try:
                self._stores.warehouse.require_replaceable(self._log.source)
            except StoreError as error:
                self.refusal = error
        if self._is_real and not (self._was_in_step and loaded == self._at_start):
            loaded, is_usable = {}, False
        super()._start_from(tables, loaded, is_usable=is_usable)

    def is_overtaken(self) -> bool:
        """Whether a real run has changed the history since the dry run began."""
        return self._stores.warehouse.loaded(self._log.source.name) != self._at_start

    def catch_up(self, progress: Progress) -> None:
        """Go straight to the admitted deliveries. Nobody asks a dry run what was known in the past."""
        if not self._table_is_usable:
            progress("working out the history again")
        with self._stores.engine.scope():
            self.commit(self._revision_to_admitted(), time.monotonic())

    def commit(self, revision: Revision, started: float) -> None:
        loaded = revision.applied_to(self._loaded)
        self.has_revised_rows = self.has_revised_rows or (revision.based_on is not None and self._has_rows(revision))
        if revision.based_on is None or len(revision.removed | {row.sqn for row in revision.added}) > MAX_UNCOMMITTED:
            self._commit_to_scratch(revision)
        self._record(self._log.timeline.by_sqn, loaded)

    def _has_rows(self, revision: Revision) -> bool:
        deliveries = [*revision.added, *(row for sqn, row in self._loaded.items() if sqn in revision.removed)]
        single_rows = filter(None, [revision.withdrawn, revision.restated])
        return any(d.inserted or d.updated or d.deleted for d in deliveries) or any(
            map(self._stores.engine.count, single_rows)
        )

    def fill_scratch_warehouse(self) -> None:
        """Leave in the scratch warehouse the history that the dry run has come to."""
        with self._stores.engine.scope():
            self._commit_to_scratch(self._revision_to_admitted())

    def _revision_to_admitted(self) -> Revision:
        committed = self.committed if self._table_is_usable else None
        return self.replayer.revision(committed, self._log.timeline.admitted())

    def _commit_to_scratch(self, revision: Revision) -> None:
        if self._is_real:
            scratch = open_scratch_warehouse(self._scratch_file, self._stores.engine)
            if revision.based_on is not None:
                scratch.commit(self._log.source, self._copy_of_real())
            self.warehouse = scratch
        self.has_remade |= revision.based_on is None
        super().commit(revision, time.monotonic())

    def _copy_of_real(self) -> Revision:
        source, real = self._log.source, self._stores.warehouse

        def copy(table: str) -> list[str]:
            return [f"FROM {real.select(f'SELECT * FROM {table}')}"]

        with real.connected():
            rows, silent = (
                copy(relations.history(source.name)),
                copy(relations.silent(source.name)) if source.valid_from else [],
            )
        return Revision(None, added=list(self._loaded.values()), rows=rows, silent_rows=silent)
