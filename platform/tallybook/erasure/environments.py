"""Carries a source's erasures and purges into the project's other environments."""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from copy import copy

from tallybook.adapters.lake.source_lake import SourceLake
from tallybook.config.settings import DEFAULT, other_environments, require_apart
from tallybook.erasure.open_source import OpenSource
from tallybook.errors import NotWriterError, TallybookError, plain_system_errors
from tallybook.model.erasure import Erasures
from tallybook.model.unerased import unerased
from tallybook.project import Project
from tallybook.project.delivery_log import DeliveryLog
from tallybook.project.orphans import orphans

Finish = Callable[[OpenSource], Iterable[str]]  # cleans one environment's stores, and says what is left in them


def followers(project: Project) -> list[Project]:
    """Return the project in each environment that follows this one's erasures.

    Those are the ones based on it and, for `default`, the ones whose lake is where Tallybook puts a trial's. An
    environment with no base that names its own lake may be production, and follows no other.
    """
    return [other for other in _others(project) if _follows(other, project)]


def independents(project: Project) -> list[Project]:
    """Return the project in each environment with no base that keeps what this one erases. A trial asks about none."""
    if project.settings.base or project.settings.is_trial:
        return []
    return [other for other in _others(project) if not (other.settings.base or _follows(other, project))]


def _others(project: Project) -> Iterator[Project]:
    for settings in other_environments(project.root, project.settings):
        (other := copy(project)).settings = settings
        yield other


def _follows(other: Project, project: Project) -> bool:
    base = other.settings.base
    return project.settings.env == (base.env if base else DEFAULT if other.settings.is_trial else None)


def follow_erasures(log: DeliveryLog, theirs: Erasures) -> dict[int, int]:
    """Copy another environment's erasures as they are now. Return this environment's number for each of them."""
    ours, numbers = log.erasures, {}
    before = ours.model_copy(deep=True)
    for erasure in theirs.records:
        copy = next((e for e in ours.records if (e.base_secret, e.at) == (theirs.secret, erasure.at)), None)
        if copy is None:
            changes = {"number": len(ours.records) + 1, "base_secret": theirs.secret, "rows": None}
            ours.records.append(copy := erasure.model_copy(update=changes))
        is_confirmed = erasure.confirmed_at and (not copy.confirmed_at or copy.confirmed_at < erasure.confirmed_at)
        if is_confirmed or not copy.place:
            copy.place, copy.confirmed_at = erasure.place, erasure.confirmed_at
        copy.hashes, copy.lifted_by, copy.lifted_at = erasure.hashes, erasure.lifted_by, erasure.lifted_at
        numbers[erasure.number] = copy.number
    if ours != before:
        log.save_erasures()
    return numbers


def clean_environments(run: OpenSource, finish: Finish) -> list[str]:
    """Clean each follower that has not followed the source's latest destruction. Return what is left in them."""
    lake, records, left = run.log.lake, run.log.erasures.records, list[str]()
    try:
        if run.log.refusal or not (environments := followers(run.project)):
            return []
        if not ((destruction := lake.read_destruction()) or records):
            return []
        facts = destruction, [(erasure.lifted_at, erasure.confirmed_at) for erasure in records]
        token, cleaned = hashlib.sha256(repr(facts).encode()).hexdigest()[:16], lake.read_cleaned_environments()
        for environment in environments:
            env = environment.settings.env
            if cleaned.get(env) == token or not (records or environment.settings.base):
                continue
            found = _clean(environment, run, finish)
            left += (f"The environment {env} may still hold destroyed rows. {why}" for why in found or ())
            if found == []:
                lake.write_cleaned_environments(cleaned := cleaned | {env: token})
    except TallybookError as error:
        left.append(f"The environments may still hold destroyed rows. {error}")
    return left


def _clean(environment: Project, ours: OpenSource, finish: Finish) -> list[str] | None:
    """Follow the destruction, and return what is left; or None if the environment has never run the source.

    The environment keeps its config in force, and nothing is fetched or judged there.
    """
    name, env = ours.log.source.name, environment.settings.env
    try:
        with plain_system_errors():
            require_apart(environment.settings, ours.project.settings, ours.project.root)
            left = list(_under_former_names(environment, ours))
            if name not in environment.store().folders():
                return left or None
        with ours.in_environment(environment, writing=True) as run:
            if not environment.settings.base:  # opening the source has followed a base
                follow_erasures(run.log, ours.log.erasures)
            run.catch_up()
            run.review_doubts()
            left += [*finish(run), *run.clean_outputs()]
            own = (manifest for manifest in run.log.timeline.manifests if not manifest.inherited)
            return [*left, *(u.says for manifest in own for u in unerased(name, manifest, env))]
    except NotWriterError:
        is_clean = _has_followed(SourceLake(environment.store(), name), ours.log)
        return [] if is_clean else [f"Another project writes it. Run `tallybook run --env {env}` there."]
    except TallybookError as error:
        return [f"{error} Each later run tries again."]


def _has_followed(theirs: SourceLake, ours: DeliveryLog) -> bool:
    """Return whether an environment's lake shows that its own run has carried out each of our erasures and purges."""
    finished = {erasure.at for erasure in theirs.read_erasures().records if erasure.rows is not None}
    purged = {manifest.sqn for manifest in ours.timeline.manifests if manifest.is_purged}
    manifests = map(theirs.manifests.read, theirs.manifests.versions() if purged else ())
    has_purged_file = any(m.inherited and m.inherited.sqn in purged and not m.is_purged for m in manifests)
    return finished >= {erasure.at for erasure in ours.erasures.records} and not has_purged_file


def _under_former_names(environment: Project, ours: OpenSource) -> Iterator[str]:
    """Name the environment's sources that have no config and share a file with this one, as after a rename."""
    checksums, env = {manifest.checksum for manifest in ours.log.timeline.manifests}, environment.settings.env
    for orphan in orphans(environment):
        lake = SourceLake(environment.store(), orphan)
        if any(lake.manifests.read(sqn).checksum in checksums for sqn in lake.manifests.versions()):
            yield (
                f"It has the same files under the name {orphan}. Run `tallybook rename {orphan} "
                f"{ours.log.source.name} --env {env}`, or `tallybook remove {orphan} --env {env} --confirm`."
            )
