"""Reads a manifest of lake format 1, which kept the decision in force in fields that each new decision overwrote."""

from typing import Any


def with_decisions_as_events(manifest: Any) -> Any:
    """Return a stored manifest whose events include every admission, and end in the decision that its fields state."""
    if not isinstance(manifest, dict) or "turn" not in manifest:
        return manifest
    events: list[dict[str, Any]] = []
    decision: dict[str, Any] = {}

    def decide(**event: Any) -> None:
        nonlocal decision
        events.append(decision := event)

    for event in manifest["events"]:
        if event["step"] == "loaded" and decision.get("step") != "admitted":
            decide(step="admitted", at=event["at"], admission=0)
        if event["step"] in ("held", "failed", "retracted"):
            decide(**event)
        else:
            events.append(event)
        if event["step"] == "accepted":
            decide(step="admitted", at=event["at"], admission=0)

    if manifest["turn"]:
        if decision.get("step") != "admitted" and not manifest["retracted"]:  # a crash came before its load
            decide(step="admitted", at=manifest["admitted_at"])
        for admission in [event for event in events if event["step"] == "admitted"][-1:]:
            admission.update(at=manifest["admitted_at"], admission=manifest["turn"])
    elif (problem := manifest["problem"]) and not manifest["retracted"]:
        if problem["status"] == "pending":  # no event recorded that
            decide(step="pending", at=events[-1]["at"])
        decision.update(rule=problem["rule"], reason=problem["reason"])
    return manifest | {"events": events}
