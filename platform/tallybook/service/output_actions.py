"""What can be asked of outputs: to bring their tables up to date. An output that fails stops no other."""

from collections.abc import Collection
from contextlib import suppress
from functools import partial

from tallybook.config.operations import Retries
from tallybook.config.outputs import OutputConfig, read_outputs
from tallybook.core.progress import Progress, ProgressFactory
from tallybook.errors import TallybookError
from tallybook.outputs.updating import OutputOutcome as OutputOutcome
from tallybook.outputs.updating import overdue
from tallybook.outputs.updating import update_tables as update_tables
from tallybook.project import Project
from tallybook.service.retries import ATTENDED, with_retries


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
        with suppress(TallybookError, OSError):  # the sources report a lake that is out of reach
            chosen = [*overdue(project.store(), config, chosen, subjects), *chosen]
        if chosen or config.mistakes:
            with progress(f"outputs.{config.name}") as shown:
                outcomes.append(_update_with_retries(project, config, chosen, shown))
    return outcomes, []


def _update_with_retries(
    project: Project, config: OutputConfig, subjects: Collection[str], progress: Progress
) -> OutputOutcome:
    attempt = partial(update_tables, project, config, subjects, progress)
    tries = with_retries(attempt, ATTENDED.configured(project, Retries()), progress)
    written = {copied.subject: copied for outcome in tries for copied in outcome.tables if copied.is_written}
    tables = {copied.subject: copied for copied in tries[-1].tables} | written
    return OutputOutcome(config.name, [*tables.values()], [*config.mistakes, *tries[-1].errors])
