"""Shows the deliveries that wait for a person's decision, with the jobs that resolve them."""

import json
from collections.abc import Collection

import dagster as dg

from tallybook.adapters.ledger.entry import Entry
from tallybook.errors import plural
from tallybook.orchestration.naming import named
from tallybook.orchestration.specs import NOTHING_HELD, asset_key
from tallybook.service.attention.concern import Concern
from tallybook.service.attention.hold_runs import LEAVE_ALL_OUT, HoldRuns
from tallybook.service.attention.sources import stuck, undecided

MOST_LISTED = 10


def job_advice(source: str, entry: Entry) -> str:
    """Return a paragraph for each job that resolves a delivery, or "" if the delivery needs none."""
    return "".join(map(_jobs, stuck(source, [entry], HoldRuns())))


def explanation(source: str, entry: Entry, runs: HoldRuns | None = None) -> str:
    """Return why a delivery is not loaded, or is doubted, and what to do about it."""
    reason = runs.reason(entry) if runs else entry.reason
    return f"`{entry.name}` is {entry.condition}. {reason or ''}{job_advice(source, entry)}"


def nothing_held(source: str, entries: Collection[Entry], runs: HoldRuns) -> dg.AssetCheckEvaluation:
    """Return the check that fails while any delivery waits for a decision, however many have loaded since."""
    concerns = list(undecided(source, entries, runs))
    paragraphs = [
        f"{concern.title.replace(str(concern.delivery), f'`{concern.delivery}`', 1)}. {concern.reason}{_jobs(concern)}"
        for concern in concerns[:MOST_LISTED]
    ]
    if others := concerns[MOST_LISTED:]:
        paragraphs.append(f"`tallybook status {source}` lists {plural(len(others), 'other')}.")
    return dg.AssetCheckEvaluation(
        asset_key("history", source),
        NOTHING_HELD,
        passed=not concerns,
        metadata={"held": len({c.sqn for c in concerns} | {e.delivery_sqn for e in entries if e.needs_attention})},
        description="\n\n".join(paragraphs) or "No delivery waits for a decision.",
    )


def _jobs(concern: Concern) -> str:
    """Return a paragraph for each remedy that is a job, with the job's config as one line of YAML."""
    source, file = (json.dumps(text, ensure_ascii=False) for text in (concern.subject, concern.delivery))
    config = f"{{source: {source}, file: {file}, sqn: {concern.sqn}}}"
    return "".join(
        f"\n\n{purpose}, launch the job `{named(command)}` with this config:\n\n    {config}"
        for purpose, (_, command, *_) in concern.remedies
        if command in ("accept", "retract") and purpose != LEAVE_ALL_OUT  # a job takes one file
    )
