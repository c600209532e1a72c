"""Entries that say what a file covers: its kind, its part of the table, and how it marks deletes."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Self

from pydantic import AfterValidator, Field, model_validator

from tallybook.config.base import Many, Model


class Loads(Model):
    snapshot: Many[str]
    """A pattern, or several, for the names of the full files, such as `full_*`."""
    delta: Many[str]
    """A pattern, or several, for the names of the change files."""


class Scope(Model):
    columns: Many[str] = ()
    """A snapshot covers the combinations of these columns' values that it has. Short form: `scope: [region]`."""
    between: str | None = None
    """A snapshot covers everything from its least to its greatest value in this column."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        return {"columns": value} if isinstance(value, str | list) else value

    @model_validator(mode="after")
    def _one_way(self) -> Self:
        if bool(self.columns) == bool(self.between):
            raise ValueError("write a list of columns, or {between: COLUMN}.")
        return self

    @property
    def names(self) -> tuple[str, ...]:
        """The columns that the scope is about."""
        return (self.between,) if self.between else self.columns


class ChangeColumn(Model):
    from_: Many[str] = Field(alias="from")
    """The header, or headers, that the column has in the files."""
    delete: Many[str] = ()
    """The values that mark a delete, in any letter case. Every other value then marks an upsert."""
    table: str | None = Field(None, min_length=1)
    """The table to load, where a change feed names each event's table. Other events count as `filtered`."""


def _has_one_group(pattern: str) -> str:
    try:
        groups = re.compile(pattern).groups
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}.") from None
    if groups != 1:
        raise ValueError('needs one group in brackets around the value, as in "^(\\w+?)_".')
    return pattern


NamePattern = Annotated[str, AfterValidator(_has_one_group)]


@dataclass(frozen=True)
class DeliveryFacts:
    """What staging needs to know about a delivery besides its bytes."""

    name_values: dict[str, str]  # the text that its name gives each column with `from_name`
    as_of: datetime | None  # without `as_of.lag`; None while it has yet to be read from a column
    name: str = ""  # its folders, such as region=north/, may be columns
