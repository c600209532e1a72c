"""Holds for a delivery that has too few good rows, or rows that are loaded already."""

import re
from functools import lru_cache

from tallybook.adapters.lake.staged import scan_all
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import plural
from tallybook.history.comparison import Comparison
from tallybook.history.holds import advice
from tallybook.history.holds.candidate import FEW, NO_ADVICE, Advice, Candidate, held, loses_too_many
from tallybook.model.manifest import Problem, Staged
from tallybook.model.timeline import Delivery

SUGGEST_SCOPE = "If each file covers only a part of the table, such as a region, give the config a `scope`."
COPY_MARK = re.compile(r"( ?\(\d+\)|[-_ ]+(v\d+|copy))+(?=\.|$)|\bcopy of |\.(gz|bz2|xz|zst|zip)$", re.IGNORECASE)


def rejected(candidate: Candidate) -> Problem | None:
    """Hold a delivery that `too_many_rejects` refuses, and say which entry would help."""
    hold = too_many_rejects(candidate.source, candidate.staged)
    return hold and held(hold.rule, hold.reason, advice.fewer_rejects(candidate))


def too_many_rejects(source: Source, staged: Staged) -> Problem | None:
    """Hold a delivery if all of its rows are rejected, or more than `limits.rejects` allows."""
    if staged.rejected and staged.rejected == staged.rows:
        count = f"All of its rows ({staged.rows:,}) are rejected"
    elif staged.rejected > FEW and staged.rejected * 100 > source.limits.rejects * staged.rows:
        count = (
            f"{staged.rejected:,} of {staged.rows:,} rows are rejected, over the limit of {source.limits.rejects:g}%"
        )
    else:
        return None
    return held("rejects", f"{count}: {staged.main_causes}.")


def no_usable_rows(source: Source, delivery: Delivery, staged: Staged) -> Problem | None:
    """Hold a delivery that was admitted under an earlier config, if rejects leave it no row under this one."""
    return None if staged.kept or delivery.manifest.has_been("accepted") else too_many_rejects(source, staged)


def stunted_correction(candidate: Candidate) -> Problem | None:
    """Hold a correction that is empty or lacks many of the loaded version's rows, which it would take out."""
    source, staged, corrected = candidate.source, candidate.staged, candidate.replaces
    if not corrected or not (had := candidate.tables.summary(corrected).kept):
        return None
    lacking = keys_lacking(candidate, corrected) if source.key else had - staged.kept
    replacing = f"It would replace a version with {plural(had, 'row')}"
    if not staged.rows:
        return held("correction", f"{replacing}, and is empty.")
    if source.key and lacking == had:
        return held(
            "correction",
            f"{replacing}, and has none of its keys. If the digits in the name are no date, set as_of: modified.",
        )
    if loses_too_many(source, lacking, had) or (staged.cut_short and lacking > 0):
        sign = ", and looks cut off" if staged.cut_short else f", over the limit of {source.limits.deletes:g}%"
        entry = NO_ADVICE if staged.cut_short else advice.higher_limit("deletes", lacking, had)
        return held("correction", f"{replacing}, but lacks {lacking:,} of them{sign}.", entry)
    return None


def keys_lacking(candidate: Candidate, corrected: Delivery) -> int:
    """Count the rows of a loaded delivery whose key the candidate has neither as a good nor as a rejected row."""
    key, tables = sql.names(candidate.source.key), candidate.tables
    old, new = tables.table(corrected), tables.table(candidate.delivery)
    rejected = f"ANTI JOIN {new.scan('protected_keys')} USING ({key})" if candidate.staged.protected_keys else ""
    old_rows, new_rows = old.apart_from(new)
    return candidate.engine.count(f"{old_rows} AS old ANTI JOIN {new_rows} AS new USING ({key}) {rejected}")


def suspect_deletes(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Hold a snapshot whose deletes `judge_deletes` refuses."""
    live, staged = comparison.live_before, candidate.staged
    hold = None if live is None else judge_deletes(candidate.source, staged, comparison.changes.deleted, live)
    return held(hold.rule, hold.reason, advice.footer(candidate)) if hold and staged.unreadable_key_line else hold


def judge_deletes(source: Source, staged: Staged, deleted: int, live: int) -> Problem | None:
    """Hold a snapshot that deletes too many of the `live` keys in its scope, or any while it looks damaged."""
    if not deleted:
        return None
    if not staged.rows:
        sign = "It is empty"
    elif staged.cut_short:
        sign = "It ends in a short line with no line break, as if cut off,"
    elif staged.unreadable_key_line:
        sign = f"The key on line {staged.unreadable_key_line} is unreadable,"
    elif loses_too_many(source, deleted, live):
        limit = source.limits.deletes
        entry = advice.higher_limit("deletes", deleted, live)
        if deleted == live and not source.scope:
            entry = Advice(f" Accepting it deletes them all. {SUGGEST_SCOPE}")
        return held("deletes", f"It would delete {deleted:,} of {live:,} keys, over the limit of {limit:g}%.", entry)
    else:
        return None
    return held("deletes", f"{sign} and it would delete {plural(deleted, 'key')}.")


def window_reaches_back(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Hold a rolling window that starts earlier than the previous one, and deletes rows from before that one's start.

    A single stray old row stretches the window, and would delete the rows of all the days between.
    """
    scope, previous, tables = candidate.source.scope, candidate.previous, candidate.tables
    if not (
        scope and scope.between and previous and candidate.delivery.kind.is_snapshot and comparison.changes.deleted
    ):
        return None
    column, gone = sql.name(scope.between), f"(FROM ({comparison.rows}) WHERE change_indicator = 'D')"
    start = f"(SELECT min({column}) FROM {tables.scan(previous, 'scope')})"
    if deleted := candidate.engine.count(f"{comparison.old_rows(gone)} WHERE {column} < {start}"):
        return held(
            "deletes",
            f"Its {scope.between} starts earlier than that of {previous.name}, and it would delete "
            f"{plural(deleted, 'key')} from before then.",
        )
    return None


def half_written(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Hold a file that seems cut off: it is smaller than an earlier one, and unlike it has no final line break."""
    staged, delivery = candidate.staged, candidate.delivery
    if staged.ends_in_line_break is not False:
        return None
    for earlier in filter(None, [candidate.previous if delivery.kind.is_snapshot else None, candidate.replaces]):
        had = candidate.tables.summary(earlier)
        lost_bytes = earlier.manifest.size - delivery.manifest.size > len("\r\n")
        is_smaller = staged.rows < had.rows or (
            earlier is candidate.replaces and staged.rows == had.rows and lost_bytes
        )
        if had.ends_in_line_break and is_smaller:
            return held(
                "half_written",
                f"It is shorter than {earlier.name} ({staged.rows:,} rows against {had.rows:,}), and lacks the final "
                "line break that that one has, as if it was cut off or still being written.",
            )
    return None


def repeated_append(candidate: Candidate) -> Problem | None:
    """Hold an append that repeats the rows of a loaded one. With no key, a resent or grown file would be in twice."""
    source, tables = candidate.source, candidate.tables
    if source.key:
        return None
    kept, suspects = candidate.staged.kept, _possible_originals(candidate)
    is_undated = not candidate.delivery.dating.stated
    had = {other: tables.summary(other).kept for other in [*suspects, *(candidate.loaded[-1:] if is_undated else [])]}
    originals = {other.sqn: other for other, rows in had.items() if rows and kept}
    if not originals:
        return None
    row = f"hash({sql.names(source.tracked or source.columns)}) AS _tb_hash, count(*) AS _tb_copies"
    earlier = scan_all([tables.table(other) for other in originals.values()])
    repeated = candidate.engine.rows(f"""
        SELECT delivery_sqn, sum(least(new._tb_copies, old._tb_copies))
        FROM (SELECT {row} FROM {tables.scan(candidate.delivery)} GROUP BY ALL) AS new
        JOIN (SELECT delivery_sqn, {row} FROM {earlier} GROUP BY ALL) AS old USING (_tb_hash)
        GROUP BY ALL ORDER BY 2 DESC, 1
    """)
    for sqn, again in repeated:
        original = originals[sqn]
        if original in suspects:  # one shared row is chance, unless it is all that the file has
            is_repeat = (again * 2 > had[original] and (again > 1 or kept == 1)) or (again > FEW and again * 2 > kept)
        else:  # nothing but the rows suggests that it is the same file
            is_repeat = again == had[original] > FEW
        if is_repeat:
            is_version = original.name == candidate.delivery.name
            remedy = "If this file grows over time," if is_version else "Retract one of the two. If files overlap,"
            return held(
                "repeats",
                f"It repeats {again:,} of the {had[original]:,} rows of "
                f"{'its previous version' if is_version else original.name}, which would be there twice. "
                f"{remedy} give the source a key and `load: delta`.",
            )
    return None


def _possible_originals(candidate: Candidate) -> list[Delivery]:
    """Return the loaded deliveries of the same as_of and, for an undated name, those that it may be a copy of."""
    delivery, loaded = candidate.delivery, candidate.loaded
    originals = list(filter(candidate.is_loaded, candidate.timeline.admitted_at(delivery.position[0])))
    if not delivery.dating.stated:
        name = _without_copy_mark(delivery.name)
        originals += [other for other in loaded if _without_copy_mark(other.name) == name][-1:]
        if candidate.staged.kept > FEW:
            originals += [other for other in loaded if other.manifest.checksum == delivery.manifest.checksum][-1:]
    return originals


@lru_cache(maxsize=100_000)
def _without_copy_mark(name: str) -> str:
    return COPY_MARK.sub("", name)
