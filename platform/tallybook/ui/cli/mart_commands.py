"""The `backfill` command, and how other commands present marts."""

import sys
from collections.abc import Sequence
from datetime import date, datetime
from itertools import groupby
from typing import TYPE_CHECKING

import click

from tallybook.errors import plural
from tallybook.ui.cli import completion
from tallybook.ui.cli.terminal import complain, progress, say

if TYPE_CHECKING:
    from tallybook.config.periods import Grain
    from tallybook.project import Project
    from tallybook.service.mart_actions import MartOutcome
    from tallybook.service.upkeep.verify import Verification

DAY = click.DateTime(["%Y-%m-%d", "%Y-%m-%dT%H:%M"])
MOST_LINES = 5  # for each mart


def _day_or_hour(text: str) -> date:
    at: datetime = DAY.convert(text, None, None)
    return at if ":" in text else at.date()


def print_verification(result: "Verification") -> None:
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


def _spans(days: Sequence[date], grain: "Grain") -> str:
    """List sorted days, with consecutive days as a range."""
    runs = [
        [day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: grain.number(pair[1]) - pair[0])
    ]
    return ", ".join(f"{first} to {rest[-1]}" if rest else str(first) for first, *rest in runs)


def print_outcomes(outcomes: Sequence["MartOutcome"]) -> None:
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


@click.command()
@click.argument("mart", shell_complete=completion.marts)
@click.option("--from", "first", metavar="DATE", help="The first period's start. By default the mart's first.")
@click.option("--to", "last", metavar="DATE", help="A day or an hour in the last period. By default the mart's last.")
@click.option("--downstream", is_flag=True, help="Also the days of other marts that read these.")
def backfill(mart: str, first: str | None, last: str | None, downstream: bool) -> None:
    """Build a mart's days again, whether or not they are up to date.

    Name a longer period by its first day, and an hour as 2024-01-31T09:00.
    Exits with 1 if one of them fails, or still waits for its inputs.
    """
    from tallybook.project import Project
    from tallybook.service import mart_actions

    span = _day_or_hour(first) if first else None, _day_or_hour(last) if last else None
    outcomes, unsent_alerts = mart_actions.backfill(Project(), mart, *span, downstream, progress)
    for problem in unsent_alerts:
        say(problem, "yellow")
    print_outcomes(outcomes)
    sys.exit(max(outcome.exit_code for outcome in outcomes) or any(day.status == "waiting" for day in outcomes[0].days))


def preview(project: "Project", mart: str, day: str, format: str) -> None:
    from tallybook.service.mart_actions import preview_day
    from tallybook.ui.cli.output import write

    with project.open_stores() as stores:
        found = preview_day(project, stores, mart, None if day == "all" else _day_or_hour(day))
        click.echo(f"{found.sql}\n", err=format != "table")
        if reason := found.why_waiting():
            say(f"This day would not be built yet. {reason}", "yellow")
        write(rows := found.rows(), format, None)
        if not reason and (failed := found.failed_checks(rows)):
            say(f"This day would fail its checks: {', '.join(failed)}.", "yellow")


COMMANDS = [backfill]
