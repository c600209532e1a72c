"""Recognises how a change feed marks its rows: by a code, by a deleted flag, or in Debezium's envelope."""

from dataclasses import dataclass

from tallybook.adapters.formats.change_codes import CHANGE_WORDS, DELETE_WORDS
from tallybook.config.headers import snake_case
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.service.drafting.names import has_word
from tallybook.service.drafting.samples import Field, Sample, cells_of, rows_of

OPERATIONS = {"op", "operation", "action", "change", "cdc", "iud", "dml", "mutation"}
INSERTS = ("I", "INSERT", "C", "R")
YES, NO = ("true", "t", "yes", "y", "1"), ("false", "f", "no", "n", "0")


@dataclass(frozen=True)
class ChangeMarker:
    """The field that says what each row of a change feed does."""

    field: Field
    delete: tuple[str, ...] = ()  # a flag's values that mark a delete; empty for a field of codes

    @property
    def deletes(self) -> str:
        """SQL that is true for a row that deletes its key."""
        words = [word.upper() for word in self.delete or DELETE_WORDS]
        return f"coalesce({sql.among(f'upper({self.field.id})', words)}, FALSE)"

    @property
    def inserts(self) -> str:
        """SQL that is true for the rows of a file that should each have a key of their own."""
        return f"NOT {self.deletes}" if self.delete else sql.among(f"upper(coalesce({self.field.id}, 'I'))", INSERTS)

    @property
    def may_be_data(self) -> bool:
        """Whether this may be an ordinary column of a snapshot: a deleted flag whose name does not start with `_`.

        Replication tools start the names of their own flags with `_`.
        """
        return bool(self.delete) and not self.field.headers[0].startswith("_")

    @property
    def entry(self) -> object:
        header = self.field.headers[0]
        return {"from": header, "delete": list(self.delete)} if self.delete else header


def find_change(engine: Engine, samples: list[Sample], fields: list[Field]) -> ChangeMarker | None:
    """Return the field that marks the rows of a change feed, or None if the samples have none."""
    return _codes(engine, samples, fields) or _flag(engine, samples, fields)


def _codes(engine: Engine, samples: list[Sample], fields: list[Field]) -> ChangeMarker | None:
    """Find a field of change codes. Unless it has a name such as `op`, it must have I, U and D, and be in all files."""
    is_code = sql.among("upper(cell)", CHANGE_WORDS)
    found = engine.rows(f"""
        SELECT field, list(DISTINCT upper(cell[1])), list(DISTINCT _tb_file), count(*) FILTER ({is_code}) AS codes
        FROM {cells_of(rows_of(samples, fields), fields)} GROUP BY field HAVING codes > 0
    """)
    by_id = {name: rest for name, *rest in found}
    for field in (field for field in fields if field.id in by_id):
        letters, files, codes = by_id[field.id]
        # A full load has no codes, so only the files that have some are counted.
        coded = [sample for sample in samples if sample.number in files]
        is_plain = set(letters) >= set("IUD") and len(coded) == len(samples)
        is_named = has_word(field, OPERATIONS) and (field.headers[0].lower() == "op" or set(letters) & set("IUD"))
        if codes >= 0.98 * sum(sample.rows for sample in coded) and (is_plain or is_named):
            return ChangeMarker(field)
    return None


def _flag(engine: Engine, samples: list[Sample], fields: list[Field]) -> ChangeMarker | None:
    """Find a field of yes and no values whose name ends in "deleted" or the like."""
    for field in fields:
        if snake_case(field.headers[0]).removesuffix("_flag").split("_")[-1] in ("deleted", "delete", "isdeleted"):
            query = f"SELECT DISTINCT lower({field.id}) FROM {rows_of(samples, [field])} LIMIT 20"
            words = {word for (word,) in engine.rows(query) if word}
            if words and words <= {*YES, *NO}:
                return ChangeMarker(field, tuple(yes for yes, no in zip(YES, NO, strict=True) if words & {yes, no}))
    return None


def unwrap_events(samples: list[Sample], fields: list[Field]) -> list[Field] | None:
    """If the records are Debezium's events, return the row's fields, `op` and the event's time, without the rest.

    A delete has its row under `before`, so the samples are changed to read that where `after` has no value.
    """
    by_path = {field.headers[0]: field for field in fields}
    root = "payload." if "payload.op" in by_path else ""
    row = [field for path, field in by_path.items() if path.startswith(f"{root}after.")]
    if not row or f"{root}op" not in by_path:
        return None
    for field in row:
        field.title = field.headers[0].removeprefix(f"{root}after.")
        field.on_delete = f"{root}before.{field.title}"
    for sample in samples:
        cells = ""
        for field in row:
            sources = [f for f in (field, by_path.get(field.on_delete or "")) if f and sample.number in f.places]
            places = [f"p{source.places[sample.number]}" for source in sources]
            field.places[sample.number] = place = len(sample.header) + row.index(field)
            cells += f", coalesce({', '.join([*places, 'NULL::VARCHAR'])}) AS p{place}"
        sample.scan = f"(SELECT * {cells} FROM {sample.scan})"
    times = [by_path[path] for path in (f"{root}source.ts_ms", f"{root}ts_ms") if path in by_path][:1]
    for field in times:
        field.title, field.is_event_time = "changed_at", True
    return [*row, by_path[f"{root}op"], *times]
