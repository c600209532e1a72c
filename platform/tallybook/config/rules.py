"""A source's quality rules: what its rows, and its deliveries as a whole, should be like."""

import re
import zlib
from collections.abc import Collection, Iterator, Mapping
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, field_validator, model_validator

from tallybook.config import rule_sql
from tallybook.config.base import EntryError, Many, Model
from tallybook.config.column import LIMITS, Column, Pattern
from tallybook.errors import suggest

PLAIN_NAME = re.compile(r"\w{1,60}", re.ASCII)  # what Dagster takes as part of a check's name
KINDS = {
    "sql": ("sql",),
    "limits": LIMITS,
    "rows": ("min_rows", "max_rows"),
    "nulls": ("max_nulls",),
    "unique": ("unique",),
    "references": ("references",),
    "count_at": ("count_at",),
    "count_pattern": ("count_pattern",),
}
ABOUT_ROWS = ("sql", "limits")
ABOUT_ONE_COLUMN = ("limits", "nulls")
ABOUT_COLUMNS = (*ABOUT_ONE_COLUMN, "unique", "references")

Percent = Annotated[float, Field(ge=0, le=100), BeforeValidator(lambda value: str(value).rstrip("% "))]


class QualityRule(Model):
    warn: bool = False
    """Only warn. By default, breaking a row rule rejects the row, and breaking a delivery rule holds the file."""
    sql: str | None = Field(None, min_length=1)
    """Row rule: a SQL expression over the columns that must not be false. Short form: `NAME: ends >= starts`."""
    column: Many[str] = ()
    """The column that the rule is about. `unique` and `references` take several."""
    required: bool = False
    """Row rule: the column is not empty."""
    accepted: Many[str] | None = None
    """Row rule: the column's value is one of these."""
    min: str | None = None
    """Row rule: the column's value is at least this."""
    max: str | None = None
    """Row rule: the column's value is at most this."""
    pattern: Pattern | None = None
    """Row rule: the whole of a text column's value matches this regular expression (RE2)."""
    min_rows: int | None = Field(None, ge=0)
    """Delivery rule: the file has at least this many rows."""
    max_rows: int | None = Field(None, ge=0)
    """Delivery rule: the file has at most this many rows."""
    max_nulls: Percent | None = None
    """Delivery rule: the column is NULL in at most this percentage of the rows."""
    unique: bool = False
    """Delivery rule: no two rows have the same value in the column."""
    references: str | None = None
    """Delivery rule: each value of the column is a key that this other source has on the delivery's date."""
    count_at: str | None = None
    """Delivery rule: the file has as many rows as its JSON or XML states at this dotted path."""
    count_pattern: Pattern | None = None
    """Delivery rule: the file has as many rows as a title or footer line states, in this pattern's one group."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"sql": value} if isinstance(value, str) else value

    @property
    def kind(self) -> str:
        return self._kinds()[0]

    @property
    def rejects(self) -> bool:
        """Whether the rule rejects rows. Only such rules affect what the history holds."""
        return self.kind in ABOUT_ROWS and not self.warn

    @property
    def holds(self) -> bool:
        return self.kind not in ABOUT_ROWS and not self.warn

    @property
    def limits(self) -> dict[str, Any]:
        return self.model_dump(include=set(LIMITS), exclude_defaults=True)

    def __str__(self) -> str:
        stated = self.model_dump(exclude={"warn"}, exclude_defaults=True)
        entries = (f"{name}: {', '.join(v) if isinstance(v, tuple) else v}" for name, v in stated.items())
        effect = "Rejects a row" if self.rejects else "Holds a delivery" if self.holds else "Warns of data"
        return f"{effect} that breaks `{'; '.join(entries)}`."

    def sparing(self, retired: Collection[str]) -> "QualityRule":
        """Return the rule as it applies to a file in which these columns may be empty."""
        if not any(name in retired for name in self.column):
            return self
        return self.model_copy(update={"required": False, "max_nulls": None if self.max_nulls is None else 100})

    def reads(self, columns: Mapping[str, Column]) -> list[str]:
        """Return the names of the columns that the rule reads."""
        if not self.sql:
            return list(self.column)
        by_lower = {name.lower(): name for name in columns}
        return [by_lower[name] for name in rule_sql.names_in(self.sql)]

    def validate_against(self, columns: Mapping[str, Column]) -> None:
        """Raise EntryError unless a source with these columns can have this rule."""
        for name in self.column:
            if name not in columns:
                raise EntryError("column", problem=f"'{name}' is not a column. {suggest(name, columns)}")
        if self.kind == "limits":
            column = columns[self.column[0]].limited_to(self.limits)
            if self.pattern is not None and column.kind != "text":
                raise EntryError("pattern", problem=f"is for text columns, not {column.type}.")
        if self.sql:
            try:
                rule_sql.validate(self.sql, tuple((name, column.sql_type) for name, column in columns.items()))
            except ValueError as error:
                raise EntryError("sql", problem=str(error)) from None

    def misfit(self, columns: Mapping[str, Column], key: Mapping[str, Column]) -> str | None:
        """Return why the rule's columns cannot be looked up in the referenced source's `key`, or None if they can."""
        if [columns[name].kind for name in self.column] == [column.kind for column in key.values()]:
            return None
        ours = ", ".join(f"{name} ({columns[name].kind})" for name in self.column)
        theirs = ", ".join(f"{name} ({column.kind})" for name, column in key.items())
        return f"{ours} cannot be looked up in {self.references}, whose key is {theirs or 'none'}."

    def _kinds(self) -> list[str]:
        stated = self.model_dump(exclude_defaults=True).keys()
        return [kind for kind, entries in KINDS.items() if stated & set(entries)]

    @field_validator("count_pattern")
    @classmethod
    def _one_group(cls, pattern: str) -> str:
        if not re.search(r"(?<!\\)\((?!\?)", pattern):
            raise ValueError(r"put brackets around the number, as in '(\d+) rows'.")
        return pattern

    @model_validator(mode="after")
    def _one_kind(self) -> Self:
        if len(self._kinds()) != 1:
            choices = "; ".join(", ".join(entries) for entries in KINDS.values())
            raise ValueError(f"a rule tests one thing. Give it one of: {choices}.")
        if bool(self.column) != (self.kind in ABOUT_COLUMNS):
            raise EntryError("column", problem="has no place in this rule." if self.column else "is missing.")
        if len(self.column) > 1 and self.kind in ABOUT_ONE_COLUMN:
            raise EntryError("column", problem="should be one column. Write a rule for each.")
        if self.max_rows is not None and (self.min_rows or 0) > self.max_rows:
            raise EntryError("min_rows", problem="is more than max_rows.")
        return self


def check_name(rule: str) -> str:
    return f"rule_{rule}"


def limit_check_name(column: str, entry: str) -> str:
    if not PLAIN_NAME.fullmatch(column):  # the checksum keeps apart names that differ only in what is left out
        column = f"{re.sub('[^A-Za-z0-9]+', '_', column)}_{zlib.crc32(column.encode()):08x}"
    return f"column_{column}_{entry}"


def by_check(columns: Mapping[str, Column], rules: Mapping[str, QualityRule]) -> Iterator[tuple[str, QualityRule]]:
    """Yield each rule with the name of its check, including the limits in a column's own entry."""
    for name, column in columns.items():
        for entry, limit in column.model_dump(include=set(LIMITS), exclude_defaults=True).items():
            yield limit_check_name(name, entry), QualityRule.model_construct(None, column=(name,), **{entry: limit})
    for name, rule in rules.items():
        yield check_name(name), rule
