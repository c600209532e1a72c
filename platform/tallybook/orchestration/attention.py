"""Shows the deliveries that are held, failed or doubted, with the jobs that resolve them."""

import json
from collections.abc import Collection

import dagster as dg

from tallybook.adapters.ledger.advice import remedies
from tallybook.adapters.ledger.entry import Entry
from tallybook.errors import plural
from tallybook.orchestration.naming import named
from tallybook.orchestration.specs import NOTHING_HELD, asset_key

MOST_LISTED = 10


def job_advice(source: str, entry: Entry) -> str:
    """Return a paragraph for each job that resolves a delivery, with its config as one line of YAML."""
    if not entry.needs_attention:
        return ""
    config = f"{{source: {_quoted(source)}, file: {_quoted(entry.name)}, sqn: {entry.delivery_sqn}}}"
    return "".join(
        f"\n\n{purpose}, launch the job `{named(command)}` with this config:\n\n    {config}"
        for purpose, (_, command, *_) in remedies(source, entry, [entry])
        if command in ("accept", "retract")
    )


def _quoted(text: str) -> str:
    return json.dumps(text, ensure_ascii=False)


def explanation(source: str, entry: Entry) -> str:
    return f"`{entry.name}` is {entry.condition}. {entry.reason or ''}{job_advice(source, entry)}"


def nothing_held(source: str, entries: Collection[Entry]) -> dg.AssetCheckEvaluation:
    """Return the check that fails while any delivery is held, however many good ones have loaded since."""
    held = [entry for entry in entries if entry.needs_attention]
    paragraphs = [explanation(source, entry) for entry in held[:MOST_LISTED]]
    if others := held[MOST_LISTED:]:
        paragraphs.append(f"`tallybook status {source}` lists {plural(len(others), 'other')}.")
    return dg.AssetCheckEvaluation(
        asset_key("history", source),
        NOTHING_HELD,
        passed=not held,
        metadata={"held": len(held)},
        description="\n\n".join(paragraphs) or "No delivery is held, failed or doubted.",
    )
