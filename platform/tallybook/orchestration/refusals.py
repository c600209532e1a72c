"""The files that a run has refused. The sensor starts no further run for them, and keeps reporting them."""

import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

import dagster as dg
from pydantic import BaseModel, TypeAdapter

from tallybook.adapters.origins.base import ListedFile, RefusedError
from tallybook.config.source import Source
from tallybook.load.intake import Arrival
from tallybook.orchestration.naming import named
from tallybook.orchestration.partitions import config_digest, digest

REFUSAL_SECONDS = 86_400  # an origin may mend a file and still list the same version


class Refusal(BaseModel):
    message: str
    until: float


BY_FILE = TypeAdapter(dict[str, Refusal])


class Refusals:
    """A refusal holds until the file, the config, one of its variables or a file that its wrappers read changes."""

    def __init__(self, instance: dg.DagsterInstance, source: Source, root: Path) -> None:
        self._storage, self._key = instance.daemon_cursor_storage, named(f"refused_files/{source.name}")
        changes = []
        for path in (path for wrapper in source.wrappers for path in wrapper.paths(root)):
            with suppress(OSError):
                changes.append(digest(path.read_bytes().hex()))
        self._setup = source.digest, changes, config_digest(source)

    def record(self, errors: Iterable[Exception]) -> None:
        until = time.time() + REFUSAL_SECONDS
        refused = ((error.listed, str(error)) for error in errors if isinstance(error, RefusedError))
        if new := {self._digest(listed): Refusal(message=said, until=until) for listed, said in refused if listed}:
            self._storage.set_cursor_values({self._key: BY_FILE.dump_json(self._read() | new).decode()})

    def split(self, arrivals: list[Arrival]) -> tuple[list[Arrival], list[str]]:
        """Return the arrivals that are worth a run, and why each of the others is not."""
        if not (arrivals and (refusals := self._read())):
            return arrivals, []
        found = [(arrival, refusals.get(self._digest(arrival.listed))) for arrival in arrivals]
        return [arrival for arrival, refusal in found if not refusal], [r.message for _, r in found if r]

    def _digest(self, listed: ListedFile) -> str:
        return digest(listed.name, listed.version, self._setup)

    def _read(self) -> dict[str, Refusal]:
        stored = BY_FILE.validate_json(self._storage.get_cursor_values({self._key}).get(self._key, "{}"))
        return {file: refusal for file, refusal in stored.items() if time.time() < refusal.until}
