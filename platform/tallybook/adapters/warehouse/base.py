"""The changes to a source that all warehouses share. An adapter adds a connection, bulk transfers and DDL."""

import json
from abc import abstractmethod
from collections.abc import Mapping
from contextlib import AbstractContextManager

from tallybook.adapters.warehouse import metadata, relations, revising, views
from tallybook.adapters.warehouse.derived import DerivedTables
from tallybook.adapters.warehouse.inventory import Inventory
from tallybook.adapters.warehouse.metadata import LOADED, REFRESHED, SPANS, SPECS
from tallybook.adapters.warehouse.relations import Relation
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql
from tallybook.errors import StoreError, some

Comments = Mapping[str, str | None]  # by the column's name; "" stands for the table or view itself


class Warehouse(Inventory):
    """Commits revisions, keeps what downstream tools read, and renames and drops sources."""

    derived: DerivedTables  # an adapter sets it

    def commit(self, source: Source, revision: Revision) -> None:
        """Apply a revision in one transaction, and roll it back if its row counts do not add up."""
        with self.connected(write=True):
            self._exclude_other_writers(source)
            revising.log_change(self, source.name, revision)
            if revision.based_on is not None:
                with self.derived.following(source, revision):
                    self._revise(source, revision)
                return
            self.require_replaceable(source)
            self._create_metadata()
            self._make_way_for(source.name)
            self._mark_for_refresh(source.name)
            for table in LOADED, SPECS, SPANS:
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source.name)}")
            self.insert(SPECS, [(source.name, json.dumps(source.stored_entries()))])
            with self._replacing_history(source):
                self._revise(source, revision)
            self.derived.rebuild(source)

    def require_replaceable(self, source: Source) -> None:
        """Raise the error with which a commit would refuse to make the source's tables anew under this config.

        The cause is always something of the users' own: it has a name that the source needs, or is built on the
        source's tables. This only reads.
        """
        with self.connected():
            if source.name in self.sources():
                self._require_no_obstacles(source)
            elif taken := self._taken_names(source.name):
                raise StoreError(
                    f"The warehouse has {some(f'history.{name}' for name in taken)}, which Tallybook did not make, and "
                    f"the source {source.name} needs that name. Nothing was replaced. Rename one of the two."
                )

    def _taken_names(self, source: str) -> list[str]:
        """Return the users' own tables and views whose names a source that is new to the warehouse needs.

        The source's own may be there, if the metadata has been lost. All but `NAME_current` have a `delivery_sqn`.
        """
        names = {relation: self._spelling_of(relation.name(source)) for relation in relations.REQUIRED}
        found = {relation: name for relation, name in names.items() if name}
        ours = {r for r, name in found.items() if any(c.endswith("delivery_sqn") for c in self._column_names(name))}
        return [name for r, name in found.items() if r not in ours and not (r is relations.current and ours)]

    def _spelling_of(self, name: str) -> str | None:
        """Return the name of the table or view in `history` that creating one of this name would replace, if any."""
        return name if self.has_table("history", name) else None

    def _require_no_obstacles(self, source: Source) -> None:
        """Raise if something that users have built on the source's tables could not be carried over to new ones."""

    def _revise(self, source: Source, revision: Revision) -> None:
        revising.write(self, source, revision)

    def refresh_views(self, source: Source) -> None:
        """Bring a loaded source's derived tables, feed, `NAME_as_of` and comments up to date. They usually are."""
        ours = f"source = {sql.literal(source.name)}"
        texts = {"": source.description} | {name: column.description for name, column in source.columns.items()}
        wanted = {name: text for name, text in texts.items() if text}
        with self.connected():
            recorded = f"SELECT descriptions, is_current FROM {REFRESHED} WHERE {ours}"
            found = self.execute(recorded) if self.has_table("metadata", "published") else []
            before, is_current = (json.loads(found[0][0]), found[0][1]) if found else ({}, False)
            are_derived = self.derived.are_in_order(source)
            if (is_current and before == wanted and are_derived) or not self.contents(source)[1]:
                return
        with self.connected(write=True):
            self._exclude_other_writers(source)
            if not are_derived:
                self.derived.rebuild(source)
            revising.log_change(self, source.name, None)
            if not (is_current and are_derived):
                self._create_feed(source)
                self._create_as_of(source)
            self._describe(source, wanted, before)
            self.ensure_table("metadata", "published", metadata.COLUMNS["published"])
            self.execute(f"DELETE FROM {REFRESHED} WHERE {ours}")
            self.insert(REFRESHED, [(source.name, json.dumps(wanted), True)])

    def _describe(self, source: Source, wanted: Comments, before: Comments) -> None:
        """Write descriptions as comments. Where there is none, a comment is removed only if Tallybook wrote it."""
        if not (wanted or before):
            return
        for relation in relations.DESCRIBED:
            found = self._comments(relation.name(source.name))
            outdated = {name: None for name, text in before.items() if found.get(name) == text}
            changed = {name: text for name, text in {**outdated, **wanted}.items() if found.get(name) != text}
            if changed:
                self._set_comments(relation.name(source.name), relation.kind, changed)

    def _mark_for_refresh(self, source: str) -> None:
        if self.has_table("metadata", "published"):
            self.execute(f"UPDATE {REFRESHED} SET is_current = FALSE WHERE source = {sql.literal(source)}")

    def _make_way_for(self, name: str) -> None:
        """Drop the feed or the derived table whose name a new source's table needs."""
        self.derived.make_way_for(name)
        if lowered := relations.changes.source_of(name.lower()):
            for other in self.sources():
                if other.lower() == lowered and self._has_feed(other):
                    self._drop(relations.changes, other)

    def _create_views(self, source: Source, *, with_feed: bool) -> None:
        """Create or replace a source's views and `NAME_as_of`. A source's first feed is left to `refresh_views`."""
        for view, query in self.view_queries(source).items():
            self.create_view(view, source, query)
        if with_feed:
            self.create_view(relations.changes, source, views.changes_query(source))
        self._create_as_of(source)

    def _create_feed(self, source: Source) -> None:
        """Create or replace `NAME_changes`, unless something else has that name."""
        if self._may_have_feed(source.name):
            self.create_view(relations.changes, source, views.changes_query(source))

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

    def tables_of(self, source: str) -> list[str]:
        """Return the names of the tables in the `history` schema that hold a source's rows, derived ones included."""
        with self.connected():
            return relations.names(source, [*relations.TABLES, *self.derived.state_of(source).ours])

    def rename_source(self, old: str, new: str) -> None:
        """Rename a source's relations and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            spec, found = self.sources().get(old), self.relations_of(old)
            is_whole = all(any(self.has_table("history", t.name(n)) for n in (old, new)) for t in relations.TABLES)
            source = Source.of(new, TableSpec.model_validate_json(spec)) if spec and is_whole else None
            with_feed = relations.changes in found and self._may_have_feed(new)
            # Where a view follows its tables, it is renamed too, so that its grants and users' views stay with it.
            kept = [relation for relation in found if relation.kind == "TABLE" or self.BINDS_VIEWS]
            if relations.changes in kept and (not with_feed or self._has_feed(new)):
                kept.remove(relations.changes)
            self._mark_for_refresh(old)
            with self.derived.renaming(old, new, source):
                self._rename_as_of(old, new)
                for relation in reversed(found):
                    if relation not in kept:
                        self._drop(relation, old)
                for relation in kept:
                    self._rename(relation, old, new)
                if source:  # its views quote its name
                    self._create_views(source, with_feed=with_feed)
            for table in self._metadata_of_sources():
                self.execute(f"UPDATE {table} SET source = {sql.literal(new)} WHERE source = {sql.literal(old)}")

    def drop_source(self, source: str) -> None:
        """Drop a source's relations and metadata. After an interruption, calling this again finishes it."""
        with self.connected(write=True):
            self._drop_as_of(source)
            for relation in reversed(self.relations_of(source)):
                self._drop(relation, source)
            self.derived.drop(source)
            for table in self._metadata_of_sources():
                self.execute(f"DELETE FROM {table} WHERE source = {sql.literal(source)}")

    def _metadata_of_sources(self) -> list[str]:
        return [sql.name("metadata", table) for table in metadata.COLUMNS if self.has_table("metadata", table)]

    def _drop(self, relation: Relation, source: str) -> None:
        self.execute(f"DROP {relation.kind} {relation(source)}")

    def _rename(self, relation: Relation, old: str, new: str) -> None:
        self.execute(f"ALTER {relation.kind} {relation(old)} RENAME TO {sql.name(relation.name(new))}")

    def _rename_as_of(self, old: str, new: str) -> None:
        """Rename `NAME_as_of` if users' views can be bound to it. Otherwise drop it, since it is made again."""
        self._drop_as_of(old)

    def _create_metadata(self) -> None:
        self._create_schema("history")
        # `scrubbed` is made before the first erasure, so that restoring an older backup also puts back its older state.
        for table in "loaded", "meaning", "loaded_span", "scrubbed":
            self.ensure_table("metadata", table, metadata.COLUMNS[table])

    @abstractmethod
    def _replacing_history(self, source: Source) -> AbstractContextManager[None]:
        """Provide an empty history table with the source's columns and views, for the caller to fill."""

    def _exclude_other_writers(self, source: Source) -> None:
        """Lock the source until the transaction ends, if this warehouse allows concurrent writers."""
