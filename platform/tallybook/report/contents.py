"""Gathers all that the report says. What cannot be read becomes a notice, and the rest is still shown."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from tallybook.errors import TallybookError, plain_system_errors
from tallybook.ledger import tables
from tallybook.ledger.base import Ledger
from tallybook.ledger.entry import Entry
from tallybook.project import Project
from tallybook.report.source_sections import Detail, SourceSummary, detail, summarize
from tallybook.report.widgets import WORST_FIRST, Card, Notice

if TYPE_CHECKING:
    from tallybook.report.mart_sections import MartSummary

MOST_DETAILED = 40  # sources with a section of their own; the others have their line in the overview


@dataclass
class Contents:
    project: str
    made_at: datetime
    faults: list[Notice] = field(default_factory=list)
    sources: list[SourceSummary] = field(default_factory=list)  # the worst first
    details: dict[str, Detail] = field(default_factory=dict)
    marts: list["MartSummary"] = field(default_factory=list)

    @property
    def notices(self) -> list[Notice]:
        found = self.faults + [notice for subject in (*self.sources, *self.marts) for notice in subject.notices]
        return sorted(found, key=lambda notice: WORST_FIRST.index(notice.tone))

    @property
    def urgent(self) -> int:
        return sum(notice.tone != "idle" for notice in self.notices)

    @property
    def dashboards(self) -> dict[str, list[Card]]:
        boards: dict[str, list[Card]] = {}
        for mart in self.marts:
            for card in mart.cards:
                boards.setdefault(mart.dashboard or mart.name, []).append(card)
        return {title: sorted(cards, key=lambda card: not card.numbers) for title, cards in boards.items()}


def gather(project: Project) -> Contents:
    contents = Contents(project.root.name, datetime.now(UTC))
    with _noting_faults(contents, "ledger", "sources"), project.ledger() as ledger:
        _add_sources(contents, project, ledger)
    if project.mart_files:
        from tallybook.report.mart_sections import summarize_all  # a project without marts needs no SQL parser

        with _noting_faults(contents, "warehouse", "marts"):
            contents.marts = summarize_all(project)
    return contents


def _add_sources(contents: Contents, project: Project, ledger: Ledger) -> None:
    """Summarize each source, keeping only one source's deliveries in memory at a time."""
    known = {row["name"]: row for row in ledger.read(tables.source)}

    def read(name: str) -> tuple[list[Entry], dict[str, Any]]:
        return sorted(ledger.entries(name), key=lambda entry: entry.position), known.get(name, {})

    summaries = {name: summarize(project, name, *read(name)) for name in project.source_names}
    for source in sorted(summaries.values(), key=_rank)[:MOST_DETAILED]:
        if source.deliveries:
            found = read(source.name)  # a run may have gone on meanwhile, and a section's figures have to agree
            summaries[source.name], contents.details[source.name] = (
                summarize(project, source.name, *found),
                detail(*found),
            )
    contents.sources = sorted(summaries.values(), key=_rank)


def _rank(source: SourceSummary) -> tuple[bool, int]:
    return not source.deliveries, WORST_FIRST.index(source.health[1])


@contextmanager
def _noting_faults(contents: Contents, store: str, missing: str) -> Iterator[None]:
    """Record an error as a notice. Its message is left out, because it may name hosts, logins and paths."""
    try:
        with plain_system_errors():
            yield
    except TallybookError:
        title, remedy = f"It could not be read, so the {missing} are left out", ["tallybook", "doctor"]
        contents.faults.append(Notice("failed", "unavailable", store, title, "", [("To find the cause", remedy)]))
