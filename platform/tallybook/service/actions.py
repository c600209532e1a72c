"""What users ask for. The CLI and Dagster both call these."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from tallybook.config.headers import not_ignored
from tallybook.config.source import Source
from tallybook.errors import RebuildRefusedError, TallybookError, UsageError, some, suggest
from tallybook.ledger.entry import Entry
from tallybook.model.timeline import Delivery
from tallybook.origins.base import OriginError
from tallybook.pipeline.book import Book, Progress, open_book, silent
from tallybook.pipeline.fetch import fetch
from tallybook.pipeline.load import Loader
from tallybook.pipeline.quality import warnings
from tallybook.pipeline.reconfigure import adopt_config, discard_other_stagings
from tallybook.project import Project


@dataclass
class Outcome:
    """What an action did to one source."""

    source: str
    entries: list[Entry] = field(default_factory=list)  # all of its deliveries, in the order in which they apply
    changed: list[Entry] = field(default_factory=list)  # those of them that are new, or not as they were
    notes: list[str] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)


def run(project: Project, source: Source, progress: Progress = silent) -> Outcome:
    """Fetch, stage and load whatever is new."""
    with _acting(project, source, progress) as (book, outcome):
        try:
            fetched = fetch(book)
            outcome.notes += fetched.notes
            outcome.errors += fetched.errors
        except OriginError as error:  # what the lake has can be loaded all the same
            outcome.errors.append(error)
        if load(book):
            outcome.notes.append("The history was made again from the raw files, for a new config or new rules.")
    return outcome


def load(book: Book) -> bool:
    """Load what the lake has, under the config as it is now. Returns whether a loaded history was remade."""
    try:
        remade = adopt_config(book) and bool(book.timeline.admitted())
    except RebuildRefusedError:
        Loader(book).settle()  # a lost warehouse is still restored, as it was
        raise
    Loader(book).load()
    discard_other_stagings(book)
    book.publish()
    return remade


def accept(project: Project, source: Source, file: str, sqn: int | None = None, progress: Progress = silent) -> Outcome:
    """Load a delivery although it is held, or was retracted or replaced."""
    with _acting(project, source, progress) as (book, outcome):
        sqn = _find(book, file, sqn).sqn
        adopt_config(book)
        loader, delivery = Loader(book), book.timeline.by_sqn[sqn]
        loader.settle()
        if book.timeline.status(delivery) == "loaded":
            outcome.notes.append(f"{delivery.name} is loaded already.")
        elif problem := loader.admit(delivery, accepted=True):
            book.publish()  # it may have been staged for the first time
            raise TallybookError(f"{delivery.name} cannot be accepted. {problem.reason}")
        load(book)
    return outcome


def retract(
    project: Project, source: Source, file: str, sqn: int | None = None, progress: Progress = silent
) -> Outcome:
    """Take a delivery out of the history, or out of the queue. Its raw file stays."""
    with _acting(project, source, progress) as (book, outcome):
        manifest = _find(book, file, sqn).manifest
        if manifest.retracted:
            outcome.notes.append(f"Delivery {manifest.sqn} is retracted already. --sqn picks another version.")
        else:
            Loader(book).settle()  # if the warehouse is out of reach, better to decide nothing
            manifest.retracted = True
            manifest.note("retracted")
            book.save(manifest)
        try:
            load(book)
        except RebuildRefusedError as error:  # retracting the files that it names is one way to mend that
            outcome.notes.append(str(error))
    return outcome


def rebuild(project: Project, source: Source, confirmed: bool = False, progress: Progress = silent) -> Outcome:
    """Make the staged tables, the history and the ledger again from the raw files and the decisions."""
    with _acting(project, source, progress, trust_ledger=False) as (book, outcome):
        book.published.clear()
        just_staged = adopt_config(book, confirmed=confirmed)
        loader = Loader(book)
        for delivery in [] if just_staged else book.timeline.by_sqn.values():
            if source.fingerprint in delivery.manifest.staged:
                loader.stager.stage(delivery)
        loader.settle(anew=True)
        load(book)
        outcome.notes.append("The history was made again from the raw files.")
    return outcome


@contextmanager
def _acting(
    project: Project, source: Source, progress: Progress, trust_ledger: bool = True
) -> Iterator[tuple[Book, Outcome]]:
    """What was done before an error is still reported, so the error goes into the outcome."""
    outcome = Outcome(source.name)
    with open_book(project, source, progress, trust_ledger=trust_ledger) as book:
        before = {sqn: entry.standing for sqn, entry in book.published.items()}
        try:
            yield book, outcome
        except TallybookError as error:
            outcome.errors.append(error)
        outcome.entries = sorted(book.published.values(), key=lambda entry: (entry.position, entry.delivery_sqn))
        outcome.changed = [entry for entry in outcome.entries if entry.standing != before.get(entry.delivery_sqn)]
        outcome.notes += _remarks(book, outcome.changed)
        try:
            outcome.notes += warnings(book, outcome.changed)
        except TallybookError as error:
            outcome.errors.append(error)


def _remarks(book: Book, entries: list[Entry]) -> Iterator[str]:
    loaded = [book.timeline.by_sqn[entry.delivery_sqn] for entry in entries if entry.status == "loaded"]
    found = [staged for d in loaded if (staged := d.manifest.staged.get(book.source.fingerprint))]
    if unknown := not_ignored((name for staged in found for name in staged.unknown_columns), book.source.ignore):
        yield (
            f"Columns that the config does not know were left in the raw files: {some(unknown)}. "
            "Add each to `columns` or to `ignore`."
        )
    if skipped := sum(staged.skipped_lines for staged in found):
        yield f"Lines passed over as a title or a footer: {skipped:,}."
    if rejected := sum(staged.rejected for staged in found):
        causes = dict.fromkeys(f"{cause.column or 'a row'} {cause.rule}" for staged in found for cause in staged.causes)
        why = "; ".join(list(causes)[:3])
        yield f"Rejected rows: {rejected:,} ({why}). See `tallybook rejects {book.source.name}`."


def _find(book: Book, file: str, sqn: int | None) -> Delivery:
    """FILE is a delivery's name, or a path that ends in it, as a shell completes one."""
    deliveries = list(book.timeline.by_sqn.values())
    name = max((d.name for d in deliveries if f"/{file}".endswith(f"/{d.name}")), key=len, default=None)
    if name is None:
        raise UsageError(f"There is no delivery '{file}'. {suggest(file, (d.name for d in deliveries))}")
    versions = {d.sqn: d for d in deliveries if d.name == name}
    if sqn is not None and sqn not in versions:
        raise UsageError(f"{name} has no version with sqn {sqn}. Choose from: {some(map(str, versions))}.")
    return versions[sqn or max(versions)]
