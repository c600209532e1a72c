"""Writes a plan for a person: as plain text, or as Markdown for a pull request."""

import re
from collections.abc import Iterator

from tallybook.errors import plural
from tallybook.service.whatif.plan_result import ColumnDiff, DeliveryPlan, OutputPlan, PlanResult, SourcePlan, TableDiff
from tallybook.ui.cli.terminal import printable

MAX_LISTED = 20  # of one source's deliveries or columns, or one output's tables; JSON has them all
VERDICTS = {
    0: "The run would succeed.",
    1: "The run would refuse, hold or fail something.",
    2: "A config has a mistake.",
}
Section = tuple[str, list[str]]  # a heading and its lines


def as_text(plan: PlanResult) -> str:
    lines = []
    for heading, details in _sections(plan):
        lines += [heading, *(f"  {line}" for line in details)]
    return "\n".join(map(printable, [*lines, VERDICTS[plan.exit_code]]))


def as_markdown(plan: PlanResult) -> str:
    """Everything that holds a name goes into a code block, where it cannot become a link, a mention or markup."""
    blocks = ["## Tallybook plan", f"**{VERDICTS[plan.exit_code]}**"]
    if text := as_text(plan).rpartition("\n")[0]:
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
        blocks.append(f"{fence}text\n{text}\n{fence}")
    return "\n\n".join(blocks)


def _sections(plan: PlanResult) -> Iterator[Section]:
    for source in plan.sources:
        details = list(_details(source))
        yield f"{source.name}: {_headline(source, bool(details))}", details
    for name, advice in plan.without_config.items():
        yield f"{name}: no longer loaded", [advice]
    for mart in plan.marts:
        yield f"marts.{mart.name}: {mart.effect}", mart.reason.split("\n")
    for output in dict.fromkeys(table.output for table in plan.outputs):
        yield _output(output, [table for table in plan.outputs if table.output == output])


def _output(name: str, tables: list[OutputPlan]) -> Section:
    effects = {table.effect for table in tables}
    headline = "fails" if "fails" in effects else "no change" if effects <= {"nothing", "leaves"} else "is written"
    ordered = sorted(tables, key=lambda table: (table.effect != "fails", table.effect == "nothing"))
    return f"outputs.{name}: {headline}", _first([line for t in ordered for line in t.says.split("\n")], "tables")


def _headline(source: SourcePlan, has_details: bool) -> str:
    if source.rebuild:
        return f"{'refuses to rebuild' if source.is_refused else 'rebuilds'} ({source.rebuild})"
    if source.is_new:
        return "new source"
    if source.errors:
        return "fails"
    if source.current:
        return "loads"
    return "its history stays as it is" if has_details else "no change"


def _details(source: SourcePlan) -> Iterator[str]:
    yield from (line for error in source.errors for line in error.split("\n"))
    yield from (f"Warning: {warning}" for warning in source.warnings)
    if source.is_refused:
        yield "If the rebuild went ahead:"
    stuck_first = sorted(source.deliveries, key=lambda delivery: not delivery.needs_attention)
    yield from _first([_delivery(delivery) for delivery in stuck_first], "deliveries")
    if diff := source.current:
        yield f"{source.name}_current: {_rows(diff)}"
        yield from (f"  {line}" for line in _first([_column(column) for column in diff.columns], "columns"))
    if source.versions:
        yield f"{source.name}_versions: {_rows(source.versions)}"


def _rows(diff: TableDiff) -> str:
    return f"{plural(diff.gained, 'row')} gained, {diff.lost:,} lost, {diff.changed:,} changed"


def _first(lines: list[str], what: str) -> list[str]:
    more = len(lines) - MAX_LISTED
    return lines[:MAX_LISTED] + ([f"More {what}, which --format json lists: {more:,}"] if more > 0 else [])


def _delivery(delivery: DeliveryPlan) -> str:
    if delivery.was == delivery.status:
        text = f"stays {delivery.status}"
    else:
        text = f"would be {delivery.status} ({f'now {delivery.was}' if delivery.was else 'a new file'})"
    if delivery.is_doubted:
        text += ", and doubted"
    if delivery.newly_rejected:
        text += f", with {plural(delivery.newly_rejected, 'row')} newly rejected"
    return f"{delivery.name} {text}. {delivery.reason or ''}".rstrip()


def _column(column: ColumnDiff) -> str:
    if column.rows is None:
        return f"{column.name}: {column.change}"
    rows = plural(column.rows, "row")
    effect = {
        "added": f"added, with a value in {rows}",
        "removed": f"removed, with its value in {rows}",
        "retyped": f"of a new type, with another value in {rows}",
        "changed": f"changed in {rows}",
    }
    return f"{column.name}: {effect[column.change]}"
