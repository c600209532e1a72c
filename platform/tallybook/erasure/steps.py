"""The steps by which destroyed rows leave every store.

`erase` and `purge` first record in the lake what is to go, and all else follows from that record. Each step is skipped
when it is not due and is safe to repeat, and every action that writes a source ends with `finish`. So the next run
completes what a crash, or a store that was out of reach, has left undone. The outputs come after these steps, as they
come after every change of the warehouse: their positions show a destruction that they have not followed.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial

from tallybook.erasure.environments import clean_environments
from tallybook.erasure.open_source import OpenSource
from tallybook.erasure.scrub import EVERYTHING, EXPIRY_REPORTED, FREE_SPACE, HISTORY, Scrub
from tallybook.errors import StoreError, TallybookError, recording_errors


@dataclass
class Leftovers:
    """What may still hold destroyed rows, after all that could be done."""

    errors: list[TallybookError] = field(default_factory=list)  # in this environment's stores
    expiring: list[str] = field(default_factory=list)  # copies that will expire, and have been reported before
    in_environments: list[str] = field(default_factory=list)

    def __iter__(self) -> Iterator[str]:
        return iter(dict.fromkeys([*map(str, self.errors), *self.expiring, *self.in_environments]))


def finish(run: OpenSource, *, has_new_record: bool = False, with_environments: bool = True) -> Leftovers:
    """Take the rows that the lake records as erased or purged out of every store.

    `has_new_record` says that an erasure has just been recorded or lifted. That can change which lines are doubtful, so
    the ledger has to catch up even if no row is destroyed.
    """
    left = Leftovers()
    with recording_errors(left.errors):
        run.redact_lake()  # 1. the raw files, and then the staged tables
        scrub = Scrub(run.stores, run.log.source.name)
        if has_new_record or scrub.is_due(HISTORY):
            run.catch_up()  # 2. the history, with what was known in the past
            run.review_doubts()
        if scrub.is_due(EVERYTHING):
            run.progress("cleaning up")
            with recording_errors(left.errors):
                from tallybook.erasure.marts import remake_marts

                _drop_under_former_names(run, scrub)  # 3. the tables that a backup from before a rename has
                marts, not_remade = remake_marts(run, scrub)  # 4. the marts
                left.errors += map(StoreError, not_remade + scrub.clear_free_space(marts))  # 5. the warehouse's files
            with recording_errors(left.errors):
                left.errors += map(StoreError, scrub.remove_old_versions())  # 6. old versions of the lake's files
            _record_progress(scrub, left)
    if with_environments:  # 7. the environments that follow this one, each by these same steps
        left.in_environments = clean_environments(run, partial(finish, with_environments=False))
    return left


def _drop_under_former_names(run: OpenSource, scrub: Scrub) -> None:
    """Drop what a warehouse and a ledger that were put back from before a rename have of the source."""
    for name in run.log.lake.former_names() if scrub.is_due(FREE_SPACE) else ():
        if not run.project.files_of(name) and name in run.stores.warehouse.sources():
            run.stores.warehouse.drop_source(name)
            run.ledger.remove(name)


def _record_progress(scrub: Scrub, left: Leftovers) -> None:
    """Record the clean-up as complete if nothing is left. Copies that expire by themselves are an error only once."""
    expiring = scrub.expiring_copies()
    if not (left.errors or expiring):
        scrub.record(EVERYTHING)
    elif expiring and scrub.is_due(EXPIRY_REPORTED):
        left.errors += map(StoreError, expiring)
        scrub.record(EXPIRY_REPORTED)
    else:
        left.expiring = expiring
        scrub.save()
