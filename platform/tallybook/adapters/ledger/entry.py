"""A delivery as the ledger lists it."""

import re
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from tallybook.adapters.lake.upgrade import parse_manifest
from tallybook.model.manifest import Manifest, Status
from tallybook.model.timeline import Delivery, Position, Timeline, position_of

LOADED_AT = re.compile(r'"step":"loaded","at":"([^"]+)"')


@dataclass(frozen=True, kw_only=True)
class Entry:
    """A row of `metadata.delivery`. It follows from the manifests and the config alone."""

    delivery_sqn: int
    name: str
    as_of: datetime | None
    status: Status
    reason: str | None
    rows: int | None = None
    rejected: int | None = None
    duplicates: int | None = None
    filtered: int | None = None
    erased: int | None = None
    inserted: int | None = None
    updated: int | None = None
    deleted: int | None = None
    unchanged: int | None = None
    replaced_by: int | None
    replaced_at: datetime | None
    found_at: datetime
    size: int
    checksum: str
    manifest: str
    manifest_version: str

    @classmethod
    def of(cls, delivery: Delivery, timeline: Timeline, fingerprint: str, manifest_version: str) -> Self:
        manifest, status = delivery.manifest, timeline.status(delivery)
        staged = manifest.staged.get(fingerprint)
        counts = staged.counts() if staged else {}
        if status == "loaded" and manifest.changes:
            counts |= manifest.changes.model_dump()
        reason = manifest.problem.reason if manifest.problem and status == manifest.problem.status else None
        if status == "loaded":
            reason = manifest.doubt
        replaced_at = None
        if successor := timeline.replacement(delivery):
            reason = f"Replaced by {successor.label}."
            admission = successor.manifest.admission
            replaced_at = admission.at if manifest.admission and admission else successor.manifest.found_at
        return cls(
            delivery_sqn=delivery.sqn,
            name=delivery.name,
            as_of=delivery.as_of,
            status=status,
            reason=reason,
            **counts,
            replaced_by=successor.sqn if successor else None,
            replaced_at=replaced_at,
            found_at=manifest.found_at,
            size=manifest.size,
            checksum=manifest.checksum,
            manifest=manifest.model_dump_json(),
            manifest_version=manifest_version,
        )

    @property
    def position(self) -> Position:
        return position_of(self.name, self.as_of)

    @property
    def is_doubted(self) -> bool:
        """Whether it is loaded, but would be held now that late files have come before it."""
        return self.status == "loaded" and self.reason is not None

    @property
    def condition(self) -> str:
        """The word for it in a message: its status, or "doubted"."""
        return "doubted" if self.is_doubted else self.status

    @property
    def needs_attention(self) -> bool:
        return self.condition in ("held", "failed", "doubted")

    @property
    def shown(self) -> dict[str, object]:
        """The fields that a user sees. They do not change when only the file's modification time does."""
        return {name: value for name, value in vars(self).items() if not name.startswith("manifest")}

    @property
    def has_met_an_erasure(self) -> bool:
        """Whether an erasure in force has looked at its raw file. A sensor asks too often to parse the manifest."""
        return '"searched_for":"' in self.manifest or '"unsearchable":"' in self.manifest

    @property
    def is_import(self) -> bool:
        return '"imported":{' in self.manifest

    @property
    def first_loaded_at(self) -> datetime | None:
        """When it was first loaded, which no rebuild or restore moves. This too parses no manifest."""
        return datetime.fromisoformat(found[1]) if (found := LOADED_AT.search(self.manifest)) else None

    @property
    def warned_rules(self) -> dict[str, dict[str, int]]:
        return self.read_manifest().warned_rules if '"warned_rules":{' in self.manifest else {}

    def unread_columns(self, fingerprint: str) -> list[str]:
        """Return the columns that a loaded delivery left unread under the config with this fingerprint."""
        staged = self.read_manifest().staged.get(fingerprint) if self.status == "loaded" else None
        return staged.unknown_columns if staged else []

    def read_manifest(self) -> Manifest:
        return parse_manifest(self.manifest)
