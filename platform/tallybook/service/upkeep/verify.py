"""Proves that lake, ledger and warehouse agree, trusting nothing but the raw files and the decisions."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Self

from pydantic import ValidationError

from tallybook.adapters.ledger import tables
from tallybook.adapters.ledger.base import status_rows
from tallybook.adapters.warehouse import metadata, relations, views
from tallybook.adapters.warehouse.revision import Revision
from tallybook.config.source import Source
from tallybook.core import sql
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress, ProgressFactory, unwatched
from tallybook.errors import StagedLostError, StoreError, TallybookError, UsageError, plural, recording_errors
from tallybook.history.replay import Replayer
from tallybook.load.reconfigure import NEW_RULES
from tallybook.load.run import SourceRun, open_source
from tallybook.model.timeline import Delivery
from tallybook.project import Project

if TYPE_CHECKING:
    from tallybook.marts.verify import MartComparison
    from tallybook.service.upkeep.verify_outputs import TableVerification


@dataclass
class Verification:
    """The result of verifying one source or mart."""

    name: str
    is_mart: bool = False
    disagreements: list[str] = field(default_factory=list)  # between a source's lake, ledger and warehouse
    days: "MartComparison | None" = None  # how a mart's days compare with a fresh build
    errors: list[TallybookError] = field(default_factory=list)  # why it could not be verified

    @property
    def exit_code(self) -> int:
        differs = self.disagreements or (self.days and (self.days.different or self.days.stray_rows))
        return max((error.exit_code for error in self.errors), default=int(bool(differs)))


@dataclass
class VerifyResult:
    """All that `verify` has found. It has names and counts, and never a cell's value."""

    sources: list[Verification] = field(default_factory=list)
    marts: list[Verification] = field(default_factory=list)
    outputs: "list[TableVerification]" = field(default_factory=list)

    @classmethod
    def of(cls, results: "Iterable[Verification | TableVerification]") -> Self:
        found = cls()
        for result in results:
            if isinstance(result, Verification):
                (found.marts if result.is_mart else found.sources).append(result)
            else:
                found.outputs.append(result)
        return found

    @property
    def exit_code(self) -> int:
        return max([0, *(r.exit_code for r in self.sources + self.marts), *(r.exit_code for r in self.outputs)])

    @property
    def ok(self) -> bool:
        return not self.exit_code


def verify(
    project: Project, names: Sequence[str] = (), progress: ProgressFactory = unwatched
) -> "Iterator[Verification | TableVerification]":
    """Verify these sources and marts, the marts that read them, and their tables in the outputs; or else all.

    `outputs.NAME` stands for all tables of that output. Nothing is repaired.
    """
    outputs, others = project.split_outputs(names)
    results = _verify_stores(project, others, progress) if others or not names else ()
    if not project.settings.outputs:
        yield from results
        return
    from tallybook.service.upkeep.verify_outputs import OutputVerifier

    verifier, subjects = OutputVerifier(project), []
    for result in results:
        subjects.append(f"marts.{result.name}" if result.is_mart else result.name)
        yield result
    yield from verifier.verify(subjects, outputs if names else project.settings.outputs, progress)


def _verify_stores(project: Project, names: Sequence[str], progress: ProgressFactory) -> Iterator[Verification]:
    sources, marts = project.split(names)
    for name in sources:
        result = Verification(name)
        with recording_errors(result.errors), progress(name) as shown:
            result.disagreements = _disagreements(project, project.source(name), shown)
        yield result
    if not project.mart_files:
        return
    from tallybook.marts.verify import verify as verify_mart
    from tallybook.service.mart_actions import chosen

    plans, mistakes = chosen(project, sources if names else None, marts)
    yield from (Verification(name, is_mart=True, errors=[mistake]) for name, mistake in mistakes.items())
    for plan in plans:
        result = Verification(plan.name, is_mart=True)
        with (
            recording_errors(result.errors),
            progress(f"marts.{plan.name}") as shown,
        ):
            result.days = verify_mart(project, plan, shown)
        yield result


def _disagreements(project: Project, source: Source, progress: Progress) -> list[str]:
    """Return a sentence for each disagreement between a source's lake, ledger and warehouse."""
    with open_source(project, source, progress, trust_ledger=False, writing=False) as run:
        in_lake: list[str] = []
        for delivery in run.log.timeline.by_sqn.values():
            with run.log.lake.scope():
                in_lake += _lake(run, delivery)
        if in_lake and run.log.has_old_rules:
            in_lake.append(f"{NEW_RULES} than the history was made by. `tallybook run {source.name}` says what to do.")
        in_ledger = list(_ledger(run))
        # A damaged lake implies no history to compare with.
        return in_lake + in_ledger + ([] if in_lake else list(_warehouse(run)))


def _lake(run: SourceRun, delivery: Delivery) -> Iterator[str]:
    if delivery.manifest.is_purged:
        if run.log.lake.folders_of([delivery.sqn]):
            yield f"{delivery.label}: it is purged, but the lake still has files of it."
        return
    run.progress(f"recounting {delivery.name}")
    try:
        run.log.raw_file(delivery)
    except StoreError as error:
        yield f"{delivery.label}: {error}"
        return
    fingerprint = run.log.source.fingerprint
    recorded = delivery.manifest.staged.get(fingerprint)
    if recorded is None or recorded.problem:
        if run.log.timeline.occupant(delivery.slot) is delivery:
            yield f"{delivery.label}: it has not been staged under the config in force."
        return
    staged, files = run.stager.raw.read(delivery, run.log.source)
    if staged.problem:
        yield f"{delivery.label}: it cannot be recounted. {staged.problem.reason}"
    elif staged.counts() != recorded.counts():
        yield f"{delivery.label}: its manifest says {recorded.counts()}, but a recount gives {staged.counts()}."
    for part, file in files.items():
        # A staged table does not promise that its rows have the file's numbers. Spark stages no digests.
        apart = ["_tb_row", "_tb_digest"] if recorded.is_in_pieces else ["_tb_row"]
        if part == "rejects":  # the release that staged them may have worded its reasons differently
            apart += ["reason", "faults"]
        select = "SELECT DISTINCT" if part == "filtered_scope" else "SELECT"  # each of Spark's tasks lists its own
        compared = f"{select} COLUMNS(lambda name: NOT list_contains([{sql.literals(apart)}], name)) FROM"
        try:
            if not _same_rows(
                run.stores.engine,
                f"({compared} {run.log.staged_table(delivery).scan(part)})",
                f"({compared} {sql.parquet(file)})",
            ):
                yield f"{delivery.label}: its staged {part} are not those of its raw file."
        except StagedLostError as error:
            yield f"{delivery.label}: {error}"
        file.unlink()


def _same_rows(engine: Engine, first: str, second: str) -> bool:
    """Return whether two FROM items have the same columns and rows."""
    types = engine.types(f"FROM {first}")
    in_one_order = (f"SELECT {sql.names(types)} FROM {rows}" for rows in (first, second))
    return types == engine.types(f"FROM {second}") and not engine.count(_difference(*in_one_order))


def _ledger(run: SourceRun) -> Iterator[str]:
    name, steps = run.log.source.name, defaultdict(list)
    for step in run.ledger.read(tables.delivery_status, source=name):
        steps[step["delivery_sqn"]].append(step)
    for delivery in run.log.timeline.by_sqn.values():
        expected, listed = run.log.entry(delivery), run.entries.get(delivery.sqn)
        if listed:  # a manifest is compared by what it says, not by its text
            with suppress(ValidationError):
                listed = replace(listed, manifest=listed.read_manifest().model_dump_json())
        if listed and run.log.refusal:  # what a project that only reads has staged is in its own copy alone
            listed = replace(listed, manifest=expected.manifest)
        if listed is None:
            yield f"{delivery.label}: the ledger does not list it."
        elif replace(listed, manifest_version=expected.manifest_version) != expected:
            fields = [column for column, value in vars(listed).items() if value != getattr(expected, column)]
            yield f"{delivery.label}: the ledger differs from the lake in {', '.join(fields)}."
        elif steps[delivery.sqn] != status_rows(name, delivery.manifest):
            yield f"{delivery.label}: metadata.delivery_status differs from the lake."


def _warehouse(run: SourceRun) -> Iterator[str]:
    warehouse, wanted = run.stores.warehouse, run.log.timeline.admitted()
    spec = warehouse.stored_spec(run.log.source.name)
    source = run.log.as_in_warehouse(spec)
    if spec is None or spec.fingerprint != source.fingerprint:
        if spec or wanted:
            yield f"The warehouse has no history.{source.name} made under the config in force."
        return
    revision = Replayer(run.log.source, run.stores.engine, run.stores.warehouse, run.stager).whole_history(
        run.log.timeline, run.progress
    )
    for row in revision.added:
        if row.changes != (delivery := run.log.timeline.by_sqn[row.sqn]).manifest.changes:
            yield f"{delivery.label}: its recorded counts are not those that the lake implies."

    def label(sqn: int) -> str:
        known = run.log.timeline.by_sqn.get(sqn)
        return known.label if known else f"Delivery {sqn}, which the lake does not know"

    implied, loaded = {row.delivery_sqn: row for row in revision.added}, warehouse.loaded(source.name)
    has_past = warehouse.contents(source)[1]
    if not has_past:  # the next run makes an incomplete source anew, and works out `sort_name` again
        implied, loaded = ({sqn: replace(row, sort_name="") for sqn, row in rows.items()} for rows in (implied, loaded))
    for sqn in sorted(implied.keys() | loaded.keys()):
        if implied.get(sqn) != loaded.get(sqn):
            yield f"{label(sqn)}: metadata.loaded differs from the lake."

    try:
        yield from _history(run, revision, label)
    except UsageError as error:
        yield f"history.{source.name} has been altered: {error}"
    else:
        yield from _past(run, revision) if has_past else ()
        yield from _views(run, has_past)


def _compared(run: SourceRun, stored: str, columns: dict[str, str], expected: Sequence[str]) -> str:
    """Return the rows by which a warehouse query differs from engine queries, with `_tb_first` for its own."""
    engine, table = run.stores.engine, run.stores.warehouse.select(stored)
    if engine.types(f"FROM {table}").keys() != columns.keys():
        raise UsageError("its columns are not those of the config.")
    # JSON is compared as the text that it was stored as.
    casts = (
        f"CAST({sql.name(n)} AS {kind.replace('JSON', 'VARCHAR')}) AS {sql.name(n)}" for n, kind in columns.items()
    )
    found = f"SELECT {', '.join(casts)} FROM {table}"
    implied = engine.table(f"{found} WHERE FALSE")
    for rows in expected:
        engine.execute(f"INSERT INTO {implied} {rows}")
    return _difference(found, f"FROM {implied}")


def _past(run: SourceRun, revision: Revision) -> Iterator[str]:
    """Compare the tables that say what was known when, and the statements that are kept outside the history."""
    source, name = run.log.source, run.log.source.name
    spans = [f"VALUES ({sql.literals(span)}, NULL)" for span in revision.spans(name)]
    old_rows, old_spans = ([f"FROM {table}"] for table in revision.past) if revision.past else ([], spans)
    own = {relations.revised: old_rows, relations.silent: revision.silent_rows}
    our_spans = f"{metadata.SPANS} WHERE source = {sql.literal(name)}"
    for shown, table, columns, rows in [
        *((f"history.{table.name(name)}", table(name), table.types(source), rows) for table, rows in own.items()),
        ("metadata.loaded_span", our_spans, metadata.SPAN_COLUMNS, old_spans),
    ]:
        try:
            is_intact = not run.stores.engine.count(_compared(run, f"SELECT * FROM {table}", columns, rows))
        except UsageError:
            is_intact = False
        if not is_intact:
            yield f"{shown} is not what the lake implies."


def _history(run: SourceRun, revision: Revision, label: Callable[[int], str]) -> Iterator[str]:
    source = run.log.source
    different = _compared(
        run, f"SELECT * FROM {relations.history(source.name)}", relations.history.types(source), revision.rows
    )
    counted = run.stores.engine.rows(f"""
        SELECT delivery_sqn, count(*) FILTER (_tb_first), count(*) FILTER (NOT _tb_first)
        FROM {different} GROUP BY ALL ORDER BY 1
    """)
    for sqn, extra, missing in counted:
        yield f"{label(sqn)}: the history has {plural(extra, 'row')} that it should not, and lacks {missing:,}."


def _views(run: SourceRun, has_past: bool) -> Iterator[str]:
    """Yield a sentence for each view whose rows are not those of the history. That checks the derived tables too."""
    source, select = run.log.source, run.stores.warehouse.select
    for view, query in views.defining_queries(source).items():
        if view is relations.known and not has_past:
            continue
        name = view.name(source.name)
        try:
            with run.stores.engine.scope():
                intact = _same_rows(
                    run.stores.engine, select(f"SELECT * FROM {sql.name('history', name)}"), select(query)
                )
        except UsageError:
            intact = False
        if not intact:
            yield f"history.{name} has been altered or dropped, or a table that it reads has."


def _difference(first: str, second: str) -> str:
    """Return SQL for the rows that only one of two queries gives, with `_tb_first` saying which."""
    signed = f"SELECT *, 1 AS _tb_sign FROM ({first}) UNION ALL SELECT *, -1 FROM ({second})"
    return f"""(
        SELECT * EXCLUDE (_tb_surplus), _tb_surplus > 0 AS _tb_first, unnest(range(abs(_tb_surplus))) AS _tb_copy
        FROM (
            SELECT * EXCLUDE (_tb_sign), CAST(sum(_tb_sign) AS BIGINT) AS _tb_surplus FROM ({signed})
            GROUP BY ALL HAVING _tb_surplus <> 0
        )
    )"""
