"""Carries a source's erasures and purges into the project's environments that are based on its lake."""

import hashlib
from collections.abc import Iterator
from copy import copy

from tallybook.config.settings import other_environments, require_apart
from tallybook.errors import TallybookError, plain_system_errors
from tallybook.model.unerased import unerased
from tallybook.pipeline.source_run import SourceRun, open_source
from tallybook.project import Project
from tallybook.service.scrubbing import finish_scrub


def environments_of(project: Project, base: str | None) -> Iterator[Project]:
    """Yield the project in each of its other environments that has this base or, for None, no base."""
    for settings in other_environments(project.root, project.settings):
        if (settings.base and settings.base.env) == base:
            (other := copy(project)).settings = settings
            yield other


def clean_environments(project: Project, run: SourceRun) -> list[str]:
    """Clean each environment that has not followed the source's latest destruction. Return what is left in them."""
    lake, erasures = run.log.lake, run.log.erasures
    if run.log.refusal or not project.settings.environments:
        return []
    try:
        destruction = lake.read_destruction()
        if not (destruction or erasures.records):
            return []
        token = hashlib.sha256(f"{destruction} {len(erasures.records)}".encode()).hexdigest()[:16]
        cleaned, left = lake.read_cleaned_environments(), []
        for environment in environments_of(project, project.settings.env):
            if cleaned.get(env := environment.settings.env) == token:
                continue
            if found := _clean(environment, project, run):
                left += [f"The environment {env} may still hold destroyed rows. {why}" for why in found]
            else:
                lake.write_cleaned_environments(cleaned := cleaned | {env: token})
    except TallybookError as error:
        return [f"The environments may still hold destroyed rows. {error}"]
    return left


def _clean(environment: Project, base: Project, base_run: SourceRun) -> list[str]:
    """Follow the base, under the config that is in force in the environment. Nothing is fetched or judged."""
    name = base_run.log.source.name
    try:
        with plain_system_errors():
            require_apart(environment.settings, base.settings, base.root)
            if name not in environment.store().folders():
                return []
        with open_source(environment, environment.source(name), base_run.progress) as run:
            run.catch_up()
            run.review_doubts()
            finish_scrub(environment, run)
            own = (manifest for manifest in run.log.timeline.manifests if not manifest.inherited)
            return [*map(str, run.errors), *(found.says for manifest in own for found in unerased(name, manifest))]
    except TallybookError as error:
        return [f"{error} Each later run tries again, and so does `tallybook run --env {environment.settings.env}`."]
