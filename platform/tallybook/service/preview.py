"""What a file would do: the pipeline's own steps, on a lake that forgets and a warehouse that is only read."""

import glob
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.errors import RebuildRefusedError, UnreadableError, UsageError, some
from tallybook.history.replay import Replay
from tallybook.lake.overlay import Overlay
from tallybook.ledger import open_ledger
from tallybook.model.manifest import Changes, Problem, Staged
from tallybook.model.timeline import Delivery
from tallybook.origins.pattern import Pattern
from tallybook.pipeline.book import Book, Progress, silent
from tallybook.pipeline.fetch import fetch
from tallybook.pipeline.load import Loader
from tallybook.pipeline.reconfigure import adopt_config
from tallybook.project import Project, Stores
from tallybook.warehouse.base import Loaded, Revision


@dataclass
class Preview:
    delivery: Delivery
    staged: Staged
    problem: Problem | None = None  # why it would not be loaded
    after: Delivery | None = None  # the delivery before it in time
    changes: Changes | None = None  # if it were loaded, be it by `accept`
    # Engine tables, which last as long as the workbench.
    changed_rows: str | None = None
    rejected_rows: str | None = None
    notes: list[str] = field(default_factory=list)


def preview(project: Project, stores: Stores, source: Source, file: str, progress: Progress = silent) -> Preview:
    """`file` is a path, or a name at the source's origin. `stores` is one for reading."""
    source, name = _offering(project.root, source, file)
    engine, notes = stores.engine, []
    with closing(open_ledger(str(engine.file(".sqlite")), project.root, 0)) as ledger:
        ledger.prepare()
        overlaid = replace(stores, lake=Overlay(stores.lake, engine.file(".lake")))
        book = _UnlockedBook(project, source, ledger, overlaid, progress, trust_ledger=False)
        try:
            if adopt_config(book):
                notes.append("The config has changed: this is against the history as `run` would make it again.")
        except RebuildRefusedError as refusal:
            notes.append(f"`run` would stop before this file. {refusal}")
            adopt_config(book, confirmed=True)
        delivery = _arrive(book, name, notes)
        found = _Rehearsal(book).of(delivery)
    found.notes[:0] = notes
    return found


def _offering(root: Path, source: Source, file: str) -> tuple[Source, str]:
    """A source whose origin has the file, and the file's name there, which may date it."""
    pattern, path = Pattern.parse(source.files), Path(file).absolute()
    if not path.is_file():
        return source, file.removeprefix(pattern.folder).rstrip("/")
    script = source.script and replace(source.script, hooks=source.script.hooks & {"wrangle"})
    source = source.model_copy(update={"script": script, "parts": None})  # the file is here, and is one
    folder, path = (root / Path(pattern.folder).expanduser()).resolve(), path.parent.resolve() / path.name
    if source.files and path.is_relative_to(folder) and pattern.matches(name := path.relative_to(folder).as_posix()):
        return source, name
    files = glob.escape(str(path))
    return source.model_copy(update={"files": files}), str(path).removeprefix(Pattern.parse(files).folder)


def _arrive(book: Book, name: str, notes: list[str]) -> Delivery:
    fetched = fetch(book, only=[name])
    if fetched.errors:
        raise fetched.errors[0]
    if fetched.deliveries:
        return fetched.deliveries[0]
    name = fetched.names.get(name, name)
    if not (versions := [delivery for delivery in book.timeline.by_sqn.values() if delivery.name == name]):
        raise UsageError(f"There is no file {name}, here or at the origin. Hidden and half-written files do not count.")
    known = versions[-1]
    notes.append(f"It has arrived before, as delivery {known.sqn}, which is {book.timeline.status(known)}.")
    return known


class _UnlockedBook(Book):
    def refuse_a_warehouse_ahead(self, loaded: dict[int, Loaded]) -> None:
        """A run may be loading meanwhile. The rehearsal then goes by the lake alone."""


class _Rehearsal(Loader):
    """Judges as a load does, and commits nothing."""

    def __init__(self, book: Book) -> None:
        super().__init__(book)
        self._standing = self._admitted_and_loadable()
        self._table_is_usable &= {delivery.sqn for delivery in self._standing} == set(self._loaded)

    def of(self, delivery: Delivery) -> Preview:
        found = Preview(delivery, self.stager.summary(delivery), self._obstacle(delivery))
        found.notes += self._unknown_names(found)
        if found.problem:
            return found
        if found.staged.rejected:
            found.rejected_rows = self._book.engine.table(f"FROM {self.stager.scan(delivery, 'rejects')}")
        self._compare(found)
        holder = self._timeline.holder(delivery.slot)
        if delivery not in self._standing:
            found.problem = self._blocked(delivery) or self.admit(delivery)
            if holder and not found.problem:
                found.notes.append(f"It would replace delivery {holder.sqn}, {holder.name}.")
        return found

    def _unknown_names(self, found: Preview) -> list[str]:
        """Say what the file has that no column reads. Unlike logs, a preview may show names that could be data."""
        from tallybook.formats.base import RecordsNotFoundError  # other commands start without Arrow

        try:
            names = not_ignored(self.stager.unread_names(found.delivery), self._source.ignore)
        except RecordsNotFoundError as error:
            return [error.for_console]
        except UnreadableError:
            return []  # the verdict gives the cause
        return [f"Columns that the config does not name: {some((name[:100] for name in names), 30)}."] if names else []

    def _compare(self, found: Preview) -> None:
        book, delivery = self._book, found.delivery
        before = [d for d in self._standing if d.position < delivery.position and d.slot != delivery.slot]
        replay = Replay(
            self._source, book.engine, book.warehouse, self.stager, before if self._table_is_usable else None
        )
        *_, comparison = replay.walk([*before, delivery])
        found.after, found.changes = before[-1] if before else None, comparison.changes
        found.changed_rows = book.engine.table(f"""
            SELECT change_indicator, {sql.names(self._source.columns)}
            FROM ({" UNION ALL ".join(replay.revision.rows)}) WHERE delivery_sqn = {delivery.sqn}
        """)

    def _blocked(self, delivery: Delivery) -> Problem | None:
        stuck = [d for d in self._timeline.waiting() if d.position < delivery.position and d.manifest.problem]
        stuck = [d for d in stuck if not self._timeline.holder(d.slot)]
        if self._source.load != "delta" or not stuck:
            return None
        return Problem(status="pending", rule="waiting", reason=f"It waits for {stuck[0].name}, which comes before it.")

    def _committed(self) -> list[Delivery]:
        return self._standing

    def _commit(self, revision: Revision, started: float) -> None:
        """This is where a load would write."""
