"""A column of a source: its type, where it comes from, and its rules."""

import re
from contextlib import suppress
from datetime import datetime
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Annotated, Any, Literal, Self

import duckdb
from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    PlainSerializer,
    WithJsonSchema,
    field_validator,
    model_validator,
)

from tallybook.config import rule_sql
from tallybook.config.allowances import ColumnAllowance
from tallybook.config.base import AnyCase, EntryError, Many, Model, TimeZone, one_of
from tallybook.config.column_types import TYPES, ColumnType
from tallybook.config.coverage import NamePattern
from tallybook.config.crs import WGS84, Edges, configured_crs
from tallybook.config.periods import moment
from tallybook.core.sql import Value, literal

EPOCH_FORMATS = {"epoch_seconds": 1_000_000, "epoch_milliseconds": 1_000}  # microseconds in each unit
SERIAL_FORMATS = ("excel", "excel_1904")  # days, as a workbook counts them
TWO_DIGIT_YEAR = re.compile("%-?y")
EXACT = Context(prec=38, traps=[Inexact, InvalidOperation])  # the engine cannot compare more digits
LIMITS = ("required", "accepted", "min", "max", "pattern")


def _regular_expression(pattern: str) -> str:
    _try_in_engine(f"regexp_full_match('', {literal(pattern)})")
    return pattern


def _date_or_time(value: Any) -> datetime:
    try:
        return moment(datetime.fromisoformat(str(value)))
    except (ValueError, OverflowError):
        raise ValueError(f"'{value}' is not a date or a time. Write 2024-01-31 or 2024-01-31T09:30:00Z.") from None


Pattern = Annotated[str, AfterValidator(_regular_expression)]
Moment = Annotated[
    datetime,
    BeforeValidator(_date_or_time),
    PlainSerializer(lambda at: at.isoformat().removesuffix("T00:00:00+00:00")),
    WithJsonSchema({"type": "string"}),
]


class Column(Model):
    type: str
    """text, integer, decimal(p,s), float, boolean, date, timestamp, json or geometry."""
    description: str | None = None
    """Shown in the ledger and in Dagster."""
    from_: Many[str] = Field((), alias="from")
    """The header, or headers, that this column has in the files. By default, the column's own name."""
    from_name: NamePattern | None = None
    """Take the value from the delivery's name, by the one group of this regular expression."""
    sql: str | None = None
    """Compute the cell by a DuckDB expression over the file's cells, as text, named by their headers in snake_case."""
    prefer: str | None = None
    """The exact header to read when a file has several that match."""
    optional: bool = False
    """A file may lack this column, which is then NULL."""
    retired: Moment | None = None
    """The as_of from which files may [lack this column or leave it blank](quality.md#a-column-that-is-retired)."""
    track: bool = True
    """With false, the value is stored, but a change in it alone makes no new version."""
    format: Many[str] = ()
    """How dates are written: strptime patterns, epoch_seconds, epoch_milliseconds, excel or excel_1904."""
    first_year: int | None = Field(None, ge=1000, le=9900)
    """The first of the hundred years that `%y` means: with 1930, 30 is 1930 and 29 is 2029."""
    timezone: TimeZone | None = None
    """The time zone of timestamps that have no offset. By default, the source's `format.timezone`."""
    truncate: bool = False
    """Cut off a timestamp's digits below a microsecond. By default, a row that has any is rejected."""
    nulls: Many[str] = ()
    """Texts that mean NULL in this column, besides those of `format.nulls`."""
    if_empty: str | None = Field(None, min_length=1)
    """In one part of a compound key, the value that stands for an empty cell. Choose one that no row has."""
    strip: Many[str] = ()
    """Units, such as $ or %, to take off either end of a number."""
    factors: dict[str, str] = Field(default_factory=dict)
    """Marks at either end of a number that multiply it, such as `{DR: -1, CR: 1}` or `{k: 1000, M: 1000000}`."""
    case: AnyCase[Literal["lower", "upper"]] | None = None
    """Store text in this letter case."""
    trim: bool = True
    """With false, white space around text is kept."""
    crs: Annotated[str, AfterValidator(configured_crs)] = WGS84
    """The coordinate system of a geometry, or `unknown`. A file that states another one is held."""
    latitude_first: bool | None = None
    """With true, the files have latitude or northing first, and the axes are exchanged. With false, a file that seems
    to is not held."""
    edges: AnyCase[Edges] = "planar"
    """Whether a geometry's edges are straight on the map, or follow the globe. A file that states the other is held."""
    keep_invalid: bool = False
    """Load a geometry that is complete but not valid, such as a polygon that crosses itself."""
    required: bool = False
    """Reject a row in which this column is empty."""
    accepted: Many[str] | None = None
    """Reject a row whose value is not one of these."""
    min: str | None = None
    """Reject a row whose value is below this."""
    max: str | None = None
    """Reject a row whose value is above this."""
    pattern: Pattern | None = None
    """Reject a row whose whole value does not match this regular expression (RE2)."""
    allow: Many[ColumnAllowance] = ()
    """The holds to turn off for this column. Changing it rebuilds nothing."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if value is None:
            return {}
        return {"type": value} if isinstance(value, str) else value

    @property
    def kind(self) -> str:
        """The type's name, without parameters."""
        return self.type.partition("(")[0]

    @property
    def traits(self) -> ColumnType:
        """This column's entry in the table of types."""
        return TYPES[self.kind]

    @property
    def scale(self) -> int:
        return int(self.type.partition(",")[2].rstrip(")") or 0)

    @property
    def sql_type(self) -> str:
        return self.traits.sql_type + self.type.removeprefix(self.kind)

    @property
    def has_two_digit_years(self) -> bool:
        return any(map(TWO_DIGIT_YEAR.search, self.format))

    @property
    def inputs(self) -> tuple[str, ...]:
        """The names of the cells that `sql` reads."""
        return rule_sql.names_in(self.sql) if self.sql else ()

    def parse(self, text: str) -> Value:
        """Parse a literal of this column's type from a config or a command line. Raise ValueError if it is none."""
        text = text or self.if_empty or ""
        if parse := self.traits.parse:
            with suppress(ValueError, ArithmeticError):
                value = parse({"lower": text.lower(), "upper": text.upper(), None: text}[self.case])
                return (
                    value.quantize(Decimal(10) ** -self.scale, context=EXACT) if isinstance(value, Decimal) else value
                )
        advice = f" Write it as {self.traits.example}." if self.traits.example else ""
        raise ValueError(f"'{text}' is not a value of type {self.type}.{advice}")

    @property
    def stand_in(self) -> str | None:
        """SQL for the value of `if_empty`, if there is one."""
        return self.if_empty and f"CAST({literal(self.parse(self.if_empty))} AS {self.sql_type})"

    def limited_to(self, limits: dict[str, Any]) -> "Column":
        """Return a column of this type with a rule's limits. Raise EntryError if they do not suit the type."""
        return Column.model_construct(
            **self.model_dump(include={"type", "case", "if_empty"}, exclude_none=True), **limits
        )._checked()

    @field_validator("type")
    @classmethod
    def _known_type(cls, text: str) -> str:
        spelled = text.lower().replace(" ", "")
        if match := re.fullmatch(r"decimal\((\d+)(?:,(\d+))?\)", spelled):
            precision, scale = int(match[1]), int(match[2] or 0)
            if not (1 <= precision <= 38 and scale <= precision):
                raise ValueError("a decimal has 1 to 38 digits, and no more than those after the point.")
            return f"decimal({precision},{scale})"
        if spelled.startswith("decimal"):
            raise ValueError("give a decimal's digits in all and after the point, such as decimal(12,2).")
        for known in TYPES.values():
            if spelled.partition("(")[0] in known.aliases:
                raise ValueError(f"'{text}' is not a type. Did you mean '{known.spelling}'?")
        return one_of(spelled, (known.spelling for known in TYPES.values()), "a type")

    @field_validator("sql")
    @classmethod
    def _depends_on_the_row_alone(cls, expression: str | None) -> str | None:
        if expression is not None:
            rule_sql.type_over_cells(expression)
        return expression

    @field_validator("format")
    @classmethod
    def _whole_dates(cls, formats: tuple[str, ...]) -> tuple[str, ...]:
        for text in set(formats) - {*EPOCH_FORMATS, *SERIAL_FORMATS}:
            if not re.search("%-?[YyGcx]", text):
                raise ValueError(f"'{text}' has no year. Write a pattern such as \"%d/%m/%Y\".")
            if inexact := re.search("%[Zn]", text):  # IST is three zones, and nanoseconds would be cut off
                raise ValueError(
                    f"{inexact[0]} cannot be read exactly. Use %z or `timezone` for zones, %f for fractions."
                )
            _try_in_engine(f"try_strptime('', {literal(text)})")
        return formats

    @field_validator("strip")
    @classmethod
    def _no_part_of_a_number(cls, units: tuple[str, ...]) -> tuple[str, ...]:
        for unit in units:
            if re.fullmatch(r"[-+\u2212().,\d\s]*|\d.*", unit):
                raise ValueError(f"taking off '{unit}' could change a number. Give a unit, such as $ or kg.")
        return units

    @field_validator("factors", mode="before")
    @classmethod
    def _exact_factors(cls, factors: Any) -> Any:
        """Allow only the factors that leave a number's digits as they are, and spell each in one way."""
        if not isinstance(factors, dict):
            raise ValueError("give each mark its factor, such as {DR: -1, CR: 1}.")
        spelled = {}
        for mark, factor in factors.items():
            if re.fullmatch(r"[-+\u2212()\s]*|[.,]|.*\d.*", str(mark)):
                raise EntryError(mark, problem="could be a part of a number. Give a mark such as DR, k or %.")
            if not re.fullmatch(r"[+-]?(10{0,18}(\.0*)?|0?\.0{0,17}10*|1(\.0)?[eE][+-]?[01]?\d)", str(factor)):
                raise EntryError(mark, problem="a factor is 1, -1 or a power of ten, such as 1000 or 0.01.")
            spelled[mark] = f"{Decimal(str(factor)).normalize():f}"
        return spelled

    @model_validator(mode="after")
    def _entries_suit_the_type(self) -> Self:
        return self._checked()

    def _checked(self) -> Self:
        for entry in sorted(self.model_fields_set):
            kinds = [known.name for known in TYPES.values() if entry in known.entries]
            if kinds and self.kind not in kinds:
                raise EntryError(entry, problem=f"is for {', '.join(kinds)} columns, not {self.type}.")
        if self.from_name and self.kind == "geometry":
            raise EntryError("from_name", problem="is not for geometry columns.")
        if self.sql and (self.from_ or self.from_name or self.prefer):
            raise EntryError("sql", problem="cannot go with `from`, `from_name` or `prefer`.")
        if self.first_year and not self.has_two_digit_years:
            raise EntryError("first_year", problem='is for a `format` with a two-digit year, such as "%d/%m/%y".')
        literals = {"accepted": self.accepted or (), "min": [self.min], "max": [self.max], "if_empty": [self.if_empty]}
        for entry, texts in literals.items():
            for text in filter(None, texts):
                try:
                    self.parse(text)
                except ValueError as error:
                    raise EntryError(entry, problem=str(error)) from None
        return self


def _try_in_engine(expression: str) -> None:
    """Raise ValueError if DuckDB refuses the expression. This validates the patterns that it will have to run."""
    try:
        duckdb.default_connection().cursor().execute(f"SELECT {expression}").fetchall()
    except duckdb.Error as error:
        raise ValueError(str(error).splitlines()[0].partition("Error: ")[2]) from None
