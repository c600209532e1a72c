"""A source's config: its table spec, where its files are, when to look for them, and when to hold one."""

import hashlib
import os
import re
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, InstanceOf, model_validator
from pydantic.json_schema import SkipJsonSchema

from tallybook.config.base import AnyCase, EntryError, Many, Model, Place
from tallybook.config.operations import Cadence, Retries, Schedule
from tallybook.config.parts import Parts
from tallybook.config.rules import PLAIN_NAME, Percent
from tallybook.config.script import Script
from tallybook.config.sftp_login import Sftp
from tallybook.config.table_spec import MAX_NAME_BYTES, TableSpec
from tallybook.config.web import JSON_TYPES, WEB, Api, Http, Moment, Page, step_of

WEB_POLL = {"url": 900, "page": 900, "api": 60}  # seconds; polling an API makes no request


def _usable_everywhere(name: str) -> str:
    longest = MAX_NAME_BYTES - len("_versions")
    if not re.fullmatch(rf"\w{{1,{longest}}}", name, re.ASCII):
        better = re.sub(r"\W+", "_", name, flags=re.ASCII)[:longest]
        raise ValueError(
            f"the file's name names the tables: use up to {longest} letters, digits and _, such as {better}."
        )
    return name


TableName = Annotated[str, AfterValidator(_usable_everywhere)]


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
    start: Moment | None = None
    """The first date of a `files` URL with a date pattern."""
    end: Moment | None = None
    """The last date of a `files` URL with a date pattern. By default, now."""
    http: Http | None = None
    """The login and headers for a `files` URL."""
    page: Page | None = None
    """In place of `files`: a download page."""
    api: Api | None = None
    """In place of `files`: an API."""
    sftp: Sftp = Field(default_factory=Sftp)
    """The login and the host key, for `files` at [`sftp://`](origins.md#sftp)."""
    parts: Parts | None = None
    """Each folder is [one delivery](origins.md#deliveries-in-parts), and `files` matches its parts."""
    script: SkipJsonSchema[InstanceOf[Script] | None] = Field(None, exclude=True)  # not a config entry
    engine: AnyCase[Literal["duckdb", "spark"]] = "duckdb"
    """What parses, types and compares: DuckDB on this machine, or [Spark](spark.md). The history is the same."""
    ignore: Many[str] = ()
    """Headers not to report as [unknown columns](commands.md#unknown-columns). `*` stands for any text."""
    limits: Limits = Field(default_factory=Limits)
    """The thresholds above which a delivery is held."""
    expect: AnyCase[Cadence] | None = None
    """How often a file should arrive. A longer gap raises an alert."""
    closed: Many[str] = ()
    """The scopes, such as regions, that are [no longer expected](operations.md#overdue-scopes)."""
    gaps: AnyCase[Literal["report", "hold", "ignore"]] = "report"
    """What to do about a [gap](operations.md#gaps) in the deltas' running numbers or daily dates."""
    schedule: Schedule | None = None
    """In Dagster, load at these times in place of polling."""
    poll: float | None = Field(None, ge=0, allow_inf_nan=False)
    """In Dagster, seconds between polls of the origin. By default 0 (every tick), 900 for URLs, 60 for APIs."""
    retries: Retries = Field(default_factory=Retries)
    """Overrides the project's `retries`."""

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
    def _parts_are_in_folders(self) -> Self:
        if self.parts and (self.web_kind or not re.search(r"(/|[*?\]][^/]*)$", self.files)):
            raise EntryError("parts", problem="needs `files` to match the parts, such as inbox/*/*.csv.")
        return self

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        stated = [entry for entry in ("files", "page", "api") if getattr(self, entry)]
        if len(stated) > 1:
            raise EntryError(stated[1], problem=f"a source has one origin, and this one has `{stated[0]}` too.")
        if not stated and not (self.script and "list_files" in self.script.hooks):
            raise EntryError("files", problem="is missing. A source has `files`, `page`, `api` or a `list_files` hook.")
        for entry in ("start", "end", "http"):
            if getattr(self, entry) and not (WEB.match(self.files) or self.files.startswith("${")):
                raise EntryError(entry, problem="is for `files: https://…`. A page or an API has entries of its own.")
        if (self.start or self.end) and not step_of(self.files):
            raise EntryError("files", problem="with `start`, the URL needs a date pattern, such as %Y-%m-%d.")
        if WEB.match(self.files) and not self.start and (self.end or re.search("%[Yy]", self.files)):
            raise EntryError("start", problem="is missing. A URL with a date pattern needs its first date.")
        if WEB.match(self.files) and "*" in self.files.partition("?")[0]:
            raise EntryError("files", problem="a web server cannot be searched with *. Use `page`, or a date pattern.")
        if self.api and (self.api.paging or self.api.total) and self.format.type not in JSON_TYPES:
            raise EntryError("api", problem="`paging` and `total` are for JSON.")
        return self

    @model_validator(mode="after")
    def _one_trigger(self) -> Self:
        if self.schedule and self.poll:
            raise EntryError("poll", problem="a source with a schedule is not polled. Remove one of the two.")
        return self

    @property
    def referenced(self) -> list[str]:
        """The sources that its rules point at, in lower case."""
        return [rule.references.lower() for rule in self.rules.values() if rule.references]

    @property
    def web_kind(self) -> str | None:
        """The kind of web origin (url, page or api), or None if the origin is not on the web."""
        if self.files:
            return "url" if WEB.match(os.path.expandvars(self.files)) else None
        return "api" if self.api else "page" if self.page else None

    @property
    def poll_seconds(self) -> float:
        return WEB_POLL.get(self.web_kind or "", 0) if self.poll is None else self.poll

    @property
    def origin(self) -> str:
        """Where the files are, safe to show: without a URL's login or query."""
        place = web.url if (web := self.page or self.api) else self.files or f"source_defs/{self.name}.py"
        place = place.partition("?")[0] if self.web_kind else place
        return re.sub(r"(?<=://)([^?]*)\?.*=.*", r"\1", re.sub(r"(?<=://)[^/]*@", "", place))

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
