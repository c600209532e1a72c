"""Questions about a source's history."""

from collections.abc import Sequence
from datetime import UTC, date, datetime, time

from tallybook.adapters.warehouse import relations, views
from tallybook.adapters.warehouse.relations import history_columns
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import UsageError
from tallybook.project import Project, Stores
from tallybook.service.results.result import Result, as_text

When = str | date | datetime


def moment(when: When) -> datetime:
    """Parse a time. A bare date means the end of that day, and a time without a zone is in UTC."""
    if isinstance(when, str):
        try:
            when = date.fromisoformat(when) if len(when) <= len("2024-01-31") else datetime.fromisoformat(when)
        except ValueError:
            raise UsageError(f"'{when}' is not a date or a time. Write 2024-01-31 or 2024-01-31T09:30:00Z.") from None
    instant = when if isinstance(when, datetime) else datetime.combine(when, time.max)
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)


def _valid_at(when: When) -> str:
    """Return the condition on `NAME_versions` for the rows that are live at a time."""
    return views.live_at(sql.literal(moment(when)))


def stored_source(project: Project, stores: Stores, name: str, known_at: datetime | None = None) -> tuple[Source, bool]:
    """Return the config that a source's table was made under, or else its current one, and whether it has a table."""
    name = project.named(name)
    if not (spec := stores.warehouse.stored_spec(name)):
        stores.refuse_respelled(name)
        return project.source(name), False
    source = Source.of(name, spec)
    stores.engine.expect_columns(len(source.columns))
    if known_at and not stores.warehouse.contents(source)[1]:
        raise UsageError(f"The warehouse does not have the past of {name} yet. `tallybook run {name}` adds it.")
    return source, True


class Past:
    """Reads a source's history. It uses the config that the table was made under, even if that has been edited."""

    def __init__(self, project: Project, stores: Stores, name: str, known_at: When | None = None) -> None:
        """With `known_at`, it reads the history that the deliveries which were loaded at that time make."""
        self._engine, self._warehouse = stores.engine, stores.warehouse
        self._known_at = None if known_at is None else moment(known_at)
        self._source, self.has_table = stored_source(project, stores, name, self._known_at)
        self._columns, self._key = sql.names(self._source.columns), sql.names(self._source.key)
        self._versions = relations.versions(self._source.name)
        if self._known_at:
            self._versions = f"({views.versions_query(self._source, self._known_at)}) AS _tb_versions"

    def show(self, as_of: When | None = None) -> Result:
        return self._result(f"SELECT {self._columns} FROM {self._live(as_of)} ORDER BY {self._key or 'ALL'}")

    def history(self, key: Sequence[str] = ()) -> Result:
        rows, order = views.in_order(self._source, self._known_at)
        sort_keys = ", ".join(f"{part} AS _tb_order{n}" for n, part in enumerate(order))
        found = self._select(f"SELECT h.*, {sort_keys} FROM {rows} WHERE {self._has_key(key, 'h')}")
        by_time = [f"_tb_order{n}" for n in range(len(order))] if self.has_table else []
        columns = sql.names(history_columns(self._source))
        return self._result(
            f"SELECT {columns} FROM {found} ORDER BY {', '.join([*by_time, self._key or self._columns])}"
        )

    def diff(self, earlier: When, later: When, only_key: Sequence[str] = ()) -> Result:
        """Return a row for each value that differs: the key, the kind of change, the column, and both values."""
        source = self._source
        if not source.key:
            raise UsageError(f"{source.name} has no key to compare rows by. `tallybook history` shows what was added.")
        was, is_now = _valid_at(earlier), _valid_at(later)
        # One query reads both sides, so that a load cannot come between them.
        both = self._select(
            f"SELECT * FROM {self._versions} WHERE (({was}) OR ({is_now})) AND {self._has_key(only_key)}"
        )
        old, new = (f"(SELECT {self._columns} FROM {both} WHERE {valid})" for valid in (was, is_now))
        first_key = sql.name(source.key[0])
        nothing = "{'name': NULL::VARCHAR, 'place': 0, 'old': NULL::VARCHAR, 'new': NULL::VARCHAR}"
        pairs = ", ".join(self._old_and_new(name, place) for place, name in enumerate(source.values))
        differing = f"list_filter([{pairs or nothing}], lambda _tb_v: _tb_v.old IS DISTINCT FROM _tb_v.new)"
        key = ", ".join(f"coalesce(old.{k}, new.{k}) AS {k}" for k in map(sql.name, source.key))
        changed = self._engine.table(f"""
            SELECT * EXCLUDE (_tb_values), unnest(if(len(_tb_values) > 0, _tb_values, [{nothing}])) AS _tb_value
            FROM (
                SELECT {key}, {differing} AS _tb_values,
                       CASE WHEN old.{first_key} IS NULL THEN 'I' WHEN new.{first_key} IS NULL THEN 'D' ELSE 'U' END
                       AS change_indicator
                FROM {old} AS old FULL JOIN {new} AS new ON {sql.equal(source.key, "old", "new")}
                WHERE {sql.differ(source.columns, "old", "new")}
            )
        """)
        return self._result(
            f"""SELECT * FROM (
                SELECT {self._key}, change_indicator, _tb_value.name AS "column", _tb_value.old, _tb_value.new
                FROM {changed} ORDER BY {sql.names(source.key, changed)}, _tb_value.place
            )""",
        )

    def _result(self, query: str) -> Result:
        return Result(self._engine, query, key=self._source.key)

    def _old_and_new(self, name: str, place: int) -> str:
        old, new = (as_text(sql.name(side, name), self._source.columns[name].sql_type) for side in ("old", "new"))
        return f"{{'name': {sql.literal(name)}, 'place': {place}, 'old': {old}, 'new': {new}}}"

    def _live(self, as_of: When | None) -> str:
        if as_of is None and not self._known_at:
            return self._select(f"SELECT * FROM {relations.current(self._source.name)}")
        is_live = "is_current" if as_of is None else _valid_at(as_of)
        return self._select(f"SELECT {self._columns} FROM {self._versions} WHERE {is_live}")

    def _select(self, query: str) -> str:
        if self.has_table:
            return self._warehouse.select(query)
        columns = history_columns(self._source) | {"valid_to": "TIMESTAMPTZ"}
        nulls = (f"CAST(NULL AS {kind}) AS {sql.name(name)}" for name, kind in columns.items())
        return self._engine.table(f"SELECT {', '.join(nulls)} WHERE FALSE")

    def _has_key(self, values: Sequence[str], *table: str) -> str:
        """Return a condition on the key. Each value is COLUMN=VALUE, or else belongs to the next unnamed key column."""
        key = self._source.key
        named = {name: text.removeprefix(f"{name}=") for text in values for name in key if text.startswith(f"{name}=")}
        bare = [text for text in values if not text.startswith(tuple(f"{name}=" for name in key))]
        wanted = named | dict(zip((name for name in key if name not in named), bare, strict=False))
        if len(wanted) < len(values):
            raise UsageError(f"--key: give at most one value for each key column: {', '.join(key) or 'there is none'}.")
        try:
            typed = {name: self._source.columns[name].parse(text) for name, text in wanted.items()}
        except ValueError as error:
            raise UsageError(f"--key: {error} For a compound key, give --key once for each column.") from None
        return " AND ".join(f"{sql.name(*table, name)} = {sql.literal(v)}" for name, v in typed.items()) or "TRUE"
