"""Scores each source's vendor by month, from the ledger. A scorecard has only counts and the names of columns.

docs/vendors.md defines each figure.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import UTC, datetime

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.core.engine import Engine
from tallybook.errors import UsageError
from tallybook.model.due import watched_since
from tallybook.model.manifest import Manifest
from tallybook.project import Project
from tallybook.service.read.arrivals import own_day
from tallybook.service.read.status import config_if_valid, require_ledger
from tallybook.service.results.result import Result, table_of

DEADLINES = ("due", "on_time", "late", "missing", "backfilled")
DELIVERIES = ("delivered", "held", "failed", "corrected", "retracted")
FIGURES = (*DEADLINES, *DELIVERIES, "rows", "rejected", "warnings")
WHOLE_ROW, UNRECORDED = "(whole row)", "(other)"  # in place of a column's name


@dataclass
class Score:
    """The figures of one month, or of several. A figure that cannot be known is None."""

    figures: dict[str, int | None]
    rejected_by_column: Counter[str] = field(default_factory=Counter)
    timed: int = 0  # the periods that could have been seen on time: all but those due before the first file was found

    def __getitem__(self, figure: str) -> int | None:
        return self.figures[figure]

    def add(self, **counts: int | None) -> None:
        for figure, count in counts.items():
            if (so_far := self.figures[figure]) is not None:
                self.figures[figure] = so_far + (count or 0)


@dataclass(frozen=True)
class Scorecard:
    source: str
    has_config: bool  # false if the config has a mistake, or has gone
    months: dict[str, Score]  # by YYYY-MM, in order; a month in which nothing was due or delivered is left out
    total: Score
    years: list[str]  # those that have any month, whichever months were chosen

    @property
    def blanks(self) -> str | None:
        """Why some figures are blank, if any are."""
        if not self.has_config:
            return "Deadlines and warnings are left out, since the config has a mistake or has gone."
        if self.total["due"] is None:
            return 'Nothing counts as due, late or missing until the config has an entry like `expect: "0 7 * * 1-5"`.'
        return None


def scorecards(
    project: Project, source: str | None = None, first: str | None = None, last: str | None = None
) -> list[Scorecard]:
    """Return the scorecard of one source or of each, from the month `first` to the month `last`."""
    for month in filter(None, (first, last)):
        if not re.fullmatch(r"[0-9]{4}-(0[1-9]|1[0-2])", month):
            raise UsageError(f"'{month}' is not a month. Write it as 2024-01.")
    if first and last and first > last:
        raise UsageError(f"The first month, {first}, is after the last, {last}.")
    with project.ledger() as ledger:
        require_ledger(project, ledger)
        if not source:
            names = list(dict.fromkeys([*project.source_names, *sorted(ledger.sources())]))
        else:  # a source that has lost its config still has deliveries
            names = [source if not project.files_of(source) and source in ledger.sources() else project.named(source)]
        return [_scorecard(project, name, ledger.entries(name), first, last) for name in names]


def _scorecard(project: Project, name: str, entries: list[Entry], first: str | None, last: str | None) -> Scorecard:
    config = config_if_valid(project, name)
    unknown = (*DEADLINES, "warnings") if not config else () if config.expect else DEADLINES
    nothing = {figure: None if figure in unknown else 0 for figure in FIGURES}
    months: dict[str, Score] = defaultdict(lambda: Score(dict(nothing)))
    series = Series(config, entries) if config else None
    if series and "due" not in unknown:
        watched = watched_since(series.timeline)
        for due in series.due(datetime.now(UTC)):
            score = months[due.day.isoformat()[:7]]
            score.add(due=1, **{due.outcome: 1})
            score.timed += due.outcome in ("on_time", "late") or (due.deadline or watched) > watched
    checksums = {entry.delivery_sqn: entry.checksum for entry in entries}
    for entry in entries:
        manifest = series.timeline.by_sqn[entry.delivery_sqn].manifest if series else entry.read_manifest()
        if manifest.imported:  # it is the user's own past, and no file of the vendor's
            continue
        score = months[(own_day(config, entry.as_of) if entry.as_of else entry.found_at).isoformat()[:7]]
        refusal = _refusal(manifest)
        score.add(
            delivered=1,
            held=refusal == "held",
            failed=refusal == "failed",
            corrected=entry.replaced_by is not None and checksums.get(entry.replaced_by) != entry.checksum,
            retracted=manifest.is_retracted,
            rows=entry.rows,
            rejected=entry.rejected,
            warnings=len(series.warnings.get(entry.delivery_sqn, ())) if series else None,
        )
        if entry.rejected:
            score.rejected_by_column += _by_column(manifest, entry.rejected)
    chosen = {month: months[month] for month in sorted(months) if (first or month) <= month <= (last or month)}
    total = Score(dict(nothing))
    for score in chosen.values():
        total.add(**score.figures)
        total.timed += score.timed
        total.rejected_by_column += score.rejected_by_column
    return Scorecard(name, config is not None, chosen, total, sorted({month[:4] for month in months}))


def _refusal(manifest: Manifest) -> str | None:
    """Return "held" or "failed" if the delivery was, unless it went on to load without anyone accepting it.

    Such a file was good as it came: what stopped it was an earlier file, or the config. Nor is it the vendor's fault
    that a file is dated within an imported past.
    """
    refusal = accepted = None
    for event in manifest.events:
        if event.step == "accepted":
            accepted = refusal or accepted
        elif event.step == "admitted":
            refusal = None
        elif event.step in ("held", "failed") and event.rule != "imported":
            refusal = event.step
    return refusal or accepted


def _by_column(manifest: Manifest, rejected: int) -> Counter[str]:
    """Split a delivery's rejected rows by column. Earlier releases recorded only the most frequent causes."""
    rows = Counter[str]()
    if staged := next((staged for staged in manifest.staged.values() if staged.rejected == rejected), None):
        for column, count in [*((cause.column, cause.rows) for cause in staged.causes), *staged.rarer_causes.items()]:
            rows[column or WHOLE_ROW] += count
    return rows + Counter({UNRECORDED: rejected - rows.total()})


def scorecard_table(engine: Engine, cards: Iterable[Scorecard], *, by_column: bool = False) -> Result:
    """Return a row for each source and month; or with `by_column`, for each column that had rejects in that month."""
    records: list[dict[str, object]] = []
    for card in cards:
        for month, score in card.months.items():
            row, rejects = {"source": card.source, "month": month}, dict(score.rejected_by_column.most_common())
            if by_column:
                records += [{**row, "column": column, "rejected": count} for column, count in rejects.items()]
            else:
                records.append({**row, **score.figures, "rejected_by_column": rejects})
    types = {"source": "VARCHAR", "month": "VARCHAR"}
    if by_column:
        types |= {"column": "VARCHAR", "rejected": "BIGINT"}
    else:
        types |= dict.fromkeys(FIGURES[:-1], "BIGINT") | {"rejected_by_column": "JSON", "warnings": "BIGINT"}
    return Result(engine, f"FROM {table_of(engine, types, records)}", tuple(types))
