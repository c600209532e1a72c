"""Tells of a source's warnings: as concerns for the inbox and the alerts, and as lines in a command's output."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.ledger.series import Series
from tallybook.config.source import Source
from tallybook.model.warnings import RECENT_FOR, RULES
from tallybook.service.attention.concern import Concern


def warning_concerns(source: Source, entries: Collection[Entry]) -> Iterator[Concern]:
    """Yield a concern for each recent warning, the latest first. Those of the config's own rules send no alert."""
    for entry, warning in reversed(Series(source, entries).recent_warnings):
        cause = f"{source.name}/warning/{warning.rule}"
        yield Concern(
            "warning",
            source.name,
            f"{entry.name} was loaded with a warning",
            warning.reason,
            sqn=entry.delivery_sqn,
            delivery=entry.name,
            cause=cause,
            key=f"{cause}/{entry.delivery_sqn}" if warning.rule in RULES else "",
            ends=entry.first_loaded_at and entry.first_loaded_at + RECENT_FOR,
        )


def added_warnings(source: Source, before: Iterable[Entry], after: Iterable[Entry]) -> Iterator[str]:
    """Yield one line for each rule that warns `after` an action about deliveries that it did not `before`."""
    if not (recent := Series(source, after).recent_warnings):
        return
    known = {(entry.delivery_sqn, warning.rule) for entry, warning in Series(source, before).recent_warnings}
    by_rule = defaultdict(list)
    for entry, warning in recent:
        if (entry.delivery_sqn, warning.rule) not in known:
            by_rule[warning.rule].append((entry.name, warning.reason))
    for *earlier, (name, reason) in by_rule.values():
        yield f"{name}{f' (and {len(earlier):,} earlier)' if earlier else ''}: {reason}"
