"""Makes the sensor retry a delivery that a reference rule holds, once the referenced source has changed."""

from collections.abc import Iterator
from contextlib import contextmanager

import dagster as dg

from tallybook.config.source import Source
from tallybook.orchestration.partitions import Reported, by_key
from tallybook.project import Project
from tallybook.service.orchestrated import polling


def wake_referrers(instance: dg.DagsterInstance, project: Project, name: str) -> None:
    """Request runs for the held deliveries that reference this source, after its history has changed."""
    for other in polling.held_referrers(project, name):
        _wake(instance, project, other)


@contextmanager
def watching_referenced(instance: dg.DagsterInstance, project: Project, source: Source) -> Iterator[None]:
    """Request another run if a referenced source loads during this one, whose report would overwrite the request."""
    before = polling.referenced_deliveries(project, source)
    yield
    if polling.referenced_deliveries(project, source) != before:
        _wake(instance, project, source.name)


def _wake(instance: dg.DagsterInstance, project: Project, source: str) -> None:
    """Mark a source's held deliveries as unreported, so that the sensor launches a run for them."""
    with project.ledger() as ledger:
        entries = by_key(project.source(source), ledger.entries(source))
    Reported(instance, source).forget([key for key, entry in entries.items() if entry.status == "held"])
