"""Stages the export of another tool's SCD2 table.

The `history` part has the changes that its versions imply. The `rows` part has the rows that are live at its end, so
that the next delivery compares with it as with any snapshot.
"""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from tallybook.adapters.formats import open_table
from tallybook.config.column import Column
from tallybook.config.format import Format
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import UnreadableError, plural
from tallybook.model.manifest import Imported, Staged
from tallybook.staging import steps
from tallybook.staging.row_checks import has_only_stand_ins
from tallybook.staging.whole_file import Files, Reader, stage_file

# The headers under which dbt, dlt and SQLMesh put a version's start and end.
KNOWN_HEADERS = [("dbt_valid_from", "dbt_valid_to"), ("_dlt_valid_from", "_dlt_valid_to"), ("valid_from", "valid_to")]
BOOKKEEPING = ("dbt_", "_dlt_")  # how those tools' other columns begin


def time_headers(engine: Engine, source: Source, raw: Path) -> tuple[str, str] | None:
    """Return the export's headers for a version's start and end, if they are those of a known tool."""
    with closing(open_table(raw, source.but(format=Format()), engine)) as table:
        found = {header.strip().lower() for header in table.header}
    return next((pair for pair in KNOWN_HEADERS if found.issuperset(pair)), None)


def stage_import(
    engine: Engine, source: Source, raw: Path, sqn: int, imported: Imported, reader: Reader = open_table
) -> tuple[Staged, Files]:
    """Stage an export, all or nothing: a version that was left out would read as a delete."""
    if not source.key:
        return steps.unreadable(
            UnreadableError("It is an imported past, which needs the config to have a key."), None
        ), {}
    staged, files = stage_file(engine, as_exported(source, imported), raw, sqn, reader=reader)
    if staged.problem:
        return staged, {}
    try:
        if staged.rejected:
            causes = staged.main_causes.replace("_tb_start", imported.from_header).replace(
                "_tb_end", imported.to_header
            )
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
        "_tb_version_id": {"type": "text", "from": "dbt_scd_id", "optional": True},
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
        SELECT {columns}, delivery_sqn, min(_tb_row) AS _tb_row, min(_tb_version_id) AS _tb_version_id, _tb_start,
               CASE WHEN _tb_end <= {now} THEN _tb_end END AS _tb_end, coalesce(_tb_is_marker, FALSE) AS _tb_is_marker
        FROM {typed} GROUP BY ALL
    """)
    sequence = _in_sequence(engine, source, distinct, now)
    values = _tracked_values(source)
    versions = engine.table(f"""
        SELECT *, lead(_tb_start) OVER own AS _tb_next_start,
               CASE WHEN _tb_start IS DISTINCT FROM lag(_tb_end) OVER own THEN 'I'
                    WHEN {values} IS DISTINCT FROM lag({values}) OVER own THEN 'U' END AS change_indicator
        FROM {sequence} WINDOW own AS (PARTITION BY {sql.names(source.key)} ORDER BY _tb_start)
    """)
    [(last_change,)] = engine.rows(f"SELECT epoch_us(max(greatest(_tb_start, _tb_end))) FROM {versions}")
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
    if last_change is not None:  # an erasure may have left no version
        staged.as_of = datetime.fromtimestamp(last_change // 10**6, UTC).replace(microsecond=last_change % 10**6)
    staged.duplicates = staged.rows - engine.count(distinct)
    staged.closed = engine.count(distinct) - staged.kept
    return {"rows": rows, "history": history}


def _tracked_values(source: Source) -> str:
    return f"row({sql.names(source.tracked)})" if source.tracked else "0"


def _in_sequence(engine: Engine, source: Source, rows: str, now: str) -> str:
    """Return a FROM item of the versions that were ever live, of which no two of one key overlap. Raise if two must.

    dbt starts a version at the row's `updated_at`, but ends a deleted one at the time of its own run. A row that comes
    back with an old `updated_at` therefore overlaps the key's earlier versions. dbt does not record when the row came
    back, only that it was after the delete, so such a version is taken to start where the one before it ends.
    """
    key, values = sql.names(source.key), _tracked_values(source)
    # dbt's marker of a delete only fills the gap after a version. A version that ends as it starts was never live.
    versions = engine.table(f"""
        SELECT *, lag(_tb_row) OVER own AS _tb_prior_row,
               lag(coalesce(_tb_end, 'infinity')) OVER own AS _tb_prior_end,
               _tb_start >= lag(_tb_start) OVER own AND {values} IS NOT DISTINCT FROM lag({values}) OVER own
                   AS _tb_agrees,
               _tb_version_id IS NOT NULL AND row_number() OVER same_version > 1 AS _tb_was_seen
        FROM {rows} WHERE NOT _tb_is_marker AND _tb_end IS DISTINCT FROM _tb_start
        WINDOW own AS (PARTITION BY {key} ORDER BY _tb_end NULLS LAST, _tb_start, _tb_row),
               same_version AS (PARTITION BY {key}, _tb_version_id, _tb_start ORDER BY _tb_end NULLS LAST)
    """)
    ends_a_marker = f"""EXISTS (
        FROM {rows} AS m WHERE m._tb_is_marker AND {sql.equal(source.key, "m", "v")}
        AND m._tb_start = v._tb_prior_end AND m._tb_end = v._tb_start
    )"""
    # Without one of these three proofs, the two versions could as well be different things that share a key.
    came_back = f"_tb_prior_end < coalesce(_tb_end, 'infinity') AND (_tb_agrees OR _tb_was_seen OR {ends_a_marker})"
    overlaps = f"_tb_start < _tb_prior_end AND NOT ({came_back})"
    faults = {
        "Row {row} has an empty key": has_only_stand_ins(source.key_columns) or "FALSE",
        "Row {row} ends before it starts": "_tb_end < _tb_start",
        "Row {row} starts in the future": f"_tb_start > {now}",
        "Rows {prior} and {row} are versions of one key that overlap": overlaps,
    }
    for wording, condition in faults.items():
        found = f"SELECT _tb_row, _tb_prior_row, count(*) OVER () FROM {versions} AS v WHERE {condition} ORDER BY 1"
        for row, prior, count in engine.rows(f"{found} LIMIT 1"):
            fault = wording.format(row=row, prior=prior)
            raise UnreadableError(f"{fault} ({count:,} in all). Mend the table, or check the config's `key`.")
    return f"(SELECT * REPLACE (greatest(_tb_start, _tb_prior_end) AS _tb_start) FROM {versions})"
