"""Prints what a command did to sources and marts, and what to do about each delivery that needs attention."""

import shlex
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import date
from itertools import groupby
from typing import TYPE_CHECKING

import click

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.tables import COUNTS
from tallybook.errors import plural, some
from tallybook.project import Project
from tallybook.service.attention.concern import grouped
from tallybook.service.attention.faults import error_findings
from tallybook.service.attention.sources import stuck
from tallybook.ui.cli.advice import advice_printer
from tallybook.ui.cli.table_layout import STATUS_COLOURS
from tallybook.ui.cli.terminal import complain, explain, is_unused_count, print_table, say

if TYPE_CHECKING:
    from tallybook.config.periods import Grain
    from tallybook.service.mart_actions import MartOutcome
    from tallybook.service.output_actions import OutputOutcome
    from tallybook.service.source_actions import Outcome
    from tallybook.service.upkeep.verify import Verification
    from tallybook.service.upkeep.verify_outputs import TableVerification

MOST_ROWS = 10  # for each source, besides those that need attention
MOST_LINES = 5  # for each mart


def print_sources(outcomes: Sequence["Outcome"], project: Project) -> None:
    print_advice = advice_printer(project)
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
        for concern in error_findings(outcome.source, outcome.errors)[f"{outcome.source}/run"]:
            print_advice(concern)
    for outcome in outcomes:
        for first, *others in grouped(stuck(outcome.source, outcome.entries, outcome.hold_runs)):
            say(f"\n{outcome.source}: {first.title}.", STATUS_COLOURS[first.state])
            explain(first.reason)
            print_advice(first)
            for purpose, command in first.commands:
                say(f"  {purpose + ':':<20}{command}")
            if others:
                names = some((str(other.delivery) for other in others), 3)
                explain(f"{len(others):,} more are {first.state} for the same cause: {names}.")
                say(f"  {'To list them:':<20}{shlex.join(['tallybook', 'status', outcome.source])}")


def _rows(outcome: "Outcome") -> Iterator[list[str]]:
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


def _totals(outcome: "Outcome") -> str:
    statuses = Counter(entry.status for entry in outcome.entries)
    totals = ", ".join(f"{count:,} {status}" for status, count in statuses.most_common()) or "no deliveries"
    return f"{totals} in all." if outcome.changed or outcome.errors else f"nothing new; {totals}."


def print_marts(outcomes: Sequence["MartOutcome"]) -> None:
    for outcome in outcomes:
        about, built = f"marts.{outcome.mart}", [day for day in outcome.changed if day.status == "built"]
        if built:
            rows = plural(sum(day.rows or 0 for day in built), "row")
            periods = f"{plural(len(built), outcome.grain.noun)} from {built[0].date} to {built[-1].date}"
            say(f"{about}: built {'the table' if outcome.grain.is_whole else periods}, with {rows}.")
        elif not outcome.errors:
            count = sum(day.status == "built" for day in outcome.days)
            say(f"{about}: nothing new; {plural(count, outcome.grain.noun)} built.")
        runs = [list(days) for status, days in groupby(outcome.days, lambda day: day.status) if status != "built"]
        for first, *rest in sorted(runs, key=lambda days: days[0].status)[:MOST_LINES]:
            days = f"{first.date} to {rest[-1].date}" if rest else first.date
            say(f"{about}: {days} {first.status}. {first.reason}", "red" if first.status == "failed" else "yellow")
        for detail in outcome.details[:MOST_LINES]:
            say(f"{about}: {detail}", "red")
        for error in outcome.errors:
            complain(error, about)


def print_outputs(outcomes: Sequence["OutputOutcome"]) -> None:
    for outcome in outcomes:
        about, written = f"outputs.{outcome.output}", [table for table in outcome.tables if table.is_written]
        for table in written[:MOST_ROWS]:
            say(f"{about}: {table.table} {table.says}.")
        if more := written[MOST_ROWS:]:
            say(f"{about}: {plural(len(more), 'more table')} written.")
        if not (written or outcome.errors):
            say(f"{about}: nothing new; {plural(len(outcome.tables), 'table')} up to date.")
        for error in outcome.errors:
            complain(error, about)


def print_mart_verification(result: "Verification") -> None:
    mart, verdict = result.name, result.days
    assert verdict is not None
    about, different = f"marts.{mart}", verdict.different
    if different:
        say(f"{about}: differs from a fresh build on {_spans(different, verdict.grain)}.", "red")
    if verdict.stray_rows:
        say(f"{about}: has {plural(verdict.stray_rows, 'row')} under a date that was not built.", "red")
    if verdict.nondeterministic:
        why = "Its query depends on the clock, on chance, on the order of rows or on an unwatched table."
        say(f"{about}: cannot be compared on {_spans(verdict.nondeterministic, verdict.grain)}. {why}", "yellow")
    if result.exit_code:
        days = f" --from {different[0]} --to {different[-1]}" if different and not verdict.grain.is_whole else ""
        say(f"{about}: `tallybook backfill {mart}{days} --downstream` mends it, and the marts that read it.")
        return
    unbuilt = f" Not built, and so not compared: {_spans(verdict.unbuilt, verdict.grain)}." if verdict.unbuilt else ""
    click.echo(f"{about}: agrees with a fresh build on {plural(len(verdict.same), verdict.grain.noun)}.{unbuilt}")


def print_table_verification(result: "TableVerification") -> None:
    line = f"outputs.{result.output}: {result.says}"
    if result.verdict == "agrees":
        click.echo(line)
    else:
        say(line, "red" if result.exit_code else "yellow")


def _spans(days: Sequence[date], grain: "Grain") -> str:
    """List sorted days, with consecutive days as a range."""
    runs = [
        [day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: grain.number(pair[1]) - pair[0])
    ]
    return ", ".join(f"{first} to {rest[-1]}" if rest else str(first) for first, *rest in runs)
