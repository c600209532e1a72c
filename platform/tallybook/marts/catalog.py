"""Reads a project's marts: parses their queries, checks their dependencies and puts them in build order."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from fnmatch import fnmatchcase
from functools import cache, cached_property, partial
from pathlib import Path

from sqlglot import Dialects

from tallybook.adapters.warehouse import DIALECTS
from tallybook.config import document, places
from tallybook.config.base import one_of
from tallybook.config.mart import Mart
from tallybook.config.periods import DAILY, WHOLE, moment
from tallybook.core.plugins import scheme_of
from tallybook.errors import ConfigError, UsageError, suggest
from tallybook.marts.probe import offsets_read
from tallybook.marts.query import KnownTables, MartRead, Query, TableRead
from tallybook.project import Project

BUILD_RECORDS = ("metadata.mart_day", "metadata.mart_hour", "metadata.mart_reach")


class CircleError(ConfigError):
    """Marts read each other in a circle, which is a mistake of each."""


class UpstreamError(ConfigError):
    """A mart reads one that has a mistake. It only points to that mistake, so that each is told once."""

    def __init__(self, reader: str, mart: str, mistake: ConfigError) -> None:
        self.mart: str = mistake.mart if isinstance(mistake, UpstreamError) else mart
        self.mistake: ConfigError = mistake.mistake if isinstance(mistake, UpstreamError) else mistake
        place = str(self.mistake).partition(": ")[0]
        super().__init__(f"marts.{reader} needs marts.{self.mart}, which has a mistake. See {place}.")


@dataclass(frozen=True)
class BuildPlan:
    """A mart's config with its queries parsed and its upstream marts resolved: all that is needed to build it."""

    mart: Mart
    query: Query
    ready: dict[str, Query]
    checks: dict[str, Query]
    upstream: dict[str, "BuildPlan"]
    reads_any_day_of: set[str]  # upstream marts that it reads at no fixed distance, as in a running total
    chart_mistakes: list[ConfigError]  # the mistakes of the charts that are left out of `mart.charts`
    awaited: list[Mart]  # the other marts that `ready` reads, except those whose config has a mistake
    place: document.Place  # makes the error for a mistake in an entry of its config

    @property
    def name(self) -> str:
        return self.mart.name

    @property
    def look_back(self) -> int:
        return self.mart.look_back or 0

    @property
    def depends_on_past(self) -> bool:
        return self.mart.depends_on_past or any(read.mart == self.name for read in self.query.marts)

    @property
    def source_names(self) -> set[str]:
        return self.query.source_names | self.awaited_sources

    @property
    def watched_tables(self) -> list[TableRead]:
        """The tables, besides histories and marts, whose changes put days out of date."""
        patterns = [pattern.lower() for pattern in self.mart.unwatched]
        return [read for read in self.query.other_tables if not any(fnmatchcase(read.name, p) for p in patterns)]

    @property
    def read_in_full(self) -> set[str]:
        """The histories and marts that the query reads without a filter on the day."""
        query = self.query
        sources = {f"history.{r.source.name}" for r in query.sources if r.as_of is None and r.condition is None}
        return sources | {f"marts.{r.mart}" for r in query.marts if r.mart in self.upstream and r.condition is None}

    @property
    def reads_unwatched(self) -> bool:
        return len(self.watched_tables) < len(self.query.other_tables)

    @property
    def awaited_sources(self) -> set[str]:
        return {name for query in self.ready.values() for name in query.source_names}

    @property
    def awaited_marts(self) -> set[str]:
        return {read.mart for query in self.ready.values() for read in query.marts} - {self.name}

    def window(self, day: date, upstream: str) -> list[date]:
        """Return the periods of an upstream mart that `day` waits for: those that end within it or its look-back."""
        grain, other = self.mart.grain, self.upstream[upstream].mart
        if other.grain.is_whole or grain.is_whole:
            return [WHOLE] if other.grain.is_whole else []
        start = grain.shift(day, -self.look_back)
        ending = other.grain.between(start, other.grain.shift(grain.shift(day, 1), -1))
        # A period that began before both the window and the upstream mart will never be built.
        return [period for period in ending if moment(period) >= min(moment(start), moment(other.start))]

    @cached_property
    def fingerprint(self) -> str:
        """A hash of the mart's queries and column types. It ignores comments and layout."""
        named = {"": self.query} | {f"ready {n}": q for n, q in self.ready.items()} | self.checks
        texts = {name: query.tree.sql(comments=False) for name, query in named.items()}
        types = {name: column.type for name, column in self.mart.columns.items()}
        every = [] if self.mart.grain == DAILY else [self.mart.every]
        return hashlib.sha256(json.dumps([texts, types, *every], sort_keys=True).encode()).hexdigest()


class Catalog:
    """Reads marts' configs into plans. A mistake in one mart affects only the marts that read it."""

    def __init__(self, project: Project) -> None:
        self._project, self._files = project, project.mart_files
        self.tables = KnownTables(
            sources={name.lower(): name for name in project.source_names},
            marts={name: paths[0].stem for name, paths in self._files.items()},
            source=cache(project.source),
            grain=lambda name: mart.grain if (mart := self._config(name)) else DAILY,
        )
        self._plans: dict[str, BuildPlan] = {}
        self._configs: dict[str, Mart | None] = {}
        self._reading: list[str] = []

    @property
    def names(self) -> list[str]:
        return list(self.tables.marts.values())

    @property
    def warehouse_dialect(self) -> str | None:
        """The dialect of the project's warehouse, or None if its location is a secret that is not set here."""
        with suppress(ConfigError):
            return DIALECTS.get(scheme_of(self._project.settings.location("warehouse")))
        return None

    def plan(self, name: str) -> BuildPlan:
        key = name.lower().removeprefix("marts.")
        if key not in self._files:
            raise UsageError(f"There is no mart '{name}' in configs/marts/. {suggest(name, self.names)}")
        if key in self._reading:
            raise CircleError(f"These marts read each other in a circle: {' → '.join([*self._reading, key])}.")
        if key not in self._plans:
            self._reading.append(key)
            try:
                self._plans[key] = self._read(*self._files[key])
            finally:
                self._reading.pop()
        return self._plans[key]

    def in_order(self) -> tuple[list[BuildPlan], dict[str, ConfigError]]:
        """Return the plans in dependency order, and the config error of each mart that has no plan."""
        mistakes = {}
        for name in self.names:
            try:
                self.plan(name)
            except ConfigError as error:
                mistakes[name] = error
        plans = list(self._plans.values())
        # A table that is not Tallybook's may be a view on any mart, so the marts that read one come last.
        late = downstream(plans, set(), {plan.name for plan in plans if plan.query.reads_foreign_tables})
        late_names = {plan.name for plan in late}
        return [plan for plan in plans if plan.name not in late_names] + late, mistakes

    def _config(self, name: str) -> Mart | None:
        """Return a mart's config without planning it, or None if it has a mistake, which planning reports."""
        if name not in self._configs:
            path, self._configs[name] = self._files[name.lower()][0], None
            with suppress(ConfigError):
                self._configs[name] = document.read_with_optional(path, path.name, Mart, "charts", name=path.stem)[0]
        return self._configs[name]

    def _read(self, path: Path, *duplicates: Path) -> BuildPlan:
        shown_as = f"configs/marts/{path.name}"
        if duplicates:
            raise ConfigError(f"{shown_as}: configs/marts/{duplicates[0].name} defines the same mart. Remove one.")
        mart, chart_mistakes, place = document.read_with_optional(path, shown_as, Mart, "charts", name=path.stem)
        try:
            one_of(mart.dialect, filter(None, (dialect.value for dialect in Dialects)), "a dialect")
        except ValueError as error:
            raise place(("dialect",), None, str(error)) from None

        def query(text: str, *entry: str) -> Query:
            builds = mart.name if entry == ("sql",) else None
            if not _is_file_name(text):
                return Query(text, mart.dialect, self.tables, partial(place, entry), builds, mart.grain)
            name = text.strip()
            try:
                text = (path.parent / name).read_text(encoding="utf-8-sig")
            except OSError as error:
                raise place(entry, None, f"cannot read {name}: {error.strerror}.") from None
            except UnicodeError:
                raise place(entry, None, f"{name} is not UTF-8 text.") from None

            def in_file(offset: int, problem: str) -> ConfigError:
                return ConfigError(
                    places.quoting(f"configs/marts/{name}", text, offset, f"{'.'.join(entry)}: {problem}")
                )

            return Query(text, mart.dialect, self.tables, in_file, builds, mart.grain)

        main = query(mart.sql or f"{mart.name}.sql", "sql")
        ready = {name: query(text, "ready", name) for name, text in mart.ready.items()}
        checks = {name: query(text, "checks", name) for name, text in mart.checks.items()}
        unbounded = _check_reads(mart, main, self.tables)
        upstream = {read.mart: self._upstream(mart, main, read) for read in main.marts if read.mart != mart.name}
        for read in (read for other in (*ready.values(), *checks.values()) for read in other.marts):
            with suppress(ConfigError):  # planning it now builds it first, unless that would make a cycle
                self.plan(read.mart)
        awaited = sorted({read.mart for other in ready.values() for read in other.marts} - {mart.name})
        plan = BuildPlan(
            mart,
            main,
            ready,
            checks,
            upstream,
            unbounded,
            chart_mistakes,
            list(filter(None, map(self._config, awaited))),
            place,
        )
        if records := [read.name for read in plan.watched_tables if read.name in BUILD_RECORDS]:
            raise main.mistake(
                None,
                f"{records[0]} changes with each day that is built, so the mart would never be up "
                f"to date. To build each day once, from what is there then, add `unwatched: [{records[0]}]`.",
            )
        return plan

    def _upstream(self, reader: Mart, query: Query, read: MartRead) -> BuildPlan:
        try:
            return self.plan(read.mart)
        except CircleError as error:
            if read.mart.lower() not in self._reading:
                raise
            raise CircleError(str(query.mistake(read.offset, str(error)))) from None
        except ConfigError as error:
            raise UpstreamError(reader.name, read.mart, error) from None


def downstream(plans: Iterable[BuildPlan], sources: set[str], marts: set[str]) -> list[BuildPlan]:
    """Return these marts, and all that depend on them or on these sources. `plans` must be in dependency order."""
    found: dict[str, BuildPlan] = {}
    for plan in plans:
        reads_sources = plan.source_names & sources or (sources and plan.watched_tables)
        if plan.name in marts or reads_sources or found.keys() & {*plan.upstream, *plan.awaited_marts}:
            found[plan.name] = plan
    return list(found.values())


def _is_file_name(entry: str) -> bool:
    return "\n" not in entry.strip() and entry.strip().lower().endswith(".sql")


def _check_reads(mart: Mart, query: Query, names: KnownTables) -> set[str]:
    """Refuse a query that lacks its period's column, or reads days of another mart that it does not wait for.

    Return the upstream marts whose days it reads at no fixed distance from its own.
    """
    grain, column = mart.grain, mart.grain.column
    if grain.columns and not any(s.is_star or s.output_name.lower() == column for s in query.tree.selects):
        example = "TIMESTAMPTZ '{{ period_start }}'" if column == "hour" else "DATE '{{ ds }}'"
        article = "an" if column == "hour" else "a"
        raise query.mistake(None, f"the query needs {article} `{column}` column, such as {example} AS {column}.")
    unbounded = set()
    for read in query.marts:
        is_daily = grain == names.grain(read.mart) == DAILY
        offsets = offsets_read(query.template, read.condition) if read.condition and is_daily else None
        if read.mart == mart.name:
            if column not in mart.columns:
                problem = f"a mart that reads itself has to list its columns, `{column}` among them."
                raise query.mistake(read.offset, problem)
        elif offsets is None:
            unbounded.add(read.mart)
        elif offsets[1] > 0:
            raise query.mistake(read.offset, f"it reads days of {read.mart} that come after the day being built.")
        elif -offsets[0] > (mart.look_back or 0):
            problem = f"`look_back` should be {-offsets[0]}, as the query reads that far back in {read.mart}."
            raise query.mistake(read.offset, problem)
    return unbounded


def marts_that_read(project: Project, source: str) -> list[str]:
    """Return the marts with a query that reads a source. A mart that has a mistake is searched as text."""
    plans, mistakes = Catalog(project).in_order()
    found = []
    for plan in plans:
        queries = plan.query, *plan.ready.values(), *plan.checks.values()
        if any(name.lower() == source.lower() for query in queries for name in query.source_names):
            found.append(plan.name)
    mention = re.compile(rf"\b(history|as_of)\W+{re.escape(source)}(_current|_versions|_known)?\b", re.IGNORECASE)
    return found + [name for name in mistakes if mention.search(text_of(project.mart_files[name.lower()][0]))]


def text_of(config: Path) -> str:
    """Return the text of a mart's config, and of the SQL files that it may use."""
    text = config.read_text("utf-8", "replace")
    for name in {f"{config.stem}.sql", *re.findall(r"[\w./-]+\.sql\b", text, re.IGNORECASE)}:
        with suppress(OSError):
            text += "\n" + (config.parent / name).read_text("utf-8", "replace")
    return text
