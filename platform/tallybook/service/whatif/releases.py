"""Finds out by a dry run which files would load once the first of a run of holds is accepted, and records that."""

import logging
from collections.abc import Iterator
from contextlib import closing

from tallybook.errors import NotAcceptableError
from tallybook.load.run import SourceRun
from tallybook.model.manifest import Release
from tallybook.model.timeline import Delivery, Timeline, in_order
from tallybook.service.attention.hold_runs import judged_state
from tallybook.service.whatif.dry_run import NOBODY, DryRun

MAX_DRY_RUNS = 10  # each judges all waiting deliveries again. Further runs of holds are grouped by their causes


def record_releases(run: SourceRun) -> None:
    """Bring each manifest's `release` up to date. A fault is only logged, since the load itself is done."""
    try:
        run.publish()
        releases = dict(_releases(run, judged_state(run.configured, run.entries.values())))
        if changed := [m for m in run.log.timeline.manifests if m.release != releases.get(m.sqn)]:
            for manifest in changed:
                manifest.release = releases.get(manifest.sqn)
            run.log.save(*changed)
            run.publish()
    except Exception as error:  # its text may quote a cell
        logging.getLogger(__name__).warning(
            f"The files that wait behind a held one of {run.configured.name} could not be counted "
            f"({type(error).__name__}). The next run tries again."
        )


def _releases(run: SourceRun, state: str) -> Iterator[tuple[int, Release]]:
    """Yield what the first delivery of each run of holds releases, with its delivery_sqn."""
    timeline, tries = run.log.timeline, 0
    reads_others = any(rule.references for rule in run.configured.rules.values())  # `state` misses their changes
    settled: set[int] = set()  # the deliveries that need no dry run of their own
    not_freed: set[int] = set()  # those held by the same rule as an earlier file, whose dry run freed nothing
    deliveries = in_order([*timeline.admitted(), *timeline.waiting()])
    for place, first in enumerate(deliveries):
        if tries == MAX_DRY_RUNS or first.sqn in settled or not (rule := _acceptable_hold(first)):
            continue
        if behind := list(_behind(timeline, first, deliveries[place + 1 :])):
            tries, release = tries + 1, first.manifest.release
            if not release or release.state != state or reads_others:
                release = Release(state=state, loads=_released_by(run, first))
            yield first.sqn, release
            settled.update(release.loads)
            if not release.loads:
                # The next file may head the real run. If it frees nothing either, each is held for its own sake.
                alike = (
                    later.sqn for later in behind if _acceptable_hold(later) == rule and _may_share_rows(first, later)
                )
                (settled if first.sqn in not_freed else not_freed).update(alike)


def _acceptable_hold(delivery: Delivery) -> str | None:
    """Return the rule that holds a delivery, if `accept` can overrule it."""
    problem = delivery.manifest.problem
    return problem.rule if problem and problem.status == "held" and problem.can_be_accepted else None


def _behind(timeline: Timeline, first: Delivery, later: list[Delivery]) -> Iterator[Delivery]:
    """Yield the deltas that a delivery blocks, and what waits after it, up to the next loaded file of its scope.

    These only tell whether a dry run is worth its time. What loads is for the dry run to say.
    """
    is_unbroken = True
    for other in later:
        if other.manifest.admission:  # one of the same as_of may give way to the first, and so ends nothing
            is_unbroken = is_unbroken and (other.as_of == first.as_of or not _may_share_rows(first, other))
        elif is_unbroken or timeline.blocker(other) is first:
            yield other  # whatever its scope, since a key can move from one to another


def _may_share_rows(one: Delivery, other: Delivery) -> bool:
    ours, theirs = (delivery.staged and delivery.staged.scope for delivery in (one, other))
    return one.named_scope == other.named_scope and not (ours and theirs and set(ours).isdisjoint(theirs))


def _released_by(run: SourceRun, first: Delivery) -> list[int]:
    run.progress(f"trying what accepting {first.name} would load")
    with run.stores.engine.scope():
        trial = DryRun(run.project, run.stores, run.configured, copies=run.entries)
        with closing(trial.committer):
            try:
                trial.accept(first.sqn, NOBODY)
            except NotAcceptableError:
                return []
            return [delivery.sqn for delivery in trial.released(first.sqn)]
