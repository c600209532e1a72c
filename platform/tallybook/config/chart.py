"""A chart or a table that a mart shows in the console and in the report."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tallybook.config.base import AnyCase, EntryError, Many, Model

MOST_SERIES = 6  # more colours than these cannot be told apart
MOST_BARS = 50
ENTRIES_OF = {
    "line": {"x", "y", "split", "top"},
    "bar": {"x", "y", "split", "top"},
    "number": {"y"},
    "table": {"y", "columns", "links", "top"},
}


class Chart(Model):
    title: str
    """The chart's heading."""
    kind: AnyCase[Literal["line", "bar", "number", "table"]] = "line"
    """A line, a bar chart, a large number for each `y`, or a table."""
    description: str | None = None
    """A sentence below the heading."""
    x: str = "date"
    """The column along the axis. Dates and numbers are in order, and text is ranked by the first `y`."""
    y: Many[str] = Field((), max_length=MOST_SERIES)
    """The columns to add up for each `x`. A table is sorted by them, largest first."""
    split: str | None = None
    """A column to split by. Each of its largest values gets a line or a part of each bar, and the rest share one."""
    columns: Many[str] = ()
    """The columns that a table shows. By default, all of them."""
    links: Many[str] = ()
    """A table's columns whose http and https addresses become links."""
    days: int | None = Field(None, ge=1, le=36_500)
    """How many days to read, ending at the day that is shown. By default all if `x` is `date`, and otherwise 1."""
    top: int | None = Field(None, ge=1, le=500)
    """How many rows a table shows at once (20 by default), or ranked bars (10, at most 50), or `split` values (6)."""
    sql: str | None = None
    """A query on marts, to read in place of the mart's own rows. In it, `{{ ds }}` is the day that is shown."""

    @property
    def has_axis(self) -> bool:
        return self.kind in ("line", "bar")

    @property
    def named_columns(self) -> list[str]:
        named = [self.x if self.has_axis else None, *self.y, self.split, *self.columns, *self.links]
        return list(dict.fromkeys(filter(None, named)))

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if unused := self.model_fields_set & set.union(*ENTRIES_OF.values()) - ENTRIES_OF[self.kind]:
            raise EntryError(min(unused), problem=f"has no meaning for `kind: {self.kind}`.")
        if self.kind != "table" and not self.y:
            raise EntryError("y", problem="is missing. Name the column to add up.")
        if self.split and len(self.y) > 1:
            raise EntryError("split", problem="needs a single `y`.")
        if self.sql and self.days:
            raise EntryError("days", problem="has no meaning beside `sql`, which chooses its own days.")
        if self.columns and (hidden := set(self.links) - set(self.columns)):
            raise EntryError("links", problem=f"{min(hidden)} is not among `columns`.")
        return self
