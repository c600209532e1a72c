"""Prints a run's summary: a table of what happened, then what to do about each delivery that needs attention."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence

from tallybook.adapters.ledger.advice import by_cause, cause_of, remedies
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.tables import COUNTS
from tallybook.errors import some
from tallybook.service.source_actions import Outcome
from tallybook.ui.cli.table_layout import STATUS_COLOURS
from tallybook.ui.cli.terminal import complain, explain, is_unused_count, print_table, say

MOST_ROWS = 10  # for each source, besides those that need attention


def print_summary(outcomes: Sequence[Outcome]) -> None:
    if rows := [row for outcome in outcomes for row in _rows(outcome)]:
        columns = dict(zip(["source", "delivery", "status", *COUNTS], zip(*rows, strict=True), strict=True))
        shown = {name: cells for name, cells in columns.items() if not is_unused_count(name, cells)}
        print_table(list(shown), zip(*shown.values(), strict=True), COUNTS, sys.stdout)
        say("")
    for outcome in outcomes:
        if outcome.entries or not (outcome.errors or outcome.notes):
            say(f"{outcome.source}: {_totals(outcome)}")
        for note in outcome.notes:
            say(f"{outcome.source}: {note}")
        for unsettled in outcome.unsettled[:MOST_ROWS]:
            say(f"{outcome.source}: {unsettled}", "yellow")
        if more := outcome.unsettled[MOST_ROWS:]:
            say(f"{outcome.source}: `tallybook erase {outcome.source} --doubtful keep` lists {len(more):,} more files.")
        for error in outcome.errors:
            complain(error, outcome.source)
    for outcome in outcomes:
        for first, *others in by_cause((entry for entry in outcome.entries if entry.needs_attention), cause_of):
            say(f"\n{outcome.source}: {first.name} is {first.condition}.", STATUS_COLOURS[first.condition])
            explain(first.reason or "")
            for purpose, command in remedies(outcome.source, first, outcome.entries):
                say(f"  {purpose + ':':<20}{shlex.join(command)}")
            if others:
                names = some((entry.name for entry in others), 3)
                explain(f"{len(others):,} more are {first.condition} for the same cause: {names}.")
                say(f"  {'To list them:':<20}{shlex.join(['tallybook', 'status', outcome.source])}")


def _rows(outcome: Outcome) -> Iterator[list[str]]:
    earlier, latest = outcome.changed[:-MOST_ROWS], outcome.changed[-MOST_ROWS:]
    if summed := [entry for entry in earlier if entry.status == "loaded"]:
        totals = (sum(getattr(entry, count) for entry in summed) for count in COUNTS)
        yield [outcome.source, f"({len(summed):,} earlier)", "loaded", *map(_number, totals)]
    for entry in outcome.entries:
        if entry.needs_attention or entry in latest:
            yield _row(outcome.source, entry)


def _row(source: str, entry: Entry) -> list[str]:
    return [source, entry.name, entry.status, *(_number(getattr(entry, count)) for count in COUNTS)]


def _number(count: int | None) -> str:
    return "" if count is None else f"{count:,}"


def _totals(outcome: Outcome) -> str:
    statuses = Counter(entry.status for entry in outcome.entries)
    totals = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "no deliveries"
    return f"{totals} in all." if outcome.changed or outcome.errors else f"nothing new; {totals}."
