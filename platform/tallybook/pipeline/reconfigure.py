"""Puts a changed config into force, unless that would take loaded data out of the history unasked."""

from collections.abc import Iterator
from contextlib import suppress

from tallybook.config.source import Source
from tallybook.config.table_spec import TableSpec
from tallybook.errors import RebuildRefusedError, StoreError, plural, some
from tallybook.history.holds.candidate import loses_too_many
from tallybook.history.replay import Replay
from tallybook.lake.layout import SourceLake, check_format
from tallybook.model.timeline import Delivery, Timeline
from tallybook.pipeline.book import Book
from tallybook.pipeline.stage import Stager
from tallybook.project import Project

MAX_NAMED = 20
NEW_RULES = "This version of Tallybook reads files by newer rules"


def pending_changes(project: Project, source: Source) -> str | None:
    """In words, how the config's meaning differs from the one that the history stands under."""
    store = project.store()
    in_force = SourceLake(store, source.name).read_spec() if check_format(store) else None
    if in_force is None or in_force.fingerprint == source.fingerprint:
        return None
    changes = _changes(in_force, source)
    return f"changed: {some(changes)}" if changes else NEW_RULES


def _changes(old: TableSpec, new: TableSpec) -> list[str]:
    """Return the names of the config's entries that differ."""

    def entries(meaning: TableSpec) -> dict[str, object]:
        stated = meaning.stored_entries()
        stated.pop("reading_rules", None)
        return {f"columns.{name}": column for name, column in stated.pop("columns").items()} | stated

    before, after = entries(old), entries(new)
    changed = [name for name in before | after if before.get(name) != after.get(name)]
    return changed or ([] if list(old.columns) == list(new.columns) else ["the order of columns"])


def adopt_config(book: Book, *, confirmed: bool = False) -> bool:
    """Returns whether the meaning changed. The next load then makes the history again."""
    source = book.configured
    if source.fingerprint == book.source.fingerprint:
        return False
    book.lake.note_trial(source.fingerprint)
    if not confirmed and (losses := list(_losses(book))):
        book.publish()  # the trial has added to the manifests
        more = [f"and {len(losses) - MAX_NAMED} more"] if len(losses) > MAX_NAMED else []
        listed = "".join(f"\n  {loss}" for loss in losses[:MAX_NAMED] + more)
        cause = "The config has changed in a way that" if _changes(book.source, source) else f"{NEW_RULES}, which"
        raise RebuildRefusedError(
            f"{cause} would take loaded data out of the history, so nothing was "
            f"changed:{listed}\nMend the config, or confirm with `tallybook rebuild {source.name} --confirm`."
        )
    book.lake.write_spec(source)
    book.use(source)
    return True


def discard_other_stagings(book: Book) -> None:
    """Once the history stands under one config, what was staged under others is litter."""
    manifests = [delivery.manifest for delivery in book.timeline.by_sqn.values()]
    trials = book.lake.trials()
    others = trials.union(*(manifest.staged for manifest in manifests)) - {book.source.fingerprint}
    stager = Stager(book)
    for delivery in book.timeline.by_sqn.values():
        staged = delivery.manifest.staged
        if staged and book.source.fingerprint not in staged:  # a replaced or retracted one keeps its counts too
            with suppress(StoreError):
                stager.summary(delivery)
    for fingerprint in others - trials:  # so that a crash leaves no litter once no manifest names it
        book.lake.note_trial(fingerprint)
    for manifest in manifests:
        if others & manifest.staged.keys():
            manifest.staged = {f: staged for f, staged in manifest.staged.items() if f not in others}
            book.save(manifest)
    if others:
        book.confirm_current()  # another process may have staged under one of them meanwhile
    for fingerprint in others:
        book.lake.discard_staged(fingerprint)
    if book.source.wrangle:  # a crash may have left some of a delivery that needs no staging any more
        book.lake.discard_chunks(book.source.fingerprint)
    if trials or others:
        book.lake.forget_trials()


def _losses(book: Book) -> Iterator[str]:
    timeline = Timeline(book.configured, (delivery.manifest for delivery in book.timeline.by_sqn.values()))
    old, new = Stager(book), Stager(book, book.configured)
    losses = list(_lost_deliveries(book, timeline, old, new))
    yield from losses or _lost_live_rows(book, timeline, new)


def _lost_live_rows(book: Book, timeline: Timeline, tables: Stager) -> Iterator[str]:
    """Every row may still be good, and yet few be live: a delta that is read as a snapshot deletes all the others."""
    source = book.configured
    before = sum(c.inserted - c.deleted for delivery in book.timeline.admitted() if (c := delivery.manifest.changes))
    with book.engine.scope():
        replay = Replay(source, book.engine, book.warehouse, tables, None, tables.spark)
        after = sum(c.changes.inserted - c.changes.deleted for c in replay.walk(timeline.admitted()))
    if after * 2 < before or loses_too_many(source, before - after, before):
        yield f"{source.name}_current would have {plural(after, 'row')}, where it has {before:,}."


def _lost_deliveries(book: Book, timeline: Timeline, old: Stager, new: Stager) -> Iterator[str]:
    for loaded in book.timeline.admitted():
        delivery = timeline.by_sqn[loaded.sqn]
        if delivery.dating.error:
            yield f"{delivery.name}: {delivery.dating.error}"
        elif rival := timeline.replacement(delivery):
            yield f"{delivery.name}: It would have the as_of of {rival.name}, and be replaced by it."
        elif problem := new.summary(delivery).problem:
            yield f"{delivery.name}: {problem.reason}"
        elif rows := _newly_rejected(book, old, new, delivery):
            causes = "; ".join(map(str, new.summary(delivery).causes))
            yield f"{delivery.name}: {plural(rows, 'loaded row')} would be rejected: {causes}."


def _newly_rejected(book: Book, old: Stager, new: Stager, delivery: Delivery) -> int:
    if not new.summary(delivery).rejected or not old.summary(delivery).rejected:
        return new.summary(delivery).rejected
    return book.engine.count(f'{new.scan(delivery, "rejects")} ANTI JOIN {old.scan(delivery, "rejects")} USING ("row")')
