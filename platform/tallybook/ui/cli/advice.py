"""Prints the lines of a config that would resolve a concern, and the link to its page in the console."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import TYPE_CHECKING

from tallybook.core.page_paths import delivery_page
from tallybook.project import Project
from tallybook.service.attention.concern import Concern
from tallybook.ui.cli.terminal import explain, say

if TYPE_CHECKING:
    from tallybook.service.attention.edits import Adviser, ConfigEdit


def print_edits(edits: Sequence["ConfigEdit"]) -> None:
    for number, edit in enumerate(edits):
        explain(f"{'Or: ' if number else ''}{edit.purpose}:")
        for hunk in edit.hunks:
            say(f"  In {edit.file}, {hunk.place}:")
            for mark, lines, colour in ("-", hunk.removed, "red"), ("+", hunk.added, "green"):
                for line in lines:
                    say(mark + line.replace("\t", "  "), colour)


def advice_printer(project: Project) -> Callable[[Concern], None]:
    """Return a function that prints a concern's advice. A run with no concern imports nothing for it."""

    @cache
    def adviser() -> "Adviser":
        from tallybook.service.attention.edits import Adviser

        return Adviser(project)

    return lambda concern: _print_advice(adviser(), concern)


def _print_advice(adviser: "Adviser", concern: Concern) -> None:
    print_edits((edits := adviser.edits(concern)) or [])
    if edits is None and concern.delivery:
        explain("`tallybook preview` of this file shows the config's lines, if an edit would load it.")
    if concern.sqn and (url := adviser.project.settings.link(delivery_page(concern.subject, concern.sqn))):
        say(f"  {'To look at it:':<20}{url}")


def print_waiting(project: Project, source: str | None, with_deliveries: bool) -> None:
    """Follow a list of deliveries with what keeps its sources from loading, and with the advice for that."""
    from tallybook.service.attention.edits import Adviser
    from tallybook.service.attention.faults import left_waiting
    from tallybook.service.read.status import delivery_concerns

    adviser = Adviser(project)
    for name, fault in left_waiting(project).items():
        if (source or name).lower() == name.lower():
            say(f"{name}: {fault.reason}")
            _print_advice(adviser, fault.concern())
    for concern in delivery_concerns(project, source) if with_deliveries else ():
        if project.settings.console_url or adviser.edits(concern):
            say(f"\n{concern.subject}: {concern.title}.")
            _print_advice(adviser, concern)
