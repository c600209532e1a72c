"""Tells the outputs' sensor that a run has written a history or a mart.

The ledger and the lake do not show all such writes: filling a warehouse that was lost or restored changes neither.
"""

from collections.abc import Collection
from uuid import uuid4

import dagster as dg

from tallybook.orchestration.naming import named


def note_load(instance: dg.DagsterInstance, subject: str) -> None:
    """Record a write to the history of a source, or to `marts.NAME`."""
    instance.daemon_cursor_storage.set_cursor_values({named(f"loads/{subject}"): uuid4().hex})


def latest_loads(instance: dg.DagsterInstance, subjects: Collection[str]) -> dict[str, str]:
    """Return a token of the latest write to each of these that has had one."""
    by_key = {named(f"loads/{subject}"): subject for subject in subjects}
    return {by_key[key]: token for key, token in instance.daemon_cursor_storage.get_cursor_values(set(by_key)).items()}
