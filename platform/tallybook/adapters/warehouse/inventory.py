"""Reads what a warehouse holds: its sources, their deliveries, and their tables and views."""

from abc import abstractmethod
from dataclasses import fields
from datetime import UTC, datetime

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.database import Database
from tallybook.adapters.warehouse.metadata import LOADED, SPANS, SPECS
from tallybook.adapters.warehouse.relations import Relation
from tallybook.adapters.warehouse.revision import Loaded
from tallybook.adapters.warehouse.upgrade import Upgrade
from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.core import sql


class Inventory(Database):
    _upgrade: Upgrade  # an adapter sets it, and runs it before it writes

    def sources(self) -> dict[str, str]:
        """Return each source that has been built here, with its spec as JSON."""
        with self.connected():
            has_specs = self.has_table("metadata", "meaning")
            return dict(self.execute(f"SELECT source, config FROM {SPECS}")) if has_specs else {}

    def stored_spec(self, source: str) -> TableSpec | None:
        """Return the spec that the source's table was built with, or None if there is no such table."""
        with self.connected():
            if not (self.has_table("metadata", "meaning") and self.has_table("history", source)):
                return None
            found = self.execute(f"SELECT config FROM {SPECS} WHERE source = {sql.literal(source)}")
        return TableSpec.model_validate_json(found[0][0]) if found else None

    def loaded(self, source: str) -> dict[int, Loaded]:
        with self.connected():
            if not (table := self._upgrade.loaded()):
                return {}
            columns = sql.names(column.name for column in fields(Loaded))
            rows = self.execute(f"SELECT {columns} FROM {table} WHERE source = {sql.literal(source)}")
        return {sqn: Loaded(sqn, name, as_of.astimezone(UTC), *rest) for sqn, name, as_of, *rest in rows}

    def spellings(self, source: str) -> set[str]:
        """Return the sources with loaded deliveries that have this name in any letter case."""
        with self.connected():
            if not self.has_table("metadata", "loaded"):
                return set()
            alike = f"lower(source) = {sql.literal(source.lower())}"
            return {name for (name,) in self.execute(f"SELECT DISTINCT source FROM {LOADED} WHERE {alike}")}

    def contents(self, source: Source) -> tuple[dict[int, Loaded], bool]:
        """Return the loaded deliveries, and whether the source's table is whole and was made under this config."""
        with self.connected():
            spec, loaded = self.stored_spec(source.name), self.loaded(source.name)
            is_current = spec is not None and spec.fingerprint == source.fingerprint
            return loaded, is_current and self.has_all_tables(source.name)

    def has_all_tables(self, source: str) -> bool:
        """Return whether a source has every table that it needs. If not, its next run makes them all anew."""
        with self.connected():
            return all(self.is_complete("history", table.name(source)) for table in relations.TABLES)

    def known_through(self, source: str) -> datetime | None:
        """Return the time of the latest decision that the source's tables show."""
        with self.connected():
            [times] = self.execute(
                f"SELECT max(known_from), max(known_to) FROM {SPANS} WHERE source = {sql.literal(source)}"
            )
        return max(filter(None, times), default=None)

    def decision_times(self, source: str) -> set[datetime]:
        """Return the times of all the decisions that the source's tables show."""
        with self.connected():
            spans = self.execute(f"SELECT known_from, known_to FROM {SPANS} WHERE source = {sql.literal(source)}")
        return {time for span in spans for time in span if time}

    def rows_of_keys(self, source: Source, keys: str) -> str:
        """Return an engine table with every history row of the keys that an engine query selects."""
        with self.connected():
            joined = f"JOIN {self.upload(keys)} AS k ON {sql.equal(source.key, 'h', 'k')}"
            narrowed = self._narrowed_to(source, keys)
            return self.select(f"SELECT h.* FROM {relations.history(source.name)} AS h {joined} WHERE {narrowed}")

    def _narrowed_to(self, source: Source, keys: str) -> str:
        """Return a condition on `h` that these keys meet, for a warehouse where a join alone would read every row."""
        return "TRUE"

    def relations_of(self, source: str) -> list[Relation]:
        """Return those of a source's tables and views that exist in exactly this letter case, except derived tables."""
        with self.connected():
            found = [relation for relation in relations.REQUIRED if self._has_relation(relation.name(source))]
            return [*found, relations.changes] if self._has_feed(source) else found

    def users_views_on(self, source: str) -> list[str]:
        """Return the users' own views that read a source's tables or views, as far as this warehouse can tell."""
        return []

    @abstractmethod
    def create_view(self, view: Relation, source: Source, query: str) -> None:
        """Create or replace one of a source's views. The query is portable, and gives the view's columns."""

    def view_queries(self, source: Source) -> dict[Relation, str]:
        """Return the query of each of the source's views, for as long as it has no derived tables."""
        return views.defining_queries(source)

    def _has_relation(self, name: str) -> bool:
        """Return whether the `history` schema has a table or a view of this name."""
        return self.has_table("history", name)

    def _column_names(self, relation: str) -> set[str]:
        return set(self.columns(sql.name("history", relation)))

    def _has_feed(self, source: str) -> bool:
        """Return whether `NAME_changes` is this source's feed, and not another source's table or a user's view."""
        name = relations.changes.name(source)
        if not self._has_relation(name) or name in self.sources():
            return False
        return set(relations.changes.before) <= self._column_names(name)

    def _may_have_feed(self, source: str) -> bool:
        """Return whether the name `NAME_changes` is free for this source's feed."""
        name = relations.changes.name(source)
        if name.lower() in map(str.lower, self.sources()):
            return False
        return self._has_feed(source) or not self._has_relation(name)
