"""Shows the deliveries that wait for a person's decision, with the jobs that resolve them."""

import json
from collections.abc import Mapping
from urllib.parse import quote

import dagster as dg

from tallybook.adapters.ledger.entry import Entry
from tallybook.config.settings import Settings
from tallybook.core.page_paths import delivery_page
from tallybook.errors import plural
from tallybook.orchestration.naming import named
from tallybook.orchestration.specs import NOTHING_HELD, asset_key
from tallybook.service.attention.concern import Concern
from tallybook.service.attention.hold_runs import LEAVE_ALL_OUT, HoldRuns
from tallybook.service.attention.sources import stuck, undecided

MOST_LISTED = 10
LINK_TEXTS = {"partition": "partition", "console": "page in the console"}


def job_advice(source: str, entry: Entry) -> str:
    """Return a paragraph for each job that resolves a delivery, or "" if the delivery needs none."""
    return "".join(map(_jobs, stuck(source, [entry], HoldRuns())))


def explanation(source: str, entry: Entry, runs: HoldRuns | None = None) -> str:
    """Return why a delivery is not loaded, or is doubted, and what to do about it."""
    reason = runs.reason(entry) if runs else entry.reason
    return f"`{entry.name}` is {entry.condition}. {reason or ''}{job_advice(source, entry)}"


def asset_page(asset: dg.AssetKey, partition: str = "") -> str:
    """Return the path of an asset's page in Dagster's UI, or of one of its partitions."""
    view = f"?view=partitions&partition={quote(partition, safe='')}" if partition else ""
    return f"/assets/{'/'.join(quote(part, safe='') for part in asset.path)}{view}"


def delivery_links(settings: Settings, source: str, key: str, entry: Entry) -> dict[str, dg.UrlMetadataValue]:
    """Return the metadata that links to a delivery's partition and, if there is a console, to its page there."""
    urls = {
        "partition": asset_page(asset_key("history", source), key),
        "console": settings.link(delivery_page(source, entry.delivery_sqn)),
    }
    return {name: dg.MetadataValue.url(url) for name, url in urls.items() if url}


def nothing_held(
    settings: Settings, source: str, entries: Mapping[str, Entry], runs: HoldRuns
) -> dg.AssetCheckEvaluation:
    """Return the check that fails while any delivery waits for a decision, however many have loaded since.

    Its description links to each such delivery, and its metadata to the first.
    """
    concerns = list(undecided(source, entries.values(), runs))
    keys: dict[int | None, str] = {entry.delivery_sqn: key for key, entry in entries.items()}
    paragraphs, first_links = [], dict[str, dg.UrlMetadataValue]()
    for concern in concerns[:MOST_LISTED]:
        links = delivery_links(settings, source, keys[concern.sqn], entries[keys[concern.sqn]])
        title = concern.title.replace(str(concern.delivery), f"`{concern.delivery}`", 1)
        opens = " or ".join(f"[its {LINK_TEXTS[name]}](<{link.url}>)" for name, link in links.items())
        paragraphs.append(f"{title}. Open {opens}.\n\n{concern.reason}{_jobs(concern)}")
        first_links = first_links or links
    held = {c.sqn for c in concerns} | {e.delivery_sqn for e in entries.values() if e.needs_attention}
    if others := concerns[MOST_LISTED:]:
        paragraphs.append(f"`tallybook status {source}` lists {plural(len(others), 'other')}.")
    return dg.AssetCheckEvaluation(
        asset_key("history", source),
        NOTHING_HELD,
        passed=not concerns,
        metadata={"held": len(held), **first_links},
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
