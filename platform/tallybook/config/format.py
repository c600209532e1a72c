"""The `format` entry: the facts about a source's files that cannot be detected."""

import codecs
from datetime import datetime
from string import punctuation
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, NonNegativeInt, PositiveInt, field_validator, model_validator

from tallybook.config.base import AnyCase, Many, Model, TimeZone
from tallybook.config.column import Moment

TOP = "."  # as `records`, it says that the outermost objects are the records


def _known_encoding(encoding: str) -> str:
    try:
        "".encode(encoding)
    except LookupError:
        raise ValueError(f"'{encoding}' is not an encoding. Try cp1252, latin-1 or utf-16.") from None
    return codecs.lookup(encoding).name.removesuffix("-sig")


Encoding = Annotated[str, AfterValidator(_known_encoding)]


class Format(Model):
    type: AnyCase[str] | None = None
    """The file format: `csv`, `tsv`, `fixed`, `xlsx`, `xls`, `parquet`, `avro`, `orc`, `json`, `jsonl`, `geojson`,
    `xml` or a [plugin](plugins.md)'s. By default, the file's extension decides."""
    options: dict[str, Any] = Field(default_factory=dict)
    """The entries of the plugin that `type` names."""
    records: str | None = None
    """In JSON, the dotted path to the list of records, or `.` if the outermost objects are the records.
    End it with `*` for records that are keyed by id. In XML, the record's element. In a GeoPackage, the layer."""
    encoding: Encoding | None = None
    """The encoding of text that is not UTF-8 or UTF-16, such as cp1252. It overrules the one that a file declares."""
    encoding_from: dict[Moment, Encoding] = Field(default_factory=dict)
    """For a vendor who has changed encoding, the one that files have from a date on: `{2024-01-02: utf-8}`."""
    delimiter: str | None = None
    """The field separator, of any length. By default the one of , ; tab | that gives the configured columns."""
    trailing_delimiter: bool | None = None
    """Whether a separator may end each row and not the header. By default, if two or more first rows agree on it."""
    escape: str | None = None
    """The character, usually a backslash, that makes the next separator, quote or line break plain text."""
    comment: str | None = None
    """Lines that start with this text are not rows."""
    nulls: Many[str] = ()
    """Texts that mean NULL in every column, text columns included."""
    quoted: bool = True
    """With false, a double quote is a character like any other."""
    header_row: PositiveInt | None = None
    """The line that holds the header. By default the first that names the configured columns."""
    header_rows: Annotated[int, Field(ge=1, le=10)] = 1
    """How many rows the header takes. A column's cells in them are joined by spaces, with merged cells filled."""
    names: Many[str] = ()
    """The columns' names, in order, for text, sheets or JSON lists that have no header."""
    footer: NonNegativeInt | None = None
    """How many non-empty lines at the end are not rows. By default, lines that are clearly a total or a note."""
    footer_starts: Many[Annotated[str, Field(min_length=1)]] = ()
    """The first words of each line of a footer that is not clearly one. A file that lacks the footer loses no row."""
    widths: Many[PositiveInt] = ()
    """In fixed-width text, each column's width."""
    widths_in: AnyCase[Literal["characters", "bytes"]] = "characters"
    """What `widths` count: characters, or bytes in the file's encoding."""
    sheet: PositiveInt | str | None = None
    """A workbook's sheet: a name or a position from 1, or a pattern with * for a table that goes on over several.
    By default the one that has the columns."""
    member: str | None = None
    """The file to read in a zip that holds several: a name, or a pattern with *."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark. It also decides how 1,234 and 1.234 are read."""
    timezone: TimeZone | None = None
    """The time zone of timestamps that have no offset. By default, UTC."""

    def on(self, own_date: datetime | None) -> Self:
        """Return the format of a file that has this date: its `encoding` is the one that applies then."""
        since = max((start for start in self.encoding_from if own_date and start <= own_date), default=None)
        return self.model_copy(update={"encoding": self.encoding_from[since]}) if since else self

    @model_validator(mode="after")
    def _a_name_for_each_width(self) -> Self:
        if self.names and self.widths and len(self.names) != len(self.widths):
            raise ValueError(f"there are {len(self.names)} names for {len(self.widths)} widths.")
        return self

    @field_validator("timezone")
    @classmethod
    def _not_the_default(cls, zone: str) -> str | None:
        return None if zone == "UTC" else zone

    @field_validator("delimiter")
    @classmethod
    def _usable_separator(cls, delimiter: str) -> str:
        delimiter = "\t" if delimiter.lower() == "tab" else delimiter.replace(r"\t", "\t")
        if not delimiter or set(delimiter) & set('"\r\n\0'):
            raise ValueError("give one or more characters other than a quote or a line break, or the word tab.")
        return delimiter

    @field_validator("escape")
    @classmethod
    def _usable_escape(cls, escape: str) -> str | None:
        if len(escape) != 1 or escape not in punctuation:
            raise ValueError("give one punctuation mark, such as '\\'.")
        return None if escape == '"' else escape  # a doubled quote is always read as one

    @field_validator("comment")
    @classmethod
    def _usable_comment(cls, comment: str) -> str:
        if not comment.strip() or set(comment) & set('"\r\n'):
            raise ValueError("give the text that starts a comment line, such as '#'. It cannot hold a double quote.")
        return comment

    @model_validator(mode="after")
    def _escape_is_no_separator(self) -> Self:
        if self.escape and self.escape in (self.delimiter or ""):
            raise ValueError("the escape character cannot be part of the delimiter.")
        return self
