"""Holds for a column whose values are well formed and wrong: they have another unit, or have all become the same.

Each takes three steps. The delivery's counts rule most deliveries out without a query. One query then screens all
columns on a sample of the updated rows. Only a suspect is counted over all shared keys, and that count decides.
"""

from collections.abc import Callable

from tallybook.config.allowances import ColumnRule
from tallybook.config.column import Column
from tallybook.core import sql
from tallybook.history.comparison import Comparison
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import FEW, Candidate
from tallybook.history.updates import Updates

FLOAT_ERROR = 1e-6  # relative, and wide enough for a vendor who computes in single precision


def rescaled(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a number column that one power of ten, or -1, multiplies for many and most shared keys.

    "Most" leaves out the keys that say nothing about a factor: those that had NULL, 0, NaN or infinity, and those that
    the factor rounds to 0. The multiplied keys must still be a tenth of all shared keys.
    """
    source = candidate.source
    numbers = [name for name in source.tracked if source.columns[name].traits.is_number]
    return _search(candidate, comparison, "rescaled", numbers, _rescaled)


def one_value(candidate: Candidate, comparison: Comparison) -> Anomaly | None:
    """Find a column of many values that a snapshot changes to one, for many and nine in ten of the shared keys."""
    source = candidate.source
    columns = {name: source.columns[name] for name in source.tracked if candidate.delivery.kind.is_snapshot}
    names = [name for name, c in columns.items() if c.traits.family not in ("time", "boolean") and not c.from_name]
    return _search(candidate, comparison, "one_value", names, _one_value)


def _search(
    candidate: Candidate,
    comparison: Comparison,
    rule: ColumnRule,
    columns: list[str],
    find: Callable[[Candidate, Updates, list[str]], Anomaly | None],
) -> Anomaly | None:
    """Judge a delivery against the rows before it and, if it is a correction, against the version that it replaces.

    If that version was loaded in spite of this rule, the correction may side with either of the two.
    """
    columns = [name for name in columns if not candidate.source.allows(rule, name)]
    if not (columns and candidate.source.key):
        return None
    found = find(candidate, comparison.updates, columns)
    if not (candidate.replaces and candidate.corrections):
        return found
    if any(event.rule == rule for event in candidate.replaces.manifest.events):
        return found and find(candidate, candidate.corrections, columns)
    return found or find(candidate, candidate.corrections, columns)


def _rescaled(candidate: Candidate, updates: Updates, columns: list[str]) -> Anomaly | None:
    if updates.count <= FEW or updates.count * 10 < updates.count + updates.unchanged:
        return None
    olds, news = (", ".join(_number(side, name) for name in columns) for side in ("old", "new"))
    steps = [_step(candidate.source.columns[name]) for name in columns]
    suspects = candidate.engine.rows(f"""
        WITH cells AS (
            SELECT unnest(range({len(columns)})) AS place, unnest([{sql.literals(steps)}]) AS step,
                   unnest([{olds}]) AS was, unnest([{news}]) AS now
            FROM {updates.sample}
        ), telling AS (
            SELECT *, count(*) OVER (PARTITION BY place) AS keys,
                   if(sign(was) = sign(now), pow(10, round(log10(abs(now)) - log10(abs(was)))), -1) AS factor
            FROM cells WHERE isfinite(was) AND was <> 0 AND now <> 0
        )
        SELECT place, factor FROM telling WHERE factor <> 1 AND {_is_multiplied("was", "now", "factor", "step")}
        GROUP BY place, factor, keys HAVING count(*) * 4 > keys ORDER BY place, factor
    """)
    for place, factor in suspects:
        name, times, step = columns[place], sql.literal(factor), sql.literal(steps[place])
        was, now = _number("old", name), _number("new", name)
        fits = _is_multiplied(was, now, times, step)
        is_evidence, is_rounded_away = f"{now} <> 0 AND {fits}", f"{now} = 0 AND abs({was} * {times}) < {step}"
        keys, magnitudes, telling, shared = candidate.engine.row(f"""
            SELECT count(*) FILTER ({is_evidence}), count(DISTINCT abs({now})) FILTER ({is_evidence}),
                   count(*) FILTER (isfinite({was}) AND {was} <> 0 AND ({is_rounded_away}) IS NOT TRUE), count(*)
            FROM {_shared(candidate, updates)}
        """)
        if keys > FEW and keys * 2 > telling and keys * 10 >= shared and magnitudes > 1:  # flags of 1 and -1 may flip
            says = (
                f"{name} is multiplied by {factor:,.12g} for {keys:,} of the {telling:,} keys that had a number other "
                f"than 0, as if its {'sign' if factor < 0 else 'unit'} had changed."
            )
            counts = {"keys": keys, "compared": telling}
            return Anomaly("rescaled", name, says, counts, _cells(updates, name, is_evidence))
    return None


def _number(side: str, column: str) -> str:
    """Return SQL for a cell as a float, in which no product overflows."""
    return f"CAST({side}.{sql.name(column)} AS DOUBLE)"


def _step(column: Column) -> float:
    """Return the smallest difference between two values of a column."""
    return 0.0 if column.kind == "float" else 10.0**-column.scale


def _is_multiplied(was: str, now: str, factor: str, step: str) -> str:
    """Return the condition that `now` is `was` times `factor`.

    A quotient may be rounded or cut off to a `step` if it keeps two digits. With one digit, a count that falls from 14
    to 1 would fit by chance.
    """
    excess, error = f"(abs({now}) - abs({was} * {factor}))", f"abs({now}) * {FLOAT_ERROR}"
    may_round = f"abs({factor}) < 1 AND abs({now}) > {step} * 9.5"
    is_rounded = f"{may_round} AND {excess} > -{step} + {error} AND {excess} <= {step} / 2 + {error}"
    has_sign = f"sign({now}) = sign({was} * {factor})"
    return f"(isfinite({now}) AND {has_sign} AND (abs({excess}) <= {error} OR {is_rounded}))"


def _one_value(candidate: Candidate, updates: Updates, columns: list[str]) -> Anomaly | None:
    if updates.count <= FEW or updates.count * 10 < (updates.count + updates.unchanged) * 9:
        return None
    # A value is known by its hash, which works for every type and keeps the value out of the queries' text.
    changed = ", ".join(f"if({_is_changed(name)}, hash(new.{sql.name(name)}), NULL)" for name in columns)
    suspects = candidate.engine.rows(f"""
        SELECT place, digest
        FROM (SELECT unnest(range({len(columns)})) AS place, unnest([{changed}]) AS digest FROM {updates.sample})
        WHERE digest IS NOT NULL GROUP BY ALL HAVING count(*) * 2 > (SELECT count(*) FROM {updates.sample}) ORDER BY ALL
    """)
    for name, digest in ((columns[place], digest) for place, digest in suspects):
        if _labels_each_file(candidate, name, digest):
            continue
        was, is_evidence = f"old.{sql.name(name)}", f"{_is_changed(name)} AND hash(new.{sql.name(name)}) = {digest}"
        keys, lost, values, shared = candidate.engine.row(f"""
            SELECT count(*) FILTER ({is_evidence}), count(DISTINCT {was}) FILTER ({is_evidence}),
                   count(DISTINCT {was}), count(*)
            FROM {_shared(candidate, updates)}
        """)
        if keys > FEW and keys * 10 >= shared * 9 and values > FEW and lost > 1:  # a new default replaces one value
            says = (
                f"{name} had {values:,} different values, and changes to one and the same for {keys:,} of {shared:,} "
                "keys, as in a broken export."
            )
            counts = {"keys": keys, "compared": shared, "values": values}
            return Anomaly("one_value", name, says, counts, _cells(updates, name, is_evidence))
    return None


def _is_changed(column: str) -> str:
    return f"new.{sql.name(column)} IS NOT NULL AND {sql.differ([column], 'new', 'old')}"


def _labels_each_file(candidate: Candidate, column: str, digest: int) -> bool:
    """Whether the previous snapshot had one other value in all rows, as with a batch id, whatever deltas did since."""
    if not candidate.previous:
        return False
    value, rows = f"hash({sql.name(column)})", candidate.tables.scan(candidate.previous)
    count, least, greatest = candidate.engine.row(f"SELECT count(*), min({value}), max({value}) FROM {rows}")
    return bool(count > FEW and least == greatest != digest)


def _shared(candidate: Candidate, updates: Updates) -> str:
    return updates.beside(f"(FROM {candidate.tables.scan(candidate.delivery)} WHERE NOT _tb_deletes)")


def _cells(updates: Updates, column: str, condition: str) -> str:
    was, now = (sql.name(side, column) for side in ("old", "new"))
    key = sql.names(updates.source.key, "new")
    return f"SELECT {key}, {was} AS _tb_was, {now} AS _tb_now FROM {updates.pairs} WHERE {condition}"
