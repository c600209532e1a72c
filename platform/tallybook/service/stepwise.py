"""A run for an orchestrator, which may ask for only some of its stages, and wants each delivery checked."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager

from tallybook.config.source import Source
from tallybook.errors import TallybookError
from tallybook.ledger.entry import Entry
from tallybook.model.manifest import LEFT_OUT, Staged
from tallybook.origins import open_origin
from tallybook.origins.base import ListingRequest, OriginError
from tallybook.pipeline.checks import Check, Inspector, Verdict
from tallybook.pipeline.fetch import Arrival, arrivals, known_of
from tallybook.pipeline.source_run import SourceRun, open_source
from tallybook.project import Project


class StepwiseRun:
    def __init__(self, project: Project, source: Source, run: SourceRun) -> None:
        self._project, self._source, self._run = project, source, run
        self.notes: list[str] = run.notes
        self.errors: list[TallybookError] = run.errors  # the errors that did not stop the run

    @property
    def entries(self) -> Collection[Entry]:
        return self._run.publisher.entries.values()

    def arrivals(self) -> list[Arrival]:
        """List the files at the origin that the lake may not have."""
        manifests = self._run.log.timeline.manifests
        try:
            listing = open_origin(self._source, self._project.root, ListingRequest(known_of(manifests))).listing()
        except OriginError as error:
            self.errors.append(error)
            return []
        return arrivals(self._source, listing, manifests)

    def advance(self, stages: Collection[str], files: Collection[str]) -> None:
        """Fetch these files and load what the lake has, as far as the chosen stages go."""
        if "raw" in stages and files:
            self._run.fetch(set(files))
        if "history" in stages:
            self._run.load()
        elif "staged" in stages:
            self._run.adopt_config()
        self._run.publisher.publish()

    def stage(self, entries: Sequence[Entry]) -> None:
        """Stage those of these deliveries that loading has not reached, such as a delta behind a held one."""
        log = self._run.log
        for entry in entries:
            delivery = log.timeline.by_sqn[entry.delivery_sqn]
            if entry.status not in LEFT_OUT and log.source.fingerprint not in delivery.manifest.staged:
                self._run.planner.stager.stage(delivery)
        self._run.publisher.publish()

    def check(
        self, entries: Sequence[Entry], checks: Sequence[Check]
    ) -> Iterator[tuple[Staged | None, dict[Check, Verdict | None]]]:
        """Yield for each delivery what staging found, and the verdict of each check."""
        log, inspector = self._run.log, Inspector(self._project, self._source, self._run)
        for entry in entries:
            delivery = log.timeline.by_sqn[entry.delivery_sqn]
            verdicts = {check: check.judge(inspector, delivery, entry.status) for check in checks}
            yield delivery.manifest.staged.get(log.source.fingerprint), verdicts


@contextmanager
def open_stepwise(project: Project, source: Source) -> Iterator[StepwiseRun]:
    with open_source(project, source) as run:
        yield StepwiseRun(project, source, run)
