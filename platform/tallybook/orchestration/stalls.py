"""Alerts when a sensor gets nowhere, because its ticks crash, hang or pass Dagster's deadline."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tallybook.project import Project
from tallybook.service.attention import outbox
from tallybook.service.attention.faults import project_findings

DEADLINE = 60  # seconds; Dagster discards the result of a tick that takes longer
STALLED_AFTER = 3  # ticks in a row without a result


@contextmanager
def watching_for_stalls(instance: dg.DagsterInstance, project: Project, sensor: str) -> Iterator[None]:
    """Wrap a whole tick. It counts as lost until it ends in time, so a later tick can alert for one that never ends."""
    storage, key, started = instance.daemon_cursor_storage, f"tallybook_stalls/{sensor}", time.monotonic()
    lost = int(storage.get_cursor_values({key}).get(key, 0))
    storage.set_cursor_values({key: str(lost + 1)})
    title = f"The sensor {sensor} is making no progress"
    if lost >= STALLED_AFTER:
        reason = f"Its last {lost} ticks crashed or took more than {DEADLINE} seconds, so it has launched nothing."
        outbox.report(project, project_findings(key, title, [reason]), pause=DEADLINE)
    yield
    if time.monotonic() - started < DEADLINE:
        storage.set_cursor_values({key: "0"})
        if lost >= STALLED_AFTER:
            outbox.report(project, project_findings(key, title, []), pause=DEADLINE)
