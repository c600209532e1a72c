"""Works out what the next run would do to one source, by a dry run."""

from collections.abc import Iterator

from tallybook.adapters.warehouse import relations
from tallybook.config.table_spec import TableSpec
from tallybook.erasure.rewriting import unsettled_erasures
from tallybook.errors import TallybookError
from tallybook.history.table_diff import Pairs, TableDiff, TableState
from tallybook.load.fetch import no_match
from tallybook.load.reconfigure import NEW_RULES, newly_rejected
from tallybook.load.stage import Stager
from tallybook.model.timeline import in_order
from tallybook.service.attention.warnings import added_warnings
from tallybook.service.whatif.dry_run import DryRun
from tallybook.service.whatif.plan_result import DeliveryPlan, SourcePlan

VERSION_TYPES = {"valid_from": "TIMESTAMPTZ", "valid_to": "TIMESTAMPTZ", "delivery_sqn": "BIGINT"}


def fill_in(plan: SourcePlan, run: DryRun, *, fetch: bool) -> None:
    """Take a dry run through the steps of `tallybook run`, and write into the plan what it did."""
    log, old_stager = run.log, run.stager
    plan.is_new, plan.rebuild = log.is_new, run.rebuild_cause
    fetched = run.fetch() if fetch else None
    plan.warnings += run.notes
    if (
        fetched and not fetched.listed and not (run.configured.lists_only_news and log.timeline.by_sqn)
    ):  # the web lists only news
        plan.warnings = [note for note in plan.warnings if note != no_match(run.configured)]
        plan.warnings.append(f"No file matches {run.configured.origin}.")
    for error in run.errors:
        plan.fail(error)
    for refusal in run.load_past_refusals():
        plan.fail(refusal)
        plan.is_refused = True
    if plan.rebuild == NEW_RULES and not (plan.is_refused or run.committer.has_remade):
        plan.rebuild = None  # they change nothing in this source
    for unsettled in unsettled_erasures(log, run.project.settings.env):
        plan.fail(TallybookError(unsettled))
    plan.deliveries = list(_deliveries(run, old_stager if plan.rebuild else None))
    if any(delivery.needs_attention for delivery in plan.deliveries):
        plan.exit_code = max(plan.exit_code, 1)
    plan.warnings += _absent_columns(run, is_edited=bool(plan.is_new or plan.rebuild))
    plan.warnings += added_warnings(log.source, run.before.values(), run.reviewed_entries())
    plan.current, plan.versions = _differences(run)
    if run.committer.would_remake:
        plan.feed = "reloads"
    elif run.committer.has_revised_rows or (plan.versions and any(plan.versions.by_change.values())):
        plan.feed = "changes"
    plan.warnings += run.caveats()


def _deliveries(run: DryRun, old_stager: Stager | None) -> Iterator[DeliveryPlan]:
    """Yield the deliveries whose status or rejects would change, and all that would need a person.

    `old_stager` is that of the config in force, if the run would replace that config.
    """
    for delivery in in_order(run.log.timeline.by_sqn.values()):
        was, entry, rejected = run.before.get(delivery.sqn), run.log.entry(delivery), 0
        if entry.rejected and entry.status in ("loaded", "held", "failed"):
            if not was or was.rows is None:
                rejected = entry.rejected
            elif old_stager:
                rejected = newly_rejected(run.stores.engine, delivery, old_stager, run.stager)
        if not was or was.condition != entry.condition or rejected or entry.needs_attention:
            yield DeliveryPlan(
                entry.name, was.status if was else None, entry.status, entry.reason, rejected, entry.is_doubted
            )


def _absent_columns(run: DryRun, *, is_edited: bool) -> list[str]:
    """Warn of the optional columns that no file has. A file that lacks any other column is held."""
    source = run.log.source
    read = [d.staged for d in run.log.timeline.by_sqn.values() if d.staged and not d.staged.problem]
    return [
        f"No file has {' or '.join(source.names_read_by(name))}, so the column {name} is always NULL."
        for name, column in source.columns.items()
        if read and (is_edited or column.from_) and all(name in staged.absent_columns for staged in read)
    ]


def _differences(run: DryRun) -> tuple[TableDiff, TableDiff] | tuple[None, None]:
    """Return how `NAME_current` and `NAME_versions` would differ from the warehouse's, unless no row can."""
    source, engine, warehouse = run.log.source, run.stores.engine, run.stores.warehouse
    old_spec: TableSpec = source
    if run.committer.has_remade:
        run.progress("comparing with the warehouse")
        new = engine.table(f"FROM {run.outlook().versions()}")
        with warehouse.connected():
            if stored_spec := warehouse.stored_spec(source.name):
                old_spec, old = stored_spec, warehouse.select(f"SELECT * FROM {relations.versions(source.name)}")
            else:
                old = f"(FROM {new} WHERE FALSE)"
    elif run.has_changed_history:
        before, after = run.outlook_before(), run.outlook()
        old, new = (engine.table(f"FROM {a.versions(apart_from=b)}") for a, b in ((before, after), (after, before)))
    else:
        return None, None
    return (
        Pairs.of(_current(old_spec, old), _current(source, new), engine).count(),
        Pairs.of(_versions(old_spec, old), _versions(source, new), engine).count(),
    )


def _current(spec: TableSpec, versions: str) -> TableState:
    return TableState.of(spec, f"(FROM {versions} WHERE is_current)")


def _versions(spec: TableSpec, versions: str) -> TableState:
    types = {**TableState.of(spec, versions).types, **VERSION_TYPES}
    return TableState(versions, types, spec.key and [*spec.key, "valid_from", "delivery_sqn"])
