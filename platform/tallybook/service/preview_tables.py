"""A preview as results: tables for a person, or one record for a program."""

from collections.abc import Iterator

from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.ledger.tables import COUNTS
from tallybook.results.result import Result, as_text, table_of
from tallybook.service.preview import Preview

TYPES = {
    "name": "VARCHAR",
    "as_of": "TIMESTAMPTZ",
    "status": "VARCHAR",
    **dict.fromkeys(COUNTS, "BIGINT"),
    "after": "VARCHAR",
    "reason": "VARCHAR",
}


class Report:
    def __init__(self, engine: Engine, found: Preview, most_rows: int) -> None:
        self._engine, self._found = engine, found
        self._status = found.problem.status if found.problem else "loaded"
        record = {
            "name": found.delivery.name,
            "as_of": found.delivery.as_of,
            "status": self._status,
            "after": found.after and found.after.name,
            "reason": found.problem and found.problem.reason,
        }
        counts = found.staged.counts() | (found.changes.model_dump() if found.changes else {})
        self._summary = table_of(engine, TYPES, [dict.fromkeys(COUNTS) | counts | record])
        kinds = (
            f"(FROM {found.changed_rows} WHERE change_indicator = '{kind}' ORDER BY ALL LIMIT {most_rows})"
            for kind in "IUD"
        )
        rejects = f'SELECT line, "column", reason, text FROM {found.rejected_rows} ORDER BY "row" LIMIT {most_rows}'
        self._samples = {
            "changes": found.changed_rows and Result(engine, " UNION ALL ".join(kinds)),
            "rejects": found.rejected_rows and Result(engine, rejects),
        }

    def sections(self) -> Iterator[tuple[str, Result]]:
        yield "", Result(self._engine, f"FROM {self._summary}", tuple(name for name in TYPES if name != "reason"))
        for name, sample in self._samples.items():
            if sample and (count := sample.count()):
                yield f"{name.capitalize()} ({count:,} shown):", sample

    def whole(self) -> Result:
        lists = [f"{_as_json(sample or None)} AS {name}" for name, sample in self._samples.items()]
        return Result(self._engine, f"SELECT *, {', '.join(lists)} FROM {self._summary}")

    def remarks(self) -> list[str]:
        problem = self._found.problem
        verdict = f"{self._found.delivery.name} would be {self._status}." + (f" {problem.reason}" if problem else "")
        return [*self._found.notes, verdict, "Nothing was written."]


def _as_json(sample: Result | None) -> str:
    """Values are spelled as `--format json` spells them: decimals as strings, and times in ISO 8601."""
    if sample is None:
        return "CAST('[]' AS JSON)"
    members = (
        f"{sql.literal(name)}, "
        + (as_text(sql.name(name), kind) if kind.startswith(("DECIMAL", "TIMESTAMP")) else sql.name(name))
        for name, kind in sample.types.items()
    )
    return f"(SELECT to_json(coalesce(list(json_object({', '.join(members)})), [])) FROM ({sample.query}))"
