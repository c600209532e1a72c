"""A source's config: its table spec, where its files are, when to look for them, and when to hold one."""

import hashlib
import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, InstanceOf, field_serializer, field_validator, model_validator
from pydantic.json_schema import SkipJsonSchema

from tallybook.config import document, format_plugins
from tallybook.config.allowances import SourceAllowance, SourceRule
from tallybook.config.base import AnyCase, EntryError, Many, Model, Place
from tallybook.config.expect import Expect
from tallybook.config.format import Format
from tallybook.config.operations import Retries, Schedule
from tallybook.config.origin_plugins import (
    ORIGINS,
    FilesPlugin,
    OriginEntries,
    OriginPlugin,
    WrapperPlugin,
    as_text,
    check_entries,
    entries_of,
    origin_at,
    our_origin_entries,
    read_entries,
    renamed,
    safe_address,
)
from tallybook.config.rules import PLAIN_NAME, Percent
from tallybook.config.script import Script
from tallybook.config.table_spec import MAX_NAME_BYTES, TableSpec

INTERNAL: object = SkipJsonSchema()  # type: ignore[type-arg]  # marks a field that Tallybook fills in


def _usable_everywhere(name: str) -> str:
    longest = MAX_NAME_BYTES - len("_versions")
    if not re.fullmatch(rf"\w{{1,{longest}}}", name, re.ASCII):
        better = re.sub(r"\W+", "_", name, flags=re.ASCII)[:longest]
        raise ValueError(
            f"the file's name names the tables: use up to {longest} letters, digits and _, such as {better}."
        )
    return name


TableName = Annotated[str, AfterValidator(_usable_everywhere)]


class Parts(Model):
    marker: str = "_SUCCESS"
    """The file that is written last, to say that its folder is complete. Short form: `parts: _SUCCESS`."""

    @classmethod
    def expand(cls, value: Any) -> Any:
        if not isinstance(value, str):
            return value
        return {} if value.lower() == "true" else {"marker": value}

    @field_validator("marker")
    @classmethod
    def _one_name(cls, marker: str) -> str:
        if not re.fullmatch(r"[^/*?\[]+", marker) or marker.lower() == "false":
            raise ValueError("give the marker file's name, such as _SUCCESS. For single files, leave `parts` out.")
        return marker


class Limits(Model):
    rejects: Percent = 5
    """Hold a delivery if more than this percentage of its rows, and more than 10 rows, are rejected."""
    deletes: Percent = 20
    """Hold a snapshot that deletes more than this percentage of the live keys, and more than 10 keys."""


class Source(TableSpec):
    name: TableName
    """The config file's name."""
    description: str | None = None
    """Shown in the ledger and in Dagster."""
    enabled: bool = True
    """With false, the source is fetched only when it is named, as in `tallybook run NAME`."""
    files: Place = ""
    """A pattern, relative to the project or absolute, where `**` goes through folders; or a [URL](origins.md)."""
    origin_entries: SkipJsonSchema[tuple[InstanceOf[OriginEntries], ...]] = ()  # all that origin plugins have read
    parts: Parts | None = None
    """Each folder is [one delivery](origins.md#deliveries-in-parts), and `files` matches its parts."""
    script: SkipJsonSchema[InstanceOf[Script] | None] = Field(None, exclude=True)  # not a config entry
    engine: AnyCase[Literal["duckdb", "spark"]] = "duckdb"
    """What parses, types and compares: DuckDB on this machine, or [Spark](production.md#spark), to the same result."""
    ignore: Many[str] = ()
    """Headers not to report as [unknown columns](commands.md#unknown-columns). `*` stands for any text."""
    limits: Limits = Field(default_factory=Limits)
    """The thresholds above which a delivery is held."""
    allow: Many[SourceAllowance] = ()
    """The holds and warnings to turn off for the whole source."""
    expect: Expect | None = None
    """When a file is due. A missed deadline raises an alert."""
    closed: Many[str] = ()
    """The scopes, such as regions, that are [no longer expected](operations.md#overdue-scopes)."""
    gaps: AnyCase[Literal["report", "hold", "ignore"]] = "report"
    """What to do about a [gap](operations.md#gaps) in the files' dates, or in the deltas' running numbers."""
    schedule: Schedule | None = None
    """In Dagster, load at these times in place of polling."""
    poll: float | None = Field(None, ge=0, allow_inf_nan=False)
    """In Dagster, seconds between polls. By default 0 (every tick), 900 for URLs, 120 for mail, 60 for APIs."""
    retries: Retries = Field(default_factory=Retries)
    """Overrides the project's `retries`."""

    @model_validator(mode="before")
    @classmethod
    def _hand_entries_to_origins(cls, value: Any) -> Any:
        """Give the top-level entries that are not the source's own to the origin plugins that they belong to."""
        known = cls.model_fields.keys() - {"origin_entries"}
        if not isinstance(value, dict) or not (others := {k: v for k, v in value.items() if k not in known}):
            return value
        own = {name: entry for name, entry in value.items() if name in known}
        written = [
            name for name, field in cls.model_fields.items() if name != "name" and INTERNAL not in field.metadata
        ]
        return own | {"origin_entries": read_entries(own.get("files"), others, written)}

    @field_serializer("origin_entries")
    def _each_by_its_own_model(self, stated: tuple[OriginEntries, ...]) -> str:
        return "".join(map(as_text, stated))

    @field_validator("format")
    @classmethod
    def _known_format(cls, format: Format) -> Format:
        return format_plugins.checked(format)

    @model_validator(mode="after")
    def _rules_suit_the_columns(self) -> Self:
        for name, rule in self.rules.items():
            if not PLAIN_NAME.fullmatch(name):
                raise EntryError("rules", name, problem="a rule's name has up to 60 letters, digits and _.")
            if (rule.references or "").lower() == self.name.lower():
                raise EntryError("rules", name, "references", problem="a rule cannot reference its own source.")
            try:
                rule.validate_against(self.columns)
            except EntryError as error:
                raise EntryError("rules", name, *error.path, problem=str(error)) from None
        return self

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        stated = ["files"] * bool(self.files) + [entries_of(type(origin))[0] for origin in self._origins_by_entry]
        if len(stated) > 1:
            raise EntryError(stated[1], problem=f"a source has one origin, and this one has `{stated[0]}` too.")
        if not stated and not (self.script and "list_files" in self.script.hooks):
            ours = ", ".join(f"`{entry}`" for entry in ("files", *our_origin_entries()))
            choices = f"{ours} or a `list_files` hook, or else the entry of a plugin"
            raise EntryError("files", problem=f"is missing. A source has {choices}.")
        at_files = [origin_at(self.files, self.origin_entries)] if self.files else []
        for entries in *self.origin_entries, *at_files:
            check_entries(entries, self)
        return self

    @model_validator(mode="after")
    def _parts_are_in_folders(self) -> Self:
        if self.parts and (self.lists_only_news or not re.search(r"(/|[*?\]][^/]*)$", self.files)):
            raise EntryError("parts", problem="needs `files` to match the parts, such as inbox/*/*.csv.")
        return self

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if self.schedule and self.poll:
            raise EntryError("poll", problem="a source with a schedule is not polled. Remove one of the two.")
        return self

    def allows(self, rule: SourceRule, column: str | None = None) -> bool:
        """Whether the config turns off a hold or a warning, for the whole source or for this column."""
        return rule in self.allow or (column is not None and rule in self.columns[column].allow)

    @property
    def referenced(self) -> list[str]:
        """The sources that its rules point at, in lower case."""
        return [rule.references.lower() for rule in self.rules.values() if rule.references]

    @property
    def _origins_by_entry(self) -> list[OriginPlugin]:
        return [e for e in self.origin_entries if isinstance(e, OriginPlugin) and not isinstance(e, FilesPlugin)]

    @property
    def origin_plugin(self) -> OriginPlugin | None:
        """The origin, with its entries; None if hooks alone make it. It follows `files` and the variables in that."""
        if not self.files:
            return next(iter(self._origins_by_entry), None)
        with document.naming_mistakes(f"The config of {self.name}"):  # a source that `add` makes is not validated
            return origin_at(self.files, self.origin_entries)

    @property
    def wrappers(self) -> list[WrapperPlugin]:
        return [entries for entries in self.origin_entries if isinstance(entries, WrapperPlugin)]

    def delivery_name(self, name: str) -> str:
        """Return what the wrappers make of a file's name at the origin."""
        for wrapper in self.wrappers:
            name = renamed(wrapper, name)
        return name

    @property
    def lists_only_news(self) -> bool:
        """Whether the origin's listing has to be told what the lake has, and may leave that out, as on the web."""
        return bool((plugin := self.origin_plugin) and plugin.lists_only_news)

    @property
    def poll_seconds(self) -> float:
        if self.poll is not None:
            return self.poll
        return plugin.poll_seconds if (plugin := self.origin_plugin) else 0

    @property
    def origin(self) -> str:
        """Where the files are, in words that are safe to store and show."""
        return safe_address(plugin) if (plugin := self.origin_plugin) else f"source_defs/{self.name}.py"

    @cached_property
    def digest(self) -> str:
        """A hash that changes whenever anything in the config does."""
        return hashlib.sha256(self.model_dump_json(exclude_defaults=True).encode()).hexdigest()[:16]

    @classmethod
    def of(cls, name: str, spec: TableSpec) -> "Source":
        """Return a source with a stored spec and no origin, which is enough to read its tables."""
        return cls.model_construct(name=name, files="", columns={}).with_spec(spec)

    def with_spec(self, spec: TableSpec) -> "Source":
        """Return a copy of this source with another table spec."""
        return self.but(**{name: getattr(spec, name) for name in TableSpec.model_fields})

    def but(self, **entries: Any) -> "Source":
        """Return a copy with other entries. `model_copy` would keep the cached properties."""
        values = {name: getattr(self, name) for name in Source.model_fields} | entries  # making defaults anew is slow
        return Source.model_construct(self.model_fields_set | entries.keys(), **values)


ORIGINS.reserved |= Source.model_fields.keys()
