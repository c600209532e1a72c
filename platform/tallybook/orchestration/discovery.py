"""The sensor that keeps partitions up to date while the loading sensor is off, so that they can be backfilled."""

import time
from collections.abc import Collection
from pathlib import Path

import dagster as dg

from tallybook.adapters.origins.base import ListingRequest
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.orchestration.health import Health
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import arriving_keys, by_key, partitions_name, put_in_order
from tallybook.orchestration.sensor import busy_sources
from tallybook.project import Project
from tallybook.service.orchestrated import polling

INTERVAL = 15  # seconds
TICK_BUDGET = 20  # seconds, after which a tick starts no further listing


def partitions_sensor(root: Path, sources: Collection[str], loader: str) -> dg.SensorDefinition:
    """Return the sensor. It does nothing while the sensor named `loader` is on."""

    @dg.sensor(
        name=named("partitions"),
        minimum_interval_seconds=INTERVAL,
        default_status=dg.DefaultSensorStatus.RUNNING,
    )
    @keeps_naming
    def tallybook_partitions(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        """Adds a partition for each new file while tallybook_deliveries is off. It loads nothing."""
        states = context.instance.all_instigator_state()
        if all(state.is_running for state in states if state.instigator_name == loader):
            return dg.SkipReason(f"{loader} is on, and adds the partitions itself.")
        problems = discover(context.instance, Project(root), sources)
        return dg.SkipReason("\n".join(problems) or "The partitions are up to date.")

    return tallybook_partitions


def discover(instance: dg.DagsterInstance, project: Project, sources: Collection[str]) -> list[str]:
    """Update the partitions of these sources, starting with the longest wait, and return the errors."""
    storage, deadline, problems = instance.daemon_cursor_storage, time.monotonic() + TICK_BUDGET, []
    keys = {name: f"{partitions_name(name)}/discovered_at" for name in sources}
    stored = storage.get_cursor_values(set(keys.values()))
    for last, name in sorted((float(stored.get(key, 0)), name) for name, key in keys.items()):
        if time.monotonic() > deadline:
            break
        try:
            source = project.source(name)
            if time.time() < last + (source.poll_seconds or 0):
                continue
            # This is stored first, so that an origin that hangs comes last in the next tick.
            storage.set_cursor_values({keys[name]: str(time.time())})
            with plain_system_errors():
                _update(instance, project, source)
        except TallybookError as error:
            Health(instance, name).record_fault(error)
            problems.append(f"{name}: {error}")
    return problems


def _update(instance: dg.DagsterInstance, project: Project, source: Source) -> None:
    with project.ledger() as ledger:
        entries = by_key(source, ledger.entries(source.name))
    name, health, keys = partitions_name(source.name), Health(instance, source.name), list(entries)
    is_listed = source.enabled and not source.schedule and not source.lists_only_news  # such a listing may download
    if is_listed:
        listing = polling.list_origin(source, project.root, ListingRequest())
        has_matched = bool(listing) or polling.has_delivered(source, project.root, entries.values())
        health.record_listing(source, has_matched=has_matched)
        new = polling.new_files(source, listing, entries.values())
        keys += sorted(arriving_keys(source, entries.values(), new))
    else:
        health.record_fault(None)
    instance.add_dynamic_partitions(name, keys)
    if source.name not in busy_sources(instance):
        for key in set(instance.get_dynamic_partitions(name)).difference(keys) if is_listed else ():
            instance.delete_dynamic_partition(name, key)
        put_in_order(instance, source.name, entries)
