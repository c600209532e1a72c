"""An output's assets. They are one step, which updates the selected tables through the service layer."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import dagster as dg

from tallybook.adapters.outputs.base import OutputError
from tallybook.config.outputs import OutputConfig, read_output, table_name
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.orchestration.failures import failure, unattended_project
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.outputs.looks import Inputs, Look, Looks, changes_of
from tallybook.orchestration.outputs.specs import table_key
from tallybook.orchestration.partitions import digest
from tallybook.orchestration.specs import in_sync_tags
from tallybook.outputs.copier import Copied
from tallybook.outputs.records import TableRecord
from tallybook.project import Project
from tallybook.service import output_actions
from tallybook.service.orchestrated import output_polling

Result = dg.MaterializeResult[Any]


def output_assets(root: Path, output: str, specs: Mapping[str, dg.AssetSpec]) -> dg.AssetsDefinition:
    """`specs` are by subject. The step has no retry policy, since the sensor tries again and holds no slot to wait."""
    name = named(f"outputs__{output}")

    @dg.multi_asset(name=name, specs=list(specs.values()), can_subset=True, pool=name)
    @keeps_naming
    def assets(context: dg.AssetExecutionContext):  # type: ignore[no-untyped-def]
        # Dagster would read a return annotation as the type of the outputs.
        selected = [subject for subject, spec in specs.items() if spec.key in context.selected_asset_keys]
        try:
            with plain_system_errors():
                results, errors = _update(context, unattended_project(root), output, selected)
        except TallybookError as error:
            results, errors = [], [error]
        yield from results
        if errors:
            raise failure(map(str, errors))

    return assets


def _update(
    context: dg.AssetExecutionContext, project: Project, output: str, selected: Collection[str]
) -> tuple[list[Result], list[TallybookError]]:
    """Update these tables. Return the results of those that are up to date, and why the others are not."""
    config = read_output(project, output)
    subjects = [subject for subject in config.subjects if subject in selected]
    for subject in set(selected).difference(subjects):
        context.log.warning(f"The output no longer has {table_name(subject)}. Reload the definitions.")
    # This is read before the update, so that a load during the update leads to another run.
    changes = changes_of(context.instance, project, subjects)
    outcome, unsent = output_actions.update_one(project, config, subjects, context.log.debug)
    # These are read after it, so that the run's own records do not.
    inputs, records = Inputs.of(project, config, changes), output_polling.records_of(project, config, subjects)
    for problem in [*map(str, config.mistakes), *unsent]:
        context.log.warning(problem)

    errors = [error for error in outcome.errors if error not in config.mistakes]
    copied = {table.subject: table for table in outcome.tables if table.state}
    failed = [subject for subject in subjects if errors and subject not in copied]
    looks, results = Looks.read(context.instance, output), []
    for subject in (subject for subject in subjects if subject not in failed):
        record = records.get(subject)
        if subject in copied:
            results.append(_result(context, config, copied[subject], record, looks.of(subject)))
        else:
            context.log.info(f"The warehouse has nothing to copy to {table_name(subject)} yet.")
        looks.record_success(subject, inputs, record.written_at if record else None)
    looks.record_failures(failed, inputs, next((error for error in errors if isinstance(error, OutputError)), None))
    looks.write(context.instance, output)
    return results, errors


def _result(
    context: dg.AssetExecutionContext, config: OutputConfig, table: Copied, record: TableRecord | None, last: Look
) -> Result:
    """Return a table's materialization. If the run has written nothing, it shows what a command has written."""
    facts: dict[str, Any] = {"rows_sent": table.rows or 0, "address": config.address}
    if record and record.written_at:
        facts["written_at"] = dg.MetadataValue.timestamp(record.written_at.timestamp())
        if not table.is_written and record.written_at != last.written_at:
            facts["rows_sent"] = record.rows_sent
    key = table_key(config.name, table.subject)
    return dg.MaterializeResult(
        asset_key=key,
        metadata=facts,
        data_version=dg.DataVersion(digest(table.state)),  # so a look that changes nothing leaves others in sync
        tags=in_sync_tags(context, key),
    )
