"""What runs have found when they looked at an output's tables, and so when each table needs another look.

It is kept in Dagster's own storage, so that every table is looked at and reported again if that storage is lost.
"""

import json
import os
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import datetime

import dagster as dg
from pydantic import BaseModel

from tallybook.adapters.outputs.base import OutputError
from tallybook.config.outputs import OutputConfig
from tallybook.orchestration.loads import latest_loads
from tallybook.orchestration.memory import FIRST_RETRY, LONGEST_RETRY
from tallybook.orchestration.naming import named
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.pauses import FIRST_BACKOFF
from tallybook.project import Project
from tallybook.service.orchestrated import output_polling

DAY = 86_400  # seconds between looks at a table that does not change. A look mends a lost table, and tidies it


def changes_of(instance: dg.DagsterInstance, project: Project, subjects: Collection[str]) -> dict[str, str]:
    """Return, for each of these sources and `marts.NAME` that has been run, a digest that changes with its rows."""
    tokens, loads = output_polling.change_tokens(project, subjects), latest_loads(instance, subjects)
    return {subject: digest(tokens.get(subject), loads.get(subject)) for subject in tokens.keys() | loads.keys()}


@dataclass(frozen=True)
class Inputs:
    """Digests of all that an update depends on, as far as that shows outside the warehouse and the output."""

    output: str
    tables: dict[str, str]  # by subject; a source or a mart that has never been run has none

    @classmethod
    def of(cls, project: Project, config: OutputConfig, changes: Mapping[str, str]) -> "Inputs":
        # The digest of the entries, with their variables' values, is too short to confirm a guessed password.
        entries = digest(os.path.expandvars(json.dumps(project.settings.outputs[config.name], default=str)))[:4]
        recorded = output_polling.recorded(project, config)
        common = entries, list(map(str, config.mistakes)), recorded.has_outage
        tables = {
            subject: digest(common, changes.get(subject), recorded.versions.get(subject))
            for subject in config.subjects
            if subject in changes or subject in recorded.versions
        }
        return cls(digest(common, sorted(recorded.versions.items())), tables)


class Look(BaseModel):
    inputs: str = ""
    again_at: float = 0  # when to look again even if the inputs stay the same
    wait: float = 0  # after a failure, the seconds until then; it doubles with each further one
    written_at: datetime | None = None  # the table's latest write that Dagster has shown

    def failed(self, inputs: str, first_wait: float = FIRST_RETRY) -> "Look":
        wait = min(max(2 * self.wait, first_wait), LONGEST_RETRY)
        return Look(inputs=inputs, again_at=time.time() + wait, wait=wait, written_at=self.written_at)

    def holds_for(self, inputs: str, moment: float) -> bool:
        return inputs == self.inputs and moment < self.again_at


class Looks(BaseModel):
    tables: dict[str, Look] = {}  # by subject
    outage: Look = Look()  # while it holds, the whole output is left alone, whatever is loaded meanwhile

    @classmethod
    def read(cls, instance: dg.DagsterInstance, output: str) -> "Looks":
        key = named(f"outputs/{output}")
        return cls.model_validate_json(instance.daemon_cursor_storage.get_cursor_values({key}).get(key, "{}"))

    def write(self, instance: dg.DagsterInstance, output: str) -> None:
        stored = self.model_dump_json(exclude_defaults=True)
        instance.daemon_cursor_storage.set_cursor_values({named(f"outputs/{output}"): stored})

    def of(self, subject: str) -> Look:
        return self.tables.get(subject, Look())

    def due(self, inputs: Inputs) -> list[str]:
        """Return the subjects whose tables need a run. One daily look takes along the next 12 hours' others."""
        now = time.time()
        is_daily = any(not look.wait and 0 < look.again_at <= now for look in map(self.of, inputs.tables))
        return [
            subject
            for subject, present in inputs.tables.items()
            if not (look := self.of(subject)).holds_for(present, now + DAY / 2 if is_daily and not look.wait else now)
        ]

    def record_success(self, subject: str, inputs: Inputs, written_at: datetime | None) -> None:
        present = inputs.tables.get(subject, "")
        self.tables[subject] = Look(inputs=present, again_at=time.time() + DAY, written_at=written_at)

    def record_failures(self, subjects: Collection[str], inputs: Inputs, outage: OutputError | None) -> None:
        """Record which tables a run has failed on, if any. After an outage, they are due as soon as its wait ends."""
        for subject in subjects:
            look = self.of(subject)
            self.tables[subject] = (
                Look(written_at=look.written_at) if outage else look.failed(inputs.tables.get(subject, ""))
            )
        first_wait = FIRST_BACKOFF if outage and outage.permanent else FIRST_RETRY
        self.outage = self.outage.failed(inputs.output, first_wait) if outage else Look()
