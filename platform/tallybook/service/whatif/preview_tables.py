"""A preview as results: tables for a person, or one record for a program."""

from collections.abc import Iterator

from tallybook.adapters.ledger.tables import COUNTS
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.service.read.rejects import Rejects, stored_rejects
from tallybook.service.results.result import Result, as_text, table_of
from tallybook.service.whatif.preview import Preview

TYPES = {
    "name": "VARCHAR",
    "as_of": "TIMESTAMPTZ",
    "status": "VARCHAR",
    **dict.fromkeys(COUNTS, "BIGINT"),
    "after": "VARCHAR",
    "reason": "VARCHAR",
}


class PreviewTables:
    """A preview's summary, changes and rejects. `most_rows` limits the rejects, and the changes of each kind."""

    def __init__(self, engine: Engine, found: Preview, most_rows: int | None = None) -> None:
        self._engine, self._found = engine, found
        record = {
            "name": found.delivery.name,
            "as_of": found.delivery.as_of,
            "status": found.status,
            "after": found.after and found.after.name,
            "reason": found.reason,
        }
        self._summary = table_of(engine, TYPES, [dict.fromkeys(COUNTS) | found.counts | record])
        columns = {name: column.sql_type for name, column in found.dry_run.log.source.columns.items()}
        changed = found.changed_rows or table_of(engine, {"change_indicator": "VARCHAR"} | columns, [])
        rejected = stored_rejects(engine, found.rejected_rows)
        limit = f"LIMIT {sql.literal(most_rows)}"
        kinds = (f"(FROM {changed} WHERE change_indicator = '{kind}' ORDER BY ALL {limit})" for kind in "IUD")
        self.changes = Result(engine, " UNION ALL ".join(kinds))
        self._shown = Rejects(engine, f"FROM ({rejected}) {limit}")
        self.rejects, self._causes = self._shown.rows(), Rejects(engine, rejected).causes()

    def sections(self) -> Iterator[tuple[str, Result]]:
        yield "", Result(self._engine, f"FROM {self._summary}", tuple(name for name in TYPES if name != "reason"))
        if count := self.changes.count():
            yield f"Changes ({count:,} shown):", self.changes
        if count := self.rejects.count():
            yield f"Rejects ({count:,} shown):", self._shown.listed()
        if self._causes.count():
            yield "Causes of all rejects:", self._causes

    def whole(self) -> Result:
        lists = f"{_as_json(self.changes)} AS changes, {_as_json(self.rejects)} AS rejects"
        return Result(self._engine, f"SELECT *, {lists} FROM {self._summary}")

    def remarks(self) -> list[str]:
        verdict = f"{self._found.delivery.name} {self._found.verdict}. {self._found.reason or ''}".rstrip()
        warning = [f"Warning: {self._found.unmatched}"] if self._found.unmatched else []
        return [*self._found.notes, *warning, verdict, "Nothing was written."]


def _as_json(sample: Result) -> str:
    """Return SQL for the rows as a JSON array. As in `--format json`, decimals are strings and times ISO 8601."""
    members = (
        f"{sql.literal(name)}, "
        + (as_text(sql.name(name), kind) if kind.startswith(("DECIMAL", "TIMESTAMP")) else sql.name(name))
        for name, kind in sample.types.items()
    )
    return f"(SELECT to_json(coalesce(list(json_object({', '.join(members)})), [])) FROM ({sample.query}))"
