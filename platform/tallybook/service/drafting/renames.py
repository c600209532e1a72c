"""Detects renamed columns: a header disappears, and another appears that has the same values."""

from collections.abc import Iterator

from tallybook.core.engine import Engine
from tallybook.service.drafting.samples import Field, Sample, cells_of, rows_of

LIKELY = 0.4  # the share of values that must agree, beyond chance. It is low because values may be respelled too.
FILES_COMPARED = 5  # earlier files that are compared, since the last one before a rename may be the odd one out


def merge_renamed(engine: Engine, samples: list[Sample], fields: list[Field], key: list[Field] | None) -> list[Field]:
    """Merge the fields that are one column under two names.

    Values are compared row by row on `key`, or as sets if it is empty. None means that the key is not yet known, and
    then only fields that could be the key are merged.
    """
    fields = list(fields)
    for index, after in enumerate(samples[1:]):
        before = samples[index]
        gone = [f for f in fields if before.number in f.places and after.number not in f.places]
        come = [f for f in fields if after.number in f.places and before.number not in f.places]
        if not gone or not come:
            continue
        earlier = samples[index :: -(index // FILES_COMPARED + 1)]
        for old, new, same, of in _agreements(engine, earlier, gone, after, come, key or []):
            is_apart = old in fields and new in fields and old.places.keys().isdisjoint(new.places)
            if is_apart and (key is not None or 2 * same > min(before.rows, after.rows) > 2):
                first, second = sorted((old, new), key=fields.index)
                first.absorb(second)
                first.remarks += [*second.remarks, f"renamed in {after.name}: {same:,} of {of:,} values agree"]
                fields.remove(second)
    return fields


def _agreements(
    engine: Engine, earlier: list[Sample], gone: list[Field], after: Sample, come: list[Field], key: list[Field]
) -> Iterator[tuple[Field, Field, int, int]]:
    """Return likely renames, best first: the old field, the new one, and how many values agree out of how many."""

    def cells(samples: list[Sample], fields: list[Field]) -> str:
        return f"(SELECT DISTINCT * EXCLUDE (_tb_row) FROM {cells_of(rows_of(samples, key + fields), fields)})"

    ids = [field.id for field in key]
    shared = f"SEMI JOIN {rows_of([after], key)} USING ({', '.join(ids)})" if key else ""
    found = engine.rows(f"""
        WITH old AS (FROM {cells(earlier, gone)} {shared}), agreeing AS (
            SELECT old._tb_file, old.field AS was, new.field AS now, cell, count(*) AS n
            FROM old JOIN {cells([after], come)} AS new USING ({", ".join([*ids, "cell"])}) GROUP BY ALL
        ), pairs AS (
            SELECT _tb_file, was, now, sum(n) AS same, sum(n * n) / sum(n) ** 2 AS chance FROM agreeing GROUP BY ALL
        ), sizes AS (
            SELECT _tb_file, field AS was, count(*) AS filled FROM old GROUP BY ALL
        )
        SELECT was, now, max_by(same, _tb_file), max_by(filled, _tb_file) FROM pairs JOIN sizes USING (_tb_file, was)
        WHERE chance < 1 AND same / filled - chance >= {LIKELY} * (1 - chance)
        GROUP BY was, now ORDER BY sum(same / filled) DESC, was, now
    """)
    by_id = {field.id: field for field in gone + come}
    return ((by_id[was], by_id[now], same, filled) for was, now, same, filled in found)
