"""Works out which partitions a source needs and which to run, from its origin's listing and the ledger."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import groupby

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.source import Source
from tallybook.load.fetch import Arrival
from tallybook.orchestration.partitions import BATCH, partition_key


@dataclass(frozen=True)
class Plan:
    add: list[str]  # partitions
    remove: list[str]
    run: list[str]  # consecutive in Dagster's order, since a run takes a range; empty if there is nothing to do


def plan(
    source: Source,
    entries: Mapping[str, Entry],
    registered: Sequence[str],
    outdated: Collection[str],
    arrived: Sequence[Arrival],
    *,
    is_ledger_current: bool,
) -> Plan:
    """Return the plan. `is_ledger_current` says that the ledger has the present config, and so the right keys."""
    # A known name may only have been touched. So the run is for its newest version, and registers any next one.
    newest = {entry.name: key for key, entry in sorted(entries.items(), key=lambda item: item[1].delivery_sqn)}
    expected = [newest.get(a.name) or partition_key(source, a.name, a.as_of) for a in arrived]
    wanted, known = dict.fromkeys([*entries, *expected]), set(registered)
    kept = [key for key in registered if key in wanted or not is_ledger_current]
    add = [key for key in wanted if key not in known]
    order, due = kept + add, {*expected, *outdated, *add}
    ranges = [list(keys) for is_due, keys in groupby(order, due.__contains__) if is_due]
    run = max(ranges, key=len, default=[] if is_ledger_current else order[-1:])
    return Plan(add, sorted(known.difference(kept)), run[:BATCH])
