"""Lets one project at a time write a source's part of the lake. Any other may read it, and restore a warehouse."""

import hashlib
import os
import socket
from contextlib import suppress
from pathlib import Path

from tallybook.adapters.lake import layout
from tallybook.adapters.lake.source_lake import Loader, SourceLake
from tallybook.adapters.lake.store import Store, write_conflict
from tallybook.adapters.ledger import tables
from tallybook.adapters.origins import open_origin
from tallybook.config.settings import DEFAULT
from tallybook.errors import NotWriterError, TallybookError
from tallybook.project import Project


class Ownership:
    """Whether a project is the writer of a source. `refusal` is None if it is, or if it may become so unasked."""

    def __init__(self, project: Project, store: Store, name: str) -> None:
        self._project, self._name, self._lake = project, name, SourceLake(store, name)
        self._ours, self._recorded = describe(project), self._lake.loaders()
        self._writers = [loader for loader in self._recorded if loader.is_owner]
        is_writer = self._is_recorded() or self._is_unused() or (not self._writers and self._is_unrecorded_writer())
        self.refusal = None if is_writer else self._refusal()

    @property
    def is_unrecorded(self) -> bool:
        """Whether this project is refused although the lake names no writer."""
        return bool(self.refusal) and not self._writers

    def require(self) -> None:
        if self.refusal:
            raise self.refusal

    def confirm(self) -> None:
        """Raise unless this project is still the writer. Another may have claimed the source, and has its own lock."""
        if self._lake.loaders() != self._recorded:
            now = Ownership(self._project, self._lake.store, self._name)
            now.require()
            if now._writers and not now._is_recorded():  # two projects have begun a new source at once
                raise write_conflict(f"{self._name}/loaders")

    def record(self, store: Store) -> None:
        """Name this project as the only writer, through a store that is open for writing.

        A worker that shares the writer's ledger needs no record of its own.
        """
        stores = [(loader.ledger, loader.lake, loader.has_base) for loader in self._writers]
        if stores != [(self._ours.ledger, self._ours.lake, self._ours.has_base)]:
            SourceLake(store, self._name).write_loader(self._ours, replacing=self._recorded)
            self._recorded = self._writers = [self._ours]

    def _is_recorded(self) -> bool:
        return any(map(self._is_us, self._writers))

    def _is_unused(self) -> bool:
        """Return whether the source has nothing to protect yet, so that any project may begin it."""
        return not (self._lake.manifests.versions() or self._lake.read_erasures().records)

    def _is_us(self, writer: Loader) -> bool:
        ours = self._ours
        # Format 2 recorded neither the lake nor the environment.
        has_other_lake = writer.lake != ours.lake if writer.lake else writer.folder != ours.folder
        if writer.has_base == ours.has_base and has_other_lake and self._has_lake_in_folder():
            return True  # the folder was copied or moved with its lake
        return is_same_project(self._project, writer)

    def _has_lake_in_folder(self) -> bool:
        root = self._project.root
        return Path(self._project.settings.address("lake", root)).is_relative_to(root)

    def _is_unrecorded_writer(self) -> bool:
        """Decide about a source that an earlier release has loaded without recording its writer."""
        if self._ours.has_base:
            return False
        return self._has_lake_in_folder() or self._has_loaded() or self._has_a_fetched_file()

    def _has_loaded(self) -> bool:
        """Return whether the project's own stores show that it has loaded the source, and not only restored it."""
        if any(reader.ledger == self._ours.ledger for reader in self._recorded):
            return False
        with self._project.ledger() as ledger:
            if ledger.entries(self._name):
                return bool(ledger.read(tables.source, name=self._name))
        with self._project.open_stores() as stores:
            return bool(stores.warehouse.loaded(self._name))

    def _has_a_fetched_file(self) -> bool:
        """Return whether the project's folder still has one of the very files that the lake's deliveries came from."""
        with suppress(TallybookError):  # a run reports a missing config or origin
            source = self._project.source(self._name)
            if source.files and "://" not in os.path.expandvars(source.files):
                listing = open_origin(source, self._project.root).listing()
                own = {(file.name, file.version) for file in listing if (file.place or "").startswith("./")}
                manifests = map(self._lake.manifests.read, self._lake.manifests.versions() if own else ())
                return any((manifest.name, manifest.origin_version) in own for manifest in manifests)
        return False

    def _refusal(self) -> NotWriterError:
        other = "".join(f" ({w.folder} on {w.host}, environment {w.env or DEFAULT})" for w in self._writers[-1:])
        return NotWriterError(
            f"Another project{other} writes {self._name} in this lake, so this one has changed nothing there. To try "
            "files, configs or decisions on that data, use an environment with `based_on` and a lake of its own. If "
            f"this project has taken the other's place, run `tallybook claim {self._name}` once."
        )


def is_same_project(project: Project, writer: Loader) -> bool:
    """Return whether a recorded writer is this project, even if its folder has moved. A copy of the folder is not."""
    ours = describe(project)
    if writer.has_base != ours.has_base:
        return False
    if writer.ledger == ours.ledger:  # the two share their locks, like the workers of one deployment
        return True
    if writer.host != ours.host:
        return False
    if writer.folder == ours.folder:
        return (writer.env or DEFAULT) == ours.env
    # A ledger in the project's folder has moved with it. One outside would have been recognised above.
    had_our_ledger = writer.ledger == _digest(project.settings.address("ledger", Path(writer.folder)))
    return had_our_ledger and _is_gone(Path(writer.folder, "configs"))


def only_reads(project: Project, name: str) -> bool:
    """Return whether another project is known to write a source. Nothing is known while the lake is out of reach."""
    with suppress(TallybookError, OSError):
        return bool(Ownership(project, project.store(), name).refusal)
    return False


def claim(project: Project, name: str) -> None:
    """Make this project the writer of a source, in place of any other."""
    store = project.store()
    if name in store.folders():  # the first project to run a new source becomes its writer
        with store.scratch(name):
            layout.mark(store)
            Ownership(project, store, name).record(store)


def _is_gone(folder: Path) -> bool:
    try:
        folder.stat()
    except OSError as error:  # another user's folder may be there, but closed to this one
        return isinstance(error, FileNotFoundError)
    return False


def describe(project: Project) -> Loader:
    settings = project.settings
    return Loader(
        folder=str(project.root),
        host=socket.gethostname(),
        env=settings.env,
        ledger=_digest(settings.address("ledger", project.root)),
        lake=_digest(settings.address("lake", project.root)),
        has_base=settings.base is not None,
    )


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="replace")).hexdigest()[:16]
