"""Takes over another tool's SCD2 table as a source's past."""

from pathlib import Path
from zoneinfo import available_timezones

from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.errors import TallybookError, UsageError
from tallybook.load.take_over import take_over
from tallybook.project import Project
from tallybook.service.source_actions import Outcome, acting


def import_table(
    project: Project,
    source: Source,
    file: Path,
    from_column: str | None,
    to_column: str | None,
    timezone: str,
    progress: Progress = silent,
) -> Outcome:
    """Store an export as a delivery, and load it. The origin is not touched."""
    if not source.key:
        raise UsageError(f"{source.name} has no key, so its rows have no versions to import.")
    if bool(from_column) != bool(to_column):
        raise UsageError("Give both --from and --to, or neither.")
    if timezone != "UTC" and timezone not in available_timezones():
        raise UsageError(f"'{timezone}' is not a time zone. Use a name such as Europe/Paris.")
    if not file.is_file():
        raise UsageError(f"There is no file {file}.")
    headers = (from_column, to_column) if from_column and to_column else None
    with acting(project, source, progress) as (source_run, outcome):
        source_run.adopt_config()
        loop = source_run.catch_up()
        progress(f"reading {file.name}")
        delivery = take_over(source_run.log, source_run.stores.engine, file, headers, timezone)
        if source_run.log.timeline.status(delivery) == "loaded":
            outcome.notes.append(f"{delivery.name} is imported already.")
        elif problem := loop.load_one(delivery):  # before any waiting file of its past
            raise TallybookError(f"{delivery.name} is stored, but not loaded. {problem.reason}")
        source_run.load()
    return outcome
