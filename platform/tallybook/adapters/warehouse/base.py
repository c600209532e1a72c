"""The changes to a source that all warehouses share. An adapter adds a connection, bulk transfers and DDL."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from dataclasses import fields
from datetime import datetime

from tallybook.adapters.warehouse import feed, revising
from tallybook.adapters.warehouse.derived import DerivedTables
from tallybook.adapters.warehouse.inventory import Inventory
from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.adapters.warehouse.tables import (
    PUBLISHED,
    PUBLISHED_COLUMNS,
    SCRUBBED_COLUMNS,
    SPAN_COLUMNS,
    table_names,
)
from tallybook.adapters.warehouse.views import LOADED, SPANS, SPECS
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql

Comments = Mapping[str, str | None]  # by the column's name; "" stands for the table or view itself


class Warehouse(Inventory):
    """Commits revisions, keeps what downstream tools read, and renames and drops sources."""

    derived: DerivedTables | None = None  # None where the views always work out the versions from the history

    def commit(self, source: Source, revision: Revision) -> None:
        """Apply a revision in one transaction, and roll it back if its row counts do not add up."""
        self._upgrade_metadata()
        with self.connected(write=True):
            self._exclude_other_writers(source)
            revising.log_change(self, source.name, revision)
            if revision.based_on is not None:
                with self.derived.following(source, revision) if self.derived else nullcontext():
                    self._revise(source, revision)
                return
            self._create_metadata()
            self._make_way_for(source.name)
            self._mark_unpublished(source.name)
            for table in LOADED, SPECS, SPANS:
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source.name)}")
            self.insert(SPECS, [(source.name, json.dumps(source.stored_entries()))])
            with self._replacing_history(source):
                self._revise(source, revision)
            if self.derived:
                self.derived.rebuild(source)

    def require_replaceable(self, source: Source) -> None:
        """Raise the error with which a commit would refuse to make the source's tables anew under this config.

        The cause is always something that users have built on those tables. This only reads.
        """

    def _revise(self, source: Source, revision: Revision) -> None:
        revising.write(self, source, revision)

    def publish(self, source: Source) -> None:
        """Bring a loaded source's derived tables, feed, `NAME_as_of` and comments up to date. They usually are."""
        ours = f"source = {sql.literal(source.name)}"
        texts = {"": source.description} | {name: column.description for name, column in source.columns.items()}
        wanted = {name: text for name, text in texts.items() if text}
        with self.connected():
            recorded = f"SELECT descriptions, is_current FROM {PUBLISHED} WHERE {ours}"
            found = self.execute(recorded) if self.has_table("metadata", "published") else []
            before, is_current = (json.loads(found[0][0]), found[0][1]) if found else ({}, False)
            are_derived = not self.derived or self.derived.are_in_order(source)
            if (is_current and before == wanted and are_derived) or not self.contents(source)[1]:
                return
        with self.connected(write=True):
            self._exclude_other_writers(source)
            if self.derived and not are_derived:
                self.derived.rebuild(source)
            revising.log_change(self, source.name, None)
            if not (is_current and are_derived):
                self._create_feed(source)
                self._create_as_of(source)
            self._describe(source, wanted, before)
            self.ensure_table("metadata", "published", PUBLISHED_COLUMNS)
            self.execute(f"DELETE FROM {PUBLISHED} WHERE {ours}")
            self.insert(PUBLISHED, [(source.name, json.dumps(wanted), True)])

    def _describe(self, source: Source, wanted: Comments, before: Comments) -> None:
        """Write descriptions as comments. Where there is none, a comment is removed only if Tallybook wrote it."""
        if not (wanted or before):
            return
        for relation in source.name, f"{source.name}_versions", f"{source.name}_current":
            found = self._comments(relation)
            outdated = {name: None for name, text in before.items() if found.get(name) == text}
            changed = {name: text for name, text in {**outdated, **wanted}.items() if found.get(name) != text}
            if changed:
                self._set_comments(relation, "TABLE" if relation == source.name else "VIEW", changed)

    def _mark_unpublished(self, source: str) -> None:
        if self.has_table("metadata", "published"):
            self.execute(f"UPDATE {PUBLISHED} SET is_current = FALSE WHERE source = {sql.literal(source)}")

    def _make_way_for(self, name: str) -> None:
        """Drop the feed or the derived table whose name a new source's table needs."""
        if self.derived:
            self.derived.make_way_for(name)
        for other in self.sources() if name.lower().endswith(feed.SUFFIX) else ():
            if (other + feed.SUFFIX).lower() == name.lower() and self._has_feed(other):
                self._drop_feed(other)

    def _drop_feed(self, source: str) -> None:
        self.execute(f"DROP VIEW {feed.view(source)}")

    @abstractmethod
    def _create_feed(self, source: Source) -> None:
        """Create or replace `NAME_changes`, unless something else has that name."""

    @abstractmethod
    def _create_as_of(self, source: Source) -> None:
        """Create or replace `NAME_as_of`."""

    @abstractmethod
    def _drop_as_of(self, source: str) -> None:
        """Drop `NAME_as_of` if it exists."""

    @abstractmethod
    def _comments(self, relation: str) -> Comments:
        """Return the comments of a table or view in the `history` schema."""

    def _set_comments(self, relation: str, kind: str, comments: Comments) -> None:
        for column, text in comments.items():
            parts = "history", relation
            target = f"COLUMN {sql.name(*parts, column)}" if column else f"{kind} {sql.name(*parts)}"
            self.execute(f"COMMENT ON {target} IS {sql.literal(text)}")

    def derived_tables_of(self, source: str) -> list[str]:
        """Return those of a source's derived tables that exist."""
        with self.connected():
            return self.derived.survey(source).ours if self.derived else []

    def rename_source(self, old: str, new: str) -> None:
        """Rename a source's tables, views and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            spec = self.sources().get(old)
            is_whole = all(
                any(self.has_table("history", t) for t in pair)
                for pair in zip(*map(table_names, (old, new)), strict=True)
            )
            source = Source.of(new, TableSpec.model_validate_json(spec)) if spec and is_whole else None
            self._mark_unpublished(old)
            with self.derived.renaming(old, new, source) if self.derived else nullcontext():
                self._rename_relations(old, new)
                if source:
                    self._create_views(source)  # they quote the source's name
            for table in self._metadata_of_sources():
                self.execute(f"UPDATE {table} SET source = {sql.literal(new)} WHERE source = {sql.literal(old)}")

    def drop_source(self, source: str) -> None:
        """Drop a source's tables, views and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            self._drop_as_of(source)
            self._drop_relations(source)
            if self.derived:
                self.derived.drop(source)
            for table in self._metadata_of_sources():
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source)}")

    def _metadata_of_sources(self) -> list[str]:
        tables = "loaded", "meaning", "loaded_span", "scrubbed", "change_log", "published"
        return [sql.name("metadata", table) for table in tables if self.has_table("metadata", table)]

    def _drop_relations(self, source: str) -> None:
        for name in reversed(self.relations_of(source)):
            self.execute(f"DROP {'TABLE' if name in table_names(source) else 'VIEW'} {sql.name('history', name)}")

    @abstractmethod
    def _rename_relations(self, old: str, new: str) -> None:
        """Rename those of a source's tables that exist, and rename or drop its views."""

    @abstractmethod
    def _create_views(self, source: Source) -> None:
        """Create or replace a source's views."""

    def _upgrade_metadata(self) -> None:
        """Add the lacking counts in a short transaction of their own, since that locks a table of all sources."""
        if not self._has_all_counts:
            with self.connected(write=True):
                for count in self._counts_lacking():
                    self._add_count(count)

    def _add_count(self, count: str) -> None:
        self.execute(f"ALTER TABLE {LOADED} ADD COLUMN IF NOT EXISTS {sql.name(count)} BIGINT DEFAULT 0")

    def _create_metadata(self) -> None:
        kinds: dict[object, str] = {int: "BIGINT", str: "VARCHAR", datetime: "TIMESTAMPTZ"}
        loaded = {"source": "VARCHAR"} | {column.name: kinds[column.type] for column in fields(Loaded)}
        self.ensure_table("metadata", "loaded", loaded)
        self.ensure_table("metadata", "meaning", {"source": "VARCHAR", "config": "VARCHAR"})
        self._create_schema("history")
        self.ensure_table("metadata", "loaded_span", SPAN_COLUMNS)
        # It is made before the first erasure, so that restoring an older backup also puts back its older state.
        self.ensure_table("metadata", "scrubbed", SCRUBBED_COLUMNS)

    @abstractmethod
    def _replacing_history(self, source: Source) -> AbstractContextManager[None]:
        """Provide an empty history table with the source's columns and views, for the caller to fill."""

    def _exclude_other_writers(self, source: Source) -> None:
        """Lock the source until the transaction ends, if this warehouse allows concurrent writers."""
