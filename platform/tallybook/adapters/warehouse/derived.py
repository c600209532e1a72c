"""The derived tables, which make `NAME_current` and `NAME_versions` as fast to read as ordinary tables.

`_NAME_live` has each key's live version, and `_NAME_ended` has all other versions with their `valid_to`. Together they
always hold the result of `views.versions_query`, because they change in the same transaction as the history. A source
that cannot have them keeps that query in its views.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.inventory import Inventory
from tallybook.adapters.warehouse.metadata import LOADED
from tallybook.adapters.warehouse.relations import DERIVED, Relation, ended, live
from tallybook.adapters.warehouse.revision import Loaded, Revision
from tallybook.config.source import Source
from tallybook.config.table_spec import INTERNAL_PREFIX, TableSpec
from tallybook.core import sql
from tallybook.model.timeline import IMPORT_ORDER

STORED_AS = {held: name for name, held in live.after.items()}  # the derived tables' names for the history's columns
VALID_TO = INTERNAL_PREFIX + "valid_to"
BULK_ROWS = 100_000  # from this many rows on, scanning and sorting beat working row by row


def _versions_query(source: Source) -> str:
    def part(table: str, valid_to: str, is_current: str) -> str:
        values = STORED_AS | {"valid_to": valid_to, "is_current": is_current}
        columns = (f"{values[c]} AS {c}" if c in values else sql.name(c) for c in relations.versions.columns(source))
        return f"SELECT {', '.join(columns)} FROM {table}"

    live_part = part(live(source.name), "CAST(NULL AS TIMESTAMPTZ)", "TRUE")
    return f"{live_part} UNION ALL {part(ended(source.name), VALID_TO, 'FALSE')}"


@dataclass(frozen=True)
class DerivedState:
    """What the warehouse's catalog says about a source's derived tables."""

    source: str
    columns: Mapping[str, Mapping[str, str]]  # of the history table, and of whatever has a derived table's name
    readers: int = 0  # how many of the two views read the live table
    is_restricted: bool = False  # whether the warehouse, or the access rules on the history, rule out a copy
    is_altered: bool = False  # whether a derived table's own access rules keep the views from reading it

    @property
    def ours(self) -> list[Relation]:
        """The derived tables that exist. A user's table of the same name is not among them."""
        return [t for t in DERIVED if live.after.keys() & self.columns.get(t.name(self.source), {}).keys()]

    @property
    def are_names_taken(self) -> bool:
        return bool(self.columns.keys() - {self.source, *relations.names(self.source, self.ours)})

    @property
    def wanted_columns(self) -> dict[Relation, dict[str, str]]:
        """The columns that each derived table should have, with the history table's types."""
        history = self.columns.get(self.source, {})
        kept = {STORED_AS.get(name, name): kind for name, kind in history.items()}
        return {live: kept, ended: kept | {VALID_TO: history.get("valid_from", "")}}

    @property
    def is_intact(self) -> bool:
        have_shape = all(self.columns.get(t.name(self.source)) == kinds for t, kinds in self.wanted_columns.items())
        return have_shape and self.readers == 2 and not self.is_altered

    def allows(self, source: Source) -> bool:
        """Return whether the source should have derived tables. Without a key, every row of the history is live."""
        return bool(source.key) and not (self.is_restricted or self.are_names_taken)


class DerivedTables(ABC):
    """Keeps the derived tables of one warehouse. Every method needs a connection, and a transaction if it writes."""

    def __init__(self, warehouse: Inventory) -> None:
        self._warehouse = warehouse

    @abstractmethod
    def state_of(self, source: str) -> DerivedState: ...

    def _point_views(self, source: Source, *, at_derived: bool) -> None:
        """Make `NAME_current` and `NAME_versions` read the derived tables or the history. Grants and comments stay."""
        queries = self._view_queries(source) if at_derived else self._warehouse.view_queries(source)
        for view in relations.versions, relations.current:
            self._warehouse.create_view(view, source, queries[view])

    def _view_queries(self, source: Source) -> dict[Relation, str]:
        live_rows = f"SELECT {sql.names(source.columns)} FROM {live(source.name)}"
        return {relations.versions: _versions_query(source), relations.current: live_rows}

    @contextmanager
    def _emptying(self, source: Source, state: DerivedState) -> Iterator[None]:
        """Provide empty derived tables with the wanted columns, for the caller to fill."""
        for table, columns in state.wanted_columns.items():
            declared = ", ".join(f"{sql.name(column)} {kind}" for column, kind in columns.items())
            self._warehouse.execute(f"CREATE OR REPLACE TABLE {table(source.name)} ({declared})")
        yield

    def _prepare(self, source: Source, changed_rows: int, ended_rows: int) -> None:  # noqa: B027
        """Tune the warehouse for an update that adds about so many history rows, and ends so many live versions."""

    @contextmanager
    def _filling(self, source: Source) -> Iterator[None]:
        """Provide the derived tables, which are empty, for the caller to add all their rows at once."""
        yield

    def are_in_order(self, source: Source) -> bool:
        """Return whether the source has intact derived tables, or rightly has none. Their rows are not checked."""
        state = self.state_of(source.name)
        return state.is_intact if state.allows(source) else not (state.ours or state.readers)

    def rebuild(self, source: Source) -> None:
        """Make the derived tables from the whole history, or remove them if the source should have none."""
        state = self.state_of(source.name)
        if not state.allows(source):
            self.remove(source)
            return
        if state.readers:
            self._point_views(source, at_derived=False)  # a view would keep the tables from being altered
        with self._emptying(source, state), self._filling(source):
            self._add_versions(source, "TRUE", self._warehouse.loaded(source.name).values())
        self._point_views(source, at_derived=True)

    def remove(self, source: Source) -> None:
        """Let the source's views read the history, and drop its derived tables. It may have none."""
        state = self.state_of(source.name)
        if state.ours or state.readers:
            self._point_views(source, at_derived=False)
            self.drop(source.name)

    def drop(self, source: str) -> None:
        for table in self.state_of(source).ours:
            self._warehouse.execute(f"DROP TABLE {table(source)}")

    def make_way_for(self, name: str) -> None:
        """Remove the derived tables of another source, if a new source's table needs the name of one."""
        for other, spec in self._warehouse.sources().items() if name.startswith("_") else ():
            if name.lower() in relations.names(other.lower(), DERIVED):
                self.remove(Source.of(other, TableSpec.model_validate_json(spec)))

    @contextmanager
    def renaming(self, old: str, new: str, source: Source | None) -> Iterator[None]:
        """Let the derived tables follow a source that the block renames. `source` is its spec under the new name."""
        before = self.state_of(old)
        yield
        if self.state_of(new).columns.keys() - {new, *relations.names(old, before.ours)}:
            self.drop(old)
            return
        for table in before.ours:
            self._warehouse.execute(f"ALTER TABLE {table(old)} RENAME TO {sql.name(table.name(new))}")
        if source and before.is_intact and before.allows(source):
            self._point_views(source, at_derived=True)

    @contextmanager
    def following(self, source: Source, revision: Revision) -> Iterator[None]:
        """Bring the derived tables up to date with the revision that the block writes to the history."""
        state = self.state_of(source.name)
        if not state.ours:
            yield
        elif not (state.is_intact and state.allows(source)):
            yield
            self.rebuild(source)
        else:
            lost = [self._keys_of(source, revision.removed)] if revision.removed else []
            yield
            self._update(source, revision, [*lost, *filter(None, [revision.withdrawn, revision.restated])])

    def _update(self, source: Source, revision: Revision, revised: list[str]) -> None:
        """Apply a revision that the history already has. `revised` are engine tables of keys whose rows it changed."""
        added = [row for row in revision.added if row.inserted or row.updated or row.deleted]
        if not (added or revised):
            return
        ended_rows = sum(row.updated + row.deleted for row in added)
        changed_rows = ended_rows + sum(row.inserted for row in added)
        if not revision.based_on:
            with self._filling(source) if changed_rows >= BULK_ROWS else nullcontext():
                self._add_versions(source, "TRUE", added)
            return
        if not revised:
            self._prepare(source, changed_rows, ended_rows)
            if self._come_last(source, added):
                self._extend(source, added)
                return
        gained = [self._keys_of(source, {row.sqn for row in added})] if added else []
        self._recompute(source, [*revised, *gained])

    def _keys_of(self, source: Source, sqns: Collection[int]) -> str:
        """Return an engine table with the keys of these deliveries' history rows."""
        rows = f"{relations.history(source.name)} WHERE {views.of_deliveries(sqns)}"
        return self._warehouse.select(f"SELECT {sql.names(source.key)} FROM {rows}")

    def _recompute(self, source: Source, key_tables: list[str]) -> None:
        """Work out all versions of some keys again. This is right after any revision."""
        key = sql.names(source.key)
        listed = " UNION ALL ".join(f"SELECT {key} FROM {table}" for table in key_tables)
        keys = self._warehouse.upload(f"SELECT DISTINCT {key} FROM ({listed})")
        [(count,)] = self._warehouse.execute(f"SELECT count(*) FROM {keys} AS k")
        self._prepare(source, count, count)
        is_chosen = f"EXISTS (SELECT 1 FROM {keys} AS k WHERE {sql.equal(source.key, 'k', 'h')})"
        for table in live(source.name), ended(source.name):
            self._warehouse.execute(f"DELETE FROM {table} AS h WHERE {is_chosen}")
        self._add_versions(source, is_chosen)

    def _come_last(self, source: Source, added: list[Loaded]) -> bool:
        """Return whether these deliveries' rows come after all other history rows of their keys."""
        is_new, execute = views.of_deliveries({row.sqn for row in added}), self._warehouse.execute
        if not source.valid_from:  # then rows are in the order of their deliveries
            first = sql.literals(min(row.position for row in added))
            others = f"{LOADED} WHERE source = {sql.literal(source.name)} AND NOT {is_new}"
            if not execute(f"SELECT 1 FROM {others} AND (as_of, sort_name) >= ({first}) LIMIT 1"):
                return True
        history = relations.history(source.name)
        return not execute(f"""
            SELECT 1 FROM (SELECT * FROM {history} WHERE {is_new}) AS n
            JOIN (SELECT * FROM {history} WHERE NOT {is_new}) AS h
              ON {sql.equal(source.key, "h", "n")} AND h.valid_from >= n.valid_from
            LIMIT 1
        """)

    def _extend(self, source: Source, added: list[Loaded]) -> None:
        """Add deliveries whose rows come last. Each key's first new row ends its live version, if it has one."""
        is_new, key = views.of_deliveries({row.sqn for row in added}), sql.names(source.key)
        if any(row.updated or row.deleted for row in added):
            rows = f"{relations.history(source.name)} AS h WHERE {is_new}"
            if _have_one_row_per_key(source, added):
                ends = f"SELECT {key}, valid_from FROM {rows} AND change_indicator <> 'I'"
            else:
                ends = f"SELECT {key}, min(valid_from) AS valid_from FROM {rows} GROUP BY {key}"
            self._end_versions(source, ends)
        self._add_versions(source, is_new, added)

    def _end_versions(self, source: Source, ends: str) -> None:
        """Move some keys' live versions to the ended ones. `ends` selects each key with its next `valid_from`."""
        columns, matches = [*live.columns(source)], sql.equal(source.key, "l", "n")
        self._warehouse.execute(f"""
            INSERT INTO {ended(source.name)} ({sql.names(columns)}, {VALID_TO})
            SELECT {sql.names(columns, "l")}, n.valid_from
            FROM {live(source.name)} AS l JOIN ({ends}) AS n ON {matches};
            DELETE FROM {live(source.name)} AS l USING ({ends}) AS n WHERE {matches}
        """)

    def _add_versions(self, source: Source, chosen: str, deliveries: Collection[Loaded] | None = None) -> None:
        """Add the versions of the history rows `h` that meet a condition. `deliveries` are theirs, if known."""
        stored, values = [*live.columns(source)], sql.names([*source.columns, *STORED_AS])
        insert = self._warehouse.insert_selected
        if deliveries is not None and _have_one_row_per_key(source, deliveries):
            rows = f"{relations.history(source.name)} AS h WHERE {chosen} AND change_indicator <> 'D'"
            insert(live(source.name), stored, f"SELECT {values} FROM {rows}")
            return
        versions = f"({views.versions_query(source, chosen=chosen)}) AS v"
        insert(live(source.name), stored, f"SELECT {values} FROM {versions} WHERE is_current")
        insert(
            ended(source.name), [*stored, VALID_TO], f"SELECT {values}, valid_to FROM {versions} WHERE NOT is_current"
        )


class NoDerivedTables(DerivedTables):
    """Stands in where no source has derived tables, so that the views always work the versions out from the history."""

    def state_of(self, source: str) -> DerivedState:
        return DerivedState(source, {}, is_restricted=True)


def _have_one_row_per_key(source: Source, deliveries: Collection[Loaded]) -> bool:
    """Return whether these consecutive deliveries cannot have two history rows of one key between them."""
    if not any(row.updated or row.deleted for row in deliveries):  # a key is inserted again only after a delete
        return True
    return len(deliveries) == 1 and not source.valid_from and all(row.sort_name != IMPORT_ORDER for row in deliveries)
