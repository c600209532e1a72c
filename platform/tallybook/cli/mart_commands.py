"""The marts' side of the commands."""

import sys
from collections.abc import Sequence
from datetime import date, datetime
from itertools import groupby
from typing import TYPE_CHECKING

import click

from tallybook.cli.terminal import complain, progress, say
from tallybook.errors import ConfigError, TallybookError, plural

if TYPE_CHECKING:
    from tallybook.marts.catalog import Plan
    from tallybook.marts.verify import Verdict
    from tallybook.project import Project
    from tallybook.service.mart_actions import MartOutcome

DAY = click.DateTime(["%Y-%m-%d"])
MOST_LINES = 5  # for each mart


def check(project: "Project", marts: Sequence[str]) -> int:
    from tallybook.marts.catalog import Catalog

    catalog, exit_code = Catalog(project), 0
    for name in marts:
        try:
            plan = catalog.plan(name)
            _check_charts(project, plan)
        except ConfigError as error:
            complain(error)
            exit_code = error.exit_code
            continue
        whole = {f"history.{r.source.name}" for r in plan.query.sources if r.as_of is None and r.condition is None}
        whole |= {f"marts.{r.mart}" for r in plan.query.marts if r.mart in plan.upstream and r.condition is None}
        note = f"; any change in {', '.join(sorted(whole))} rebuilds all its days" if whole else ""
        click.echo(f"marts.{name}: ok{note}")
    return exit_code


def verify(project: "Project", sources: Sequence[str] | None, marts: Sequence[str]) -> int:
    """Verify these marts and those that read these sources; with None, all. Returns an exit code."""
    from tallybook.marts.verify import verify as verify_mart
    from tallybook.service.mart_actions import chosen

    plans, mistakes = chosen(project, sources, marts)
    exit_code = max((mistake.exit_code for mistake in mistakes.values()), default=0)
    for name, mistake in mistakes.items():
        complain(mistake, f"marts.{name}")
    for plan in plans:
        try:
            with progress(f"marts.{plan.name}") as shown:
                verdict = verify_mart(project, plan, shown)
        except TallybookError as error:
            complain(error, f"marts.{plan.name}")
            exit_code = max(exit_code, error.exit_code)
        else:
            exit_code = max(exit_code, _report_verdict(plan.name, verdict))
    return exit_code


def _report_verdict(mart: str, verdict: "Verdict") -> int:
    about, different = f"marts.{mart}", verdict.different
    if different:
        say(f"{about}: differs from a fresh build on {_spans(different)}.", "red")
    if verdict.stray_rows:
        say(f"{about}: has {plural(verdict.stray_rows, 'row')} under a date that was not built.", "red")
    if verdict.unsteady:
        why = "Its query depends on the clock, on chance, on the order of rows or on an unwatched table."
        say(f"{about}: cannot be compared on {_spans(verdict.unsteady)}. {why}", "yellow")
    if different or verdict.stray_rows:
        days = f" --from {different[0]} --to {different[-1]}" if different else ""
        say(f"{about}: `tallybook backfill {mart}{days} --downstream` mends it, and the marts that read it.")
        return 1
    unbuilt = f" Not built, and so not compared: {_spans(verdict.unbuilt)}." if verdict.unbuilt else ""
    click.echo(f"{about}: agrees with a fresh build on {plural(len(verdict.same), 'day')}.{unbuilt}")
    return 0


def _spans(days: Sequence[date]) -> str:
    """Name days that are in order, with those that follow one another as a range."""
    runs = [[day for _, day in run] for _, run in groupby(enumerate(days), lambda pair: pair[1].toordinal() - pair[0])]
    return ", ".join(f"{first} to {rest[-1]}" if rest else str(first) for first, *rest in runs)


def _check_charts(project: "Project", plan: "Plan") -> None:
    from tallybook.report.mart_rows import vetted_query

    for chart in plan.mart.charts:
        try:
            vetted_query(project, plan, chart)
        except ConfigError as error:
            raise ConfigError(f"marts.{plan.name}: the chart '{chart.title}': {error}") from None


def print_outcomes(outcomes: Sequence["MartOutcome"]) -> None:
    for outcome in outcomes:
        about, built = f"marts.{outcome.mart}", [day for day in outcome.changed if day.status == "built"]
        if built:
            rows = plural(sum(day.rows or 0 for day in built), "row")
            say(f"{about}: built {plural(len(built), 'day')} from {built[0].date} to {built[-1].date}, with {rows}.")
        elif not outcome.errors:
            say(f"{about}: nothing new; {plural(sum(day.status == 'built' for day in outcome.days), 'day')} built.")
        runs = [list(days) for status, days in groupby(outcome.days, lambda day: day.status) if status != "built"]
        for first, *rest in sorted(runs, key=lambda days: days[0].status)[:MOST_LINES]:
            days = f"{first.date} to {rest[-1].date}" if rest else first.date
            say(f"{about}: {days} {first.status}. {first.reason}", "red" if first.status == "failed" else "yellow")
        for detail in outcome.details[:MOST_LINES]:
            say(f"{about}: {detail}", "red")
        for error in outcome.errors:
            complain(error, about)


@click.command()
@click.argument("mart")
@click.option("--from", "first", type=DAY, metavar="DATE", help="The first day. By default the mart's first.")
@click.option("--to", "last", type=DAY, metavar="DATE", help="The last day. By default the mart's last.")
@click.option("--downstream", is_flag=True, help="Also the days of other marts that read these.")
def backfill(mart: str, first: datetime | None, last: datetime | None, downstream: bool) -> None:
    """Build a mart's days again, whether or not they are up to date.

    Exits with 1 if one of them fails, or still waits for its inputs.
    """
    from tallybook.project import Project
    from tallybook.service import mart_actions

    span = first.date() if first else None, last.date() if last else None
    outcomes, unsent_alerts = mart_actions.backfill(Project(), mart, *span, downstream, progress)
    for problem in unsent_alerts:
        say(problem, "yellow")
    print_outcomes(outcomes)
    sys.exit(max(outcome.exit_code for outcome in outcomes) or any(day.status == "waiting" for day in outcomes[0].days))


def preview(project: "Project", mart: str, day: str, format: str) -> None:
    from tallybook.cli.output import write
    from tallybook.marts.build import Review
    from tallybook.marts.catalog import Catalog
    from tallybook.results.result import Result

    plan, on = Catalog(project).plan(mart), DAY.convert(day, None, None).date()
    with project.open_stores() as stores:
        text = plan.query.for_day(on, stores.warehouse.DIALECT, pretty=True)
        click.echo(f"{text}\n", err=format != "table")
        if waiting := Review(plan, stores).waiting(on):
            say(f"This day would not be built yet. {waiting.reason}", "yellow")
        write(Result(stores.engine, f"FROM {stores.warehouse.ask(text)}"), format, None)


COMMANDS = [backfill]
