"""Stages the export of another tool's SCD2 table.

The `history` part has the changes that its versions imply. The `rows` part has the rows that are live at its end, so
that the next delivery compares with it as with any snapshot.
"""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tallybook.config.column import Column
from tallybook.config.format import Format
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError, plural
from tallybook.formats import open_table
from tallybook.model.manifest import Imported, Staged
from tallybook.staging import steps
from tallybook.staging.whole_file import Files, stage_file

# The headers under which dbt, dlt and SQLMesh put a version's start and end.
KNOWN_HEADERS = [("dbt_valid_from", "dbt_valid_to"), ("_dlt_valid_from", "_dlt_valid_to"), ("valid_from", "valid_to")]
BOOKKEEPING = ("dbt_", "_dlt_")  # how those tools' other columns begin


def time_headers(engine: Engine, source: Source, raw: Path) -> tuple[str, str] | None:
    """Return the export's headers for a version's start and end, if they are those of a known tool."""
    with closing(open_table(raw, source.but(format=Format()), engine)) as table:
        found = {header.strip().lower() for header in table.header}
    return next((pair for pair in KNOWN_HEADERS if found.issuperset(pair)), None)


def stage_import(engine: Engine, source: Source, raw: Path, sqn: int, imported: Imported) -> tuple[Staged, Files]:
    """Stage an export, all or nothing: a version that was left out would read as a delete."""
    staged, files = stage_file(engine, as_exported(source, imported), raw, sqn)
    if staged.problem:
        return staged, {}
    try:
        if staged.rejected:
            causes = "; ".join(map(str, staged.causes))
            causes = causes.replace("_tb_start", imported.from_header).replace("_tb_end", imported.to_header)
            raise UnreadableError(f"It has {plural(staged.rejected, 'bad row')}: {causes}. Mend them or the config.")
        with engine.scope():
            parts = _split(engine, source, sql.parquet(files["rows"]), imported, staged)
    except UnreadableError as error:
        return steps.unreadable(error, None), {}
    finally:
        for file in files.values():
            file.unlink()
    staged.unknown_columns = [name for name in staged.unknown_columns if not name.lower().startswith(BOOKKEEPING)]
    staged.absent_columns = [name for name in staged.absent_columns if name in source.columns]
    return staged, parts


def as_exported(source: Source, imported: Imported) -> Source:
    """Return the config that reads every version as a row. A warehouse wrote it, so no vendor's format applies."""
    columns = {
        name: column.model_copy(
            update={
                "from_": (name, *column.from_),
                "from_name": None,
                "sql": None,
                "format": (),
                "required": column.required or name in source.key,
            }
        )
        for name, column in source.columns.items()
    }
    time = {"type": "timestamp", "timezone": imported.timezone}
    added: dict[str, dict[str, object]] = {
        "_tb_start": {**time, "from": imported.from_header, "required": True},
        "_tb_end": {**time, "from": imported.to_header},
        "_tb_is_marker": {"type": "boolean", "from": "dbt_is_deleted", "optional": True},
    }
    columns |= {name: Column.model_validate(entries) for name, entries in added.items()}
    unset = dict.fromkeys(["scope", "valid_from", "change_column", "winner", "wrangle", "delivery"])
    unset |= dict.fromkeys(["unpivot", "explode", "where"])
    written = Format.model_validate({"timezone": source.format.timezone} if source.format.timezone else {})
    as_of = type(source.as_of)()
    return source.but(load="append", key=(), columns=columns, format=written, as_of=as_of, **unset)


def _split(engine: Engine, source: Source, typed: str, imported: Imported, staged: Staged) -> Files:
    """Write the two parts, and put their counts and the time of the last change into the summary."""
    columns, now = sql.names(source.columns), sql.literal(imported.at)
    distinct = engine.table(f"""
        SELECT {columns}, delivery_sqn, min(_tb_row) AS _tb_row, _tb_start,
               CASE WHEN _tb_end <= {now} THEN _tb_end END AS _tb_end, coalesce(_tb_is_marker, FALSE) AS _tb_is_marker
        FROM {typed} GROUP BY ALL
    """)
    # dbt's marker of a delete only fills the gap after a version. A version that ends as it starts was never live.
    lasting = f"(FROM {distinct} WHERE NOT _tb_is_marker AND _tb_end IS DISTINCT FROM _tb_start)"
    values = f"row({sql.names(source.tracked)})" if source.tracked else "0"
    versions = engine.table(f"""
        SELECT *, lead(_tb_start) OVER own AS _tb_next_start, lead(_tb_row) OVER own AS _tb_next_row,
               CASE WHEN _tb_start IS DISTINCT FROM lag(_tb_end) OVER own THEN 'I'
                    WHEN {values} IS DISTINCT FROM lag({values}) OVER own THEN 'U' END AS change_indicator
        FROM {lasting} WINDOW own AS (PARTITION BY {sql.names(source.key)} ORDER BY _tb_start, _tb_row)
    """)
    _require_in_sequence(engine, versions, now)
    [(last_change,)] = engine.rows(f"SELECT epoch_us(max(greatest(_tb_start, _tb_end))) FROM {versions}")
    if last_change is None:
        raise UnreadableError("It has no versions.")
    gone = ", ".join(sql.name(name) if name in source.key else "NULL" for name in source.columns)
    history, _ = engine.write(f"""
        SELECT {columns}, change_indicator, _tb_start AS valid_from, delivery_sqn
        FROM {versions} WHERE change_indicator IS NOT NULL
        UNION ALL SELECT {gone}, 'D', _tb_end, delivery_sqn
        FROM {versions} WHERE _tb_end IS NOT NULL AND _tb_end IS DISTINCT FROM _tb_next_start
    """)
    rows, staged.kept = engine.write(f"""
        SELECT {columns}, delivery_sqn, _tb_row, FALSE AS _tb_deletes, CAST(NULL AS INTEGER) AS _tb_broken
        FROM {versions} WHERE _tb_end IS NULL
    """)
    staged.as_of = datetime.fromtimestamp(last_change // 10**6, UTC).replace(microsecond=last_change % 10**6)
    staged.duplicates = staged.rows - engine.count(distinct)
    staged.closed = engine.count(distinct) - staged.kept
    return {"rows": rows, "history": history}


def _require_in_sequence(engine: Engine, versions: str, now: str) -> None:
    """Raise unless each key's versions follow one another, and all have begun."""
    faults = {
        "Row {} ends before it starts": "_tb_end < _tb_start",
        "Row {} starts in the future": f"_tb_start > {now}",
        "Rows {} and {} are versions of one key that overlap": "_tb_next_start < coalesce(_tb_end, 'infinity')",
    }
    for wording, condition in faults.items():
        found = f"SELECT _tb_row, _tb_next_row, count(*) OVER () FROM {versions} WHERE {condition} ORDER BY 1 LIMIT 1"
        for row, next_row, count in engine.rows(found):
            raise UnreadableError(
                f"{wording.format(row, next_row)} ({count:,} in all). Mend the table, or check the config's `key`."
            )
