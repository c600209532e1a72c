"""Keeps an imported history and the source's own deliveries from overlapping in time."""

from tallybook.errors import some
from tallybook.model.manifest import Problem
from tallybook.model.timeline import Delivery, Timeline


def clash_with_import(timeline: Timeline, delivery: Delivery) -> Problem | None:
    """Fail a delivery that is dated within an imported history, or an import that does not precede all deliveries."""
    past = delivery if delivery.is_import else timeline.imported()
    if not past or not (end := past.as_of):
        return None
    reason = None
    if past is delivery:
        if earlier := [d.name for d in timeline.admitted() if not d.is_import and d.position[0] <= end]:
            reason = (
                f"Its past runs to {end:%Y-%m-%d %H:%M:%S} UTC, and loaded deliveries are not later: {some(earlier)}. "
                "Retract those, and it loads."
            )
    elif delivery.position[0] <= end:
        reason = (
            f"It is dated within the past that {past.name} imported, which runs to {end:%Y-%m-%d %H:%M:%S} UTC. "
            "Retract it, or retract the import."
        )
    return Problem(status="failed", rule="imported", reason=reason) if reason else None
