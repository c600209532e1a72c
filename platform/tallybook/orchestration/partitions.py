"""One partition for each delivery: its key, what Dagster was last told about it, and whether it needs a run."""

import hashlib
import heapq
import json
import os
import re
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from itertools import dropwhile, groupby

import dagster as dg

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.source import Source
from tallybook.load.intake import Arrival
from tallybook.model.dating import sort_name
from tallybook.model.manifest import LEFT_OUT
from tallybook.orchestration.naming import named
from tallybook.orchestration.specs import STAGES, asset_key
from tallybook.service.attention.sources import unerased_files
from tallybook.service.orchestrated.polling import has_become_due

BATCH = 100  # the most files that a run fetches, and the most partitions that it reports
MAX_NAME = 120
MOST_MOVED = 500  # the most partitions that are put in order at one go


def partitions_name(source: str) -> str:
    return named(source)


def digest(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:10]


def config_digest(source: Source) -> str:
    """Return a digest of a config with its variables' values. It is too short to confirm a guessed password."""
    return digest(os.path.expandvars(source.model_dump_json(exclude_defaults=True)))[:4]


def partition_key(source: Source, name: str, as_of: datetime | None, version: int = 1) -> str:
    """Return a key such as `2024-01-31 customers_20240131.csv (v2)`. Keys sort by time as plain text.

    A key is needed before its file is fetched, so it has no date if that comes from a column.
    """
    moment = "undated"
    if as_of:
        moment = as_of.astimezone(UTC).replace(tzinfo=None).isoformat(timespec="seconds").removesuffix("T00:00:00")
    # Dagster gives `|`, commas, brackets and `...` a meaning. The digest keeps names apart that differ only in those.
    plain = re.sub(r"[^\w ./=+-]|\.{2,}| $", "_", name)[-MAX_NAME:]
    key = f"{plain}{'' if plain == name else f'~{digest(name)}'}{f' (v{version})' if version > 1 else ''}"
    return key if source.as_of.column else f"{moment} {key}"


def range_tags(first: str, last: str) -> dict[str, str]:
    """Return the tags that give a run these partitions and all between them."""
    ends = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
    return ends if first != last else {"dagster/partition": first}


def by_key(source: Source, entries: Iterable[Entry]) -> dict[str, Entry]:
    """Return a source's deliveries by partition key, in the order in which they apply."""
    versions: Counter[str] = Counter()
    keyed = {}
    for entry in sorted(entries, key=lambda entry: entry.delivery_sqn):
        versions[entry.name] += 1
        keyed[partition_key(source, entry.name, entry.as_of, versions[entry.name])] = entry
    return dict(sorted(keyed.items(), key=lambda item: item[1].position))


def arriving_keys(source: Source, entries: Iterable[Entry], arrivals: Iterable[Arrival]) -> dict[str, Arrival]:
    """Return files at the origin by the key that each will have if it turns out to be a new delivery."""
    versions, keyed = Counter(entry.name for entry in entries), {}
    for arrival in arrivals:
        versions[arrival.name] += 1
        keyed[partition_key(source, arrival.name, arrival.as_of, versions[arrival.name])] = arrival
    return keyed


def put_in_order(instance: dg.DagsterInstance, source: str, entries: Mapping[str, Entry]) -> None:
    """Put a source's partitions in the order of its deliveries. Those not fetched yet go between them, by key.

    Dagster lists and plots partitions in the order in which they were added, so those after a late file are deleted
    and added again, which keeps their events. No run of the source may be under way, since its range would change.
    """
    name = partitions_name(source)
    registered = instance.get_dynamic_partitions(name)
    known, remaining = set(registered), iter(registered)
    waiting = sorted(known.difference(entries), key=sort_name)
    ordered = heapq.merge((key for key in entries if key in known), waiting, key=sort_name)
    # Each test consumes the iterator, so the keys that stay are those that Dagster already has in this order.
    for key in list(dropwhile(lambda key: key in remaining, ordered))[:MOST_MOVED]:
        instance.delete_dynamic_partition(name, key)
        instance.add_dynamic_partitions(name, [key])


def needs_own_run(instance: dg.DagsterInstance, source: str, key: str) -> bool:
    """Return whether the last run that was launched for this partition has failed, or was cancelled.

    If any other run then materializes the partition, Dagster shows "Run failed, and did not materialize this asset"
    on it, even if that is untrue. Only a further run that is launched for the partition takes the banner away.
    """
    plans = (instance.get_latest_planned_materialization_info(asset_key(stage, source), key) for stage in STAGES)
    runs = map(instance.get_run_by_id, {plan.run_id for plan in plans if plan})
    return any(run.is_finished and not run.is_success for run in runs if run)


class Reported:
    """The state of each of a source's deliveries when a run last reported it.

    It is kept in Dagster's own storage, so that everything is reported again if that storage is lost.
    """

    def __init__(self, instance: dg.DagsterInstance, source: str) -> None:
        self._instance, self._assets = instance, [asset_key(stage, source) for stage in STAGES]
        self._storage, self._name = instance.daemon_cursor_storage, f"{partitions_name(source)}/reported"

    def outdated(self, source: Source, entries: Mapping[str, Entry]) -> list[str]:
        reported, series = self._read(), Series(source, entries.values())
        return [key for key, entry in entries.items() if reported.get(key) != _state(source, entry, series)]

    def record(self, source: Source, keys: Iterable[str], entries: Mapping[str, Entry]) -> None:
        """Record these deliveries as reported, and forget any whose materializations have been wiped."""
        reported = {key: state for key, state in self._read().items() if key in entries}
        series = Series(source, entries.values())
        reported |= {key: _state(source, entries[key], series) for key in keys}
        raw, *later = map(self._instance.get_materialized_partitions, self._assets)
        finished = {key for key, entry in entries.items() if entry.status in ("loaded", *LEFT_OUT)}
        intact = raw - (finished - set.intersection(*later))
        self._write({key: state for key, state in reported.items() if key in intact})

    def notice_wipe(self, assets_with_events: Collection[dg.AssetKey]) -> bool:
        """Forget everything if one of the source's assets has no events, and return whether there was any to forget.

        This is cheap enough for each tick. If a run has given a wiped asset new events, `record` notices the wipe.
        """
        if is_wiped := any(asset not in assets_with_events for asset in self._assets) and bool(self._read()):
            self.clear()
        return is_wiped

    def forget(self, keys: Collection[str]) -> None:
        self._write({key: state for key, state in self._read().items() if key not in keys})

    def clear(self) -> None:
        self._write({})

    def _write(self, reported: dict[str, str]) -> None:
        self._storage.set_cursor_values({self._name: json.dumps(reported)})

    def _read(self) -> dict[str, str]:
        return dict(json.loads(self._storage.get_cursor_values({self._name}).get(self._name, "{}")))


def _state(source: Source, entry: Entry, series: Series) -> str:
    """Return a digest of a delivery's status, counts, gap, warnings and table spec. Touching its file changes none."""
    due = ["due"] if has_become_due(source, entry) else []  # so that an early delivery gets a run when its time comes
    gap = [str(found)] if (found := series.gaps.get(entry.delivery_sqn)) else []
    warned = [warning.rule for warning in series.warnings.get(entry.delivery_sqn, ())]
    unerased = [concern.state for concern in unerased_files(source.name, [entry])]
    return digest(list(entry.shown.values()), sorted(entry.read_manifest().staged), *due, *gap, *warned, *unerased)


@dataclass(frozen=True)
class PartitionWork:
    """The partitions to add, to remove and to run."""

    add: list[str]
    remove: list[str]
    run: list[str]  # consecutive in Dagster's order, since a run takes a range; empty if there is nothing to do


def partition_work(
    source: Source,
    entries: Mapping[str, Entry],
    registered: Sequence[str],
    outdated: Collection[str],
    arrived: Sequence[Arrival],
    *,
    is_ledger_current: bool,
) -> PartitionWork:
    """Compare the partitions that Dagster has `registered` with the deliveries and the files that have `arrived`.

    `is_ledger_current` says that the ledger has the present config, and so the right keys.
    """
    # A known name may only have been touched. So the run is for its newest version, and registers any next one.
    newest = {entry.name: key for key, entry in sorted(entries.items(), key=lambda item: item[1].delivery_sqn)}
    expected = [newest.setdefault(a.name, partition_key(source, a.name, a.as_of)) for a in arrived]
    wanted, known = dict.fromkeys([*entries, *expected]), set(registered)
    kept = [key for key in registered if key in wanted or not is_ledger_current]
    add = [key for key in wanted if key not in known]
    order, due = kept + add, {*expected, *outdated, *add}
    ranges = [list(keys) for is_due, keys in groupby(order, due.__contains__) if is_due]
    run = max(ranges, key=len, default=[] if is_ledger_current else order[-1:])
    return PartitionWork(add, sorted(known.difference(kept)), run[:BATCH])
