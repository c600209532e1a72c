"""Holds for what has not arrived: a part of a delivery, or a delta before it."""

from tallybook.errors import some
from tallybook.history.holds.candidate import Advice, Candidate, held
from tallybook.model.gaps import find_gaps
from tallybook.model.manifest import Problem


def part(candidate: Candidate) -> Problem | None:
    """Hold a delivery in parts if it lacks a part that the version it corrects had, or else the delivery before it."""
    delivery, ours = candidate.delivery, candidate.staged.parts
    if not ours:
        return None
    alike = (d for d in reversed(candidate.loaded) if (d.kind, d.named_scope) == (delivery.kind, delivery.named_scope))
    forerunner = candidate.replaces or next((d for d in alike if d.position < delivery.position), None)
    theirs = candidate.tables.summary(forerunner).parts if forerunner else {}
    if not forerunner or ours.keys().isdisjoint(theirs):  # no name in common: the writer makes up new ones each time
        return None
    lacking = sorted(name for stem, name in theirs.items() if stem not in ours)
    if not delivery.kind.is_snapshot:  # a writer makes a folder such as region=north only if it has new rows for it
        lacking = [name for name in lacking if "=" not in name.rpartition("/")[0]]
    return held("parts", f"It lacks a part that {forerunner.name} had: {some(lacking)}.") if lacking else None


def delta(candidate: Candidate) -> Problem | None:
    """With `gaps: hold`, hold the delta that follows a gap."""
    if candidate.source.gaps != "hold" or candidate.replaces:
        return None
    gap = find_gaps(candidate.source, candidate.timeline).get(candidate.delivery.sqn)
    advice = "It loads once the gap is filled, or a snapshot covers it. To load past gaps, set `gaps: report`."
    return held("gap", f"{gap} ", Advice(advice, [(("gaps",), "report")])) if gap and gap.may_hold else None
