"""Upgrades what lake format 1 (release 0.1.0) stored, as it is read. No other code knows that format.

Upgrading writes nothing, so no crash can interrupt it, and it is the same for a run, for a command that only reads and
for an environment's base. A manifest is stored in today's form when it next changes. The files keep their keys and
their content, so they turn up in lakes of any later format.
"""

from collections.abc import Callable
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Annotated, Any

from pydantic import BeforeValidator, TypeAdapter

from tallybook.adapters.lake.layout import Part, safe_file_name
from tallybook.adapters.lake.manifests import Manifests
from tallybook.adapters.lake.scratch import LocalCopies
from tallybook.adapters.lake.staged_files import Piece, StagedFiles
from tallybook.adapters.lake.store import Store
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.model.manifest import Manifest

SPARED = "spared"  # format 1's name for `protected_keys`, as a count and as a file


def parse_manifest(stored: str | bytes) -> Manifest:
    """Return a manifest that any release has stored, in the lake or in the ledger. Raise ValidationError if damaged."""
    return _parser()(stored)


@cache
def _parser() -> Callable[[str | bytes], Manifest]:
    return TypeAdapter[Manifest](Annotated[Manifest, BeforeValidator(_upgraded)]).validate_json


def _upgraded(manifest: Any) -> Any:
    try:
        if manifest.get("raw") is None:  # a raw file's key had no checksum, and so was not recorded
            manifest["raw"] = f"raw/{manifest['sqn']:06}/{safe_file_name(manifest['name'])}"
        for staged in manifest.get("staged", {}).values():
            if SPARED in staged:
                staged["protected_keys"] = staged[SPARED]
        for event in manifest.get("events", ()):
            if "rows" in (counts := event.get("counts", ())):  # no row could be filtered or erased yet
                counts |= {name: counts.get(name, 0) for name in ("filtered", "erased")}
        if "turn" in manifest:
            manifest["events"] = _events(manifest)
    except (AttributeError, LookupError, TypeError) as error:
        raise ValueError("This is not a manifest.") from error
    return manifest


def _events(manifest: dict[str, Any]) -> list[dict[str, Any]]:
    """Return a manifest's events with its decisions among them. Format 1 kept only the last decision, in fields."""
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
    return events


def upgraded_alert(alert: Any) -> Any:
    """Return an alert from the lake's journal, with today's name for its delay."""
    return alert | {"delay": alert["patience"]} if isinstance(alert, dict) and "patience" in alert else alert


class UpgradedFiles(StagedFiles):
    """Hands out the staged files of any format as today's."""

    def __init__(self, store: Store, source: str, manifests: Manifests, copies: LocalCopies) -> None:
        super().__init__(store, source, manifests)
        self._copies = copies

    def pieces(self, fingerprint: str, manifest: Manifest, part: Part) -> list[Piece]:
        if part == "protected_keys" and SPARED in (checksums := manifest.staged[fingerprint].checksums):
            return [Piece(f"{self.folder(fingerprint, manifest.sqn)}/{SPARED}.parquet", checksums[SPARED])]
        return super().pieces(fingerprint, manifest, part)

    def local(self, fingerprint: str, manifest: Manifest, part: Part) -> list[Path]:
        """A patch of format 1 has only the numbers of the rows that it dropped, so those are taken from its base."""
        files, staged = super().local(fingerprint, manifest, part), manifest.staged[fingerprint]
        if part != "dropped" or staged.dropped is not None or not (base := staged.base):
            return files

        def look_up() -> Path:
            rows = sql.parquet(*self.local(fingerprint, self._manifests.read(base), "rows"))
            with closing(Engine(self._store.temporary_folder())) as engine:
                return engine.write(f"""
                    SELECT * REPLACE (CAST({manifest.sqn} AS BIGINT) AS delivery_sqn)
                    FROM {rows} AS base SEMI JOIN {sql.parquet(*files)} AS numbers USING (_tb_row)
                """)[0]

        return [self._copies.use(self.folder(fingerprint, manifest.sqn), look_up)]
