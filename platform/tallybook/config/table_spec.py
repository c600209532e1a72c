"""The table spec: the entries of a source's config that decide what its history holds."""

import hashlib
import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, InstanceOf, TypeAdapter, ValidationInfo, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from tallybook.config import rule_sql
from tallybook.config.base import AnyCase, EntryError, Many, Model, one_of
from tallybook.config.column import Column
from tallybook.config.column_types import TYPES
from tallybook.config.coverage import ChangeColumn, DeliveryFacts, Loads, Scope
from tallybook.config.date_format import format_pattern
from tallybook.config.format import Format
from tallybook.config.lag import Lag
from tallybook.config.rules import QualityRule
from tallybook.config.shaping import Unpivot, lies_in
from tallybook.errors import suggest

MAX_NAME_BYTES = 63  # Postgres's limit, kept on every warehouse so that a project can move
MAX_COLUMNS = 1_500  # Postgres holds 1,600
RESERVED = ("change_indicator", "valid_from", "valid_to", "is_current", "delivery_sqn")
INTERNAL_PREFIX = "_tb_"
# Raise this when a release reads, dates or orders some file differently. Each source's loaded files are then read
# again, and a history that would change waits until a person confirms that: see `load/upgrading.py`.
READING_RULES = 3


class AsOf(Model):
    format: str | None = None
    """A strptime pattern for the date, found anywhere in the name or in `column`. `%q` is a quarter, `%s` an epoch."""
    modified: bool = False
    """Date a file by its modification time, whatever its name says. Short form: `as_of: modified`."""
    column: str | None = None
    """Date a file by the one value that it has under this header."""
    lag: Lag = Field(default_factory=timedelta)
    """Added to each delivery's date, so that its rows are [not valid before you could have had
    them](recipes.md#backtest-without-looking-ahead): `90m`, `30h`, `1d6h` or `45 days`, up to 366 days."""

    def lagged(self, own_date: datetime | None) -> datetime | None:
        """Return the as_of of a delivery that has this date."""
        return own_date and min(own_date, datetime.max.replace(tzinfo=UTC) - self.lag) + self.lag

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {"format": value} if "%" in value else {one_of(value, ["modified"], "a way to date"): True}

    @field_validator("format")
    @classmethod
    def _usable(cls, format: str) -> str:
        format_pattern(format)
        return format

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if self.modified and (self.format or self.column):
            raise ValueError(
                "give a format or `modified`, not both." if self.format else "give a column or `modified`."
            )
        return self


class Winner(Model):
    row: AnyCase[Literal["first", "last"]] | None = None
    """Keep the first or the last row in the file. Short form: `winner: last`."""
    highest: str | None = None
    """Keep the row with the highest value in this column."""
    lowest: str | None = None
    """Keep the row with the lowest value in this column."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"row": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if len(self.model_fields_set) != 1:
            raise ValueError("write first, last, {highest: COLUMN} or {lowest: COLUMN}.")
        return self


Load = AnyCase[Literal["snapshot", "delta", "append"]]
FORMS: dict[str, tuple[type[Model], TypeAdapter[Any]]] = {
    "load": (Loads, TypeAdapter(Load, config=ConfigDict(defer_build=True))),
    "change_column": (ChangeColumn, TypeAdapter(str, config=ConfigDict(defer_build=True))),
}


class TableSpec(Model):
    """The entries that decide what the history holds. When one changes, the history is made again."""

    load: Load | Loads = "snapshot"
    """snapshot: each file is the whole table. delta: each holds changes. append: every row is kept. Or, by name:
    `{snapshot: "full_*", delta: "changes_*"}`."""
    key: Many[str] = ()
    """The columns that identify a row."""
    scope: Scope | None = None
    """The part of the table that one snapshot covers. By default, all of it."""
    valid_from: str | None = None
    """A date or timestamp column that says when each row became true. By default, its delivery's as_of does."""
    change_column: str | ChangeColumn | None = None
    """In a delta, the file's column that says I, U or D. Without it every row is an upsert."""
    winner: Winner | None = None
    """Which row to keep when several share a key. Without it, a snapshot rejects such rows if they differ."""
    as_of: AsOf = Field(default_factory=AsOf)
    """How to date a file whose name has no unambiguous date, and how long after its date it is valid."""
    format: Format = Field(default_factory=Format)
    """How the files are written, where that cannot be detected."""
    unpivot: Unpivot | None = None
    """Turn a wide table, such as one with a column for each month, into a row for each of those cells."""
    explode: str | None = Field(None, min_length=1)
    """The path of a list, which may lie within other lists. Each item gives a row, beside the fields around it."""
    where: str | None = None
    """A DuckDB expression over the typed columns. A row for which it is not true is left out, as `filtered`."""
    columns: dict[str, Column] = Field(min_length=1, max_length=MAX_COLUMNS)
    """The table's columns, in order: each a type, or a mapping with `type` and more."""
    rules: dict[str, QualityRule] = Field(default_factory=dict)
    """[Quality rules](quality.md), by name. Only changing a rule that rejects rows rebuilds the history."""
    wrangle: SkipJsonSchema[str | None] = None  # the fingerprint of the wrangle hook; not a config entry
    reading_rules: SkipJsonSchema[int] = 1  # READING_RULES when the history was made; not a config entry
    delivery: SkipJsonSchema[InstanceOf[DeliveryFacts] | None] = Field(None, exclude=True)  # set while one is staged

    @field_validator("load", "change_column", mode="wrap")
    @classmethod
    def _in_the_form_given(cls, value: Any, handler: Callable[[Any], Any], info: ValidationInfo) -> Any:
        """Report a mistake for the form that was written, and not once for each form that the entry has."""
        mapping, word = FORMS[info.field_name or ""]
        if value is None or isinstance(value, mapping):
            return handler(value)
        return mapping.model_validate(value) if isinstance(value, dict) else word.validate_python(value)

    @cached_property
    def change(self) -> ChangeColumn | None:
        """`change_column`, in its long form."""
        stated = self.change_column
        return ChangeColumn.model_validate({"from": stated}) if isinstance(stated, str) else stated

    @property
    def change_headers(self) -> tuple[str, ...]:
        """The headers that the change column may have."""
        return self.change.from_ if self.change else ()

    @property
    def ranked_by(self) -> str | None:
        """The column whose value decides between rows that share a key, if `winner` names one."""
        return (self.winner.highest or self.winner.lowest) if self.winner else None

    @property
    def key_columns(self) -> dict[str, Column]:
        return {name: self.columns[name] for name in self.key}

    @cached_property
    def values(self) -> list[str]:
        """The columns outside the key."""
        return [name for name in self.columns if name not in self.key]

    @cached_property
    def tracked(self) -> list[str]:
        """The columns in which a difference makes a new version."""
        return [name for name in self.values if self.columns[name].track]

    @property
    def file_as_of(self) -> datetime | None:
        """The as_of of the delivery that is being read, if it is known."""
        return self.as_of.lagged(self.delivery.as_of) if self.delivery else None

    def retired_on(self, as_of: datetime | None) -> frozenset[str]:
        """Return the columns that a file of this as_of need not fill. With no as_of, return all that are `retired`."""
        return frozenset(n for n, c in self.columns.items() if c.retired and c.retired <= (as_of or c.retired))

    def can_retire(self, name: str) -> bool:
        """Whether a column can be `retired`. One that identifies, dates or ranks rows cannot."""
        needed = (*self.key, *(self.scope.names if self.scope else ()), self.valid_from, self.ranked_by)
        return name not in needed and not self.columns[name].from_name

    def names_read_by(self, name: str) -> tuple[str, ...]:
        """Return the headers, paths or names in `sql` by which a column reads a file."""
        column = self.columns[name]
        return column.inputs if column.sql or column.from_name else column.from_ or (name,)

    @property
    def unpivoted_column(self) -> Column | None:
        """The column that types the cells under the unpivoted headers, unless only expressions read them."""
        plain_columns = ((c, self.names_read_by(name)) for name, c in self.columns.items() if not c.sql)
        return next((c for c, names in plain_columns if self.unpivot and self.unpivot.place_of(*names) == 1), None)

    @property
    def key_is_exploded(self) -> bool:
        """Whether a key column comes from the list that `explode` names."""
        names = (read for name in self.key for read in self.names_read_by(name))
        return any(lies_in(name, self.explode) for name in names) if self.explode else False

    def stored_entries(self) -> dict[str, Any]:
        """Return the entries to store and fingerprint. Defaults are left out, so a new option rebuilds nothing."""
        entries = self.model_dump(mode="json", include=set(TableSpec.model_fields), exclude_defaults=True)
        for column in entries["columns"].values():
            column.pop("description", None)
            column.pop("allow", None)
            column |= {entry: sorted(set(column[entry])) for entry in ("from", "accepted") if entry in column}
            if column.get("timezone") == (self.format.timezone or "UTC"):
                del column["timezone"]
        if self.load == "delta" and entries.get("winner") == {"row": "last"}:
            del entries["winner"]
        if rejecting := {name: rule for name, rule in entries.pop("rules", {}).items() if self.rules[name].rejects}:
            entries["rules"] = rejecting
        return entries

    @cached_property
    def fingerprint(self) -> str:
        text = json.dumps([list(self.columns), self.stored_entries()], sort_keys=True)
        return hashlib.sha256(text.encode()).hexdigest()[:16]

    @model_validator(mode="after")
    def _column_names_can_be_stored(self) -> Self:
        seen: set[str] = set()
        for name in self.columns:
            if name.lower() in RESERVED or name.lower().startswith(INTERNAL_PREFIX):
                problem = "Tallybook uses this name itself"
            elif not 0 < len(name.encode()) <= MAX_NAME_BYTES or not name.isprintable():
                problem = f"a name has 1 to {MAX_NAME_BYTES} bytes, all printable"
            elif name.lower() in seen:
                problem = "another column has this name but for letter case"
            else:
                seen.add(name.lower())
                continue
            raise EntryError("columns", name, problem=f"{problem}. Rename it, with the old name as `from`.")
        return self

    @model_validator(mode="after")
    def _encoding_is_known_before_reading(self) -> Self:
        if self.format.encoding_from and self.as_of.column:
            problem = "needs a file's date before the file is read, so it cannot go with `as_of.column`."
            raise EntryError("format", "encoding_from", problem=problem)
        return self

    @model_validator(mode="after")
    def _key_suits_the_load(self) -> Self:
        if self.load == "append" and (self.key or self.winner):
            raise EntryError("key" if self.key else "winner", problem="an append source has no key.")
        if self.load != "append" and not self.key:
            raise EntryError("key", problem=f"a {self.load_name} needs a key. With none, use `load: append`.")
        if self.change_column and self.load in ("snapshot", "append"):
            raise EntryError("change_column", problem="is only for `load: delta`.")
        if len(set(self.key)) < len(self.key):
            raise EntryError("key", problem="names a column twice.")
        for name in self.key:
            column = self.column_for("key", name)
            if column.optional or not column.track or not column.traits.can_be_key:
                unfit = " or ".join(known.name for known in TYPES.values() if not known.can_be_key)
                raise EntryError("key", problem=f"'{name}' cannot be a key: it is optional, untracked or {unfit}.")
        for name, column in self.columns.items():
            if column.if_empty and (name not in self.key or len(self.key) == 1):
                raise EntryError("columns", name, "if_empty", problem="is for one part of a key of several columns.")
        if self.ranked_by:
            self.column_for("winner", self.ranked_by)
        return self

    @model_validator(mode="after")
    def _scope_and_times_suit_the_columns(self) -> Self:
        if self.load == "append" and (self.scope or self.valid_from):
            raise EntryError("scope" if self.scope else "valid_from", problem="is for a source with a key.")
        for name in self.scope.names if self.scope else ():
            if not (column := self.column_for("scope", name)).track or not column.traits.can_be_key:
                raise EntryError(
                    "scope", problem=f"'{name}' cannot be a scope: it is untracked, or of type {column.type}."
                )
        if self.scope and self.load == "delta" and not any(self.columns[name].from_name for name in self.scope.columns):
            raise EntryError("scope", problem="a delta has a scope only from its name. Give the column a `from_name`.")
        if self.valid_from and self.column_for("valid_from", self.valid_from).kind not in ("date", "timestamp"):
            raise EntryError("valid_from", problem=f"'{self.valid_from}' is not a date or a timestamp column.")
        if self.valid_from and self.as_of.lag and self.load != "snapshot":
            problem = (
                "cannot go with `valid_from` in deltas. It would not move the rows that have a time, and any other row "
                "or delete would undo later ones. Remove `lag` to go by the rows' times, or remove `valid_from` to go "
                "by when they were sent."
            )
            raise EntryError("as_of", "lag", problem=problem)
        for name, column in self.columns.items():
            if column.from_name and (column.from_ or column.optional):
                raise EntryError("columns", name, "from_name", problem="cannot go with `from` or `optional`.")
            if column.retired and not self.can_retire(name):
                problem = "is not for a column of `key`, `scope`, `valid_from` or `winner`, or one with `from_name`."
                raise EntryError("columns", name, "retired", problem=problem)
        return self

    @model_validator(mode="after")
    def _shaping_suits_the_columns(self) -> Self:
        if self.unpivot and self.explode:
            raise EntryError("explode", problem="cannot go with `unpivot`.")
        if self.unpivot:
            read = {self.unpivot.place_of(header) for name in self.columns for header in self.names_read_by(name)}
            for place, entry in enumerate(("name", "value")):
                if place not in read:
                    name = getattr(self.unpivot, entry)
                    raise EntryError(
                        "unpivot", entry, problem=f"no column reads '{name}'. {suggest(name, self.columns)}"
                    )
        if self.where is not None:
            try:
                rule_sql.validate(self.where, tuple((name, column.sql_type) for name, column in self.columns.items()))
            except ValueError as error:
                raise EntryError("where", problem=str(error)) from None
        return self

    @property
    def load_name(self) -> str:
        """`load`, in words."""
        return self.load if isinstance(self.load, str) else "snapshot and delta"

    def column_for(self, entry: str, name: str) -> Column:
        """Return the column that another entry names, or raise EntryError."""
        if name not in self.columns:
            raise EntryError(entry, problem=f"'{name}' is not a column. {suggest(name, self.columns)}")
        return self.columns[name]
