"""What can be asked of outputs: to bring their tables up to date. An output that fails stops no other."""

from collections.abc import Collection
from dataclasses import dataclass, field
from functools import partial

from tallybook.adapters.outputs.base import OutputError
from tallybook.config.operations import Retries
from tallybook.config.outputs import OutputConfig, read_outputs, table_name
from tallybook.core.progress import Progress, ProgressFactory, silent
from tallybook.errors import TallybookError, recording_errors
from tallybook.outputs.copier import Copied, open_copier
from tallybook.project import Project
from tallybook.service.retries import ATTENDED, with_retries


@dataclass
class OutputOutcome:
    output: str
    tables: list[Copied] = field(default_factory=list)  # those that are up to date
    errors: list[TallybookError] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return max((error.exit_code for error in self.errors), default=0)


def update(
    project: Project, subjects: Collection[str] | None, progress: ProgressFactory
) -> tuple[list[OutputOutcome], list[str]]:
    """Update each output's tables of these sources and `marts.NAME`, or with None all.

    Return the outcomes, and why any alert could not be sent.
    """
    outputs, mistakes = read_outputs(project)
    outcomes = [OutputOutcome(name, errors=[error]) for name, error in mistakes.items()]
    for config in outputs:
        chosen = [subject for subject in config.subjects if subjects is None or subject in subjects]
        if chosen or config.mistakes:
            with progress(f"outputs.{config.name}") as shown:
                outcomes.append(_update_with_retries(project, config, chosen, shown))
    return outcomes, []


def update_tables(
    project: Project, config: OutputConfig, subjects: Collection[str], progress: Progress = silent
) -> OutputOutcome:
    """Update some tables of one output, once. A fault of one table does not stop the next."""
    outcome = OutputOutcome(config.name)
    with recording_errors(outcome.errors), open_copier(project, config) as copier:
        for subject in subjects:
            progress(f"updating {table_name(subject)}")
            with recording_errors(outcome.errors):
                if (copied := copier.update(subject)).state:
                    outcome.tables.append(copied)
            if any(isinstance(error, OutputError) for error in outcome.errors):
                break
    return outcome


def _update_with_retries(
    project: Project, config: OutputConfig, subjects: Collection[str], progress: Progress
) -> OutputOutcome:
    attempt = partial(update_tables, project, config, subjects, progress)
    tries = with_retries(attempt, ATTENDED.configured(project, Retries()), progress)
    written = {copied.subject: copied for outcome in tries for copied in outcome.tables if copied.is_written}
    tables = {copied.subject: copied for copied in tries[-1].tables} | written
    return OutputOutcome(config.name, [*tables.values()], [*config.mistakes, *tries[-1].errors])
