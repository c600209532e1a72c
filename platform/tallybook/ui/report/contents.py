"""Gathers all that the report says. What cannot be read becomes a notice, and the rest is still shown."""

from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.base import Ledger
from tallybook.project import Project
from tallybook.service.attention.concern import TONES, Concern, Standing
from tallybook.service.attention.inbox import needs_attention, noting_failure
from tallybook.service.read.scorecard import Scorecard, scorecards
from tallybook.ui.report.source_sections import Detail, SourceSummary, detail, summarize
from tallybook.ui.report.widgets import Card

if TYPE_CHECKING:
    from tallybook.ui.report.mart_sections import MartSummary

MOST_DETAILED = 40  # sources with a section of their own; the others have their line in the overview


@dataclass
class Contents:
    project: str
    made_at: datetime
    concerns: list[Concern] = field(default_factory=list)  # all but those of `marts`
    sources: list[SourceSummary] = field(default_factory=list)  # the worst first
    details: dict[str, Detail] = field(default_factory=dict)
    scorecards: dict[str, Scorecard] = field(default_factory=dict)  # of the sources in `details`
    marts: list["MartSummary"] = field(default_factory=list)

    @property
    def notices(self) -> list[Concern]:
        found = self.concerns + [concern for mart in self.marts for concern in mart.standing.concerns]
        return sorted(found, key=lambda concern: concern.rank)

    @property
    def urgent(self) -> int:
        return sum(notice.tone != "idle" for notice in self.notices)

    @property
    def dashboards(self) -> dict[str, list[Card]]:
        boards: dict[str, list[Card]] = {}
        for mart in self.marts:
            for card in mart.cards:
                boards.setdefault(mart.dashboard, []).append(card)
        return {title: sorted(cards, key=lambda card: not card.numbers) for title, cards in boards.items()}


def gather(project: Project) -> Contents:
    attention = needs_attention(project)
    contents = Contents(project.root.name, datetime.now(UTC), replace(attention, marts=[]).concerns)
    if attention.sources:
        with noting_failure(contents.concerns, "ledger", "sources"), project.ledger() as ledger:
            configured = set(project.source_names)
            _add_sources(contents, project, ledger, [one for one in attention.sources if one.name in configured])
    if attention.marts:
        from tallybook.ui.report.mart_sections import MartSummary, summarize_all

        contents.marts = list(map(MartSummary, attention.marts))
        with noting_failure(contents.concerns, "warehouse", "charts"):
            contents.marts = summarize_all(project, attention.marts)
    return contents


def _add_sources(contents: Contents, project: Project, ledger: Ledger, standings: list[Standing]) -> None:
    """Summarize each source, the worst first. Only the sources with a section keep their deliveries in memory."""
    known = {row["name"]: row for row in ledger.read(tables.source)}
    for standing in sorted(standings, key=_rank):
        entries = sorted(ledger.entries(standing.name), key=lambda entry: entry.position)
        row = known.get(standing.name, {})
        contents.sources.append(summarize(standing, entries, row))
        if entries and len(contents.details) < MOST_DETAILED:
            contents.details[standing.name] = detail(entries, row)
            [contents.scorecards[standing.name]] = scorecards(project, standing.name)


def _rank(standing: Standing) -> tuple[bool, int]:
    return not standing.count, min((concern.rank for concern in standing.concerns), default=len(TONES))
