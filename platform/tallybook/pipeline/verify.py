"""Proves that lake, ledger and warehouse agree, trusting nothing but the raw files and the decisions."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace

from pydantic import ValidationError

from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.errors import StagedLostError, StoreError, UsageError, plural
from tallybook.history.replay import Replay
from tallybook.ledger import tables
from tallybook.ledger.base import status_rows
from tallybook.model.timeline import Delivery
from tallybook.pipeline.book import Book, Progress, open_book, silent
from tallybook.pipeline.stage import Stager, checked_raw, stage_raw
from tallybook.project import Project
from tallybook.warehouse import views
from tallybook.warehouse.base import Revision, history_columns


def verify(project: Project, source: Source, progress: Progress = silent) -> list[str]:
    """Each disagreement, as a sentence. It mends none."""
    with open_book(project, source, progress, trust_ledger=False, writing=False) as book:
        in_lake = [finding for delivery in book.timeline.by_sqn.values() for finding in _lake(book, delivery)]
        in_ledger = list(_ledger(book))
        # A damaged lake implies no history to compare with.
        return in_lake + in_ledger + ([] if in_lake else list(_warehouse(book)))


def _label(delivery: Delivery) -> str:
    return f"{delivery.name} (delivery {delivery.sqn})"


def _lake(book: Book, delivery: Delivery) -> Iterator[str]:
    book.progress(f"recounting {delivery.name}")
    book.lake.store.release()
    try:
        checked_raw(book, delivery)
    except StoreError as error:
        yield f"{_label(delivery)}: {error}"
        return
    fingerprint = book.source.fingerprint
    recorded = delivery.manifest.staged.get(fingerprint)
    if recorded is None or recorded.problem:
        if book.timeline.holder(delivery.slot) is delivery:
            yield f"{_label(delivery)}: it has not been staged under the config in force."
        return
    staged, files = stage_raw(book, book.source, delivery)
    if staged.problem:
        yield f"{_label(delivery)}: it cannot be recounted. {staged.problem.reason}"
    elif staged.counts() != recorded.counts():
        yield f"{_label(delivery)}: its manifest says {recorded.counts()}, but a recount gives {staged.counts()}."
    for part, file in files.items():
        # A row that a patch carries over keeps the number that it has in the base. Spark stages no digests.
        apart = ["_tb_row", "_tb_digest"] if recorded.is_in_pieces else ["_tb_row"]
        compared = f"SELECT COLUMNS(lambda name: NOT list_contains([{sql.literals(apart)}], name)) FROM"
        try:
            if not _same_rows(
                book.engine, f"({compared} {book.stored(delivery).scan(part)})", f"({compared} {sql.parquet(file)})"
            ):
                yield f"{_label(delivery)}: its staged {part} are not those of its raw file."
        except StagedLostError as error:
            yield f"{_label(delivery)}: {error}"
        file.unlink()


def _same_rows(engine: Engine, first: str, second: str) -> bool:
    """Of two FROM items."""
    types = engine.types(f"FROM {first}")
    in_one_order = (f"SELECT {sql.names(types)} FROM {rows}" for rows in (first, second))
    return types == engine.types(f"FROM {second}") and not engine.count(_difference(*in_one_order))


def _ledger(book: Book) -> Iterator[str]:
    name, steps = book.source.name, defaultdict(list)
    for step in book.ledger.read(tables.delivery_status, source=name):
        steps[step["delivery_sqn"]].append(step)
    for delivery in book.timeline.by_sqn.values():
        expected, listed = book.entry(delivery), book.published.get(delivery.sqn)
        if listed:  # an earlier release wrote the same manifest without the newer fields
            with suppress(ValidationError):
                listed = replace(listed, manifest=listed.read_manifest().model_dump_json())
        if listed is None:
            yield f"{_label(delivery)}: the ledger does not list it."
        elif replace(listed, manifest_version=expected.manifest_version) != expected:
            fields = [field for field, value in vars(listed).items() if value != getattr(expected, field)]
            yield f"{_label(delivery)}: the ledger differs from the lake in {', '.join(fields)}."
        elif steps[delivery.sqn] != status_rows(name, delivery.manifest):
            yield f"{_label(delivery)}: metadata.delivery_status differs from the lake."


def _warehouse(book: Book) -> Iterator[str]:
    source, warehouse, wanted = book.source, book.warehouse, book.timeline.admitted()
    meaning = warehouse.stored_spec(source.name)
    if meaning is None or meaning.fingerprint != source.fingerprint:
        if meaning or wanted:
            yield f"The warehouse has no history.{source.name} made under the config in force."
        return
    replay = Replay(source, book.engine, warehouse, Stager(book), committed=None)
    for comparison in replay.walk(wanted):
        book.progress(f"replaying {comparison.delivery.name}")
        if comparison.changes != comparison.delivery.manifest.changes:
            yield f"{_label(comparison.delivery)}: its recorded counts are not those that the lake implies."

    def label(sqn: int) -> str:
        known = book.timeline.by_sqn.get(sqn)
        return _label(known) if known else f"Delivery {sqn}, which the lake does not know"

    implied, loaded = {row.delivery_sqn: row for row in replay.revision.added}, warehouse.loaded(source.name)
    for sqn in sorted(implied.keys() | loaded.keys()):
        if implied.get(sqn) != loaded.get(sqn):
            yield f"{label(sqn)}: metadata.loaded differs from the lake."

    try:
        yield from _history(book, replay.revision, label)
    except UsageError as error:
        yield f"history.{source.name} has been altered: {error}"
    else:
        yield from _views(book)


def _history(book: Book, revision: Revision, label: Callable[[int], str]) -> Iterator[str]:
    source, table = book.source, book.warehouse.select(f"SELECT * FROM {views.history(book.source.name)}")
    # JSON is compared as the text that it was stored as.
    types = {name: kind.replace("JSON", "VARCHAR") for name, kind in history_columns(source).items()}
    columns = ", ".join(f"CAST({sql.name(name)} AS {kind}) AS {sql.name(name)}" for name, kind in types.items())
    if book.engine.types(f"FROM {table}").keys() != types.keys():
        raise UsageError("its columns are not those of the config.")
    stored = f"SELECT {columns} FROM {table}"
    expected = book.engine.table(f"{stored} WHERE FALSE")
    for rows in revision.rows:
        book.engine.execute(f"INSERT INTO {expected} {rows}")
    counted = book.engine.rows(f"""
        SELECT delivery_sqn, count(*) FILTER (_tb_first), count(*) FILTER (NOT _tb_first)
        FROM {_difference(stored, f"FROM {expected}")} GROUP BY ALL ORDER BY 1
    """)
    for sqn, extra, missing in counted:
        yield f"{label(sqn)}: the history has {plural(extra, 'row')} that it should not, and lacks {missing:,}."


def _views(book: Book) -> Iterator[str]:
    """A view is judged by its rows, since each warehouse keeps its text in a form of its own."""
    source, select = book.source, book.warehouse.select
    for view, query in {"versions": views.versions_query(source), "current": views.current_query(source)}.items():
        name = f"{source.name}_{view}"
        try:
            with book.engine.scope():
                intact = _same_rows(book.engine, select(f"SELECT * FROM {sql.name('history', name)}"), select(query))
        except UsageError:
            intact = False
        if not intact:
            yield f"history.{name} has been altered or dropped."


def _difference(first: str, second: str) -> str:
    """The rows that only one of two queries gives, with `_tb_first` saying which."""
    return f"""(
        SELECT *, TRUE AS _tb_first FROM (({first}) EXCEPT ALL ({second}))
        UNION ALL SELECT *, FALSE FROM (({second}) EXCEPT ALL ({first}))
    )"""
