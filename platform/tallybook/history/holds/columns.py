"""Holds for a delivery whose columns look wrong: one is emptied, two are swapped, or a header has another unit."""

from tallybook.config.headers import unit_of
from tallybook.core import sql
from tallybook.errors import some
from tallybook.history.comparison import Comparison
from tallybook.history.holds import advice
from tallybook.history.holds.candidate import FEW, Advice, Candidate, held
from tallybook.history.updates import SAMPLE_CELLS
from tallybook.model.manifest import Problem

MAX_NEW_HEADERS = 20  # how many unknown headers are tried as the new name of an absent column


def another_unit(candidate: Candidate) -> Problem | None:
    """Hold a delivery if a header has another currency sign or % than before.

    Headers match whatever their punctuation, so Price (€) would otherwise load as Price ($).
    """
    neighbour = candidate.previous or candidate.replaces or next(iter(candidate.loaded), None)
    before = candidate.tables.summary(neighbour) if neighbour else None
    for name, unit in candidate.staged.units.items():
        listed = {unit_of(header) for header in candidate.source.columns[name].from_ or [name]}
        if neighbour and before and name not in before.absent_columns:
            was, where = before.units.get(name), neighbour.name
        else:
            was, where = max(listed) or unit, "the config"
        if unit != was and unit not in listed:
            return held(
                "unit",
                f"The header of {name} has the unit {unit}, where {where} has {was or 'none'}. "
                "If its values are still in the same unit, list both headers in its `from`.",
            )
    return None


def emptied(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Hold a delivery that has no value in a column and would empty it for many keys, as a broken export does."""
    source = candidate.source
    key, retired = sql.names(source.key), source.retired_on(candidate.delivery.as_of)
    watched = [name for name in source.tracked if name not in retired and not source.allows("emptied", name)]
    rows = f"(FROM {candidate.tables.scan(candidate.delivery)} WHERE NOT _tb_deletes)"
    if comparison.changes.updated > FEW:
        updated = comparison.updates.rows
        # The updated rows are few, and rule out most columns before the whole file is read.
        blank = _blank(candidate, rows, _blank(candidate, updated, watched))
        if blank and (problem := _lost_values(candidate, blank, comparison.old_rows(updated))):
            return problem
    if candidate.replaces and key and (blank := _blank(candidate, rows, watched)):
        corrected = candidate.tables.scan(candidate.replaces)
        return _lost_values(candidate, blank, f"(FROM {corrected} AS old SEMI JOIN {rows} AS new USING ({key}))")
    return None


def _filled(candidate: Candidate, rows: str, columns: list[str]) -> dict[str, int]:
    """Count the values that are not NULL in each of these columns."""
    counts = ", ".join(f"count({sql.name(name)})" for name in columns)
    return dict(zip(columns, candidate.engine.row(f"SELECT {counts} FROM {rows}"), strict=True)) if columns else {}


def _blank(candidate: Candidate, rows: str, columns: list[str]) -> list[str]:
    """Return those of the columns that are NULL in every row."""
    return [name for name, values in _filled(candidate, rows, columns).items() if not values]


def _lost_values(candidate: Candidate, blank: list[str], old_rows: str) -> Problem | None:
    """Return a hold if many keys had a value, in `old_rows`, in one of the columns that are now `blank`."""
    lost = {name: values for name, values in _filled(candidate, old_rows, blank).items() if values > FEW}
    absent = candidate.staged.absent_columns
    for name in (name for name in lost if name in absent):
        if header := _new_header(candidate, name, old_rows, lost[name]):
            if header not in candidate.staged.unknown_columns:
                header = "a header that `tallybook preview` shows"
            return held(
                "emptied",
                f"It has no column for {name}, whose values are now under {header}. Add that header to its `from`, "
                "beside the old one.",
            )
    if candidate.delivery.kind.is_delta:  # a delta may well clear, for all of its rows, a column that is often empty
        for earlier in filter(None, [*candidate.loaded[:1], candidate.previous]):
            rows = f"(FROM {candidate.tables.scan(earlier)} WHERE NOT _tb_deletes)"
            filled, total = _filled(candidate, rows, list(lost)), candidate.engine.count(rows)
            lost = {name: keys for name, keys in lost.items() if name in absent or filled[name] * 2 >= total}
    # A snapshot may stop having an optional column. A delta would empty it for only some of the keys.
    if names := [name for name in lost if name not in absent or candidate.delivery.kind.is_delta]:
        keys = max(lost[name] for name in names)
        reason = f"It has no value at all in {some(names)}, and would empty that for {keys:,} keys."
        return held("emptied", reason, advice.blank_columns(candidate, names))
    return None


def _new_header(candidate: Candidate, column: str, old_rows: str, values: int) -> str | None:
    """Return the unknown header under which the file has most of a column's old values."""
    previous, name = candidate.previous or candidate.replaces, sql.name(column)
    seen = candidate.tables.summary(previous).unknown_columns if previous else []
    headers = sorted(candidate.tables.unread_names(candidate.delivery), key=seen.__contains__)[:MAX_NEW_HEADERS]
    source = candidate.source
    for header in headers:
        renamed = source.columns | {column: source.columns[column].model_copy(update={"from_": (header,)})}
        if rows := candidate.tables.trial(candidate.delivery, source.but(columns=renamed)):
            pairs = f"{old_rows} AS old JOIN {rows} AS new USING ({sql.names(source.key)})"
            if candidate.engine.count(f"{pairs} WHERE old.{name} = new.{name}") * 2 > values:
                return header
    return None


def exchanged(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Hold a delivery in which two columns swap their values for most keys, as in a shifted export."""
    source, engine, changes = candidate.source, candidate.engine, comparison.changes
    most = max(FEW, (changes.updated + changes.unchanged) // 2)
    watched = [name for name in source.tracked if not source.allows("exchanged", name)]
    if changes.updated <= most or len(watched) < 2:
        return None

    def text(side: str, name: str) -> str:
        value = f"CAST({side}.{sql.name(name)} AS VARCHAR)"
        has_fraction = source.columns[name].traits.has_fraction  # 5.00 is to equal an integer's 5
        return rf"regexp_replace({value}, '(\.\d*[1-9])0+$|\.0+$', '\1')" if has_fraction else value

    size = max(2 * FEW, SAMPLE_CELLS // len(watched))
    olds, news = (", ".join(text(side, name) for name in watched) for side in ("old", "new"))
    suspects = engine.rows(f"""
        WITH cells AS (
            SELECT _tb_key, unnest(_tb_olds) AS was, unnest(_tb_news) AS now, generate_subscripts(_tb_olds, 1) AS place
            FROM (SELECT _tb_place AS _tb_key, [{olds}] AS _tb_olds, [{news}] AS _tb_news
                  FROM {comparison.updates.sample} WHERE _tb_place <= {size})
        )
        SELECT a.place - 1, b.place - 1
        FROM cells AS a JOIN cells AS b ON a._tb_key = b._tb_key AND a.was = b.now AND a.now = b.was
        WHERE a.place < b.place AND a.was <> a.now AND b.was <> b.now GROUP BY ALL
        HAVING count(DISTINCT least(a.was, a.now)) + count(DISTINCT greatest(a.was, a.now)) > 2  -- flags may flip
           AND count(*) * 4 > {min(size, changes.updated)}
        ORDER BY count(*) DESC, 1, 2 LIMIT 1
    """)
    for first, second in ((watched[a], watched[b]) for a, b in suspects):
        swapped = engine.count(f"""
            {comparison.updates.pairs}
            WHERE {text("old", first)} IS NOT DISTINCT FROM {text("new", second)}
              AND {text("old", second)} IS NOT DISTINCT FROM {text("new", first)}
              AND {sql.differ([first], "old", "new")}
        """)
        if swapped > most:
            return held(
                "exchanged",
                f"{first} and {second} exchange their values for {swapped:,} keys. "
                f"If that is usual, give {first} `allow: exchanged`.",
                Advice("", [(("columns", first, "allow"), "exchanged")]),
            )
    return None
