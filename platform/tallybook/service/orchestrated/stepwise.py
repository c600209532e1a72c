"""A run for an orchestrator, which may ask for only some of its stages, and wants each delivery checked."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins import open_origin
from tallybook.adapters.origins.base import ListingRequest, OriginError
from tallybook.config.source import Source
from tallybook.erasure import steps as erasure_steps
from tallybook.erasure.rewriting import unsettled_erasures
from tallybook.errors import TallybookError
from tallybook.load.asset_checks import Check, CheckResult, Inspector, Stage
from tallybook.load.fetch import arrivals, known_of
from tallybook.load.following import unfollowed
from tallybook.load.intake import Arrival
from tallybook.load.run import SourceRun, open_source
from tallybook.model.manifest import LEFT_OUT, Staged
from tallybook.project import Project
from tallybook.service.attention import outbox
from tallybook.service.attention.concern import Findings
from tallybook.service.attention.faults import error_findings
from tallybook.service.attention.hold_runs import HoldRuns
from tallybook.service.attention.sources import delivery_findings, stuck
from tallybook.service.orchestrated.polling import has_delivered
from tallybook.service.retries import is_transient
from tallybook.service.source_actions import review_holds


class CheckError(TallybookError):
    """A check has failed for a delivery that is not held, which means that a store has been damaged."""


@dataclass(frozen=True)
class CheckedDelivery:
    entry: Entry
    staged: Staged | None
    verdicts: dict[Check, CheckResult | None]

    @property
    def failures(self) -> list[str]:
        return [verdict.says for verdict in self.verdicts.values() if verdict and verdict.outcome == "fail"]

    def reached(self, stage: Stage) -> bool:
        """Return whether a stage is done. A replaced or retracted delivery adds nothing, so all of its stages are."""
        if stage == "raw" or self.entry.status in ("loaded", *LEFT_OUT):
            return True
        return stage == "staged" and self.staged is not None and not self.staged.problem


@dataclass
class StepOutcome:
    """The errors, holds and alerts of one orchestrated step, for a source or for a mart."""

    errors: list[TallybookError] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)  # they fail the step, but have alerts of their own
    findings: Findings = field(default_factory=dict)
    will_retry: bool = False

    def add_deliveries(
        self, source: Source, entries: Collection[Entry], checked: Iterable[CheckedDelivery]
    ) -> HoldRuns:
        """Record the alerts for all of a source's entries, and the failed checks as holds or errors.

        Return the source's runs of holds, each of which is recorded as one hold.
        """
        self.findings |= delivery_findings(source, entries)
        runs, in_runs = HoldRuns(source, entries), []
        for delivery in (delivery for delivery in checked if delivery.failures):
            if runs.has(delivery.entry):
                in_runs.append(delivery.entry)
            elif delivery.entry.status in ("held", "failed", "pending"):
                self.holds += delivery.failures
            else:
                self.errors += (CheckError(f"{delivery.entry.name}: {says}") for says in delivery.failures)
        firsts = {first.delivery_sqn for first in runs.firsts(in_runs)}
        for concern in (concern for concern in stuck(source.name, entries, runs) if concern.sqn in firsts):
            commands = (f"{purpose}: `{command}`" for purpose, command in concern.commands)
            self.holds.append("\n".join([f"{concern.title}. {concern.reason}", *commands]))
        return runs

    def finish(self, project: Project, name: str, *, may_retry: bool, is_full_run: bool = True) -> list[str]:
        """Decide whether to retry, and send the alerts. Return why any alert could not be sent.

        An error alerts only after the last try, and only a full run can clear an earlier error's alert.
        """
        self.will_retry = may_retry and any(map(is_transient, self.errors))
        if not self.will_retry and (self.errors or is_full_run):
            self.findings |= error_findings(name, self.errors)
        return outbox.report(project, self.findings)


class StepwiseRun:
    def __init__(self, project: Project, source: Source, run: SourceRun) -> None:
        self._project, self._source, self._run = project, source, run
        self.notes: list[str] = run.notes
        self.errors: list[TallybookError] = run.errors  # the errors that did not stop the run
        self.has_matched: bool | None = None  # whether the origin has or had a file, once `arrivals` has listed it

    @property
    def entries(self) -> Collection[Entry]:
        return self._run.entries.values()

    @property
    def has_loaded(self) -> bool:
        """Whether it has written to the warehouse."""
        return self._run.log.has_committed

    def arrivals(self) -> list[Arrival]:
        """List the files at the origin that the lake may not have."""
        manifests = self._run.log.timeline.manifests
        try:
            listing = open_origin(self._source, self._project.root, ListingRequest(known_of(manifests))).listing()
        except OriginError as error:
            self.errors.append(error)
            return []
        self.has_matched = bool(listing) or has_delivered(self._source, self._project.root, self.entries)
        return arrivals(self._source, listing, manifests)

    def advance(self, stages: Collection[str], files: Collection[str]) -> None:
        """Fetch these files and load what the lake has, as far as the chosen stages go."""
        if "raw" in stages and files:
            self._run.fetch(set(files))
        if "history" in stages:
            loaded = {sqn for sqn, entry in self._run.entries.items() if entry.status == "loaded"}
            self._run.load()
            self.notes += self._run.review_rules(e for sqn, e in self._run.entries.items() if sqn not in loaded)
            left = erasure_steps.finish(self._run)
            self.errors += left.errors
            self.notes += [*left.expiring, *left.in_environments]
            self.notes += unsettled_erasures(self._run.log, self._project.settings.env)
            review_holds(self._run)
        elif "staged" in stages:
            self._run.adopt_config()
        self._run.publish()

    def stage(self, entries: Sequence[Entry]) -> None:
        """Stage those of these deliveries that no load has staged."""
        log = self._run.log
        wanted = (log.timeline.by_sqn[entry.delivery_sqn] for entry in entries if entry.status not in LEFT_OUT)
        self._run.stager.stage_due([d for d in wanted if log.source.fingerprint not in d.manifest.staged])
        self._run.publish()

    def check(self, entries: Sequence[Entry], checks: Sequence[Check]) -> Iterator[CheckedDelivery]:
        """Yield for each delivery what staging found, and the verdict of each check."""
        log, inspector = self._run.log, Inspector(self._project, self._source, self._run)
        for entry in entries:
            delivery = log.timeline.by_sqn[entry.delivery_sqn]
            with log.lake.scope():
                verdicts = {check: check.judge(inspector, delivery, entry.status) for check in checks}
            yield CheckedDelivery(entry, delivery.manifest.staged.get(log.source.fingerprint), verdicts)


@contextmanager
def open_stepwise(project: Project, source: Source) -> Iterator[StepwiseRun]:
    with open_source(project, source) as run:
        yield StepwiseRun(project, source, run)


def list_base_changes(project: Project, source: Source) -> None:
    """Put the base's new deliveries and decisions into the environment's ledger, where they call for a run."""
    if project.settings.base and unfollowed(
        SourceLake(project.store(), source.name), project.base_store(), source.name
    ):
        with open_source(project, source) as run:
            run.publish()
