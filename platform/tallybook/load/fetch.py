"""The first step: copies new files from their origin into the lake."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tallybook.adapters.origins import open_origin, with_wrappers
from tallybook.adapters.origins.base import (
    ChangingError,
    Known,
    ListedFile,
    ListingRequest,
    Origin,
    OriginError,
    RefusedError,
)
from tallybook.config.source import Source
from tallybook.core.engine import Engine
from tallybook.core.progress import Progress
from tallybook.errors import StoreError, TallybookError
from tallybook.load.intake import Arrival, Intake
from tallybook.load.places import Names, newest_by_name, record_places
from tallybook.model.kept_versions import (
    Stretch,
    VersionTimes,
    is_dated_by_origin,
    kept_versions_by_name,
    order_matters,
)
from tallybook.model.manifest import Manifest, Signature
from tallybook.model.timeline import Dating, Delivery, position_of
from tallybook.project.delivery_log import DeliveryLog


@dataclass
class Fetched:
    deliveries: list[Delivery] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    errors: list[TallybookError] = field(default_factory=list)  # an error in one file does not stop the next
    names: dict[str, str] = field(default_factory=dict)  # the delivery's name, for each listed name that was asked for
    listed: int = 0  # how many files the origin listed


def known_of(manifests: Iterable[Manifest]) -> dict[str, Known]:
    """Return what an origin needs to know about each name that the lake has."""
    known: dict[str, Known] = {}
    for manifest in sorted((m for m in manifests if not m.imported), key=lambda manifest: manifest.sqn):
        found_at, earlier = manifest.found_at, known.get(manifest.name)
        retractions = [event.at for event in manifest.events if event.step in ("retracted", "purged")]
        known[manifest.name] = Known(
            version=manifest.origin_version,
            checksum=manifest.checksum,
            size=manifest.size,
            checked_at=manifest.checked_at or found_at,
            since=max(retractions, default=earlier.since if earlier else found_at),
            may_be_bad=manifest.is_retracted or manifest.is_stuck,
            is_empty=any(not staged.rows and not staged.problem for staged in manifest.staged.values()),
        )
    return known


def arrivals(
    source: Source, listing: Iterable[ListedFile], manifests: Iterable[Manifest], lost: Collection[int] = ()
) -> list[Arrival]:
    """Return the listed files that are new or changed, or of a `lost` delivery, in the order in which they apply."""
    newest = newest_by_name(manifests := list(manifests))
    names, times, found, kept = Names(source, newest), VersionTimes(manifests), [], []
    for listed in listing:
        name = names.of(listed)
        if listed.is_kept:
            if (owner := times.owners.get((name, listed.version))) is None or owner.sqn in lost:
                moment = owner.kept_versions[listed.version] if owner else times.claim(name, listed.modified)
                kept.append(Arrival(listed, name, None, moment, _as_of(source, name, moment)))
            continue
        previous, moment = newest.get(name), listed.modified
        if previous and previous.origin_version == listed.version and not listed.is_final_check:
            continue
        if previous and moment <= previous.undated_as_of:
            moment = max(datetime.now(UTC), previous.undated_as_of + timedelta(microseconds=1))
        found.append(Arrival(listed, name, previous, moment, _as_of(source, name, moment)))
    found += sorted(kept, key=lambda arrival: arrival.undated_as_of)
    return sorted(found, key=lambda arrival: position_of(arrival.name, arrival.as_of))


def _as_of(source: Source, name: str, undated: datetime) -> datetime | None:
    return source.as_of.lagged(Dating.of(name, source).own_date(undated))


def fetch(
    log: DeliveryLog,
    source: Source,
    root: Path,
    engine: Engine,
    progress: Progress,
    only: Collection[str] | None,
    origin: Origin | None = None,
) -> Fetched:
    """Fetch every new file, or only those of these names. `origin` stands in for the source's own."""
    manifests, fetched = log.timeline.manifests, Fetched()
    if manifests:  # a run may have been killed between writing the last manifest and clearing up after it
        log.lake.raw.discard_strays(manifests[-1])
    lost = _lost_before_staging(log)  # their files are made to look changed, so that they are fetched again
    manifests = [m.model_copy(update={"origin_version": ""}) if m.sqn in lost else m for m in manifests]
    request = ListingRequest(known_of(manifests), only, remarks=fetched.notes)
    origin = with_wrappers(origin, source, root) if origin else open_origin(source, root, request)
    listing = origin.listing()
    fetched.listed = len(listing)
    if not listing and not log.timeline.by_sqn:
        fetched.notes.append(no_match(source))
    record_places(log, source, origin, listing)
    names = Names(source, newest_by_name(manifests))
    fetched.names = {listed.name: names.of(listed) for listed in listing if only and listed.name in only}
    new = arrivals(source, listing, manifests, lost)
    new = [a for a in new if only is None or a.name in only or a.listed.name in only]
    intake = Intake(log, engine, origin, fetched.deliveries, lost)
    for number, arrival in enumerate(new, 1):
        progress(f"fetching {arrival.name} ({number} of {len(new)})")
        try:
            intake.take(arrival)
        except ChangingError as error:
            fetched.notes.append(f"{error} The next run looks at it again.")
        except RefusedError as error:
            error.listed = arrival.listed
            fetched.errors.append(error)
        except OriginError as error:
            if not fetched.errors or str(error) != str(fetched.errors[-1]):  # one cause may stop a thousand files
                fetched.errors.append(error)
        except Exception:
            intake.store()  # the files before it are not at fault
            raise
        if intake.is_due:
            intake.store()
    intake.store()
    for stretch in _misdated(source, log.timeline.manifests):
        try:
            if only is None or stretch.manifest.name in {*only, *fetched.names.values()}:
                intake.take_again(stretch)
        except StoreError as error:  # the raw file is lost
            fetched.errors.append(error)
    intake.store()
    if source.wrappers:
        _retract_still_wrapped(log, source)
    return fetched


def _retract_still_wrapped(log: DeliveryLog, source: Source) -> None:
    """Retract the deliveries that did not load without a wrapper, once the same file has come through it."""
    stored = {(m.name, version) for m in log.timeline.manifests for version in (m.origin_version, *m.kept_versions)}
    for delivery in log.timeline.waiting():
        name = source.delivery_name(delivery.name)
        if name != delivery.name and (name, delivery.manifest.origin_version) in stored:
            log.retract(delivery, Signature(by="Tallybook", note=f"The file was fetched again, as {name}."))


def _misdated(source: Source, manifests: Sequence[Manifest]) -> Iterator[Stretch]:
    """Yield the stretches of kept versions that lack a delivery of their own date, because a version came late.

    Either its bytes were sent earlier than was known, or other bytes came in between: A, B, A are three deliveries.
    """
    names = {manifest.name for manifest in manifests if manifest.kept_versions}
    for name, versions in kept_versions_by_name(m for m in manifests if m.name in names).items():
        goes_by_time = is_dated_by_origin(source, name)
        for stretch in versions.stretches(cut_by_others=order_matters(source, name)):
            is_late = goes_by_time and stretch.manifest.undated_as_of != stretch.start
            if (is_late or not stretch.has_its_date) and not stretch.manifest.is_retracted:
                yield stretch


def no_match(source: Source) -> str:
    return f"No file matches {source.origin} yet."


def _lost_before_staging(log: DeliveryLog) -> set[int]:
    """Return the numbers of the fetched deliveries that wait to be staged, and whose raw file is not in the lake."""
    waiting = (delivery.manifest for delivery in log.timeline.waiting())
    return {m.sqn for m in log.lake.raw.missing([m for m in waiting if not (m.staged or m.imported or m.inherited)])}
