"""Takes a delivery that should never have been sent out of every store, bytes and all."""

from collections.abc import Iterator

from tallybook.config.source import Source
from tallybook.core.progress import Progress, silent
from tallybook.erasure.scrub import out_of_reach
from tallybook.errors import RebuildRefusedError, some
from tallybook.load.purge import purge_delivery
from tallybook.load.run import open_source
from tallybook.model.timeline import Delivery, Timeline
from tallybook.project import Project, Stores
from tallybook.service.source_actions import Outcome, acting, find_delivery


def purge(project: Project, source: Source, file: str, sqn: int | None = None, progress: Progress = silent) -> Outcome:
    """Purge a delivery, and load what waited behind it."""
    with acting(project, source, progress, destroys=True) as (source_run, outcome):
        delivery = find_delivery(source_run.log.timeline, file, sqn)
        purge_delivery(source_run.log, source_run.stager, delivery)
        source_run.catch_up()  # under the config in force, so that a changed one that is refused holds nothing up
        outcome.notes += [
            f"Purged {_label(delivery)}.",
            *_what_stays(source_run.log.timeline, delivery),
            unreached(source_run.stores),
        ]
        try:
            source_run.load()
        except RebuildRefusedError as error:
            outcome.notes.append(str(error))
    return outcome


def describe_purge(project: Project, source: Source, file: str, sqn: int | None = None) -> Outcome:
    """Say in the outcome's notes what a purge would do, and change nothing."""
    with open_source(project, source, writing=False) as source_run:
        timeline, beyond = source_run.log.timeline, unreached(source_run.stores)
    delivery = find_delivery(timeline, file, sqn)
    if delivery.manifest.is_purged:
        return Outcome(
            source.name, notes=[f"{_label(delivery)} is purged already.", *_what_stays(timeline, delivery), beyond]
        )
    without = delivery.manifest.model_copy(deep=True)
    without.add_event("purged")
    after = Timeline(source_run.log.source, [without if m.sqn == without.sqn else m for m in timeline.manifests])
    loaded = {other.sqn for other in timeline.admitted()}
    notes = [
        f"This would purge {_label(delivery)}, which is {timeline.status(delivery)}: its raw and staged files, and "
        "its rows in the history, in what was known in the past, and in the marts.",
        *(f"{_label(other)} would be loaded again." for other in after.admitted() if other.sqn not in loaded),
        *_what_stays(timeline, delivery),
        beyond,
        "Nothing was changed. To go ahead, which cannot be undone, add --confirm.",
    ]
    return Outcome(source.name, notes=notes)


def _what_stays(timeline: Timeline, delivery: Delivery) -> Iterator[str]:
    others = [other for other in timeline.by_sqn.values() if other.sqn != delivery.sqn and not other.manifest.is_purged]
    if alike := [d for d in others if d.name == delivery.name or d.manifest.checksum == delivery.manifest.checksum]:
        yield f"These have the same name or the same bytes, and stay unless you purge them: {some(map(_label, alike))}."


def unreached(stores: Stores) -> str:
    return f"Tallybook cannot reach {'; '.join(out_of_reach(stores))}."


def _label(delivery: Delivery) -> str:
    return f"{delivery.name} (delivery {delivery.sqn})"
