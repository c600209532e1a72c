"""Finds all that needs a person. The console's inbox and the report both show it."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tallybook.errors import BusyError, TallybookError, plain_system_errors
from tallybook.project import Project
from tallybook.service.alerts.faults import Fault, read_faults
from tallybook.service.attention.concern import Concern, Standing
from tallybook.service.attention.source_concerns import SourceMemory, source_standings


@dataclass
class Attention:
    sources: list[Standing] = field(default_factory=list)
    marts: list[Standing] = field(default_factory=list)  # each is named marts.NAME
    unchecked: list[Concern] = field(default_factory=list)  # the stores that could not be read

    @property
    def concerns(self) -> list[Concern]:
        """All concerns, the worst first."""
        found = self.unchecked + [c for standing in (*self.sources, *self.marts) for c in standing.concerns]
        return sorted(found, key=lambda concern: concern.rank)


def needs_attention(project: Project, memory: SourceMemory | None = None) -> Attention:
    """Look at every source and mart. A caller that asks often keeps a `memory`, so that only changes are read again."""
    attention, faults = Attention(), dict[str, Fault]()
    with _noting_failure(attention, "lake", "failed runs"):
        faults = read_faults(project.store())
    with _noting_failure(attention, "ledger", "sources"):
        attention.sources = source_standings(project, faults, memory or SourceMemory())
    if project.mart_files:
        from tallybook.service.attention.mart_concerns import mart_standings  # only marts need the SQL parser

        with _noting_failure(attention, "warehouse", "marts"):
            attention.marts = mart_standings(project, faults)
    return attention


@contextmanager
def _noting_failure(attention: Attention, store: str, missing: str) -> Iterator[None]:
    try:
        with plain_system_errors():
            yield
    except BusyError:
        title = f"A load or another program is using it, so the {missing} are left out for now"
        attention.unchecked.append(Concern("busy", store, title))
    except TallybookError as error:
        title, remedy = f"It could not be read, so the {missing} are left out", ["tallybook", "doctor"]
        concern = Concern("unavailable", store, title, "", [("To find the cause", remedy)], private=str(error))
        attention.unchecked.append(concern)
