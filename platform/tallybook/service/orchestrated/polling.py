"""Tells an orchestrator whether a source needs a run, or has old files to compress.

Nothing here takes a lock or opens the warehouse.
"""

import hashlib
import os
import time
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.entry import Entry
from tallybook.adapters.origins import open_origin
from tallybook.adapters.origins.base import ListedFile, ListingRequest
from tallybook.adapters.origins.pattern import Pattern
from tallybook.adapters.origins.writers import has_writer
from tallybook.config.base import from_environment
from tallybook.config.source import Source
from tallybook.errors import TallybookError, UnavailableError, UsageError, plain_system_errors
from tallybook.load.fetch import arrivals, known_of
from tallybook.load.intake import Arrival
from tallybook.model.manifest import Manifest
from tallybook.project import Project
from tallybook.service.upkeep.compacting import due
from tallybook.service.upkeep.old_files import old_entries


def with_known(request: ListingRequest, entries: Iterable[Entry]) -> ListingRequest:
    """Return the request with what the lake already has, so that the origin can skip those files."""
    return replace(request, known=known_of(entry.read_manifest() for entry in entries))


def list_origin(source: Source, root: Path, request: ListingRequest) -> list[ListedFile]:
    with plain_system_errors():
        return open_origin(source, root, request).listing()


def is_in_folder(source: Source) -> bool:
    """Return whether each delivery is one file in a folder of this machine, which is cheap to list."""
    return _lists_plain_files(source) and "://" not in os.path.expandvars(source.files)


def _lists_plain_files(source: Source) -> bool:
    """Return whether each delivery is one file that the pattern in `files` matches."""
    has_hooks = source.script and source.script.hooks & {"list_files", "extract"}
    return bool(source.files) and not (has_hooks or source.parts or source.lists_only_news)


def has_delivered(source: Source, root: Path, entries: Iterable[Entry]) -> bool:
    """Return whether any delivery came from where the config now looks. That tells an emptied inbox from a typo."""
    if not _lists_plain_files(source):
        return any(entries)

    def path_of(location: str) -> str:
        _, is_remote, address = location.partition("://")
        if is_remote:
            return "/" + address.partition("/")[2].lstrip("~/")
        return os.path.abspath(root / os.path.expanduser(location))  # noqa: PTH100, PTH111 (as in a folder's places)

    def is_match(pattern: Pattern, manifest: Manifest) -> bool:
        folder = path_of(pattern.folder).rstrip("/") + "/"
        path = path_of(manifest.place) if manifest.place else folder + manifest.name
        return path.startswith(folder) and pattern.matches(path.removeprefix(folder))

    files = from_environment(source.files)
    patterns = [Pattern.parse(files), Pattern.parse(files.rstrip("/") + "/")]  # `files` may name a folder
    if source.wrappers:  # a place has the file's new name, which may lack the ending
        patterns += [Pattern.parse(source.delivery_name(files)), Pattern.parse(files.removesuffix(".*"))]
    manifests = (entry.read_manifest() for entry in entries)
    return any(is_match(pattern, manifest) for manifest in manifests for pattern in patterns)


def is_open_for_writing(listed: ListedFile) -> bool | None:
    """Return whether a process is writing a file that a folder listed, or None if that cannot be known."""
    return has_writer(listed.address) if listed.address else None


def new_files(source: Source, listing: Iterable[ListedFile], entries: Iterable[Entry]) -> list[Arrival]:
    return arrivals(source, listing, (entry.read_manifest() for entry in entries))


class OriginReader:
    """Lists an origin, and compares its files with deliveries. It stores nothing."""

    def __init__(self, source: Source, root: Path) -> None:
        self._origin = open_origin(source, root)

    def listing(self) -> list[ListedFile]:
        return self._origin.listing()

    def has_same_bytes(self, listed: ListedFile, entry: Entry, seconds: float) -> bool:
        """Return whether a listed file is found to have a delivery's bytes, by reading it for at most `seconds`."""
        checksum, size, deadline = hashlib.sha256(), 0, time.monotonic() + seconds
        for chunk in self._origin.fetch(listed):
            if (size := size + len(chunk)) > entry.size or time.monotonic() > deadline:
                return False
            checksum.update(chunk)
        return checksum.hexdigest() == entry.checksum


def has_become_due(source: Source, entry: Entry) -> bool:
    """Return whether a delivery that arrived before its date can be loaded now."""
    problem = entry.read_manifest().problem
    is_early = entry.status == "pending" and problem is not None and problem.rule == "early"
    return is_early and entry.position[0] <= datetime.now(UTC) + source.as_of.lag


def held_referrers(project: Project, name: str) -> list[str]:
    """Return the sources that reference this one and have a held delivery, which its new rows may release."""
    with project.ledger() as ledger:
        held = {row["source"] for row in ledger.read(tables.delivery, status="held")}
    referrers = []
    for other in held:
        with suppress(UsageError):  # a missing or broken config is not this source's error
            if name.lower() in project.source(other).referenced:
                referrers.append(other)
    return referrers


def referenced_deliveries(project: Project, source: Source) -> set[tuple[str, int]]:
    """Return the source and sqn of each loaded delivery of the sources that this one references."""
    if not (others := [name for name in project.source_names if name.lower() in source.referenced]):
        return set()
    with project.ledger() as ledger:
        return {(name, e.delivery_sqn) for name in others for e in ledger.entries(name) if e.status == "loaded"}


def files_to_compress(
    project: Project, names: Iterable[str], compacted: dict[str, str], seconds: float
) -> tuple[dict[str, list[str]], list[str]]:
    """Return the keys of the raw files to compress in each enabled source, and the errors. Stop after `seconds`.

    For each source with none waiting, `compacted` gets a digest of its old deliveries. Its lake is not listed again
    while that digest stays the same.
    """
    found, problems, deadline = {}, [], time.monotonic() + seconds
    with project.ledger() as ledger:
        for name in names:
            if time.monotonic() > deadline:
                break
            try:
                with plain_system_errors():
                    old = old_entries(entries := ledger.entries(name))
                    state = hashlib.sha256(repr([entry.manifest_version for entry in old]).encode()).hexdigest()[:10]
                    if not old or compacted.get(name) == state or not (source := project.source(name)).enabled:
                        continue
                    if files := due(project, source, entries):
                        found[name] = [file.key for file in files]
                    else:
                        compacted[name] = state
            except TallybookError as error:
                problems.append(f"{name}: {error}")
                if isinstance(error, UnavailableError):  # the store is down for the other sources too
                    break
    return found, problems
