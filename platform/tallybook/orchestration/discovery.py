"""The sensor that keeps partitions up to date while the loading sensor is off, so that they can be backfilled."""

import json
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

import dagster as dg

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins.base import ChangingError, RefusedError
from tallybook.config.source import Source
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.load.intake import Arrival
from tallybook.orchestration.health import Health
from tallybook.orchestration.naming import keeps_naming, named
from tallybook.orchestration.partitions import arriving_keys, by_key, digest, partitions_name, put_in_order
from tallybook.orchestration.sensor import busy_sources
from tallybook.project import Project
from tallybook.service.orchestrated import polling

INTERVAL = 15  # seconds
TICK_BUDGET = 20  # seconds, after which a tick starts no further listing
COMPARING = 15  # seconds in which a tick may start to read a source's files, and that each of them may take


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
        origin = polling.OriginReader(source, project.root)
        listing = origin.listing()
        has_matched = bool(listing) or polling.has_delivered(source, project.root, entries.values())
        health.record_listing(source, has_matched=has_matched)
        new = polling.new_files(source, listing, entries.values())
        new = _without_touched(instance, source, origin, entries.values(), new)
        keys += sorted(arriving_keys(source, entries.values(), new))
    else:
        health.record_fault(None)
    instance.add_dynamic_partitions(name, keys)
    if source.name not in busy_sources(instance):
        for key in set(instance.get_dynamic_partitions(name)).difference(keys) if is_listed else ():
            instance.delete_dynamic_partition(name, key)
        put_in_order(instance, source.name, entries)


def _without_touched(
    instance: dg.DagsterInstance,
    source: Source,
    origin: polling.OriginReader,
    entries: Iterable[Entry],
    arrivals: list[Arrival],
) -> list[Arrival]:
    """Leave out the files that have the bytes of their newest delivery, since they would not become a further one.

    Each version of a file is read once. One that is changing, or that this tick does not reach, waits for the next.
    One that takes too long to read counts as a correction.
    """
    storage, key = instance.daemon_cursor_storage, f"{partitions_name(source.name)}/compared"
    before: dict[str, bool] = json.loads(storage.get_cursor_values({key}).get(key, "{}"))
    newest = {entry.name: entry for entry in sorted(entries, key=lambda entry: entry.delivery_sqn)}
    differs, new, last_start = {}, [], time.monotonic() + COMPARING
    for arrival in arrivals:
        entry = newest.get(arrival.name)
        version = digest(arrival.name, arrival.listed.version, entry and entry.checksum)
        if version in before:
            differs[version] = before[version]
        elif entry and time.monotonic() < last_start:
            with suppress(ChangingError, RefusedError):
                differs[version] = not origin.has_same_bytes(arrival.listed, entry, COMPARING)
        if not entry or differs.get(version):
            new.append(arrival)
    if differs != before:
        storage.set_cursor_values({key: json.dumps(differs)})
    return new
