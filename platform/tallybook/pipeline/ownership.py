"""Keeps a second project that is pointed at a lake from adding its own files to a source's history.

The lake records each project that may add deliveries to a source. Any project may restore a warehouse from it.
"""

import hashlib
import os
import socket
from pathlib import Path

from tallybook.config.source import Source
from tallybook.errors import UsageError
from tallybook.lake.layout import Loader, SourceLake
from tallybook.origins import open_origin
from tallybook.origins.base import OriginError
from tallybook.pipeline.delivery_log import DeliveryLog
from tallybook.project import Project, Stores


def claim(project: Project, source: Source) -> None:
    """Record that this project may add deliveries to a source."""
    store = project.store()
    if (lake := SourceLake(store, source.name)).manifest_versions():  # any project may begin a source
        with store.scratch(source.name):
            _record(lake, _describe(project, source))


def shares_owners_lock(project: Project, source: Source, lake: SourceLake) -> bool:
    """Return whether this project has the ledger, and so the lock, of a project that may add deliveries."""
    ledger = _describe(project, source).ledger
    return any(loader.is_owner and loader.ledger == ledger for loader in lake.loaders())


def _record(lake: SourceLake, ours: Loader) -> None:
    """Record an owner. It replaces those whose folder has gone, so that no third project can pass for them."""
    lake.write_loader(ours)
    for other in lake.loaders():
        if other.is_owner and other.folder != ours.folder and _is_continued_by(other, ours):
            lake.write_loader(other.model_copy(update={"is_owner": False}))


def check_ownership(project: Project, source: Source, stores: Stores, log: DeliveryLog, has_entries: bool) -> None:
    """Set the log's `refusal` unless this project may add deliveries. `has_entries` says if its ledger lists any."""
    ours, recorded = _describe(project, source), log.lake.loaders()
    if ours in recorded:
        return
    owners = [loader for loader in recorded if loader.is_owner]
    alike = [owner for owner in owners if owner.has_base == ours.has_base]
    is_inside = Path(project.settings.address("lake", project.root)).is_relative_to(project.root)
    has_own_lake = is_inside and (bool(alike) or not ours.has_base)  # as when a folder is copied with its lake
    if has_own_lake or not log.timeline.by_sqn or any(_is_continued_by(owner, ours) for owner in alike):
        _record(log.lake, ours)
        return
    if any(ours.ledger == owner.ledger or ours.origin == owner.origin for owner in alike):
        return  # a worker of the same deployment, or a project that fetches the very same files
    if not owners and not ours.has_base:  # an earlier release recorded no projects
        stranger = ours.model_copy(update={"is_owner": False})
        has_only_restored = any(loader.ledger == ours.ledger for loader in recorded)
        has_loaded = not has_only_restored and (has_entries or bool(stores.warehouse.loaded(source.name)))
        is_local = _origin(project, source).startswith(f"{project.root}/")
        if has_loaded or (is_local and _has_a_fetched_file(project, source, log)):
            log.lake.write_loader(ours)
            return
        if stranger not in recorded:  # so that the ledger which this run restores is no evidence later
            log.lake.write_loader(stranger)
        if not is_local:
            return  # its files do not come from its own folder
    other = f" ({owners[0].folder} on {owners[0].host})" if owners else ""
    log.refusal = UsageError(
        f"Another project{other} has loaded {source.name} into this lake, so no file of this one was added. To try "
        "files or configs on that data, use an environment with `based_on` and a lake of its own. If this project "
        "has taken the other's place, run `tallybook claim` once."
    )


def _has_a_fetched_file(project: Project, source: Source, log: DeliveryLog) -> bool:
    """Return whether the project's folder still has one of the very files that the lake's deliveries came from."""
    fetched = {(manifest.name, manifest.origin_version) for manifest in log.timeline.manifests}
    try:
        return any((file.name, file.version) in fetched for file in open_origin(source, project.root).listing())
    except OriginError:  # fetching reports it
        return False


def _is_continued_by(owner: Loader, ours: Loader) -> bool:
    """Return whether this is the owner's folder, or one that has replaced it on the same machine."""
    return owner.folder == ours.folder or (owner.host == ours.host and _is_gone(Path(owner.folder, "configs")))


def _is_gone(folder: Path) -> bool:
    try:
        folder.stat()
    except OSError as error:  # another user's folder may be there, but closed to this one
        return isinstance(error, FileNotFoundError)
    return False


def _origin(project: Project, source: Source) -> str:
    origin = os.path.expandvars(source.files or source.origin)
    is_folder = source.files and "://" not in origin
    return os.path.normpath(project.root / Path(origin).expanduser()) if is_folder else origin


def _describe(project: Project, source: Source) -> Loader:
    return Loader(
        folder=str(project.root),
        host=socket.gethostname(),
        ledger=_digest(project.settings.address("ledger", project.root)),
        origin=_digest(_origin(project, source)),
        has_base=project.settings.base is not None,
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
