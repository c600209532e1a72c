"""The commands that resolve a held or failed delivery."""

from collections.abc import Iterable, Iterator

from tallybook.ledger.entry import Entry

CANNOT_BE_ACCEPTED = ("as_of", "unreadable", "columns")  # the problems that `accept` cannot overrule


def remedies(source: str, entry: Entry, entries: Iterable[Entry]) -> Iterator[tuple[str, list[str]]]:
    """Yield a purpose and a command line for each way to deal with `entry`. `entries` are all of its source's."""
    is_newest = not any(other.name == entry.name and other.delivery_sqn > entry.delivery_sqn for other in entries)
    sqn = ["--sqn", str(entry.delivery_sqn)]
    target = [source, f"./{entry.name}" if entry.name.startswith("-") else entry.name, *([] if is_newest else sqn)]
    problem = entry.read_manifest().problem
    if entry.rejected:
        yield "To see the rejects", ["tallybook", "rejects", source, *sqn]
    if problem and problem.rule not in CANNOT_BE_ACCEPTED:
        yield "To load it as is", ["tallybook", "accept", *target]
    yield "To leave it out", ["tallybook", "retract", *target]
