"""The tables, views and the function that a source has in the `history` schema.

This is their only declaration. Whatever creates, renames, drops, protects, scrubs, verifies or lists them goes by it.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal

from tallybook.config.table_spec import INTERNAL_PREFIX, TableSpec
from tallybook.core import sql

# What a relation's columns hold besides the source's own values, with the engine's types. No source has these names.
ADDED_TYPES = {
    "change_indicator": "VARCHAR",
    "valid_from": "TIMESTAMPTZ",
    "valid_to": "TIMESTAMPTZ",
    "is_current": "BOOLEAN",
    "delivery_sqn": "BIGINT",
    "_tb_known_from": "TIMESTAMPTZ",
    "_tb_known_to": "TIMESTAMPTZ",
    "_tb_change_sqn": "BIGINT",
    "_tb_change_type": "VARCHAR",
}


@dataclass(frozen=True, eq=False)
class Relation:
    """A table, a view or a table function that each source has. Calling it with a source's name gives its SQL name."""

    pattern: str  # its name, with {} for the source's
    kind: Literal["TABLE", "VIEW", "FUNCTION"]
    before: Mapping[str, str] = field(default_factory=dict)  # the columns before the source's, and what each holds
    after: Mapping[str, str] = field(default_factory=dict)
    is_private: bool = False  # whether only the history's owner may read it
    shows: "Relation | None" = None  # when it is new, whoever may read that relation may read it too

    def __call__(self, source: str) -> str:
        return sql.name("history", self.name(source))

    def name(self, source: str) -> str:
        return self.pattern.format(source)

    def source_of(self, name: str) -> str | None:
        """Return the source whose relation would have this name, if the name fits the pattern."""
        prefix, suffix = self.pattern.split("{}")
        source = name.removeprefix(prefix).removesuffix(suffix)
        return source if self.name(source) == name else None

    def columns(self, source: TableSpec) -> dict[str, str]:
        """Map each column, in order, to what it holds: a column of the source, or one of ADDED_TYPES.

        A source's column gets a `_` at its end if the relation, or the one that it shows, needs that name itself.
        """
        needed = {*self.before, *self.after, *(self.shows.after if self.shows else ())}
        taken = {name.lower() for name in source.columns}

        def shown(name: str) -> str:
            if name.lower() in needed:
                while name.lower() in taken:
                    name += "_"
            return name

        return {**self.before, **{shown(name): name for name in source.columns}, **self.after}

    def types(self, source: TableSpec) -> dict[str, str]:
        """Return its columns, in order, with the engine's names for their types."""
        kinds = ADDED_TYPES | {name: column.sql_type for name, column in source.columns.items()}
        return {name: kinds[held] for name, held in self.columns(source).items()}

    def columns_from(self, other: "Relation", source: TableSpec) -> dict[str, str]:
        """Map those columns of another relation that this one has too to their names here."""
        ours = {held: name for name, held in self.columns(source).items()}
        return {name: ours[held] for name, held in other.columns(source).items() if held in ours}


def _named(*held: str, prefix: str = "") -> dict[str, str]:
    return {prefix + name: name for name in held}


_CHANGE = "change_indicator", "valid_from", "delivery_sqn"
_KNOWN = {"known_from": "_tb_known_from", "known_to": "_tb_known_to"}

history = Relation("{}", "TABLE", after=_named(*_CHANGE))
# The rows that have left the history, and those that entered it later than their delivery did.
revised = Relation("_{}_revised", "TABLE", after=_named(*_CHANGE, *_KNOWN.values()), is_private=True)
# The statements that change nothing, which only a source with `valid_from` keeps.
silent = Relation("_{}_silent", "TABLE", after=_named(*_CHANGE), is_private=True)

# The derived tables: each key's live version, and all other versions. The prefix marks a table as Tallybook's.
live = Relation("_{}_live", "TABLE", after=_named(*_CHANGE, prefix=INTERNAL_PREFIX), is_private=True)
ended = Relation("_{}_ended", "TABLE", after=_named(*_CHANGE, "valid_to", prefix=INTERNAL_PREFIX), is_private=True)

versions = Relation(
    "{}_versions", "VIEW", after=_named("change_indicator", "valid_from", "valid_to", "is_current", "delivery_sqn")
)
current = Relation("{}_current", "VIEW")
known = Relation("{}_known", "VIEW", after=_named(*_CHANGE) | _KNOWN, shows=history)
changes = Relation(
    "{}_changes",
    "VIEW",
    before={"change_sqn": "_tb_change_sqn", "change_type": "_tb_change_type"},
    after=_named(*_CHANGE),
    shows=known,
)
as_of = Relation("{}_as_of", "FUNCTION")  # it returns the rows that are live at a time

# In each group, a relation comes after those that it reads.
TABLES = history, revised, silent
VIEWS = versions, current, known
DERIVED = live, ended
REQUIRED = *TABLES, *VIEWS  # a source does without any other relation whose name something else has taken
DESCRIBED = history, versions, current  # those that get the config's descriptions as comments
ALL = *TABLES, *DERIVED, *VIEWS, changes, as_of


def names(source: str, group: Collection[Relation]) -> list[str]:
    return [relation.name(source) for relation in group]
