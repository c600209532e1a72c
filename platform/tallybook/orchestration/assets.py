"""A source's three assets. They are one step, which calls the core as `tallybook run` does."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import dagster as dg

from tallybook.alerts import outbox, triggers
from tallybook.alerts.alert import Findings
from tallybook.config.source import Source
from tallybook.errors import TallybookError
from tallybook.ledger.entry import Entry
from tallybook.model.manifest import LEFT_OUT
from tallybook.orchestration import specs
from tallybook.orchestration.events import Event, Report, events, own_partitions
from tallybook.orchestration.failures import failure, patient_project, retry_policy
from tallybook.orchestration.partitions import BATCH, Reported, by_key, partition_key, partitions_name
from tallybook.orchestration.pauses import Pause
from tallybook.orchestration.references import wake_referrers, watching_referenced
from tallybook.origins import open_origin
from tallybook.origins.base import ListingRequest, OriginError
from tallybook.pipeline.book import Book, open_book
from tallybook.pipeline.checks import Inspector, checks_of
from tallybook.pipeline.fetch import arrivals, fetch, known_of
from tallybook.pipeline.reconfigure import adopt_config
from tallybook.pipeline.stage import Stager
from tallybook.project import Project
from tallybook.service import actions
from tallybook.service.retry import UNATTENDED, is_transient


class CheckError(TallybookError):
    """A check has failed for a delivery that is not held: a store has been damaged."""


class Fetching(dg.Config):
    files: list[str] | None = None
    """The names of the files to fetch. By default, those of the run's partitions."""


@dataclass
class Trouble:
    """What a step has met with so far."""

    errors: list[TallybookError] = field(default_factory=list)
    holds: list[str] = field(default_factory=list)  # they fail the run, but have alerts of their own
    findings: Findings = field(default_factory=dict)


def source_assets(project: Project, source: Source) -> dg.AssetsDefinition:
    root, backoff = project.root, UNATTENDED.configured(project, source)
    partitions = dg.DynamicPartitionsDefinition(name=partitions_name(source.name))

    @dg.multi_asset(
        name=f"tallybook_{source.name}",
        group_name=source.name,
        specs=specs.asset_specs(source),
        check_specs=specs.check_specs(source, partitions),
        partitions_def=partitions,
        backfill_policy=dg.BackfillPolicy.multi_run(BATCH),
        can_subset=True,
        retry_policy=retry_policy(backoff),
    )
    def assets(context: dg.AssetExecutionContext, config: Fetching):  # type: ignore[no-untyped-def]
        # Dagster would read a return annotation as the type of the outputs.
        project, trouble = patient_project(root), Trouble()
        try:
            with watching_referenced(context.instance, project, project.source(source.name)):
                yield from _run(context, project, source, config.files, trouble)
        except TallybookError as error:
            trouble.errors.append(error)
        Pause(context.instance, source.name).heed(trouble.errors)
        will_retry = context.retry_number < backoff.count and any(map(is_transient, trouble.errors))
        has_loaded = specs.asset_key("history", source.name) in context.selected_asset_keys
        if not will_retry and (trouble.errors or has_loaded):
            trouble.findings |= triggers.faults(source.name, trouble.errors)
        for problem in outbox.report(project, trouble.findings):
            context.log.warning(problem)
        if trouble.errors or trouble.holds:
            raise failure([*map(str, trouble.errors), *trouble.holds], allow_retries=will_retry)

    return assets


def _run(
    context: dg.AssetExecutionContext, project: Project, defined: Source, files: list[str] | None, trouble: Trouble
) -> Iterator[Event]:
    """`defined` is the config as Dagster loaded it. A rule added since has no check until a reload."""
    name = defined.name
    source, reported = project.source(name), Reported(context.instance, name)
    stages = {key.path[0] for key in context.selected_asset_keys}
    selected = {key.name for key in context.selected_asset_check_keys}
    checks = [check for check in checks_of(source) if check.name in selected]
    is_whole = len(stages) == len(specs.STAGES) and selected == {check.name for check in checks_of(defined)}
    if is_whole:  # if this run fails, its partitions turn red, and the sensor has to come back to them
        reported.forget(own_partitions(context))

    with open_book(project, source) as book:
        trouble.errors += _fetch(context, book, files) if "raw" in stages else []
        if "history" in stages:
            actions.load(book)
        elif "staged" in stages:
            adopt_config(book)
        book.publish()
        entries = by_key(book.published.values())
        keys = [key for key in own_partitions(context) or entries if key in entries]
        if is_whole:  # a late file or a correction changes other deliveries too
            keys = list(dict.fromkeys([*keys, *reported.outdated(entries)]))[: max(BATCH, len(keys))]
        if "staged" in stages:
            _stage(book, [entries[key] for key in keys])
            entries = by_key(book.published.values())
        inspector, reports = Inspector(book), {}
        for key in sorted(keys):
            entry, delivery = entries[key], book.timeline.by_sqn[entries[key].delivery_sqn]
            verdicts = {check: check.judge(inspector, delivery, entry.status) for check in checks}
            reports[key] = Report(entry, delivery.manifest.staged.get(book.source.fingerprint), verdicts)

    trouble.findings |= triggers.deliveries(source, entries.values())
    for report in reports.values():
        if report.entry.status in ("held", "failed", "pending"):
            trouble.holds += report.failures
        else:
            trouble.errors += (CheckError(f"{report.entry.name}: {says}") for says in report.failures)
    # Dagster stores events slowly, so the source is let go first.
    context.instance.add_dynamic_partitions(partitions_name(name), list(entries))
    yield from events(context, name, reports)
    if is_whole:
        reported.record(reports, entries)
        if any(report.reached("history") for report in reports.values()):
            wake_referrers(context.instance, project, name)


def _fetch(context: dg.AssetExecutionContext, book: Book, files: list[str] | None) -> list[TallybookError]:
    """Returns what went wrong at the origin: what the lake has can be loaded all the same."""
    try:
        names = _files_of(book, set(own_partitions(context))) if files is None else files
        if not names:
            return []
        fetched = fetch(book, only=set(names))
    except OriginError as error:
        return [error]
    for note in fetched.notes:
        context.log.info(note)
    return fetched.errors


def _files_of(book: Book, keys: Collection[str]) -> list[str]:
    """A partition that the lake has needs nothing from the origin."""
    missing = set(keys) - by_key(book.published.values()).keys()
    if not missing:
        return []
    manifests = [delivery.manifest for delivery in book.timeline.by_sqn.values()]
    listing = open_origin(book.configured, book.project.root, ListingRequest(known_of(manifests))).listing()
    new = arrivals(book.configured, listing, manifests)
    return [arrival.name for arrival in new if partition_key(arrival.name, arrival.as_of) in missing]


def _stage(book: Book, entries: list[Entry]) -> None:
    """Loading stages only what it gets to, which a delta behind a held one is not."""
    stager = Stager(book)
    for entry in entries:
        delivery = book.timeline.by_sqn[entry.delivery_sqn]
        if entry.status not in LEFT_OUT and book.source.fingerprint not in delivery.manifest.staged:
            stager.summary(delivery)
    book.publish()
