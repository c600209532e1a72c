"""One Delta table as it is now: whose it is, whether its rows are as Tallybook left them, and commits to it."""

import json
import time
from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta
from functools import cached_property
from math import ceil
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures, Transaction
from deltalake.exceptions import CommitFailedError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions

from tallybook.adapters.outputs.base import ForeignTableError, TableError
from tallybook.adapters.outputs.delta import log
from tallybook.adapters.outputs.delta.columns import has_naive_timestamps
from tallybook.adapters.outputs.delta.data_files import DataFile
from tallybook.adapters.outputs.delta.state import APPLICATION, MARKER, State, key_of
from tallybook.adapters.outputs.folders import Folder
from tallybook.core.overlap import overlapped

POSITION = "tallybook.position"  # in a commit's information
FILE_RETENTION, LOG_RETENTION = "delta.deletedFileRetentionDuration", "delta.logRetentionDuration"
NO_CLEAN_UP = PostCommitHookProperties(cleanup_expired_logs=False)  # `expiry.py` does that, along with the data files


class Table:
    """It shows the table as it was at first use, so take a new one after a commit."""

    def __init__(self, name: str, folder: Folder) -> None:
        self.name, self.folder, self.files = name, folder, folder.files()
        self.exists = any(key.endswith((".json", ".parquet")) for key in self.files if log.version_of(key) is not None)

    def again(self) -> "Table":
        return Table(self.name, self.folder)

    def require_ours(self) -> None:
        """Raise unless the folder is empty, or has a table of ours, or has what a killed write of ours has left."""
        if (self.state_number is None) if self.exists else (self.files and MARKER not in self.files):
            raise ForeignTableError(self.name)

    @cached_property
    def delta(self) -> DeltaTable:
        return self.as_of(None)

    def as_of(self, version: int | None) -> DeltaTable:
        url, options = log.reach(self.folder)
        return DeltaTable(url, version, options)

    @cached_property
    def live(self) -> dict[str, int]:
        """The size of each data file that the table has now, by key."""
        return data_files_of(self.delta)

    @cached_property
    def state_number(self) -> int | None:
        return self.delta.transaction_version(APPLICATION)

    @cached_property
    def state(self) -> State:
        assert self.state_number is not None
        if stored := self.folder.read(key_of(self.state_number)):
            return State.model_validate_json(stored)
        position = next((commit[POSITION] for commit in self.delta.history() if POSITION in commit), "")
        return State(position=position, version=0, is_intact=False, columns="", ordered_by=None, files={})

    @cached_property
    def is_intact(self) -> bool:
        return (
            self.state.is_intact
            and self.state.columns == columns_of(self.delta.schema())
            and all(key in self.files and self.files[key].size == size for key, size in self.live.items())
            and self._others_left_the_rows()
        )

    def _others_left_the_rows(self) -> bool:
        """Return whether no commit after ours has changed a row. OPTIMIZE replaces files, but says that it has not."""
        later = range(self.state.version + 1, self.delta.version() + 1)
        commits = overlapped(lambda version: log.actions_in(self.folder, version), later)
        if None in commits:  # a deletion vector takes rows out of a file that stays
            features = self.delta.protocol().reader_features or ()
            return self.live.keys() == self.state.files.keys() and "deletionVectors" not in features
        changes = (action.get("add") or action.get("remove") for commit in commits for action in commit or ())
        return not any(change["dataChange"] for change in changes if change)

    def create(self, schema: pa.Schema, added: Collection[DataFile], state: State, retention: timedelta) -> None:
        url, options = log.reach(self.folder)
        create_table_with_add_actions(
            url,
            Schema.from_arrow(schema),
            _additions(added, changes_rows=True),
            configuration=retention_properties(retention),
            storage_options=options,
            commit_properties=self._store(state, 0, added),
            post_commithook_properties=NO_CLEAN_UP,
        )
        self.folder.flush([log.commit_key(0)])

    def overwrite(self, schema: pa.Schema, added: Collection[DataFile], state: State) -> None:
        features = self.delta.protocol().reader_features or ()
        if has_naive_timestamps(pa.struct(schema)) and "timestampNtz" not in features:
            self.delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=CommitProperties(max_commit_retries=0),
                post_commithook_properties=NO_CLEAN_UP,
            )
        # The table's own schema may have comments that someone has added.
        is_same = state.columns == columns_of(self.delta.schema())
        stated = self.delta.schema() if is_same else Schema.from_arrow(schema)
        self._commit(_additions(added, changes_rows=True), "overwrite", stated, state, added)

    def replace(
        self, removed: Collection[str], added: Collection[DataFile], state: State, *, changes_rows: bool
    ) -> None:
        removals = [RemoveAction(key, changes_rows, _now(), self.live[key], {}) for key in removed]
        actions: list[AddAction | RemoveAction] = [*removals, *_additions(added, changes_rows=changes_rows)]
        self._commit(actions, "append", self.delta.schema(), state, added)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self.delta.alter.set_table_properties(dict(properties), post_commithook_properties=NO_CLEAN_UP)
        self.folder.flush([log.commit_key(self.delta.version())])

    def _commit(
        self,
        actions: Sequence[AddAction | RemoveAction],
        mode: str,
        schema: Schema,
        state: State,
        added: Collection[DataFile],
    ) -> None:
        version = self.delta.version() + 1
        try:
            self.delta.create_write_transaction(
                list(actions),
                mode,
                schema,
                commit_properties=self._store(state, version, added),
                post_commithook_properties=NO_CLEAN_UP,
            )
        except CommitFailedError:
            if self.folder.read(log.commit_key(version)) is None:
                raise
            raise moved_on(self.name) from None
        self.folder.flush([log.commit_key(version)])

    def _store(self, state: State, version: int, added: Collection[DataFile]) -> CommitProperties:
        """Store the state that a commit will name. The commit is not retried, so it gets this version or fails."""
        number = max(time.time_ns() // 1000, (self.state_number or 0) + 1 if self.exists else 0)
        files = state.files | {file.key: file.span for file in added}
        stored = state.model_copy(update={"version": version, "files": files})
        self.folder.write(key_of(number), stored.model_dump_json().encode())
        return CommitProperties({POSITION: state.position}, 0, [Transaction(APPLICATION, number)])


def moved_on(table: str) -> TableError:
    return TableError(f"Something else has just written to {table}, so its rows were left as they are. Run again.")


def data_files_of(delta: DeltaTable) -> dict[str, int]:
    actions = delta.get_add_actions()
    return dict(zip(map(unquote, actions["path"].to_pylist()), actions["size_bytes"].to_pylist(), strict=True))


def columns_of(schema: Schema) -> str:
    return json.dumps([(field["name"], field["type"]) for field in json.loads(schema.to_json())["fields"]])


def retention_properties(retention: timedelta) -> dict[str, str]:
    """Return the table properties that keep another program's VACUUM and log clean-up from expiring anything early."""
    return dict.fromkeys((FILE_RETENTION, LOG_RETENTION), f"interval {ceil(retention / timedelta(hours=1))} hours")


def _additions(files: Collection[DataFile], *, changes_rows: bool) -> list[AddAction]:
    return [AddAction(file.key, file.size, {}, _now(), changes_rows, file.statistics) for file in files]


def _now() -> int:
    return time.time_ns() // 1_000_000
