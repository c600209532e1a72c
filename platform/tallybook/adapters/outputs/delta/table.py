"""One Delta table as it is now: whose it is, whether its rows are as Tallybook left them, and commits to it."""

import json
import time
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Literal
from urllib.parse import unquote

import pyarrow as pa
from deltalake import CommitProperties, DeltaTable, PostCommitHookProperties, Schema, TableFeatures, Transaction
from deltalake.exceptions import DeltaError
from deltalake.transaction import AddAction, RemoveAction, create_table_with_add_actions
from pydantic import ValidationError

from tallybook.adapters.outputs.base import ForeignTableError, TableError
from tallybook.adapters.outputs.delta import log
from tallybook.adapters.outputs.delta.columns import has_naive_timestamps
from tallybook.adapters.outputs.delta.data_files import DataFile
from tallybook.adapters.outputs.delta.state import APPLICATION, DROPPED, MARKER, State, key_of
from tallybook.adapters.outputs.folders import File, Folder
from tallybook.adapters.outputs.lakehouse import MovedOnError
from tallybook.core.foreign_code import show_error
from tallybook.core.overlap import overlapped

POSITION = "tallybook.position"  # in a commit's information
COLUMN_MAPPING = "delta.columnMapping.mode"
NO_CLEAN_UP = PostCommitHookProperties(cleanup_expired_logs=False)  # `expiry.py` does that, along with the data files


class DamagedLogError(TableError):
    def __init__(self, table: "Table") -> None:
        super().__init__(
            f"The Delta log of {table.name} cannot be read, so nothing was written there. If it is damaged, restore "
            f"or delete {table.folder.location}. The next run makes a missing table again."
        )


class Table:
    """It shows the table as it was at first use, so take a new one after a commit."""

    def __init__(self, name: str, folder: Folder) -> None:
        self.name, self.folder, self.files = name, folder, folder.files()
        has_log = any(key.endswith((".json", ".parquet")) for key in self.files if log.version_of(key) is not None)
        self.exists = has_log and DROPPED not in self.files
        self.is_marked = MARKER in self.files or DROPPED in self.files

    def again(self) -> "Table":
        return Table(self.name, self.folder)

    def require_ours(self) -> None:
        """Raise unless the folder is empty, or has a table of ours, or has what a killed write of ours has left."""
        try:
            is_ours = self.state_number is not None if self.exists else self.is_marked or not self.files
        except DamagedLogError:
            if self.is_marked:
                raise
            is_ours = False
        if not is_ours:
            raise ForeignTableError(self.name, None if self.exists else self.folder.location)

    @cached_property
    def delta(self) -> DeltaTable:
        return self.as_of(None)

    def as_of(self, version: int | None) -> DeltaTable:
        url, options = log.reach(self.folder)
        try:
            return DeltaTable(url, version, options)
        except DeltaError as error:
            show_error("The delta library", error)
            raise DamagedLogError(self) from None

    @cached_property
    def live(self) -> dict[str, int]:
        """The size of each data file that the table has now, by key."""
        return data_files_of(self.delta)

    @cached_property
    def state_number(self) -> int | None:
        return self.delta.transaction_version(APPLICATION)

    @cached_property
    def state(self) -> State:
        """If its file is lost or damaged, the log may still have the position, which says whose table this is."""
        assert self.state_number is not None
        with suppress(ValidationError):
            return State.model_validate_json(self.folder.read(key_of(self.state_number)) or b"")
        position = next((commit[POSITION] for commit in self.delta.history() if POSITION in commit), "")
        return State(position=position, is_intact=False)

    @cached_property
    def is_intact(self) -> bool:
        return (
            self.state.is_intact
            and self.state.columns == columns_of(self.delta.schema())
            and (self._has_its_files(self.files) or self._has_its_files(self.folder.files()))  # a commit may be newer
            and self._others_left_the_rows()
        )

    def _has_its_files(self, listed: Mapping[str, File]) -> bool:
        return all(key in listed and listed[key].size == size for key, size in self.live.items())

    def _others_left_the_rows(self) -> bool:
        """Return whether no commit after ours has changed a row. OPTIMIZE replaces files, but says that it has not."""
        later = range(self.state.version + 1, self.delta.version() + 1)
        commits = overlapped(lambda version: log.actions_in(self.folder, version), later)
        if None in commits:  # a deletion vector takes rows out of a file that stays
            is_same = self.live.keys() == {*self.state.files, *self.state.merged}
            return is_same and "deletionVectors" not in self._reader_features()
        changes = (action.get("add") or action.get("remove") for commit in commits for action in commit or ())
        return not any(change["dataChange"] for change in changes if change)

    def overwrite(self, schema: pa.Schema, added: Collection[DataFile], state: State) -> None:
        """Give the table these files and no others. It may be absent, or have other columns."""
        additions, stated = _additions(added, changes_rows=True), Schema.from_arrow(schema)
        state = state.but(columns=columns_of(stated), files={file.key: file.span for file in added})
        if not self.exists or self._has_another_layout() or self._has_another_order(stated):
            url, options = log.reach(self.folder)
            mode: Literal["overwrite", "error"] = "overwrite" if self.exists else "error"
            with self._committing(state) as commit:
                create_table_with_add_actions(
                    url, stated, additions, mode, configuration=state.retention, storage_options=options, **commit
                )
            return
        if has_naive_timestamps(pa.struct(schema)) and "timestampNtz" not in self._reader_features():
            self.delta.alter.add_feature(
                TableFeatures.TimestampWithoutTimezone,
                allow_protocol_versions_increase=True,
                commit_properties=CommitProperties(max_commit_retries=0),
                post_commithook_properties=NO_CLEAN_UP,
            )
        if state.columns == columns_of(self.delta.schema()):
            stated = self.delta.schema()  # it may have comments that someone has added
        with self._committing(state.but(retention=self.state.retention)) as commit:
            self.delta.create_write_transaction([*additions], "overwrite", stated, **commit)

    def replace(
        self, removed: Collection[str], added: Collection[DataFile], state: State, *, changes_rows: bool
    ) -> None:
        """Put some files in the place of others, and give the table a new state."""
        kept = self.live.keys() - removed
        files = {key: span for key, span in state.files.items() if key in kept}
        state = state.but(files=files | {file.key: file.span for file in added}, merged=sorted(kept - files.keys()))
        actions: list[AddAction | RemoveAction] = [*_additions(added, changes_rows=changes_rows)]
        actions += (RemoveAction(key, changes_rows, _now(), self.live[key], {}) for key in removed)
        with self._committing(state) as commit:
            self.delta.create_write_transaction(actions, "append", self.delta.schema(), **commit)

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self.delta.alter.set_table_properties(dict(properties), post_commithook_properties=NO_CLEAN_UP)
        self.folder.flush([log.commit_key(self.delta.version())])

    def _reader_features(self) -> Collection[str]:
        return self.delta.protocol().reader_features or ()

    def _has_another_layout(self) -> bool:
        """Return whether someone has partitioned the table or mapped its columns, which our files would not fit."""
        metadata = self.delta.metadata()
        return bool(metadata.partition_columns) or metadata.configuration.get(COLUMN_MAPPING, "none") != "none"

    def _has_another_order(self, schema: Schema) -> bool:
        """Return whether the columns differ only in order, which the library's own overwrite would not change."""
        return schema == self.delta.schema() and columns_of(schema) != columns_of(self.delta.schema())

    @contextmanager
    def _committing(self, state: State) -> Iterator[dict[str, Any]]:
        """Store a state, and give the arguments for a commit that names it. That gets the next version, or fails."""
        version, last_number = (self.delta.version() + 1, self.state_number or 0) if self.exists else (0, 0)
        number = max(time.time_ns() // 1000, last_number + 1)
        self.folder.write(key_of(number), state.but(version=version).model_dump_json().encode())
        properties = CommitProperties({POSITION: state.position}, 0, [Transaction(APPLICATION, number)])
        try:
            yield {"commit_properties": properties, "post_commithook_properties": NO_CLEAN_UP}
        except DeltaError:
            actions = log.actions_in(self.folder, version)
            if actions and not any(action.get("txn", {}).get("version") == number for action in actions):
                raise MovedOnError(self.name) from None
            raise
        self.folder.flush([log.commit_key(version)])


def data_files_of(delta: DeltaTable) -> dict[str, int]:
    actions = delta.get_add_actions()
    return dict(zip(map(unquote, actions["path"].to_pylist()), actions["size_bytes"].to_pylist(), strict=True))


def columns_of(schema: Schema) -> str:
    return json.dumps([(field["name"], field["type"]) for field in json.loads(schema.to_json())["fields"]])


def _additions(files: Collection[DataFile], *, changes_rows: bool) -> list[AddAction]:
    return [AddAction(file.key, file.size, {}, _now(), changes_rows, file.statistics) for file in files]


def _now() -> int:
    return time.time_ns() // 1_000_000
