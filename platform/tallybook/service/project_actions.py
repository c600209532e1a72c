"""Whole requests: an action on each source in order, then its alerts, then the marts, and then the outputs."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import date
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tallybook.adapters.ledger.tables import COUNTS
from tallybook.config.periods import WHOLE, day_of
from tallybook.core.engine import Engine
from tallybook.core.progress import ProgressFactory, unwatched
from tallybook.errors import ConfigError, NotWriterError, TallybookError
from tallybook.project import Project
from tallybook.project.ownership import only_reads
from tallybook.service import source_actions
from tallybook.service.attention.concern import Findings
from tallybook.service.attention.faults import error_findings, record
from tallybook.service.attention.sources import delivery_findings
from tallybook.service.decisions import sign
from tallybook.service.results.result import Result, table_of
from tallybook.service.retries import ATTENDED, Backoff
from tallybook.service.source_actions import Files, Outcome
from tallybook.service.upkeep import compacting

if TYPE_CHECKING:
    from tallybook.service.mart_actions import MartOutcome
    from tallybook.service.output_actions import OutputOutcome


@dataclass
class Summary:
    """What a request did. No error is raised for a source, a mart or an output: it is in that one's outcome."""

    sources: list[Outcome] = field(default_factory=list)
    marts: "list[MartOutcome]" = field(default_factory=list)
    outputs: "list[OutputOutcome]" = field(default_factory=list)
    unsent_alerts: list[str] = field(default_factory=list)  # why each could not be sent
    exit_code: int = 0

    @property
    def ok(self) -> bool:
        return not self.exit_code

    @property
    def errors(self) -> list[TallybookError]:
        by_outcome = [o.errors for o in self.sources] + [o.errors for o in self.marts]
        return [error for errors in by_outcome + [o.errors for o in self.outputs] for error in errors]

    @property
    def subjects(self) -> list[str]:
        """The request's sources, and its marts as `marts.NAME`."""
        return [*(o.source for o in self.sources), *(f"marts.{o.mart}" for o in self.marts)]

    def deliveries(self, engine: Engine) -> Result:
        """Return the deliveries that the request changed, and those that need attention."""
        types = {"source": "VARCHAR", "name": "VARCHAR", "delivery_sqn": "BIGINT", "as_of": "TIMESTAMPTZ"}
        types |= {"status": "VARCHAR", **dict.fromkeys(COUNTS, "BIGINT"), "reason": "VARCHAR"}
        records = []
        for outcome in self.sources:
            changed = {entry.delivery_sqn for entry in outcome.changed}
            listed = (entry for entry in outcome.entries if entry.needs_attention or entry.delivery_sqn in changed)
            records += [{"source": outcome.source, **vars(entry)} for entry in listed]
        return Result(engine, f"FROM {table_of(engine, types, records)}")

    def mart_days(self, engine: Engine) -> Result:
        """Return the mart days that the request changed, and those that are not built."""
        types = {"mart": "VARCHAR", "date": "DATE", "status": "VARCHAR", "rows": "BIGINT", "reason": "VARCHAR"}
        records = []
        for outcome in self.marts:
            changed = {day.date for day in outcome.changed}
            listed = (day for day in outcome.days if day.status != "built" or day.date in changed)
            records += [
                {"mart": outcome.mart, **vars(day), "date": None if day.date is WHOLE else day_of(day.date)}
                for day in listed
            ]
        return Result(engine, f"FROM {table_of(engine, types, records)}")

    def output_tables(self, engine: Engine) -> Result:
        """Return the outputs' tables that the request wrote to."""
        types = {"output": "VARCHAR", "table": "VARCHAR", "rows_sent": "BIGINT", "is_whole": "BOOLEAN"}
        records = [
            {"output": outcome.output, "table": copied.table, "rows_sent": copied.rows, "is_whole": copied.is_whole}
            for outcome in self.outputs
            for copied in outcome.tables
            if copied.is_written
        ]
        return Result(engine, f"FROM {table_of(engine, types, records)}")


@dataclass(frozen=True)
class Service:
    """The requests that change a project's stores."""

    project: Project
    progress: ProgressFactory = unwatched
    backoff: Backoff = ATTENDED
    builds_marts: bool = True  # false in Dagster, where a sensor builds them
    updates_outputs: bool = True  # false in Dagster, where their tables are assets, and in the console
    compacts: bool = True  # false in Dagster, where a job of its own compresses old raw files

    def run(self, names: Sequence[str] = ()) -> Summary:
        """Load whatever is new for these sources, and bring these marts and those downstream up to date.

        The outputs follow, and `outputs.NAME` updates all tables of one. With no names, run every enabled source,
        every mart and every output.
        """
        outputs, others = self.project.split_outputs(names)
        sources, marts = self.project.split(others) if others or not names else ([], [])
        sources = [name for name in sources if names or self.project.is_enabled(name)]
        summary = self._act(partial(source_actions.run, backoff=self.backoff), sources, alert_errors=True)
        if others or not names:
            self._refresh_marts(summary, sources if names else None, marts)
        self._update_outputs(summary, outputs if names else list(self.project.settings.outputs))
        if self.compacts:
            self._compact_or_hint(summary)
        is_stuck = any(entry.needs_attention for outcome in summary.sources for entry in outcome.entries)
        is_stuck |= any(outcome.unsettled for outcome in summary.sources)
        summary.exit_code = max(summary.exit_code, is_stuck, *(outcome.exit_code for outcome in summary.marts))
        return summary

    def backfill(self, mart: str, first: date | None, last: date | None, *, downstream: bool = False) -> Summary:
        """Build a mart's days again, and with `downstream` the days of other marts that read them."""
        from tallybook.service.mart_actions import backfill

        marts, unsent = backfill(self.project, mart, first, last, downstream, self.progress)
        is_waiting = any(day.status == "waiting" for day in marts[0].days)
        exit_code = max(is_waiting, *(outcome.exit_code for outcome in marts))
        summary = Summary(marts=marts, unsent_alerts=unsent, exit_code=exit_code)
        self._update_outputs(summary)
        return summary

    def accept(
        self,
        source: str,
        file: Files,
        sqn: int | None = None,
        *,
        note: str | None = None,
        by: str | None = None,
        seen: str | None = None,
    ) -> Summary:
        """Load deliveries, and record who decided that and why. With `seen`, do nothing if the source has changed."""
        return self._decide(
            partial(source_actions.accept, file=file, sqn=sqn, signature=sign(note, by), seen=seen), source
        )

    def retract(
        self,
        source: str,
        file: Files,
        sqn: int | None = None,
        *,
        note: str | None = None,
        by: str | None = None,
        seen: str | None = None,
    ) -> Summary:
        """Take out deliveries. The arguments are those of `accept`."""
        return self._decide(
            partial(source_actions.retract, file=file, sqn=sqn, signature=sign(note, by), seen=seen), source
        )

    def purge(self, source: str, file: str, sqn: int | None = None, *, confirmed: bool = False) -> Summary:
        """Take a delivery out, bytes and all. Without `confirmed`, only say what would go."""
        from tallybook.service import erasing

        if confirmed:
            return self._decide(partial(erasing.purge, file=file, sqn=sqn), source)
        return Summary([erasing.describe_purge(self.project, self.project.source(source), file, sqn)])

    def rebuild(self, source: str, *, confirmed: bool = False) -> Summary:
        return self._decide(partial(source_actions.rebuild, confirmed=confirmed), source)

    def resend(self, output: str, names: Sequence[str] = ()) -> Summary:
        """Write whole an output's tables of these sources and marts, or else all."""
        from tallybook.service.output_actions import resend

        outcome, unsent = resend(self.project, output, names, self.progress)
        return Summary(outputs=[outcome], unsent_alerts=unsent, exit_code=outcome.exit_code)

    def import_table(
        self, source: str, file: Path, from_column: str | None, to_column: str | None, timezone: str
    ) -> Summary:
        from tallybook.service.importing import import_table

        action = partial(import_table, file=file, from_column=from_column, to_column=to_column, timezone=timezone)
        return self._decide(action, source)

    def _decide(self, action: Callable[..., Outcome], source: str) -> Summary:
        """Run an action on one source and refresh its marts. The caller sees any error, so no alert is sent for it."""
        sources = [self.project.named(source)]
        summary = self._act(action, sources, alert_errors=False)
        self._refresh_marts(summary, sources, [])
        if not any(isinstance(error, NotWriterError) for error in summary.errors):  # a refusal changes nothing
            self._update_outputs(summary)
        return summary

    def _act(self, action: Callable[..., Outcome], sources: Sequence[str], *, alert_errors: bool) -> Summary:
        """Run an action on each source, and send the alerts. An error in one source does not stop the next."""
        if self.project.settings.base and not self.project.settings.alerts.are_on:
            self.project.base_store()  # a base that cannot be read stops the request before anything is written
        summary = Summary()
        for name in sources:
            try:
                with self.progress(name) as progress:
                    summary.sources.append(action(self.project, self.project.source(name), progress=progress))
            except TallybookError as error:
                summary.sources.append(Outcome(name, errors=[error]))
        summary.exit_code = max((error.exit_code for error in summary.errors), default=0)
        summary.unsent_alerts += self._alert(summary.sources, alert_errors)
        return summary

    def _compact_or_hint(self, summary: Summary) -> None:
        """Compress a few old raw files if a run had nothing to do. If it had, only say whether many are waiting."""
        has_worked = any(o.changed or o.has_loaded for o in summary.sources) or any(o.changed for o in summary.marts)
        if has_worked or any(table.is_written for o in summary.outputs for table in o.tables):
            compacting.add_hints(self.project, summary.sources)
        elif not summary.errors:
            compacting.compact_briefly(self.project, summary.sources, self.progress)

    def _alert(self, outcomes: list[Outcome], alert_errors: bool) -> list[str]:
        """Keep the errors for the inbox, and send the alerts. Return why any could not be sent."""
        if not self.project.settings.alerts.are_on:
            if alert_errors:
                record(self.project, {t: c for o in outcomes for t, c in error_findings(o.source, o.errors).items()})
            return []
        from tallybook.service.attention import outbox

        ours: Findings = {}
        as_reader: Findings = {}
        for outcome in outcomes:
            findings = as_reader if only_reads(self.project, outcome.source) else ours
            if outcome.entries or not outcome.errors:  # an action that was stopped early has seen no deliveries
                with suppress(ConfigError):  # it is among the outcome's errors
                    findings |= delivery_findings(self.project.source(outcome.source), outcome.entries)
            if alert_errors:
                findings |= error_findings(outcome.source, outcome.errors)
        unsent = outbox.report(self.project, ours) if ours or not as_reader else []
        return unsent + outbox.report_as_reader(self.project, as_reader)

    def _refresh_marts(self, summary: Summary, sources: Sequence[str] | None, marts: Sequence[str]) -> None:
        if self.builds_marts and self.project.mart_files:
            from tallybook.service.mart_actions import refresh

            summary.marts, unsent = refresh(self.project, sources, marts, self.progress)
            summary.unsent_alerts += unsent

    def _update_outputs(self, summary: Summary, whole: Sequence[str] = ()) -> None:
        """Bring up to date every output's tables of the request's sources and marts, and all of the outputs `whole`."""
        if self.updates_outputs and self.project.settings.outputs:
            from tallybook.service.output_actions import update

            summary.outputs, unsent = update(self.project, summary.subjects, self.progress, whole)
            summary.unsent_alerts += unsent
            summary.exit_code = max([summary.exit_code, *(outcome.exit_code for outcome in summary.outputs)])
