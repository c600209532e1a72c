"""Tells an orchestrator whether an output's tables may need an update. It opens neither the warehouse nor an output."""

from collections.abc import Collection
from dataclasses import dataclass

from tallybook.adapters.warehouse import relations
from tallybook.config.outputs import MARTS, OutputConfig
from tallybook.config.source import Source
from tallybook.marts import change_marker
from tallybook.outputs.records import Records, TableRecord
from tallybook.project import Project


@dataclass(frozen=True)
class Recorded:
    """What the lake says of one output. It changes with whatever any process writes there, or fails to."""

    versions: dict[str, str]  # of its tables' records, by subject
    has_outage: bool  # the last try could not use the output at all


def change_tokens(project: Project, subjects: Collection[str]) -> dict[str, object]:
    """Return, for each of these sources and `marts.NAME` that has been run, a value that changes with its rows."""
    with project.ledger() as ledger:
        digests, deliveries = ledger.digests(), ledger.change_tokens()
    tokens: dict[str, object] = {name: [digests[name], deliveries.get(name)] for name in digests.keys() & subjects}
    store = project.store()
    marts = {name: change_marker.read(store, name.removeprefix(MARTS)) for name in subjects if name.startswith(MARTS)}
    return tokens | {name: marker for name, marker in marts.items() if marker}


def recorded(project: Project, config: OutputConfig) -> Recorded:
    records = Records(project.store())
    return Recorded(records.versions(config.address), records.outage(config.address) is not None)


def records_of(project: Project, config: OutputConfig, subjects: Collection[str]) -> dict[str, TableRecord]:
    records = Records(project.store())
    return {subject: record for subject in subjects if (record := records.read(config.address, subject))}


def versions_columns(source: Source) -> dict[str, str]:
    """Map each column of a source's table in an output to what it holds, which is the same unless names clash."""
    return relations.versions.columns(source)
