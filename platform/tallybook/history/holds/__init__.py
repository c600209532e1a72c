"""The rules that hold a readable but suspicious delivery for a person to look at. `accept` overrules all of them."""

from collections.abc import Callable, Iterator

from tallybook.history.comparison import Comparison
from tallybook.history.holds import columns, dates, full_loads, missing, reencoded, respelled, rows, shapes, values
from tallybook.history.holds.anomaly import Anomaly
from tallybook.history.holds.candidate import Candidate, held
from tallybook.model.manifest import Problem

# The first reason that applies is the one that is reported, so causes come before their symptoms.
BEFORE_COMPARING: list[Callable[[Candidate], Problem | None]] = [
    dates.in_the_future,
    dates.partly_dated,
    dates.unread_date,
    dates.running_number,
    lambda candidate: candidate.staged.suspicion,
    shapes.other_axis_order,
    rows.rejected,
    dates.same_as_of,
    missing.part,
    missing.delta,
    rows.repeated_append,
    columns.another_unit,
    full_loads.undone_changes,
]
AFTER_COMPARING: list[Callable[[Candidate, Comparison], Problem | None]] = [
    lambda candidate, _: rows.stunted_correction(candidate),
    rows.suspect_deletes,
    rows.window_reaches_back,
    rows.half_written,
    columns.exchanged,
    columns.emptied,
]
# These are tried last. Each finds a column whose cells are well formed, and wrong against those of the live rows.
ANOMALIES: list[Callable[[Candidate, Comparison], Anomaly | None]] = [
    reencoded.reencoded,
    respelled.respelled,
    values.rescaled,
    values.one_value,
]


def before_comparing(candidate: Candidate) -> Problem | None:
    """Return the first hold that applies, of those that do not need the delivery's changes."""
    if candidate.delivery.is_import:  # the other holds are about a vendor's files
        past = candidate.replaces
        return held("imported", f"It would replace the past that {past.name} imported.") if past else None
    return next(filter(None, (hold(candidate) for hold in BEFORE_COMPARING)), None)


def after_comparing(candidate: Candidate, comparison: Comparison) -> Problem | None:
    """Return the first hold that applies, of those that look at the delivery's changes."""
    if candidate.delivery.is_import:
        return None
    problem = next(filter(None, (hold(candidate, comparison) for hold in AFTER_COMPARING)), None)
    if problem and problem.rule not in ("correction", "deletes"):
        return problem
    # An anomaly in the key is a cause of lost keys, so it is reported in place of the holds for those.
    causes = (a for a in anomalies(candidate, comparison) if not problem or a.column in candidate.source.key)
    return next((anomaly.hold for anomaly in causes), problem)


def anomalies(candidate: Candidate, comparison: Comparison) -> Iterator[Anomaly]:
    """Yield what each of `ANOMALIES` finds. A later one is tried only if its result is asked for."""
    return filter(None, (find(candidate, comparison) for find in ANOMALIES))
