"""Updates several tables of one output."""

from collections.abc import Collection
from dataclasses import dataclass, field

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.store import Store
from tallybook.adapters.outputs.base import OutputError
from tallybook.config.outputs import MARTS, OutputConfig, table_name
from tallybook.core.progress import Progress, silent
from tallybook.errors import TallybookError, recording_errors
from tallybook.outputs.copier import Copied, open_copier
from tallybook.outputs.records import Records
from tallybook.project import Project


@dataclass
class OutputOutcome:
    output: str
    tables: list[Copied] = field(default_factory=list)  # those that are up to date
    errors: list[TallybookError] = field(default_factory=list)

    @property
    def exit_code(self) -> int:
        return max((error.exit_code for error in self.errors), default=0)


def update_tables(
    project: Project, config: OutputConfig, subjects: Collection[str], progress: Progress = silent
) -> OutputOutcome:
    """Update some tables of one output, once. A fault of one table does not stop the next."""
    outcome = OutputOutcome(config.name)
    with recording_errors(outcome.errors), open_copier(project, config) as copier:
        for subject in subjects:
            progress(f"updating {table_name(subject)}")
            with recording_errors(outcome.errors):
                if (copied := copier.update(subject)).state or copied.is_dropped:
                    outcome.tables.append(copied)
            if any(isinstance(error, OutputError) for error in outcome.errors):
                break
    return outcome


def overdue(lake: Store, config: OutputConfig, chosen: Collection[str], sources: Collection[str] | None) -> list[str]:
    """Return the tables besides the chosen ones that a run of these sources, or with None of all, has to update.

    They are those that are to be dropped, or may hold destroyed rows, even if the settings no longer name them.
    """
    records = Records(lake)
    others = (subject for subject in records.subjects(config.address) if subject not in chosen)
    due = []
    for subject in (s for s in others if sources is None or s not in config.subjects or s.startswith(MARTS)):
        if record := records.read(config.address, subject):
            concerned = {s: token for s, token in record.destructions.items() if sources is None or s in sources}
            is_behind = any(token != SourceLake(lake, s).read_destruction() for s, token in concerned.items())
            due += [subject] if is_behind or (record.is_obsolete and concerned) else []
    return due
