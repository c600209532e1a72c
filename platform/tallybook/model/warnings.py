"""Finds the loaded deliveries that are well formed and yet look wrong beside the ones before them.

This needs only the deliveries' counts, in the order in which they apply. So the warnings are stored nowhere, and are
the same in any order of arrival and after a restore.
"""

from collections import defaultdict, deque
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass
from datetime import timedelta
from operator import attrgetter
from typing import NamedTuple

from tallybook.config.rules import check_name
from tallybook.config.source import Source
from tallybook.errors import plural
from tallybook.model.kinds import Kind

RULES = ("no_change", "unusual_size")  # any other warning is that of a rule in the config
RECENT_FOR = timedelta(days=7)  # from a delivery's first load
FEWEST_EARLIER = 5  # fewer deliveries do not show what is usual
MOST_EARLIER = 9  # so a lasting change of size is the usual one after five deliveries
SIZE_FACTOR = 5
FEW_ROWS = 10


@dataclass(frozen=True)
class DeliveryWarning:
    """`says` and `counts` hold counts and files' names, and never a cell's value."""

    rule: str
    says: str
    counts: dict[str, int]
    earlier: int | None = None  # the delivery that this one repeats, or whose size is the usual one

    @property
    def reason(self) -> str:
        return (
            f"{self.says} If that is usual, give the source `allow: {self.rule}`." if self.rule in RULES else self.says
        )


class Load(NamedTuple):
    """What the warnings need to know of a loaded delivery."""

    sqn: int
    name: str
    kind: Kind
    named_scope: str
    row_scope: Hashable
    checksum: str
    rows: int
    changed: int  # the keys that it inserted, updated or deleted


def find_warnings(source: Source, loads: Iterable[Load]) -> dict[int, list[DeliveryWarning]]:
    """Return the warnings by delivery. `loads` are in the order in which they apply, and include no import."""
    loads, found = list(loads), defaultdict(list)
    for sqn, warning in (*_repeats(loads), *_unusual_sizes(loads)):
        if warning.rule not in source.allow:
            found[sqn].append(warning)
    return dict(found)


def rule_warnings(source: Source, recorded: dict[str, dict[str, int]]) -> Iterator[DeliveryWarning]:
    """Yield the warnings in a manifest's `warned_rules`, of the rules that the config still has as warnings."""
    for name, counts in recorded.items():
        if name in source.rules and source.rules[name].warn:
            evidence = ", ".join(f"{what}: {count:,}" for what, count in counts.items())
            says = f"It breaks the rule {name} ({evidence})." if counts else f"It breaks the rule {name}."
            yield DeliveryWarning(check_name(name), says, counts)


def _repeats(loads: list[Load]) -> Iterator[tuple[int, DeliveryWarning]]:
    """Yield the snapshots that bring nothing new, although each of the five before them did.

    The same bytes bring nothing new even if they change rows, as they do when a column is taken from the file's name.
    A snapshot that follows a delta should change nothing, so only its bytes can show that it is a repeat.
    """
    last: dict[Hashable, tuple[Load, int]] = {}  # by scope: its last snapshot, and how many in a row had changes
    last_of_name: dict[str, tuple[Load | None, int]] = {}  # the same by named scope, whatever the rows cover
    last_kind: dict[str, Kind] = {}
    for load in loads:
        if load.kind.is_snapshot:
            scope = load.named_scope, load.row_scope
            before, streak = last.get(scope, (None, 0))
            latest, named_streak = last_of_name.get(load.named_scope, (None, 0))
            is_copy = before is not None and before.checksum == load.checksum
            is_idle = not load.changed and last_kind.get(load.named_scope) is Kind.SNAPSHOT
            # If each file covers other days, yesterday's file is the only earlier one of a repeat's scope.
            earlier = max(streak, named_streak) if before is latest else streak
            if before and earlier >= FEWEST_EARLIER and (is_copy or is_idle):
                how = "it has the same bytes" if is_copy else "its bytes differ, but it changes no row"
                says = f"It repeats {before.name}: {how}, though each of the {earlier:,} before it had changes."
                counts = {"changed": load.changed, "earlier_with_changes": earlier}
                yield load.sqn, DeliveryWarning("no_change", says, counts, before.sqn)
            is_new = load.changed and not is_copy
            last[scope] = load, streak + 1 if is_new else 0
            last_of_name[load.named_scope] = load, named_streak + 1 if is_new else 0
        last_kind[load.named_scope] = load.kind


def _unusual_sizes(loads: list[Load]) -> Iterator[tuple[int, DeliveryWarning]]:
    """Yield the deliveries whose rows are far from the median of the latest ones of their scope and kind."""
    windows: dict[Hashable, deque[Load]] = defaultdict(lambda: deque(maxlen=MOST_EARLIER))
    for load in loads:
        earlier = windows[load.kind, load.named_scope, load.row_scope]
        if len(earlier) >= FEWEST_EARLIER:
            usual = sorted(earlier, key=attrgetter("rows"))[len(earlier) // 2]
            fewer, more = sorted((load.rows, usual.rows))
            if more > SIZE_FACTOR * fewer and more - fewer > FEW_ROWS:
                says = (
                    f"It has {plural(load.rows, 'row')}, and the {len(earlier)} before it usually had {usual.rows:,}."
                )
                counts = {"rows": load.rows, "usual_rows": usual.rows}
                yield load.sqn, DeliveryWarning("unusual_size", says, counts, usual.sqn)
        earlier.append(load)
