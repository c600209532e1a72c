"""Carries a source's erasures and purges into the outputs, and names what they cannot reach there."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.adapters.lake.store import Store
from tallybook.config.output_plugins import OUTPUTS
from tallybook.config.outputs import MARTS, read_outputs
from tallybook.core.progress import Progress
from tallybook.errors import ConfigError, TallybookError, some
from tallybook.outputs.copier import working_folder
from tallybook.outputs.records import Records, TableRecord
from tallybook.outputs.updating import update_tables
from tallybook.project import Project


def clean_outputs(project: Project, source: str, progress: Progress) -> list[str]:
    """Update each table that may hold the source's rows. Return what is left in the outputs.

    A record cannot tell that a table is clean, since an older copy of that table may have been put back. The warehouse
    has to be clean already. Each later run tries again what this leaves.
    """
    lake = project.store()
    if SourceLake(lake, source).read_destruction() is None:
        return []
    outputs, mistakes = read_outputs(project)
    errors = unusable(mistakes, lake, source)
    for config in outputs:
        records = {record.subject: record for record in Records(lake).all(config.address)}
        holding = [subject for subject, record in records.items() if source in record.destructions]
        unrecorded = [s for s in config.subjects if s not in records and (s == source or s.startswith(MARTS))]
        if holding or unrecorded:
            errors[config.name] = update_tables(project, config, [*holding, *unrecorded], progress).errors
    for name in {record.output for record in former_tables(project, lake, source)} - set(project.settings.outputs):
        with lake.scratch(working_folder(name)):
            pass  # this clears away the rows that a killed run has left there
    return [
        f"The output {name} may still hold destroyed rows. {error} Each later run tries again."
        for name, found in errors.items()
        for error in found
    ]


def unusable(mistakes: Mapping[str, ConfigError], lake: Store, source: str) -> dict[str, list[TallybookError]]:
    """Return the mistake of each output that may hold a source's rows, and that cannot be opened because of it."""
    holding = {record.output for record in Records(lake).all() if source in record.destructions} if mistakes else ()
    return {name: [error] for name, error in mistakes.items() if name in holding}


def former_tables(project: Project, lake: Store, source: str) -> list[TableRecord]:
    """Return the tables that may hold a source's rows, at places which no output has any more."""
    outputs, mistakes = read_outputs(project)
    addresses = {config.address for config in outputs}
    found = (record for record in Records(lake).all() if source in record.destructions)
    return [record for record in found if record.address not in addresses and record.output not in mistakes]


def out_of_reach(project: Project, lake: Store, source: str) -> Iterator[str]:
    """Name the places in outputs that may keep a source's destroyed rows, each as a phrase for a list."""
    for config in read_outputs(project)[0]:
        if source in config.subjects or any(source in r.destructions for r in Records(lake).all(config.address)):
            # The records know only the names of the variables in an address.
            places = [f"any other place that {config.address} has stood for"] if "${" in config.address else []
            with suppress(TallybookError), OUTPUTS.guarding(type(config.entries), "naming what is out of its reach"):
                places += config.entries.out_of_reach()  # the clean-up reports an output that cannot be used
            yield from (f"in the output {config.name}, {place}" for place in places)
    yield from describe_former(former_tables(project, lake, source))


def describe_former(records: Collection[TableRecord]) -> Iterator[str]:
    for address in dict.fromkeys(record.address for record in records):
        tables = some(record.table for record in records if record.address == address)
        yield f"what is left of {tables} at {address}, which is no longer an output"
