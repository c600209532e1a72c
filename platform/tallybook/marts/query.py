"""Parses one of a mart's queries, finds the tables that it reads, and translates it for the warehouse."""

import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import date

import sqlglot
from sqlglot import exp
from sqlglot.errors import ParseError, SqlglotError

from tallybook.adapters.warehouse import relations, views
from tallybook.config.periods import DAILY, Grain
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import ConfigError, QueryError, suggest
from tallybook.marts import engine_errors
from tallybook.marts.bounds import may_use, own_tests
from tallybook.marts.macros import AS_OF_SCHEMA, TIME, Anchor, Point, SqlMistake, Template, macros
from tallybook.marts.translate import translate, untranslatable_part

LOADED = "metadata.loaded"


@dataclass(frozen=True)
class KnownTables:
    """The sources and marts that a query may read, in the schemas `history` and `marts`."""

    sources: Mapping[str, str]  # both mappings are keyed by the name in lower case
    marts: Mapping[str, str]
    source: Callable[[str], Source]
    grain: Callable[[str], Grain] = lambda mart: DAILY


@dataclass(frozen=True)
class SourceRead:
    """A read of a source's history. With neither `as_of` nor `condition`, any delivery may matter to any day."""

    source: Source
    as_of: int | None = None  # the live rows at the end of the day that begins so many days after `anchor`
    condition: exp.Expr | None = None  # only history rows that meet this matter
    is_known: bool = False  # whether it reads `NAME_known`, which also has the rows that have left the history
    anchor: Anchor = "day"


@dataclass(frozen=True)
class MartRead:
    mart: str
    condition: exp.Expr | None  # the filter on the columns that name that mart's periods
    offset: int | None = None  # where the query names it


@dataclass(frozen=True)
class TableRead:
    """A read of a table, view or file that is neither a source's history nor a mart."""

    table: exp.Table  # without its alias
    condition: exp.Expr | None  # only rows that meet this matter

    @property
    def name(self) -> str:
        function = self.table.this if isinstance(self.table.this, exp.Func) else None
        if function:
            return (function.name if isinstance(function, exp.Anonymous) else function.sql_name()).lower()
        return ".".join(part.name for part in self.table.parts).lower()

    @property
    def is_foreign(self) -> bool:
        return not self.name.startswith("metadata.")


class Query:
    """A parsed query. The constructor raises ConfigError unless it is one SELECT on known tables.

    `place` makes the error for a problem at an offset in `text`.
    `builds` is the mart's name if this is its main query, and None for `ready`, `checks` and charts.
    """

    def __init__(
        self,
        text: str,
        dialect: str,
        names: KnownTables,
        place: Callable[[int, str], ConfigError],
        builds: str | None = None,
        grain: Grain = DAILY,
    ) -> None:
        self._names, self._dialect, self._place = names, dialect, place
        try:
            self.template = Template.parse(text, grain)
        except SqlMistake as error:
            raise place(error.offset, str(error)) from None
        self.tree = self._parsed()
        self.sources: list[SourceRead] = []
        self.marts: list[MartRead] = []
        self.other_tables: list[TableRead] = []
        self._translations: dict[str, str] = {}
        for table in list(self.tree.find_all(exp.Table)):
            offset = _offset(table)
            try:
                self._resolve(table, builds)
            except ValueError as error:
                raise self.mistake(offset, str(error)) from None
        self._spell_columns()

    @property
    def source_names(self) -> set[str]:
        """The sources that the query reads.

        If it reads `metadata.loaded`, also those that it names in quotes, or else all.
        """
        names = {read.source.name for read in self.sources}
        if any(read.name == LOADED for read in self.other_tables):
            every = set(self._names.sources.values())
            names |= every.intersection(text.name for text in self.tree.find_all(exp.Literal)) or every
        return names

    @property
    def reads_foreign_tables(self) -> bool:
        return any(read.is_foreign for read in self.other_tables)

    def for_day(self, day: date, dialect: str, *, pretty: bool = False) -> str:
        if pretty or dialect not in self._translations:
            try:
                self._translations[dialect] = translate(self.tree, dialect, written_in=self._dialect, pretty=pretty)
            except SqlglotError as error:
                part = _offset(untranslatable_part(self.tree, dialect, self._dialect, str(error)))
                raise self.mistake(part, f"it cannot be translated for {dialect}: {error}") from None
        return self.template.for_day(self._translations[dialect], day)

    def mistake(self, offset: int | None, problem: str) -> ConfigError:
        """Return the error for a problem at an offset in the template's text, or else at the query's start."""
        if offset is None:
            offset = next((token.start for token in sqlglot.tokenize(self.template.text, self._dialect)), 0)
        return self._place(self.template.as_written(offset), problem)

    def offset_of(self, message: str, statement: str, dialect: str, *, is_about_data: bool = False) -> int | None:
        """Return the offset that a database's error about a translation of this query means, if it tells one."""
        written = self.template.text, self._dialect
        offset = engine_errors.pointed_at(message, statement, dialect, *written)
        # An error about the data quotes a value and not a name, and the place must not give that value away.
        return offset if offset is not None or is_about_data else engine_errors.named_at(message, *written)

    @contextmanager
    def placing_errors(self, statement: str, dialect: str) -> Iterator[None]:
        """Give its place in the config to the QueryError of a block that runs a translation of this query."""
        try:
            yield
        except QueryError as error:
            on_data = error.is_about_data
            offset = self.offset_of(str(error.__cause__ or error), statement, dialect, is_about_data=on_data)
            raise QueryError(
                engine_errors.worded(str(error)),
                is_about_data=on_data,
                placed=lambda problem: str(self.mistake(offset, problem)),
            ) from None

    def _parsed(self) -> exp.Query:
        text, dialect = self.template.text, sqlglot.Dialect.get_or_raise(self._dialect)
        tokenizer = dialect.tokenizer()
        try:
            parsed = dialect.parser(error_message_context=len(text)).parse(tokenizer.tokenize(text), text)
            statements = [s for s in parsed if s and not isinstance(s, exp.Semicolon)]
        except ParseError as error:
            first = error.errors[0]
            problem = re.sub(r" but got <Token.*| for <class.*", "", first["description"])
            raise self.mistake(len(first["start_context"]), f"near '{first['highlight']}': {problem}.") from None
        except SqlglotError:
            # The open quote has paired with the next one, so it starts the first token that spans lines, if any does.
            spanning = (token.start for token in tokenizer.tokens if "\n" in token.text)
            after = tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0
            offset = next(spanning, len(text) - len(text[after:].lstrip()))
            raise self.mistake(offset, "a quote or a comment in the query is not closed.") from None
        if len(statements) != 1 or not isinstance(statements[0], exp.Query) or statements[0].find(exp.DML, exp.Into):
            raise self.mistake(None, "should be one SELECT, or the name of a .sql file.")
        return statements[0]

    def _resolve(self, table: exp.Table, builds: str | None) -> None:
        schema, name = table.db.lower(), table.name.lower()
        if schema == AS_OF_SCHEMA:
            self._read_as_of(table, *self.template.as_ofs[int(name[1:])])
        elif schema in ("history", "marts") and isinstance(table.this, exp.Func):
            instead = "For a source's rows on a day, write {{ as_of('SOURCE') }} or read history.SOURCE_versions."
            raise ValueError(f"a mart cannot call {schema}.{table.this.name}. {instead}")
        elif schema == "history" and not table.catalog:
            self._read_history(table)
        elif schema == "marts" and not table.catalog:
            mart = _known(table.name, self._names.marts, "mart")
            self.marts.append(
                MartRead(mart, self._condition(table, set(self._names.grain(mart).columns)), _offset(table))
            )
            _rename(table, schema, mart)
            if mart == builds:
                self._keep_to_earlier_days(table)
        elif _is_stored(table):
            if not schema and (name in self._names.sources or name in self._names.marts):
                raise ValueError(f"write {'history' if name in self._names.sources else 'marts'}.{name} for {name}.")
            tests = own_tests(table, None)
            bare = exp.Table(
                **{part: table.args[part].copy() for part in ("this", "db", "catalog") if table.args.get(part)}
            )
            self.other_tables.append(TableRead(bare, exp.and_(*tests) if tests else None))

    def _keep_to_earlier_days(self, table: exp.Table) -> None:
        """Limit a mart's read of itself to earlier days, so that a rebuild sees what a first build would."""
        grain = self.template.grain
        if grain.is_whole:
            raise ValueError("a mart with `every: change` cannot read itself.")
        start = f"{grain.columns[grain.column]} '{self.template.spell(macros(grain)['period_start'])}'"
        earlier = f"SELECT * FROM {sql.name('marts', table.name)} WHERE {sql.name(grain.column)} < {start}"
        _replace(table, earlier, table.name.lower())
        for column in self.tree.find_all(exp.Column):
            if (column.db.lower(), column.table.lower()) == ("marts", table.name.lower()):
                column.set("db", None)

    def _read_history(self, table: exp.Table) -> None:
        name = table.name.lower()
        candidates = () if name in self._names.sources else relations.VIEWS
        read = next((view for view in candidates if view.source_of(name)), relations.history)
        source = self._names.source(_known(read.source_of(name) or name, self._names.sources, "source"))
        is_current, is_known = read is relations.current, read is relations.known
        # Later deliveries change which rows are current and when a version ends, without writing those rows. A filter
        # on the rows then cannot tell which deliveries matter.
        looks_ahead = is_current or (read.kind == "VIEW" and may_use(self.tree, table, {"valid_to", "is_current"}))
        columns = {column.lower() for column in (source.columns if is_current else relations.history.types(source))}
        condition = None if is_known or (source.key and looks_ahead) else self._condition(table, columns)
        self.sources.append(SourceRead(source, condition=condition, is_known=is_known))
        _rename(table, "history", read.name(source.name))

    def _read_as_of(self, table: exp.Table, name: str, until: Point) -> None:
        source = self._names.source(_known(name, self._names.sources, "source"))
        end = f"TIMESTAMPTZ '{self.template.spell(until)}{'' if until.format == TIME else ' 00:00:00+00'}'"
        live = f"""
            SELECT {sql.names(source.columns)} FROM {relations.versions(source.name)}
            WHERE {views.live_at(end, just_before=True)}
        """
        _replace(table, live, source.name.lower())
        self.sources.append(SourceRead(source, as_of=until.offset - 1, anchor=until.anchor))

    def _condition(self, table: exp.Table, columns: set[str]) -> exp.Expr | None:
        """Return the query's filters that compare this table's own columns with the day being built, if any."""
        tests = [test for test in own_tests(table, columns) if self.template.has_day(test.sql())]
        return exp.and_(*tests) if tests else None

    def _spell_columns(self) -> None:
        """Quote each source column that has capitals, because Postgres finds it only by its exact name."""
        known = {name for read in self.sources for name in read.source.columns}
        exact = {name.lower(): name for name in known if name.lower() not in known}
        for identifier in self.tree.find_all(exp.Identifier):
            if identifier.name.lower() in exact and not isinstance(identifier.parent, exp.Table):
                identifier.set("this", exact[identifier.name.lower()])
                identifier.set("quoted", True)


def _offset(node: exp.Expr) -> int | None:
    """Return where a part of a query starts, if the parser has kept that."""
    return min((part.meta["start"] for part in node.walk() if "start" in part.meta), default=None)


def _is_stored(table: exp.Table) -> bool:
    """Return whether rows come from outside the query: not from a CTE, and not made from the query's own values."""
    if isinstance(table.this, exp.Func):
        return not isinstance(table.this, exp.GenerateSeries | exp.Unnest) and not table.this.find(
            exp.Column, exp.Query
        )
    inner: exp.Expr = table
    while inner.parent and not table.db:
        outer = inner.parent
        if isinstance(outer, exp.With):  # a CTE sees those before it
            ctes = outer.expressions if outer.args.get("recursive") else outer.expressions[: inner.index]
        else:
            ctes = [] if isinstance(inner, exp.With) or not outer.args.get("with_") else outer.args["with_"].expressions
        if any(cte.alias.lower() == table.name.lower() for cte in ctes):
            return False
        inner = outer
    return bool(table.name)


def _replace(table: exp.Table, query: str, alias: str) -> None:
    kept = {part: table.args.get(part) for part in ("joins", "pivots", "sample")}
    subquery = exp.Subquery(this=sqlglot.parse_one(query, "duckdb"), **kept)
    for node in subquery.this.walk():
        node.meta.clear()  # its offsets are not in the user's text
    subquery.set("alias", table.args.get("alias") or exp.TableAlias(this=exp.to_identifier(alias)))
    table.replace(subquery)


def _known(name: str, known: Mapping[str, str], kind: str) -> str:
    if name.lower() not in known:
        raise ValueError(f"there is no {kind} '{name}'. {suggest(name, known.values())}")
    return known[name.lower()]


def _rename(table: exp.Table, schema: str, name: str) -> None:
    if not table.alias and name != name.lower():
        table.set("alias", exp.TableAlias(this=table.this))
    table.set("db", exp.to_identifier(schema))
    table.set("this", exp.to_identifier(name, quoted=True))
